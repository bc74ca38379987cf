//! Memory for the kernel to fill: page-aligned blocks, and what they have in common with a vector.
//!
//! A general allocator puts a header before each block, so that one aligned page costs it two. Small blocks are
//! therefore cut from slabs, which all threads share, and a slab is freed when its last block is.

use std::alloc::{self, GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::{Mutex, PoisonError};

/// Initialised bytes, followed by spare room that a read can append to.
///
/// # Safety
///
/// `spare` must give the memory that follows the bytes, which stays where it is when `self` moves.
pub unsafe trait Room: DerefMut<Target = [u8]> + 'static {
    #[doc(hidden)]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>];

    /// # Safety
    ///
    /// The first `count` spare bytes must have been written.
    #[doc(hidden)]
    unsafe fn assume_filled(&mut self, count: usize);

    /// Panics if `bytes` do not fit.
    #[doc(hidden)]
    #[inline]
    fn push_slice(&mut self, bytes: &[u8]) {
        let room = &mut self.spare()[..bytes.len()];
        // SAFETY: the room is that long, and cannot overlap a shared borrow.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), room.as_mut_ptr().cast(), bytes.len());
            self.assume_filled(bytes.len());
        }
    }
}

// SAFETY: the spare capacity follows the bytes, on the heap.
unsafe impl Room for Vec<u8> {
    #[inline]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        self.spare_capacity_mut()
    }

    #[inline]
    unsafe fn assume_filled(&mut self, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.set_len(self.len() + count) };
    }
}

pub(crate) const PAGE: usize = 4096;
const SLAB_PAGES: usize = u64::BITS as usize;
const SLAB: Layout = match Layout::from_size_align(SLAB_PAGES * PAGE, PAGE) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};
/// Larger blocks come from the allocator, whose extra page then matters little.
const MOST_PAGES_FROM_A_SLAB: usize = 16;

/// For each block size in pages: the addresses of the slabs that have free blocks, with a bit for each of those.
static FREE_BLOCKS: [Mutex<BTreeMap<usize, u64>>; MOST_PAGES_FROM_A_SLAB] =
    [const { Mutex::new(BTreeMap::new()) }; MOST_PAGES_FROM_A_SLAB];

fn all_free(pages: usize) -> u64 {
    u64::MAX >> (SLAB_PAGES - SLAB_PAGES / pages)
}

/// Returns a block, and its index in its slab.
fn take_block(pages: usize) -> Option<(NonNull<u8>, u8)> {
    let mut slabs = FREE_BLOCKS[pages - 1].lock().unwrap_or_else(PoisonError::into_inner);
    if slabs.is_empty() {
        // SAFETY: the layout is not empty.
        let slab = NonNull::new(unsafe { System.alloc(SLAB) })?;
        slabs.insert(slab.as_ptr().expose_provenance(), all_free(pages));
    }
    let mut slab = slabs.first_entry()?;
    let index = slab.get().trailing_zeros() as usize;
    let block = ptr::with_exposed_provenance_mut(slab.key() + index * pages * PAGE);
    *slab.get_mut() &= !(1 << index);
    if *slab.get() == 0 {
        slab.remove();
    }
    Some((NonNull::new(block)?, index as u8))
}

/// # Safety
///
/// The arguments must be those of one call of [`take_block`], whose block is no longer used.
unsafe fn free_block(block: NonNull<u8>, index: u8, pages: usize) {
    let slab = block.as_ptr().wrapping_sub(usize::from(index) * pages * PAGE);
    let mut slabs = FREE_BLOCKS[pages - 1].lock().unwrap_or_else(PoisonError::into_inner);
    let free = slabs.entry(slab.addr()).or_default();
    *free |= 1 << index;
    // The last one stays, so that making and dropping one buffer does not allocate a slab each time.
    if *free == all_free(pages) && slabs.len() > 1 {
        slabs.remove(&slab.addr());
        // SAFETY: the slab came from `System` with this layout, and none of its blocks is in use.
        unsafe { System.dealloc(slab, SLAB) };
    }
}

/// As a `Vec<u8>` that starts on a page boundary and cannot grow. Public only in name, as this module is private.
#[derive(Debug)]
pub struct Pages {
    /// Owns `capacity` bytes, of which `len` are initialised.
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    index_in_slab: u8,
}

// SAFETY: it owns its bytes alone, as a vector does, and any thread may free them.
unsafe impl Send for Pages {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Pages {}

impl Pages {
    /// `None` if there is not enough memory.
    pub(crate) fn try_with_capacity(capacity: usize) -> Option<Pages> {
        let (start, index_in_slab) = match capacity.div_ceil(PAGE) {
            0 => (NonNull::new(ptr::without_provenance_mut(PAGE))?, 0),
            pages @ ..=MOST_PAGES_FROM_A_SLAB => take_block(pages)?,
            // SAFETY: the layout is not empty.
            _ => (NonNull::new(unsafe { alloc::alloc(Layout::from_size_align(capacity, PAGE).ok()?) })?, 0),
        };
        Some(Pages { start, len: 0, capacity, index_in_slab })
    }

    /// Fails as `Vec::with_capacity` does.
    pub(crate) fn with_capacity(capacity: usize) -> Pages {
        Pages::try_with_capacity(capacity).unwrap_or_else(|| alloc::handle_alloc_error(Pages::layout(capacity)))
    }

    fn layout(capacity: usize) -> Layout {
        Layout::from_size_align(capacity, PAGE).expect("capacity overflow")
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Cuts it to `len` bytes, or pads it with zeroes. Panics past the capacity.
    #[inline]
    pub(crate) fn resize(&mut self, len: usize) {
        let added = len.saturating_sub(self.len);
        self.spare()[..added].fill(MaybeUninit::new(0));
        self.len = len;
    }
}

// SAFETY: the rest of the block follows the bytes, and the block never moves.
unsafe impl Room for Pages {
    #[inline]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the invariant on the fields.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr().add(self.len).cast(), self.capacity - self.len) }
    }

    #[inline]
    unsafe fn assume_filled(&mut self, count: usize) {
        self.len += count;
    }
}

impl Deref for Pages {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the invariant on the fields.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Pages {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the invariant on the fields.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        match self.capacity.div_ceil(PAGE) {
            0 => {}
            // SAFETY: a block of this size came from `take_block`.
            pages @ ..=MOST_PAGES_FROM_A_SLAB => unsafe { free_block(self.start, self.index_in_slab, pages) },
            // SAFETY: a block of this size came from the allocator, with this layout.
            _ => unsafe { alloc::dealloc(self.start.as_ptr(), Pages::layout(self.capacity)) },
        }
    }
}
