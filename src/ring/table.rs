//! The table of operations that the kernel has not finished with. It owns all that their entries name.

use super::counters::RingCounters;
use super::entry::{OpId, OpKind};
use super::ops::Once;
use super::ops::datagrams::ReceiveDatagrams;
use super::ops::stream::{ReceiveBytes, SendBytes};
use super::ops::wait::{FdPoll, Trigger, poll};
use io_uring::squeue;
use slab::Slab;
use std::sync::Arc;

/// An operation of any kind. Nothing that its entry names moves when the `Work` does.
pub(super) enum Work {
    Recv(ReceiveBytes),
    Send(SendBytes),
    Datagrams(ReceiveDatagrams),
    Poll(FdPoll),
    Once(Box<dyn Once>, OpKind),
}

impl Work {
    #[inline]
    pub(super) fn entry(&mut self) -> squeue::Entry {
        match self {
            Work::Recv(receive) => receive.entry(),
            Work::Send(send) => send.first(usize::MAX),
            Work::Datagrams(receive) => receive.entry(),
            Work::Poll(wait) => wait.entry(wait.trigger == Trigger::Edge),
            Work::Once(operation, _) => operation.entry(),
        }
    }

    #[inline]
    pub(super) fn kind(&self) -> OpKind {
        match self {
            Work::Recv(_) | Work::Datagrams(_) => OpKind::Recv,
            Work::Send(_) => OpKind::Send,
            Work::Poll(_) => OpKind::Other,
            Work::Once(_, kind) => *kind,
        }
    }

    /// The poll to put in the operation's place after EAGAIN or EINTR, if the ring should retry it.
    pub(super) fn entry_before_retry(&self) -> Option<squeue::Entry> {
        let (fd, events) = match self {
            Work::Recv(_) | Work::Send(_) | Work::Datagrams(_) => return None,
            Work::Poll(wait) => (wait.fd, wait.events),
            Work::Once(operation, _) => operation.retry_when()?,
        };
        Some(poll(fd, events).build())
    }

    /// The entry that follows that poll. A regular file always polls as ready, and a second try on the loop's thread
    /// would fail like the first: on Linux 6.1, each does for a file in non-blocking mode on dm-crypt or md.
    pub(super) fn entry_for_retry(&mut self) -> squeue::Entry {
        if self.is_brief() { self.entry().flags(squeue::Flags::ASYNC) } else { self.entry() }
    }

    /// Whether it ends without help from a peer.
    #[inline]
    pub(super) fn is_brief(&self) -> bool {
        matches!(self, Work::Once(operation, _) if operation.is_brief())
    }
}

/// Why the ring has asked the kernel to end an operation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CancelledBy {
    Owner,
    /// The owner does not know yet.
    Close,
}

/// See [`Operation::needs_fence`](super::ops::Operation::needs_fence).
#[derive(Clone, Copy)]
pub(super) enum Fence {
    /// There is none, or it has completed.
    None,
    Pending,
    /// The operation has this result, which waits for one more completion.
    Holds(i32),
}

impl Fence {
    /// Takes a completion of the operation or its fence, and gives the operation's result once both have come.
    #[inline]
    pub(super) fn pass(&mut self, is_fence: bool, result: i32) -> Option<i32> {
        let (next, released) = match *self {
            Fence::None => return Some(result),
            Fence::Pending if is_fence => (Fence::None, None),
            Fence::Pending => (Fence::Holds(result), None),
            Fence::Holds(held) => (Fence::None, Some(held)),
        };
        *self = next;
        released
    }
}

pub(super) struct InFlight {
    pub(super) work: Work,
    generation: u32,
    pub(super) cancelled_by: Option<CancelledBy>,
    pub(super) missed_cancels: u8,
    /// The entry in flight is a poll, after which the operation is tried.
    pub(super) polling: bool,
    pub(super) fence: Fence,
}

impl InFlight {
    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled_by.is_some()
    }

    #[inline]
    pub(super) fn first_entry(&mut self) -> squeue::Entry {
        if self.polling { self.work.entry_before_retry().expect("it says what to poll for") } else { self.work.entry() }
    }

    /// Returns whether the entry that is about to be submitted needs a fence, and if so expects that to complete.
    #[inline]
    pub(super) fn raise_fence(&mut self) -> bool {
        let is_needed = !self.polling && matches!(&self.work, Work::Once(operation, _) if operation.needs_fence());
        if is_needed {
            self.fence = Fence::Pending;
        }
        is_needed
    }
}

pub(super) struct Table {
    slots: Slab<InFlight>,
    last_generation: u32,
    /// How many operations end without help from a peer.
    pub(super) brief: usize,
    counters: Arc<RingCounters>,
}

impl Table {
    pub(super) fn new(counters: Arc<RingCounters>) -> Table {
        Table { slots: Slab::new(), last_generation: 0, brief: 0, counters }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn insert(&mut self, work: Work) -> (OpId, &mut InFlight) {
        let generation = self.last_generation.checked_add(1).unwrap_or(1);
        self.last_generation = generation;
        self.brief += usize::from(work.is_brief());
        let polling = matches!(&work, Work::Once(operation, _) if operation.polls_first());
        self.counters.operations.add(1);
        self.counters.in_flight.set(self.len() + 1);
        let vacant = self.slots.vacant_entry();
        let slot = InFlight { work, generation, cancelled_by: None, missed_cancels: 0, polling, fence: Fence::None };
        (OpId::new(generation, vacant.key()), vacant.insert(slot))
    }

    #[inline]
    pub(super) fn get(&mut self, id: OpId) -> Option<&mut InFlight> {
        self.slots.get_mut(id.index()).filter(|slot| slot.generation == id.generation())
    }

    /// Only for an operation whose final completion has been reaped.
    #[inline]
    pub(super) fn remove(&mut self, id: OpId) -> Work {
        let work = self.slots.remove(id.index()).work;
        self.brief -= usize::from(work.is_brief());
        self.counters.in_flight.set(self.len());
        work
    }

    pub(super) fn ids(&self) -> Vec<OpId> {
        self.slots.iter().map(|(index, slot)| OpId::new(slot.generation, index)).collect()
    }
}
