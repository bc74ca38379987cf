//! Room in a channel that is taken before there is an item to send.

use super::Sender;
use super::error::{SendError, TrySendError};
use super::sender::Waiting;
use super::shared::Shared;
use crate::sync::cross_thread::poll_fairly;
use std::future::poll_fn;
use std::{fmt, mem};

impl<T> Sender<T> {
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
        let shared = &*self.shared;
        let mut waiting = Waiting { shared, key: None, cancel: Shared::cancel_reserve };
        let what = "room in a channel";
        let is_open = poll_fn(|cx| poll_fairly(cx, what, |waker| shared.poll_reserve(&mut waiting.key, waker))).await;
        if is_open { Ok(Permit { shared }) } else { Err(SendError(())) }
    }

    /// Keeps room for one item, unless the channel is full or closed.
    ///
    /// ```
    /// let (reports, _receiver) = ringloop::sync::mpsc::channel(8);
    /// if let Ok(permit) = reports.try_reserve() {
    ///     permit.send("made only if there is room".to_owned());
    /// }
    /// ```
    pub fn try_reserve(&self) -> Result<Permit<'_, T>, TrySendError<()>> {
        self.shared.try_reserve().map(|()| Permit { shared: &self.shared })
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
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
    /// let permit = sender.try_reserve_owned().unwrap();
    /// std::thread::spawn(|| permit.send("result"));
    /// assert_eq!(receiver.blocking_recv(), Some("result"));
    /// ```
    pub fn try_reserve_owned(self) -> Result<OwnedPermit<T>, TrySendError<Sender<T>>> {
        match self.shared.try_reserve() {
            Ok(()) => Ok(OwnedPermit { sender: Some(self) }),
            Err(error) => Err(error.with(self)),
        }
    }
}

/// Room for one item, from [`Sender::reserve`]. Dropping it frees the room.
///
/// ```
/// let (sender, _receiver) = ringloop::sync::mpsc::channel::<u8>(1);
/// let permit = sender.try_reserve().unwrap();
/// assert_eq!(sender.capacity(), 0);
/// drop(permit);
/// assert_eq!(sender.capacity(), 1);
/// ```
#[must_use = "the room is freed at once unless the permit is kept"]
pub struct Permit<'a, T> {
    shared: &'a Shared<T>,
}

impl<T> Permit<'_, T> {
    /// Sends `item`, even if the channel has been closed meanwhile. If the receiver is gone, the item is dropped.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(1);
    /// let permit = sender.try_reserve().unwrap();
    /// receiver.close();
    /// permit.send("the last one");
    /// assert_eq!(receiver.try_recv(), Ok("the last one"));
    /// ```
    pub fn send(self, item: T) {
        mem::ManuallyDrop::new(self).shared.use_permit(item);
    }
}

impl<T> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.shared.return_permit();
    }
}

impl<T> fmt::Debug for Permit<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

/// Room for one item together with its sender, from [`Sender::reserve_owned`]. Dropping it frees the room.
///
/// ```
/// let (sender, _receiver) = ringloop::sync::mpsc::channel::<u8>(1);
/// let _permit = sender.clone().try_reserve_owned().unwrap();
/// assert_eq!(sender.capacity(), 0);
/// ```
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
    ///
    /// ```
    /// let (sender, receiver) = ringloop::sync::mpsc::channel(2);
    /// let sender = sender.try_reserve_owned().unwrap().send("first");
    /// sender.try_send("second").unwrap();
    /// assert_eq!(receiver.len(), 2);
    /// ```
    pub fn send(self, item: T) -> Sender<T> {
        let sender = self.into_sender();
        sender.shared.use_permit(item);
        sender
    }

    /// Frees the room, and gives the sender back.
    ///
    /// ```
    /// let (sender, _receiver) = ringloop::sync::mpsc::channel::<u8>(1);
    /// assert_eq!(sender.try_reserve_owned().unwrap().release().capacity(), 1);
    /// ```
    pub fn release(self) -> Sender<T> {
        let sender = self.into_sender();
        sender.shared.return_permit();
        sender
    }
}

impl<T> Drop for OwnedPermit<T> {
    fn drop(&mut self) {
        if let Some(sender) = &self.sender {
            sender.shared.return_permit();
        }
    }
}

impl<T> fmt::Debug for OwnedPermit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedPermit").finish_non_exhaustive()
    }
}
