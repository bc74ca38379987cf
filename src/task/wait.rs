//! Waiting for some of a set of tasks, without cancelling the rest.

use super::Task;
use crate::future::as_completed;
use std::future::poll_fn;

/// When [`wait`] returns.
///
/// ```
/// use ringloop::spawn;
/// use ringloop::task::ReturnWhen;
/// use std::future::pending;
///
/// # ringloop::run(async {
/// let mut tasks = vec![spawn(pending::<()>()), spawn(pending())];
/// tasks[0].cancel();
/// assert_eq!(ringloop::task::wait(&mut tasks, ReturnWhen::FirstFailure).await.len(), 1);
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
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
