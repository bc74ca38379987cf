//! The live tasks, and the one first-in, first-out queue that tasks and callbacks run from.

use super::callback::Callback;
use super::cell::Runnable;
use std::collections::VecDeque;
use std::rc::Rc;

/// The slot of the future given to `run_until_complete`, which lives on the caller's stack.
pub(super) const MAIN: u32 = u32::MAX;
/// In the queue, stands for the oldest entry of `callbacks`.
const CALLBACK: u32 = u32::MAX - 1;

pub(super) enum Job {
    Main,
    Task(u32, Runnable),
    Callback(Rc<Callback>),
}

#[derive(Default)]
pub(super) struct Scheduler {
    /// Not a `Slab`, whose entries would be twice the size.
    tasks: Vec<Option<Runnable>>,
    vacant: Vec<u32>,
    /// Slots. A task's slot is not vacated while it is in here.
    queue: VecDeque<u32>,
    callbacks: VecDeque<Rc<Callback>>,
    main_scheduled: bool,
}

impl Scheduler {
    /// How many jobs are ready to run.
    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.queue.len()
    }

    /// The slot that the next [`insert`](Self::insert) fills.
    #[inline]
    pub(super) fn next_slot(&self) -> u32 {
        self.vacant.last().copied().unwrap_or_else(|| {
            assert!(self.tasks.len() < CALLBACK as usize, "a loop has fewer than 2^32 - 2 tasks");
            self.tasks.len() as u32
        })
    }

    /// Adds a task, and schedules it.
    #[inline(always)]
    pub(super) fn insert(&mut self, task: Runnable) {
        self.queue.push_back(self.next_slot());
        task.scheduled().set(true);
        match self.vacant.pop() {
            Some(slot) => self.tasks[slot as usize] = Some(task),
            None => self.tasks.push(Some(task)),
        }
    }

    /// Vacates a finished task's slot. The caller holds another reference, so no destructor runs here.
    #[inline]
    pub(super) fn remove(&mut self, slot: u32) {
        self.tasks[slot as usize] = None;
        self.vacant.push(slot);
    }

    #[inline]
    pub(super) fn wake(&mut self, slot: u32) {
        let was_scheduled = match self.tasks.get(slot as usize) {
            Some(Some(task)) => task.scheduled().replace(true),
            None if slot == MAIN => std::mem::replace(&mut self.main_scheduled, true),
            _ => return,
        };
        if !was_scheduled {
            self.queue.push_back(slot);
        }
    }

    /// Schedules a new main future behind all that is ready, whatever an earlier one left in the queue.
    pub(super) fn start_main(&mut self) {
        if std::mem::take(&mut self.main_scheduled) {
            self.queue.retain(|&slot| slot != MAIN);
        }
        self.wake(MAIN);
    }

    pub(super) fn push_callback(&mut self, callback: Rc<Callback>) {
        self.callbacks.push_back(callback);
        self.queue.push_back(CALLBACK);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Job> {
        let slot = self.queue.pop_front()?;
        if let Some(Some(task)) = self.tasks.get(slot as usize) {
            task.scheduled().set(false);
            Some(Job::Task(slot, task.clone()))
        } else if slot == MAIN {
            self.main_scheduled = false;
            Some(Job::Main)
        } else {
            self.callbacks.pop_front().map(Job::Callback)
        }
    }

    /// Includes those that have just finished.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &Runnable> {
        self.tasks.iter().flatten()
    }

    /// Reorders what is ready. Callbacks keep their order among themselves, as their entries are alike.
    #[cfg(feature = "testing")]
    pub(super) fn shuffle(&mut self, random: &crate::sys::random::Random) {
        for index in 1..self.queue.len() {
            self.queue.swap(index, random.next() as usize % (index + 1));
        }
    }

    /// Marks and schedules every task, so that running the queue drops them.
    pub(super) fn cancel_all(&mut self) {
        for slot in 0..self.tasks.len() {
            if let Some(task) = &self.tasks[slot] {
                task.mark_cancelled();
                self.wake(slot as u32);
            }
        }
    }
}
