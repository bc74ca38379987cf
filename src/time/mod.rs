//! Sleeps, timeouts and intervals, on the loop's clock.
//!
//! Timers never fire early, delays count from the time of the call, and huge durations saturate.

mod interval;
mod sleep;
mod timeout;

pub use crate::io_loop::now;
pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};
