//! Dropping a future at each of its awaits in turn.

use crate::io_loop::LoopError;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

/// A future that waits more often than this is taken never to end.
const MAX_AWAITS: usize = 1000;

/// Where one run of [`check_cancellation`] drops its future.
///
/// ```
/// use ringloop::testing::{Interruption, check_cancellation};
///
/// async fn scenario(run: Interruption<'_>) {
///     let lock = ringloop::sync::Mutex::new(());
///     run.interrupt(lock.lock()).await;
///     assert!(lock.try_lock().is_ok());
/// }
/// ringloop::run(check_cancellation(scenario))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Interruption<'a> {
    /// The future is dropped when it has returned `Pending` this often.
    at: usize,
    /// It is dropped only once it has been woken again.
    when_woken: bool,
    cancelled: &'a mut Option<bool>,
}

impl Interruption<'_> {
    /// Polls `future` up to this run's await, and drops it there. Returns its output if it ended before that.
    ///
    /// ```
    /// let mut outputs = Vec::new();
    /// ringloop::run(ringloop::testing::check_cancellation(async |run| {
    ///     outputs.push(run.interrupt(ringloop::task::yield_now()).await);
    /// }))?;
    /// assert_eq!(outputs, [None, None, Some(())]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As safe as `future`.
    pub async fn interrupt<F: IntoFuture>(self, future: F) -> Option<F::Output> {
        let (mut future, mut awaits) = (pin!(future.into_future()), 0);
        let output = poll_fn(|cx| {
            if awaits == self.at {
                return Poll::Ready(None);
            }
            let polled = future.as_mut().poll(cx).map(Some);
            awaits += 1;
            if polled.is_pending() && awaits == self.at && !self.when_woken { Poll::Ready(None) } else { polled }
        })
        .await;
        *self.cancelled = Some(output.is_none());
        output
    }
}

/// Runs `scenario` again and again. Each run sets up afresh, passes the future under test to
/// [`interrupt`](Interruption::interrupt), and then checks that nothing was lost.
///
/// The first run drops the future at its first await, the next at its second, and so on, until a run in which it
/// ends. Each await gets two runs: one drops the future as soon as it waits, and one when it has just been woken,
/// which is when what it waited for is easiest to lose. Returns the number of awaits.
///
/// ```
/// use ringloop::testing::check_cancellation;
///
/// ringloop::run(check_cancellation(async |run| {
///     let (mut reader, mut writer) = ringloop::io::pipe().unwrap();
///     ringloop::spawn(async move {
///         writer.write_all(b"he").await?;
///         writer.write_all(b"llo\n").await
///     });
///     let mut line = String::new();
///     if run.interrupt(reader.read_line(&mut line)).await.is_none() {
///         reader.read_line(&mut line).await.unwrap();
///     }
///     assert_eq!(line, "hello\n");
/// }))?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If a run panics, with the await at which the future was dropped. Also if a run does not call `interrupt`, or the
/// future has not ended after 1,000 awaits.
///
/// # Cancel safety
///
/// Dropping the call drops the current run.
pub async fn check_cancellation(mut scenario: impl AsyncFnMut(Interruption<'_>)) -> usize {
    for at in 1..=MAX_AWAITS {
        for when_woken in [false, true] {
            let mut cancelled = None;
            let outcome = {
                let mut run = pin!(scenario(Interruption { at, when_woken, cancelled: &mut cancelled }));
                poll_fn(|cx| {
                    catch_unwind(AssertUnwindSafe(|| run.as_mut().poll(cx).map(Ok)))
                        .unwrap_or_else(|panic| Poll::Ready(Err(panic)))
                })
                .await
            };
            match (outcome.map_err(|payload| LoopError::panic("the check", payload)), cancelled) {
                (Ok(()), Some(true)) => {}
                (Ok(()), Some(false)) => return at - 1,
                (Ok(()), None) => panic!("the scenario must await `interrupt` on the future under test"),
                (Err(failure), Some(true)) => {
                    let when = if when_woken { "after it was woken" } else { "as it began to wait" };
                    panic!("with the future dropped at await {at}, {when}, {failure}")
                }
                (Err(failure), _) => panic!("with the future not dropped at all, {failure}"),
            }
        }
    }
    panic!("the future under test has not ended after {MAX_AWAITS} awaits: give it a way to end, or less to do")
}
