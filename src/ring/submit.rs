//! The way in: what an open ring shares with the kernel, and how an entry gets there. No owner is called from here.

use super::entry::{Cqe, OpId, Tag};
use super::pool::{DatagramBuffers, StreamBuffers, TRIM_PERIOD};
use super::queues::{Queues, Wait};
use super::registered::RegisteredMemory;
use super::set_aside::SetAside;
use super::table::Table;
use crate::sys::message::Envelope;
use io_uring::{opcode, squeue};
use std::io;

/// Fields drop in order: the queues go before the memory that they name.
pub(super) struct OpenRing {
    pub(super) queues: Queues,
    pub(super) buffers: StreamBuffers,
    /// `None` until a socket reads ahead, and `Some(None)` if they could not be made.
    pub(super) datagram_buffers: Option<Option<DatagramBuffers>>,
    pub(super) registered: RegisteredMemory,
    pub(super) table: Table,
    pub(super) set_aside: SetAside,
    /// The operations to cancel with the next enter.
    pub(super) cancels: Vec<OpId>,
    /// Kept for the next receives on Unix streams.
    #[expect(clippy::vec_box, reason = "each goes to an operation, where it must not move")]
    pub(super) envelopes: Vec<Box<Envelope>>,
}

impl OpenRing {
    pub(super) fn new(queues: Queues, buffers: StreamBuffers) -> OpenRing {
        OpenRing {
            table: Table::new(queues.counters.clone()),
            queues,
            buffers,
            datagram_buffers: None,
            registered: RegisteredMemory::default(),
            set_aside: SetAside::default(),
            cancels: Vec::new(),
            envelopes: Vec::new(),
        }
    }

    /// Queues an entry for the next enter. It must be that of an operation in the table, or name only static memory.
    #[inline]
    pub(super) fn push(&mut self, entry: squeue::Entry, tag: Tag) {
        // SAFETY: the table keeps what an operation's entry names until its final completion.
        if !unsafe { self.queues.push(entry.user_data(tag.user_data())) } {
            // The entry waits in the backlog. If the ring is broken, the turn's own enter says so.
            _ = self.enter(Wait::No);
        }
    }

    /// Queues one try of an operation.
    #[inline]
    pub(super) fn push_attempt(&mut self, entry: squeue::Entry, id: OpId, is_fenced: bool) {
        if is_fenced { self.push_with_fence(entry, id) } else { self.push(entry, Tag::Operation(id)) }
    }

    fn push_with_fence(&mut self, entry: squeue::Entry, id: OpId) {
        // A link holds only within one submission.
        if !self.queues.has_room_for(2) {
            _ = self.enter(Wait::No);
        }
        self.push(entry.flags(squeue::Flags::IO_HARDLINK), Tag::Operation(id));
        self.push(opcode::Nop::new().build(), Tag::Fence(id));
    }

    /// Enters with the entries that are already queued.
    #[inline]
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<()> {
        self.offer_buffers();
        self.queues.enter(wait)
    }

    #[inline]
    pub(super) fn offer_buffers(&mut self) {
        self.buffers.refill();
        if let Some(Some(buffers)) = &self.datagram_buffers {
            buffers.refill();
        }
    }

    #[inline]
    pub(super) fn start_trim_timer(&mut self) {
        if self.buffers.begin_trim_period() {
            self.push(opcode::Timeout::new(&raw const TRIM_PERIOD).build(), Tag::Trim);
        }
    }

    #[inline]
    pub(super) fn needs_enter(&mut self) -> bool {
        self.queues.needs_enter() || !self.cancels.is_empty()
    }

    #[inline]
    pub(super) fn has_completions(&mut self) -> bool {
        !self.set_aside.is_empty() || self.queues.has_completions()
    }

    #[inline]
    pub(super) fn next_completion(&mut self) -> Option<Cqe> {
        // Unwrapped in each branch, the completion stays in registers.
        Some(if self.set_aside.is_empty() { self.queues.pop()? } else { self.set_aside.pop()? })
    }
}
