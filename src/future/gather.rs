//! Waiting for all of many futures of one type.

use super::children::Children;
use std::convert::Infallible;
use std::future::poll_fn;
use std::ops::ControlFlow;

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
/// Dropping it drops the unfinished futures and the outputs so far; [`as_completed`](super::as_completed) hands each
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
