//! What a loop notes about the turn that it is in: how large it is, and what the thread is doing.

use super::builder::Builder;
use super::sched::debug::Activity;
use super::stats::LoopCounters;
use super::watchdog::Pulse;
use std::cell::Cell;
use std::sync::Arc;

pub(crate) struct Meter {
    jobs_in_turn: Cell<usize>,
    sends_in_turn: Cell<usize>,
    /// Whether any setting needs to know the activity. If none does, it is not kept.
    keeps_activity: bool,
    activity: Cell<Activity>,
    /// Only if the loop has a watchdog.
    pub(super) pulse: Option<Arc<Pulse>>,
    counters: Arc<LoopCounters>,
}

impl Meter {
    pub(super) fn new(settings: &Builder, counters: Arc<LoopCounters>) -> Meter {
        Meter {
            jobs_in_turn: Cell::new(0),
            sends_in_turn: Cell::new(0),
            keeps_activity: settings.track_busy_time || settings.watches_jobs(),
            activity: Cell::new(Activity::Resting),
            pulse: Pulse::is_needed(settings).then(Arc::default),
            counters,
        }
    }

    #[inline]
    pub(super) fn begin_turn(&self, jobs: usize) {
        self.jobs_in_turn.set(jobs);
        self.sends_in_turn.set(0);
    }

    /// How many jobs were ready when this turn began.
    #[inline]
    pub(crate) fn jobs_in_turn(&self) -> usize {
        self.jobs_in_turn.get()
    }

    /// Counts a send, and returns how many this turn had before it.
    #[inline]
    pub(crate) fn count_send(&self) -> usize {
        self.sends_in_turn.replace(self.sends_in_turn.get() + 1)
    }

    /// Notes what the thread does from now on.
    #[inline]
    pub(super) fn note(&self, activity: Activity) {
        if self.keeps_activity {
            self.keep(activity);
        }
    }

    #[inline(never)]
    fn keep(&self, activity: Activity) {
        self.activity.set(activity);
        if let Some(clock) = &self.counters.busy_clock {
            clock.set_running(activity != Activity::Resting);
        }
        if let Some(pulse) = &self.pulse {
            pulse.beat(activity);
        }
    }

    /// What was last noted, on a loop that watches its jobs.
    pub(super) fn activity(&self) -> Activity {
        self.activity.get()
    }
}
