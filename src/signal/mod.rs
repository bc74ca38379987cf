//! Signals as futures.
//!
//! Listening for a signal replaces its default action for the rest of the process's life, and the first listener
//! opens one eventfd that stays open as long. A handler that another library has installed, such as tokio's, goes on
//! being called.

pub mod unix;

use std::io;
use unix::{Signal, SignalKind, signal};

pub(crate) const EXIT_SIGNALS: [SignalKind; 2] = [SignalKind::interrupt(), SignalKind::terminate()];

/// Waits for SIGINT. The handler is in place when this call returns, before the future is polled.
///
/// ```no_run
/// # ringloop::run(async {
/// println!("press Ctrl-C to stop");
/// ringloop::signal::ctrl_c().await?;
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// A signal that arrives while no listener exists is ignored. To miss none in a loop, keep a [`unix::Signal`].
pub fn ctrl_c() -> impl Future<Output = io::Result<()>> {
    first_of([SignalKind::interrupt()].map(signal))
}

/// Waits for SIGINT or SIGTERM, the two ways in which a server is asked to exit. Otherwise as [`ctrl_c`].
///
/// With a loop on each core, prefer [`Worker::shutdown_signal`](crate::per_core::Worker::shutdown_signal).
///
/// ```no_run
/// use ringloop::net::start_server;
///
/// # ringloop::run(async {
/// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
/// ringloop::signal::interrupt_or_terminate().await?;
/// server.close();
/// server.wait_closed().await;
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// As for [`ctrl_c`].
pub fn interrupt_or_terminate() -> impl Future<Output = io::Result<()>> {
    first_of(EXIT_SIGNALS.map(signal))
}

pub(crate) fn first_of<const N: usize>(listeners: [io::Result<Signal>; N]) -> impl Future<Output = io::Result<()>> {
    let listeners: io::Result<Vec<_>> = listeners.into_iter().collect();
    async {
        let mut listeners = listeners?;
        std::future::poll_fn(|cx| {
            let mut polls = listeners.iter_mut().map(|listener| listener.poll_arrival(cx));
            polls.find(std::task::Poll::is_ready).unwrap_or(std::task::Poll::Pending)
        })
        .await
    }
}
