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

pub mod error;
mod shared;

use super::cross_thread::{block_on, poll_fairly};
use super::wait_queue::wake;
use error::{RecvError, TryRecvError};
use shared::Shared;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

/// A channel for one value.
///
/// ```
/// let (sender, receiver) = ringloop::sync::oneshot::channel();
/// std::thread::spawn(|| sender.send("done"));
/// assert_eq!(ringloop::run(receiver)?, Ok("done"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared::new());
    (Sender { shared: Some(shared.clone()) }, Receiver { shared: Some(shared) })
}

/// The sending end of a [`channel`]. If it is dropped unused, the receiver gets an error.
///
/// ```
/// let (sender, receiver) = ringloop::sync::oneshot::channel::<u8>();
/// drop(sender);
/// assert!(receiver.blocking_recv().is_err());
/// ```
pub struct Sender<T> {
    /// `None` only while `send` drops it.
    shared: Option<Arc<Shared<T>>>,
}

impl<T> Sender<T> {
    /// Sends `value` at once. Gives it back if the receiver is gone or has closed the channel.
    ///
    /// ```
    /// let (reply, _) = ringloop::sync::oneshot::channel();
    /// assert_eq!(reply.send("too late"), Err("too late"));
    /// ```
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
    ///
    /// ```
    /// let (mut reply, _) = ringloop::sync::oneshot::channel::<u8>();
    /// ringloop::run(std::future::poll_fn(|cx| reply.poll_closed(cx)))?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(shared) = &self.shared else { return Poll::Ready(()) };
        poll_fairly(cx, "a one-shot channel to close", |waker| shared.poll_closed(Some(waker)))
    }

    /// Whether the receiver is gone or has closed the channel.
    ///
    /// ```
    /// let (reply, _caller) = ringloop::sync::oneshot::channel();
    /// if !reply.is_closed() {
    ///     _ = reply.send("worth computing");
    /// }
    /// ```
    pub fn is_closed(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.poll_closed(None).is_ready())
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
    shared: Option<Arc<Shared<T>>>,
}

impl<T> Receiver<T> {
    fn poll_value(&mut self, waker: Option<&Waker>) -> Poll<Option<T>> {
        let value = ready!(self.shared.as_ref().map_or(Poll::Ready(None), |shared| shared.poll_value(waker)));
        self.shared = None;
        Poll::Ready(value)
    }

    /// Takes the value, if it has been sent.
    ///
    /// ```
    /// let (stop, mut stopped) = ringloop::sync::oneshot::channel();
    /// assert!(stopped.try_recv().is_err());
    /// stop.send(()).unwrap();
    /// assert!(stopped.try_recv().is_ok());
    /// ```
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
    ///
    /// ```
    /// let (sender, receiver) = ringloop::sync::oneshot::channel();
    /// std::thread::spawn(|| ringloop::run(async { sender.send("from a loop") }));
    /// assert_eq!(receiver.blocking_recv(), Ok("from a loop"));
    /// ```
    #[track_caller]
    pub fn blocking_recv(self) -> Result<T, RecvError> {
        block_on(self)
    }

    /// Makes a later send fail. A value that was sent before can still be taken, so none is dropped unseen.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::oneshot::channel();
    /// sender.send("just in time").unwrap();
    /// receiver.close();
    /// assert_eq!(receiver.try_recv(), Ok("just in time"));
    /// ```
    pub fn close(&mut self) {
        if let Some(shared) = &self.shared {
            shared.close_with(None);
        }
    }

    /// Whether no value waits to be taken.
    ///
    /// ```
    /// let (sender, receiver) = ringloop::sync::oneshot::channel();
    /// sender.send(7).unwrap();
    /// assert!(!receiver.is_empty());
    /// ```
    pub fn is_empty(&self) -> bool {
        !self.shared.as_ref().is_some_and(|shared| shared.has_value())
    }

    /// Whether it has given its result, and so must not be polled again.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::oneshot::channel();
    /// sender.send(7).unwrap();
    /// assert_eq!(receiver.try_recv(), Ok(7));
    /// assert!(receiver.is_terminated());
    /// ```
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
