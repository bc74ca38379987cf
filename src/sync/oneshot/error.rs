//! Why a one-shot channel gave no value. These mirror tokio's errors, so a `match` on one needs no wildcard.

use std::error::Error;
use std::fmt;

/// The channel closed before a value was sent.
///
/// ```
/// let (_, receiver) = ringloop::sync::oneshot::channel::<u8>();
/// assert_eq!(receiver.blocking_recv().unwrap_err().to_string(), "the channel closed with no value");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecvError(pub(super) ());

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the channel closed with no value")
    }
}

impl Error for RecvError {}

/// The channel had no value to give without waiting.
///
/// ```
/// use ringloop::sync::oneshot::{self, error::TryRecvError};
///
/// let (sender, mut receiver) = oneshot::channel::<u8>();
/// assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
/// drop(sender);
/// assert_eq!(receiver.try_recv(), Err(TryRecvError::Closed));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// The value may yet come.
    Empty,
    /// The channel closed with no value, or the value has been taken.
    Closed,
}

impl fmt::Display for TryRecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == TryRecvError::Empty { "the channel has no value yet" } else { "the channel is closed" })
    }
}

impl Error for TryRecvError {}
