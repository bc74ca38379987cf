//! A channel on which every receiver gets every message.
//!
//! Sending never waits. The channel keeps a set number of messages, and a receiver that falls further behind is told
//! how many it missed, so a slow one holds up nobody.
//!
//! ```
//! ringloop::run(async {
//!     let (sender, mut first) = ringloop::sync::broadcast::channel(16);
//!     let mut second = sender.subscribe();
//!     sender.send("hello").unwrap();
//!     assert_eq!(first.recv().await, Ok("hello"));
//!     assert_eq!(second.recv().await, Ok("hello"));
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

pub use super::endpoints::SendError;

use super::endpoints::Endpoints;
use crate::sys::surplus::Surplus;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::error::Error;
use std::fmt;
use std::rc::Rc;

struct KeptMessage<T> {
    /// Counted, so that it can be cloned and dropped with nothing borrowed.
    value: Rc<T>,
    /// Receivers that have yet to pass it.
    readers: usize,
}

struct MessageLog<T> {
    messages: RefCell<VecDeque<KeptMessage<T>>>,
    /// The number of the oldest message kept.
    oldest: Cell<u64>,
    capacity: usize,
    endpoints: Endpoints,
}

impl<T> MessageLog<T> {
    /// The number of the next message to be sent.
    fn end(&self) -> u64 {
        self.oldest.get() + self.messages.borrow().len() as u64
    }

    fn remove_oldest(&self, messages: &mut VecDeque<KeptMessage<T>>) -> Option<KeptMessage<T>> {
        self.oldest.set(self.oldest.get() + 1);
        messages.pop_front().inspect(|_| messages.release_surplus())
    }

    fn subscribe(self: &Rc<Self>) -> Receiver<T> {
        self.endpoints.add_receiver();
        Receiver { shared: self.clone(), next: self.end() }
    }
}

/// A channel that keeps at most `capacity` messages. Memory is taken only as it fills.
///
/// # Panics
///
/// If `capacity` is zero.
#[track_caller]
pub fn channel<T: Clone>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity > 0, "a broadcast channel of capacity zero could never deliver a message: pass at least 1");
    let shared = Rc::new(MessageLog {
        messages: RefCell::default(),
        oldest: Cell::new(0),
        capacity,
        endpoints: Endpoints::new(),
    });
    let receiver = shared.subscribe();
    (Sender { shared }, receiver)
}

/// The sending side of a [`channel`]. The channel closes when the last clone is dropped.
pub struct Sender<T> {
    shared: Rc<MessageLog<T>>,
}

impl<T> Sender<T> {
    /// Sends `value` to the receivers that exist now, and returns their number. Fails if there is none.
    pub fn send(&self, value: T) -> Result<usize, SendError<T>> {
        let (shared, readers) = (&*self.shared, self.receiver_count());
        if readers == 0 {
            return Err(SendError(value));
        }
        let mut messages = shared.messages.borrow_mut();
        let _displaced = if messages.len() == shared.capacity { shared.remove_oldest(&mut messages) } else { None };
        messages.push_back(KeptMessage { value: Rc::new(value), readers });
        drop(messages);
        shared.endpoints.waiting_receivers.release_all();
        Ok(readers)
    }

    /// A receiver for the messages sent from now on.
    pub fn subscribe(&self) -> Receiver<T> {
        self.shared.subscribe()
    }

    /// How many receivers there are.
    pub fn receiver_count(&self) -> usize {
        self.shared.endpoints.receivers()
    }

    /// Waits until there is no receiver.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting takes nothing from the channel.
    pub async fn closed(&self) {
        self.shared.endpoints.receivers_gone().await;
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Sender<T> {
        self.shared.endpoints.add_sender();
        Sender { shared: self.shared.clone() }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.shared.endpoints.remove_sender();
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("receivers", &self.receiver_count()).finish()
    }
}

/// A receiving side of a [`channel`].
pub struct Receiver<T> {
    shared: Rc<MessageLog<T>>,
    /// The number of the next message to read.
    next: u64,
}

impl<T: Clone> Receiver<T> {
    /// Waits for the next message.
    ///
    /// # Errors
    ///
    /// If every sender is gone and every message read; or, once, if it has [lagged](RecvError::lagged), after which it
    /// goes on from the oldest message kept.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A message that arrives for a dropped call is returned by the next one.
    pub async fn recv(&mut self) -> Result<T, RecvError> {
        let endpoints = &self.shared.endpoints;
        endpoints.waiting_receivers.until("a broadcast message", || !self.is_empty() || !endpoints.has_senders()).await;
        self.try_recv()
    }

    /// As [`recv`](Self::recv), but fails with [`is_empty`](RecvError::is_empty) instead of waiting.
    pub fn try_recv(&mut self) -> Result<T, RecvError> {
        match (self.catch_up(), self.shared.endpoints.has_senders()) {
            (0, true) => self.advance().ok_or(RecvError(RecvFailure::Empty)),
            (0, false) => self.advance().ok_or(RecvError(RecvFailure::Closed)),
            (missed, _) => Err(RecvError(RecvFailure::Lagged(missed))),
        }
        .map(Rc::unwrap_or_clone)
    }
}

impl<T> Receiver<T> {
    /// Another receiver, for the messages sent from now on.
    pub fn resubscribe(&self) -> Receiver<T> {
        self.shared.subscribe()
    }

    /// How many messages have been sent that it has not received, counting those that it has missed.
    pub fn len(&self) -> usize {
        (self.shared.end() - self.next) as usize
    }

    /// Whether it has received all that has been sent.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Skips the messages that are no longer kept, and returns their number.
    fn catch_up(&mut self) -> u64 {
        let missed = self.shared.oldest.get().saturating_sub(self.next);
        self.next += missed;
        missed
    }

    /// Passes the next message. The last receiver to do so removes it.
    fn advance(&mut self) -> Option<Rc<T>> {
        let mut messages = self.shared.messages.borrow_mut();
        let message = messages.get_mut((self.next - self.shared.oldest.get()) as usize)?;
        self.next += 1;
        message.readers -= 1;
        if message.readers > 0 {
            return Some(message.value.clone());
        }
        // Each receiver reads in order, so a message that all have passed is the oldest.
        self.shared.remove_oldest(&mut messages).map(|message| message.value)
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.catch_up();
        // Dropped only at the end, as their destructors may use the channel.
        let _unread: Vec<_> =
            std::iter::from_fn(|| self.advance()).filter(|last| Rc::strong_count(last) == 1).collect();
        self.shared.endpoints.remove_receiver();
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("unread", &self.len()).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum RecvFailure {
    Empty,
    Closed,
    Lagged(u64),
}

/// Why a [`Receiver`] gave no message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecvError(RecvFailure);

impl RecvError {
    /// Whether every sender is gone and every message read.
    pub fn is_closed(&self) -> bool {
        self.0 == RecvFailure::Closed
    }

    /// Whether there is no message yet. Only [`Receiver::try_recv`] says so.
    pub fn is_empty(&self) -> bool {
        self.0 == RecvFailure::Empty
    }

    /// How many messages the receiver missed, if it fell too far behind.
    pub fn lagged(&self) -> Option<u64> {
        if let RecvFailure::Lagged(missed) = self.0 { Some(missed) } else { None }
    }
}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            RecvFailure::Empty => f.write_str("the channel has no new message"),
            RecvFailure::Closed => f.write_str("the channel is closed: every sender is gone"),
            RecvFailure::Lagged(missed) => write!(f, "the receiver fell behind and missed {missed} of the messages"),
        }
    }
}

impl Error for RecvError {}
