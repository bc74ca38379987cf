//! Running a loop a turn at a time, for a simulation, which has many on one thread and does the waiting for them all.
#![allow(dead_code, reason = "only a simulation steps a loop")]

use super::core::{Core, Handle};
use super::current;
use super::remote::pool::Jobs;
use super::sched::debug::{self, SpawnedAt};
use super::turn::{Main, Run, Waiter};
use super::wait::{self, look};
use crate::ring::Wait;
use crate::ring::hook::Hook;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

/// Never waits, and pauses the run after one turn.
struct OneTurn<'a> {
    may_go_on: &'a dyn Fn() -> bool,
    has_news: bool,
}

impl Waiter for OneTurn<'_> {
    fn may_run_jobs(&self) -> bool {
        (self.may_go_on)()
    }

    fn wait(&mut self, core: &Core) -> io::Result<Poll<()>> {
        self.has_news = look(core)?;
        Ok(Poll::Ready(()))
    }

    fn after_turn(&mut self) -> Poll<()> {
        Poll::Pending
    }
}

/// A loop that is stepped.
pub(crate) struct Stepped<'a>(pub(crate) &'a Handle);

impl Stepped<'_> {
    /// For a loop that has yet to run. `location` is the user's line that started it.
    pub(crate) fn set_hook(&self, hook: Rc<dyn Hook>, location: SpawnedAt) {
        self.0.core.reporter().hook.set(hook.clone());
        self.0.ring().set_hook(hook);
        self.0.core.run_at.set(Some(location));
    }

    /// Has the next turn poll the main future.
    pub(crate) fn start_main(&self) {
        current::assert_none_running();
        self.0.core.scheduler.start_main();
    }

    /// What the future that was last polled waits for.
    pub(crate) fn wait_reason() -> &'static str {
        debug::wait_reason()
    }

    /// Makes one turn, or what there is of it until `may_go_on` says no. Returns whether the ring had news for a loop
    /// that was idle.
    pub(crate) fn turn<'a>(&self, main: &'a mut Main<'a>, may_go_on: &dyn Fn() -> bool) -> bool {
        let mut waiter = OneTurn { may_go_on, has_news: false };
        self.enter(|| _ = Run::new(main, false).turns(&self.0.core, &mut waiter, &|| ()));
        waiter.has_news
    }

    /// Calls `f` with the loop current.
    pub(crate) fn enter<T>(&self, f: impl FnOnce() -> T) -> T {
        let _current = current::enter(&self.0.core);
        f()
    }

    /// Whether a turn is sure to have something to do.
    pub(crate) fn is_busy(&self) -> bool {
        let core = &self.0.core;
        core.scheduler.ready() + core.scheduler.ready_in_background() > 0
            || core.inbox.has_mail()
            || core.has_deferred()
            || core.ring.has_work()
            || core.timers.next_deadline().is_some_and(|deadline| deadline <= core.now())
    }

    /// Whether something is under way that ends by itself, and for which virtual time stands still.
    pub(crate) fn holds_clock(&self) -> bool {
        self.0.ring().has_brief_operations() || Jobs::is_any_wanted(&self.0.core)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.0.core.timers.sort();
        self.0.core.timers.next_deadline()
    }

    /// Does nothing to a loop that runs in real time.
    pub(crate) fn set_clock(&self, now: Instant) {
        if self.0.settings().virtual_time {
            self.0.core.jump_to(now);
        }
    }

    /// Waits, in real time, for a completion or for mail.
    pub(crate) fn sleep(&self, limit: Duration) -> io::Result<()> {
        self.enter(|| wait::sleep(&self.0.core, Wait::AtMost(limit)))
    }

    /// Cancels every task, and returns whether the loop could close without waiting for a peer.
    pub(crate) fn wind_down(&self) -> bool {
        let core = &self.0.core;
        core.scheduler.cancel_all();
        core.counters.tasks.get() == 0 && core.busy_senders.get() == 0
    }
}
