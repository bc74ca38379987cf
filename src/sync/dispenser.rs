//! Items that arrive one by one, handed to any number of waiting tasks in order.
//!
//! An item is set aside for the oldest waiter, but stays in the stock until it is taken. If that waiter is dropped
//! first, its claim moves on to the next one, so neither items nor wakes are lost, and the items keep their order.

use super::fifo::Fifo;
use super::line::{Line, Place};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::Waker;

pub(crate) struct Dispenser<T> {
    stock: RefCell<Fifo<T>>,
    line: Line,
}

impl<T> Default for Dispenser<T> {
    fn default() -> Dispenser<T> {
        Dispenser { stock: RefCell::default(), line: Line::default() }
    }
}

impl<T> Dispenser<T> {
    fn supply(&self) -> usize {
        self.stock.borrow().len()
    }

    /// Whether anyone waits who has not been served.
    pub(crate) fn has_waiters(&self) -> bool {
        self.line.waiting() > 0
    }

    /// Takes all the items that are not set aside for a waiter.
    pub(crate) fn take_stock(&self) -> VecDeque<T> {
        std::mem::take(self.stock.borrow_mut().after(self.line.set_aside()))
    }

    /// Adds an item. Returns the waker of the waiter who got it, for the caller to wake when all is in order.
    #[must_use]
    pub(crate) fn put(&self, item: T) -> Option<Waker> {
        self.stock.borrow_mut().push(item);
        self.line.choose(self.supply())
    }

    /// A claim on one item. It joins the line at its first [`Ticket::wait`].
    pub(crate) fn ticket(&self) -> Ticket<'_, T> {
        Ticket { dispenser: self, place: Place::default() }
    }
}

pub(crate) struct Ticket<'a, T> {
    dispenser: &'a Dispenser<T>,
    place: Place,
}

impl<T> Ticket<'_, T> {
    /// Whether [`take`](Self::take) would give an item.
    pub(crate) fn is_served(&self) -> bool {
        let line = &self.dispenser.line;
        if self.place.has_joined() { line.is_called(&self.place) } else { line.spare(self.dispenser.supply()) > 0 }
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        let Dispenser { stock, line } = self.dispenser;
        if !self.is_served() {
            None
        } else if line.leave(&mut self.place) > 0 {
            stock.borrow_mut().pop()
        } else {
            stock.borrow_mut().after(line.set_aside()).pop_front()
        }
    }

    /// Joins the line, or keeps its place with a new waker. Only for a ticket that is not served.
    pub(crate) fn wait(&mut self, waker: &Waker) {
        self.dispenser.line.stand(&mut self.place, 1, waker);
    }
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        if self.dispenser.line.leave(&mut self.place) > 0 {
            self.dispenser.line.serve(|| self.dispenser.supply());
        }
    }
}
