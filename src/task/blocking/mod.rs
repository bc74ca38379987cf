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
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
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
        self.spawn_job(f).0
    }

    #[track_caller]
    pub(super) fn spawn_job<T: Send + 'static>(
        &self,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> (Task<T>, Arc<Job<T>>) {
        let jobs = self.jobs();
        let job = Arc::new(Job { starts: OnceLock::new(), answer: Oneshot::default(), ended: Oneshot::default() });
        let ours = job.clone();
        let work = move |pool: &Pool| {
            if ours.decide(true) {
                let unwanted = ours.answer.send(catch_unwind(AssertUnwindSafe(f)));
                _ = ours.ended.send(());
                if let Err(Err(payload)) = unwanted {
                    pool.report_panic(payload);
                }
            }
        };
        match (!self.is_closed()).then(|| jobs.pool.submit(Box::new(work))) {
            Some(Ok(true)) => _ = job.decide(true),
            Some(Ok(false)) | None => {}
            Some(Err(error)) => {
                _ = job.answer.send(Err(Box::new(format!("cannot start a thread for a blocking job: {error}"))));
            }
        }
        jobs.awaited.set(jobs.awaited.get() + 1);
        (self.spawn(JobResult { job: job.clone(), jobs }), job)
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

/// What a job's thread shares with its loop.
pub(super) struct Job<T> {
    /// Decided by whichever comes first: a thread, or a cancel.
    starts: OnceLock<bool>,
    answer: Oneshot<thread::Result<T>>,
    ended: Oneshot<()>,
}

impl<T> Job<T> {
    /// Returns what has been decided, now or earlier.
    fn decide(&self, starts: bool) -> bool {
        *self.starts.get_or_init(|| starts)
    }

    /// Keeps the job from starting. Returns false if it is too late.
    pub(super) fn withdraw(&self) -> bool {
        !self.decide(false)
    }

    /// Waits for the end of a job that has started, whether or not its result is wanted.
    pub(super) async fn ended(&self) {
        poll_fn(|cx| self.ended.poll_arrived(cx.waker())).await;
    }
}

struct JobResult<T> {
    job: Arc<Job<T>>,
    jobs: Rc<Jobs>,
}

impl<T> Future for JobResult<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        match self.job.answer.poll_arrived(cx.waker()).is_ready().then(|| self.job.answer.close()).flatten() {
            Some(result) => Poll::Ready(result.unwrap_or_else(|payload| resume_unwind(payload))),
            None => waiting_for("a blocking job"),
        }
    }
}

impl<T> Drop for JobResult<T> {
    fn drop(&mut self) {
        self.jobs.awaited.set(self.jobs.awaited.get() - 1);
        self.job.withdraw();
        if let Some(Err(payload)) = self.job.answer.close() {
            self.jobs.pool.report_panic(payload);
        }
    }
}
