//! One value, passed between threads: what the ends of a one-shot channel share, and a remote task with its handle.
//!
//! It closes once, with a value or without. No waker or value is woken or dropped under its mutex.
//!
//! A test runs this file under loom, which is why it takes its primitives from its parent.

use super::{Mutex, MutexGuard, wake};
use std::sync::PoisonError;
use std::task::{Poll, Waker};

pub(crate) struct Oneshot<T>(Mutex<OneshotState<T>>);

struct OneshotState<T> {
    value: Option<T>,
    /// Set by whichever comes first: the send, the close, or the drop of either end.
    is_closed: bool,
    receiver: Option<Waker>,
    sender: Option<Waker>,
}

impl<T> Oneshot<T> {
    pub(crate) fn new() -> Oneshot<T> {
        Oneshot(Mutex::new(OneshotState { value: None, is_closed: false, receiver: None, sender: None }))
    }

    fn lock(&self) -> MutexGuard<'_, OneshotState<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the channel with `value` in it. Gives `value` back if it was closed already.
    pub(crate) fn close_with(&self, value: Option<T>) -> Option<T> {
        let mut state = self.lock();
        if state.is_closed {
            return value;
        }
        (state.value, state.is_closed) = (value, true);
        let waiters = [state.receiver.take(), state.sender.take()];
        drop(state);
        waiters.into_iter().flatten().for_each(wake);
        None
    }

    /// Waits for the close, and takes the value if there is one.
    pub(crate) fn poll_value(&self, waker: Option<&Waker>) -> Poll<Option<T>> {
        let mut state = self.lock();
        if state.is_closed {
            return Poll::Ready(state.value.take());
        }
        let _replaced = waker.and_then(|waker| state.receiver.replace(waker.clone()));
        drop(state);
        Poll::Pending
    }

    /// Waits for the close, and leaves the value.
    pub(crate) fn poll_closed(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.lock();
        if state.is_closed {
            return Poll::Ready(());
        }
        let _replaced = state.sender.replace(waker.clone());
        drop(state);
        Poll::Pending
    }

    /// Closes the channel and takes its value. It wakes nobody, and so is for the only end that ever waits.
    pub(crate) fn close_and_take(&self) -> Option<T> {
        let mut state = self.lock();
        state.is_closed = true;
        state.value.take()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.lock().is_closed
    }

    pub(crate) fn has_value(&self) -> bool {
        self.lock().value.is_some()
    }
}
