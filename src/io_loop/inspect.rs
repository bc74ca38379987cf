//! Seeing inside a loop: task names, the dump of live tasks, and debug mode's warning about slow jobs.
//!
//! What is known about a task is kept beside its cell, in a table by address, so that other tasks pay nothing for it.

use super::handle::Core;
use super::scheduler::Job;
use super::{Handle, LoopError, LoopErrorKind, Main, Reporter, Runnable, current};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::task::Poll;
use std::time::Instant;

#[derive(Clone, Default)]
pub(super) struct Notes {
    pub(super) name: Option<String>,
    pub(super) location: Option<&'static Location<'static>>,
    waiting_for: Option<&'static str>,
}

thread_local! {
    static NOTES: RefCell<BTreeMap<usize, Notes>> = const { RefCell::new(BTreeMap::new()) };
}

/// Called when the cell at `address`, which has notes, is freed.
#[cold]
pub(super) fn forget_notes(address: usize) {
    _ = NOTES.try_with(|notes| notes.borrow_mut().remove(&address));
}

/// The subject of a sentence about the task at `address`.
#[cold]
pub(super) fn describe(address: usize) -> String {
    let Notes { name, location, .. } = notes_at(address);
    let who = name.map_or_else(|| "a task".to_owned(), |name| format!("task {name:?}"));
    location.map_or_else(|| who.clone(), |location| format!("{who}, spawned at {location},"))
}

fn notes_at(address: usize) -> Notes {
    NOTES.try_with(|notes| notes.borrow().get(&address).cloned()).ok().flatten().unwrap_or_default()
}

impl Runnable {
    #[cold]
    pub(super) fn note(&self, change: impl FnOnce(&mut Notes)) {
        self.mark_noted();
        _ = NOTES.try_with(|notes| change(notes.borrow_mut().entry(self.address()).or_default()));
    }

    pub(crate) fn set_name(&self, name: String) {
        self.note(|notes| notes.name = Some(name));
    }

    pub(crate) fn info(&self) -> TaskInfo {
        TaskInfo { notes: notes_at(self.address()), state: self.state() }
    }
}

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// It will run when its turn comes.
    Ready,
    /// It is the caller.
    Running,
    /// It has to be woken before it runs again.
    Waiting,
    /// It was cancelled, and has yet to be dropped.
    Cancelling,
    /// It has returned, panicked or been dropped.
    Done,
}

/// One task, as [`Handle::dump_tasks`] found it. `Display` gives all of it on one line.
#[derive(Clone)]
pub struct TaskInfo {
    notes: Notes,
    state: TaskState,
}

impl TaskInfo {
    /// The name given with [`Task::set_name`](crate::Task::set_name).
    pub fn name(&self) -> Option<&str> {
        self.notes.name.as_deref()
    }

    /// Where it is in its life.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// Where it was spawned. Known only in [debug mode](crate::Builder::debug).
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.notes.location
    }

    /// What it waits for, such as "a timer"; of several things, the last that it polled. Known only in
    /// [debug mode](crate::Builder::debug). The wording may change.
    pub fn waiting_for(&self) -> Option<&'static str> {
        self.notes.waiting_for.filter(|_| self.state == TaskState::Waiting)
    }

    /// Writes what is known as the fields of a struct called `name`.
    pub(crate) fn debug_as(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(name);
        self.name().map(|name| fields.field("name", &name));
        fields.field("state", &self.state);
        self.waiting_for().map(|what| fields.field("waiting_for", &what));
        self.location().map(|location| fields.field("spawned_at", &format_args!("{location}")));
        fields.finish()
    }
}

impl fmt::Debug for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug_as("TaskInfo", f)
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = format!("{:?}", self.state).to_lowercase();
        write!(f, "{}: {state}", self.name().unwrap_or("(unnamed)").escape_debug())?;
        self.waiting_for().iter().try_for_each(|what| write!(f, " for {what}"))?;
        self.location().iter().try_for_each(|location| write!(f, " (spawned at {location})"))
    }
}

impl Handle {
    /// The spawned tasks that have yet to end. In [debug mode](crate::Builder::debug), each says where it was spawned
    /// and what it waits for.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().debug(true).build()?;
    /// io_loop.handle().spawn(ringloop::time::sleep(std::time::Duration::MAX)).set_name("janitor");
    /// io_loop.run_until_complete(async {});
    /// let tasks = io_loop.handle().dump_tasks();
    /// assert!(tasks[0].to_string().starts_with("janitor: waiting for a timer (spawned at "));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn dump_tasks(&self) -> Vec<TaskInfo> {
        self.core.scheduler.borrow().tasks().filter(|task| !task.is_finished()).map(Runnable::info).collect()
    }
}

impl Core {
    /// Debug mode's [`run_job`](Self::run_job): notes what a task waits for, and warns of a job that takes long.
    #[cold]
    pub(super) fn run_watched(&self, job: Job, main: &mut Main<'_>) -> Poll<()> {
        let (task, callback) = match &job {
            Job::Task(_, task) => (Some(task.clone()), None),
            Job::Callback(callback) => (None, Some(callback.location)),
            Job::Main => (None, None),
        };
        _ = current::waiting_for::<()>("a future from outside ringloop");
        let start = Instant::now();
        let main_ended = self.run_job(job, main);
        let took = start.elapsed();
        if let Some(task) = &task {
            task.note(|notes| notes.waiting_for = Some(current::wait_reason()));
        }
        if took > self.settings.slow_job_limit {
            let who = match (task, callback) {
                (Some(task), _) => describe(task.address()),
                (_, Some(location)) => format!("a callback, scheduled at {location},"),
                _ => "the main future".to_owned(),
            };
            let message = format!("{who} held the loop for {took:.1?}: move blocking work to `spawn_blocking`");
            Reporter::current().report(LoopError::new(LoopErrorKind::SlowJob, message, None));
        }
        main_ended
    }
}
