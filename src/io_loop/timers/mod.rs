//! The loop's timers.
//!
//! Most timers are timeouts that get cancelled. So a new one only joins an unsorted list, from which it can leave in
//! constant time, and the list is sorted into a heap when its earliest deadline comes.

mod alarm;

pub(crate) use alarm::Alarm;

use super::callback::Callback;
use slab::Slab;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// Bounds the time that one sort can take.
const MAX_UNSORTED: usize = 16 * 1024;
/// Longer delays are cut to this, which no `Instant` overflows on.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `start + delay`, saturating far in the future.
#[inline]
pub(crate) fn deadline_after(start: Instant, delay: Duration) -> Instant {
    start.checked_add(delay.min(FOREVER)).unwrap_or(start)
}

pub(super) type TimerId = u32;

pub(super) enum Action {
    /// The timer stays in the table after it fires, until its [`Alarm`] removes it.
    Wake(Waker),
    /// The timer leaves the table when it fires.
    Call(Rc<Callback>),
}

#[derive(Clone, Copy)]
enum Place {
    Unsorted(u32),
    Heap(u32),
    Fired,
}

struct Timer {
    action: Option<Action>,
    place: Place,
}

/// Ordered by deadline, then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    deadline: Instant,
    serial: u64,
    id: TimerId,
}

#[derive(Default)]
pub(super) struct Timers {
    table: Slab<Timer>,
    unsorted: Vec<Due>,
    /// While `unsorted` has entries: no later than the earliest of them.
    unsorted_bound: Option<Instant>,
    heap: Vec<Due>,
    serial: u64,
}

impl Timers {
    /// How many timers have yet to fire.
    #[inline]
    pub(super) fn pending(&self) -> usize {
        self.unsorted.len() + self.heap.len()
    }

    #[inline]
    pub(super) fn insert(&mut self, deadline: Instant, action: Action) -> TimerId {
        if self.unsorted.len() == MAX_UNSORTED {
            self.sort();
        }
        let place = Place::Unsorted(self.unsorted.len() as u32);
        let id = self.table.insert(Timer { action: Some(action), place });
        let id = TimerId::try_from(id).expect("a loop has fewer than 2^32 timers");
        self.serial += 1;
        self.unsorted.push(Due { deadline, serial: self.serial, id });
        self.unsorted_bound = Some(self.unsorted_bound.map_or(deadline, |bound| bound.min(deadline)));
        id
    }

    /// Returns the action, for the caller to drop outside the borrow.
    #[inline]
    pub(super) fn remove(&mut self, id: TimerId) -> Option<Action> {
        let timer = self.table.try_remove(id as usize)?;
        match timer.place {
            Place::Unsorted(index) => {
                self.unsorted.swap_remove(index as usize);
                match self.unsorted.get(index as usize) {
                    Some(moved) => self.table[moved.id as usize].place = timer.place,
                    None if index == 0 => self.unsorted_bound = None,
                    None => {}
                }
            }
            Place::Heap(index) => self.remove_from_heap(index as usize),
            Place::Fired => {}
        }
        timer.action
    }

    /// The action of a timer that has yet to fire.
    #[inline]
    fn action(&mut self, id: TimerId) -> Option<&mut Action> {
        self.table.get_mut(id as usize)?.action.as_mut()
    }

    /// No later than the first deadline, and exactly that after a [`sort`](Self::sort).
    #[inline]
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.heap.first().map(|due| due.deadline).into_iter().chain(self.unsorted_bound).min()
    }

    /// Fires the first timer if it is due.
    #[inline]
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Action> {
        if self.unsorted_bound.is_some_and(|bound| bound <= now) {
            self.sort();
        }
        let id = self.heap.first().filter(|due| due.deadline <= now)?.id as usize;
        self.remove_from_heap(0);
        let timer = &mut self.table[id];
        timer.place = Place::Fired;
        let action = timer.action.take();
        if let Some(Action::Call(callback)) = &action {
            callback.timer.set(None);
            self.table.remove(id);
        }
        action
    }

    pub(super) fn sort(&mut self) {
        self.unsorted_bound = None;
        for index in 0..self.unsorted.len() {
            self.heap.push(self.unsorted[index]);
            self.sift(self.heap.len() - 1);
        }
        self.unsorted.clear();
    }

    /// Fires the first timer, however far off it is.
    pub(super) fn pop_any(&mut self) -> Option<Action> {
        self.sort();
        self.pop_due(self.heap.first()?.deadline)
    }

    fn remove_from_heap(&mut self, index: usize) {
        self.heap.swap_remove(index);
        if index < self.heap.len() {
            self.sift(index);
        }
    }

    /// Moves the heap's entry at `index` up or down to where it belongs.
    fn sift(&mut self, mut index: usize) {
        let due = self.heap[index];
        while index > 0 && due < self.heap[(index - 1) / 2] {
            self.put(index, self.heap[(index - 1) / 2]);
            index = (index - 1) / 2;
        }
        while let Some(child) = (2 * index + 1..self.heap.len().min(2 * index + 3)).min_by_key(|&at| self.heap[at])
            && self.heap[child] < due
        {
            self.put(index, self.heap[child]);
            index = child;
        }
        self.put(index, due);
    }

    fn put(&mut self, index: usize, due: Due) {
        self.heap[index] = due;
        self.table[due.id as usize].place = Place::Heap(index as u32);
    }
}
