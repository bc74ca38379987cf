//! A turn, which is one pass through these steps:
//!
//! 1. Run the jobs that were ready when it began.
//! 2. Do the work that they put off, such as starting sends.
//! 3. Submit and reap. If no job is ready, wait.
//! 4. Take the mail from other threads, and fire the timers that are due.
//! 5. Run background tasks, if the foreground is idle or owes them time.
//!
//! When tasks only wake each other, a turn makes no system call and reads no clock.

use super::core::{Core, Phase};
use super::remote::pool::Jobs;
use super::report::Reporter;
use super::sched::debug::{self, Activity};
use super::sched::{Job, MAIN, budget, share};
use super::timers::Action;
use super::wait::{CATCH_UP_ENTERS, catch_up, wait_for_events};
use std::io;
use std::mem::ManuallyDrop;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

/// How many closures from other threads one turn takes on.
const REMOTE_CALLS_PER_TURN: usize = 128;

/// Polls the future that `run_until_complete` was given.
pub(super) type Main<'a> = dyn FnMut(&mut Context<'_>) -> Poll<()> + 'a;

/// Who does the waiting. `Pending` from a method pauses the run.
pub(super) trait Waiter {
    /// No pauses the run, even in the middle of a turn.
    #[inline(always)]
    fn may_run_jobs(&self) -> bool {
        true
    }

    /// Whether the time that the loop's foreground leaves is wanted by nobody else on the thread.
    #[inline(always)]
    fn has_spare_time(&self) -> bool {
        true
    }

    /// Step 3, when no job can run. It may return early. An error means that the ring is broken.
    fn wait(&mut self, core: &Core) -> io::Result<Poll<()>>;

    #[inline(always)]
    fn after_turn(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}

/// The loop sleeps in its own ring, and never pauses.
pub(super) struct RingWaits;

impl Waiter for RingWaits {
    #[inline(always)]
    fn wait(&mut self, core: &Core) -> io::Result<Poll<()>> {
        wait_for_events(core).map(Poll::Ready)
    }
}

/// One call of `run_until_complete` or `run_forever`.
pub(super) struct Run<'a> {
    main: &'a mut Main<'a>,
    obeys_stop: bool,
}

impl<'a> Run<'a> {
    /// A run that ends with `main`, and if `obeys_stop` is set, on a stop.
    pub(super) fn new(main: &'a mut Main<'a>, obeys_stop: bool) -> Run<'a> {
        Run { main, obeys_stop }
    }

    /// Makes turns until the run ends, or `waiter` pauses it. One function, so that a short turn pays for no call.
    /// What `around_job` gives is kept while one job runs.
    pub(super) fn turns<Guard>(
        &mut self,
        core: &Core,
        waiter: &mut impl Waiter,
        around_job: &impl Fn() -> Guard,
    ) -> Poll<()> {
        loop {
            for _ in 0..begin_turn(core) {
                if !waiter.may_run_jobs() {
                    return Poll::Pending;
                }
                let _guard = around_job();
                if run_next_job(core, self.main).is_ready() {
                    return Poll::Ready(());
                }
            }
            if self.obeys_stop && core.take_stop_request() {
                return Poll::Ready(());
            }
            core.counters.turns.add(1);
            core.run_deferred();
            ready!(poll_ring(core, waiter));
            if core.inbox.has_mail() {
                collect_mail(core, REMOTE_CALLS_PER_TURN);
            }
            if core.counters.timers.get() > 0 {
                fire_due_timers(core);
            }
            if core.scheduler.ready_in_background() > 0 {
                run_background(core, waiter, around_job);
            }
            ready!(waiter.after_turn());
        }
    }
}

/// Returns how many jobs are ready.
#[inline(always)]
pub(super) fn begin_turn(core: &Core) -> usize {
    if let Some(hook) = core.ring.hook() {
        core.scheduler.reorder(|count, swap| hook.order_jobs(count, swap));
    }
    let ready = core.scheduler.ready();
    core.meter.begin_turn(ready);
    ready
}

/// Gives `Ready` if the job was the main future, and that ended.
#[inline(always)]
pub(super) fn run_next_job(core: &Core, main: &mut Main<'_>) -> Poll<()> {
    budget::refill();
    run_job(core, core.scheduler.pop().expect("only this loop takes jobs"), main)
}

/// Gives `Ready` if the job was the main future, and that ended.
#[inline(always)]
fn run_job(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    match job {
        Job::Task(slot, task) if !core.watches_jobs => run_plainly(core, Job::Task(slot, task), main),
        job => run_out_of_line(core, job, main),
    }
}

/// Keeps the loop over tasks small.
#[inline(never)]
fn run_out_of_line(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    if core.watches_jobs { run_watched(core, job, main) } else { run_plainly(core, job, main) }
}

#[inline(always)]
fn run_plainly(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    match job {
        Job::Task(slot, task) => {
            if !task.is_finished() {
                task.run(&ManuallyDrop::new(task.key().waker()));
                if !task.is_finished() {
                    return Poll::Pending;
                }
                core.counters.tasks.subtract(1);
            }
            core.scheduler.remove(slot, &task);
        }
        Job::Main => return main(&mut Context::from_waker(&ManuallyDrop::new(core.key(MAIN).waker()))),
        Job::Callback(callback) => Reporter::contain("a callback", || {
            if let Some(closure) = callback.closure.take().filter(|_| core.phase() == Phase::Open) {
                closure();
            }
        }),
    }
    Poll::Pending
}

/// Notes which job is running. In debug mode, also notes what a task waits for, and warns of a job that takes long.
#[inline(never)]
fn run_watched(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    // The clone keeps the task's notes until they have been used.
    let (activity, task) = match &job {
        Job::Task(_, task) => (Activity::Task(task.address()), Some(task.clone())),
        Job::Callback(callback) => (Activity::Callback(callback.location), None),
        Job::Main => (Activity::Main, None),
    };
    core.meter.note(activity);
    _ = debug::waiting_for::<()>("a future from outside ringloop");
    let start = core.settings.debug.then(Instant::now);
    let main_ended = run_plainly(core, job, main);
    core.meter.note(Activity::Turn);
    if let Some(took) = start.map(|start| start.elapsed()) {
        if let Some(task) = &task {
            task.note(|notes| notes.waiting_for = Some(debug::wait_reason()));
        }
        core.warn_if_slow(activity, took);
    }
    main_ended
}

#[inline(always)]
fn poll_ring(core: &Core, waiter: &mut impl Waiter) -> Poll<()> {
    let has_background_work = || core.scheduler.ready_in_background() > 0 && waiter.has_spare_time();
    let entered = if core.scheduler.ready() == 0 && !has_background_work() {
        waiter.wait(core)
    } else if core.ring.may_have_work() {
        // What is ready may take long, so fetch all that the kernel has rather than one batch.
        catch_up(core, CATCH_UP_ENTERS).map(|_| Poll::Ready(()))
    } else {
        Ok(Poll::Ready(()))
    };
    entered.unwrap_or_else(|error| panic!("io_uring_enter failed, so the loop cannot go on: {error}"))
}

/// Acts on what other threads have sent. Calls past `most_calls` wait for later turns.
#[inline(never)]
pub(super) fn collect_mail(core: &Core, most_calls: usize) {
    if let Some(mail) = core.inbox.take() {
        mail.wakes.into_iter().for_each(|slot| core.scheduler.wake(slot));
        for timer in mail.dropped_timers {
            Reporter::contain("a waker", || drop(core.timers.remove(timer)));
        }
        if !mail.finished_jobs.is_empty() {
            Jobs::deliver(core, mail.finished_jobs);
        }
    }
    for (call, location) in core.inbox.take_calls(most_calls) {
        Reporter::contain("a callback's destructor", || drop(core.schedule(None, call, location)));
    }
}

#[inline(never)]
fn fire_due_timers(core: &Core) {
    let now = core.now();
    while let Some(action) = core.timers.pop_due(now) {
        fire(core, action);
    }
}

pub(super) fn fire(core: &Core, action: Action) {
    match action {
        Action::WakeTask(task) => task.wake(),
        Action::Wake(waker) => Reporter::contain("a waker", || waker.wake()),
        Action::Call(callback) => core.scheduler.push_callback(callback),
    }
}

#[inline(never)]
fn run_background<Guard>(core: &Core, waiter: &impl Waiter, around_job: &impl Fn() -> Guard) {
    let foreground_is_ready = core.scheduler.ready() > 0 || !waiter.has_spare_time();
    if core.settings.virtual_time {
        if core.share.allows_one(foreground_is_ready) {
            budget::refill();
            run_next_background_task(core);
        }
        return;
    }
    let start = Instant::now();
    let (allowance, mut now) = (core.share.allowance(start, foreground_is_ready), start);
    while now - start < allowance && core.scheduler.ready_in_background() > 0 && waiter.may_run_jobs() {
        let _guard = around_job();
        let _budget = budget::apply_timed(core.share.guaranteed_units(), now + share::SLICE);
        run_next_background_task(core);
        now = Instant::now();
    }
    if foreground_is_ready && allowance > Duration::ZERO {
        core.share.charge(now - start);
    }
    core.share.set_waiting_since((core.scheduler.ready_in_background() > 0).then_some(now));
}

fn run_next_background_task(core: &Core) {
    match core.scheduler.pop_background() {
        Some(Ok(task)) => _ = run_job(core, task, &mut |_| Poll::Pending),
        stale => Reporter::contain("a destructor", || drop(stale)),
    }
}
