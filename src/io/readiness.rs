//! Waiting until a direct call on a descriptor can succeed, for any number of tasks.
//!
//! 1. Whatever is waited for stays in the kernel until the poll that returns it, so a dropped call loses nothing.
//! 2. Calls go one at a time in each direction. The watch belongs to the descriptor, and outlives any of them.
//! 3. A descriptor can stay ready for a reason that the call cannot use, such as an unread error queue. After one
//!    wake in vain, only new events count, until a call gets through.

use super::policy::READS_THAT_WAIT_FIRST;
use crate::io_loop::{FdWatch, Handle, Interest, LoopBinding, WakerSlot, budget, waiting_for};
use crate::ring::{OpKind, Trigger};
use crate::sync::{Mutex, MutexGuard};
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

/// Who waits in a direction.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// The call that holds the direction's lock.
    LockHolder,
    /// A hand-written future, which does not queue for the lock.
    Poller,
}

/// The waker of each kind of [`Caller`].
#[derive(Default)]
pub(crate) struct Waiters([WakerSlot; 2]);

impl Waiters {
    #[inline]
    pub(crate) fn wake(&self) {
        self.0.iter().for_each(WakerSlot::wake);
    }
}

#[derive(Default)]
struct Direction {
    watch: OnceCell<FdWatch>,
    waiters: Rc<Waiters>,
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
            if !is_in_vain && let Some(watch) = self.watch.get().filter(|watch| watch.trigger() == Some(Trigger::Edge))
            {
                watch.stop();
                // Another caller may have been waiting on it.
                self.waiters.wake();
            }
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

    /// Queues behind the other calls. This spends budget, so a call that always succeeds still yields.
    #[inline]
    pub(crate) fn lock(self) -> impl Future<Output = MutexGuard<'a, ()>> {
        self.direction().lock.lock()
    }

    /// Whether a call that is sure not to wait may go ahead without [`lock`](Self::lock). If so, this spends its budget.
    #[inline]
    pub(crate) fn may_skip_lock(self) -> bool {
        let may =
            !budget::is_spent() && self.direction().lock.try_lock().is_ok() && self.readiness.binding.check().is_ok();
        budget::charge(may.into());
        may
    }

    /// For an owner that has another source of results, which is to wake the callers too.
    pub(crate) fn waiters(self) -> Rc<Waiters> {
        self.direction().waiters.clone()
    }

    /// Forgets the descriptor's readiness, now that the other source is to wake the callers.
    pub(crate) fn stop_watching(self) {
        if let Some(watch) = self.direction().watch.get() {
            watch.stop();
            watch.take_answer();
        }
    }

    /// Leaves `caller` waiting, for the watch or for the other source.
    #[inline]
    pub(crate) fn park<T>(self, cx: &Context<'_>, caller: Caller) -> Poll<T> {
        self.direction().waiters.0[caller as usize].register(cx.waker());
        waiting_for(self.what)
    }

    /// Waits until the descriptor is ready, or was since the last call.
    pub(crate) async fn wait(self) -> io::Result<()> {
        let _lock = self.lock().await;
        poll_fn(|cx| self.poll_ready(cx, ready!(self.readiness.binding.poll_check(cx))?)).await
    }

    /// One step of [`wait`](Self::wait), with the lock held.
    pub(crate) fn poll_ready(self, cx: &Context<'_>, handle: &Handle) -> Poll<io::Result<()>> {
        if self.direction().take_wake()? {
            return Poll::Ready(Ok(()));
        }
        self.arm(handle);
        self.park(cx, Caller::LockHolder)
    }

    /// Notes the result of a call that was made without waiting, so that a loop around [`wait`](Self::wait) cannot
    /// spin either.
    #[inline]
    pub(crate) fn tried<T>(self, result: io::Result<T>) -> io::Result<T> {
        self.direction().note(&result);
        result
    }

    /// Repeats `call`, which must not block, until it gives something other than `WouldBlock`.
    #[inline]
    pub(crate) async fn attempt<T>(self, mut call: impl FnMut(&Handle) -> io::Result<T>) -> io::Result<T> {
        let _lock = self.lock().await;
        poll_fn(|cx| {
            let handle = ready!(self.readiness.binding.poll_check(cx))?;
            self.poll_call(cx, handle, Caller::LockHolder, || call(handle))
        })
        .await
    }

    /// As [`attempt`](Self::attempt), without queueing behind other calls. Only the last waker given is woken.
    pub(crate) fn poll_attempt<T>(
        self,
        cx: &Context<'_>,
        call: impl FnOnce(&Handle) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        ready!(budget::poll_spend(cx));
        let handle = ready!(self.readiness.binding.poll_check(cx))?;
        self.poll_call(cx, handle, Caller::Poller, || call(handle))
    }

    /// One step of either: makes `call` unless it is likely to find nothing, and waits if it has not got through.
    #[inline]
    pub(crate) fn poll_call<T>(
        self,
        cx: &Context<'_>,
        handle: &Handle,
        caller: Caller,
        call: impl FnOnce() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let direction = self.direction();
        let is_guess = !direction.take_wake()?;
        let waits_first = || direction.waits_first.replace(direction.waits_first.get().saturating_sub(1)) > 0;
        let is_watching = || direction.watch.get().is_some_and(|watch| watch.trigger().is_some());
        let is_slowed =
            || handle.ring().is_slowed(if self.interest.is_writable() { OpKind::Send } else { OpKind::Recv });
        if !(is_guess && (waits_first() || is_watching() || is_slowed())) {
            let result = call();
            let missed = direction.note(&result);
            if is_guess && direction.missed_last_time.replace(missed) && missed && self.interest.is_readable() {
                direction.waits_first.set(READS_THAT_WAIT_FIRST);
            }
            if !missed {
                return Poll::Ready(result);
            }
        }
        self.arm(handle);
        self.park(cx, caller)
    }

    fn arm(self, handle: &Handle) {
        let direction = self.direction();
        let watch = direction.watch.get_or_init(|| {
            let waiters = direction.waiters.clone();
            FdWatch::with_callback(handle, self.readiness.fd, self.interest.0, move || waiters.wake())
        });
        watch.arm(if direction.last_wake.get() == LastWake::InVain { Trigger::Edge } else { Trigger::Level });
    }
}
