//! The listeners that can be served, and their way into a [`Server`](crate::net::Server).

use super::service::NO_ADDRESS;
use crate::future::{LoopFuture, Promise, promise};
use crate::io::{Reader, Writer};
use crate::net::{Acceptor, ConnectionSource, TcpListener, UnixListener};
use libc::{EMFILE, ENFILE, ENOBUFS, ENOMEM};
use std::cell::Cell;
use std::future::pending;
use std::io;
use std::net::SocketAddr;

/// A listener that [`serve`](super::serve) takes: TCP or Unix. It is sealed.
///
/// ```
/// use ringloop::compat::hyper::{Listener, serve};
///
/// async fn run_api(listener: impl Listener) -> std::io::Result<()> {
///     serve(listener, axum::Router::new()).await
/// }
/// ```
pub trait Listener: Accept {}

impl<L: Accept> Listener for L {}

/// Seals [`Listener`]: it is public only in name, as this module is private.
#[expect(private_bounds, reason = "nobody outside can name this trait")]
pub trait Accept: ConnectionSource {
    #[doc(hidden)]
    fn accept_halves(&self) -> impl Future<Output = io::Result<((Reader, Writer), SocketAddr)>>;
}

impl Accept for TcpListener {
    async fn accept_halves(&self) -> io::Result<((Reader, Writer), SocketAddr)> {
        self.accept().await.map(|(stream, peer)| (stream.into_halves(), peer))
    }
}

impl Accept for UnixListener {
    async fn accept_halves(&self) -> io::Result<((Reader, Writer), SocketAddr)> {
        self.accept().await.map(|(stream, _)| (stream.into_halves(), NO_ADDRESS))
    }
}

/// A listener in a server's hands. The server retries after every error, so one that waiting cannot cure is sent to
/// the caller of `serve` instead.
pub(super) struct Watched<L> {
    listener: L,
    broken: Cell<Option<Promise<io::Error>>>,
}

impl<L: Accept> Watched<L> {
    /// The future gives the error that has made the listener useless.
    pub(super) fn new(listener: L) -> (Watched<L>, LoopFuture<io::Error>) {
        let (broken, error) = promise();
        (Watched { listener, broken: Cell::new(Some(broken)) }, error)
    }
}

impl<L: Accept> ConnectionSource for Watched<L> {
    type Stream = (Reader, Writer);
    type Addr = SocketAddr;

    fn acceptor(&self) -> &Acceptor {
        self.listener.acceptor()
    }

    fn prepare(&self) -> io::Result<()> {
        self.listener.prepare()
    }

    async fn next(&self) -> io::Result<((Reader, Writer), SocketAddr)> {
        match self.listener.accept_halves().await {
            Err(error) if !matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM | ENOBUFS)) => {
                if let Some(broken) = self.broken.take() {
                    broken.set_result(error);
                }
                pending().await
            }
            result => result,
        }
    }
}
