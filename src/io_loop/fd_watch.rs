//! The one way to wait for a descriptor: it owns the poll in the ring, the answer, and whom to tell.
//!
//! A poll holds its socket open. So stopping one waits until the kernel has let go, and the descriptor may be closed
//! straight after.

use super::state::{Core, HasCore};
use super::waker::WakerSlot;
use crate::ring::{OpId, Trigger, Watch, Watcher};
use libc::c_short;
use std::cell::Cell;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::Waker;

#[derive(Clone, Copy)]
struct Armed {
    poll: OpId,
    trigger: Trigger,
}

struct Shared<F: ?Sized> {
    armed: Cell<Option<Armed>>,
    /// The events since the last [`FdWatch::take_answer`].
    answer: Cell<Option<io::Result<c_short>>>,
    waker: WakerSlot,
    callback: F,
}

impl<F: Fn()> Watcher for Shared<F> {
    fn ready(self: Rc<Self>, _: c_short, events: io::Result<c_short>, last: bool) {
        if last {
            self.armed.set(None);
        }
        let earlier = self.answer.take().unwrap_or(Ok(0));
        self.answer.set(Some(earlier.and_then(|earlier| Ok(earlier | events?))));
        (self.callback)();
        self.waker.wake();
    }
}

/// Waits for `poll(2)` events, errors and hang-ups on a descriptor. Drop it before that closes.
pub(crate) struct FdWatch {
    shared: Rc<Shared<dyn Fn()>>,
    /// `shared`, as the ring knows it.
    watcher: Rc<dyn Watcher>,
    core: Rc<Core>,
    fd: RawFd,
    events: c_short,
}

impl FdWatch {
    /// A watch that wakes the [registered](Self::register) task.
    pub(crate) fn new(handle: &impl HasCore, fd: RawFd, events: c_short) -> FdWatch {
        FdWatch::with_callback(handle, fd, events, || {})
    }

    /// A watch that also calls `callback` for each answer, during the reap. It may use or drop the watch.
    pub(crate) fn with_callback(
        handle: &impl HasCore,
        fd: RawFd,
        events: c_short,
        callback: impl Fn() + 'static,
    ) -> FdWatch {
        let shared = Rc::new(Shared { armed: None.into(), answer: None.into(), waker: WakerSlot::default(), callback });
        FdWatch { watcher: shared.clone(), shared, core: handle.core().clone(), fd, events }
    }

    /// Starts a poll, unless one with this trigger is under way or the ring has closed.
    #[inline]
    pub(crate) fn arm(&self, trigger: Trigger) {
        if self.trigger() == Some(trigger) || self.core.ring.is_closed() {
            return;
        }
        self.stop();
        let owner = self.watcher.clone();
        let poll = self.core.ring.watch(Watch { owner, fd: self.fd, events: self.events, trigger });
        self.shared.armed.set(Some(Armed { poll, trigger }));
    }

    /// The trigger of the poll that is under way, if one is.
    #[inline]
    pub(crate) fn trigger(&self) -> Option<Trigger> {
        self.shared.armed.get().map(|armed| armed.trigger)
    }

    /// The task that the next answer wakes.
    #[inline]
    pub(crate) fn register(&self, waker: &Waker) {
        self.shared.waker.register(waker);
    }

    /// The events that have come since the last call, or why the poll failed.
    #[inline]
    pub(crate) fn take_answer(&self) -> Option<io::Result<c_short>> {
        self.shared.answer.take()
    }

    /// Ends the poll, if one is under way. It gives no answer after this.
    #[inline]
    pub(crate) fn stop(&self) {
        self.shared.armed.take().inspect(|armed| self.core.ring.finish(armed.poll));
    }
}

impl Drop for FdWatch {
    fn drop(&mut self) {
        self.stop();
    }
}
