//! The listeners that can be served, their way into a [`Server`](crate::net::Server), and the process's limit on
//! connections.

use crate::future::{LoopFuture, Promise, promise};
use crate::io::{Reader, Writer};
use crate::io_loop::waiting_for;
use crate::net::{Acceptor, ConnectionSource, TcpListener, UnixListener};
use crate::sys::{fd, socket};
use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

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
    fn accept_halves(&self) -> impl Future<Output = io::Result<((Reader, Writer), Option<SocketAddr>)>>;
}

impl Accept for TcpListener {
    async fn accept_halves(&self) -> io::Result<((Reader, Writer), Option<SocketAddr>)> {
        self.accept().await.map(|(stream, peer)| (stream.into_halves(), Some(peer)))
    }
}

impl Accept for UnixListener {
    async fn accept_halves(&self) -> io::Result<((Reader, Writer), Option<SocketAddr>)> {
        self.accept().await.map(|(stream, _)| (stream.into_halves(), None))
    }
}

/// A listener in a server's hands. The server retries after every error, so one that waiting cannot cure is sent to
/// the caller of `serve` instead.
pub(super) struct Watched<L> {
    listener: L,
    broken: Cell<Option<Promise<io::Error>>>,
    /// It stops accepting when the process's servers have this many connections.
    shared_limit: usize,
    /// Each of its connections has a clone.
    own: Rc<()>,
}

impl<L: Accept> Watched<L> {
    /// The future gives the error that has made the listener useless.
    pub(super) fn new(listener: L, has_own_limit: bool) -> (Watched<L>, LoopFuture<io::Error>) {
        // Each handler can have a file or socket of its own, and some are left for the rest of the program.
        let descriptors = fd::most_open();
        let shared_limit = if has_own_limit { usize::MAX } else { descriptors / 2 - (descriptors / 8).min(32) };
        let (broken, error) = promise();
        (Watched { listener, broken: Cell::new(Some(broken)), shared_limit, own: Rc::default() }, error)
    }

    fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut open = lock_open();
        // A busy server must not shut out another altogether, such as the one for health checks.
        if open.count < self.shared_limit || Rc::strong_count(&self.own) == 1 {
            return Poll::Ready(());
        }
        if !open.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            open.waiting.push(cx.waker().clone());
        }
        waiting_for("a client to leave")
    }

    /// An error that has a number may belong to one connection, or pass, for as long as the socket listens.
    fn is_broken_by(&self, error: &io::Error) -> bool {
        let listens = || socket::option(self.acceptor().as_fd(), libc::SOL_SOCKET, libc::SO_ACCEPTCONN);
        error.raw_os_error().is_none() || !listens().is_ok_and(|listens| listens != 0)
    }
}

impl<L: Accept> ConnectionSource for Watched<L> {
    type Stream = ((Reader, Writer), Counted);
    type Addr = Peer;

    fn acceptor(&self) -> &Acceptor {
        self.listener.acceptor()
    }

    fn prepare(&self) -> io::Result<()> {
        self.listener.prepare()
    }

    async fn next(&self) -> io::Result<(Self::Stream, Peer)> {
        poll_fn(|cx| self.poll_room(cx)).await;
        match self.listener.accept_halves().await {
            Ok((halves, peer)) => {
                lock_open().count += 1;
                Ok(((halves, Counted { _own: self.own.clone() }), Peer(peer)))
            }
            Err(error) if self.is_broken_by(&error) => {
                if let Some(broken) = self.broken.take() {
                    broken.set_result(error);
                }
                pending().await
            }
            Err(error) => Err(error),
        }
    }
}

/// A client's IP address, if it has one.
#[derive(Clone)]
pub(super) struct Peer(pub(super) Option<SocketAddr>);

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(addr) => addr.fmt(f),
            None => f.write_str("a local client"),
        }
    }
}

/// The connections of all the process's servers, and the servers that wait for one to close.
struct OpenConnections {
    count: usize,
    waiting: Vec<Waker>,
}

fn lock_open() -> MutexGuard<'static, OpenConnections> {
    static OPEN: Mutex<OpenConnections> = Mutex::new(OpenConnections { count: 0, waiting: Vec::new() });
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection's place among [`OpenConnections`].
pub(super) struct Counted {
    _own: Rc<()>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut open = lock_open();
        open.count -= 1;
        let waiting = std::mem::take(&mut open.waiting);
        drop(open);
        waiting.into_iter().for_each(Waker::wake);
    }
}
