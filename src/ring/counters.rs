//! What the ring counts for `Stats`.

use super::{OpKind, Ring};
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

    /// For bytes that move by neither a completion nor a direct call, as those of a thread's call do.
    #[inline]
    pub(crate) fn count_bytes(&self, kind: OpKind, count: usize) {
        self.counters.add_bytes(kind, count);
    }
}

impl Counters {
    /// Takes a result of that kind, which is a number of bytes only for a transfer.
    #[inline]
    pub(super) fn add_bytes(&self, kind: OpKind, count: usize) {
        match kind {
            OpKind::Recv | OpKind::Read => self.bytes_in.update(|total| total + count as u64),
            OpKind::Send | OpKind::Write => self.bytes_out.update(|total| total + count as u64),
            _ => {}
        }
    }
}
