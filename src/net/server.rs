//! The server engine: an accept loop, and a task for each connection, on a listener of any family.
//!
//! 1. The accept loop owns the listener, and lives in the engine rather than in its task, so that `close` frees the
//!    address at once. It is out of its cell while it is polled, as the error handler may call `close`.
//! 2. A client is in the table from its accept until its task is dropped, however that comes about.

use super::acceptor::Acceptor;
use crate::io::Clients;
use crate::io_loop::{Handle, LoopError, SpawnedAt, WakerSlot, waiting_for};
use crate::sync::WaitQueue;
use crate::task::CancelHandle;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

/// The least time between two reports of a failed accept.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// What a server accepts from.
pub(crate) trait ConnectionSource: 'static {
    type Stream: 'static;
    type Addr: Clone + fmt::Debug + 'static;

    fn acceptor(&self) -> &Acceptor;

    /// Sets the options that every server's connections have.
    fn prepare(&self) -> io::Result<()> {
        Ok(())
    }

    /// Must be cancel safe, and must not fail over and over without waiting.
    fn next(&self) -> impl Future<Output = io::Result<(Self::Stream, Self::Addr)>>;
}

/// A running server, made by [`start_server`](super::start_server) and its relatives. `A` is the type of its address.
///
/// Dropping it leaves the server running, and its clones control the same server. To shut down gracefully,
/// [`close`](Self::close) it, give [`wait_closed`](Self::wait_closed) some time, and then
/// [`cancel_clients`](Self::cancel_clients).
///
/// ```
/// use ringloop::net::start_server;
/// use ringloop::time::timeout;
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
/// // Later, to shut down:
/// server.close();
/// if timeout(Duration::from_secs(5), server.wait_closed()).await.is_err() {
///     server.cancel_clients();
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Clone)]
pub struct Server<A = SocketAddr> {
    engine: Rc<Engine>,
    addr: A,
}

impl<A: Clone> Server<A> {
    /// `location` is the user's line that asked for the server. A dump shows it for all its tasks.
    pub(crate) fn start<L: ConnectionSource, Fut>(
        addr: A,
        listener: L,
        location: SpawnedAt,
        handler: impl Fn(L::Stream, L::Addr) -> Fut + 'static,
    ) -> io::Result<Server<A>>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        listener.prepare()?;
        let engine = Rc::new(Engine {
            handle: listener.acceptor().handle()?.clone(),
            location,
            accept_loop: Cell::new(None),
            accept_waker: WakerSlot::default(),
            takes_only_backlog: Cell::new(false),
            is_closed: Cell::new(false),
            limit: Cell::new(usize::MAX),
            clients: RefCell::default(),
            accepted: listener.acceptor().clients(),
            end_waiters: WaitQueue::default(),
        });
        engine.accept_loop.set(Some(Box::pin(engine.clone().accept_until_closed(listener, handler))));
        let serving = CloseOnDrop(engine.clone());
        engine.handle.spawn_at(Some(location), poll_fn(move |cx| serving.0.poll_accept_loop(cx)));
        Ok(Server { engine, addr })
    }

    /// The address that the server listens on, or did until it was closed.
    pub fn local_addr(&self) -> io::Result<A> {
        Ok(self.addr.clone())
    }

    /// Stops accepting, and frees the address before it returns. Handlers that are running carry on.
    pub fn close(&self) {
        self.engine.close();
    }

    /// Closes once it has taken the connections that wait now, which the close of the socket would reset.
    #[cfg(feature = "hyper")]
    pub(crate) fn close_after_backlog(&self) {
        self.engine.takes_only_backlog.set(true);
        self.engine.accept_waker.wake();
    }

    /// Whether the server has yet to be closed.
    pub fn is_serving(&self) -> bool {
        !self.engine.is_closed.get()
    }

    /// Waits until the server has been closed and every handler has ended. Any number of tasks may wait.
    ///
    /// A handler that awaits this waits for itself, for ever.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn wait_closed(&self) {
        self.engine.end_waiters.until("a server to close", || self.engine.has_ended()).await;
    }

    /// Cancels the handlers that are running, which drops their connections. It does not stop the accepting.
    ///
    /// What is still queued for its clients then gets one [`linger_timeout`](crate::Builder::linger_timeout) in all, or
    /// one `close_timeout` if the loop closes, however steadily they read.
    pub fn cancel_clients(&self) {
        self.engine.accepted.borrow_mut().cut_off();
        // A cancel only marks and schedules, so no destructor runs under this borrow.
        for task in self.engine.clients.borrow().iter().filter_map(|(_, task)| task.as_ref()) {
            task.cancel();
        }
    }

    /// How many handlers are running.
    pub fn connections(&self) -> usize {
        self.engine.connections()
    }

    /// The most handlers that run at once, if there is a limit.
    pub fn max_connections(&self) -> Option<usize> {
        Some(self.engine.limit.get()).filter(|&limit| limit != usize::MAX)
    }

    /// Sets the most handlers that run at once; by default there is no limit, and `usize::MAX` lifts one.
    ///
    /// At the limit the server stops accepting, so new clients wait in the kernel's backlog. Zero pauses it. Call this
    /// before the next await, and it holds from the first connection on. Lowering it ends no handler.
    pub fn set_max_connections(&self, limit: usize) {
        self.engine.limit.set(limit);
        self.engine.accept_waker.wake();
    }
}

impl<A: fmt::Debug> fmt::Debug for Server<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("addr", &self.addr)
            .field("serving", &!self.engine.is_closed.get())
            .field("connections", &self.engine.connections())
            .finish()
    }
}

struct Engine {
    handle: Handle,
    location: SpawnedAt,
    accept_loop: Cell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    accept_waker: WakerSlot,
    takes_only_backlog: Cell<bool>,
    is_closed: Cell<bool>,
    limit: Cell<usize>,
    /// The handlers' tasks.
    clients: RefCell<Slab<Option<CancelHandle>>>,
    /// The listener's connections, which may outlive their handlers to send what is queued.
    accepted: Rc<RefCell<Clients>>,
    end_waiters: WaitQueue,
}

impl Engine {
    fn poll_accept_loop(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(mut accept_loop) = self.accept_loop.take() else { return Poll::Ready(()) };
        self.accept_waker.register(cx.waker());
        if accept_loop.as_mut().poll(cx).is_ready() || self.is_closed.get() {
            return Poll::Ready(());
        }
        self.accept_loop.set(Some(accept_loop));
        Poll::Pending
    }

    async fn accept_until_closed<L: ConnectionSource, Fut>(
        self: Rc<Self>,
        listener: L,
        handler: impl Fn(L::Stream, L::Addr) -> Fut + 'static,
    ) where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        let (handler, mut quiet_until) = (Rc::new(handler), None);
        while !self.is_closed.get()
            && let Some(accepted) = self.accept_within_limit(&listener).await
        {
            match accepted {
                Ok((stream, peer)) => {
                    let (handler, name) = (handler.clone(), peer.clone());
                    self.spawn_client(name, move || handler(stream, peer));
                }
                Err(error) => self.report_sparingly(error, &mut quiet_until),
            }
        }
    }

    /// Gives `None` if no more are to be taken.
    async fn accept_within_limit<L: ConnectionSource>(&self, listener: &L) -> Option<io::Result<(L::Stream, L::Addr)>> {
        let mut accept = pin!(None);
        let is_over = || self.takes_only_backlog.get() && !listener.acceptor().has_more_of_backlog();
        poll_fn(|cx| {
            if !is_over() && self.connections() < self.limit.get() {
                if accept.is_none() {
                    accept.set(Some(listener.next()));
                }
                if let Some(Poll::Ready(accepted)) = accept.as_mut().as_pin_mut().map(|accept| accept.poll(cx)) {
                    return Poll::Ready(Some(accepted));
                }
            } else {
                // A call that is kept would count as waiting for a connection.
                accept.set(None);
                _ = waiting_for::<()>("a client to leave");
            }
            if is_over() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }

    /// `begin` is called inside the task, so that a panic in it ends only this client.
    fn spawn_client<Fut>(
        self: &Rc<Self>,
        peer: impl Clone + fmt::Debug + 'static,
        begin: impl FnOnce() -> Fut + 'static,
    ) where
        Fut: Future<Output = io::Result<()>>,
    {
        let key = self.clients.borrow_mut().insert(None);
        let (client, name) = (Client { server: self.clone(), key }, peer.clone());
        let task = self.handle.spawn_at(Some(self.location), async move {
            if let Err(error) = begin().await {
                client.server.handle.report(LoopError::io(format!("the handler of {peer:?} failed"), error));
            }
        });
        task.set_client(&name);
        if let Some(entry) = self.clients.borrow_mut().get_mut(key) {
            *entry = Some(task.cancel_handle());
        }
    }

    fn report_sparingly(&self, error: io::Error, quiet_until: &mut Option<Instant>) {
        let now = self.handle.now();
        if quiet_until.is_none_or(|time| now >= time) {
            *quiet_until = Some(now + REPORT_INTERVAL);
            self.handle.report(LoopError::io("a server cannot accept, and will keep trying", error));
        }
    }

    fn close(&self) {
        self.is_closed.set(true);
        self.accept_waker.wake();
        self.announce_end();
        // Last, because it runs the destructors of what the handler captured.
        self.accept_loop.take();
    }

    fn connections(&self) -> usize {
        self.clients.borrow().len()
    }

    fn has_ended(&self) -> bool {
        self.is_closed.get() && self.connections() == 0
    }

    fn announce_end(&self) {
        if self.has_ended() {
            self.end_waiters.release_all();
        }
    }
}

/// Closes the server when its task is dropped with the loop.
struct CloseOnDrop(Rc<Engine>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A client's place in the table.
struct Client {
    server: Rc<Engine>,
    key: usize,
}

impl Drop for Client {
    fn drop(&mut self) {
        let server = &self.server;
        let _task = server.clients.borrow_mut().remove(self.key);
        if server.connections() + 1 == server.limit.get() {
            server.accept_waker.wake();
        }
        server.announce_end();
    }
}
