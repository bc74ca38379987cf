//! [`Core`], which gathers the parts of one loop, and what the layers above ask of it through a [`Handle`].

use super::builder::Builder;
use super::meter::Meter;
use super::remote::inbox::Inbox;
use super::report::{LoopError, LoopErrorKind, Reporter};
use super::sched::cell::{Finish, Runnable, TaskRef};
use super::sched::debug::{self, Activity, Notebook, Notes, SpawnedAt};
use super::sched::share::Share;
use super::sched::waker::WakeKey;
use super::sched::{Callback, Scheduler};
use super::stats::LoopCounters;
use super::timers::Timers;
use crate::ring::{OpId, Ring, wake_parked_loop};
use crate::sys::util::Random;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::mem;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Phase {
    Open,
    /// Tasks and callbacks are dropped instead of run. The ring still works, for queued bytes.
    Closing,
    Closed,
}

/// Work that is put off until all of a turn's jobs have run, so that it is done once for all of them.
pub(crate) trait BeforeWait {
    /// Must not run user code.
    fn before_wait(self: Rc<Self>);
}

pub(super) struct Core {
    pub(super) settings: Builder,
    pub(super) ring: Ring,
    pub(super) scheduler: Scheduler,
    pub(super) share: Share,
    pub(super) timers: Timers,
    pub(super) inbox: Inbox,
    pub(super) counters: Arc<LoopCounters>,
    pub(super) meter: Meter,
    pub(super) random: Random,
    /// What the settings say, as one flag for the turn to test.
    pub(super) watches_jobs: bool,
    /// The line that began the latest run.
    pub(super) run_at: Cell<Option<SpawnedAt>>,
    /// How many streams, sockets and files hold bytes that the kernel has yet to take. The close waits for them.
    pub(super) busy_senders: Cell<usize>,
    deferred: RefCell<Vec<Rc<dyn BeforeWait>>>,
    /// State that only some loops need, by its type.
    locals: RefCell<Vec<Rc<dyn Any>>>,
    id: NonZeroU32,
    phase: Cell<Phase>,
    pub(super) is_settling: Cell<bool>,
    stop_requested: Cell<bool>,
    virtual_now: Cell<Option<Instant>>,
    reporter: RefCell<Rc<Reporter>>,
}

impl Core {
    /// Other threads write to `eventfd` to wake the loop.
    pub(super) fn new(settings: Builder, ring: Ring, eventfd: Arc<File>) -> Core {
        let counters = Arc::new(LoopCounters::new(ring.counters().clone(), settings.track_busy_time));
        let (id, inbox) = Inbox::open(eventfd, counters.clone());
        Core {
            ring,
            scheduler: Scheduler::new(counters.clone()),
            share: Share::new(),
            timers: Timers::new(counters.clone()),
            inbox,
            busy_senders: Cell::new(0),
            deferred: RefCell::default(),
            locals: RefCell::default(),
            meter: Meter::new(&settings, counters.clone()),
            counters,
            random: Random::new(0),
            watches_jobs: settings.watches_jobs(),
            run_at: Cell::new(None),
            id,
            phase: Cell::new(Phase::Open),
            is_settling: Cell::new(false),
            stop_requested: Cell::new(false),
            virtual_now: Cell::new(settings.virtual_time.then(Instant::now)),
            reporter: RefCell::default(),
            settings,
        }
    }

    /// Unique among open loops.
    #[inline]
    pub(super) fn id(&self) -> NonZeroU32 {
        self.id
    }

    /// The name of the task in `slot`.
    #[inline]
    pub(super) fn key(&self, slot: u32) -> WakeKey {
        WakeKey { loop_id: self.id, slot }
    }

    #[inline]
    pub(super) fn phase(&self) -> Phase {
        self.phase.get()
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        self.phase.set(phase);
    }

    pub(super) fn request_stop(&self) {
        self.stop_requested.set(true);
        wake_parked_loop();
    }

    #[inline]
    pub(super) fn take_stop_request(&self) -> bool {
        self.stop_requested.take()
    }

    /// The time on the loop's clock, which may be virtual.
    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.virtual_now.get().unwrap_or_else(Instant::now)
    }

    /// Sets the virtual clock.
    pub(super) fn jump_to(&self, time: Instant) {
        self.virtual_now.set(Some(time));
    }

    /// Does the work that has been put off so far. What that adds waits for the next call.
    #[inline]
    pub(super) fn run_deferred(&self) {
        if !self.deferred.borrow().is_empty() {
            self.run_deferred_list();
        }
    }

    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.borrow().is_empty()
    }

    #[inline(never)]
    fn run_deferred_list(&self) {
        let mut list = self.deferred.take();
        list.drain(..).for_each(BeforeWait::before_wait);
        // Keeps the list's capacity, and anything added meanwhile.
        let added = mem::replace(&mut *self.deferred.borrow_mut(), list);
        self.deferred.borrow_mut().extend(added);
    }

    /// This loop's `T`, made on first use and dropped at the end of the close. A closed loop does not keep it.
    pub(super) fn local<T: 'static>(&self, make: impl FnOnce() -> T) -> Rc<T> {
        self.existing_local().unwrap_or_else(|| {
            let local = Rc::new(make());
            if self.phase() != Phase::Closed {
                self.locals.borrow_mut().push(local.clone());
            }
            local
        })
    }

    pub(super) fn existing_local<T: 'static>(&self) -> Option<Rc<T>> {
        self.locals.borrow().iter().find(|&local| (**local).is::<T>())?.clone().downcast().ok()
    }

    pub(super) fn take_locals(&self) -> Vec<Rc<dyn Any>> {
        self.locals.take()
    }

    pub(super) fn reporter(&self) -> Rc<Reporter> {
        self.reporter.borrow().clone()
    }

    /// Gives up the error handler, and leaves one that prints.
    pub(super) fn take_reporter(&self) -> Rc<Reporter> {
        self.reporter.take()
    }

    /// Debug mode's warning, if `activity` took too long.
    pub(super) fn warn_if_slow(&self, activity: Activity, took: Duration) {
        if took > self.settings.slow_job_limit {
            let who = activity.describe(&Notebook::of_this_thread());
            let message = format!("{who} held the loop for {took:.1?}: move blocking work to `spawn_blocking`");
            Reporter::current().report(LoopError::new(LoopErrorKind::SlowJob, message, None));
        }
    }

    /// A new task serves the same client as the job that starts it, and has that job's line if it has none of its own.
    #[inline(never)]
    fn note_origin(&self, task: &Runnable, location: Option<SpawnedAt>) {
        let parent = match self.meter.activity() {
            Activity::Task(address) => debug::notes_of(address),
            Activity::Callback(location) => Notes { location: Some(location), ..Notes::default() },
            _ => Notes { location: self.run_at.get(), ..Notes::default() },
        };
        task.note(|notes| (notes.location, notes.client) = (location.or(parent.location), parent.client));
    }

    /// Schedules `closure` for `deadline`, or else for the next turn. Unless the loop is open, it is dropped.
    pub(super) fn schedule(
        &self,
        deadline: Option<Instant>,
        closure: Box<dyn FnOnce()>,
        location: SpawnedAt,
    ) -> Rc<Callback> {
        let callback = Rc::new(Callback { closure: Cell::new(Some(closure)), timer: Cell::new(None), location });
        match deadline {
            _ if self.phase() != Phase::Open => drop(callback.closure.take()),
            None => self.scheduler.push_callback(callback.clone()),
            Some(deadline) => self.timers.insert_callback(deadline, callback.clone()),
        }
        callback
    }
}

/// A handle to a loop, for use on the loop's own thread. Cheap to clone.
///
/// It does not keep the loop open: once the loop has closed, tasks and callbacks given to it are dropped at once.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// let task = io_loop.handle().spawn(async { 6 * 7 });
/// assert_eq!(io_loop.run_until_complete(task)?, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(super) core: Rc<Core>,
}

// Its public methods are in `handle.rs`.
impl Handle {
    /// Whether this is the loop that is running, or closing, on this thread.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        super::current::is(self.core.id())
    }

    pub(crate) fn settings(&self) -> &Builder {
        &self.core.settings
    }

    #[inline]
    pub(crate) fn ring(&self) -> &Ring {
        &self.core.ring
    }

    /// Cancels an operation that waits on a peer. If no turn is about to reap it, reaps it here, so that its
    /// descriptor closes. The operation's owner is called, and must not be borrowed.
    pub(crate) fn abandon(&self, op: OpId) {
        if self.is_current() { self.ring().cancel(op) } else { self.ring().finish(op) }
    }

    pub(crate) fn reporter(&self) -> Rc<Reporter> {
        self.core.reporter()
    }

    pub(crate) fn report(&self, error: LoopError) {
        self.reporter().report(error);
    }

    /// Schedules `future` as a task that reports its end to `shared`. Unless the loop is open, it is cancelled.
    /// `location` is the user's line that asked for it, if there is one.
    #[inline]
    pub(crate) fn start<S: Finish<F::Output>, F: Future + 'static>(
        &self,
        location: Option<SpawnedAt>,
        in_background: bool,
        shared: S,
        future: F,
    ) -> TaskRef<S> {
        let core = &*self.core;
        let task = TaskRef::new(core.key(core.scheduler.next_slot()), shared, future);
        if core.watches_jobs {
            core.note_origin(task.runnable(), location);
        }
        let phase = core.phase();
        if phase != Phase::Open {
            task.runnable().mark_cancelled();
        }
        if phase == Phase::Closed {
            task.runnable().run(Waker::noop());
        } else {
            core.scheduler.insert(task.runnable().clone(), in_background && phase == Phase::Open);
        }
        task
    }

    /// Does `work` once this turn's jobs have all run.
    #[inline]
    pub(crate) fn defer(&self, work: Rc<dyn BeforeWait>) {
        self.core.deferred.borrow_mut().push(work);
        wake_parked_loop();
    }

    /// How many turns the loop has finished.
    pub(crate) fn turns(&self) -> u64 {
        self.core.counters.turns.get()
    }

    #[inline]
    pub(crate) fn meter(&self) -> &Meter {
        &self.core.meter
    }

    /// This loop's `T`, made on first use and dropped at the end of the close.
    pub(crate) fn local<T: 'static>(&self, make: impl FnOnce() -> T) -> Rc<T> {
        self.core.local(make)
    }
}
