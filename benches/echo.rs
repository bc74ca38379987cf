//! The echo server beside tokio's and a hand-written ring. For every peer, see `benches/peers`.
//! With `--features tokio-runtime,hyper`, `run_with_tokio` takes part too.

mod suite;

fn main() -> std::io::Result<()> {
    suite::main(env!("CARGO_MANIFEST_DIR"), &[], |name| name.starts_with("echo"))
}
