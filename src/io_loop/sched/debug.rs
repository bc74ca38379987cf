//! What the dump of a loop's tasks says about each: its name, where it was spawned, whom it serves, and what it waits
//! for. Reports name a task, or any other [`Activity`], from the same notes.
//!
//! They are kept in a table by the address of the task's cell, so that a task with none pays nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

/// Where a task is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// It is in the run queue.
    Ready,
    /// It is being polled.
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

    /// The address of the client whose connection it serves, if a server started it, or a task that serves one did.
    /// Known only in [debug mode](crate::Builder::debug), or with [`on_stall`](crate::Builder::on_stall).
    pub fn client(&self) -> Option<&str> {
        self.notes.client.as_deref()
    }

    /// The line that spawned it, or that started its server. Known only in [debug mode](crate::Builder::debug), or with
    /// [`on_stall`](crate::Builder::on_stall).
    ///
    /// A task that a library starts along the way, as for a name lookup, hyper's executor or `collect`, has the line of
    /// the task or callback that was running then, or else the line that runs the loop.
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
        self.client().map(|client| fields.field("client", &client));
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
        self.notes.origin().iter().try_for_each(|origin| write!(f, " ({origin})"))
    }
}

/// Where user code asked for a task or a callback.
pub(crate) type SpawnedAt = &'static Location<'static>;

#[derive(Clone, Default)]
pub(in crate::io_loop) struct Notes {
    pub(in crate::io_loop) name: Option<String>,
    pub(in crate::io_loop) location: Option<SpawnedAt>,
    pub(in crate::io_loop) client: Option<Arc<str>>,
    pub(in crate::io_loop) waiting_for: Option<&'static str>,
}

impl Notes {
    fn origin(&self) -> Option<String> {
        let serving = self.client.as_ref().map(|client| format!("serving {client}, ")).unwrap_or_default();
        Some(format!("{serving}spawned at {}", self.location?))
    }
}

/// The notes on the tasks of one thread. The watchdogs of that thread's loops read them too.
#[derive(Clone, Default)]
pub(in crate::io_loop) struct Notebook(Arc<Mutex<BTreeMap<usize, Notes>>>);

thread_local! {
    static NOTEBOOK: Notebook = Notebook::default();
}

impl Notebook {
    /// It is blank once the thread has begun to exit.
    pub(in crate::io_loop) fn of_this_thread() -> Notebook {
        NOTEBOOK.try_with(Notebook::clone).unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Notes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(in crate::io_loop) fn get(&self, address: usize) -> Notes {
        self.lock().get(&address).cloned().unwrap_or_default()
    }
}

pub(in crate::io_loop) fn notes_of(address: usize) -> Notes {
    NOTEBOOK.try_with(|notebook| notebook.get(address)).unwrap_or_default()
}

pub(in crate::io_loop) fn edit_notes(address: usize, change: impl FnOnce(&mut Notes)) {
    _ = NOTEBOOK.try_with(|notebook| change(notebook.lock().entry(address).or_default()));
}

/// Called when the cell at `address`, which has notes, is freed.
#[cold]
pub(in crate::io_loop) fn forget_notes(address: usize) {
    _ = NOTEBOOK.try_with(|notebook| notebook.lock().remove(&address));
}

/// What a loop's thread is doing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::io_loop) enum Activity {
    /// It sleeps, or is not running the loop.
    #[default]
    Resting,
    /// The part of a turn that lies between jobs.
    Turn,
    Main,
    /// The task whose cell has this address.
    Task(usize),
    Callback(SpawnedAt),
    /// The host's own tasks.
    Host,
}

impl Activity {
    /// The subject of a sentence about it.
    #[cold]
    pub(in crate::io_loop) fn describe(self, notebook: &Notebook) -> String {
        match self {
            Activity::Resting | Activity::Turn => "a waker, a destructor or a system call between jobs".to_owned(),
            Activity::Main => "the main future".to_owned(),
            Activity::Task(address) => {
                let notes = notebook.get(address);
                let who = notes.name.as_ref().map_or_else(|| "a task".to_owned(), |name| format!("task {name:?}"));
                notes.origin().map_or_else(|| who.clone(), |origin| format!("{who}, {origin},"))
            }
            Activity::Callback(location) => format!("a callback, scheduled at {location},"),
            Activity::Host => "tokio's tasks".to_owned(),
        }
    }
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
