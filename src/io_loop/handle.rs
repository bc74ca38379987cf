//! A loop's state, and [`Handle`], the counted reference to it.

use super::cell::{Finish, Shared};
use super::close::Service;
use super::handlers::Handlers;
use super::inbox::{self, Inbox};
use super::scheduler::Scheduler;
use super::timers::Timers;
use super::{BeforeWait, Builder, Reporter, WakeKey, current};
use crate::ring::Ring;
use crate::sys::random::Random;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Phase {
    Open,
    /// Tasks and callbacks are dropped instead of run. The ring still works, for queued bytes.
    Closing,
    Closed,
}

pub(super) struct Core {
    /// Unique among open loops, and never zero.
    pub(super) id: u32,
    pub(super) settings: Builder,
    pub(super) phase: Cell<Phase>,
    pub(super) ring: Ring,
    pub(super) scheduler: RefCell<Scheduler>,
    pub(super) timers: RefCell<Timers>,
    pub(super) handlers: RefCell<Handlers>,
    pub(super) before_wait: RefCell<Vec<Rc<dyn BeforeWait>>>,
    pub(super) services: RefCell<Vec<Rc<dyn Service>>>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) reporter: RefCell<Rc<Reporter>>,
    pub(super) virtual_now: Cell<Option<Instant>>,
    pub(super) stop_requested: Cell<bool>,
    /// Streams that hold bytes which the kernel has yet to take.
    pub(super) busy_writers: Cell<usize>,
    pub(super) random: Random,
    pub(super) jobs_in_turn: Cell<usize>,
    pub(super) sends_in_turn: Cell<usize>,
    pub(super) turns: Cell<u64>,
    pub(super) live_tasks: Cell<usize>,
}

/// A handle to a loop, for use on the loop's own thread. Cheap to clone.
///
/// It does not keep the loop open: once the loop has closed, tasks and callbacks given to it are dropped at once.
#[derive(Clone)]
pub struct Handle {
    pub(super) core: Rc<Core>,
}

impl Handle {
    pub(super) fn new(settings: Builder) -> io::Result<Handle> {
        let ring = Ring::new(&settings.ring)?;
        let bell = crate::sys::eventfd().map_err(|error| {
            let why = format!("cannot create the loop's eventfd: {error}: raise RLIMIT_NOFILE (ulimit -n)");
            io::Error::new(error.kind(), why)
        })?;
        let bell = Arc::new(File::from(bell));
        let (id, inbox) = inbox::open(bell.clone());
        let core = Core {
            id,
            ring,
            inbox,
            virtual_now: Cell::new(settings.virtual_time.then(Instant::now)),
            random: Random::new(settings.seed.unwrap_or(0)),
            settings,
            phase: Cell::new(Phase::Open),
            scheduler: RefCell::default(),
            timers: RefCell::default(),
            handlers: RefCell::default(),
            before_wait: RefCell::default(),
            services: RefCell::default(),
            reporter: RefCell::default(),
            stop_requested: Cell::new(false),
            busy_writers: Cell::new(0),
            jobs_in_turn: Cell::new(0),
            sends_in_turn: Cell::new(0),
            turns: Cell::new(0),
            live_tasks: Cell::new(0),
        };
        let handle = Handle { core: Rc::new(core) };
        handle.listen_for_mail(bell);
        Ok(handle)
    }

    /// The loop that is running, or closing, on this thread.
    ///
    /// # Panics
    ///
    /// If there is none.
    #[inline]
    #[track_caller]
    pub fn current() -> Handle {
        match Handle::try_current() {
            Some(handle) => handle,
            None => current::panic_no_loop(),
        }
    }

    /// The loop that is running, or closing, on this thread, if there is one.
    #[inline]
    pub fn try_current() -> Option<Handle> {
        current::with(|handle| handle.cloned())
    }

    /// Ends [`IoLoop::run_forever`](super::IoLoop::run_forever) after this turn, or its next call if none is running.
    pub fn stop(&self) {
        self.core.stop_requested.set(true);
    }

    /// The time on this loop's clock. It is the real time unless the loop has
    /// [`virtual_time`](Builder::virtual_time).
    #[inline]
    pub fn now(&self) -> Instant {
        self.core.now()
    }

    /// Whether the loop is closed, or has begun to close.
    pub fn is_closed(&self) -> bool {
        self.core.phase.get() != Phase::Open
    }

    /// Whether this is the loop that is running, or closing, on this thread.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        self.core.id == current::id()
    }

    pub(crate) fn has_virtual_time(&self) -> bool {
        self.core.settings.virtual_time
    }

    #[inline]
    pub(crate) fn ring(&self) -> &Ring {
        &self.core.ring
    }

    pub(crate) fn settings(&self) -> &Builder {
        &self.core.settings
    }

    /// Schedules `future` as a task that reports its end to `shared`.
    #[inline]
    #[track_caller]
    pub(crate) fn start<S: Finish<F::Output>, F: Future + 'static>(&self, shared: S, future: F) -> Shared<S> {
        self.start_from(Location::caller(), shared, future)
    }

    /// As [`start`](Self::start), for a task that was asked for at `location`.
    #[inline]
    pub(crate) fn start_from<S: Finish<F::Output>, F: Future + 'static>(
        &self,
        location: &'static Location<'static>,
        shared: S,
        future: F,
    ) -> Shared<S> {
        let core = &self.core;
        let slot = core.scheduler.borrow().next_slot();
        let task = Shared::new(WakeKey::new(core.id, slot), shared, future);
        if core.settings.debug {
            task.runnable().note(|notes| notes.location = Some(location));
        }
        let phase = core.phase.get();
        if phase != Phase::Open {
            task.runnable().mark_cancelled();
        }
        if phase == Phase::Closed {
            task.runnable().run();
        } else {
            core.live_tasks.set(core.live_tasks.get() + 1);
            core.scheduler.borrow_mut().insert(task.runnable().clone());
        }
        task
    }
}

impl Core {
    /// The one place where the loop reads its clock.
    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.virtual_now.get().unwrap_or_else(Instant::now)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("id", &self.core.id).field("phase", &self.core.phase.get()).finish()
    }
}
