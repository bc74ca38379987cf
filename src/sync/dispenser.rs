//! Items that arrive one by one, handed to any number of waiting tasks in order.
//!
//! An item is set aside for the oldest waiter. If that waiter is dropped before it takes the item, the item moves on
//! to the next waiter or back to the front of the stock, so neither items nor wakes are lost.

use slab::Slab;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::Waker;

enum Waiter<T> {
    /// A link in the line.
    Waiting {
        waker: Waker,
        before: Option<usize>,
        after: Option<usize>,
    },
    Served(T),
}

struct State<T> {
    /// Empty while anyone is in line.
    stock: VecDeque<T>,
    waiters: Slab<Waiter<T>>,
    first: Option<usize>,
    last: Option<usize>,
}

impl<T> State<T> {
    fn join(&mut self, waker: Waker) -> usize {
        let key = self.waiters.insert(Waiter::Waiting { waker, before: self.last, after: None });
        self.link(self.last, Some(key));
        self.last = Some(key);
        key
    }

    /// Makes `right` follow `left` in the line, where `None` is either end.
    fn link(&mut self, left: Option<usize>, right: Option<usize>) {
        match left.map(|key| &mut self.waiters[key]) {
            Some(Waiter::Waiting { after, .. }) => *after = right,
            _ => self.first = right,
        }
        match right.map(|key| &mut self.waiters[key]) {
            Some(Waiter::Waiting { before, .. }) => *before = left,
            _ => self.last = left,
        }
    }
}

pub(crate) struct Dispenser<T>(RefCell<State<T>>);

impl<T> Default for Dispenser<T> {
    fn default() -> Dispenser<T> {
        Dispenser(RefCell::new(State { stock: VecDeque::new(), waiters: Slab::new(), first: None, last: None }))
    }
}

impl<T> Dispenser<T> {
    /// Whether anyone waits who has not been served.
    pub(crate) fn has_waiters(&self) -> bool {
        self.0.borrow().first.is_some()
    }

    /// Takes all the items that are not set aside for a waiter.
    pub(crate) fn take_stock(&self) -> VecDeque<T> {
        std::mem::take(&mut self.0.borrow_mut().stock)
    }

    /// Adds an item. Returns the waker of the waiter who got it, for the caller to wake when all is in order.
    #[must_use]
    pub(crate) fn put(&self, item: T) -> Option<Waker> {
        self.serve(item, VecDeque::push_back)
    }

    fn serve(&self, item: T, stock: fn(&mut VecDeque<T>, T)) -> Option<Waker> {
        let mut state = self.0.borrow_mut();
        let Some(first) = state.first else {
            stock(&mut state.stock, item);
            return None;
        };
        let Waiter::Waiting { waker, after, .. } = std::mem::replace(&mut state.waiters[first], Waiter::Served(item))
        else {
            unreachable!("served waiters leave the line")
        };
        state.link(None, after);
        Some(waker)
    }

    /// A claim on one item. It joins the line at its first [`Ticket::wait`].
    pub(crate) fn ticket(&self) -> Ticket<'_, T> {
        Ticket { dispenser: self, key: None }
    }
}

pub(crate) struct Ticket<'a, T> {
    dispenser: &'a Dispenser<T>,
    key: Option<usize>,
}

impl<T> Ticket<'_, T> {
    /// Whether [`take`](Self::take) would give an item.
    pub(crate) fn is_served(&self) -> bool {
        let state = self.dispenser.0.borrow();
        self.key.map_or(!state.stock.is_empty(), |key| matches!(state.waiters[key], Waiter::Served(_)))
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        match self.key {
            None => self.dispenser.0.borrow_mut().stock.pop_front(),
            Some(_) if self.is_served() => self.leave(),
            Some(_) => None,
        }
    }

    /// Joins the line, or keeps its place with a new waker. Only for a ticket that is not served.
    pub(crate) fn wait(&mut self, waker: &Waker) {
        let mut waker = waker.clone();
        let mut state = self.dispenser.0.borrow_mut();
        match self.key.map(|key| &mut state.waiters[key]) {
            Some(Waiter::Waiting { waker: stored, .. }) => std::mem::swap(stored, &mut waker),
            Some(Waiter::Served(_)) => {}
            None => self.key = Some(state.join(waker)),
        }
    }

    fn leave(&mut self) -> Option<T> {
        let waiter = self.dispenser.0.borrow_mut().waiters.remove(self.key.take()?);
        match waiter {
            Waiter::Served(item) => Some(item),
            Waiter::Waiting { before, after, .. } => {
                self.dispenser.0.borrow_mut().link(before, after);
                None
            }
        }
    }
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        if let Some(waker) = self.leave().and_then(|item| self.dispenser.serve(item, VecDeque::push_front)) {
            waker.wake();
        }
    }
}
