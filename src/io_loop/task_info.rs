//! What the dump of a loop's tasks says about each.

use super::notes::Notes;
use std::fmt;
use std::panic::Location;

/// Where a task is in its life.
///
/// ```
/// use ringloop::task::TaskState;
///
/// let io_loop = ringloop::IoLoop::new()?;
/// let task = io_loop.handle().spawn(ringloop::time::sleep(std::time::Duration::MAX));
/// assert_eq!(task.info().state(), TaskState::Ready);
/// task.cancel();
/// assert_eq!(task.info().state(), TaskState::Cancelling);
/// # Ok::<(), std::io::Error>(())
/// ```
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
    pub(super) fn new(notes: Notes, state: TaskState) -> TaskInfo {
        TaskInfo { notes, state }
    }

    /// The name given with [`Task::set_name`](crate::Task::set_name).
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let task = io_loop.handle().spawn(async {});
    /// task.set_name("janitor");
    /// assert_eq!(task.info().name(), Some("janitor"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn name(&self) -> Option<&str> {
        self.notes.name.as_deref()
    }

    /// Where it is in its life.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let task = io_loop.handle().spawn(ringloop::time::sleep(std::time::Duration::MAX));
    /// io_loop.run_until_complete(async {});
    /// assert_eq!(task.info().state(), ringloop::task::TaskState::Waiting);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// Where it was spawned. Known only in [debug mode](crate::Builder::debug).
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().debug(true).build()?;
    /// let (task, line) = (io_loop.handle().spawn(async {}), line!());
    /// assert_eq!(task.info().location().unwrap().line(), line);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.notes.location
    }

    /// What it waits for, such as "a timer"; of several things, the last that it polled. Known only in
    /// [debug mode](crate::Builder::debug). The wording may change.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().debug(true).build()?;
    /// let task = io_loop.handle().spawn(ringloop::time::sleep(std::time::Duration::MAX));
    /// io_loop.run_until_complete(async {});
    /// assert_eq!(task.info().waiting_for(), Some("a timer"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
