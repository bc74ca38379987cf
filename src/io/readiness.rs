//! A [`Watch`] in each direction, shared by any number of tasks that make direct calls on one descriptor.
//!
//! 1. Whatever is waited for stays in the kernel until the poll that returns it, so a dropped call loses nothing.
//! 2. Calls go one at a time in each direction. The watch belongs to the descriptor, and outlives any of them.

use super::policy::READS_THAT_WAIT_FIRST;
use crate::io_loop::{Handle, LoopBinding, WakerSlot, Watch, WatchOwner, budget, waiting_for};
use crate::sync::{Mutex, MutexGuard};
use libc::{POLLIN, POLLOUT, c_short};
use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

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

struct Direction {
    watch: Watch,
    waiters: Rc<Waiters>,
    lock: Mutex<()>,
    missed_last_time: Cell<bool>,
    waits_first: Cell<u8>,
}

struct Watched {
    fd: RawFd,
    binding: LoopBinding,
    directions: [Direction; 2],
}

impl Watched {
    #[inline]
    fn direction(&self, interest: c_short) -> &Direction {
        &self.directions[usize::from(interest == POLLOUT)]
    }
}

impl WatchOwner for Watched {
    fn handle(&self) -> &Handle {
        self.binding.get().expect("whatever waits has a loop")
    }

    fn raw_fd(&self) -> RawFd {
        self.fd
    }

    fn watch(&self, interest: c_short) -> &Watch {
        &self.direction(interest).watch
    }

    fn on_ready(self: Rc<Self>, interest: c_short) {
        self.direction(interest).waiters.wake();
    }
}

/// Its owner must drop it before the descriptor. The kernel has then let go of that.
pub(crate) struct Readiness(Rc<Watched>);

impl Readiness {
    pub(crate) fn new(fd: BorrowedFd<'_>) -> Readiness {
        let directions = [POLLIN, POLLOUT].map(|interest| Direction {
            watch: Watch::new(interest),
            waiters: Rc::default(),
            lock: Mutex::default(),
            missed_last_time: false.into(),
            waits_first: 0.into(),
        });
        Readiness(Rc::new(Watched { fd: fd.as_raw_fd(), binding: LoopBinding::default(), directions }))
    }

    #[inline]
    pub(crate) fn binding(&self) -> &LoopBinding {
        &self.0.binding
    }

    /// `what` names the wait in the task dump.
    #[inline]
    pub(crate) fn reading(&self, what: &'static str) -> Side<'_> {
        Side { watched: &self.0, interest: POLLIN, what }
    }

    #[inline]
    pub(crate) fn writing(&self, what: &'static str) -> Side<'_> {
        Side { watched: &self.0, interest: POLLOUT, what }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        if let Some(handle) = self.binding().get() {
            self.0.directions.iter().for_each(|direction| direction.watch.finish(handle));
        }
    }
}

/// One direction of a [`Readiness`].
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    watched: &'a Rc<Watched>,
    interest: c_short,
    what: &'static str,
}

impl<'a> Side<'a> {
    #[inline]
    fn direction(self) -> &'a Direction {
        self.watched.direction(self.interest)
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
            !budget::is_spent() && self.direction().lock.try_lock().is_ok() && self.watched.binding.check().is_ok();
        budget::charge(may.into());
        may
    }

    /// For an owner that has another source of results, which is to wake the callers too.
    pub(crate) fn waiters(self) -> Rc<Waiters> {
        self.direction().waiters.clone()
    }

    /// Forgets the descriptor's readiness, now that the other source is to wake the callers.
    pub(crate) fn stop_watching(self) {
        self.direction().watch.finish(self.watched.handle());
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
        poll_fn(|cx| {
            ready!(self.watched.binding.poll_check(cx))?;
            self.poll_ready(cx)
        })
        .await
    }

    /// One step of [`wait`](Self::wait), with the lock held and the loop checked.
    pub(crate) fn poll_ready(self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let watch = &self.direction().watch;
        if let Some(answer) = watch.take_answer() {
            return Poll::Ready(answer.map(drop));
        }
        watch.wait(self.watched);
        self.park(cx, Caller::LockHolder)
    }

    /// Notes the result of a call that was made without waiting, so that a loop around [`wait`](Self::wait) cannot
    /// spin either.
    #[inline]
    pub(crate) fn tried<T>(self, result: io::Result<T>) -> io::Result<T> {
        if let Some(handle) = self.watched.binding.get() {
            self.using_watch(|watch| watch.note(handle, &result));
        }
        result
    }

    /// Repeats `call`, which must not block, until it gives something other than `WouldBlock`.
    #[inline]
    pub(crate) async fn attempt<T>(self, mut call: impl FnMut(&Handle) -> io::Result<T>) -> io::Result<T> {
        let _lock = self.lock().await;
        poll_fn(|cx| {
            let handle = ready!(self.watched.binding.poll_check(cx))?;
            self.poll_call(cx, Caller::LockHolder, || call(handle))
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
        let handle = ready!(self.watched.binding.poll_check(cx))?;
        self.poll_call(cx, Caller::Poller, || call(handle))
    }

    /// One step of either, with the loop checked: makes `call` unless it is likely to find nothing, and waits if it has
    /// not got through.
    #[inline]
    pub(crate) fn poll_call<T>(
        self,
        cx: &Context<'_>,
        caller: Caller,
        call: impl FnOnce() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let Direction { watch, missed_last_time, waits_first, .. } = self.direction();
        let is_guess = self.interest == POLLIN && watch.is_idle();
        if is_guess && waits_first.replace(waits_first.get().saturating_sub(1)) > 0 {
            watch.wait(self.watched);
            return self.park(cx, caller);
        }
        let attempt = self.using_watch(|watch| watch.attempt(self.watched, call));
        if is_guess && missed_last_time.replace(attempt.is_pending()) && attempt.is_pending() {
            waits_first.set(READS_THAT_WAIT_FIRST);
        }
        if attempt.is_ready() { attempt } else { self.park(cx, caller) }
    }

    /// A call that gets through can end a poll on which the other caller waits, who then has to start one again.
    #[inline]
    fn using_watch<T>(self, call: impl FnOnce(&Watch) -> T) -> T {
        let Direction { watch, waiters, .. } = self.direction();
        let (was_armed, output) = (watch.is_armed(), call(watch));
        if was_armed && !watch.is_armed() {
            waiters.wake();
        }
        output
    }
}
