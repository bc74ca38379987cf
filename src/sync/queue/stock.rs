//! A queue's items, in one of the three orders.

use crate::sync::fifo::Fifo;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Smallest first, and among equals the first to arrive.
type Heap<T> = BinaryHeap<Reverse<(T, u64)>>;

pub(super) enum Stock<T> {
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

impl<T> Stock<T> {
    pub(super) fn priority() -> Stock<T>
    where
        T: Ord,
    {
        Stock::Priority {
            heap: Heap::new(),
            arrivals: 0,
            push: |heap, item, arrival| heap.push(Reverse((item, arrival))),
            pop: |heap| heap.pop().map(|Reverse((item, _))| item),
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Stock::Fifo(items) => items.len(),
            Stock::Lifo(items) => items.len(),
            Stock::Priority { heap, .. } => heap.len(),
        }
    }

    pub(super) fn push(&mut self, item: T) {
        match self {
            Stock::Fifo(items) => items.push(item),
            Stock::Lifo(items) => items.push(item),
            Stock::Priority { heap, arrivals, push, .. } => {
                *arrivals += 1;
                push(heap, item, *arrivals);
            }
        }
    }

    /// The next item. Where that is the oldest, the `owed` oldest stay for getters who came earlier.
    pub(super) fn pop(&mut self, owed: usize) -> Option<T> {
        match self {
            Stock::Fifo(items) if owed == 0 => items.pop(),
            Stock::Fifo(items) => items.after(owed).pop_front(),
            Stock::Lifo(items) => items.pop(),
            Stock::Priority { heap, pop, .. } => pop(heap),
        }
    }
}
