//! Tasks that other threads start, wait for and cancel.
//!
//! 1. A cancel that was accepted never ends in a value.
//! 2. A panic that the handle does not take is reported, on the task's loop if that is still open.

use crate::future::{JoinError, discard, result_of};
use crate::io_loop::{Exit, Finish, Handle, Remote, ReportOnDrop, SpawnedAt};
use crate::sync::oneshot::Oneshot;
use crate::sync::{block_on, poll_fairly};
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

/// What a task shares with its [`RemoteTask`].
struct RemoteLink<T> {
    result: Oneshot<Result<T, JoinError>>,
    /// Closed when the task ends, so a cancel either comes before that or knows that it did not.
    cancel: Oneshot<()>,
}

/// The task's end of the link. If it is dropped before the task has even started, the task counts as cancelled.
struct TaskEnd<T>(Arc<RemoteLink<T>>);

impl<T> TaskEnd<T> {
    fn send(&self, result: Result<T, JoinError>) {
        let cancelled = self.0.cancel.close_and_take().is_some();
        let result = if cancelled && result.is_ok() { Err(JoinError::cancelled()) } else { result };
        if let Some(Err(error)) = self.0.result.close_with(Some(result)) {
            drop(ReportOnDrop(error.into_report()));
        }
    }
}

impl<T: 'static> Finish<Option<T>> for TaskEnd<T> {
    fn finish(&self, exit: Exit<Option<T>>) {
        self.send(result_of(exit).and_then(|value| value.ok_or_else(JoinError::cancelled)));
    }
}

impl<T> Drop for TaskEnd<T> {
    fn drop(&mut self) {
        if !self.0.result.is_closed() {
            self.send(Err(JoinError::cancelled()));
        }
    }
}

impl Remote {
    /// Calls `make` on the loop's thread, and runs the future that it returns as a task. The future need not be
    /// `Send`. If the loop is closed, or closes first, the result is a cancellation.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let remote = io_loop.handle().remote();
    /// let caller = std::thread::spawn(move || {
    ///     let answer = remote.spawn(|| async { 6 * 7 }).wait();
    ///     remote.stop();
    ///     answer
    /// });
    /// io_loop.run_forever();
    /// assert_eq!(caller.join().unwrap()?, 42);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn<F>(&self, make: impl FnOnce() -> F + Send + 'static) -> RemoteTask<F::Output>
    where
        F: Future<Output: Send + 'static> + 'static,
    {
        self.spawn_at(std::panic::Location::caller(), make)
    }

    /// As [`spawn`](Self::spawn), for that line of the user's.
    pub(crate) fn spawn_at<F>(
        &self,
        location: SpawnedAt,
        make: impl FnOnce() -> F + Send + 'static,
    ) -> RemoteTask<F::Output>
    where
        F: Future<Output: Send + 'static> + 'static,
    {
        let link = Arc::new(RemoteLink { result: Oneshot::new(), cancel: Oneshot::new() });
        let (task_end, watched) = (TaskEnd(link.clone()), link.clone());
        let task = move || async move {
            let mut make = Some(make);
            let mut future = pin!(None);
            poll_fn(|cx| {
                if watched.cancel.poll_closed(cx.waker()).is_ready() {
                    return Poll::Ready(None);
                }
                if let Some(make) = make.take() {
                    future.set(Some(make()));
                }
                future.as_mut().as_pin_mut().map_or(Poll::Pending, |future| future.poll(cx).map(Some))
            })
            .await
        };
        _ = self.call_soon(move || drop(Handle::current().start(Some(location), false, task_end, task())));
        RemoteTask { link, remote: self.clone() }
    }
}

/// A task on some loop, from [`Remote::spawn`]. Any thread may wait for it, with or without a loop of its own.
///
/// ```
/// use ringloop::{Handle, Remote};
///
/// async fn count_timers(other_loop: &Remote) -> Result<usize, ringloop::JoinError> {
///     other_loop.spawn(async || Handle::current().stats().timers()).await
/// }
/// ```
///
/// # Cancel safety
///
/// Await it through `&mut` to be able to try again. Dropping it detaches the task, which carries on.
pub struct RemoteTask<T> {
    link: Arc<RemoteLink<T>>,
    remote: Remote,
}

impl<T> RemoteTask<T> {
    /// Blocks this thread until the task ends. Its loop has to be running on another.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread, which it would block.
    #[track_caller]
    pub fn wait(self) -> Result<T, JoinError> {
        block_on(self)
    }

    /// Whether the task has ended, so that waiting for it would not block.
    pub fn done(&self) -> bool {
        self.link.result.is_closed()
    }

    /// Cancels the task, and returns false if it had already ended. A poll that is under way runs to its next await.
    pub fn cancel(&self) -> bool {
        // An earlier cancel stays there until the task ends.
        self.link.cancel.close_with(Some(())).is_none() || self.link.cancel.has_value()
    }
}

impl<T> Future for RemoteTask<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        poll_fairly(cx, "a task on another loop", |waker| self.link.result.poll_value(Some(waker)))
            .map(|result| result.unwrap_or_else(|| Err(JoinError::taken())))
    }
}

impl<T> Drop for RemoteTask<T> {
    fn drop(&mut self) {
        match self.link.result.close_and_take() {
            Some(Ok(value)) => discard(value),
            Some(Err(error)) if error.is_panic() => {
                let untaken = ReportOnDrop(error.into_report());
                _ = self.remote.call_soon(move || drop(untaken));
            }
            _ => {}
        }
    }
}

impl<T> fmt::Debug for RemoteTask<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteTask").field("done", &self.done()).finish()
    }
}
