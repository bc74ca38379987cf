//! A plain closure that waits in the timers or the run queue.

use super::ids::TimerId;
use super::notes::Origin;
use std::cell::Cell;

pub(super) struct Callback {
    /// Taken by whichever comes first: the run or a cancel.
    pub(super) closure: Cell<Option<Box<dyn FnOnce()>>>,
    /// Set while the timers hold this callback.
    pub(super) timer: Cell<Option<TimerId>>,
    pub(super) location: Origin,
}
