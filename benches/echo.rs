//! The echo server beside tokio's and a hand-written ring. For every peer, see `benches/peers`.

mod suite;

fn main() -> std::io::Result<()> {
    suite::main(env!("CARGO_MANIFEST_DIR"), &[], |name| name.starts_with("echo"))
}
