//! What std lacks and the layers above need, other than system calls: searches, random numbers, a counter that
//! other threads can read, and an owned borrow.

use std::cell::{Cell, RefCell, RefMut};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The position of the first `needle`, found with the C library's vector code.
#[inline]
pub(crate) fn find_byte(needle: u8, bytes: &[u8]) -> Option<usize> {
    if bytes.is_empty() {
        return None;
    }
    // SAFETY: the pointer and the length describe `bytes`.
    let found = unsafe { libc::memchr(bytes.as_ptr().cast(), needle.into(), bytes.len()) };
    (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
}

/// The position of the first `needle`, which is not empty, in linear time.
#[inline]
pub(crate) fn find_bytes(needle: &[u8], bytes: &[u8]) -> Option<usize> {
    if let &[byte] = needle {
        return find_byte(byte, bytes);
    }
    if bytes.len() < needle.len() {
        return None;
    }
    // SAFETY: the pointers and the lengths describe `bytes` and `needle`.
    let found = unsafe { libc::memmem(bytes.as_ptr().cast(), bytes.len(), needle.as_ptr().cast(), needle.len()) };
    (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
}

/// Cheap, repeatable pseudo-random numbers, by SplitMix64. Not for secrets.
#[derive(Debug)]
pub(crate) struct Random(Cell<u64>);

impl Random {
    pub(crate) fn new(seed: u64) -> Random {
        Random(Cell::new(seed))
    }

    pub(crate) fn next(&self) -> u64 {
        self.0.update(|state| state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mix = |bits: u64, shift: u32, factor: u64| (bits ^ (bits >> shift)).wrapping_mul(factor);
        mix(mix(mix(self.0.get(), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
    }
}

/// A number that one thread changes and any thread reads. With one writer, it takes only plain loads and stores.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn add(&self, count: usize) {
        self.0.store(self.get() + count as u64, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn subtract(&self, count: usize) {
        self.0.store(self.get() - count as u64, Relaxed);
    }
}

/// A `RefMut` to a `T` inside an `Owner`, with no lifetime: it keeps the owner alive.
pub(crate) struct OwnedRefMut<Owner: ?Sized, T: ?Sized> {
    value: NonNull<T>,
    /// Keeps the cell marked as borrowed. It points into `_owner`, and so is declared, and dropped, first.
    _borrow: RefMut<'static, [(); 0]>,
    _owner: Rc<Owner>,
    _invariant: PhantomData<*mut T>,
}

impl<Owner: ?Sized, T: ?Sized> OwnedRefMut<Owner, T> {
    /// Panics if the cell is borrowed.
    pub(crate) fn new(owner: Rc<Owner>, cell_of: fn(&Owner) -> &RefCell<T>) -> OwnedRefMut<Owner, T> {
        let (mut value, borrow) = RefMut::map_split(cell_of(&owner).borrow_mut(), |value| (value, &mut []));
        let pointer = NonNull::from(&mut *value);
        drop(value);
        // SAFETY: only the lifetime changes. `cell_of` promises the cell for as long as its owner is shared, and the
        // `Rc` keeps the owner shared and in place until after this borrow is dropped.
        let borrow = unsafe { std::mem::transmute::<RefMut<'_, [(); 0]>, RefMut<'static, [(); 0]>>(borrow) };
        OwnedRefMut { value: pointer, _borrow: borrow, _owner: owner, _invariant: PhantomData }
    }
}

impl<Owner: ?Sized, T: ?Sized> Deref for OwnedRefMut<Owner, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the cell is alive, and marked as mutably borrowed by us.
        unsafe { self.value.as_ref() }
    }
}

impl<Owner: ?Sized, T: ?Sized> DerefMut for OwnedRefMut<Owner, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the cell is alive, and marked as mutably borrowed by us.
        unsafe { self.value.as_mut() }
    }
}
