//! Giving back the memory that a burst left in a collection.
//!
//! A collection keeps enough that ordinary traffic never allocates. One that has shrunk has to take in half of that
//! again before it grows, so the cost for each item stays constant.

use slab::Slab;
use std::collections::{BinaryHeap, VecDeque};

const KEPT_BYTES: usize = 64 * 1024;
const LEAST_KEPT_ITEMS: usize = 4;

/// How many items a collection keeps room for.
#[inline]
pub(crate) const fn kept<T>() -> usize {
    match KEPT_BYTES.checked_div(size_of::<T>()) {
        None => usize::MAX,
        Some(count @ LEAST_KEPT_ITEMS..) => count,
        Some(_) => LEAST_KEPT_ITEMS,
    }
}

pub(crate) trait Surplus {
    /// Frees what a burst has left, once that is over. Call it with each removal, and for a slab after it.
    fn release_surplus(&mut self);
}

#[cold]
#[inline(never)]
fn rarely(work: impl FnOnce()) {
    work();
}

#[inline]
fn has_surplus<T>(capacity: usize, len: usize) -> bool {
    capacity > kept::<T>() && len <= kept::<T>() / 2
}

impl<T> Surplus for Vec<T> {
    #[inline]
    fn release_surplus(&mut self) {
        if has_surplus::<T>(self.capacity(), self.len()) {
            rarely(|| self.shrink_to(kept::<T>()));
        }
    }
}

impl<T> Surplus for VecDeque<T> {
    #[inline]
    fn release_surplus(&mut self) {
        if has_surplus::<T>(self.capacity(), self.len()) {
            rarely(|| self.shrink_to(kept::<T>()));
        }
    }
}

impl<T> Surplus for BinaryHeap<T> {
    #[inline]
    fn release_surplus(&mut self) {
        if has_surplus::<T>(self.capacity(), self.len()) {
            rarely(|| self.shrink_to(kept::<T>()));
        }
    }
}

/// Its items cannot move, so it has to be empty.
impl<T> Surplus for Slab<T> {
    #[inline]
    fn release_surplus(&mut self) {
        if self.is_empty() && self.capacity() > kept::<T>() {
            *self = Slab::new();
        }
    }
}
