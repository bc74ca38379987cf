//! Items in order of arrival, of which the oldest may be set aside for waiters who have yet to take them.

use crate::sys::surplus::Surplus;
use std::collections::VecDeque;

/// The items are `skipped` followed by `rest`. Two parts make taking one from between them cheap.
pub(super) struct Fifo<T> {
    skipped: VecDeque<T>,
    rest: VecDeque<T>,
}

impl<T> Default for Fifo<T> {
    fn default() -> Fifo<T> {
        Fifo { skipped: VecDeque::new(), rest: VecDeque::new() }
    }
}

impl<T> Fifo<T> {
    pub(super) fn len(&self) -> usize {
        self.skipped.len() + self.rest.len()
    }

    pub(super) fn push(&mut self, item: T) {
        self.rest.push_back(item);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        self.release_surplus();
        self.skipped.pop_front().or_else(|| self.rest.pop_front())
    }

    /// Takes the item after the oldest `count`.
    pub(super) fn pop_after(&mut self, count: usize) -> Option<T> {
        self.release_surplus();
        self.after(count).pop_front()
    }

    #[inline]
    fn release_surplus(&mut self) {
        self.skipped.release_surplus();
        self.rest.release_surplus();
    }

    /// The items after the oldest `count`. The cost is the change in `count` since the last call.
    pub(super) fn after(&mut self, count: usize) -> &mut VecDeque<T> {
        while self.skipped.len() < count
            && let Some(item) = self.rest.pop_front()
        {
            self.skipped.push_back(item);
        }
        while self.skipped.len() > count
            && let Some(item) = self.skipped.pop_back()
        {
            self.rest.push_front(item);
        }
        &mut self.rest
    }
}
