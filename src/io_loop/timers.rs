//! The loop's timers.
//!
//! Most timers are timeouts that get cancelled. So a new one only joins an unsorted list, from which it can leave in
//! constant time, and the list is sorted into a heap when its earliest deadline comes.

use super::sched::Callback;
use super::sched::waker::WakeKey;
use super::stats::LoopCounters;
use crate::ring::wake_parked_loop;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// A timer's index in its loop's table.
pub(super) type TimerId = u32;

/// Bounds the time that one sort can take.
const MAX_UNSORTED: usize = 16 * 1024;
/// Longer delays are cut to this, which no `Instant` overflows on.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `start + delay`, saturating far in the future.
#[inline]
pub(crate) fn deadline_after(start: Instant, delay: Duration) -> Instant {
    start.checked_add(delay.min(FOREVER)).unwrap_or(start)
}

pub(super) enum Action {
    /// A timer that wakes stays in the table after it fires, until its `Alarm` removes it.
    WakeTask(WakeKey),
    Wake(Waker),
    /// The timer leaves the table when it fires.
    Call(Rc<Callback>),
}

#[derive(Clone, Copy)]
enum Position {
    Unsorted(u32),
    Heap(u32),
    Fired,
}

/// Until it fires, it has a `task` or an `action`. The usual kind is all plain words, which are cheap to set and clear.
struct Timer {
    task: Option<WakeKey>,
    action: Option<Action>,
    position: Position,
}

impl Timer {
    fn take_action(&mut self) -> Option<Action> {
        self.task.take().map(Action::WakeTask).or_else(|| self.action.take())
    }
}

/// Ordered by deadline, then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    deadline: Instant,
    serial: u64,
    id: TimerId,
}

/// No method runs user code: an [`Action`] that is displaced is returned, for the caller to drop.
pub(super) struct Timers(RefCell<Table>);

impl Timers {
    pub(super) fn new(counters: Arc<LoopCounters>) -> Timers {
        Timers(RefCell::new(Table { counters, ..Table::default() }))
    }

    /// A timer that wakes `task`. With none, the caller gives it an action.
    #[inline(always)]
    pub(super) fn insert(&self, deadline: Instant, task: Option<WakeKey>) -> TimerId {
        self.0.borrow_mut().insert(deadline, task)
    }

    pub(super) fn insert_callback(&self, deadline: Instant, callback: Rc<Callback>) {
        let id = self.insert(deadline, None);
        callback.timer.set(Some(id));
        self.replace_action(id, Action::Call(callback));
    }

    /// Gives `None` if the timer has fired, and otherwise the task that it wakes, unless it has another action.
    #[inline]
    pub(super) fn task_if_unfired(&self, id: TimerId) -> Option<Option<WakeKey>> {
        self.0.borrow_mut().unfired(id).map(|timer| timer.task)
    }

    /// Gives `action` back if the timer has fired.
    pub(super) fn replace_action(&self, id: TimerId, action: Action) -> Option<Action> {
        let mut table = self.0.borrow_mut();
        let Some(timer) = table.unfired(id) else { return Some(action) };
        timer.task = None;
        timer.action.replace(action)
    }

    pub(super) fn take_action(&self, id: TimerId) -> Option<Action> {
        self.0.borrow_mut().unfired(id)?.take_action()
    }

    pub(super) fn remove(&self, id: TimerId) -> Option<Action> {
        let mut table = self.0.borrow_mut();
        table.unlink(id);
        table.timers[id as usize].action.take()
    }

    /// Removes a timer that has no action to drop, and returns whether this was one.
    #[inline(always)]
    pub(super) fn remove_if_plain(&self, id: TimerId) -> bool {
        let mut table = self.0.borrow_mut();
        let is_plain = table.timers[id as usize].action.is_none();
        if is_plain {
            table.unlink(id);
        }
        is_plain
    }

    /// No later than the first deadline, and exactly that after a [`sort`](Self::sort).
    #[inline]
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let table = self.0.borrow();
        table.heap.first().map(|due| due.deadline).into_iter().chain(table.unsorted_bound).min()
    }

    pub(super) fn sort(&self) {
        self.0.borrow_mut().sort();
    }

    /// Fires the first timer if it is due.
    #[inline]
    pub(super) fn pop_due(&self, now: Instant) -> Option<Action> {
        self.0.borrow_mut().pop_due(now)
    }

    /// Fires the first timer, however far off it is.
    pub(super) fn pop_any(&self) -> Option<Action> {
        self.sort();
        self.pop_due(self.next_deadline()?)
    }
}

#[derive(Default)]
struct Table {
    timers: Vec<Timer>,
    vacant: Vec<TimerId>,
    unsorted: Vec<Due>,
    /// While `unsorted` has entries: no later than the earliest of them.
    unsorted_bound: Option<Instant>,
    heap: Vec<Due>,
    serial: u64,
    counters: Arc<LoopCounters>,
}

impl Table {
    #[inline(always)]
    fn insert(&mut self, deadline: Instant, task: Option<WakeKey>) -> TimerId {
        if self.unsorted.len() == MAX_UNSORTED {
            self.sort();
        }
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        let timer = &mut self.timers[id as usize];
        (timer.task, timer.position) = (task, Position::Unsorted(self.unsorted.len() as u32));
        self.serial += 1;
        self.counters.timers.add(1);
        self.unsorted.push(Due { deadline, serial: self.serial, id });
        if self.unsorted_bound.is_none_or(|bound| deadline < bound) {
            self.unsorted_bound = Some(deadline);
            wake_parked_loop();
        }
        id
    }

    #[cold]
    fn grow(&mut self) -> TimerId {
        self.timers.push(Timer { task: None, action: None, position: Position::Fired });
        TimerId::try_from(self.timers.len() - 1).expect("a loop has fewer than 2^32 timers")
    }

    #[inline(always)]
    fn unlink(&mut self, id: TimerId) {
        match self.timers[id as usize].position {
            Position::Unsorted(index) if index as usize + 1 == self.unsorted.len() => {
                self.unsorted.truncate(index as usize);
                if index == 0 {
                    self.unsorted_bound = None;
                }
            }
            position @ Position::Unsorted(index) => {
                self.unsorted.swap_remove(index as usize);
                self.timers[self.unsorted[index as usize].id as usize].position = position;
            }
            Position::Heap(index) => self.remove_from_heap(index as usize),
            Position::Fired => return self.vacant.push(id),
        }
        self.counters.timers.subtract(1);
        self.vacant.push(id);
    }

    /// A timer that has yet to fire.
    #[inline]
    fn unfired(&mut self, id: TimerId) -> Option<&mut Timer> {
        Some(&mut self.timers[id as usize]).filter(|timer| !matches!(timer.position, Position::Fired))
    }

    #[inline]
    fn pop_due(&mut self, now: Instant) -> Option<Action> {
        if self.unsorted_bound.is_some_and(|bound| bound <= now) {
            self.sort();
        }
        let id = self.heap.first().filter(|due| due.deadline <= now)?.id as usize;
        self.remove_from_heap(0);
        self.counters.timers.subtract(1);
        let timer = &mut self.timers[id];
        timer.position = Position::Fired;
        let action = timer.take_action();
        if let Some(Action::Call(callback)) = &action {
            callback.timer.set(None);
            self.vacant.push(id as TimerId);
        }
        action
    }

    #[inline(never)]
    fn sort(&mut self) {
        self.unsorted_bound = None;
        for index in 0..self.unsorted.len() {
            self.heap.push(self.unsorted[index]);
            self.sift(self.heap.len() - 1);
        }
        self.unsorted.clear();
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
        self.timers[due.id as usize].position = Position::Heap(index as u32);
    }
}
