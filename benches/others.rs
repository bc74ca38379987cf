//! UDP, the proxy, lines, HTTP, tasks, timers and files beside tokio's. The HTTP row needs `wrk`.

mod suite;

use suite::contestant::on_tokio;

fn main() -> std::io::Result<()> {
    suite::main(env!("CARGO_MANIFEST_DIR"), &[on_tokio::PLAYER, on_tokio::SHARED], |name| !name.starts_with("echo"))
}
