//! The result slot behind both `LoopFuture` and `Task`, and the error that it holds when there is no value.
//!
//! 1. Done callbacks see the result, in order, before anyone can take it.
//! 2. A panic that is never taken is reported once, when the last chance to take it has gone.
//! 3. A value that nobody takes is dropped without a panic in the code that let go of it.
//! 4. The common life (one task awaits a value, or nobody does) allocates nothing.

use crate::io_loop::{Exit, Finish, LoopError, Panic, Reporter, WakeKey, budget, waiting_for};
use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::{error, fmt, io};

type DoneCallback<T> = Box<dyn FnOnce(&Result<T, JoinError>)>;

enum OutcomeState<T> {
    /// With the task that waits, if any.
    Pending(Option<WakeKey>),
    /// Pending, and nobody can take the result.
    Detached,
    Ready(T),
    Taken,
    General(Box<GeneralState<T>>),
}

/// The general form, for errors, callbacks and foreign wakers.
struct GeneralState<T> {
    done: bool,
    detached: bool,
    /// Callbacks have yet to see the result, so nobody may take it.
    lent: bool,
    result: Option<Result<T, JoinError>>,
    waker: Option<Waker>,
    callbacks: VecDeque<DoneCallback<T>>,
    /// Where a panic in `result` goes if it is not taken.
    reporter: Option<Rc<Reporter>>,
}

pub(crate) struct Outcome<T>(Cell<OutcomeState<T>>);

impl<T> Outcome<T> {
    #[inline]
    pub(crate) fn new() -> Outcome<T> {
        Outcome(Cell::new(OutcomeState::Pending(None)))
    }

    /// `f` must not run user code, which would find the state missing.
    #[inline]
    fn with<R>(&self, f: impl FnOnce(&mut OutcomeState<T>) -> R) -> R {
        let mut state = self.0.replace(OutcomeState::Taken);
        let result = f(&mut state);
        std::mem::forget(self.0.replace(state));
        result
    }

    /// As [`with`](Self::with), after changing to the general form.
    #[cold]
    fn with_general<R>(&self, f: impl FnOnce(&mut GeneralState<T>) -> R) -> R {
        let make = |done, detached, result, waker| {
            Box::new(GeneralState {
                done,
                detached,
                lent: false,
                result,
                waker,
                callbacks: VecDeque::new(),
                reporter: None,
            })
        };
        let mut general = match self.0.replace(OutcomeState::Taken) {
            OutcomeState::Pending(waiter) => make(false, false, None, waiter.map(WakeKey::waker)),
            OutcomeState::Detached => make(false, true, None, None),
            OutcomeState::Ready(value) => make(true, false, Some(Ok(value)), None),
            OutcomeState::Taken => make(true, false, None, None),
            OutcomeState::General(general) => general,
        };
        let result = f(&mut general);
        self.0.set(OutcomeState::General(general));
        result
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.with(|state| match state {
            OutcomeState::Pending(_) | OutcomeState::Detached => false,
            OutcomeState::Ready(_) | OutcomeState::Taken => true,
            OutcomeState::General(general) => general.done,
        })
    }

    /// Whether the result is an error that has not been taken.
    pub(crate) fn holds_error(&self) -> bool {
        self.with(|state| matches!(state, OutcomeState::General(general) if matches!(general.result, Some(Err(_)))))
    }

    /// Whether neither a taker nor a callback is left to see a result.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.with(|state| match state {
            OutcomeState::Pending(_) => false,
            OutcomeState::General(general) => general.done || (general.detached && general.callbacks.is_empty()),
            _ => true,
        })
    }

    /// Sets the result. Only for an outcome that is not done.
    #[inline]
    pub(crate) fn finish(&self, result: Result<T, JoinError>) {
        match (self.0.replace(OutcomeState::Taken), result) {
            (OutcomeState::Pending(waiter), Ok(value)) => {
                std::mem::forget(self.0.replace(OutcomeState::Ready(value)));
                if let Some(waiter) = waiter {
                    waiter.wake();
                }
            }
            (OutcomeState::Detached, Ok(value)) => discard(value),
            (state, result) => {
                self.0.set(state);
                self.lend(result);
                self.run_callbacks();
            }
        }
    }

    #[inline]
    pub(super) fn has_callbacks(&self) -> bool {
        self.with(|state| matches!(state, OutcomeState::General(general) if !general.callbacks.is_empty()))
    }

    /// The first half of [`finish`](Self::finish): sets the result, which nobody can take before `run_callbacks`.
    #[cold]
    pub(super) fn lend(&self, result: Result<T, JoinError>) {
        let reporter = matches!(&result, Err(error) if error.is_panic()).then(Reporter::current);
        self.with_general(|general| {
            (general.done, general.lent, general.result, general.reporter) = (true, true, Some(result), reporter)
        });
    }

    /// Shows the callbacks a result that has been lent, and then lets it be taken.
    #[cold]
    pub(super) fn run_callbacks(&self) {
        let result = self.with_general(|general| general.result.take());
        while let Some(callback) = self.with_general(|general| general.callbacks.pop_front()) {
            Reporter::contain("a done callback", || callback(result.as_ref().unwrap_or(&Err(JoinError::taken()))));
        }
        let (detached, waker) = self.with_general(|general| {
            (general.lent, general.result) = (false, result);
            (general.detached, general.waker.take())
        });
        if detached {
            self.detach_general();
        } else if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(crate) fn add_done_callback(&self, callback: DoneCallback<T>) {
        let runs_now = self.with_general(|general| {
            general.callbacks.push_back(callback);
            general.done && !std::mem::replace(&mut general.lent, true)
        });
        if runs_now {
            self.run_callbacks();
        }
    }

    /// The result, or `None` while pending.
    #[inline]
    pub(crate) fn take(&self) -> Option<Result<T, JoinError>> {
        let mut state = self.0.replace(OutcomeState::Taken);
        let result = match state {
            OutcomeState::Ready(value) => return Some(Ok(value)),
            OutcomeState::Taken => return Some(Err(JoinError::taken())),
            OutcomeState::General(ref mut general) if general.done && !general.lent => {
                Some(general.result.take().unwrap_or_else(|| Err(JoinError::taken())))
            }
            _ => None,
        };
        std::mem::forget(self.0.replace(state));
        result
    }

    /// Waits for the result. `what` names the wait in the task dump.
    #[inline]
    pub(crate) fn poll(&self, cx: &Context<'_>, what: &'static str) -> Poll<Result<T, JoinError>> {
        if self.is_done() {
            ready!(budget::poll_spend(cx));
            if let Some(result) = self.take() {
                return Poll::Ready(result);
            }
        }
        self.register(cx.waker());
        waiting_for(what)
    }

    /// Wakes `waker`, in place of any earlier one, when there is a result to take.
    #[inline]
    pub(crate) fn register(&self, waker: &Waker) {
        let registered = self.with(|state| match (state, WakeKey::of(waker)) {
            (OutcomeState::Pending(waiter), Some(key)) => {
                *waiter = Some(key);
                true
            }
            _ => false,
        });
        if !registered {
            let waker = waker.clone();
            drop(self.with_general(|general| general.waker.replace(waker)));
        }
    }

    /// Nobody will take the result: drops it now, or when it comes.
    #[inline]
    pub(crate) fn detach(&self) {
        match self.0.replace(OutcomeState::Taken) {
            OutcomeState::Pending(_) | OutcomeState::Detached => {
                std::mem::forget(self.0.replace(OutcomeState::Detached))
            }
            OutcomeState::Ready(value) => discard(value),
            OutcomeState::Taken => {}
            general @ OutcomeState::General(_) => {
                self.0.set(general);
                self.detach_general();
            }
        }
    }

    #[cold]
    fn detach_general(&self) {
        let (unwanted, _waker) = self.with_general(|general| {
            general.detached = true;
            ((!general.lent).then(|| (general.result.take(), general.reporter.take())), general.waker.take())
        });
        match unwanted {
            Some((Some(Ok(value)), _)) => discard(value),
            Some((Some(Err(error)), Some(reporter))) => {
                if let Some(report) = error.into_report() {
                    reporter.report(report);
                }
            }
            _ => {}
        }
    }
}

impl<T: 'static> Finish<T> for Outcome<T> {
    #[inline]
    fn finish(&self, exit: Exit<T>) {
        Outcome::finish(self, result_of(exit));
    }
}

#[inline]
pub(crate) fn result_of<T>(exit: Exit<T>) -> Result<T, JoinError> {
    match exit {
        Exit::Returned(value) => Ok(value),
        Exit::Cancelled => Err(JoinError::cancelled()),
        Exit::Panicked(panic) => Err(JoinError(JoinFailure::Panic(panic))),
    }
}

/// Drops a result that nobody took. Whether that falls to the loop or to the owner of a handle is a matter of timing,
/// so a panic in its destructor goes to the error handler either way.
#[inline]
pub(crate) fn discard<T>(value: T) {
    if std::mem::needs_drop::<T>() {
        Reporter::contain("the destructor of an unwanted result", || drop(value));
    }
}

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
pub struct JoinError(JoinFailure);

enum JoinFailure {
    Cancelled,
    Taken,
    Panic(Box<Panic>),
}

impl JoinError {
    pub(crate) fn cancelled() -> JoinError {
        JoinError(JoinFailure::Cancelled)
    }

    pub(crate) fn taken() -> JoinError {
        JoinError(JoinFailure::Taken)
    }

    /// What to tell the error handler if nobody takes this.
    pub(crate) fn into_report(self) -> Option<LoopError> {
        if let JoinFailure::Panic(panic) = self.0 { Some(panic.into_report()) } else { None }
    }

    /// Whether it was cancelled, its promise was dropped, or its loop closed first.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.0, JoinFailure::Cancelled)
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0, JoinFailure::Panic(_))
    }

    /// Whether an earlier call took the result.
    pub fn is_taken(&self) -> bool {
        matches!(self.0, JoinFailure::Taken)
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
            JoinFailure::Panic(panic) => Ok(panic.into_payload()),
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
            JoinFailure::Cancelled => f.write_str("cancelled"),
            JoinFailure::Taken => f.write_str("the result was already taken"),
            JoinFailure::Panic(panic) => panic.fmt(f),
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
