//! Memory that is registered with the kernel, which then need not pin its pages for each transfer.
//!
//! A transfer that names a slot goes to the pages that were there at the registration. So the memory is kept here for as
//! long as its slot is filled, and no other can come to have its addresses.

use crate::buf::PoolBlocks;
use io_uring::Submitter;
use slab::Slab;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

/// The most that the kernel takes for one slot.
pub(crate) const MOST_PER_SLOT: usize = 1 << 30;
const SLOTS: usize = 1024;

#[derive(Default)]
pub(super) struct RegisteredMemory {
    /// The kernel's table is made for the first use.
    has_table: bool,
    slots: Slab<Arc<PoolBlocks>>,
}

impl RegisteredMemory {
    /// Returns the slot that `addresses` of `blocks` now have, unless there is none or too little memory may be locked.
    pub(super) fn add(
        &mut self,
        kernel: &Submitter<'_>,
        blocks: &Arc<PoolBlocks>,
        addresses: Range<usize>,
    ) -> Option<u16> {
        assert!(blocks.addresses().start <= addresses.start && addresses.end <= blocks.addresses().end);
        self.has_table = self.has_table || kernel.register_buffers_sparse(SLOTS as u32).is_ok();
        let slot = Some(self.slots.vacant_key()).filter(|&slot| self.has_table && slot < SLOTS)?;
        let memory =
            libc::iovec { iov_base: ptr::with_exposed_provenance_mut(addresses.start), iov_len: addresses.len() };
        // SAFETY: the memory is of `blocks`, which is kept until the slot has been emptied.
        unsafe { kernel.register_buffers_update(slot as u32, &[memory], None) }.ok()?;
        Some(self.slots.insert(blocks.clone()) as u16)
    }

    /// Empties a slot. If the kernel will not, as in a forked child, the memory stays.
    pub(super) fn remove(&mut self, kernel: &Submitter<'_>, slot: u16) {
        let nothing = libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 };
        // SAFETY: it names no memory.
        if unsafe { kernel.register_buffers_update(slot.into(), &[nothing], None) }.is_ok() {
            self.slots.try_remove(slot.into());
        }
    }

    /// For a ring that is about to be closed. The kernel would count the memory as locked for a while after that.
    pub(super) fn clear(&mut self, kernel: &Submitter<'_>) {
        if self.has_table && kernel.unregister_buffers().is_ok() {
            *self = RegisteredMemory::default();
        }
    }
}
