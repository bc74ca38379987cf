//! A server's accept loop and its table of clients, for listeners of any family.
//!
//! 1. The accept loop owns the listener, and lives here rather than in its task, so that `close` frees the address at
//!    once. It is out of its cell while it is polled, as the error handler may call `close`.
//! 2. A client is in the table from its accept until its task is dropped, however that comes about.

use crate::io::Clients;
use crate::io_loop::{Handle, LoopError, WakerSlot, waiting_for};
use crate::net::Acceptor;
use crate::sync::WaitQueue;
use crate::task::CancelHandle;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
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

pub(super) struct State {
    handle: Handle,
    accept_loop: Cell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    accept_waker: WakerSlot,
    closed: Cell<bool>,
    limit: Cell<usize>,
    clients: RefCell<Slab<Option<CancelHandle>>>,
    accepted: Rc<RefCell<Clients>>,
    end_waiters: WaitQueue,
}

/// Closes the server when its task is dropped with the loop.
struct Serving(Rc<State>);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A client's place in the table.
struct Client {
    server: Rc<State>,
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

impl State {
    pub(super) fn start<L: ConnectionSource, Fut>(
        handle: Handle,
        listener: L,
        handler: impl Fn(L::Stream, L::Addr) -> Fut + 'static,
    ) -> Rc<State>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        let state = Rc::new(State {
            handle,
            accept_loop: Cell::new(None),
            accept_waker: WakerSlot::default(),
            closed: Cell::new(false),
            limit: Cell::new(usize::MAX),
            clients: RefCell::default(),
            accepted: listener.acceptor().clients(),
            end_waiters: WaitQueue::default(),
        });
        let (server, handler) = (state.clone(), Rc::new(handler));
        state.accept_loop.set(Some(Box::pin(async move {
            let mut quiet_until = None;
            while !server.is_closed() {
                match server.accept_within_limit(&listener).await {
                    Ok((stream, peer)) => {
                        let (handler, name) = (handler.clone(), peer.clone());
                        server.spawn_client(name, move || handler(stream, peer));
                    }
                    Err(error) => server.report_sparingly(error, &mut quiet_until),
                }
            }
        })));
        let serving = Serving(state.clone());
        state.handle.spawn(poll_fn(move |cx| serving.0.poll_accept_loop(cx)));
        state
    }

    fn poll_accept_loop(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(mut accept_loop) = self.accept_loop.take() else { return Poll::Ready(()) };
        self.accept_waker.register(cx.waker());
        if accept_loop.as_mut().poll(cx).is_ready() || self.is_closed() {
            return Poll::Ready(());
        }
        self.accept_loop.set(Some(accept_loop));
        Poll::Pending
    }

    async fn accept_within_limit<L: ConnectionSource>(&self, listener: &L) -> io::Result<(L::Stream, L::Addr)> {
        let mut accept = pin!(listener.next());
        let has_room = || self.connections() < self.limit.get();
        poll_fn(|cx| if has_room() { accept.as_mut().poll(cx) } else { waiting_for("a client to leave") }).await
    }

    /// `begin` is called inside the task, so that a panic in it ends only this client.
    fn spawn_client<Fut>(self: &Rc<Self>, peer: impl fmt::Debug + 'static, begin: impl FnOnce() -> Fut + 'static)
    where
        Fut: Future<Output = io::Result<()>>,
    {
        let key = self.clients.borrow_mut().insert(None);
        let client = Client { server: self.clone(), key };
        let task = self.handle.spawn(async move {
            if let Err(error) = begin().await {
                client.server.handle.report(LoopError::io(format!("the handler of {peer:?} failed"), error));
            }
        });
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

    pub(super) fn close(&self) {
        self.closed.set(true);
        self.accept_waker.wake();
        self.announce_end();
        // Last, because it runs the destructors of what the handler captured.
        self.accept_loop.take();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.get()
    }

    fn has_ended(&self) -> bool {
        self.is_closed() && self.connections() == 0
    }

    fn announce_end(&self) {
        if self.has_ended() {
            self.end_waiters.release_all();
        }
    }

    pub(super) async fn wait_closed(&self) {
        self.end_waiters.until("a server to close", || self.has_ended()).await;
    }

    pub(super) fn cancel_clients(&self) {
        self.accepted.take().cut_off();
        // A cancel only marks and schedules, so no destructor runs under this borrow.
        for task in self.clients.borrow().iter().filter_map(|(_, task)| task.as_ref()) {
            task.cancel();
        }
    }

    pub(super) fn connections(&self) -> usize {
        self.clients.borrow().len()
    }

    pub(super) fn limit(&self) -> Option<usize> {
        Some(self.limit.get()).filter(|&limit| limit != usize::MAX)
    }

    pub(super) fn set_limit(&self, limit: usize) {
        self.limit.set(limit);
        self.accept_waker.wake();
    }
}
