//! Page-aligned blocks from the global allocator.
//!
//! A general allocator puts a header before each block, so that one aligned page costs it two. Once there are many
//! small blocks, they are therefore cut from slabs, which all threads share. A slab is freed when its last block is.
//! The blocks of a `BufferPool` are cut from one allocation too, and go back to their pool.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) const PAGE: usize = 4096;
const SLAB_PAGES: usize = u64::BITS as usize;
/// For a larger block, the allocator's extra page matters little.
const MOST_PAGES_FROM_A_SLAB: usize = 16;
/// This many blocks waste less than one slab would, and a memory checker sees each of them freed.
const FEW_BLOCKS: usize = 32;

/// How many blocks are allocations of their own.
static SEPARATE_BLOCKS: AtomicUsize = AtomicUsize::new(0);
/// For each block size in pages: the addresses of the slabs that have free blocks, with a bit for each of those.
static FREE_BLOCKS: [Mutex<BTreeMap<usize, u64>>; MOST_PAGES_FROM_A_SLAB] =
    [const { Mutex::new(BTreeMap::new()) }; MOST_PAGES_FROM_A_SLAB];

/// Owns `capacity` uninitialised bytes that start on a page boundary.
pub(super) struct Pages {
    start: NonNull<u8>,
    capacity: usize,
    origin: Origin,
}

/// Where a block goes back to.
enum Origin {
    /// It has no capacity.
    Nowhere,
    Allocator,
    Slab {
        index: u8,
    },
    Pool(Arc<PoolBlocks>),
}

// SAFETY: it owns its bytes alone, as a vector does, and any thread may free them.
unsafe impl Send for Pages {}
// SAFETY: a shared reference gives only the address and the capacity.
unsafe impl Sync for Pages {}

impl Pages {
    /// `None` if there is not enough memory.
    pub(super) fn new(capacity: usize) -> Option<Pages> {
        let (start, origin) = match capacity.div_ceil(PAGE) {
            0 => (NonNull::new(ptr::without_provenance_mut(PAGE))?, Origin::Nowhere),
            pages @ ..=MOST_PAGES_FROM_A_SLAB if SEPARATE_BLOCKS.load(Relaxed) >= FEW_BLOCKS => take_from_slab(pages)?,
            _ => {
                // SAFETY: the layout is not empty.
                let start = NonNull::new(unsafe { alloc::alloc(Layout::from_size_align(capacity, PAGE).ok()?) })?;
                SEPARATE_BLOCKS.fetch_add(1, Relaxed);
                (start, Origin::Allocator)
            }
        };
        Some(Pages { start, capacity, origin })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        match self.origin {
            Origin::Nowhere => {}
            Origin::Pool(ref pool) => {
                let offset = self.start().addr() - pool.memory.start().addr();
                (pool.give_back)(FreeBlock { pool: pool.clone(), offset });
            }
            Origin::Allocator => {
                SEPARATE_BLOCKS.fetch_sub(1, Relaxed);
                // SAFETY: the block came from the allocator, with this layout.
                unsafe { alloc::dealloc(self.start(), layout(self.capacity)) }
            }
            // SAFETY: the block came from `take_from_slab`, for this many pages.
            Origin::Slab { index } => unsafe { return_to_slab(self.start(), index, self.capacity.div_ceil(PAGE)) },
        }
    }
}

/// The memory of a pool's blocks, which is freed once the last of them and the last registration have gone.
pub(crate) struct PoolBlocks {
    memory: Pages,
    block_len: usize,
    /// Gets each block that has been dropped, on whichever thread that was.
    give_back: Box<dyn Fn(FreeBlock) + Send + Sync>,
}

// A panic cannot leave it half changed, as nothing changes it. Without these, `AlignedBuf` would lose the traits.
impl UnwindSafe for PoolBlocks {}
impl RefUnwindSafe for PoolBlocks {}

impl PoolBlocks {
    /// Makes `count` blocks of `len` bytes, each on a page boundary, and gives them all to `give_back`. `None` if there is
    /// not enough memory.
    pub(crate) fn new(
        count: usize,
        len: usize,
        give_back: impl Fn(FreeBlock) + Send + Sync + 'static,
    ) -> Option<Arc<PoolBlocks>> {
        let stride = len.checked_next_multiple_of(PAGE)?;
        let memory = Pages::new(stride.checked_mul(count)?)?;
        let pool = Arc::new(PoolBlocks { memory, block_len: len, give_back: Box::new(give_back) });
        (0..count).for_each(|index| (pool.give_back)(FreeBlock { pool: pool.clone(), offset: index * stride }));
        Some(pool)
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        let start = self.memory.start().expose_provenance();
        start..start + self.memory.capacity()
    }
}

/// The one claim to a block that is not in use.
pub(crate) struct FreeBlock {
    pool: Arc<PoolBlocks>,
    offset: usize,
}

impl From<FreeBlock> for Pages {
    fn from(FreeBlock { pool, offset }: FreeBlock) -> Pages {
        // SAFETY: every block lies within the pool's memory.
        let start = unsafe { pool.memory.start.add(offset) };
        Pages { start, capacity: pool.block_len, origin: Origin::Pool(pool) }
    }
}

pub(super) fn layout(capacity: usize) -> Layout {
    Layout::from_size_align(capacity, PAGE).expect("capacity overflow")
}

fn all_free(pages: usize) -> u64 {
    u64::MAX >> (SLAB_PAGES - SLAB_PAGES / pages)
}

fn take_from_slab(pages: usize) -> Option<(NonNull<u8>, Origin)> {
    let mut slabs = FREE_BLOCKS[pages - 1].lock().unwrap_or_else(PoisonError::into_inner);
    if slabs.is_empty() {
        // SAFETY: the layout is not empty.
        let slab = NonNull::new(unsafe { alloc::alloc(layout(SLAB_PAGES * PAGE)) })?;
        slabs.insert(slab.as_ptr().expose_provenance(), all_free(pages));
    }
    let mut slab = slabs.first_entry()?;
    let index = slab.get().trailing_zeros() as usize;
    let block = ptr::with_exposed_provenance_mut(slab.key() + index * pages * PAGE);
    *slab.get_mut() &= !(1 << index);
    if *slab.get() == 0 {
        slab.remove();
    }
    Some((NonNull::new(block)?, Origin::Slab { index: index as u8 }))
}

/// # Safety
///
/// The arguments must be those of one call of [`take_from_slab`], whose block is no longer used.
unsafe fn return_to_slab(block: *mut u8, index: u8, pages: usize) {
    let slab = block.wrapping_sub(usize::from(index) * pages * PAGE);
    let mut slabs = FREE_BLOCKS[pages - 1].lock().unwrap_or_else(PoisonError::into_inner);
    let free = slabs.entry(slab.addr()).or_default();
    *free |= 1 << index;
    // The last one stays, so that making and dropping one block does not allocate a slab each time.
    if *free == all_free(pages) && slabs.len() > 1 {
        slabs.remove(&slab.addr());
        // SAFETY: the slab came from the allocator with this layout, and none of its blocks is in use.
        unsafe { alloc::dealloc(slab, layout(SLAB_PAGES * PAGE)) };
    }
}
