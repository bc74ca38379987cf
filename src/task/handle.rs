//! Spawning, and the handles through which a task is awaited and cancelled.

use crate::future::{JoinError, Outcome};
use crate::io_loop::{Exit, Finish, Handle, Runnable, TaskInfo, TaskRef};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs `future` as a task on the current loop, starting in the next turn.
///
/// Dropping the [`Task`] detaches it. A panic that nobody takes from the `Task` goes to the loop's error handler;
/// the task's return value is never inspected, so handle its errors inside it or await it.
///
/// ```
/// use ringloop::spawn;
///
/// # ringloop::run(async {
/// // Tasks stay on this thread, so they can share an `Rc`.
/// let words = std::rc::Rc::new(["ring", "loop"]);
/// let shared = words.clone();
/// let task = spawn(async move { shared.concat() });
/// assert_eq!(task.await?, "ringloop");
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Panics
///
/// If no loop is running on this thread.
#[inline]
#[track_caller]
pub fn spawn<F: Future + 'static>(future: F) -> Task<F::Output> {
    Handle::current().spawn(future)
}

impl Handle {
    /// As [`spawn`], on this loop, whether or not it is running. On a closed loop the task is cancelled at once.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new().unwrap();
    /// let task = io_loop.handle().spawn(async { 42 });
    /// assert_eq!(io_loop.run_until_complete(task).unwrap(), 42);
    /// ```
    #[inline]
    #[track_caller]
    pub fn spawn<F: Future + 'static>(&self, future: F) -> Task<F::Output> {
        Task { cell: self.start(std::panic::Location::caller(), false, Outcome::new(), future) }
    }
}

impl<T> Exit<T> {
    #[inline]
    pub(super) fn into_result(self) -> Result<T, JoinError> {
        match self {
            Exit::Returned(value) => Ok(value),
            Exit::Cancelled => Err(JoinError::cancelled()),
            Exit::Panicked(panic) => Err(JoinError::panic(panic)),
        }
    }
}

impl<T: 'static> Finish<T> for Outcome<T> {
    #[inline]
    fn finish(&self, exit: Exit<T>) {
        Outcome::finish(self, exit.into_result());
    }
}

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
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::task::yield_now;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(async { 42 });
    /// assert!(!task.done());
    /// yield_now().await;
    /// assert!(task.done());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn done(&self) -> bool {
        self.cell.is_done()
    }

    /// Takes the result without waiting, or returns `None` while there is none. A second call gives
    /// [`JoinError::is_taken`].
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::task::yield_now;
    ///
    /// # ringloop::run(async {
    /// let mut task = spawn(async { 42 });
    /// assert!(task.result().is_none());
    /// yield_now().await;
    /// assert_eq!(task.result().unwrap()?, 42);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn result(&mut self) -> Option<Result<T, JoinError>> {
        self.cell.take()
    }

    /// Shows `f` the result before anyone can take it. Callbacks run in order; one added later runs at once.
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(async { 42 });
    /// task.add_done_callback(|result| println!("it ended with {result:?}"));
    /// task.await?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn add_done_callback(&self, f: impl FnOnce(&Result<T, JoinError>) + 'static) {
        self.cell.add_done_callback(Box::new(f));
    }

    /// Cancels the task: it is never polled again, and its destructors run by the next turn.
    ///
    /// Returns false if it was already done. A task that cancels itself stops at its next await.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::time::sleep;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(sleep(Duration::from_secs(60)));
    /// assert!(task.cancel());
    /// assert!(task.await.unwrap_err().is_cancelled());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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

    /// Names the task in `Debug`, in [`Handle::dump_tasks`] and in reports about it.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use std::future::pending;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(pending::<()>());
    /// task.set_name("heartbeat");
    /// assert!(format!("{task:?}").contains("heartbeat"));
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn set_name(&self, name: impl Into<String>) {
        self.cell.runnable().set_name(name.into());
    }

    /// The task's name and state.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::task::yield_now;
    /// use ringloop::time::sleep;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(sleep(Duration::from_secs(60)));
    /// yield_now().await;
    /// println!("{:?}", task.info());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn info(&self) -> TaskInfo {
        self.cell.runnable().info()
    }

    /// Waits for the end without taking the result, and tells whether it was a panic or a cancel.
    pub(super) fn poll_failed(&self, cx: &Context<'_>) -> Poll<bool> {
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
/// ```
/// use ringloop::spawn;
/// use ringloop::task::CancelOnDrop;
/// use std::future::pending;
///
/// # ringloop::run(async {
/// struct Session {
///     heartbeat: CancelOnDrop<()>,
/// }
///
/// let session = Session { heartbeat: spawn(pending()).cancel_on_drop() };
/// drop(session); // Stops the heartbeat too.
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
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
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(async { 42 }).cancel_on_drop();
    /// // From here on it is to finish, whatever becomes of its handle.
    /// drop(task.detach());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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
///
/// ```
/// use ringloop::spawn;
/// use std::future::pending;
///
/// # ringloop::run(async {
/// let mut downloads = std::collections::HashMap::new();
/// downloads.insert("report.pdf", spawn(pending::<()>()).cancel_handle());
/// downloads["report.pdf"].cancel();
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Clone)]
pub struct CancelHandle {
    task: Runnable,
}

impl CancelHandle {
    pub(super) fn new(task: Runnable) -> CancelHandle {
        CancelHandle { task }
    }

    /// As [`Task::set_name`].
    ///
    /// ```
    /// use ringloop::task::TaskGroup;
    /// use std::future::pending;
    ///
    /// # ringloop::run(async {
    /// let group: TaskGroup<()> = TaskGroup::new();
    /// group.spawn(pending()).set_name("uploader");
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn set_name(&self, name: impl Into<String>) {
        self.task.set_name(name.into());
    }

    /// As [`Task::cancel`].
    ///
    /// ```
    /// use ringloop::task::TaskGroup;
    /// use std::future::pending;
    ///
    /// # ringloop::run(async {
    /// let mut group: TaskGroup<()> = TaskGroup::new();
    /// assert!(group.spawn(pending()).cancel());
    /// assert!(group.join().await?.is_empty());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn cancel(&self) -> bool {
        self.task.cancel()
    }

    /// Whether the task has ended.
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(async { 42 });
    /// let handle = task.cancel_handle();
    /// task.await?;
    /// assert!(handle.done());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn done(&self) -> bool {
        self.task.is_finished()
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.task.info().debug_as("CancelHandle", f)
    }
}
