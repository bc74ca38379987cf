//! Sleeps, timeouts and intervals, on the loop's clock.
//!
//! Timers never fire early, delays count from the time of the call, and huge durations saturate.

pub use crate::io_loop::now;

use crate::io_loop::{Alarm, Handle, budget, deadline_after, is_loop_running, keep_wait_reason, waiting_for};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{error, fmt, io};

/// A delay this long has hardly ever passed by its first poll, so that poll does not read the clock.
const LONG_DELAY: Duration = Duration::from_secs(1);

/// Waits until `delay` has passed, counted from this call.
///
/// ```
/// use ringloop::time::{now, sleep};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let start = now();
/// sleep(Duration::from_millis(2)).await;
/// assert!(now() - start >= Duration::from_millis(2));
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
#[inline]
pub fn sleep(delay: Duration) -> Sleep {
    let origin = match () {
        () if !is_loop_running() => DeadlineOrigin::NoLoop(delay),
        () if delay >= LONG_DELAY => DeadlineOrigin::LongDelay,
        () => DeadlineOrigin::Other,
    };
    Sleep { deadline: deadline_after(now(), delay), origin, alarm: None }
}

/// Waits until the loop's clock reaches `deadline`.
///
/// # Cancel safety
///
/// Cancel safe.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, origin: DeadlineOrigin::Other, alarm: None }
}

#[derive(Clone, Copy)]
enum DeadlineOrigin {
    /// The deadline is in real time, and has to be worked out again for a loop with a virtual clock.
    NoLoop(Duration),
    LongDelay,
    Other,
}

/// The future of [`sleep`] and [`sleep_until`]. It is `Send`, `Sync` and `Unpin`, and may be dropped on any thread.
///
/// ```
/// use ringloop::time::{interval, sleep};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// // One deadline for a whole loop.
/// let (mut limit, mut ticks) = (sleep(Duration::from_millis(3)), interval(Duration::from_millis(1)));
/// loop {
///     ringloop::select! {
///         () = &mut limit => break,
///         _ = ticks.tick() => println!("tick"),
///     }
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Panics
///
/// If polled while no loop is running.
#[must_use = "a Sleep does nothing unless it is awaited"]
pub struct Sleep {
    deadline: Instant,
    origin: DeadlineOrigin,
    alarm: Option<Alarm>,
}

impl Sleep {
    /// When it ends.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the deadline has passed.
    pub fn is_elapsed(&self) -> bool {
        self.deadline <= now()
    }

    /// Moves the deadline, even of a sleep that has ended. A task that waits for it goes on waiting, unless the new
    /// deadline has passed.
    ///
    /// ```
    /// use ringloop::time::{now, sleep};
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut idle = sleep(Duration::from_millis(1));
    /// // Something has happened, so the idle time starts again.
    /// idle.reset(now() + Duration::from_millis(2));
    /// idle.await;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn reset(&mut self, deadline: Instant) {
        let waker = self.alarm.take().and_then(Alarm::into_waker);
        *self = sleep_until(deadline);
        match waker {
            Some(waker) if self.is_elapsed() => waker.wake(),
            waker => self.alarm = waker.map(|waker| Alarm::set(deadline, &waker)),
        }
    }

    #[inline(never)]
    fn start(&mut self, cx: &Context<'_>) -> Poll<()> {
        let handle = Handle::current();
        if let (DeadlineOrigin::NoLoop(delay), true) = (self.origin, handle.settings().virtual_time) {
            self.deadline = deadline_after(handle.now(), delay);
        }
        self.origin = DeadlineOrigin::Other;
        // With the budget spent, the timer does the yielding: it fires at the end of this turn, and then this is ready
        // whatever the budget. So a busy neighbour in the same task cannot hold off a timeout.
        if !budget::is_spent() && self.deadline <= handle.now() {
            budget::charge(1);
            return Poll::Ready(());
        }
        self.set_alarm(cx)
    }

    #[inline(always)]
    fn set_alarm(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.alarm = Some(Alarm::set(self.deadline, cx.waker()));
        waiting_for("a timer")
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match &self.alarm {
            Some(alarm) if alarm.is_here() => {
                ready!(alarm.poll(cx.waker()));
                self.alarm = None;
                Poll::Ready(())
            }
            None if matches!(self.origin, DeadlineOrigin::LongDelay) => {
                self.origin = DeadlineOrigin::Other;
                self.set_alarm(cx)
            }
            _ => self.start(cx),
        }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline).finish()
    }
}

/// Waits for `future`, but no longer than `limit`, counted from this call.
///
/// The future is polled first, so one that is ready wins even after the deadline. The timeout fires however busy
/// the future keeps its task.
///
/// ```
/// use std::time::Duration;
///
/// let never = std::future::pending::<()>();
/// assert!(ringloop::run(ringloop::time::timeout(Duration::from_millis(1), never))?.is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// As safe as `future`, which is dropped with the `Timeout`.
#[inline]
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep(limit) }
}

/// As [`timeout`], until the loop's clock reaches `deadline`.
///
/// ```
/// use ringloop::net::TcpStream;
/// use ringloop::time::{now, timeout_at};
/// use std::time::Duration;
///
/// /// The connect and the greeting share one deadline.
/// async fn connect(addr: &str) -> std::io::Result<TcpStream> {
///     let deadline = now() + Duration::from_secs(5);
///     let mut stream = timeout_at(deadline, TcpStream::connect(addr)).await??;
///     timeout_at(deadline, stream.read_line(&mut String::new())).await??;
///     Ok(stream)
/// }
/// ```
///
/// # Cancel safety
///
/// As safe as `future`, which is dropped with the `Timeout`.
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep_until(deadline) }
}

/// The future of [`timeout`] and [`timeout_at`].
#[derive(Debug)]
#[must_use = "a Timeout does nothing unless it is awaited"]
pub struct Timeout<F> {
    future: F,
    sleep: Sleep,
}

impl<F> Timeout<F> {
    /// Gives up the deadline and returns the future.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::time::timeout;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut limited = timeout(Duration::ZERO, spawn(async { 42 }));
    /// if (&mut limited).await.is_err() {
    ///     println!("this is taking a while");
    ///     assert_eq!(limited.into_inner().await?, 42);
    /// }
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn into_inner(self) -> F {
        self.future
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // SAFETY: `future` is pinned whenever `self` is: nothing moves it out of a pinned `Timeout`, which has no
        // destructor and is `Unpin` only if `F` is.
        let (future, sleep) = unsafe {
            let Timeout { future, sleep } = self.get_unchecked_mut();
            (Pin::new_unchecked(future), sleep)
        };
        match future.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => keep_wait_reason(|| Pin::new(sleep).poll(cx)).map(|()| Err(Elapsed(()))),
        }
    }
}

/// The error of a [`timeout`] that ran out. Converts to an I/O error of kind `TimedOut`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed(());

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("timed out")
    }
}

impl error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, elapsed)
    }
}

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
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call uses up no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// As [`tick`](Self::tick), for hand-written futures.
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
    pub fn reset(&mut self) {
        self.reset_at(deadline_after(now(), self.period));
    }

    /// Makes the next tick come at `deadline`.
    pub fn reset_at(&mut self, deadline: Instant) {
        self.next.reset(deadline);
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What happens after a missed tick.
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed
    }

    /// Chooses what happens after a missed tick.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = behavior;
    }
}
