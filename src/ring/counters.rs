//! What the ring counts for `Stats`.

use super::Ring;
use std::cell::Cell;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) operations: Cell<u64>,
    pub(super) direct_calls: Cell<u64>,
    /// The queues count their own enters for as long as they exist.
    pub(super) enters_at_close: Cell<u64>,
    bytes_in: Cell<u64>,
    bytes_out: Cell<u64>,
}

/// The counters at one moment.
#[derive(Clone, Copy)]
pub(crate) struct RingCounts {
    pub(crate) enters: u64,
    pub(crate) operations: u64,
    pub(crate) direct_calls: u64,
    pub(crate) bytes_in: u64,
    pub(crate) bytes_out: u64,
    pub(crate) in_flight: usize,
    pub(crate) free_buffers: usize,
}

impl Ring {
    pub(crate) fn counts(&self) -> RingCounts {
        let (counters, open) = (&self.counters, self.open.borrow());
        RingCounts {
            enters: open.as_ref().map_or(counters.enters_at_close.get(), |open| open.queues.enters),
            operations: counters.operations.get(),
            direct_calls: counters.direct_calls.get(),
            bytes_in: counters.bytes_in.get(),
            bytes_out: counters.bytes_out.get(),
            in_flight: open.as_ref().map_or(0, |open| open.table.len()),
            free_buffers: open.as_ref().map_or(0, |open| open.buffers.free()),
        }
    }

    /// Whoever takes bytes from the kernel, by either route, says so here.
    #[inline]
    pub(crate) fn count_bytes_in(&self, count: usize) {
        self.counters.bytes_in.update(|total| total + count as u64);
    }

    /// Whoever gives bytes to the kernel, by either route, says so here.
    #[inline]
    pub(crate) fn count_bytes_out(&self, count: usize) {
        self.counters.bytes_out.update(|total| total + count as u64);
    }
}
