//! Starting tasks, in the foreground, in the background or on a blocking thread, and giving way to the others.

use super::handle::Task;
use crate::future::{Outcome, discard};
use crate::io_loop::{Handle, Job, JobError, LoopError, Op, SpawnedAt, budget, waiting_for};
use std::future::{pending, poll_fn};
use std::io;
use std::panic::{Location, resume_unwind};
use std::task::Poll;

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

/// As [`spawn`], for work that can wait: the task runs in the time that other tasks leave.
///
/// It runs in slices of 50 µs, provided that it calls [`yield_if_needed`] that often; ringloop's own calls end a slice
/// too, even when they are ready at once. Beside tasks that never rest, background tasks together still get about 5%
/// of the time. Tasks that it starts with `spawn` are ordinary ones.
///
/// Under [virtual time](crate::Builder::virtual_time), calls and turns are counted instead, so that a run repeats.
///
/// ```
/// use ringloop::task::{spawn_background, yield_if_needed};
///
/// ringloop::run(async {
///     let data = vec![1u8; 1 << 20];
///     let checksum = spawn_background(async move {
///         let mut sum = 0u32;
///         for block in data.chunks(4096) {
///             sum += block.iter().map(|&byte| u32::from(byte)).sum::<u32>();
///             yield_if_needed().await;
///         }
///         sum
///     });
///     assert_eq!(checksum.await.unwrap(), 1 << 20);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If no loop is running on this thread.
#[track_caller]
pub fn spawn_background<F: Future + 'static>(future: F) -> Task<F::Output> {
    Task { cell: Handle::current().start(Some(Location::caller()), true, Outcome::new(), future) }
}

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
    /// As [`spawn`], on this loop, whether or not it is running. On a closed loop the task is cancelled at once.
    #[inline]
    #[track_caller]
    pub fn spawn<F: Future + 'static>(&self, future: F) -> Task<F::Output> {
        self.spawn_at(Some(Location::caller()), future)
    }

    /// As [`spawn`](Self::spawn), for that line of the user's. With none, the task has that of the running job.
    #[inline]
    pub(crate) fn spawn_at<F: Future + 'static>(&self, location: Option<SpawnedAt>, future: F) -> Task<F::Output> {
        Task { cell: self.start(location, false, Outcome::new(), future) }
    }

    /// As [`spawn_blocking`], on this loop, whether or not it is running.
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        self.spawn_job(Some(Location::caller()), f, ()).0
    }

    /// Keeps `until_ended` until the job has ended or been withdrawn, even if its task is cancelled.
    pub(crate) fn spawn_job<T: Send + 'static>(
        &self,
        location: Option<SpawnedAt>,
        f: impl FnOnce() -> T + Send + 'static,
        until_ended: impl Sized + 'static,
    ) -> (Task<T>, Option<Job>) {
        if self.is_closed() {
            return (self.spawn_at(location, pending()), None);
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
        let task = self.spawn_at(location, async {
            match op.await {
                Ok(value) => value,
                Err(JobError::Panicked(payload)) => resume_unwind(payload),
                Err(error) => resume_unwind(Box::new(io::Error::from(error).to_string())),
            }
        });
        (task, job)
    }
}

/// Runs `future` to its end in a task of its own, and waits for its output. A panic in it resumes in the caller.
///
/// ```
/// use ringloop::{sync::Event, task::shield, time::timeout};
/// use std::{rc::Rc, time::Duration};
///
/// ringloop::run(async {
///     let saved = Rc::new(Event::new());
///     let flag = saved.clone();
///     _ = timeout(Duration::ZERO, shield(async move { flag.set() })).await;
///     saved.wait().await;
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// The task starts at the first poll. If the call is dropped after that, the task carries on until it ends or the
/// loop closes; its output is dropped, and a panic goes to the error handler.
#[track_caller]
pub fn shield<F: IntoFuture<IntoFuture: 'static>>(future: F) -> impl Future<Output = F::Output> {
    let location = Location::caller();
    async move {
        let task = Handle::current().spawn_at(Some(location), future.into_future());
        task.await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(payload) => resume_unwind(payload),
            Err(_) => panic!("a shielded future was dropped with its loop: await it on the loop that first polled it"),
        })
    }
}

/// Lets everything else that is ready run, along with I/O and timers, and carries on in the next turn.
///
/// ```
/// use ringloop::task::yield_now;
///
/// # ringloop::run(async {
/// let (numbers, mut sum) = (vec![1u64; 100_000], 0);
/// for chunk in numbers.chunks(10_000) {
///     sum += chunk.iter().sum::<u64>();
///     yield_now().await;
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        waiting_for("its next turn")
    })
    .await;
}

/// Yields if the task has had its time, and otherwise costs a few nanoseconds, so it can go in an inner loop.
///
/// A [background task](spawn_background) has 50 µs from the start of each poll. Any other has 500 µs from its first
/// call of this in each poll. While calls come in quick succession, only every sixteenth reads the clock.
///
/// ```
/// ringloop::run(async {
///     let mut primes = Vec::new();
///     for number in 2..2000u32 {
///         if primes.iter().all(|prime| number % prime != 0) {
///             primes.push(number);
///         }
///         ringloop::task::yield_if_needed().await;
///     }
///     assert_eq!(primes.len(), 303);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
#[inline]
pub async fn yield_if_needed() {
    if budget::has_had_its_time() {
        yield_now().await;
        // Starts the clock of the new slice.
        budget::has_had_its_time();
    }
}
