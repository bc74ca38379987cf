//! Libraries that need tokio's runtime, with their default settings and no adapters, on a loop with `tokio_runtime`.

#[path = "../support/mod.rs"]
mod support;

mod databases;
mod grpc;
mod quic;
mod web;

/// Only this package has tokio's other scheduler, which would move the loop between threads.
#[test]
fn a_runtime_with_many_threads_is_refused() {
    let settings =
        ringloop::IoLoop::builder().configure_tokio(|tokio| *tokio = tokio::runtime::Builder::new_multi_thread());
    assert!(settings.build().unwrap_err().to_string().contains("current-thread"));
}

fn run(test: impl Future<Output = ()>) {
    support::run_with(ringloop::IoLoop::builder().tokio_runtime(true), test);
}
