//! Blocking jobs as tasks.

use super::Task;
use crate::future::discard;
use crate::io_loop::{Handle, Job, JobError, LoopError, Op};
use std::future::pending;
use std::io;
use std::panic::resume_unwind;

/// Runs `f` on one of the current loop's blocking threads, so that it does not hold up the loop.
///
/// Threads start on demand, up to [`max_blocking_threads`](crate::Builder::max_blocking_threads), and exit when
/// idle. Cancelling the task drops a job that still waits for a thread; a job that has started runs on, and only its
/// result is discarded. If no thread can be started at all, the task ends with a panic that says so.
///
/// ```
/// ringloop::run(async {
///     let sum = ringloop::task::spawn_blocking(|| (1..=100).sum::<u32>()).await;
///     assert_eq!(sum.unwrap(), 5050);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If no loop is running on this thread.
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    Handle::current().spawn_blocking(f)
}

impl Handle {
    /// As [`spawn_blocking`], on this loop, whether or not it is running.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let listing = io_loop.handle().spawn_blocking(|| std::fs::read_dir("/").map(Iterator::count));
    /// assert!(io_loop.run_until_complete(listing)?? > 0);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        self.spawn_job(f, ()).0
    }

    /// Keeps `until_ended` until the job has ended or been withdrawn, even if its task is cancelled.
    #[track_caller]
    pub(super) fn spawn_job<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
        until_ended: impl Sized + 'static,
    ) -> (Task<T>, Option<Job>) {
        if self.is_closed() {
            return (self.spawn(pending()), None);
        }
        let finish = move |result| {
            drop(until_ended);
            result
        };
        let reporter = self.reporter();
        let op = Op::on_thread(self, "a blocking job", f, finish).if_abandoned(move |op| {
            op.cancel();
            op.then(move |result| match result {
                Err(JobError::Panicked(payload)) => reporter.report(LoopError::panic("a blocking job", payload)),
                unwanted => discard(unwanted),
            });
        });
        let job = op.job();
        let task = self.spawn(async {
            match op.await {
                Ok(value) => value,
                Err(JobError::Panicked(payload)) => resume_unwind(payload),
                Err(error) => resume_unwind(Box::new(io::Error::from(error).to_string())),
            }
        });
        (task, job)
    }
}
