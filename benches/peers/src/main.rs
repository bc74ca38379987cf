//! The whole comparison, with every peer. Run it with `cargo run --release`.

mod on_axum;
mod on_compio;
mod on_glommio;
mod on_monoio;
mod on_tokio_uring;
#[path = "../../suite/mod.rs"]
mod suite;

fn main() -> std::io::Result<()> {
    let peers = [
        on_monoio::PLAYER,
        on_monoio::DEFER,
        on_compio::PLAYER,
        on_compio::DEFER,
        on_compio::MULTISHOT,
        on_glommio::PLAYER,
        on_tokio_uring::PLAYER,
        on_axum::RINGLOOP,
        on_axum::TOKIO,
    ];
    suite::main(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."), &peers, |_| true)
}
