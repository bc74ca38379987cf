//! A channel for one value, on one loop or between threads: usually the reply to a request.
//!
//! It has the names and rules of tokio's `oneshot`. Both ends are `Send`, and belong to no loop.
//!
//! ```
//! use ringloop::sync::{mpsc, oneshot};
//!
//! let (requests, mut inbox) = mpsc::channel::<(u32, oneshot::Sender<u32>)>(64);
//! std::thread::spawn(move || {
//!     while let Some((number, reply)) = inbox.blocking_recv() {
//!         _ = reply.send(number * number);
//!     }
//! });
//! ringloop::run(async {
//!     let (reply, answer) = oneshot::channel();
//!     requests.send((12, reply)).await.unwrap();
//!     assert_eq!(answer.await, Ok(144));
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod protocol;

pub(crate) use protocol::Oneshot;

use super::cross_thread::{block_on, poll_fairly};
use error::{RecvError, TryRecvError};
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
// For `protocol.rs`, which a test gives its own instead.
use {
    super::wait_queue::wake,
    std::sync::{Mutex, MutexGuard},
};

/// A channel for one value.
///
/// ```
/// let (sender, receiver) = ringloop::sync::oneshot::channel();
/// std::thread::spawn(|| sender.send("done"));
/// assert_eq!(ringloop::run(receiver)?, Ok("done"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Oneshot::new());
    (Sender { shared: Some(shared.clone()) }, Receiver { shared: Some(shared) })
}

/// The sending end of a [`channel`]. If it is dropped unused, the receiver gets an error.
pub struct Sender<T> {
    /// `None` only while `send` drops it.
    shared: Option<Arc<Oneshot<T>>>,
}

impl<T> Sender<T> {
    /// Sends `value` at once. Gives it back if the receiver is gone or has closed the channel.
    pub fn send(mut self, value: T) -> Result<(), T> {
        self.shared.take().and_then(|shared| shared.close_with(Some(value))).map_or(Ok(()), Err)
    }

    /// Waits until the receiver is gone or has closed the channel.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting changes nothing.
    ///
    /// ```
    /// let (mut reply, _) = ringloop::sync::oneshot::channel::<u8>();
    /// ringloop::run(async {
    ///     ringloop::select! {
    ///         answer = std::future::pending() => _ = reply.send(answer),
    ///         () = reply.closed() => println!("the caller has given up"),
    ///     }
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn closed(&mut self) {
        poll_fn(|cx| self.poll_closed(cx)).await;
    }

    /// [`closed`](Self::closed) for a future that is written by hand.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(shared) = &self.shared else { return Poll::Ready(()) };
        poll_fairly(cx, "a one-shot channel to close", |waker| shared.poll_closed(waker))
    }

    /// Whether the receiver is gone or has closed the channel.
    pub fn is_closed(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.is_closed())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.close_with(None);
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("closed", &self.is_closed()).finish()
    }
}

/// The receiving end of a [`channel`]: a future of the value. It panics if polled again after its result.
///
/// # Cancel safety
///
/// Await `&mut receiver` to keep it across a timeout or a `select!`; nothing is then lost.
///
/// ```
/// use std::time::Duration;
///
/// let (sender, mut receiver) = ringloop::sync::oneshot::channel();
/// ringloop::run(async {
///     assert!(ringloop::time::timeout(Duration::from_millis(1), &mut receiver).await.is_err());
///     sender.send("late").unwrap();
///     assert_eq!(receiver.await, Ok("late"));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Receiver<T> {
    /// `None` once it has given its result.
    shared: Option<Arc<Oneshot<T>>>,
}

impl<T> Receiver<T> {
    fn poll_value(&mut self, waker: Option<&Waker>) -> Poll<Option<T>> {
        let value = ready!(self.shared.as_ref().map_or(Poll::Ready(None), |shared| shared.poll_value(waker)));
        self.shared = None;
        Poll::Ready(value)
    }

    /// Takes the value, if it has been sent.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        match self.poll_value(None) {
            Poll::Ready(value) => value.ok_or(TryRecvError::Closed),
            Poll::Pending => Err(TryRecvError::Empty),
        }
    }

    /// Waits for the value on a plain thread.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    #[track_caller]
    pub fn blocking_recv(self) -> Result<T, RecvError> {
        block_on(self)
    }

    /// Makes a later send fail. A value that was sent before can still be taken, so none is dropped unseen.
    pub fn close(&mut self) {
        if let Some(shared) = &self.shared {
            shared.close_with(None);
        }
    }

    /// Whether no value waits to be taken.
    pub fn is_empty(&self) -> bool {
        !self.shared.as_ref().is_some_and(|shared| shared.has_value())
    }

    /// Whether it has given its result, and so must not be polled again.
    pub fn is_terminated(&self) -> bool {
        self.shared.is_none()
    }
}

impl<T> Future for Receiver<T> {
    type Output = Result<T, RecvError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(!self.is_terminated(), "a oneshot receiver was polled after its result: check `is_terminated` first");
        poll_fairly(cx, "a one-shot channel", |waker| self.poll_value(Some(waker)))
            .map(|value| value.ok_or(RecvError(())))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("has_value", &!self.is_empty()).finish()
    }
}

/// Why a one-shot channel gave no value. These mirror tokio's errors, so a `match` on one needs no wildcard.
pub mod error {
    use std::error::Error;
    use std::fmt;

    /// The channel closed before a value was sent.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct RecvError(pub(super) ());

    impl fmt::Display for RecvError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("the channel closed with no value")
        }
    }

    impl Error for RecvError {}

    /// The channel had no value to give without waiting.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum TryRecvError {
        /// The value may yet come.
        Empty,
        /// The channel closed with no value, or the value has been taken.
        Closed,
    }

    impl fmt::Display for TryRecvError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(if *self == TryRecvError::Empty {
                "the channel has no value yet"
            } else {
                "the channel is closed"
            })
        }
    }

    impl Error for TryRecvError {}
}
