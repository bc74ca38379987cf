//! The table of operations that the kernel has not finished with.

use super::operation::Work;
use slab::Slab;
use std::num::NonZeroU64;

/// Marks the `user_data` of an operation's fence. Slot numbers stay below it.
pub(super) const FENCE: u64 = 1 << 31;

/// Names one operation. The generation keeps a late cancel from hitting the slot's next user.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct OpId(NonZeroU64);

impl OpId {
    /// Zero belongs to entries whose completion nobody needs.
    #[inline]
    pub(super) fn from_user_data(user_data: u64) -> Option<OpId> {
        NonZeroU64::new(user_data).map(OpId)
    }

    #[inline]
    pub(super) fn user_data(self) -> u64 {
        self.0.get()
    }

    #[inline]
    fn index(self) -> usize {
        (self.0.get() % FENCE) as usize
    }

    #[inline]
    fn generation(self) -> u32 {
        (self.0.get() >> 32) as u32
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

pub(super) struct Slot {
    pub(super) work: Work,
    generation: u32,
    pub(super) cancelled: bool,
    /// The operation got EAGAIN. The entry in flight is a poll, after which the operation is tried again.
    pub(super) polling: bool,
    pub(super) fence: Fence,
    /// The entry in flight does nothing, and stands for this error.
    #[cfg(feature = "testing")]
    pub(super) injected: Option<i32>,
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
        let index = vacant.key() as u64;
        assert!(index < FENCE, "fewer than 2^31 operations are in flight");
        let id = OpId::from_user_data((u64::from(generation) << 32) + index);
        (
            id.expect("generations start at 1"),
            vacant.insert(Slot {
                work,
                generation,
                cancelled: false,
                polling: false,
                fence: Fence::None,
                #[cfg(feature = "testing")]
                injected: None,
            }),
        )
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

    pub(super) fn mark_all_cancelled(&mut self) {
        self.slots.iter_mut().for_each(|(_, slot)| slot.cancelled = true);
    }
}
