//! Memory for task cells. While a loop runs, small blocks are kept for the next task, which costs a fraction of what
//! the allocator does once its own small cache is full.
//!
//! 1. All the blocks of a class have one layout, so any of them fits.
//! 2. A kept block is reachable only from its list, whose link is its first word.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

/// Class `n` has blocks of `n` words. The sizes are exact, so that an idle task costs no more for this.
const WORD: usize = size_of::<usize>();
const CLASSES: usize = 65;
/// The most that the lists hold between them.
const MAX_KEPT_BYTES: usize = 512 * 1024;
/// In debug builds a kept block is filled with this, and checked when it is taken, as sanitizers cannot see it.
const POISON: u8 = 0xdd;

type Link = Option<NonNull<u8>>;

/// Has no destructor: [`stop_keeping`] empties it whenever a loop stops running.
struct Kept {
    lists: [Cell<Link>; CLASSES],
    bytes: Cell<usize>,
    /// Zero while no loop runs.
    max_bytes: Cell<usize>,
}

thread_local! {
    static KEPT: Kept = const { Kept { lists: [const { Cell::new(None) }; CLASSES], bytes: Cell::new(0), max_bytes: Cell::new(0) } };
}

/// The class of blocks that have exactly this layout.
#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    Some(layout.size() / WORD)
        .filter(|class| layout.align() == WORD && layout.size().is_multiple_of(WORD) && (1..CLASSES).contains(class))
}

#[inline]
fn pop(kept: &Kept, class: usize) -> Link {
    let block = kept.lists[class].get()?;
    // SAFETY: rule 2: `free` wrote the link, and in debug builds the rest of the block.
    unsafe {
        kept.lists[class].set(block.cast::<Link>().read());
        let rest = || std::slice::from_raw_parts(block.add(WORD).as_ptr(), (class - 1) * WORD);
        debug_assert!(rest().iter().all(|&byte| byte == POISON), "a freed task was written to");
    }
    kept.bytes.set(kept.bytes.get() - class * WORD);
    Some(block)
}

/// Room for a `T`, which must not be zero-sized.
#[inline]
pub(in crate::io_loop) fn allocate<T>() -> NonNull<T> {
    const { assert!(size_of::<T>() > 0) };
    let layout = Layout::new::<T>();
    let kept = class_of(layout).and_then(|class| KEPT.with(|kept| pop(kept, class)));
    // SAFETY: the size is not zero.
    kept.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }))
        .unwrap_or_else(|| alloc::handle_alloc_error(layout))
        .cast()
}

/// # Safety
///
/// `block` must come from [`allocate`] for the same `T`, and must not be used again.
#[inline]
pub(in crate::io_loop) unsafe fn free<T>(block: NonNull<T>) {
    let (layout, block) = (Layout::new::<T>(), block.cast::<u8>());
    KEPT.with(|kept| match class_of(layout).filter(|_| kept.bytes.get() < kept.max_bytes.get()) {
        // SAFETY: the block is ours, and is at least a word long and aligned to one.
        Some(class) => unsafe {
            if cfg!(debug_assertions) {
                block.write_bytes(POISON, layout.size());
            }
            block.cast::<Link>().write(kept.lists[class].replace(Some(block)));
            kept.bytes.set(kept.bytes.get() + layout.size());
        },
        // SAFETY: rule 1: this is the layout that it was allocated with.
        None => unsafe { alloc::dealloc(block.as_ptr(), layout) },
    });
}

pub(in crate::io_loop) fn start_keeping() {
    KEPT.with(|kept| kept.max_bytes.set(MAX_KEPT_BYTES));
}

/// Frees the blocks that this thread has kept.
pub(in crate::io_loop) fn stop_keeping() {
    KEPT.with(|kept| {
        kept.max_bytes.set(0);
        for class in (1..CLASSES).take_while(|_| kept.bytes.get() > 0) {
            while let Some(block) = pop(kept, class) {
                // SAFETY: rule 1: this is the layout that it was allocated with, which is a valid one.
                unsafe { alloc::dealloc(block.as_ptr(), Layout::from_size_align_unchecked(class * WORD, WORD)) };
            }
        }
    });
}
