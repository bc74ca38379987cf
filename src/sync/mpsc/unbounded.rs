//! The ends of a channel with no limit. They are those of a bounded one, less all that concerns room.

use super::error::{SendError, TryRecvError};
use super::protocol::{Channel, UNBOUNDED};
use super::receiver::Receiver;
use super::sender::wait_for_close;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

/// A channel on which sending never waits. Something else must bound how far the senders get ahead.
///
/// ```
/// let (sender, mut receiver) = ringloop::sync::mpsc::unbounded_channel();
/// std::thread::spawn(move || sender.send("from a plain thread"));
/// assert_eq!(ringloop::run(receiver.recv())?, Some("from a plain thread"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn unbounded_channel<T>() -> (UnboundedSender<T>, UnboundedReceiver<T>) {
    let channel = Arc::new(Channel::new(UNBOUNDED));
    (UnboundedSender { channel: channel.clone() }, UnboundedReceiver(Receiver::new(channel)))
}

/// A sending end of an [`unbounded_channel`]. The channel closes when the last clone is dropped.
pub struct UnboundedSender<T> {
    channel: Arc<Channel<T>>,
}

impl<T> UnboundedSender<T> {
    /// Sends `item` at once. Gives it back in the error if the channel is closed.
    #[inline]
    pub fn send(&self, item: T) -> Result<(), SendError<T>> {
        self.channel.try_send(item).map_err(|error| SendError(error.into_inner()))
    }

    /// Waits until the receiver is gone or has closed the channel.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting changes nothing.
    pub async fn closed(&self) {
        wait_for_close(&self.channel).await;
    }

    /// Whether the receiver is gone or has closed the channel.
    pub fn is_closed(&self) -> bool {
        self.channel.is_closed()
    }

    /// Whether both send on one channel.
    pub fn same_channel(&self, other: &UnboundedSender<T>) -> bool {
        Arc::ptr_eq(&self.channel, &other.channel)
    }

    /// A handle that does not keep the channel open, as a task needs that sends to itself.
    pub fn downgrade(&self) -> WeakUnboundedSender<T> {
        WeakUnboundedSender { channel: self.channel.clone() }
    }
}

impl<T> Clone for UnboundedSender<T> {
    fn clone(&self) -> UnboundedSender<T> {
        self.channel.add_sender();
        UnboundedSender { channel: self.channel.clone() }
    }
}

impl<T> Drop for UnboundedSender<T> {
    fn drop(&mut self) {
        self.channel.drop_sender();
    }
}

impl<T> fmt::Debug for UnboundedSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnboundedSender").field("closed", &self.is_closed()).finish()
    }
}

/// A handle from [`UnboundedSender::downgrade`], which does not keep the channel open.
pub struct WeakUnboundedSender<T> {
    channel: Arc<Channel<T>>,
}

impl<T> WeakUnboundedSender<T> {
    /// A sender, unless the last one is gone.
    pub fn upgrade(&self) -> Option<UnboundedSender<T>> {
        self.channel.add_sender().then(|| UnboundedSender { channel: self.channel.clone() })
    }
}

impl<T> Clone for WeakUnboundedSender<T> {
    fn clone(&self) -> WeakUnboundedSender<T> {
        WeakUnboundedSender { channel: self.channel.clone() }
    }
}

impl<T> fmt::Debug for WeakUnboundedSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakUnboundedSender").finish_non_exhaustive()
    }
}

/// The receiving end of an [`unbounded_channel`].
///
/// Dropping it closes the channel, and drops the items that are in it.
pub struct UnboundedReceiver<T>(Receiver<T>);

impl<T> UnboundedReceiver<T> {
    /// As [`Receiver::recv`].
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. An item that arrives for a dropped call is returned by the next one.
    pub async fn recv(&mut self) -> Option<T> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// As [`Receiver::recv_many`].
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has taken nothing.
    pub async fn recv_many(&mut self, buffer: &mut Vec<T>, limit: usize) -> usize {
        poll_fn(|cx| self.poll_recv_many(cx, buffer, limit)).await
    }

    /// As [`Receiver::try_recv`].
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.0.try_recv()
    }

    /// As [`Receiver::blocking_recv`].
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    #[track_caller]
    pub fn blocking_recv(&mut self) -> Option<T> {
        self.0.blocking_recv()
    }

    /// As [`Receiver::blocking_recv_many`].
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    #[track_caller]
    pub fn blocking_recv_many(&mut self, buffer: &mut Vec<T>, limit: usize) -> usize {
        self.0.blocking_recv_many(buffer, limit)
    }

    /// As [`Receiver::poll_recv`].
    #[inline]
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_recv(cx)
    }

    /// As [`Receiver::poll_recv_many`].
    pub fn poll_recv_many(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<T>, limit: usize) -> Poll<usize> {
        self.0.poll_recv_many(cx, buffer, limit)
    }

    /// As [`Receiver::close`].
    pub fn close(&mut self) {
        self.0.close();
    }

    /// As [`Receiver::is_closed`].
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// As [`Receiver::len`].
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// As [`Receiver::is_empty`].
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Unpin for UnboundedReceiver<T> {}

impl<T> fmt::Debug for UnboundedReceiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnboundedReceiver").field("len", &self.len()).field("closed", &self.is_closed()).finish()
    }
}
