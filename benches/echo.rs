//! The echo server beside tokio's. For every peer, see `benches/peers`.

mod suite;

use suite::contestant::on_tokio;

fn main() -> std::io::Result<()> {
    suite::main(env!("CARGO_MANIFEST_DIR"), &[on_tokio::PLAYER, on_tokio::SHARED], |name| name.starts_with("echo"))
}
