//! The live tasks, and the two first-in, first-out queues that they run from: one for ordinary tasks and callbacks,
//! and one for background tasks. No method runs user code.

pub(super) mod blocks;
pub(crate) mod budget;
pub(super) mod cell;
pub(super) mod debug;
pub(super) mod share;
pub(super) mod waker;

use super::stats::LoopCounters;
use crate::ring::wake_parked_loop;
use cell::{Queued, Runnable};
use debug::SpawnedAt;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

/// The slot of the future given to `run_until_complete`, which lives on the caller's stack.
pub(super) const MAIN: u32 = u32::MAX;
/// In the queue, stands for the oldest entry of `callbacks`.
const CALLBACK: u32 = u32::MAX - 1;

/// A plain closure that waits in the run queue, or among the timers.
pub(super) struct Callback {
    /// Taken by whichever comes first: the run or a cancel.
    pub(super) closure: Cell<Option<Box<dyn FnOnce()>>>,
    /// Set while the timers hold this callback.
    pub(super) timer: Cell<Option<u32>>,
    pub(super) location: SpawnedAt,
}

pub(super) enum Job {
    Main,
    Task(u32, Runnable),
    Callback(Rc<Callback>),
}

pub(super) struct Scheduler {
    inner: RefCell<Inner>,
}

#[derive(Default)]
struct Inner {
    /// Not a `Slab`, whose entries would be twice the size.
    tasks: Vec<Option<Runnable>>,
    vacant: Vec<u32>,
    /// Slots. A task's slot is not vacated while it is in here.
    queue: VecDeque<u32>,
    callbacks: VecDeque<Rc<Callback>>,
    main_scheduled: bool,
    /// A task that is cancelled moves to `queue`, and leaves a stale entry here.
    background: VecDeque<Runnable>,
    counters: Arc<LoopCounters>,
}

impl Inner {
    fn new(counters: Arc<LoopCounters>) -> Inner {
        counters.ready.set(0);
        counters.ready_in_background.set(0);
        Inner { counters, ..Inner::default() }
    }

    #[inline(always)]
    fn next_slot(&self) -> u32 {
        self.vacant.last().copied().unwrap_or_else(|| {
            assert!(self.tasks.len() < CALLBACK as usize, "a loop has fewer than 2^32 - 2 tasks");
            self.tasks.len() as u32
        })
    }

    #[inline(always)]
    fn push(&mut self, slot: u32) {
        self.queue.push_back(slot);
        self.counters.ready.set(self.queue.len());
        wake_parked_loop();
    }

    #[cold]
    fn push_background(&mut self, task: Runnable) {
        task.queued().set(Queued::InBackground);
        self.background.push_back(task);
        self.counters.ready_in_background.set(self.background.len());
        wake_parked_loop();
    }

    #[inline]
    fn wake(&mut self, slot: u32) {
        match self.tasks.get(slot as usize) {
            Some(Some(task)) if task.queued().get() == Queued::No => task.queued().set(Queued::InForeground),
            Some(Some(task)) if task.queued().get() == Queued::NoAndBackground => {
                return self.push_background(task.clone());
            }
            None if slot == MAIN && !self.main_scheduled => self.main_scheduled = true,
            _ => return,
        }
        self.push(slot);
    }
}

impl Scheduler {
    pub(super) fn new(counters: Arc<LoopCounters>) -> Scheduler {
        Scheduler { inner: RefCell::new(Inner::new(counters)) }
    }

    /// How many foreground jobs are ready to run.
    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.inner.borrow().queue.len()
    }

    /// How many background tasks are ready to run.
    #[inline]
    pub(super) fn ready_in_background(&self) -> usize {
        self.inner.borrow().background.len()
    }

    pub(super) fn map_unfinished<T>(&self, f: impl Fn(&Runnable) -> T) -> Vec<T> {
        self.inner.borrow().tasks.iter().flatten().filter(|task| !task.is_finished()).map(f).collect()
    }

    /// The slot that the next [`insert`](Self::insert) fills.
    #[inline]
    pub(super) fn next_slot(&self) -> u32 {
        self.inner.borrow().next_slot()
    }

    /// Adds a task, and schedules it.
    #[inline(always)]
    pub(super) fn insert(&self, task: Runnable, in_background: bool) {
        let mut inner = self.inner.borrow_mut();
        inner.counters.tasks.add(1);
        if in_background {
            inner.push_background(task.clone());
        } else {
            task.queued().set(Queued::InForeground);
            let slot = inner.next_slot();
            inner.push(slot);
        }
        match inner.vacant.pop() {
            Some(slot) => inner.tasks[slot as usize] = Some(task),
            None => inner.tasks.push(Some(task)),
        }
    }

    /// Vacates a finished task's slot. If it was woken during its last poll, that waits until its entry comes up.
    #[inline]
    pub(super) fn remove(&self, slot: u32, task: &Runnable) {
        if !task.is_queued() {
            let mut inner = self.inner.borrow_mut();
            // The caller holds another reference, so no destructor runs here.
            inner.tasks[slot as usize] = None;
            inner.vacant.push(slot);
        }
    }

    #[inline]
    pub(super) fn wake(&self, slot: u32) {
        self.inner.borrow_mut().wake(slot);
    }

    /// Schedules a new main future behind all that is ready, whatever an earlier one left in the queue.
    pub(super) fn start_main(&self) {
        let mut inner = self.inner.borrow_mut();
        if mem::take(&mut inner.main_scheduled) {
            inner.queue.retain(|&slot| slot != MAIN);
        }
        inner.wake(MAIN);
    }

    pub(super) fn push_callback(&self, callback: Rc<Callback>) {
        let mut inner = self.inner.borrow_mut();
        inner.callbacks.push_back(callback);
        inner.push(CALLBACK);
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<Job> {
        let mut inner = self.inner.borrow_mut();
        let slot = inner.queue.pop_front()?;
        inner.counters.ready.set(inner.queue.len());
        if let Some(Some(task)) = inner.tasks.get(slot as usize) {
            task.queued().set(Queued::No);
            Some(Job::Task(slot, task.clone()))
        } else if slot == MAIN {
            inner.main_scheduled = false;
            Some(Job::Main)
        } else {
            inner.callbacks.pop_front().map(Job::Callback)
        }
    }

    /// The oldest entry of the background queue. A stale one is an `Err`, for the caller to drop.
    pub(super) fn pop_background(&self) -> Option<Result<Job, Runnable>> {
        let mut inner = self.inner.borrow_mut();
        let task = inner.background.pop_front()?;
        inner.counters.ready_in_background.set(inner.background.len());
        if task.queued().get() != Queued::InBackground {
            return Some(Err(task));
        }
        task.queued().set(Queued::NoAndBackground);
        Some(Ok(Job::Task(task.key().slot, task)))
    }

    /// Lets `order` swap the jobs that are ready. Callbacks keep their order among themselves, as their entries are alike.
    pub(super) fn reorder(&self, order: impl FnOnce(usize, &mut dyn FnMut(usize, usize))) {
        let queue = &mut self.inner.borrow_mut().queue;
        order(queue.len(), &mut |first, second| queue.swap(first, second));
    }

    /// Marks and schedules every task, so that running the foreground queue drops them.
    pub(super) fn cancel_all(&self) {
        let mut inner = self.inner.borrow_mut();
        for slot in 0..inner.tasks.len() {
            if let Some(task) = &inner.tasks[slot] {
                task.mark_cancelled();
                inner.wake(slot as u32);
            }
        }
    }

    /// Gives up the queues' memory, and stale entries, for the caller to drop.
    pub(super) fn take_all(&self) -> impl Sized + use<> {
        self.inner.replace_with(|inner| Inner::new(inner.counters.clone()))
    }
}
