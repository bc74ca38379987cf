//! The table of operations that the kernel has not finished with.

use super::operation::Work;
use slab::Slab;
use std::num::NonZeroU64;

/// Bits of `user_data` that tell an operation's fence and its cancel from itself. Slot numbers stay below both.
const FENCE: u64 = 1 << 31;
const CANCEL: u64 = 1 << 30;

/// Names one operation. The generation keeps a late cancel from hitting the slot's next user. Newer ones sort later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub(crate) struct OpId(NonZeroU64);

impl OpId {
    #[inline]
    fn new(generation: u32, index: usize) -> OpId {
        OpId(NonZeroU64::new((u64::from(generation) << 32) + index as u64).expect("generations start at 1"))
    }

    #[inline]
    fn index(self) -> usize {
        (self.0.get() % CANCEL) as usize
    }

    #[inline]
    fn generation(self) -> u32 {
        (self.0.get() >> 32) as u32
    }
}

/// What an entry's `user_data` says that the entry is.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Operation(OpId),
    Fence(OpId),
    Cancel(OpId),
    /// The timer after which the pool gives unused memory back.
    Trim,
    Ignored,
}

impl Tag {
    #[inline]
    pub(super) fn user_data(self) -> u64 {
        match self {
            Tag::Operation(id) => id.0.get(),
            Tag::Fence(id) => id.0.get() | FENCE,
            Tag::Cancel(id) => id.0.get() | CANCEL,
            Tag::Trim => CANCEL,
            Tag::Ignored => 0,
        }
    }

    #[inline]
    pub(super) fn of(user_data: u64) -> Tag {
        match (NonZeroU64::new(user_data & !(FENCE | CANCEL)).map(OpId), user_data & (FENCE | CANCEL)) {
            (Some(id), 0) => Tag::Operation(id),
            (Some(id), FENCE) => Tag::Fence(id),
            (Some(id), _) => Tag::Cancel(id),
            (None, CANCEL) => Tag::Trim,
            (None, _) => Tag::Ignored,
        }
    }
}

/// See [`Operation::needs_fence`](super::Operation::needs_fence).
#[derive(Clone, Copy)]
pub(super) enum Fence {
    /// There is none, or it has completed.
    None,
    Pending,
    /// The operation itself has completed, with this result.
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

pub(super) struct Slot {
    pub(super) work: Work,
    generation: u32,
    pub(super) cancelled: bool,
    /// The ring's close has cancelled it, and not its owner.
    pub(super) is_cancel_news: bool,
    pub(super) missed_cancels: u8,
    /// The operation got EAGAIN. The entry in flight is a poll, after which the operation is tried again.
    pub(super) polling: bool,
    pub(super) fence: Fence,
}

impl Slot {
    /// Returns whether the entry that is about to be submitted needs a fence, and if so expects that to complete.
    #[inline]
    pub(super) fn raise_fence(&mut self) -> bool {
        let is_needed = !self.polling && matches!(&self.work, Work::Once(operation) if operation.needs_fence());
        if is_needed {
            self.fence = Fence::Pending;
        }
        is_needed
    }
}

#[derive(Default)]
pub(super) struct Table {
    slots: Slab<Slot>,
    last_generation: u32,
    /// How many operations end without help from a peer.
    pub(super) brief: usize,
}

impl Table {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn insert(&mut self, work: Work) -> (OpId, &mut Slot) {
        let generation = self.last_generation.checked_add(1).unwrap_or(1);
        self.last_generation = generation;
        self.brief += usize::from(work.is_brief());
        let vacant = self.slots.vacant_entry();
        assert!((vacant.key() as u64) < CANCEL, "fewer than 2^30 operations are in flight");
        let slot = Slot {
            work,
            generation,
            cancelled: false,
            is_cancel_news: false,
            missed_cancels: 0,
            polling: false,
            fence: Fence::None,
        };
        (OpId::new(generation, vacant.key()), vacant.insert(slot))
    }

    #[inline]
    pub(super) fn get(&mut self, id: OpId) -> Option<&mut Slot> {
        self.slots.get_mut(id.index()).filter(|slot| slot.generation == id.generation())
    }

    /// Only for an operation whose final completion has been reaped.
    #[inline]
    pub(super) fn remove(&mut self, id: OpId) -> Work {
        let work = self.slots.remove(id.index()).work;
        self.brief -= usize::from(work.is_brief());
        work
    }

    pub(super) fn ids(&self) -> Vec<OpId> {
        self.slots.iter().map(|(index, slot)| OpId::new(slot.generation, index)).collect()
    }
}
