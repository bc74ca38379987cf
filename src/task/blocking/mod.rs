//! Blocking jobs as tasks.

mod callbacks;
mod pool;

pub(crate) use callbacks::no_thread;

use super::Task;
use super::oneshot::Oneshot;
use crate::io_loop::{Handle, LoopError, LoopErrorKind, Service, waiting_for};
use pool::Pool;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread;
use std::time::Instant;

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
        let jobs = self.jobs();
        let answer = Arc::new(Oneshot::default());
        let sender = answer.clone();
        let job = move |pool: &Pool, waited: bool| {
            if !(waited && sender.is_closed())
                && let Err(Err(payload)) = sender.send(catch_unwind(AssertUnwindSafe(f)))
            {
                pool.report_panic(payload);
            }
        };
        if !self.is_closed()
            && let Err(error) = jobs.pool.submit(Box::new(job))
        {
            _ = answer.send(Err(Box::new(format!("cannot start a thread for a blocking job: {error}"))));
        }
        jobs.awaited.set(jobs.awaited.get() + 1);
        self.spawn(JobResult { answer, jobs })
    }

    fn jobs(&self) -> Rc<Jobs> {
        self.service(|| Jobs { pool: Pool::new(self), awaited: Cell::new(0), callbacks: RefCell::default() })
    }
}

/// The loop's side of its pool.
struct Jobs {
    pool: Arc<Pool>,
    /// Jobs whose tasks are alive.
    awaited: Cell<usize>,
    /// One for each job of [`Handle::run_job`] whose result has yet to be delivered.
    callbacks: RefCell<Slab<callbacks::Callback>>,
}

impl Service for Jobs {
    fn is_busy(&self) -> bool {
        self.awaited.get() > 0 || !self.callbacks.borrow().is_empty()
    }

    fn close(&self, deadline: Instant) {
        let handle = &Handle::current();
        self.finish_callbacks(deadline);
        let running = self.pool.close(deadline);
        self.pool.deliver_panics(handle);
        if running > 0 {
            let message = format!("blocking jobs still running when the loop closed: {running}");
            handle.report(LoopError::new(LoopErrorKind::BlockingJobs, message, None));
        }
    }
}

struct JobResult<T> {
    answer: Arc<Oneshot<thread::Result<T>>>,
    jobs: Rc<Jobs>,
}

impl<T> Future for JobResult<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        match self.answer.poll_arrived(cx.waker()).is_ready().then(|| self.answer.close()).flatten() {
            Some(result) => Poll::Ready(result.unwrap_or_else(|payload| resume_unwind(payload))),
            None => waiting_for("a blocking job"),
        }
    }
}

impl<T> Drop for JobResult<T> {
    fn drop(&mut self) {
        self.jobs.awaited.set(self.jobs.awaited.get() - 1);
        if let Some(Err(payload)) = self.answer.close() {
            self.jobs.pool.report_panic(payload);
        }
    }
}
