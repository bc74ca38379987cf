//! Why a task or promise has no value to give.

use crate::io_loop::{LoopError, Panic};
use std::any::Any;
use std::{error, fmt, io};

/// Why a task or promise has no value to give: it was cancelled, it panicked, or its result was already taken.
pub struct JoinError(Cause);

enum Cause {
    Cancelled,
    Taken,
    Panic(Box<Panic>),
}

impl JoinError {
    pub(crate) fn cancelled() -> JoinError {
        JoinError(Cause::Cancelled)
    }

    pub(crate) fn taken() -> JoinError {
        JoinError(Cause::Taken)
    }

    pub(crate) fn panic(panic: Box<Panic>) -> JoinError {
        JoinError(Cause::Panic(panic))
    }

    /// What to tell the error handler if nobody takes this.
    pub(crate) fn into_report(self) -> Option<LoopError> {
        if let Cause::Panic(panic) = self.0 { Some(panic.into_report()) } else { None }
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
            Cause::Panic(panic) => Ok(panic.into_payload()),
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
            Cause::Panic(panic) => panic.fmt(f),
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
