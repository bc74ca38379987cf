//! Waking a loop that is *parked*: idle inside another runtime, which does the waiting.
//!
//! That runtime's tasks use the loop meanwhile, so whatever gives the loop work calls [`wake_parked_loop`]. The flag
//! is the thread's, as only one loop runs on a thread at a time.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::task::Waker;

thread_local! {
    static IS_PARKED: Cell<bool> = const { Cell::new(false) };
    /// Has no destructor, so it is cheap to reach and usable while the thread exits.
    static WAKER: RefCell<ManuallyDrop<Option<Waker>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Parks the loop until `waker` is woken or the ring's descriptor is readable.
pub(crate) fn park(waker: &Waker) {
    WAKER.with_borrow_mut(|kept| kept.get_or_insert_with(|| waker.clone()).clone_from(waker));
    IS_PARKED.set(true);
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
    unpark();
    WAKER.with_borrow(|waker| waker.iter().for_each(Waker::wake_by_ref));
}

#[inline]
pub(crate) fn unpark() {
    IS_PARKED.set(false);
}

/// For the end of a run. Until then the waker is kept, to save a clone for each parking.
pub(crate) fn forget_parked_waker() {
    unpark();
    WAKER.with_borrow_mut(|waker| drop(waker.take()));
}
