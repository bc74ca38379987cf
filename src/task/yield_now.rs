//! Giving way to the rest of the loop.

use crate::io_loop::waiting_for;
use std::future::poll_fn;
use std::task::Poll;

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
