//! The handles through which a task is awaited and cancelled, and waiting for some of a list of them.

use crate::future::{JoinError, Outcome, as_completed};
use crate::io_loop::{Runnable, TaskInfo, TaskRef};
use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};

/// A running task, and a future for its result. Dropping it detaches the task, which carries on.
///
/// ```
/// use ringloop::spawn;
/// use ringloop::time::{sleep, timeout};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let mut task = spawn(sleep(Duration::from_millis(3)));
/// while timeout(Duration::from_millis(1), &mut task).await.is_err() {
///     println!("still working");
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// Await it through `&mut` to be able to try again.
pub struct Task<T> {
    pub(super) cell: TaskRef<Outcome<T>>,
}

impl<T> Task<T> {
    /// Whether the task has returned, panicked or been dropped after a cancel.
    pub fn done(&self) -> bool {
        self.cell.is_done()
    }

    /// Takes the result without waiting, or returns `None` while there is none. A second call gives
    /// [`JoinError::is_taken`].
    pub fn result(&mut self) -> Option<Result<T, JoinError>> {
        self.cell.take()
    }

    /// Shows `f` the result before anyone can take it. Callbacks run in order; one added later runs at once.
    pub fn add_done_callback(&self, f: impl FnOnce(&Result<T, JoinError>) + 'static) {
        self.cell.add_done_callback(Box::new(f));
    }

    /// Cancels the task: it is never polled again, and its destructors run by the next turn.
    ///
    /// Returns false if it was already done. A task that cancels itself stops at its next await.
    pub fn cancel(&self) -> bool {
        self.cell.runnable().cancel()
    }

    /// A handle that can cancel the task after this one has been moved into an await.
    ///
    /// ```
    /// use ringloop::{Handle, spawn};
    /// use std::future::pending;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(pending::<()>());
    /// let handle = task.cancel_handle();
    /// Handle::current().call_later(Duration::from_millis(1), move || _ = handle.cancel());
    /// assert!(task.await.is_err());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle::new(self.cell.runnable().clone())
    }

    /// Makes dropping this handle cancel the task, instead of detaching it.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::time::timeout;
    /// use std::future::pending;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// // A plain `Task` would carry on after the timeout.
    /// let task = spawn(pending::<()>()).cancel_on_drop();
    /// assert!(timeout(Duration::from_millis(1), task).await.is_err());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn cancel_on_drop(self) -> CancelOnDrop<T> {
        CancelOnDrop { task: Some(self) }
    }

    /// Names the task in `Debug`, in [`Handle::dump_tasks`](crate::Handle::dump_tasks) and in reports about it.
    pub fn set_name(&self, name: impl Into<String>) {
        self.cell.runnable().set_name(name.into());
    }

    /// The task's name and state.
    pub fn info(&self) -> TaskInfo {
        self.cell.runnable().info()
    }

    /// Notes whose connection the task serves, for the dump.
    pub(crate) fn set_client(&self, client: &dyn fmt::Debug) {
        self.cell.runnable().set_client(client);
    }

    /// Waits for the end without taking the result, and tells whether it was a panic or a cancel.
    fn poll_failed(&self, cx: &Context<'_>) -> Poll<bool> {
        if self.done() {
            return Poll::Ready(self.cell.holds_error());
        }
        self.cell.register(cx.waker());
        Poll::Pending
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.cell.poll(cx, "a task")
    }
}

impl<T> Drop for Task<T> {
    #[inline]
    fn drop(&mut self) {
        self.cell.detach();
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().debug_as("Task", f)
    }
}

/// A [`Task`] that is cancelled when this is dropped. It derefs to the task, and awaiting it gives the task's result.
///
/// # Cancel safety
///
/// Await it through `&mut` to be able to try again.
#[must_use = "dropping this cancels the task at once"]
pub struct CancelOnDrop<T> {
    /// `None` only while `detach` runs.
    task: Option<Task<T>>,
}

impl<T> CancelOnDrop<T> {
    /// Gives the plain handle back.
    pub fn detach(mut self) -> Task<T> {
        self.task.take().expect("the task is here until now")
    }
}

impl<T> Deref for CancelOnDrop<T> {
    type Target = Task<T>;

    fn deref(&self) -> &Task<T> {
        self.task.as_ref().expect("the task is here until `detach`")
    }
}

impl<T> DerefMut for CancelOnDrop<T> {
    fn deref_mut(&mut self) -> &mut Task<T> {
        self.task.as_mut().expect("the task is here until `detach`")
    }
}

impl<T> Future for CancelOnDrop<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut **self).poll(cx)
    }
}

impl<T> Drop for CancelOnDrop<T> {
    fn drop(&mut self) {
        self.task.as_ref().map(Task::cancel);
    }
}

impl<T> fmt::Debug for CancelOnDrop<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().debug_as("CancelOnDrop", f)
    }
}

/// Cancels a task without owning its result. Dropping it does nothing.
#[derive(Clone)]
pub struct CancelHandle {
    task: Runnable,
}

impl CancelHandle {
    pub(super) fn new(task: Runnable) -> CancelHandle {
        CancelHandle { task }
    }

    /// As [`Task::set_name`].
    pub fn set_name(&self, name: impl Into<String>) {
        self.task.set_name(name.into());
    }

    /// As [`Task::cancel`].
    pub fn cancel(&self) -> bool {
        self.task.cancel()
    }

    /// Whether the task has ended.
    pub fn done(&self) -> bool {
        self.task.is_finished()
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.task.info().debug_as("CancelHandle", f)
    }
}

/// When [`wait`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReturnWhen {
    /// As soon as any task is done.
    FirstCompleted,
    /// As soon as any task has panicked or been cancelled, or else when all are done. A returned `Err` is a value
    /// like any other; to stop at one, use a [`TaskGroup`](super::TaskGroup).
    FirstFailure,
    /// When all are done.
    AllCompleted,
}

/// Waits as `until` says, then takes every task that is done out of `tasks` and returns them, in their order.
///
/// It cancels nothing, and returns at once if `tasks` is empty. Each call looks at every task, so to go through many
/// one by one, use [`as_completed`].
///
/// ```
/// use ringloop::task::{ReturnWhen, wait};
///
/// ringloop::run(async {
///     let mut tasks = vec![ringloop::spawn(std::future::pending()), ringloop::spawn(async { 42 })];
///     let mut done = wait(&mut tasks, ReturnWhen::FirstCompleted).await;
///     assert_eq!(done[0].result().unwrap().unwrap(), 42);
///     assert_eq!(tasks.len(), 1);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// Cancel safe. A dropped call leaves `tasks` as it was.
pub async fn wait<T>(tasks: &mut Vec<Task<T>>, until: ReturnWhen) -> Vec<Task<T>> {
    let mut ends = as_completed(tasks.iter().map(|task| poll_fn(|cx| task.poll_failed(cx))));
    while let Some((_, failed)) = ends.next().await {
        if until == ReturnWhen::FirstCompleted || (until == ReturnWhen::FirstFailure && failed) {
            break;
        }
    }
    drop(ends);
    tasks.extract_if(.., |task| task.done()).collect()
}
