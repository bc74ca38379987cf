//! Libraries that need tokio's runtime, with their default settings and no adapters, on a loop with `tokio_runtime`.

#[path = "../support/mod.rs"]
mod support;

mod databases;
mod grpc;
mod quic;
mod web;

fn run(test: impl Future<Output = ()>) {
    support::run_with(ringloop::IoLoop::builder().tokio_runtime(true), test);
}
