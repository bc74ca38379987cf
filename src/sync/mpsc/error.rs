//! Why a channel took or gave no item. These mirror tokio's errors, so a `match` on one needs no wildcard.

use std::error::Error;
use std::fmt;

/// An item was not sent, because the receiver is gone or has closed the channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(
    /// The item.
    pub T,
);

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").finish_non_exhaustive()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the channel is closed")
    }
}

impl<T> Error for SendError<T> {}

/// An item could not be sent without waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// There is no room for now.
    Full(T),
    /// The receiver is gone, or has closed the channel.
    Closed(T),
}

impl<T> TrySendError<T> {
    /// The item that was not sent.
    pub fn into_inner(self) -> T {
        let (TrySendError::Full(item) | TrySendError::Closed(item)) = self;
        item
    }

    /// The same error, about another item.
    pub(super) fn with<U>(self, item: U) -> TrySendError<U> {
        match self {
            TrySendError::Full(_) => TrySendError::Full(item),
            TrySendError::Closed(_) => TrySendError::Closed(item),
        }
    }
}

impl<T> From<SendError<T>> for TrySendError<T> {
    fn from(error: SendError<T>) -> TrySendError<T> {
        TrySendError::Closed(error.0)
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, TrySendError::Full(_)) { "Full(..)" } else { "Closed(..)" })
    }
}

impl<T> fmt::Display for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, TrySendError::Full(_)) { "the channel is full" } else { "the channel is closed" })
    }
}

impl<T> Error for TrySendError<T> {}

/// A channel had no item to give without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// An item may yet come.
    Empty,
    /// The channel is closed, and every item has been received.
    Disconnected,
}

impl fmt::Display for TryRecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == TryRecvError::Empty {
            "the channel is empty"
        } else {
            "the channel is closed and empty"
        })
    }
}

impl Error for TryRecvError {}
