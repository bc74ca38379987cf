//! One value, passed from one thread to a future on another.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

struct State<T> {
    value: Option<T>,
    waker: Option<Waker>,
    /// The receiver is gone.
    closed: bool,
}

pub(super) struct Oneshot<T>(Mutex<State<T>>);

impl<T> Default for Oneshot<T> {
    fn default() -> Oneshot<T> {
        Oneshot(Mutex::new(State { value: None, waker: None, closed: false }))
    }
}

impl<T> Oneshot<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the value back if the receiver is gone.
    pub(super) fn send(&self, value: T) -> Result<(), T> {
        let mut state = self.lock();
        if state.closed {
            return Err(value);
        }
        state.value = Some(value);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        Ok(())
    }

    /// Ready once there is a value, which [`close`](Self::close) takes.
    pub(super) fn poll_arrived(&self, waker: &Waker) -> Poll<()> {
        let mut waker = Some(waker.clone());
        let mut state = self.lock();
        std::mem::swap(&mut state.waker, &mut waker);
        if state.value.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lock().closed
    }

    /// Refuses any later value, and returns one that arrived and was not taken.
    pub(super) fn close(&self) -> Option<T> {
        let mut state = self.lock();
        state.closed = true;
        state.value.take()
    }
}
