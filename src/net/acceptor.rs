//! Accepting on a listening socket of any family, for any number of tasks.
//!
//! 1. Connections belong to the listener until a call returns one, so a dropped call loses none.
//! 2. An accept starts only while a caller waits. The rest stay in the kernel's backlog, where limits work.
//! 3. After a shortage, such as EMFILE, the next accept waits a little, so a caller who ignores errors does not spin.

use crate::io::policy::DIRECT_ACCEPT_COST;
use crate::io_loop::{Handle, LoopBinding, Scheduled, WakerSlot, budget, waiting_for};
use crate::ring::ops::{Accept, Accepted};
use crate::ring::{OpId, OpKind};
use crate::sync::{Handoff, Ticket};
use crate::sys::{self, socket, socket::RawAddr};
use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(25);

pub(super) type Connection = (OwnedFd, RawAddr);

pub(super) struct Acceptor(Rc<State>);

struct State {
    fd: Rc<OwnedFd>,
    binding: LoopBinding,
    results: Handoff<io::Result<Connection>>,
    accept: Cell<Option<OpId>>,
    /// The kernel has said that more connections are waiting.
    backlog: Cell<bool>,
    not_before: Cell<Option<Instant>>,
    pause: Cell<Option<Scheduled>>,
    dropped: Cell<bool>,
    /// Waits without a place in line, as nothing tells when a `Stream` has stopped polling.
    stream: WakerSlot,
    stream_waits: Cell<bool>,
}

impl Acceptor {
    pub(super) fn new(fd: OwnedFd) -> Acceptor {
        Acceptor(Rc::new(State {
            fd: Rc::new(fd),
            binding: LoopBinding::default(),
            results: Handoff::default(),
            accept: Cell::new(None),
            backlog: Cell::new(false),
            not_before: Cell::new(None),
            pause: Cell::new(None),
            dropped: Cell::new(false),
            stream: WakerSlot::default(),
            stream_waits: Cell::new(false),
        }))
    }

    /// Makes the current loop the listener's, if it has none yet.
    pub(super) fn bind_to_loop(&self) -> io::Result<()> {
        self.0.binding.check().map(drop)
    }

    /// The listener's loop, which its connections share.
    pub(super) fn binding(&self) -> LoopBinding {
        self.0.binding.clone()
    }

    pub(super) async fn accept(&self) -> io::Result<Connection> {
        let mut ticket = self.0.results.ticket();
        poll_fn(|cx| self.0.poll_accept(cx, &mut ticket, Ticket::wait)).await
    }

    /// For the one owner of the listener, who may stop polling at any time.
    #[cfg(feature = "futures-io")]
    pub(super) fn poll_next(&mut self, cx: &Context<'_>) -> Poll<io::Result<Connection>> {
        self.0.poll_accept(cx, &mut self.0.results.ticket(), |_, waker| {
            self.0.stream_waits.set(true);
            self.0.stream.register(waker);
        })
    }

    /// Returns the socket, and the connections that were accepted but never returned.
    pub(super) fn into_fd(self) -> io::Result<(OwnedFd, Vec<Connection>)> {
        self.0.stop();
        let connections = self.0.results.take_unclaimed().into_iter().flatten().collect();
        let fd = self.0.fd.clone();
        drop(self);
        Ok((Rc::try_unwrap(fd).or_else(|shared| shared.try_clone())?, connections))
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl AsFd for Acceptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}

impl State {
    fn poll_accept<'a>(
        self: &Rc<Self>,
        cx: &Context<'_>,
        ticket: &mut Ticket<'a, io::Result<Connection>>,
        wait: impl FnOnce(&mut Ticket<'a, io::Result<Connection>>, &Waker),
    ) -> Poll<io::Result<Connection>> {
        let handle = ready!(self.binding.poll_check(cx))?;
        if ticket.is_served() {
            ready!(budget::poll_spend(cx));
            return Poll::Ready(ticket.take().expect("the ticket is served"));
        }
        if self.backlog.get() && self.accept.get().is_none() && !self.results.has_waiters() && !budget::is_spent() {
            // One accept for each turn would be too slow for a burst. An error comes up again in the ring.
            match handle.ring().direct(OpKind::Accept, || socket::accept(self.fd.as_fd())) {
                Ok(connection) => {
                    budget::charge(DIRECT_ACCEPT_COST);
                    return Poll::Ready(Ok(connection));
                }
                Err(_) => self.backlog.set(false),
            }
        }
        wait(ticket, cx.waker());
        self.start(handle);
        waiting_for("a connection")
    }

    /// Starts an accept, now or after the pause, if anyone waits and none is under way.
    fn start(self: &Rc<Self>, handle: &Handle) {
        let anyone_waits = self.results.has_waiters() || self.stream_waits.get();
        if self.accept.get().is_some() || !anyone_waits || self.dropped.get() || handle.is_closed() {
            return;
        }
        let state = self.clone();
        if let Some(time) = self.not_before.get().filter(|&time| time > handle.now()) {
            let pause = self.pause.take().unwrap_or_else(|| {
                handle.call_at(time, move || {
                    state.pause.take();
                    state.start(&Handle::current());
                })
            });
            return self.pause.set(Some(pause));
        }
        self.not_before.set(None);
        let accept = handle.ring().submit(Accept::new(self.fd.clone()), move |result| state.on_accepted(result));
        self.accept.set(Some(accept));
    }

    fn on_accepted(self: Rc<Self>, result: io::Result<Accepted>) {
        let handle = self.binding.get().expect("a listener that accepts has a loop");
        self.accept.set(None);
        // A direct accept on a blocking listener could block.
        let more = matches!(result, Ok(Accepted { more: true, .. }));
        self.backlog.set(more && !handle.ring().is_slowed(OpKind::Accept) && sys::fd::is_nonblocking(self.fd.as_fd()));
        let served = match result {
            Ok(Accepted { fd, peer, .. }) => self.results.put(Ok((fd, peer))),
            Err(error) if is_passing(&error) && !handle.is_closed() => None,
            Err(error) => {
                self.not_before.set(Some(handle.now() + PAUSE_AFTER_ERROR));
                self.results.put(Err(error))
            }
        };
        // After a passing error too: the stream polls again, and so starts the next accept.
        self.stream_waits.set(false);
        self.start(handle);
        if let Some(waker) = served {
            waker.wake();
        }
        self.stream.wake();
    }

    /// Ends the accept before returning, so that the port is free as soon as the descriptor closes.
    fn stop(&self) {
        self.dropped.set(true);
        if let Some(pause) = self.pause.take() {
            pause.cancel();
        }
        if let (Some(accept), Some(handle)) = (self.accept.get(), self.binding.get()) {
            handle.ring().finish(accept);
        }
    }
}

/// Whether the error belongs to one connection or one attempt, so that the next accept may well succeed.
fn is_passing(error: &io::Error) -> bool {
    use libc::{EAGAIN, ECANCELED, ECONNABORTED, ECONNRESET, EINTR, EPROTO, ETIMEDOUT};
    use libc::{EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENONET, ENOPROTOOPT};
    matches!(
        error.raw_os_error().unwrap_or(0),
        EAGAIN
            | ECANCELED
            | ECONNABORTED
            | ECONNRESET
            | EINTR
            | EPROTO
            | ETIMEDOUT
            | EHOSTDOWN
            | EHOSTUNREACH
            | ENETDOWN
            | ENETUNREACH
            | ENONET
            | ENOPROTOOPT
    )
}
