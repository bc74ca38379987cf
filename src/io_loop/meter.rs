//! What the loop counts about its own turns.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Meter {
    turns: Cell<u64>,
    jobs_in_turn: Cell<usize>,
    sends_in_turn: Cell<usize>,
    /// Operations in flight that the loop started for itself.
    own_operations: Cell<usize>,
    /// Up to `busy_since`. `None` unless the settings ask for it, and then no method reads the clock.
    busy_time: Cell<Option<Duration>>,
    busy_since: Cell<Option<Instant>>,
}

impl Meter {
    pub(super) fn new(tracks_busy_time: bool) -> Meter {
        Meter { busy_time: tracks_busy_time.then_some(Duration::ZERO).into(), ..Meter::default() }
    }

    #[inline]
    pub(super) fn begin_turn(&self, jobs: usize) {
        self.jobs_in_turn.set(jobs);
        self.sends_in_turn.set(0);
    }

    #[inline]
    pub(super) fn count_turn(&self) {
        self.turns.update(|turns| turns + 1);
    }

    pub(super) fn turns(&self) -> u64 {
        self.turns.get()
    }

    #[inline]
    pub(super) fn jobs_in_turn(&self) -> usize {
        self.jobs_in_turn.get()
    }

    /// Counts a send, and returns how many this turn had before it.
    #[inline]
    pub(super) fn count_send(&self) -> usize {
        self.sends_in_turn.replace(self.sends_in_turn.get() + 1)
    }

    pub(super) fn own_operations(&self) -> usize {
        self.own_operations.get()
    }

    pub(super) fn add_own_operations(&self, change: isize) {
        self.own_operations.update(|count| count.saturating_add_signed(change));
    }

    #[inline]
    pub(super) fn tracks_busy_time(&self) -> bool {
        self.busy_time.get().is_some()
    }

    /// Notes that the thread begins, or ceases, to work for the loop.
    #[inline]
    pub(super) fn set_busy(&self, is_busy: bool) {
        if self.tracks_busy_time() {
            let now = Instant::now();
            let lately = self.busy_since.replace(is_busy.then_some(now)).map_or(Duration::ZERO, |since| now - since);
            self.busy_time.update(|total| total.map(|total| total + lately));
        }
    }

    pub(super) fn busy_time(&self) -> Option<Duration> {
        Some(self.busy_time.get()? + self.busy_since.get().map_or(Duration::ZERO, |since| since.elapsed()))
    }
}
