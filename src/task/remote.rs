//! Tasks that other threads start, wait for and cancel.

use super::oneshot::Oneshot;
use crate::future::{JoinError, discard};
use crate::io_loop::{Exit, Finish, Handle, Remote, Reporter, budget, waiting_for};
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};

struct Link<T> {
    result: Oneshot<Result<T, JoinError>>,
    /// Closed when the task ends, so a cancel either comes before that or knows that it did not.
    cancel: Oneshot<()>,
    done: AtomicBool,
}

/// The task's end of the link. If it is dropped before the task has even started, the task counts as cancelled.
struct Reply<T>(Arc<Link<T>>);

impl<T> Reply<T> {
    fn send(&self, result: Result<T, JoinError>) {
        let cancelled = self.0.cancel.close().is_some();
        let result = if cancelled && result.is_ok() { Err(JoinError::cancelled()) } else { result };
        let unwanted = self.0.result.send(result);
        self.0.done.store(true, Ordering::Release);
        if let Err(Err(error)) = unwanted {
            drop(Unclaimed(Some(error)));
        }
    }
}

impl<T: 'static> Finish<Option<T>> for Reply<T> {
    fn finish(&self, exit: Exit<Option<T>>) {
        self.send(exit.into_result().and_then(|value| value.ok_or_else(JoinError::cancelled)));
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if !self.0.cancel.is_closed() {
            self.send(Err(JoinError::cancelled()));
        }
    }
}

/// Reports a panic wherever it is dropped, so that the report survives a loop that closes before it gets there.
struct Unclaimed(Option<JoinError>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some(report) = self.0.take().and_then(JoinError::into_report) {
            Reporter::current().report(report);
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
        let link = Arc::new(Link { result: Oneshot::default(), cancel: Oneshot::default(), done: false.into() });
        let (reply, watched, location) = (Reply(link.clone()), link.clone(), std::panic::Location::caller());
        let task = move || async move {
            let mut make = Some(make);
            let mut future = pin!(None);
            poll_fn(|cx| {
                if watched.cancel.poll_arrived(cx.waker()).is_ready() {
                    return Poll::Ready(None);
                }
                if let Some(make) = make.take() {
                    future.set(Some(make()));
                }
                future.as_mut().as_pin_mut().map_or(Poll::Pending, |future| future.poll(cx).map(Some))
            })
            .await
        };
        _ = self.call_soon(move || drop(Handle::current().start(location, false, reply, task())));
        RemoteTask { link, remote: self.clone(), taken: false }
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
    link: Arc<Link<T>>,
    remote: Remote,
    taken: bool,
}

impl<T> RemoteTask<T> {
    /// Blocks this thread until the task ends. Its loop has to be running on another.
    ///
    /// ```
    /// use ringloop::Handle;
    ///
    /// # ringloop::run(async {
    /// let remote = Handle::current().remote();
    /// let on_thread = move || remote.spawn(async || 42).wait();
    /// assert_eq!(ringloop::task::spawn_blocking(on_thread).await??, 42);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread, which it would block.
    #[track_caller]
    pub fn wait(mut self) -> Result<T, JoinError> {
        assert!(Handle::try_current().is_none(), "`RemoteTask::wait` would block this loop: `.await` the task instead");
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// Whether the task has ended, so that waiting for it would not block.
    ///
    /// ```
    /// /// Forgets the tasks that have ended.
    /// fn prune(tasks: &mut Vec<ringloop::RemoteTask<()>>) {
    ///     tasks.retain(|task| !task.done());
    /// }
    /// ```
    pub fn done(&self) -> bool {
        self.taken || self.link.done.load(Ordering::Acquire)
    }

    /// Cancels the task, and returns false if it had already ended. A poll that is under way runs to its next await.
    ///
    /// ```
    /// use ringloop::Handle;
    /// use std::future::pending;
    ///
    /// # ringloop::run(async {
    /// let task = Handle::current().remote().spawn(pending::<()>);
    /// assert!(task.cancel());
    /// assert!(task.await.unwrap_err().is_cancelled());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn cancel(&self) -> bool {
        self.link.cancel.send(()).is_ok()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> Future for RemoteTask<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.taken && self.link.result.poll_arrived(cx.waker()).is_pending() {
            return waiting_for("a task on another loop");
        }
        ready!(budget::poll_spend(cx));
        self.taken = true;
        Poll::Ready(self.link.result.close().unwrap_or_else(|| Err(JoinError::taken())))
    }
}

impl<T> Drop for RemoteTask<T> {
    fn drop(&mut self) {
        match self.link.result.close() {
            Some(Ok(value)) => discard(value),
            Some(Err(error)) if error.is_panic() => {
                let unclaimed = Unclaimed(Some(error));
                _ = self.remote.call_soon(move || drop(unclaimed));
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
