//! Waiting until a point in time.

use crate::io_loop::{Alarm, Handle, budget, deadline_after, is_loop_running, now, waiting_for};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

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
        () if !is_loop_running() => Origin::NoLoop(delay),
        () if delay >= LONG_DELAY => Origin::LongDelay,
        () => Origin::Other,
    };
    Sleep { deadline: deadline_after(now(), delay), origin, alarm: None }
}

/// Waits until the loop's clock reaches `deadline`.
///
/// ```
/// use ringloop::time::{now, sleep_until};
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let deadline = now() + Duration::from_millis(2);
/// sleep_until(deadline).await;
/// assert!(now() >= deadline);
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, origin: Origin::Other, alarm: None }
}

#[derive(Clone, Copy)]
enum Origin {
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
    origin: Origin,
    alarm: Option<Alarm>,
}

impl Sleep {
    /// When it ends.
    ///
    /// ```
    /// use ringloop::time::{now, sleep};
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let limit = sleep(Duration::from_secs(60));
    /// println!("{:?} left", limit.deadline() - now());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the deadline has passed.
    ///
    /// ```
    /// use ringloop::time::sleep;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut nap = sleep(Duration::from_millis(1));
    /// (&mut nap).await;
    /// assert!(nap.is_elapsed());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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
        if let (Origin::NoLoop(delay), true) = (self.origin, handle.settings().virtual_time) {
            self.deadline = deadline_after(handle.now(), delay);
        }
        self.origin = Origin::Other;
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
            None if matches!(self.origin, Origin::LongDelay) => {
                self.origin = Origin::Other;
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
