//! Why a task or promise has no value to give.

use crate::io_loop::{LoopError, Panic};
use std::any::Any;
use std::{error, fmt, io};

/// Why a task or promise has no value to give: it was cancelled, it panicked, or its result was already taken.
///
/// ```
/// use ringloop::spawn;
///
/// # ringloop::run(async {
/// match spawn(async { 42 }).await {
///     Ok(answer) => println!("{answer}"),
///     Err(error) if error.is_cancelled() => println!("no answer"),
///     Err(error) => return Err(error.into()),
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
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
    ///
    /// ```
    /// use ringloop::spawn;
    /// use std::future::pending;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(pending::<()>());
    /// task.cancel();
    /// assert!(task.await.unwrap_err().is_cancelled());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn is_cancelled(&self) -> bool {
        matches!(self.0, Cause::Cancelled)
    }

    /// Whether the task panicked.
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// let task = spawn(async { assert_eq!(1 + 1, 3) });
    /// assert!(task.await.unwrap_err().is_panic());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn is_panic(&self) -> bool {
        matches!(self.0, Cause::Panic(_))
    }

    /// Whether an earlier call took the result.
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// let mut task = spawn(async { 42 });
    /// assert_eq!((&mut task).await?, 42);
    /// assert!(task.await.unwrap_err().is_taken());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn is_taken(&self) -> bool {
        matches!(self.0, Cause::Taken)
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// // Passes a panic on, and takes a cancellation for no answer.
    /// let answer = match spawn(async { 42 }).await.map_err(|error| error.try_into_panic()) {
    ///     Ok(answer) => Some(answer),
    ///     Err(Ok(payload)) => std::panic::resume_unwind(payload),
    ///     Err(Err(_)) => None,
    /// };
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// let error = spawn(async { panic!("broken") }).await.unwrap_err();
    /// assert_eq!(error.into_panic().downcast_ref(), Some(&"broken"));
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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
