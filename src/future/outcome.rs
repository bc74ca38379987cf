//! The result slot behind both `LoopFuture` and `Task`.
//!
//! 1. Done callbacks see the result, in order, before anyone can take it.
//! 2. A panic that is never taken is reported once, when the last chance to take it has gone.
//! 3. A value that nobody takes is dropped without a panic in the code that let go of it.
//! 4. The common life (one task awaits a value, or nobody does) allocates nothing.

use super::JoinError;
use crate::io_loop::{Reporter, WakeKey, budget, waiting_for};
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

type DoneCallback<T> = Box<dyn FnOnce(&Result<T, JoinError>)>;

enum State<T> {
    /// With the task that waits, if any.
    Pending(Option<WakeKey>),
    /// Pending, and nobody can take the result.
    Detached,
    Ready(T),
    Taken,
    Full(Box<Full<T>>),
}

/// The general form, for errors, callbacks and foreign wakers.
struct Full<T> {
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

pub(crate) struct Outcome<T>(Cell<State<T>>);

impl<T> Outcome<T> {
    #[inline]
    pub(crate) fn new() -> Outcome<T> {
        Outcome(Cell::new(State::Pending(None)))
    }

    /// `f` must not run user code, which would find the state missing.
    #[inline]
    fn with<R>(&self, f: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.0.replace(State::Taken);
        let result = f(&mut state);
        std::mem::forget(self.0.replace(state));
        result
    }

    /// As [`with`](Self::with), after changing to the general form.
    #[cold]
    fn with_full<R>(&self, f: impl FnOnce(&mut Full<T>) -> R) -> R {
        let general = |done, detached, result, waker| {
            Box::new(Full { done, detached, lent: false, result, waker, callbacks: VecDeque::new(), reporter: None })
        };
        let mut full = match self.0.replace(State::Taken) {
            State::Pending(waiter) => general(false, false, None, waiter.map(WakeKey::waker)),
            State::Detached => general(false, true, None, None),
            State::Ready(value) => general(true, false, Some(Ok(value)), None),
            State::Taken => general(true, false, None, None),
            State::Full(full) => full,
        };
        let result = f(&mut full);
        self.0.set(State::Full(full));
        result
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.with(|state| match state {
            State::Pending(_) | State::Detached => false,
            State::Ready(_) | State::Taken => true,
            State::Full(full) => full.done,
        })
    }

    /// Whether the result is an error that has not been taken.
    pub(crate) fn holds_error(&self) -> bool {
        self.with(|state| matches!(state, State::Full(full) if matches!(full.result, Some(Err(_)))))
    }

    /// Whether neither a taker nor a callback is left to see a result.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.with(|state| match state {
            State::Pending(_) => false,
            State::Full(full) => full.done || (full.detached && full.callbacks.is_empty()),
            _ => true,
        })
    }

    /// Sets the result. Only for an outcome that is not done.
    #[inline]
    pub(crate) fn finish(&self, result: Result<T, JoinError>) {
        match (self.0.replace(State::Taken), result) {
            (State::Pending(waiter), Ok(value)) => {
                std::mem::forget(self.0.replace(State::Ready(value)));
                if let Some(waiter) = waiter {
                    waiter.wake();
                }
            }
            (State::Detached, Ok(value)) => discard(value),
            (state, result) => {
                self.0.set(state);
                self.lend(result);
                self.run_callbacks();
            }
        }
    }

    #[inline]
    pub(super) fn has_callbacks(&self) -> bool {
        self.with(|state| matches!(state, State::Full(full) if !full.callbacks.is_empty()))
    }

    /// The first half of [`finish`](Self::finish): sets the result, which nobody can take before `run_callbacks`.
    #[cold]
    pub(super) fn lend(&self, result: Result<T, JoinError>) {
        let reporter = matches!(&result, Err(error) if error.is_panic()).then(Reporter::current);
        self.with_full(|full| {
            (full.done, full.lent, full.result, full.reporter) = (true, true, Some(result), reporter)
        });
    }

    /// Shows the callbacks a result that has been lent, and then lets it be taken.
    #[cold]
    pub(super) fn run_callbacks(&self) {
        let result = self.with_full(|full| full.result.take());
        while let Some(callback) = self.with_full(|full| full.callbacks.pop_front()) {
            Reporter::contain("a done callback", || callback(result.as_ref().unwrap_or(&Err(JoinError::taken()))));
        }
        let (detached, waker) = self.with_full(|full| {
            (full.lent, full.result) = (false, result);
            (full.detached, full.waker.take())
        });
        if detached {
            self.detach_full();
        } else if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(crate) fn add_done_callback(&self, callback: DoneCallback<T>) {
        let runs_now = self.with_full(|full| {
            full.callbacks.push_back(callback);
            full.done && !std::mem::replace(&mut full.lent, true)
        });
        if runs_now {
            self.run_callbacks();
        }
    }

    /// The result, or `None` while pending.
    #[inline]
    pub(crate) fn take(&self) -> Option<Result<T, JoinError>> {
        let mut state = self.0.replace(State::Taken);
        let result = match state {
            State::Ready(value) => return Some(Ok(value)),
            State::Taken => return Some(Err(JoinError::taken())),
            State::Full(ref mut full) if full.done && !full.lent => {
                Some(full.result.take().unwrap_or_else(|| Err(JoinError::taken())))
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
            (State::Pending(waiter), Some(key)) => {
                *waiter = Some(key);
                true
            }
            _ => false,
        });
        if !registered {
            let waker = waker.clone();
            drop(self.with_full(|full| full.waker.replace(waker)));
        }
    }

    /// Nobody will take the result: drops it now, or when it comes.
    #[inline]
    pub(crate) fn detach(&self) {
        match self.0.replace(State::Taken) {
            State::Pending(_) | State::Detached => std::mem::forget(self.0.replace(State::Detached)),
            State::Ready(value) => discard(value),
            State::Taken => {}
            full @ State::Full(_) => {
                self.0.set(full);
                self.detach_full();
            }
        }
    }

    #[cold]
    fn detach_full(&self) {
        let (unwanted, _waker) = self.with_full(|full| {
            full.detached = true;
            ((!full.lent).then(|| (full.result.take(), full.reporter.take())), full.waker.take())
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

/// Drops a result that nobody took. Whether that falls to the loop or to the owner of a handle is a matter of timing,
/// so a panic in its destructor goes to the error handler either way.
#[inline]
pub(crate) fn discard<T>(value: T) {
    if std::mem::needs_drop::<T>() {
        Reporter::contain("the destructor of an unwanted result", || drop(value));
    }
}
