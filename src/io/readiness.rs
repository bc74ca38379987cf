//! Waiting until a direct call on a descriptor can succeed, for any number of tasks.
//!
//! 1. Whatever is waited for stays in the kernel until the poll that returns it, so a dropped call loses nothing.
//! 2. Calls take turns in each direction. The poll in the ring belongs to the descriptor, and outlives any of them.

use crate::io_loop::{Handle, Home, Interest, WakerSlot, budget, waiting_for};
use crate::ring::{OpId, Watcher};
use crate::sync::Mutex;
use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// After reads have twice in a row found nothing there already, this many wait before they try.
const READS_THAT_WAIT_FIRST: u8 = 16;

#[derive(Default)]
struct Gate {
    poll: Cell<Option<OpId>>,
    /// The answer of the last poll, until a call takes it.
    answer: Cell<Option<io::Result<()>>>,
    /// For the call whose turn it is.
    waker: WakerSlot,
    /// For a hand-written future, which takes no turn.
    poller: WakerSlot,
    turn: Mutex<()>,
    missed_last_time: Cell<bool>,
    waits_first: Cell<u8>,
}

impl Watcher for Gate {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, _last: bool) {
        self.poll.set(None);
        self.answer.set(Some(events.map(drop)));
        self.waker.wake();
        self.poller.wake();
    }
}

/// Its owner must drop it before the descriptor. The kernel has then let go of that.
pub(crate) struct Readiness {
    fd: RawFd,
    pub(crate) home: Home,
    gates: [Rc<Gate>; 2],
}

/// One direction of a [`Readiness`].
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    readiness: &'a Readiness,
    interest: Interest,
    what: &'static str,
}

impl Readiness {
    pub(crate) fn new(fd: BorrowedFd<'_>) -> Readiness {
        Readiness { fd: fd.as_raw_fd(), home: Home::default(), gates: Default::default() }
    }

    /// `what` names the wait in the task dump.
    #[inline]
    pub(crate) fn reading(&self, what: &'static str) -> Side<'_> {
        Side { readiness: self, interest: Interest::READABLE, what }
    }

    #[inline]
    pub(crate) fn writing(&self, what: &'static str) -> Side<'_> {
        Side { readiness: self, interest: Interest::WRITABLE, what }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        for poll in self.gates.iter().filter_map(|gate| gate.poll.take()) {
            self.home.get().iter().for_each(|handle| handle.ring().finish(poll));
        }
    }
}

impl<'a> Side<'a> {
    #[inline]
    fn gate(self) -> &'a Rc<Gate> {
        &self.readiness.gates[usize::from(self.interest.is_writable())]
    }

    /// Waits until the descriptor is ready, or was since the last call.
    pub(crate) async fn wait(self) -> io::Result<()> {
        let gate = self.gate();
        let _turn = gate.turn.lock().await;
        poll_fn(|cx| {
            let handle = ready!(self.readiness.home.poll_check(cx))?;
            gate.answer.take().map_or_else(|| self.wait_for_event(cx, handle, &gate.waker), Poll::Ready)
        })
        .await
    }

    /// Repeats `call`, which must not block, until it gives something other than `WouldBlock`.
    #[inline]
    pub(crate) async fn attempt<T>(self, mut call: impl FnMut(&Handle) -> io::Result<T>) -> io::Result<T> {
        // Taking the turn spends budget, so a call that always succeeds still yields.
        let _turn = self.gate().turn.lock().await;
        poll_fn(|cx| self.poll_call(cx, &self.gate().waker, &mut call)).await
    }

    /// As [`attempt`](Self::attempt), out of turn. Only the last waker given is woken.
    pub(crate) fn poll_attempt<T>(
        self,
        cx: &Context<'_>,
        call: impl FnMut(&Handle) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        ready!(budget::poll_spend(cx));
        self.poll_call(cx, &self.gate().poller, call)
    }

    #[inline]
    fn poll_call<T>(
        self,
        cx: &Context<'_>,
        waker: &WakerSlot,
        mut call: impl FnMut(&Handle) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let (gate, handle) = (self.gate(), ready!(self.readiness.home.poll_check(cx))?);
        let on_spec = gate.answer.take().transpose()?.is_none();
        if on_spec {
            let waits_first = gate.waits_first.replace(gate.waits_first.get().saturating_sub(1)) > 0;
            if waits_first || gate.poll.get().is_some() {
                return self.wait_for_event(cx, handle, waker);
            }
        }
        let result = call(handle);
        let kind = result.as_ref().err().map(io::Error::kind);
        let missed = matches!(kind, Some(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted));
        // A reply to a request is never there at once, and the poll costs no system call of its own.
        if on_spec && gate.missed_last_time.replace(missed) && missed && self.interest.is_readable() {
            gate.waits_first.set(READS_THAT_WAIT_FIRST);
        }
        if missed { self.wait_for_event(cx, handle, waker) } else { Poll::Ready(result) }
    }

    fn wait_for_event<T>(self, cx: &Context<'_>, handle: &Handle, waker: &WakerSlot) -> Poll<T> {
        let gate = self.gate();
        if gate.poll.get().is_none() {
            gate.poll.set(Some(handle.ring().watch(gate.clone(), self.readiness.fd, self.interest.0, false)));
        }
        waker.register(cx.waker());
        waiting_for(self.what)
    }
}
