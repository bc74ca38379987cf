//! Long computations that share a loop with latency-sensitive work.

use super::{Task, yield_now};
use crate::future::Outcome;
use crate::io_loop::{Handle, budget};

/// As [`spawn`](super::spawn), for work that can wait: the task runs in the time that other tasks leave.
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
    Task { cell: Handle::current().start(std::panic::Location::caller(), true, Outcome::new(), future) }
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
