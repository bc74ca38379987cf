//! A future's claim on a timer. It is only two numbers, so it may be moved to, and dropped on, any thread.

use super::{Action, TimerId};
use crate::io_loop::handle::Core;
use crate::io_loop::{current, inbox, waiting_for};
use std::task::{Poll, Waker};
use std::time::Instant;

pub(crate) struct Alarm {
    loop_id: u32,
    timer: TimerId,
}

impl Alarm {
    /// Wakes `waker` when the current loop's clock reaches `deadline`, and no sooner than the end of this turn.
    #[inline]
    #[track_caller]
    pub(crate) fn set(deadline: Instant, waker: &Waker) -> Alarm {
        let action = Action::Wake(waker.clone());
        let alarm = current::with(|handle| {
            let core = &handle?.core;
            Some(Alarm { loop_id: core.id, timer: core.timers.borrow_mut().insert(deadline, action) })
        });
        match alarm {
            Some(alarm) => alarm,
            None => current::panic_no_loop(),
        }
    }

    /// Whether it was set on the current loop.
    #[inline]
    pub(crate) fn is_here(&self) -> bool {
        self.loop_id == current::id()
    }

    /// Cancels it. Returns the waker if it was set on the current loop and had yet to fire.
    pub(crate) fn into_waker(self) -> Option<Waker> {
        let mut waker = Waker::noop().clone();
        (self.is_here() && self.swap_waker(&mut waker)).then_some(waker)
    }

    /// Ready once it has fired. Only for an alarm that [`is_here`](Self::is_here).
    #[inline]
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        if self.swap_waker(&mut waker.clone()) { waiting_for("a timer") } else { Poll::Ready(()) }
    }

    /// Returns false, and does nothing, if the timer has fired.
    #[inline]
    fn swap_waker(&self, waker: &mut Waker) -> bool {
        let swapped = current::with(|handle| {
            let mut timers = handle?.core.timers.borrow_mut();
            let Action::Wake(stored) = timers.action(self.timer)? else { return None };
            std::mem::swap(stored, waker);
            Some(())
        });
        swapped.is_some()
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        if self.is_here() {
            drop(current::with(|handle| handle?.core.timers.borrow_mut().remove(self.timer)));
        } else {
            inbox::remove_timer(self.loop_id, self.timer);
        }
    }
}

impl Core {
    pub(in crate::io_loop) fn remove_timer(&self, timer: TimerId) {
        let action = self.timers.borrow_mut().remove(timer);
        drop(action);
    }
}
