//! Spawning, and the handles through which a task is awaited and cancelled.

use crate::future::{JoinError, Outcome};
use crate::io_loop::{Exit, Finish, Handle, Runnable, Shared};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs `future` as a task on the current loop, starting in the next turn.
///
/// Dropping the [`Task`] detaches it. A panic that nobody takes from the `Task` goes to the loop's error handler;
/// the task's return value is never inspected, so handle its errors inside it or await it.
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
    #[inline]
    #[track_caller]
    pub fn spawn<F: Future + 'static>(&self, future: F) -> Task<F::Output> {
        Task { cell: self.start(Outcome::new(), future) }
    }
}

impl<T: 'static> Finish<T> for Outcome<T> {
    #[inline]
    fn finish(&self, exit: Exit<T>) {
        Outcome::finish(
            self,
            match exit {
                Exit::Returned(value) => Ok(value),
                Exit::Cancelled => Err(JoinError::cancelled()),
                Exit::Panicked(payload) => Err(JoinError::panic(payload)),
            },
        );
    }
}

/// A running task, and a future for its result. Dropping it detaches the task, which carries on.
///
/// # Cancel safety
///
/// Await it through `&mut` to be able to try again.
pub struct Task<T> {
    cell: Shared<Outcome<T>>,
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
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle { task: self.cell.runnable().clone() }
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
        f.debug_struct("Task").field("done", &self.done()).finish()
    }
}

/// Cancels a task without owning its result. Dropping it does nothing.
#[derive(Clone)]
pub struct CancelHandle {
    task: Runnable,
}

impl CancelHandle {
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
        f.debug_struct("CancelHandle").field("done", &self.done()).finish()
    }
}
