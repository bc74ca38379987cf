//! The thread that notices a stuck loop, and the [`Stall`] that it tells of.
//!
//! 1. The loop's [`Pulse`] beats whenever its activity changes. It is stuck while it is not resting, and neither beats
//!    nor ends a turn.
//! 2. The watchdog looks several times for each limit, and adds up its own pauses, not the time on the clock. So a
//!    stop of the whole process counts as one pause.
//! 3. Having found the loop resting, or told of a stall, it sleeps until the next beat.
//! 4. A host says nothing between its tasks. So while it has the thread, the watchdog wakes the loop, which then beats
//!    unless those tasks really keep it from running.

use super::builder::{Builder, UserFn};
use super::remote::inbox::Address;
use super::remote::pool::no_thread;
use super::report::{LoopError, ReportOnDrop};
use super::sched::debug::{Activity, Notebook, TaskInfo, TaskState};
use crate::sys::process::unpinned;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{fmt, io};

const LOOKS_PER_LIMIT: u32 = 8;
/// A shorter limit counts as this, or the watchdog would take a core.
const SHORTEST_LIMIT: Duration = Duration::from_millis(1);

/// A loop that is stuck, as [`Builder::on_stall`] found it. `Display` gives all of it on one line, such as:
///
/// ```text
/// the loop on thread "main" has been held for 1.0s by task "resize", spawned at src/main.rs:17:9
/// ```
#[derive(Clone, Debug)]
pub struct Stall {
    thread: Thread,
    duration: Duration,
    held_by: String,
    task: Option<TaskInfo>,
}

impl Stall {
    /// The loop's thread, which tells the loops of a [`PerCore`](crate::per_core::PerCore) apart.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// For how long, in real time, the loop had been seen to be stuck.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// The task that holds the loop. There is none if it is the main future, a callback or one of tokio's tasks.
    pub fn task(&self) -> Option<&TaskInfo> {
        self.task.as_ref()
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the loop ")?;
        self.thread.name().iter().try_for_each(|name| write!(f, "on thread {name:?} "))?;
        write!(f, "has been held for {:.1?} by {}", self.duration, self.held_by.trim_end_matches(','))
    }
}

/// The limit and the callback of [`Builder::on_stall`].
pub(super) type OnStall = (Duration, UserFn<dyn Fn(&Stall) + Send + Sync>);

/// What a loop shares with its watchdog. No user code runs under the lock.
#[derive(Default)]
pub(super) struct Pulse {
    state: Mutex<PulseState>,
    changed: Condvar,
}

#[derive(Default)]
struct PulseState {
    activity: Activity,
    beats: u64,
    /// The watchdog sleeps until the next beat.
    is_awaited: bool,
    is_in_callback: bool,
    is_stopped: bool,
}

type LockedPulse<'a> = MutexGuard<'a, PulseState>;

impl Pulse {
    /// Debug mode times a host's tasks, and so needs rule 4 too.
    pub(super) fn is_needed(settings: &Builder) -> bool {
        settings.on_stall.is_some() || (settings.debug && settings.start_host.is_some())
    }

    fn lock(&self) -> LockedPulse<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn beat(&self, activity: Activity) {
        let mut state = self.lock();
        state.activity = activity;
        state.beats += 1;
        if std::mem::take(&mut state.is_awaited) {
            drop(state);
            self.changed.notify_one();
        }
    }
}

/// The loop's end of its watchdog. Dropping it stops the thread.
pub(super) struct Watchdog {
    pulse: Arc<Pulse>,
    thread: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// For a loop of the calling thread.
    pub(super) fn start(settings: &Builder, pulse: Arc<Pulse>, address: Arc<Address>) -> io::Result<Watchdog> {
        let limits = [settings.on_stall.as_ref().map(|on| on.0), settings.debug.then_some(settings.slow_job_limit)];
        let watcher = Watcher {
            pause: limits.into_iter().flatten().min().unwrap_or_default().max(SHORTEST_LIMIT) / LOOKS_PER_LIMIT,
            on_stall: settings.on_stall.clone(),
            pulse: pulse.clone(),
            address,
            notebook: Notebook::of_this_thread(),
            loop_thread: thread::current(),
        };
        let thread =
            unpinned(|| thread::Builder::new().name("ringloop-watchdog".into()).spawn(move || watcher.watch()));
        Ok(Watchdog { pulse, thread: Some(thread.map_err(|error| no_thread("the loop's watchdog", error))?) })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let mut state = self.pulse.lock();
        state.is_stopped = true;
        // The callback may never return. If it does, the thread ends by itself.
        let thread = self.thread.take().filter(|_| !state.is_in_callback);
        drop(state);
        self.pulse.changed.notify_one();
        _ = thread.map(JoinHandle::join);
    }
}

/// What the watchdog's thread has.
struct Watcher {
    pause: Duration,
    on_stall: Option<OnStall>,
    pulse: Arc<Pulse>,
    address: Arc<Address>,
    notebook: Notebook,
    loop_thread: Thread,
}

impl Watcher {
    fn watch(&self) {
        let mut state = self.pulse.lock();
        while !state.is_stopped {
            state = self.watch_until_it_moves(state);
        }
    }

    /// Takes at least one pause, so that a loop which wakes often need not wake this thread each time.
    fn watch_until_it_moves<'a>(&'a self, mut state: LockedPulse<'a>) -> LockedPulse<'a> {
        let (beats, turns, since) = (state.beats, self.address.counters.turns.get(), Instant::now());
        let mut stuck_for = Duration::ZERO;
        loop {
            let paused = self.pulse.changed.wait_timeout_while(state, self.pause, |state| !state.is_stopped);
            state = paused.unwrap_or_else(PoisonError::into_inner).0;
            if state.activity == Activity::Resting {
                break;
            }
            if state.is_stopped || state.beats != beats || self.address.counters.turns.get() != turns {
                return state;
            }
            if state.activity == Activity::Host {
                _ = self.address.post((), |_, ()| {});
            }
            stuck_for += self.pause;
            if let Some((_, callback)) = self.on_stall.as_ref().filter(|(limit, _)| stuck_for >= *limit) {
                state = self.tell(state, &**callback, since.elapsed());
                if state.beats != beats {
                    return state;
                }
                break;
            }
        }
        state.is_awaited = true;
        let woken = self.pulse.changed.wait_while(state, |state| state.is_awaited && !state.is_stopped);
        woken.unwrap_or_else(PoisonError::into_inner)
    }

    fn tell<'a>(
        &'a self,
        mut state: LockedPulse<'a>,
        callback: &dyn Fn(&Stall),
        duration: Duration,
    ) -> LockedPulse<'a> {
        // Under the lock the job cannot end, so its notes are still there.
        let task = match state.activity {
            Activity::Task(address) => Some(TaskInfo::new(self.notebook.get(address), TaskState::Running)),
            _ => None,
        };
        let held_by = state.activity.describe(&self.notebook);
        state.is_in_callback = true;
        drop(state);
        let stall = Stall { thread: self.loop_thread.clone(), duration, held_by, task };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| callback(&stall))) {
            let report = ReportOnDrop(Some(LoopError::panic("the callback of `on_stall`", payload)));
            _ = self.address.call((Box::new(|| drop(report)), Location::caller()));
        }
        let mut state = self.pulse.lock();
        state.is_in_callback = false;
        state
    }
}
