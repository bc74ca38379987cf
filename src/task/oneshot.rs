//! One value, passed from one thread to a future on another.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

struct State<T> {
    value: Option<T>,
    waker: Option<Waker>,
    /// The receiver is gone.
    closed: bool,
}

pub(super) struct Oneshot<T>(Mutex<State<T>>);

impl<T> Oneshot<T> {
    pub(super) fn new() -> Arc<Oneshot<T>> {
        Arc::new(Oneshot(Mutex::new(State { value: None, waker: None, closed: false })))
    }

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

    pub(super) fn poll(&self, waker: &Waker) -> Poll<T> {
        let mut waker = Some(waker.clone());
        let mut state = self.lock();
        std::mem::swap(&mut state.waker, &mut waker);
        state.value.take().map_or(Poll::Pending, Poll::Ready)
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
