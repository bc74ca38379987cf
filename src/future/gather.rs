//! Waiting for many futures of one type: for all of them, or for each as it finishes.

use super::children::Children;
use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::task::{Context, Poll};

/// Runs `futures` at once, inside the current task, and returns their outputs in input order.
///
/// The futures may borrow, since none is spawned. They start in input order; after that each is polled only when it
/// was woken, and dropped as soon as it ends. A panic in one is a panic in the caller. For futures of different
/// types, see [`join!`](crate::join).
///
/// ```
/// let words = ["ring", "loops"];
/// let lengths = ringloop::future::gather(words.iter().map(async |word| word.len()));
/// assert_eq!(ringloop::run(lengths)?, [4, 5]);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// Dropping it drops the unfinished futures and the outputs so far; [`as_completed`] hands each
/// output over as it comes. A dropped [`Task`](crate::Task) carries on, unless it is wrapped with
/// [`cancel_on_drop`](crate::Task::cancel_on_drop).
pub async fn gather<F: IntoFuture>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let Ok(outputs) = collect(Children::new(futures), Ok::<_, Infallible>).await;
    outputs
}

/// As [`gather`], but stops at the first error. The other futures are dropped before it returns.
///
/// ```
/// let numbers = ringloop::future::try_gather(["1", "two", "3"].map(async |text| text.parse::<u8>()));
/// assert!(ringloop::run(numbers)?.is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// The first error that a future returns, in order of time.
///
/// # Cancel safety
///
/// As for [`gather`].
pub async fn try_gather<F, T, E>(futures: impl IntoIterator<Item = F>) -> Result<Vec<T>, E>
where
    F: IntoFuture<Output = Result<T, E>>,
{
    collect(Children::new(futures), |result| result).await
}

async fn collect<F: Future, T, E>(
    mut children: Children<F>,
    check: impl Fn(F::Output) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    let mut values: Vec<_> = (0..children.unfinished()).map(|_| None).collect();
    let mut keep = |index: usize, output| match check(output) {
        Ok(value) => {
            values[index] = Some(value);
            ControlFlow::Continue(())
        }
        Err(error) => ControlFlow::Break(error),
    };
    match poll_fn(|cx| children.poll(cx, &mut keep)).await {
        Some(error) => Err(error),
        None => Ok(values.into_iter().map(|value| value.expect("every child has finished")).collect()),
    }
}

/// Runs `futures` at once, inside the current task, and gives each output as it comes, with its input's index.
///
/// The futures may borrow, since none is spawned. They make progress only while [`next`](AsCompleted::next) is being
/// awaited, so pass [`Task`](crate::Task)s for work that must go on between calls. Each is polled only when it was
/// woken, and dropped as soon as it ends or with the [`AsCompleted`].
///
/// ```
/// use std::time::Duration;
///
/// ringloop::run(async {
///     let naps = [3_600_000, 1].map(|millis| ringloop::time::sleep(Duration::from_millis(millis)));
///     let mut naps = ringloop::future::as_completed(naps);
///     assert_eq!(naps.next().await, Some((1, ())));
///     assert_eq!(naps.len(), 1);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn as_completed<F: IntoFuture>(futures: impl IntoIterator<Item = F>) -> AsCompleted<F> {
    AsCompleted { children: Children::new(futures) }
}

/// The futures given to [`as_completed`] that have yet to finish. Dropping it drops them.
#[must_use = "the futures do nothing unless `next` is awaited"]
pub struct AsCompleted<F: IntoFuture> {
    children: Children<F::IntoFuture>,
}

impl<F: IntoFuture> AsCompleted<F> {
    /// Waits for the next future to finish, and returns its index and output, or `None` when none is left.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The futures keep their progress, and no output is lost.
    pub async fn next(&mut self) -> Option<(usize, F::Output)> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// How many outputs are still to come.
    pub fn len(&self) -> usize {
        self.children.unfinished()
    }

    /// Whether every output has been given.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<(usize, F::Output)>> {
        self.children.poll(cx, |index, output| ControlFlow::Break((index, output)))
    }
}

impl<F: IntoFuture> fmt::Debug for AsCompleted<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsCompleted").field("len", &self.len()).finish()
    }
}
