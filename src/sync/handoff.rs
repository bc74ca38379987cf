//! Items that arrive one by one, handed to any number of waiting tasks in order.
//!
//! An item is set aside for the oldest waiter, but stays here until it is taken. If that waiter is dropped
//! first, its claim moves on to the next one, so neither items nor wakes are lost, and the items keep their order.

use super::fifo::Fifo;
use super::wait_queue::{WaitQueue, WaitSlot};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::Waker;

pub(crate) struct Handoff<T> {
    items: RefCell<Fifo<T>>,
    queue: WaitQueue,
}

impl<T> Default for Handoff<T> {
    fn default() -> Handoff<T> {
        Handoff { items: RefCell::default(), queue: WaitQueue::default() }
    }
}

impl<T> Handoff<T> {
    pub(crate) fn supply(&self) -> usize {
        self.items.borrow().len()
    }

    /// Whether anyone waits who has not been served.
    pub(crate) fn has_waiters(&self) -> bool {
        self.queue.waiting() > 0
    }

    /// Takes all the items that are not set aside for a waiter.
    pub(crate) fn take_unclaimed(&self) -> VecDeque<T> {
        std::mem::take(self.items.borrow_mut().after(self.queue.set_aside()))
    }

    /// Adds an item. Returns the waker of the waiter who got it, for the caller to wake when all is in order.
    #[must_use]
    pub(crate) fn put(&self, item: T) -> Option<Waker> {
        self.items.borrow_mut().push(item);
        self.queue.choose(self.supply())
    }

    /// A claim on one item. It joins the wait queue at its first [`Ticket::wait`].
    pub(crate) fn ticket(&self) -> Ticket<'_, T> {
        Ticket { handoff: self, slot: WaitSlot::default() }
    }
}

pub(crate) struct Ticket<'a, T> {
    handoff: &'a Handoff<T>,
    slot: WaitSlot,
}

impl<T> Ticket<'_, T> {
    /// Whether [`take`](Self::take) would give an item.
    pub(crate) fn is_served(&self) -> bool {
        let queue = &self.handoff.queue;
        if self.slot.has_joined() { queue.is_woken(&self.slot) } else { queue.unclaimed(self.handoff.supply()) > 0 }
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        let Handoff { items, queue } = self.handoff;
        if !self.is_served() {
            None
        } else if queue.leave(&mut self.slot) > 0 {
            items.borrow_mut().pop()
        } else {
            items.borrow_mut().pop_after(queue.set_aside())
        }
    }

    /// Joins the wait queue, or keeps its place with a new waker. Only for a ticket that is not served.
    pub(crate) fn wait(&mut self, waker: &Waker) {
        self.handoff.queue.enqueue(&mut self.slot, 1, waker);
    }
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        if self.handoff.queue.leave(&mut self.slot) > 0 {
            self.handoff.queue.serve(|| self.handoff.supply());
        }
    }
}
