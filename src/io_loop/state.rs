//! [`Core`], which gathers the parts of one loop. Each part keeps its own state private.

use super::builder::Builder;
use super::callback::Callback;
use super::cell::{Finish, Shared};
use super::deferred::Deferred;
use super::ids::WakeKey;
use super::inbox::Inbox;
use super::linger::Linger;
use super::meter::Meter;
use super::notes::Origin;
use super::report::Reporter;
use super::scheduler::Scheduler;
use super::services::Services;
use super::share::Share;
use super::timers::Timers;
use crate::ring::{Ring, wake_parked_loop};
use crate::sys::random::Random;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Phase {
    Open,
    /// Tasks and callbacks are dropped instead of run. The ring still works, for queued bytes.
    Closing,
    Closed,
}

/// Whatever refers to a loop: a `Handle`, or in the files below that, the `Core` itself.
pub(crate) trait HasCore {
    fn core(&self) -> &Rc<Core>;
}

impl HasCore for Rc<Core> {
    fn core(&self) -> &Rc<Core> {
        self
    }
}

pub(crate) struct Core {
    pub(super) settings: Builder,
    pub(super) ring: Ring,
    pub(super) scheduler: Scheduler,
    pub(super) share: Share,
    pub(super) timers: Timers,
    pub(super) inbox: Inbox,
    pub(super) deferred: Deferred,
    pub(super) services: Services,
    pub(super) linger: Linger,
    pub(super) meter: Meter,
    pub(super) random: Random,
    id: NonZeroU32,
    phase: Cell<Phase>,
    stop_requested: Cell<bool>,
    virtual_now: Cell<Option<Instant>>,
    reporter: RefCell<Rc<Reporter>>,
}

impl Core {
    /// Other threads write to `eventfd` to wake the loop.
    pub(super) fn new(settings: Builder, ring: Ring, eventfd: Arc<File>) -> Core {
        let (id, inbox) = Inbox::open(eventfd);
        Core {
            ring,
            scheduler: Scheduler::default(),
            share: Share::new(),
            timers: Timers::default(),
            inbox,
            deferred: Deferred::default(),
            services: Services::default(),
            linger: Linger::default(),
            meter: Meter::new(settings.track_busy_time),
            random: Random::new(settings.ring.seed.unwrap_or(0)),
            id,
            phase: Cell::new(Phase::Open),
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

    /// Moves from `Open` to `Closing`, or from there to `Closed`.
    pub(super) fn advance_phase(&self) {
        self.phase.update(|phase| if phase == Phase::Open { Phase::Closing } else { Phase::Closed });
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

    pub(super) fn reporter(&self) -> Rc<Reporter> {
        self.reporter.borrow().clone()
    }

    /// Gives up the error handler, and leaves one that prints.
    pub(super) fn take_reporter(&self) -> Rc<Reporter> {
        self.reporter.take()
    }

    /// Schedules `future` as a task that reports its end to `shared`. Unless the loop is open, it is cancelled.
    #[inline]
    pub(super) fn spawn<S: Finish<F::Output>, F: Future + 'static>(
        &self,
        location: Origin,
        in_background: bool,
        shared: S,
        future: F,
    ) -> Shared<S> {
        let task = Shared::new(self.key(self.scheduler.next_slot()), shared, future);
        if self.settings.debug {
            task.runnable().note(|notes| notes.location = Some(location));
        }
        let phase = self.phase();
        if phase != Phase::Open {
            task.runnable().mark_cancelled();
        }
        if phase == Phase::Closed {
            task.runnable().run(Waker::noop());
        } else {
            self.scheduler.insert(task.runnable().clone(), in_background && phase == Phase::Open);
        }
        task
    }

    /// Schedules `closure` for `deadline`, or else for the next turn. Unless the loop is open, it is dropped.
    pub(super) fn schedule(
        &self,
        deadline: Option<Instant>,
        closure: Box<dyn FnOnce()>,
        location: Origin,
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
