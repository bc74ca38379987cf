//! Every row but TCP echo, beside tokio and a hand-written ring. The HTTP rows need `wrk` and `h2load`.
//! With `--features tokio-runtime,hyper`, `run_with_tokio` takes part too.

mod suite;

fn main() -> std::io::Result<()> {
    suite::main(env!("CARGO_MANIFEST_DIR"), &[], |name| !name.starts_with("echo"))
}
