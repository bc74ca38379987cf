//! Waiting until a direct call on a descriptor can succeed, for any number of tasks.
//!
//! 1. Whatever is waited for stays in the kernel until the poll that returns it, so a dropped call loses nothing.
//! 2. Calls go one at a time in each direction. The watch belongs to the descriptor, and outlives any of them.
//! 3. A descriptor can stay ready for a reason that the call cannot use, such as an unread error queue. After one
//!    wake in vain, only new events count, until a call gets through.

use super::policy::READS_THAT_WAIT_FIRST;
use crate::io_loop::{FdWatch, Handle, Interest, LoopBinding, WakerSlot, budget, waiting_for};
use crate::ring::Trigger;
use crate::sync::Mutex;
use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// What became of the watch's last answer.
#[derive(Clone, Copy, Default, PartialEq)]
enum LastWake {
    #[default]
    Used,
    /// No call has been made since.
    Untried,
    InVain,
}

#[derive(Default)]
struct Direction {
    watch: OnceCell<FdWatch>,
    /// A hand-written future, which does not queue for `lock`. The watch itself wakes the call that holds that.
    poller: Rc<WakerSlot>,
    lock: Mutex<()>,
    last_wake: Cell<LastWake>,
    missed_last_time: Cell<bool>,
    waits_first: Cell<u8>,
}

impl Direction {
    /// Whether the watch has answered since the last call.
    #[inline]
    fn take_wake(&self) -> io::Result<bool> {
        let is_woken = self.watch.get().and_then(FdWatch::take_answer).transpose()?.is_some();
        if is_woken {
            self.last_wake.set(LastWake::Untried);
        }
        Ok(is_woken)
    }

    /// Notes how a call went, and returns whether it has to wait.
    #[inline]
    fn note<T>(&self, result: &io::Result<T>) -> bool {
        let kind = result.as_ref().err().map(io::Error::kind);
        let missed = matches!(kind, Some(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted));
        if self.last_wake.get() != LastWake::Used {
            let is_in_vain = kind == Some(io::ErrorKind::WouldBlock);
            self.last_wake.set(if is_in_vain { LastWake::InVain } else { LastWake::Used });
            self.watch.get().filter(|_| !is_in_vain).inspect(|watch| watch.stop());
        }
        missed
    }
}

/// Its owner must drop it before the descriptor. The kernel has then let go of that.
pub(crate) struct Readiness {
    fd: RawFd,
    pub(crate) binding: LoopBinding,
    directions: Box<[Direction; 2]>,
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
        Readiness { fd: fd.as_raw_fd(), binding: LoopBinding::default(), directions: Box::default() }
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

impl<'a> Side<'a> {
    #[inline]
    fn direction(self) -> &'a Direction {
        &self.readiness.directions[usize::from(self.interest.is_writable())]
    }

    /// Waits until the descriptor is ready, or was since the last call.
    pub(crate) async fn wait(self) -> io::Result<()> {
        let _lock = self.direction().lock.lock().await;
        poll_fn(|cx| {
            let handle = ready!(self.readiness.binding.poll_check(cx))?;
            if self.direction().take_wake()? {
                return Poll::Ready(Ok(()));
            }
            self.arm(handle).register(cx.waker());
            waiting_for(self.what)
        })
        .await
    }

    /// Notes the result of a call that was made without waiting, so that a loop around [`wait`](Self::wait) cannot
    /// spin either.
    #[expect(dead_code, reason = "for the `try_` calls of datagram sockets")]
    #[inline]
    pub(crate) fn tried<T>(self, result: io::Result<T>) -> io::Result<T> {
        self.direction().note(&result);
        result
    }

    /// Repeats `call`, which must not block, until it gives something other than `WouldBlock`.
    #[inline]
    pub(crate) async fn attempt<T>(self, mut call: impl FnMut(&Handle) -> io::Result<T>) -> io::Result<T> {
        // Taking the lock spends budget, so a call that always succeeds still yields.
        let _lock = self.direction().lock.lock().await;
        poll_fn(|cx| self.poll_call(cx, &mut call, |watch| watch.register(cx.waker()))).await
    }

    /// As [`attempt`](Self::attempt), without queueing behind other calls. Only the last waker given is woken.
    pub(crate) fn poll_attempt<T>(
        self,
        cx: &Context<'_>,
        call: impl FnMut(&Handle) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        ready!(budget::poll_spend(cx));
        self.poll_call(cx, call, |_| self.direction().poller.register(cx.waker()))
    }

    #[inline]
    fn poll_call<T>(
        self,
        cx: &Context<'_>,
        mut call: impl FnMut(&Handle) -> io::Result<T>,
        register: impl FnOnce(&FdWatch),
    ) -> Poll<io::Result<T>> {
        let (direction, handle) = (self.direction(), ready!(self.readiness.binding.poll_check(cx))?);
        let is_guess = !direction.take_wake()?;
        let waits_first = || direction.waits_first.replace(direction.waits_first.get().saturating_sub(1)) > 0;
        let is_watching = || direction.watch.get().is_some_and(|watch| watch.trigger().is_some());
        if !(is_guess && (waits_first() || is_watching())) {
            let result = call(handle);
            let missed = direction.note(&result);
            if is_guess && direction.missed_last_time.replace(missed) && missed && self.interest.is_readable() {
                direction.waits_first.set(READS_THAT_WAIT_FIRST);
            }
            if !missed {
                return Poll::Ready(result);
            }
        }
        register(self.arm(handle));
        waiting_for(self.what)
    }

    fn arm(self, handle: &Handle) -> &'a FdWatch {
        let direction = self.direction();
        let watch = direction.watch.get_or_init(|| {
            let poller = direction.poller.clone();
            FdWatch::with_callback(handle, self.readiness.fd, self.interest.0, move || poller.wake())
        });
        watch.arm(if direction.last_wake.get() == LastWake::InVain { Trigger::Edge } else { Trigger::Level });
        watch
    }
}
