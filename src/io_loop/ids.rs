//! The numbers by which tasks and timers are named. They own nothing, so any thread may hold them.

use std::num::NonZeroU32;

/// A timer's index in its loop's table.
pub(super) type TimerId = u32;

/// Names a task of some loop.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct WakeKey {
    pub(super) loop_id: NonZeroU32,
    /// The task's index in that loop's scheduler.
    pub(super) slot: u32,
}
