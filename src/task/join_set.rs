//! A set of tasks that succeed and fail independently.

use super::{CancelHandle, Task, spawn};
use crate::future::{JoinError, discard};
use crate::io_loop::{Handle, Job, Reporter, WakerSlot, budget, waiting_for};
use crate::sys::surplus::Surplus;
use slab::Slab;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// Tasks whose results are taken in the order in which they finish. Dropping it cancels them.
///
/// It has the methods of tokio's `JoinSet`. A task that fails or panics leaves the others running, where in a
/// [`TaskGroup`](super::TaskGroup) it cancels them. A panic that is never taken goes to the loop's error handler.
///
/// ```
/// use ringloop::task::JoinSet;
///
/// # ringloop::run(async {
/// let mut set = JoinSet::new();
/// for text in ["1", "two", "3"] {
///     set.spawn(async move { text.parse::<u32>() });
/// }
/// let mut sum = 0;
/// while let Some(result) = set.join_next().await {
///     sum += result.unwrap().unwrap_or(0);
/// }
/// assert_eq!(sum, 4);
/// # }).unwrap();
/// ```
#[must_use = "dropping a JoinSet cancels its tasks"]
pub struct JoinSet<T> {
    tasks: Slab<SetMember<T>>,
    finished: Rc<FinishedKeys>,
}

struct SetMember<T> {
    task: Task<T>,
    job: Option<(Handle, Job)>,
}

/// The keys of the tasks that have ended, which their done callbacks add.
#[derive(Default)]
struct FinishedKeys {
    keys: RefCell<VecDeque<usize>>,
    waker: WakerSlot,
}

impl FinishedKeys {
    fn add(&self, key: usize) {
        self.keys.borrow_mut().push_back(key);
        self.waker.wake();
    }
}

impl<T> JoinSet<T> {
    /// An empty set. Needs no running loop.
    pub fn new() -> JoinSet<T> {
        JoinSet { tasks: Slab::new(), finished: Rc::default() }
    }

    /// Runs `future` as a task of this set, and returns a handle that can cancel it.
    ///
    /// # Panics
    ///
    /// If no loop is running on this thread.
    #[doc(alias = "spawn_local")]
    #[track_caller]
    pub fn spawn(&mut self, future: impl Future<Output = T> + 'static) -> CancelHandle {
        self.add(spawn(future))
    }

    fn add(&mut self, task: Task<T>) -> CancelHandle {
        let (finished, key) = (self.finished.clone(), self.tasks.vacant_key());
        task.add_done_callback(move |_| finished.add(key));
        self.insert(task, None)
    }

    /// Runs `f` on the blocking pool, as [`spawn_blocking`](super::spawn_blocking) does, as a task of this set. A job
    /// that has started stays in the set until it has ended, even if its handle has cancelled it.
    ///
    /// # Panics
    ///
    /// If no loop is running on this thread.
    #[track_caller]
    pub fn spawn_blocking(&mut self, f: impl FnOnce() -> T + Send + 'static) -> CancelHandle
    where
        T: Send + 'static,
    {
        /// Finishes the member when both the task and the job have let go of it.
        struct UnfinishedJob(Rc<FinishedKeys>, usize);

        impl Drop for UnfinishedJob {
            fn drop(&mut self) {
                self.0.add(self.1);
            }
        }

        let (handle, member) =
            (Handle::current(), Rc::new(UnfinishedJob(self.finished.clone(), self.tasks.vacant_key())));
        let (task, job) = handle.spawn_job(Some(std::panic::Location::caller()), f, member.clone());
        task.add_done_callback(move |_| drop(member));
        self.insert(task, job.map(|job| (handle, job)))
    }

    fn insert(&mut self, task: Task<T>, job: Option<(Handle, Job)>) -> CancelHandle {
        let handle = task.cancel_handle();
        self.tasks.insert(SetMember { task, job });
        handle
    }

    /// Waits for the next task to end and returns its result, or `None` if the set is empty.
    ///
    /// ```
    /// # use ringloop::task::JoinSet;
    /// # ringloop::run(async {
    /// let mut set = JoinSet::new();
    /// for job in 0..100 {
    ///     // At most eight at once.
    ///     if set.len() == 8 {
    ///         set.join_next().await.unwrap().unwrap();
    ///     }
    ///     set.spawn(async move { job * 2 });
    /// }
    /// set.join_all().await;
    /// # }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The tasks carry on, and no result is lost.
    pub async fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// As [`join_next`](Self::join_next), for hand-written futures.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        if self.is_empty() || !self.finished.keys.borrow().is_empty() {
            ready!(budget::poll_spend(cx));
            return Poll::Ready(self.try_join_next());
        }
        self.finished.waker.register(cx.waker());
        waiting_for("a task of a set")
    }

    /// The result of a task that has ended, if there is one, without waiting.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        let key = self.finished.keys.borrow_mut().pop_front()?;
        let mut task = self.tasks.remove(key).task;
        self.finished.keys.borrow_mut().release_surplus();
        self.tasks.release_surplus();
        task.result()
    }

    /// Waits for every task, and returns their values in the order in which they finished.
    ///
    /// # Panics
    ///
    /// If a task panicked or was cancelled. The others are then cancelled.
    ///
    /// # Cancel safety
    ///
    /// Dropping it cancels the tasks, and drops the values so far.
    pub async fn join_all(mut self) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next().await {
            match result.map_err(JoinError::try_into_panic) {
                Ok(value) => values.push(value),
                Err(Ok(payload)) => resume_unwind(payload),
                Err(Err(_)) => panic!("a task of this JoinSet was cancelled: use `join_next` to allow for that"),
            }
        }
        values
    }

    /// Cancels every task, except blocking jobs that have started, which give their results as usual. All stay in the
    /// set until their results are taken.
    #[doc(alias = "cancel_all")]
    pub fn abort_all(&mut self) {
        for (_, SetMember { task, job }) in &self.tasks {
            if job.as_ref().is_none_or(|(handle, job)| job.withdraw(handle)) {
                task.cancel();
            }
        }
    }

    /// Cancels every task, and waits until all have been dropped and the blocking jobs that had started have ended.
    /// Panics go to the loop's error handler.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Once it has been polled, the tasks are cancelled.
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while let Some(result) = self.join_next().await {
            match result.map_err(JoinError::into_report) {
                Ok(value) => discard(value),
                Err(Some(report)) => Reporter::current().report(report),
                Err(None) => {}
            }
        }
    }

    /// Empties the set, and lets its tasks carry on by themselves.
    pub fn detach_all(&mut self) {
        // The detached tasks' callbacks keep the old list, so their keys cannot be taken for those of new tasks.
        self.finished = Rc::default();
        self.tasks = Slab::new();
    }

    /// How many tasks are running, or have a result that has not been taken.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> JoinSet<T> {
        JoinSet::new()
    }
}

/// Spawns each future.
impl<F: Future + 'static> Extend<F> for JoinSet<F::Output> {
    #[track_caller]
    fn extend<I: IntoIterator<Item = F>>(&mut self, futures: I) {
        for future in futures {
            self.spawn(future);
        }
    }
}

/// Spawns each future.
impl<F: Future + 'static> FromIterator<F> for JoinSet<F::Output> {
    fn from_iter<I: IntoIterator<Item = F>>(futures: I) -> JoinSet<F::Output> {
        let mut set = JoinSet::new();
        // The caller is `collect`, whose line would tell the user nothing.
        futures.into_iter().for_each(|future| _ = set.add(Handle::current().spawn_at(None, future)));
        set
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        self.tasks.iter().for_each(|(_, member)| _ = member.task.cancel());
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}
