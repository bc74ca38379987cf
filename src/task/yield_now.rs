//! Giving way to the rest of the loop.

use crate::io_loop::waiting_for;
use std::future::poll_fn;
use std::task::Poll;

/// Lets everything else that is ready run, along with I/O and timers, and carries on in the next turn.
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
