//! What the ring counts for `Stats`, where any thread can read it. Bytes are counted by their route: a completion, or a
//! direct call.

use super::entry::OpKind;
use crate::sys::util::Counter;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct RingCounters {
    pub(crate) enters: Counter,
    pub(crate) operations: Counter,
    pub(crate) in_flight: Counter,
    pub(crate) direct_calls: Counter,
    pub(crate) bytes_in: Counter,
    pub(crate) bytes_out: Counter,
    /// How many buffers the streams' pool has; zero once the ring has closed.
    pub(super) buffers: Counter,
    /// How many of them a `Buf` holds. The pool's memory keeps this count.
    pub(super) lent_buffers: Arc<AtomicUsize>,
}

impl RingCounters {
    /// Takes a result of that kind, which is a number of bytes only for a transfer.
    #[inline]
    pub(super) fn add_bytes(&self, kind: OpKind, count: usize) {
        match kind {
            OpKind::Recv | OpKind::Read => self.bytes_in.add(count),
            OpKind::Send | OpKind::Write => self.bytes_out.add(count),
            _ => {}
        }
    }

    pub(crate) fn free_buffers(&self) -> usize {
        (self.buffers.get() as usize).saturating_sub(self.lent_buffers.load(Relaxed))
    }
}
