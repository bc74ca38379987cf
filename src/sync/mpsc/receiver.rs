//! The receiving end, which takes items from the senders in batches.

use super::error::TryRecvError;
use super::protocol::Channel;
use crate::sync::cross_thread::{block_on, poll_fairly};
use crate::sys::surplus::kept;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};

const WAITING_FOR: &str = "an item on a channel";

/// The receiving end of a [`channel`](super::channel).
///
/// Dropping it closes the channel, and drops the items that are in it.
///
/// ```
/// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
/// (1..=3).for_each(|row| sender.try_send(row).unwrap());
/// let mut rows = Vec::new();
/// ringloop::run(receiver.recv_many(&mut rows, 100))?;
/// assert_eq!(rows, [1, 2, 3]);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Receiver<T>(BatchReader<T>);

impl<T> Receiver<T> {
    pub(super) fn new(channel: Arc<Channel<T>>) -> Receiver<T> {
        Receiver(BatchReader { channel, batch: Mutex::default() })
    }

    /// Waits for the next item, or returns `None` once the channel is closed and empty.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. An item that arrives for a dropped call is returned by the next one.
    pub async fn recv(&mut self) -> Option<T> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Waits for an item, appends up to `limit` of those that are there to `buffer`, and returns how many.
    /// That is zero only if `limit` is, or the channel is closed and empty.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has taken nothing.
    pub async fn recv_many(&mut self, buffer: &mut Vec<T>, limit: usize) -> usize {
        poll_fn(|cx| self.poll_recv_many(cx, buffer, limit)).await
    }

    /// Takes the next item, if there is one.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        match self.0.poll_take(None, VecDeque::pop_front) {
            Poll::Ready(item) => item.ok_or(TryRecvError::Disconnected),
            Poll::Pending => Err(TryRecvError::Empty),
        }
    }

    /// [`recv`](Self::recv) for a plain thread.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    #[track_caller]
    pub fn blocking_recv(&mut self) -> Option<T> {
        block_on(self.recv())
    }

    /// [`recv_many`](Self::recv_many) for a plain thread.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    #[track_caller]
    pub fn blocking_recv_many(&mut self, buffer: &mut Vec<T>, limit: usize) -> usize {
        block_on(self.recv_many(buffer, limit))
    }

    /// [`recv`](Self::recv) for a future or stream that is written by hand. Only the last waker is woken.
    #[inline]
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        poll_fairly(cx, WAITING_FOR, |waker| self.0.poll_take(Some(waker), VecDeque::pop_front))
    }

    /// [`recv_many`](Self::recv_many) for a future or stream that is written by hand.
    pub fn poll_recv_many(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<T>, limit: usize) -> Poll<usize> {
        poll_fairly(cx, WAITING_FOR, |waker| self.0.poll_many(waker, buffer, limit))
    }

    /// Makes every send fail, waiting ones too. The items that are in the channel can still be received, and
    /// so can those sent with a permit that was taken earlier.
    pub fn close(&mut self) {
        self.0.channel.close();
    }

    /// Whether it has been closed, or every sender is gone. Items may be left.
    pub fn is_closed(&self) -> bool {
        self.0.channel.is_closed()
    }

    /// How many items wait to be received.
    pub fn len(&self) -> usize {
        self.0.batch.lock().unwrap_or_else(PoisonError::into_inner).len() + self.0.channel.queued()
    }

    /// Whether no item waits to be received.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many more items there is room for now.
    pub fn capacity(&self) -> usize {
        self.0.channel.free_slots()
    }

    /// The capacity that the channel was made with.
    pub fn max_capacity(&self) -> usize {
        self.0.channel.capacity
    }
}

impl<T> Unpin for Receiver<T> {}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("len", &self.len()).field("closed", &self.is_closed()).finish()
    }
}

struct BatchReader<T> {
    channel: Arc<Channel<T>>,
    /// Items taken from the senders' queue, which still fill their slots. The mutex makes the receiver `Sync` even if
    /// they are not; receiving never locks it.
    batch: Mutex<VecDeque<T>>,
}

impl<T> BatchReader<T> {
    /// Waits for items, and lets `take` remove some from the batch. It gets an empty one once the channel has ended.
    #[inline]
    fn poll_take<R>(&mut self, waker: Option<&Waker>, take: impl FnOnce(&mut VecDeque<T>) -> R) -> Poll<R> {
        let batch = self.batch.get_mut().unwrap_or_else(PoisonError::into_inner);
        if batch.is_empty() {
            ready!(self.channel.poll_batch(batch, waker));
        }
        let (before, taken) = (batch.len(), take(batch));
        self.channel.release(before - batch.len());
        if batch.is_empty() && batch.capacity() > kept::<T>() {
            self.channel.shrink(batch, kept::<T>());
        }
        Poll::Ready(taken)
    }

    fn poll_many(&mut self, waker: &Waker, buffer: &mut Vec<T>, limit: usize) -> Poll<usize> {
        let start = buffer.len();
        // What is left of an earlier batch, and then what has been sent since.
        for waker in [Some(waker), None] {
            let wanted = limit - (buffer.len() - start);
            if wanted > 0
                && self.poll_take(waker, |batch| buffer.extend(batch.drain(..wanted.min(batch.len())))).is_pending()
                && waker.is_some()
            {
                return Poll::Pending;
            }
        }
        Poll::Ready(buffer.len() - start)
    }
}

impl<T> Drop for BatchReader<T> {
    fn drop(&mut self) {
        self.channel.drop_receiver();
    }
}
