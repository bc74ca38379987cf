//! How much time background tasks get: all that the foreground leaves, and a twentieth of the rest.

use crate::sys::util::Random;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long one poll of a background task lasts, if the task cooperates.
pub(in crate::io_loop) const SLICE: Duration = Duration::from_micros(50);
const SLICE_NANOS: i64 = SLICE.as_nanos() as i64;
/// A foreground that never rests gets this many times what the background gets.
const FOREGROUND_WEIGHT: i64 = 19;

/// Consulted once in each turn that ends with a background task ready, and in no other.
pub(in crate::io_loop) struct Share {
    /// Since when background tasks have been waiting for the foreground.
    waiting_since: Cell<Option<Instant>>,
    /// What they have earned by waiting. It is negative after one of them overran.
    credit_nanos: Cell<i64>,
    turns_waited: Cell<i64>,
    random: Random,
}

impl Share {
    pub(in crate::io_loop) fn new() -> Share {
        Share { waiting_since: None.into(), credit_nanos: 0.into(), turns_waited: 0.into(), random: Random::new(0) }
    }

    /// For how long background tasks may run from `now` on. Zero means not at all.
    pub(in crate::io_loop) fn allowance(&self, now: Instant, foreground_is_ready: bool) -> Duration {
        let waited = self.waiting_since.take().map_or(0, |since| (now - since).as_nanos() as i64);
        let credit = if foreground_is_ready { self.credit_nanos.get() + waited / FOREGROUND_WEIGHT } else { 0 };
        self.credit_nanos.set(credit);
        match credit {
            _ if !foreground_is_ready => SLICE,
            SLICE_NANOS.. => Duration::from_nanos(credit as u64),
            _ => Duration::ZERO,
        }
    }

    /// When background tasks will have earned a slice, if the foreground never rests. They wait from now on, at the latest.
    pub(in crate::io_loop) fn next_slice(&self) -> Instant {
        let since = self.waiting_since.get().unwrap_or_else(Instant::now);
        self.waiting_since.set(Some(since));
        since + Duration::from_nanos(((SLICE_NANOS - self.credit_nanos.get()).max(0) * FOREGROUND_WEIGHT) as u64)
    }

    /// Charges for time that the foreground was kept waiting. Credit that was not used is kept only up to one slice.
    pub(in crate::io_loop) fn charge(&self, time: Duration) {
        self.credit_nanos.update(|credit| (credit - time.as_nanos() as i64).min(SLICE_NANOS));
    }

    /// Notes since when background tasks are waiting, or that none is.
    pub(in crate::io_loop) fn set_waiting_since(&self, since: Option<Instant>) {
        self.waiting_since.set(since);
    }

    /// In virtual time turns are counted instead, so that a run repeats. Returns whether one task may run.
    pub(in crate::io_loop) fn allows_one(&self, foreground_is_ready: bool) -> bool {
        let allowed = !foreground_is_ready || self.turns_waited.get() == FOREGROUND_WEIGHT;
        self.turns_waited.update(|turns| if allowed { 0 } else { turns + 1 });
        allowed
    }

    /// The units of budget that a poll has whatever the time. Nested combinators need several to get anywhere, so now
    /// and then a poll has more: otherwise they could stall on a machine where a slice is over at once.
    pub(in crate::io_loop) fn guaranteed_units(&self) -> u32 {
        if self.random.next().is_multiple_of(64) { 16 } else { 1 }
    }
}
