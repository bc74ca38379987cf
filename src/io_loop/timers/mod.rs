//! The loop's timers.
//!
//! Most timers are timeouts that get cancelled. So a new one only joins an unsorted list, from which it can leave in
//! constant time, and the list is sorted into a heap when its earliest deadline comes.

mod alarm;

pub(crate) use alarm::Alarm;

use super::WakeKey;
use super::callback::Callback;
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

/// Until it fires, it has a `task` or an `action`. The usual kind is all plain words, which are cheap to set and clear.
struct Timer {
    task: Option<WakeKey>,
    action: Option<Action>,
    place: Place,
}

impl Timer {
    fn take_action(&mut self) -> Option<Action> {
        self.task.take().map(|task| Action::Wake(task.waker())).or_else(|| self.action.take())
    }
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
    table: Vec<Timer>,
    vacant: Vec<TimerId>,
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

    pub(super) fn insert(&mut self, deadline: Instant, action: Action) -> TimerId {
        let id = self.insert_for(deadline, None);
        self.table[id as usize].action = Some(action);
        id
    }

    /// A timer that wakes `task`. With none, the caller gives it an action.
    #[inline(always)]
    fn insert_for(&mut self, deadline: Instant, task: Option<WakeKey>) -> TimerId {
        if self.unsorted.len() == MAX_UNSORTED {
            self.sort();
        }
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        let timer = &mut self.table[id as usize];
        (timer.task, timer.place) = (task, Place::Unsorted(self.unsorted.len() as u32));
        self.serial += 1;
        self.unsorted.push(Due { deadline, serial: self.serial, id });
        if self.unsorted_bound.is_none_or(|bound| deadline < bound) {
            self.unsorted_bound = Some(deadline);
        }
        id
    }

    #[cold]
    fn grow(&mut self) -> TimerId {
        self.table.push(Timer { task: None, action: None, place: Place::Fired });
        TimerId::try_from(self.table.len() - 1).expect("a loop has fewer than 2^32 timers")
    }

    /// Returns the action, for the caller to drop outside the borrow.
    pub(super) fn remove(&mut self, id: TimerId) -> Option<Action> {
        self.unlink(id);
        self.table[id as usize].action.take()
    }

    /// Removes a timer that has no action, and returns whether this was one.
    #[inline(always)]
    fn remove_if_plain(&mut self, id: TimerId) -> bool {
        let is_plain = self.table[id as usize].action.is_none();
        if is_plain {
            self.unlink(id);
        }
        is_plain
    }

    #[inline(always)]
    fn unlink(&mut self, id: TimerId) {
        match self.table[id as usize].place {
            Place::Unsorted(index) if index as usize + 1 == self.unsorted.len() => {
                self.unsorted.truncate(index as usize);
                if index == 0 {
                    self.unsorted_bound = None;
                }
            }
            place @ Place::Unsorted(index) => {
                self.unsorted.swap_remove(index as usize);
                self.table[self.unsorted[index as usize].id as usize].place = place;
            }
            Place::Heap(index) => self.remove_from_heap(index as usize),
            Place::Fired => {}
        }
        self.vacant.push(id);
    }

    /// A timer that has yet to fire.
    #[inline]
    fn unfired(&mut self, id: TimerId) -> Option<&mut Timer> {
        Some(&mut self.table[id as usize]).filter(|timer| !matches!(timer.place, Place::Fired))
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
        let action = timer.take_action();
        if let Some(Action::Call(callback)) = &action {
            callback.timer.set(None);
            self.vacant.push(id as TimerId);
        }
        action
    }

    #[inline(never)]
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
