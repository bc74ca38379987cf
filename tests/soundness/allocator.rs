//! An allocator that counts, and that can hold freed blocks back, filled with a pattern. Sanitizers do not see the
//! kernel's writes; a changed pattern does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

const POISON: u8 = 0xa5;

/// A freed block, in a list that the system's allocator holds.
struct Held {
    block: *mut u8,
    layout: Layout,
    next: *mut Held,
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static BYTES: Cell<isize> = const { Cell::new(0) };
    /// The head of the list, while this thread holds blocks back.
    static QUARANTINE: Cell<Option<*mut Held>> = const { Cell::new(None) };
}

struct Watchful;

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

// SAFETY: every block comes from the system's allocator and goes back to it, at once or from `poisoned`.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size().cast_signed());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size().cast_signed());
        // SAFETY: the caller has given the block up, and the list's entry is allocated for its type.
        unsafe {
            let Some(next) = QUARANTINE.get() else { return System.dealloc(block, layout) };
            block.write_bytes(POISON, layout.size());
            let held = System.alloc(Layout::new::<Held>()).cast::<Held>();
            held.write(Held { block, layout, next });
            QUARANTINE.set(Some(held));
        }
    }
}

/// How often this thread has allocated.
pub fn allocations() -> u64 {
    ALLOCATIONS.get()
}

/// What this thread has allocated, less what it has freed.
pub fn bytes_held() -> isize {
    BYTES.get()
}

/// Runs `test`, and returns how many of the blocks that this thread freed meanwhile were then written to.
pub fn poisoned(test: impl FnOnce()) -> usize {
    QUARANTINE.set(Some(ptr::null_mut()));
    test();
    let (mut next, mut spoiled) = (QUARANTINE.take().unwrap(), 0);
    while !next.is_null() {
        // SAFETY: the entry and its block were made by `dealloc`, and are freed only here.
        unsafe {
            let Held { block, layout, next: after } = next.read();
            spoiled += usize::from(std::slice::from_raw_parts(block, layout.size()) != vec![POISON; layout.size()]);
            System.dealloc(block, layout);
            System.dealloc(std::mem::replace(&mut next, after).cast(), Layout::new::<Held>());
        }
    }
    spoiled
}

#[test]
fn the_allocator_notices_a_write_to_a_freed_block() {
    let spoiled = poisoned(|| {
        let block = Box::into_raw(Box::new(0u8));
        // SAFETY: through this allocator's own door, which keeps the block mapped and unused until the test ends.
        unsafe {
            ALLOCATOR.dealloc(block, Layout::new::<u8>());
            block.write_volatile(1);
        }
    });
    assert_eq!(spoiled, 1);
}
