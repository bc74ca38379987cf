//! Giving up on a future at a deadline.

use super::{Sleep, sleep, sleep_until};
use crate::io_loop::keep_wait_reason;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{error, fmt, io};

/// Waits for `future`, but no longer than `limit`, counted from this call.
///
/// The future is polled first, so one that is ready wins even after the deadline. The timeout fires however busy
/// the future keeps its task.
///
/// ```
/// use std::time::Duration;
///
/// let never = std::future::pending::<()>();
/// assert!(ringloop::run(ringloop::time::timeout(Duration::from_millis(1), never))?.is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// As safe as `future`, which is dropped with the `Timeout`.
#[inline]
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep(limit) }
}

/// As [`timeout`], until the loop's clock reaches `deadline`.
///
/// ```
/// use ringloop::net::TcpStream;
/// use ringloop::time::{now, timeout_at};
/// use std::time::Duration;
///
/// /// The connect and the greeting share one deadline.
/// async fn connect(addr: &str) -> std::io::Result<TcpStream> {
///     let deadline = now() + Duration::from_secs(5);
///     let mut stream = timeout_at(deadline, TcpStream::connect(addr)).await??;
///     timeout_at(deadline, stream.read_line(&mut String::new())).await??;
///     Ok(stream)
/// }
/// ```
///
/// # Cancel safety
///
/// As safe as `future`, which is dropped with the `Timeout`.
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep_until(deadline) }
}

/// The future of [`timeout`] and [`timeout_at`].
///
/// ```
/// use ringloop::time::timeout;
/// use std::time::Duration;
///
/// fn within_a_second<F: Future>(work: F) -> ringloop::time::Timeout<F> {
///     timeout(Duration::from_secs(1), work)
/// }
/// ```
#[derive(Debug)]
#[must_use = "a Timeout does nothing unless it is awaited"]
pub struct Timeout<F> {
    future: F,
    sleep: Sleep,
}

impl<F> Timeout<F> {
    /// Gives up the deadline and returns the future.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::time::timeout;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut limited = timeout(Duration::ZERO, spawn(async { 42 }));
    /// if (&mut limited).await.is_err() {
    ///     println!("this is taking a while");
    ///     assert_eq!(limited.into_inner().await?, 42);
    /// }
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn into_inner(self) -> F {
        self.future
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // SAFETY: `future` is pinned whenever `self` is: nothing moves it out of a pinned `Timeout`, which has no
        // destructor and is `Unpin` only if `F` is.
        let (future, sleep) = unsafe {
            let Timeout { future, sleep } = self.get_unchecked_mut();
            (Pin::new_unchecked(future), sleep)
        };
        match future.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => keep_wait_reason(|| Pin::new(sleep).poll(cx)).map(|()| Err(Elapsed(()))),
        }
    }
}

/// The error of a [`timeout`] that ran out. Converts to an I/O error of kind `TimedOut`.
///
/// ```
/// use ringloop::time::timeout;
/// use std::future::pending;
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let elapsed = timeout(Duration::from_millis(1), pending::<()>()).await.unwrap_err();
/// assert_eq!(std::io::Error::from(elapsed).kind(), std::io::ErrorKind::TimedOut);
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed(());

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("timed out")
    }
}

impl error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, elapsed)
    }
}
