//! Plain closures on the run queue: `call_soon`, `call_later` and `call_at`.

use super::handle::{Core, Phase};
use super::timers::{Action, TimerId};
use super::{Handle, deadline_after};
use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

/// Where user code asked for a callback.
pub(super) type Origin = &'static Location<'static>;

pub(super) struct Callback {
    /// Taken by whichever comes first: the run or a cancel.
    pub(super) closure: Cell<Option<Box<dyn FnOnce()>>>,
    /// Set while the timers hold this callback.
    pub(super) timer: Cell<Option<TimerId>>,
    pub(super) location: Origin,
}

/// A callback that a loop will run. Dropping this cancels nothing.
#[derive(Clone)]
pub struct Scheduled {
    callback: Rc<Callback>,
    core: Weak<Core>,
}

impl Scheduled {
    /// Drops the callback without running it. Does nothing if it has already started.
    pub fn cancel(&self) {
        if let (Some(timer), Some(core)) = (self.callback.timer.take(), self.core.upgrade()) {
            core.remove_timer(timer);
        }
        self.callback.closure.take();
    }
}

impl fmt::Debug for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduled").finish_non_exhaustive()
    }
}

impl Handle {
    /// Runs `f` in the loop's next turn. Callbacks and tasks run in the order in which they became ready.
    ///
    /// A panic in `f` goes to the error handler. If the loop closes first, `f` is dropped.
    #[track_caller]
    pub fn call_soon(&self, f: impl FnOnce() + 'static) -> Scheduled {
        self.schedule(None, Box::new(f), Location::caller())
    }

    /// Runs `f` once `delay` has passed, counted from this call. Otherwise as [`call_soon`](Handle::call_soon).
    #[track_caller]
    pub fn call_later(&self, delay: Duration, f: impl FnOnce() + 'static) -> Scheduled {
        self.call_at(deadline_after(self.now(), delay), f)
    }

    /// Runs `f` once the loop's clock reaches `deadline`. Equal deadlines run in the order of the calls.
    /// Otherwise as [`call_soon`](Handle::call_soon).
    #[track_caller]
    pub fn call_at(&self, deadline: Instant, f: impl FnOnce() + 'static) -> Scheduled {
        self.schedule(Some(deadline), Box::new(f), Location::caller())
    }

    pub(super) fn schedule(
        &self,
        deadline: Option<Instant>,
        closure: Box<dyn FnOnce()>,
        location: Origin,
    ) -> Scheduled {
        let callback = Rc::new(Callback { closure: Cell::new(Some(closure)), timer: Cell::new(None), location });
        match deadline {
            _ if self.core.phase.get() != Phase::Open => drop(callback.closure.take()),
            None => self.core.scheduler.borrow_mut().push_callback(callback.clone()),
            Some(deadline) => {
                let timer = self.core.timers.borrow_mut().insert(deadline, Action::Call(callback.clone()));
                callback.timer.set(Some(timer));
            }
        }
        Scheduled { callback, core: Rc::downgrade(&self.core) }
    }
}
