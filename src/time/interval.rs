//! Ticks at a fixed period.

use super::{Sleep, now, sleep, sleep_until};
use crate::io_loop::deadline_after;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

/// A tick that is no later than this, as in tokio, counts as on time. Otherwise every schedule with `Delay` would drift.
const TOLERANCE: Duration = Duration::from_millis(5);

/// Ticks now, and then once every `period`.
///
/// ```
/// use ringloop::time::interval;
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let mut ticks = interval(Duration::from_millis(1));
/// for beat in 0..3 {
///     ticks.tick().await;
///     println!("beat {beat}");
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    Interval::new(sleep(Duration::ZERO), period)
}

/// Ticks at `start`, and then once every `period`.
///
/// ```
/// use ringloop::time::{interval_at, now};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// // Without the tick at the start.
/// let period = Duration::from_millis(1);
/// interval_at(now() + period, period).tick().await;
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval::new(sleep_until(start), period)
}

/// What an [`Interval`] does when a tick is taken late: by over 5 ms, or by a whole period.
///
/// ```
/// use ringloop::time::{MissedTickBehavior, interval};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// // After a stall, one report is enough.
/// let mut reports = interval(Duration::from_secs(1));
/// reports.set_missed_tick_behavior(MissedTickBehavior::Skip);
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissedTickBehavior {
    /// Gives the missed ticks at once, and keeps the schedule.
    #[default]
    Burst,
    /// Starts a new schedule, with the next tick a whole period from now.
    Delay,
    /// Drops the missed ticks, and keeps the schedule.
    Skip,
}

/// The ticks of [`interval`] and [`interval_at`].
///
/// ```
/// use ringloop::spawn;
/// use ringloop::time::{interval, sleep};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let (mut job, mut progress) = (spawn(sleep(Duration::from_millis(3))), interval(Duration::from_millis(1)));
/// loop {
///     ringloop::select! {
///         result = &mut job => break result?,
///         _ = progress.tick() => println!("still working"),
///     }
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Debug)]
#[must_use = "an Interval does nothing unless its ticks are awaited"]
pub struct Interval {
    next: Sleep,
    period: Duration,
    missed: MissedTickBehavior,
    not_send: std::marker::PhantomData<*const ()>,
}

impl Interval {
    #[track_caller]
    fn new(first: Sleep, period: Duration) -> Interval {
        assert!(!period.is_zero(), "an interval's period must be more than zero; to give way, use `yield_now`");
        Interval { next: first, period, missed: MissedTickBehavior::default(), not_send: std::marker::PhantomData }
    }

    /// Waits for the next tick, and returns the time for which it was scheduled.
    ///
    /// ```
    /// use ringloop::time::interval;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut ticks = interval(Duration::from_millis(1));
    /// let (first, second) = (ticks.tick().await, ticks.tick().await);
    /// assert_eq!(second - first, Duration::from_millis(1));
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call uses up no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// As [`tick`](Self::tick), for hand-written futures.
    ///
    /// ```
    /// use ringloop::time::interval;
    /// use std::future::poll_fn;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut ticks = interval(Duration::from_millis(1));
    /// poll_fn(|cx| ticks.poll_tick(cx)).await;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.next).poll(cx));
        let (due, now) = (self.next.deadline(), now());
        let late = now.saturating_duration_since(due);
        let last_tick = match self.missed {
            MissedTickBehavior::Delay if late > TOLERANCE || late >= self.period => now,
            MissedTickBehavior::Skip => now - Duration::from_nanos((late.as_nanos() % self.period.as_nanos()) as u64),
            _ => due,
        };
        self.next = sleep_until(deadline_after(last_tick, self.period));
        Poll::Ready(due)
    }

    /// Makes the next tick come a whole period from now.
    ///
    /// ```
    /// use ringloop::time::interval;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut pings = interval(Duration::from_secs(30));
    /// // The peer has just spoken, so no ping is needed for a while.
    /// pings.reset();
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn reset(&mut self) {
        self.reset_at(deadline_after(now(), self.period));
    }

    /// Makes the next tick come at `deadline`.
    ///
    /// ```
    /// use ringloop::time::{interval, now};
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut saves = interval(Duration::from_secs(60));
    /// saves.tick().await;
    /// // Saves again at once.
    /// saves.reset_at(now());
    /// saves.tick().await;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn reset_at(&mut self, deadline: Instant) {
        self.next.reset(deadline);
    }

    /// The time between ticks.
    ///
    /// ```
    /// use ringloop::time::interval;
    /// use std::time::Duration;
    ///
    /// assert_eq!(interval(Duration::from_secs(5)).period().as_secs(), 5);
    /// ```
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What happens after a missed tick.
    ///
    /// ```
    /// use ringloop::time::{MissedTickBehavior, interval};
    /// use std::time::Duration;
    ///
    /// assert_eq!(interval(Duration::from_secs(5)).missed_tick_behavior(), MissedTickBehavior::Burst);
    /// ```
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed
    }

    /// Chooses what happens after a missed tick.
    ///
    /// ```
    /// use ringloop::time::{MissedTickBehavior, interval};
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// // A rate limit must not catch up in a burst.
    /// let mut permits = interval(Duration::from_millis(100));
    /// permits.set_missed_tick_behavior(MissedTickBehavior::Delay);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = behavior;
    }
}
