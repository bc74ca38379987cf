//! The kernel's end of the rings of provided buffers: it takes from the head what the pool adds at the tail.

use super::sqe::pointer;
use io_uring::types::BufRingEntry;
use std::ptr::NonNull;

struct Group {
    entries: NonNull<BufRingEntry>,
    mask: u16,
    head: u16,
}

#[derive(Default)]
pub(super) struct ProvidedBuffers {
    /// By their numbers, which are small.
    groups: Vec<Option<Group>>,
}

impl ProvidedBuffers {
    /// # Safety
    ///
    /// `entries` must be a ring of `count` entries, a power of two, that only this thread writes to, and that stays
    /// mapped while a receive on `group` is in flight.
    pub(super) unsafe fn register(&mut self, entries: NonNull<BufRingEntry>, count: u16, group: u16) {
        self.groups.resize_with(self.groups.len().max(usize::from(group) + 1), || None);
        self.groups[usize::from(group)] = Some(Group { entries, mask: count - 1, head: 0 });
    }

    /// The next buffer of `group`, with its id. It stays the next until it is taken.
    #[inline]
    pub(super) fn first(&self, group: u16) -> Option<(u16, libc::iovec)> {
        let Group { entries, mask, head } = self.groups.get(usize::from(group))?.as_ref()?;
        // SAFETY: a receive on the group is in flight, so the ring is mapped, and the index is masked into it.
        let (tail, entry) =
            unsafe { (*BufRingEntry::tail(entries.as_ptr()), entries.add((head & mask).into()).as_ref()) };
        (tail != *head)
            .then(|| (entry.bid(), libc::iovec { iov_base: pointer(entry.addr()), iov_len: entry.len() as _ }))
    }

    #[inline]
    pub(super) fn take_first(&mut self, group: u16) {
        if let Some(group) = &mut self.groups[usize::from(group)] {
            group.head = group.head.wrapping_add(1);
        }
    }
}
