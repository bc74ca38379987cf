//! A future's claim on a timer. It is only two numbers, so it may be moved to, and dropped on, any thread.

use super::{Action, Timer, TimerId};
use crate::io_loop::handle::Core;
use crate::io_loop::{WakeKey, current, inbox, waiting_for};
use std::task::{Poll, Waker};
use std::time::Instant;

pub(crate) struct Alarm {
    loop_id: u32,
    timer: TimerId,
}

impl Alarm {
    /// Wakes `waker` when the current loop's clock reaches `deadline`, and no sooner than the end of this turn.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn set(deadline: Instant, waker: &Waker) -> Alarm {
        let task = WakeKey::of(waker);
        let alarm = current::with(|handle| {
            let core = &handle?.core;
            Some(Alarm { loop_id: core.id, timer: core.timers.borrow_mut().insert_for(deadline, task) })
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
        self.loop_id == current::id()
    }

    /// Cancels it. Returns the waker if it was set on the current loop and had yet to fire.
    pub(crate) fn into_waker(self) -> Option<Waker> {
        match self.is_here().then(|| self.with_timer(Timer::take_action))??? {
            Action::Wake(waker) => Some(waker),
            Action::Call(_) => None,
        }
    }

    /// Ready once it has fired. Only for an alarm that [`is_here`](Self::is_here).
    #[inline]
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        match self.with_timer(|timer| timer.task) {
            None => return Poll::Ready(()),
            Some(task) if task.is_some() && task == WakeKey::of(waker) => {}
            Some(_) => self.replace_waker(waker),
        }
        waiting_for("a timer")
    }

    /// A foreign waker is cloned and dropped outside the borrow.
    #[inline(never)]
    fn replace_waker(&self, waker: &Waker) {
        let mut action = Some(Action::Wake(waker.clone()));
        self.with_timer(|timer| {
            timer.task = None;
            std::mem::swap(&mut timer.action, &mut action);
        });
    }

    /// Gives `None` if the timer has fired.
    #[inline]
    fn with_timer<R>(&self, f: impl FnOnce(&mut Timer) -> R) -> Option<R> {
        current::with(|handle| handle?.core.timers.borrow_mut().unfired(self.timer).map(f))
    }

    #[inline(never)]
    fn remove_slowly(&self) {
        if self.is_here() {
            drop(current::with(|handle| handle?.core.timers.borrow_mut().remove(self.timer)));
        } else {
            inbox::remove_timer(self.loop_id, self.timer);
        }
    }
}

impl Drop for Alarm {
    #[inline(always)]
    fn drop(&mut self) {
        let remove = |core: &Core| core.id == self.loop_id && core.timers.borrow_mut().remove_if_plain(self.timer);
        if !current::with(|handle| handle.is_some_and(|handle| remove(&handle.core))) {
            self.remove_slowly();
        }
    }
}

impl Core {
    pub(in crate::io_loop) fn remove_timer(&self, timer: TimerId) {
        let action = self.timers.borrow_mut().remove(timer);
        drop(action);
    }
}
