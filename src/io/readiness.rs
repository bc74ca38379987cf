//! A [`Watch`] that any number of tasks share, to make direct calls in one direction on one descriptor.
//!
//! 1. Whatever is waited for stays where it is until the poll that returns it, so a dropped call loses nothing.
//! 2. Callers stand in line, and only the first one waits on the watch. That belongs to the descriptor, and outlives
//!    any of them. One hand-written future may wait beside the line.

use crate::io_loop::{Handle, LoopBinding, WakerSlot, Watch, WatchOwner, budget, waiting_for};
use crate::sync::Mutex;
use libc::{POLLIN, c_short};
use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// After reads have twice in a row found nothing there already, this many wait before they try. A reply to a request
/// is never there at once, and the wait costs no system call of its own.
const READS_THAT_WAIT_FIRST: u8 = 16;

/// Its owner must drop it before the descriptor. The kernel has then let go of that.
pub(crate) struct Readiness {
    watched: Rc<WatchedFd>,
    line: Mutex<()>,
    /// Names the wait in the task dump.
    what: &'static str,
    is_for_reading: bool,
    missed_last_time: Cell<bool>,
    waits_first: Cell<u8>,
}

/// The part that a poll in the ring keeps alive.
struct WatchedFd {
    fd: RawFd,
    binding: Rc<LoopBinding>,
    watch: Watch,
    first_in_line: WakerSlot,
    beside_line: WakerSlot,
}

impl Readiness {
    /// `interest` is `POLLIN` or `POLLOUT`. The two directions of a descriptor share one `binding`.
    pub(crate) fn new(
        fd: BorrowedFd<'_>,
        interest: c_short,
        binding: Rc<LoopBinding>,
        what: &'static str,
    ) -> Readiness {
        let watched = Rc::new(WatchedFd {
            fd: fd.as_raw_fd(),
            binding,
            watch: Watch::new(interest),
            first_in_line: WakerSlot::default(),
            beside_line: WakerSlot::default(),
        });
        Readiness {
            watched,
            line: Mutex::default(),
            what,
            is_for_reading: interest == POLLIN,
            missed_last_time: false.into(),
            waits_first: 0.into(),
        }
    }

    /// Repeats `call`, which must not block, until it gives something other than `WouldBlock`.
    #[inline]
    pub(crate) fn call<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> impl Future<Output = io::Result<T>> {
        self.in_line(move || self.poll_call(&mut call))
    }

    /// Waits until the descriptor is ready, or was since the last call.
    pub(crate) async fn ready(&self) -> io::Result<()> {
        self.in_line(|| self.poll_ready()).await
    }

    /// Stands in line, which spends budget, and then takes a `step` now and after each wake until one is ready. The
    /// loop has been checked by then. A step that is pending has left the watch, or the owner, to wake the caller.
    #[inline]
    pub(crate) async fn in_line<T>(&self, mut step: impl FnMut() -> Poll<io::Result<T>>) -> io::Result<T> {
        let _first = self.line.lock().await;
        poll_fn(|cx| self.poll_step(cx, &self.watched.first_in_line, &mut step)).await
    }

    /// Takes one `step` for a hand-written future, and spends no budget. Only the last waker given is woken.
    pub(crate) fn poll_beside_line<T>(
        &self,
        cx: &Context<'_>,
        step: impl FnOnce() -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.poll_step(cx, &self.watched.beside_line, step)
    }

    #[inline]
    fn poll_step<T>(
        &self,
        cx: &Context<'_>,
        waker: &WakerSlot,
        step: impl FnOnce() -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        ready!(self.watched.binding.poll_check(cx))?;
        let polled = step();
        if polled.is_ready() {
            return polled;
        }
        waker.register(cx.waker());
        waiting_for(self.what)
    }

    /// Whether a call that is sure not to wait may go ahead without standing in line. If so, this spends its budget.
    #[inline]
    pub(crate) fn may_skip_line(&self) -> bool {
        let may = !budget::is_spent() && self.line.try_lock().is_ok() && self.watched.binding.check().is_ok();
        budget::charge(may.into());
        may
    }

    /// A step that makes `call`, unless that is likely to find nothing, and waits if it has not got through.
    #[inline]
    pub(crate) fn poll_call<T>(&self, call: impl FnOnce() -> io::Result<T>) -> Poll<io::Result<T>> {
        let Readiness { watched, missed_last_time, waits_first, .. } = self;
        let is_guess = self.is_for_reading && watched.watch.is_idle();
        if is_guess && waits_first.replace(waits_first.get().saturating_sub(1)) > 0 {
            watched.watch.wait(watched);
            return Poll::Pending;
        }
        let attempt = self.using_watch(|watch| watch.attempt(watched, call));
        if is_guess && missed_last_time.replace(attempt.is_pending()) && attempt.is_pending() {
            waits_first.set(READS_THAT_WAIT_FIRST);
        }
        attempt
    }

    /// The step of [`ready`](Self::ready).
    pub(crate) fn poll_ready(&self) -> Poll<io::Result<()>> {
        if let Some(answer) = self.watched.watch.take_answer() {
            return Poll::Ready(answer.map(drop));
        }
        self.watched.watch.wait(&self.watched);
        Poll::Pending
    }

    /// Notes the result of a call that was made without waiting, so that a loop around [`ready`](Self::ready) cannot
    /// spin either.
    #[inline]
    pub(crate) fn tried<T>(&self, result: io::Result<T>) -> io::Result<T> {
        if let Some(handle) = self.watched.binding.get() {
            self.using_watch(|watch| watch.note(handle, &result));
        }
        result
    }

    /// A call that gets through can end a poll on which another caller waits, who then has to start one again.
    #[inline]
    fn using_watch<T>(&self, call: impl FnOnce(&Watch) -> T) -> T {
        let watch = &self.watched.watch;
        let (was_armed, output) = (watch.is_armed(), call(watch));
        if was_armed && !watch.is_armed() {
            self.wake();
        }
        output
    }

    /// For an owner that has another source of results.
    #[inline]
    pub(crate) fn wake(&self) {
        self.watched.wake();
    }

    /// Ends the poll and forgets the descriptor's readiness. It is then for the owner to [wake](Self::wake) the callers.
    pub(crate) fn stop_watching(&self) {
        if let Some(handle) = self.watched.binding.get() {
            self.watched.watch.finish(handle);
        }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        self.stop_watching();
    }
}

impl WatchedFd {
    #[inline]
    fn wake(&self) {
        self.first_in_line.wake();
        self.beside_line.wake();
    }
}

impl WatchOwner for WatchedFd {
    fn handle(&self) -> &Handle {
        self.binding.get().expect("whatever waits has a loop")
    }

    fn raw_fd(&self) -> RawFd {
        self.fd
    }

    fn watch(&self, _: c_short) -> &Watch {
        &self.watch
    }

    fn on_ready(self: Rc<Self>, _: c_short) {
        self.wake();
    }
}
