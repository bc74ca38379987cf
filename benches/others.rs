//! Every row but TCP echo, beside tokio and a hand-written ring. The HTTP rows need `wrk` and `h2load`.

mod suite;

fn main() -> std::io::Result<()> {
    suite::main(env!("CARGO_MANIFEST_DIR"), &[], |name| !name.starts_with("echo"))
}
