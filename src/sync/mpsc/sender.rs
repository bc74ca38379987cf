//! The sending end of a bounded channel, and the permits by which it takes room before there is an item to send.

use super::error::{SendError, TrySendError};
use super::protocol::{Channel, WaitKey};
use crate::io_loop::budget;
use crate::sync::cross_thread::{block_on, poll_fairly};
use std::future::poll_fn;
use std::sync::Arc;
use std::{fmt, mem};

/// A sending end of a [`channel`](super::channel). The channel closes when the last clone is dropped.
///
/// ```
/// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
/// for (number, sender) in std::iter::repeat_n(sender, 3).enumerate() {
///     std::thread::spawn(move || sender.blocking_send(number));
/// }
/// assert_eq!(std::iter::from_fn(|| receiver.blocking_recv()).sum::<usize>(), 3);
/// ```
pub struct Sender<T> {
    pub(super) channel: Arc<Channel<T>>,
}

impl<T> Sender<T> {
    /// Waits for room and sends `item`. Gives it back in the error if the channel closes first.
    ///
    /// # Cancel safety
    ///
    /// A dropped call has sent nothing, and drops its item. Room that it had been given goes to the next waiter. To
    /// keep the item across a timeout, wait with [`reserve`](Self::reserve).
    #[inline]
    pub async fn send(&self, mut item: T) -> Result<(), SendError<T>> {
        if !budget::is_spent() {
            match self.try_send(item) {
                Ok(()) => {
                    budget::charge(1);
                    return Ok(());
                }
                Err(error) => item = error.into_inner(),
            }
        }
        let Ok(permit) = self.reserve().await else { return Err(SendError(item)) };
        permit.send(item);
        Ok(())
    }

    /// Sends `item`, unless the channel is closed or full, counting the room that waiting senders have been given.
    #[inline]
    pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        self.channel.try_send(item)
    }

    /// [`send`](Self::send) for a plain thread.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
    /// ringloop::run(async {
    ///     ringloop::task::spawn_blocking(move || sender.blocking_send("a row"));
    ///     assert_eq!(receiver.recv().await, Some("a row"));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn blocking_send(&self, item: T) -> Result<(), SendError<T>> {
        block_on(self.send(item))
    }

    /// Waits for room for one item, and keeps it. Fails if the channel closes first.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call loses its place, and room that it had been given goes to the next waiter.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (sender, _receiver) = ringloop::sync::mpsc::channel(8);
    /// let order = String::from("kept if there is no room in time");
    /// match ringloop::run(ringloop::time::timeout(Duration::from_secs(1), sender.reserve()))? {
    ///     Ok(Ok(permit)) => permit.send(order),
    ///     _ => println!("not sent: {order}"),
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn reserve(&self) -> Result<Permit<'_, T>, SendError<()>> {
        let channel = &*self.channel;
        let mut waiting = WaitingCall { channel, key: None, cancel: Channel::cancel_reserve };
        let what = "room in a channel";
        let is_open = poll_fn(|cx| poll_fairly(cx, what, |waker| channel.poll_reserve(&mut waiting.key, waker))).await;
        if is_open { Ok(Permit { channel }) } else { Err(SendError(())) }
    }

    /// Keeps room for one item, unless the channel is full or closed.
    pub fn try_reserve(&self) -> Result<Permit<'_, T>, TrySendError<()>> {
        self.channel.try_reserve().map(|()| Permit { channel: &self.channel })
    }

    /// As [`reserve`](Self::reserve), for a permit that can be moved into a task.
    ///
    /// # Cancel safety
    ///
    /// As [`reserve`](Self::reserve), and a dropped call drops this sender.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
    /// ringloop::run(async {
    ///     let permit = sender.reserve_owned().await.unwrap();
    ///     ringloop::spawn(async { permit.send("result") });
    ///     assert_eq!(receiver.recv().await, Some("result"));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn reserve_owned(self) -> Result<OwnedPermit<T>, SendError<()>> {
        mem::forget(self.reserve().await?);
        Ok(OwnedPermit { sender: Some(self) })
    }

    /// As [`try_reserve`](Self::try_reserve), for a permit that can be moved. The error gives this sender back.
    pub fn try_reserve_owned(self) -> Result<OwnedPermit<T>, TrySendError<Sender<T>>> {
        match self.channel.try_reserve() {
            Ok(()) => Ok(OwnedPermit { sender: Some(self) }),
            Err(error) => Err(error.with(self)),
        }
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
    pub fn same_channel(&self, other: &Sender<T>) -> bool {
        Arc::ptr_eq(&self.channel, &other.channel)
    }

    /// A handle that does not keep the channel open, as a task needs that sends to itself.
    pub fn downgrade(&self) -> WeakSender<T> {
        WeakSender { channel: self.channel.clone() }
    }

    /// How many more items there is room for now.
    pub fn capacity(&self) -> usize {
        self.channel.free_slots()
    }

    /// The capacity that the channel was made with.
    pub fn max_capacity(&self) -> usize {
        self.channel.capacity
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Sender<T> {
        self.channel.add_sender();
        Sender { channel: self.channel.clone() }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.channel.drop_sender();
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("closed", &self.is_closed()).finish()
    }
}

/// A handle from [`Sender::downgrade`], which does not keep the channel open.
pub struct WeakSender<T> {
    channel: Arc<Channel<T>>,
}

impl<T> WeakSender<T> {
    /// A sender, unless the last one is gone.
    pub fn upgrade(&self) -> Option<Sender<T>> {
        self.channel.add_sender().then(|| Sender { channel: self.channel.clone() })
    }
}

impl<T> Clone for WeakSender<T> {
    fn clone(&self) -> WeakSender<T> {
        WeakSender { channel: self.channel.clone() }
    }
}

impl<T> fmt::Debug for WeakSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakSender").finish_non_exhaustive()
    }
}

/// Room for one item, from [`Sender::reserve`]. Dropping it frees the room.
#[must_use = "the room is freed at once unless the permit is kept"]
pub struct Permit<'a, T> {
    channel: &'a Channel<T>,
}

impl<T> Permit<'_, T> {
    /// Sends `item`, even if the channel has been closed meanwhile. If the receiver is gone, the item is dropped.
    pub fn send(self, item: T) {
        mem::ManuallyDrop::new(self).channel.use_permit(item);
    }
}

impl<T> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.channel.return_permit();
    }
}

impl<T> fmt::Debug for Permit<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

/// Room for one item together with its sender, from [`Sender::reserve_owned`]. Dropping it frees the room.
#[must_use = "the room is freed at once unless the permit is kept"]
pub struct OwnedPermit<T> {
    /// `None` once the permit has been used.
    sender: Option<Sender<T>>,
}

impl<T> OwnedPermit<T> {
    fn into_sender(mut self) -> Sender<T> {
        self.sender.take().expect("using a permit consumes it")
    }

    /// As [`Permit::send`], and gives the sender back.
    pub fn send(self, item: T) -> Sender<T> {
        let sender = self.into_sender();
        sender.channel.use_permit(item);
        sender
    }

    /// Frees the room, and gives the sender back.
    pub fn release(self) -> Sender<T> {
        let sender = self.into_sender();
        sender.channel.return_permit();
        sender
    }
}

impl<T> Drop for OwnedPermit<T> {
    fn drop(&mut self) {
        if let Some(sender) = &self.sender {
            sender.channel.return_permit();
        }
    }
}

impl<T> fmt::Debug for OwnedPermit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedPermit").finish_non_exhaustive()
    }
}

/// Takes a dropped call off the channel's waiters.
struct WaitingCall<'a, T> {
    channel: &'a Channel<T>,
    key: WaitKey,
    cancel: fn(&Channel<T>, u64),
}

impl<T> Drop for WaitingCall<'_, T> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            (self.cancel)(self.channel, key);
        }
    }
}

pub(super) async fn wait_for_close<T>(channel: &Channel<T>) {
    let mut waiting = WaitingCall { channel, key: None, cancel: Channel::cancel_closed };
    poll_fn(|cx| poll_fairly(cx, "a channel to close", |waker| channel.poll_closed(&mut waiting.key, waker))).await;
}
