//! A queue's items, in one of the three orders.

use crate::sync::fifo::Fifo;
use crate::sys::surplus::Surplus;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Smallest first, and among equals the first to arrive.
type Heap<T> = BinaryHeap<Reverse<(T, u64)>>;

pub(super) enum Items<T> {
    Fifo(Fifo<T>),
    Lifo(Vec<T>),
    /// The functions carry `T: Ord`, so that the other orders need no such bound.
    Priority {
        heap: Heap<T>,
        arrivals: u64,
        push: fn(&mut Heap<T>, T, u64),
        pop: fn(&mut Heap<T>) -> Option<T>,
    },
}

impl<T> Items<T> {
    pub(super) fn priority() -> Items<T>
    where
        T: Ord,
    {
        Items::Priority {
            heap: Heap::new(),
            arrivals: 0,
            push: |heap, item, arrival| heap.push(Reverse((item, arrival))),
            pop: |heap| heap.pop().map(|Reverse((item, _))| item),
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Items::Fifo(items) => items.len(),
            Items::Lifo(items) => items.len(),
            Items::Priority { heap, .. } => heap.len(),
        }
    }

    pub(super) fn push(&mut self, item: T) {
        match self {
            Items::Fifo(items) => items.push(item),
            Items::Lifo(items) => items.push(item),
            Items::Priority { heap, arrivals, push, .. } => {
                *arrivals += 1;
                push(heap, item, *arrivals);
            }
        }
    }

    /// The next item. Where that is the oldest, the `owed` oldest stay for getters who came earlier.
    pub(super) fn pop(&mut self, owed: usize) -> Option<T> {
        match self {
            Items::Fifo(items) if owed == 0 => items.pop(),
            Items::Fifo(items) => items.pop_after(owed),
            Items::Lifo(items) => {
                items.release_surplus();
                items.pop()
            }
            Items::Priority { heap, pop, .. } => {
                heap.release_surplus();
                pop(heap)
            }
        }
    }
}
