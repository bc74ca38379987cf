//! Heap buffers kept for reuse on this thread, so that steady traffic allocates nothing and idle streams hold nothing.

use std::cell::RefCell;

const SMALLEST: usize = 128;
const LARGEST: usize = 256 * 1024;
const CLASSES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;
/// The most that each size class keeps.
const CLASS_BYTES: usize = 2 << 20;

struct Cache {
    /// One stack for each power of two.
    classes: [Vec<Vec<u8>>; CLASSES],
    /// The loops alive on this thread. With none, nothing is kept.
    users: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> =
        const { RefCell::new(Cache { classes: [const { Vec::new() }; CLASSES], users: 0 }) };
}

#[inline]
fn class_of(capacity: usize) -> usize {
    (capacity / SMALLEST).ilog2() as usize
}

/// An empty vector with room for at least `len` bytes.
#[inline]
pub(crate) fn take(len: usize) -> Vec<u8> {
    if len > LARGEST {
        return Vec::with_capacity(len);
    }
    let capacity = len.max(SMALLEST).next_power_of_two();
    let kept = CACHE.try_with(|cache| cache.borrow_mut().classes[class_of(capacity)].pop());
    kept.ok().flatten().unwrap_or_else(|| Vec::with_capacity(capacity))
}

/// A vector with room for `len` more bytes, padded so that the first will lie `offset` past a multiple of `alignment`,
/// which is a power of two.
#[inline]
pub(crate) fn take_aligned(len: usize, alignment: usize, offset: usize) -> Vec<u8> {
    let mut vec = take(len.saturating_add(alignment));
    vec.resize(offset.wrapping_sub(vec.as_ptr().addr()) % alignment, 0);
    vec
}

/// Keeps `vec` for a later [`take`], or frees it.
#[inline]
pub(crate) fn give(mut vec: Vec<u8>) {
    let capacity = vec.capacity();
    if capacity.is_power_of_two() && (SMALLEST..=LARGEST).contains(&capacity) {
        vec.clear();
        _ = CACHE.try_with(|cache| {
            let Cache { classes, users } = &mut *cache.borrow_mut();
            let class = &mut classes[class_of(capacity)];
            if *users > 0 && class.len() * capacity < CLASS_BYTES {
                class.push(vec);
            }
        });
    }
}

/// Buffers are kept on this thread while one of these lives.
pub(crate) struct Keeper(());

impl Keeper {
    pub(crate) fn new() -> Keeper {
        _ = CACHE.try_with(|cache| cache.borrow_mut().users += 1);
        Keeper(())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = CACHE.try_with(|cache| {
            let mut cache = cache.borrow_mut();
            cache.users -= 1;
            if cache.users == 0 {
                cache.classes = Default::default();
            }
        });
    }
}
