//! Keeping a chain of done callbacks from overflowing the stack.
//!
//! A callback that completes another promise runs that promise's callbacks inside itself. Past a fixed depth they are
//! queued instead, and run as soon as the callbacks at that depth have returned.

use crate::io_loop::Reporter;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::rc::Rc;

const MAX_DEPTH: usize = 32;

/// A promise whose result is set, and whose callbacks have yet to see it.
pub(super) trait Completed {
    fn run_callbacks(&self);
}

// Neither has a destructor, so a promise can be dropped while its thread exits. The queue is freed when it runs empty.
thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static QUEUED: ManuallyDrop<RefCell<VecDeque<Rc<dyn Completed>>>> =
        const { ManuallyDrop::new(RefCell::new(VecDeque::new())) };
}

pub(super) fn run(promise: Rc<dyn Completed>) {
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return QUEUED.with(|queued| queued.borrow_mut().push_back(promise));
    }
    DEPTH.set(depth + 1);
    let mut next = Some(promise);
    while let Some(promise) = next {
        // Callbacks contain their own panics, but waking the promise's task can panic too.
        Reporter::contain("a waker", move || promise.run_callbacks());
        next = QUEUED.with(|queued| queued.borrow_mut().pop_front());
    }
    QUEUED.with(|queued| queued.take());
    DEPTH.set(depth);
}
