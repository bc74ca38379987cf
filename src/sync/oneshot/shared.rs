//! What the two ends of a one-shot channel share. No waker or value is woken or dropped under its mutex.
//!
//! A test runs this file under loom, which is why it takes its primitives from its parent.

use super::{Mutex, MutexGuard, wake};
use std::sync::PoisonError;
use std::task::{Poll, Waker};

pub(super) struct Shared<T>(Mutex<State<T>>);

struct State<T> {
    value: Option<T>,
    /// Set by whichever comes first: the send, the close, or the drop of either end.
    is_closed: bool,
    receiver: Option<Waker>,
    sender: Option<Waker>,
}

impl<T> Shared<T> {
    pub(super) fn new() -> Shared<T> {
        Shared(Mutex::new(State { value: None, is_closed: false, receiver: None, sender: None }))
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the channel with `value` in it. Gives `value` back if it was closed already.
    pub(super) fn close_with(&self, value: Option<T>) -> Option<T> {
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
    pub(super) fn poll_value(&self, waker: Option<&Waker>) -> Poll<Option<T>> {
        let mut state = self.lock();
        if state.is_closed {
            return Poll::Ready(state.value.take());
        }
        let _replaced = waker.and_then(|waker| state.receiver.replace(waker.clone()));
        drop(state);
        Poll::Pending
    }

    /// The sender's wait for the close.
    pub(super) fn poll_closed(&self, waker: Option<&Waker>) -> Poll<()> {
        let mut state = self.lock();
        if state.is_closed {
            return Poll::Ready(());
        }
        let _replaced = waker.and_then(|waker| state.sender.replace(waker.clone()));
        drop(state);
        Poll::Pending
    }

    pub(super) fn has_value(&self) -> bool {
        self.lock().value.is_some()
    }
}
