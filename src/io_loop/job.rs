//! Running one job: a poll of a task or of the main future, or a callback.

use super::notes;
use super::report::{LoopError, LoopErrorKind, Reporter};
use super::scheduler::{Job, MAIN};
use super::state::{Core, Phase};
use super::wait_reason::{wait_reason, waiting_for};
use std::mem::ManuallyDrop;
use std::task::{Context, Poll};
use std::time::Instant;

/// Polls the future that `run_until_complete` was given.
pub(super) type Main<'a> = dyn FnMut(&mut Context<'_>) -> Poll<()> + 'a;

/// Gives `Ready` if the job was the main future, and that ended.
#[inline(always)]
pub(super) fn run(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    match job {
        Job::Task(slot, task) if !core.settings.debug => run_plainly(core, Job::Task(slot, task), main),
        job => run_out_of_line(core, job, main),
    }
}

/// Keeps the loop over tasks small.
#[inline(never)]
fn run_out_of_line(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    if core.settings.debug { run_watched(core, job, main) } else { run_plainly(core, job, main) }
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
                core.scheduler.count_finished();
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

/// For debug mode: notes what a task waits for, and warns of a job that takes long.
#[cold]
fn run_watched(core: &Core, job: Job, main: &mut Main<'_>) -> Poll<()> {
    let (task, callback) = match &job {
        Job::Task(_, task) => (Some(task.clone()), None),
        Job::Callback(callback) => (None, Some(callback.location)),
        Job::Main => (None, None),
    };
    _ = waiting_for::<()>("a future from outside ringloop");
    let start = Instant::now();
    let main_ended = run_plainly(core, job, main);
    let took = start.elapsed();
    if let Some(task) = &task {
        task.note(|notes| notes.waiting_for = Some(wait_reason()));
    }
    if took > core.settings.slow_job_limit {
        let who = match (task, callback) {
            (Some(task), _) => notes::describe(task.address()),
            (_, Some(location)) => format!("a callback, scheduled at {location},"),
            _ => "the main future".to_owned(),
        };
        let message = format!("{who} held the loop for {took:.1?}: move blocking work to `spawn_blocking`");
        Reporter::current().report(LoopError::new(LoopErrorKind::SlowJob, message, None));
    }
    main_ended
}
