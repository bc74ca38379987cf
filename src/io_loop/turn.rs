//! One turn: run what was ready when it began, enter the ring once, reap, and fire timers.

use super::handle::{Core, Phase};
use super::scheduler::{Job, MAIN};
use super::timers::Action;
use super::{Handle, LoopError, Main, Reporter, WakeKey, budget, deadline_after};
use crate::ring::Wait;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;
use std::{io, mem};

/// Newer kernels post about 20 completions for each enter. This bounds the enters of one catch-up.
const CATCH_UP_ENTERS: usize = 64;

/// Work that is put off until all of a turn's tasks have run, so that it is done once for all of them.
pub(crate) trait BeforeWait {
    /// Must not run user code.
    fn before_wait(self: Rc<Self>);
}

impl Handle {
    #[inline]
    pub(crate) fn defer(&self, work: Rc<dyn BeforeWait>) {
        self.core.before_wait.borrow_mut().push(work);
    }

    /// How many jobs were ready when this turn began.
    #[inline]
    pub(crate) fn jobs_in_turn(&self) -> usize {
        self.core.jobs_in_turn.get()
    }

    /// Counts a send, and returns how many this turn had before it.
    #[inline]
    pub(crate) fn count_send(&self) -> usize {
        self.core.sends_in_turn.replace(self.core.sends_in_turn.get() + 1)
    }

    /// Submits what is waiting and reaps what is done, on a loop that is not running.
    pub(crate) fn settle(&self) {
        self.core.settle();
    }
}

impl Core {
    pub(super) fn run_main(self: &Rc<Self>, main: &mut Main<'_>) {
        Handle { core: self.clone() }.collect_mail();
        self.scheduler.borrow_mut().start_main();
        self.run_turns(main, false);
    }

    pub(super) fn run_until_stopped(self: &Rc<Self>) {
        Handle { core: self.clone() }.collect_mail();
        self.run_turns(&mut |_| Poll::Pending, true);
    }

    /// One function, so that a short turn pays for no call.
    fn run_turns(&self, main: &mut Main<'_>, obeys_stop: bool) {
        while self.run_ready(main).is_pending() && !(obeys_stop && self.stop_requested.take()) {
            self.poll_events();
        }
    }

    /// Runs the jobs that are ready now. Stops early, with `Ready`, if the main future ends.
    #[inline(always)]
    pub(super) fn run_ready(&self, main: &mut Main<'_>) -> Poll<()> {
        #[cfg(feature = "testing")]
        if self.settings.seed.is_some() {
            self.scheduler.borrow_mut().shuffle(&self.random);
        }
        let ready = self.scheduler.borrow().ready();
        self.jobs_in_turn.set(ready);
        self.sends_in_turn.set(0);
        for _ in 0..ready {
            budget::refill();
            let job = self.scheduler.borrow_mut().pop().expect("only this loop takes jobs");
            let main_ended = match job {
                Job::Task(slot, task) if !self.settings.debug => self.run_job(Job::Task(slot, task), main),
                job => self.run_other_job(job, main),
            };
            if main_ended.is_ready() {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// Out of line, so that the loop over tasks stays small.
    #[inline(never)]
    fn run_other_job(&self, job: Job, main: &mut Main<'_>) -> Poll<()> {
        if self.settings.debug { self.run_watched(job, main) } else { self.run_job(job, main) }
    }

    /// Gives `Ready` if the job was the main future, and that ended.
    #[inline(always)]
    pub(super) fn run_job(&self, job: Job, main: &mut Main<'_>) -> Poll<()> {
        match job {
            Job::Task(slot, task) => {
                if !task.is_finished() {
                    task.run();
                    self.live_tasks.set(self.live_tasks.get() - usize::from(task.is_finished()));
                }
                // If it was woken during its last poll, the slot is vacated when that entry comes up.
                if task.is_finished() && !task.scheduled().get() {
                    self.scheduler.borrow_mut().remove(slot);
                }
            }
            Job::Main => return main(&mut Context::from_waker(&WakeKey::new(self.id, MAIN).waker())),
            Job::Callback(callback) => Reporter::contain("a callback", || {
                if let Some(closure) = callback.closure.take().filter(|_| self.phase.get() == Phase::Open) {
                    closure();
                }
            }),
        }
        Poll::Pending
    }

    /// The second half of a turn. When tasks only wake each other, it makes no system call and reads no clock.
    #[inline]
    fn poll_events(&self) {
        self.turns.set(self.turns.get() + 1);
        self.run_deferred();
        let entered = if self.is_idle() {
            self.wait_for_events()
        } else if self.ring.may_have_work() {
            // What is ready may take long, so fetch all that the kernel has rather than one batch.
            self.catch_up(CATCH_UP_ENTERS).map(drop)
        } else {
            Ok(())
        };
        if let Err(error) = entered {
            panic!("io_uring_enter failed, so the loop cannot go on: {error}");
        }
        if self.timers.borrow().pending() > 0 {
            self.fire_timers();
        }
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.scheduler.borrow().ready() == 0
    }

    #[inline]
    pub(super) fn run_deferred(&self) {
        if !self.before_wait.borrow().is_empty() {
            self.run_deferred_list();
        }
    }

    #[inline(never)]
    fn run_deferred_list(&self) {
        let mut list = self.before_wait.take();
        list.drain(..).for_each(BeforeWait::before_wait);
        // Keeps the list's capacity, and anything added meanwhile.
        let added = mem::replace(&mut *self.before_wait.borrow_mut(), list);
        self.before_wait.borrow_mut().extend(added);
    }

    #[inline(never)]
    fn wait_for_events(&self) -> io::Result<()> {
        if self.settings.virtual_time {
            return self.wait_in_virtual_time();
        }
        let deadline = self.timers.borrow().next_deadline();
        if !self.settings.busy_poll.is_zero() && self.spin(deadline)? {
            return Ok(());
        }
        self.enter_and_reap(deadline.map_or(Wait::Forever, wait_until)).map(drop)
    }

    /// Watches the ring's flags instead of sleeping. Returns whether anything completed.
    fn spin(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let end = deadline_after(Instant::now(), self.settings.busy_poll);
        let end = deadline.map_or(end, |deadline| deadline.min(end));
        while !(self.ring.may_have_work() && self.enter_and_reap(Wait::No)?) {
            if Instant::now() >= end {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn wait_in_virtual_time(&self) -> io::Result<()> {
        // An enter may spend its whole batch on wakes that complete nothing, so one empty enter proves little.
        for _ in 0..CATCH_UP_ENTERS {
            if self.catch_up(CATCH_UP_ENTERS)? || self.ring.has_work() {
                return Ok(());
            }
        }
        self.timers.borrow_mut().sort();
        let must_wait =
            || self.ring.has_brief_operations() || self.services.borrow().iter().any(|service| service.is_busy());
        let deadline = self.timers.borrow().next_deadline();
        match deadline {
            Some(deadline) if deadline <= self.now() => {}
            Some(deadline) if !must_wait() => self.virtual_now.set(Some(deadline)),
            _ => _ = self.enter_and_reap(Wait::Forever)?,
        }
        Ok(())
    }

    /// Enters without waiting until the kernel has nothing more. Returns whether anything completed.
    fn catch_up(&self, most_enters: usize) -> io::Result<bool> {
        let mut any = false;
        for _ in 0..most_enters {
            if !self.ring.may_have_work() || !self.enter_and_reap(Wait::No)? {
                break;
            }
            any = true;
        }
        Ok(any)
    }

    /// Before the loop stops running: sends what is queued, and lets dropped sockets close.
    pub(super) fn settle(&self) {
        self.run_deferred();
        // A broken ring is reported by the next run, or by the close.
        _ = self.catch_up(CATCH_UP_ENTERS + self.ring.counts().in_flight / 8);
    }

    /// Returns whether anything completed.
    #[inline]
    pub(super) fn enter_and_reap(&self, wait: Wait) -> io::Result<bool> {
        self.ring.enter(wait)?;
        Ok(self.reap())
    }

    #[inline]
    pub(super) fn reap(&self) -> bool {
        loop {
            match catch_unwind(AssertUnwindSafe(|| self.ring.reap())) {
                Ok(any) => return any,
                Err(payload) => Reporter::current().report(LoopError::panic("a waker or destructor", payload)),
            }
        }
    }

    #[inline(never)]
    fn fire_timers(&self) {
        let now = self.now();
        while let Some(action) = { self.timers.borrow_mut().pop_due(now) } {
            self.fire(action);
        }
    }

    pub(super) fn fire(&self, action: Action) {
        match action {
            Action::Wake(waker) => Reporter::contain("a waker", || waker.wake()),
            Action::Call(callback) => self.scheduler.borrow_mut().push_callback(callback),
        }
    }
}

/// A wait that ends at `deadline`, in real time.
pub(super) fn wait_until(deadline: Instant) -> Wait {
    deadline.checked_duration_since(Instant::now()).map_or(Wait::No, Wait::AtMost)
}
