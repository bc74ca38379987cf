//! Why a task or promise has no value to give.

use crate::io_loop::{Payload, panic_message};
use std::any::Any;
use std::sync::{Mutex, PoisonError};
use std::{error, fmt, io};

/// Why a task or promise has no value to give: it was cancelled, it panicked, or its result was already taken.
pub struct JoinError(Cause);

enum Cause {
    Cancelled,
    Taken,
    /// The mutex only makes the payload `Sync`.
    Panic(Box<Mutex<Payload>>),
}

impl JoinError {
    pub(crate) fn cancelled() -> JoinError {
        JoinError(Cause::Cancelled)
    }

    pub(crate) fn taken() -> JoinError {
        JoinError(Cause::Taken)
    }

    pub(crate) fn panic(payload: Payload) -> JoinError {
        JoinError(Cause::Panic(Box::new(Mutex::new(payload))))
    }

    /// Whether it was cancelled, its promise was dropped, or its loop closed first.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.0, Cause::Cancelled)
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0, Cause::Panic(_))
    }

    /// Whether an earlier call took the result.
    pub fn is_taken(&self) -> bool {
        matches!(self.0, Cause::Taken)
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Errors
    ///
    /// Gives the error back if it is not a panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JoinError> {
        match self.0 {
            Cause::Panic(payload) => Ok(payload.into_inner().unwrap_or_else(PoisonError::into_inner)),
            _ => Err(self),
        }
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    ///
    /// If the error is not a panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        self.try_into_panic().expect("this JoinError is not a panic: check `is_panic` first, or use `try_into_panic`")
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Cancelled => f.write_str("cancelled"),
            Cause::Taken => f.write_str("the result was already taken"),
            Cause::Panic(payload) => {
                write!(f, "panicked: {}", panic_message(&payload.lock().unwrap_or_else(PoisonError::into_inner)))
            }
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl error::Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        io::Error::other(error)
    }
}
