//! A future's claim on a timer. It is only two numbers, so it may be moved to, and dropped on, any thread.

use super::ids::{TimerId, WakeKey};
use super::timers::{Action, Timers};
use super::wait_reason::waiting_for;
use super::{current, inbox};
use std::num::NonZeroU32;
use std::task::{Poll, Waker};
use std::time::Instant;

pub(crate) struct Alarm {
    loop_id: NonZeroU32,
    timer: TimerId,
}

impl Alarm {
    /// Wakes `waker` when the current loop's clock reaches `deadline`, and no sooner than the end of this turn.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn set(deadline: Instant, waker: &Waker) -> Alarm {
        let task = WakeKey::of(waker);
        let alarm = current::with(|core| {
            core.map(|core| Alarm { loop_id: core.id(), timer: core.timers.insert(deadline, task) })
        });
        let Some(alarm) = alarm else { current::panic_no_loop() };
        if task.is_none() {
            alarm.replace_waker(waker);
        }
        alarm
    }

    /// Whether it was set on the current loop.
    #[inline]
    pub(crate) fn is_here(&self) -> bool {
        current::is(self.loop_id)
    }

    /// Cancels it. Returns the waker if it was set on the current loop and had yet to fire.
    pub(crate) fn into_waker(self) -> Option<Waker> {
        match self.with_timers(|timers| timers.take_action(self.timer))?? {
            Action::WakeTask(task) => Some(task.waker()),
            Action::Wake(waker) => Some(waker),
            Action::Call(_) => None,
        }
    }

    /// Ready once it has fired. Only for an alarm that [`is_here`](Self::is_here).
    #[inline]
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        match self.with_timers(|timers| timers.task_if_unfired(self.timer)).flatten() {
            None => return Poll::Ready(()),
            Some(task) if task.is_some() && task == WakeKey::of(waker) => {}
            Some(_) => self.replace_waker(waker),
        }
        waiting_for("a timer")
    }

    /// A foreign waker is cloned and dropped outside the borrow.
    #[inline(never)]
    fn replace_waker(&self, waker: &Waker) {
        let action = Action::Wake(waker.clone());
        drop(self.with_timers(|timers| timers.replace_action(self.timer, action)));
    }

    /// Gives `None` unless the alarm's loop is the current one.
    #[inline(always)]
    fn with_timers<R>(&self, f: impl FnOnce(&Timers) -> R) -> Option<R> {
        current::with(|core| core.filter(|core| core.id() == self.loop_id).map(|core| f(&core.timers)))
    }

    #[inline(never)]
    fn remove_slowly(&self) {
        if self.with_timers(|timers| timers.remove(self.timer)).is_none() {
            inbox::remove_timer(self.loop_id, self.timer);
        }
    }
}

impl Drop for Alarm {
    #[inline(always)]
    fn drop(&mut self) {
        if self.with_timers(|timers| timers.remove_if_plain(self.timer)) != Some(true) {
            self.remove_slowly();
        }
    }
}
