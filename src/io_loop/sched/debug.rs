//! What the dump of a loop's tasks says about each: its name, where it was spawned, and what it waits for.
//!
//! These notes are kept in a table by the address of the task's cell, so that a task with none pays nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::task::Poll;

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// It is in the run queue.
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

/// One task, as [`Handle::dump_tasks`](crate::Handle::dump_tasks) found it. `Display` gives all of it on one line.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// io_loop.handle().spawn(async {}).set_name("janitor");
/// assert_eq!(io_loop.handle().dump_tasks()[0].to_string(), "janitor: ready");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct TaskInfo {
    notes: Notes,
    state: TaskState,
}

impl TaskInfo {
    pub(in crate::io_loop) fn new(notes: Notes, state: TaskState) -> TaskInfo {
        TaskInfo { notes, state }
    }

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

/// Where user code asked for a task or a callback.
pub(crate) type SpawnedAt = &'static Location<'static>;

#[derive(Clone, Default)]
pub(in crate::io_loop) struct Notes {
    pub(in crate::io_loop) name: Option<String>,
    pub(in crate::io_loop) location: Option<SpawnedAt>,
    pub(in crate::io_loop) waiting_for: Option<&'static str>,
}

thread_local! {
    static NOTES: RefCell<BTreeMap<usize, Notes>> = const { RefCell::new(BTreeMap::new()) };
}

pub(in crate::io_loop) fn notes_of(address: usize) -> Notes {
    NOTES.try_with(|notes| notes.borrow().get(&address).cloned()).ok().flatten().unwrap_or_default()
}

pub(in crate::io_loop) fn edit_notes(address: usize, change: impl FnOnce(&mut Notes)) {
    _ = NOTES.try_with(|notes| change(notes.borrow_mut().entry(address).or_default()));
}

/// Called when the cell at `address`, which has notes, is freed.
#[cold]
pub(in crate::io_loop) fn forget_notes(address: usize) {
    _ = NOTES.try_with(|notes| notes.borrow_mut().remove(&address));
}

/// The subject of a sentence about the task at `address`.
#[cold]
pub(in crate::io_loop) fn describe(address: usize) -> String {
    let Notes { name, location, .. } = notes_of(address);
    let who = name.map_or_else(|| "a task".to_owned(), |name| format!("task {name:?}"));
    location.map_or_else(|| who.clone(), |location| format!("{who}, spawned at {location},"))
}

thread_local! {
    static REASON: Cell<&'static str> = const { Cell::new("") };
}

/// Returns `Pending`, and notes why for the task dump: `what` completes the phrase "waiting for".
#[inline]
pub(crate) fn waiting_for<T>(what: &'static str) -> Poll<T> {
    REASON.set(what);
    Poll::Pending
}

/// What [`waiting_for`] last noted.
#[inline]
pub(in crate::io_loop) fn wait_reason() -> &'static str {
    REASON.get()
}

/// Runs `poll` without letting it change the noted reason. It is for a secondary wait, such as a timeout's timer,
/// which would otherwise hide what the task really waits for.
#[inline]
pub(crate) fn keep_wait_reason<R>(poll: impl FnOnce() -> R) -> R {
    let reason = REASON.get();
    let result = poll();
    REASON.set(reason);
    result
}
