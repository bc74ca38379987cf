//! What the ring counts for `Stats`. Bytes are counted by their route: a completion, or a direct call.

use super::entry::OpKind;
use std::cell::Cell;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) operations: Cell<u64>,
    pub(super) direct_calls: Cell<u64>,
    /// The queues count their own enters for as long as they exist.
    pub(super) enters_at_close: Cell<u64>,
    pub(super) bytes_in: Cell<u64>,
    pub(super) bytes_out: Cell<u64>,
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
