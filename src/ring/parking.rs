//! The ring of a loop that is *parked*: idle inside another runtime, which does the waiting.
//!
//! That runtime's tasks use the loop meanwhile, so whatever gives the loop work calls [`wake_parked_loop`]. The flag
//! is the thread's, as only one loop runs on a thread at a time.

use super::Ring;
use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::task::Waker;

thread_local! {
    static IS_PARKED: Cell<bool> = const { Cell::new(false) };
    static WAKER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

/// Has the parked loop polled again, if there is one. Runs no user code, and is nothing in a build that cannot park.
#[inline(always)]
pub(crate) fn wake_parked_loop() {
    if cfg!(feature = "tokio-runtime") && IS_PARKED.get() {
        wake();
    }
}

#[cold]
fn wake() {
    if let Some(waker) = unpark() {
        waker.wake();
    }
}

/// Ends the parking, and returns the waker if it has not been used.
pub(crate) fn unpark() -> Option<Waker> {
    IS_PARKED.replace(false).then(|| WAKER.try_with(RefCell::take).ok().flatten()).flatten()
}

impl Ring {
    /// Becomes readable when there are completions to reap, if the ring was opened as `hosted`.
    pub(crate) fn descriptor(&self) -> RawFd {
        self.open().queues.descriptor()
    }

    /// Parks the loop until `waker` is woken or the [descriptor](Self::descriptor) is readable.
    pub(crate) fn park(&self, waker: &Waker) {
        // Receives go on without an enter, which is where buffers are otherwise offered.
        self.open().buffers.refill();
        WAKER.set(Some(waker.clone()));
        IS_PARKED.set(true);
    }
}
