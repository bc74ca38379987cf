//! Taking the outputs of many futures in the order in which they finish.

use super::children::Children;
use std::fmt;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::task::{Context, Poll};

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
///
/// ```
/// use ringloop::future::as_completed;
/// use ringloop::time::sleep;
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let mut first_two = as_completed([1, 2, 60_000].map(|millis| sleep(Duration::from_millis(millis))));
/// first_two.next().await;
/// first_two.next().await;
/// drop(first_two); // Cancels the slow one.
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[must_use = "the futures do nothing unless `next` is awaited"]
pub struct AsCompleted<F: IntoFuture> {
    children: Children<F::IntoFuture>,
}

impl<F: IntoFuture> AsCompleted<F> {
    /// Waits for the next future to finish, and returns its index and output, or `None` when none is left.
    ///
    /// ```
    /// use ringloop::future::as_completed;
    ///
    /// # ringloop::run(async {
    /// let texts = ["1", "two"];
    /// let mut parsed = as_completed(texts.map(async |text| text.parse::<u8>()));
    /// while let Some((index, result)) = parsed.next().await {
    ///     println!("{}: {result:?}", texts[index]);
    /// }
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The futures keep their progress, and no output is lost.
    pub async fn next(&mut self) -> Option<(usize, F::Output)> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// How many outputs are still to come.
    ///
    /// ```
    /// use ringloop::future::as_completed;
    ///
    /// # ringloop::run(async {
    /// let mut jobs = as_completed((0..3).map(async |number| number));
    /// jobs.next().await;
    /// assert_eq!(jobs.len(), 2);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn len(&self) -> usize {
        self.children.unfinished()
    }

    /// Whether every output has been given.
    ///
    /// ```
    /// use ringloop::future::as_completed;
    ///
    /// # ringloop::run(async {
    /// let mut jobs = as_completed([async { 42 }]);
    /// jobs.next().await;
    /// assert!(jobs.is_empty());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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
