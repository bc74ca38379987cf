//! Why a queue gave or took no item.

use std::error::Error;
use std::fmt;

/// A queue did not take an item, which this holds. Only [`try_put`](super::Queue::try_put) finds a queue full.
#[derive(Clone, PartialEq, Eq)]
pub struct PutError<T> {
    pub(super) item: T,
    pub(super) closed: bool,
}

impl<T> PutError<T> {
    /// Whether the queue is closed, and will never take another item.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the queue is open, but has no room for now.
    pub fn is_full(&self) -> bool {
        !self.closed
    }

    /// The item that was refused.
    pub fn into_inner(self) -> T {
        self.item
    }
}

impl<T> fmt::Debug for PutError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PutError").field("closed", &self.closed).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for PutError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed { "the queue is closed" } else { "the queue is full" })
    }
}

impl<T> Error for PutError<T> {}

/// A queue had no item to give without waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TryGetError {
    pub(super) closed: bool,
}

impl TryGetError {
    /// Whether the queue is closed and drained, and will never give another item.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether an item may yet come.
    pub fn is_empty(&self) -> bool {
        !self.closed
    }
}

impl fmt::Display for TryGetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed { "the queue is closed and empty" } else { "the queue is empty" })
    }
}

impl Error for TryGetError {}
