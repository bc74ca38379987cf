//! Waiting for the few things of which the kernel gives no notice.

use crate::time::sleep;
use std::io;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Repeats `attempt`, with growing pauses, for as long as it fails with `errno`.
pub(crate) async fn retry_while<T>(errno: i32, mut attempt: impl AsyncFnMut() -> io::Result<T>) -> io::Result<T> {
    let mut pause = FIRST_PAUSE;
    loop {
        // An attempt that never waits must not let its caller hog the loop.
        std::future::poll_fn(|cx| crate::io_loop::budget::poll_spend(cx)).await;
        match attempt().await {
            Err(error) if error.raw_os_error() == Some(errno) => sleep(pause).await,
            result => return result,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
