//! The failures of queued datagrams, which have no caller at the moment when they happen.
//!
//! The first is kept for the next flush. If none comes soon, the error handler is told as well, in one report for all
//! that failed meanwhile. Reports come further and further apart, so a peer that provokes failures cannot flood a log.

use crate::io_loop::{Handle, LoopError, LoopErrorKind, Scheduled};
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Failures {
    /// The first error number since the last flush.
    for_flush: Cell<Option<i32>>,
    /// How many failures neither a flush nor the handler has heard of, and the first one's error number.
    untold: Cell<Option<(usize, i32)>>,
    timer: Cell<Option<Scheduled>>,
    last_delay: Cell<Duration>,
}

impl Failures {
    #[cold]
    pub(super) fn add(self: &Rc<Self>, handle: &Handle, error: &io::Error) {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        self.for_flush.update(|first| first.or(Some(errno)));
        let (count, first) = self.untold.get().unwrap_or((0, errno));
        self.untold.set(Some((count + 1, first)));
        if count == 0 {
            let (failures, delay) = (self.clone(), (self.last_delay.get() * 2).clamp(FIRST_DELAY, LONGEST_DELAY));
            self.timer.set(Some(handle.call_later(delay, move || {
                failures.last_delay.set(delay);
                failures.report(&Handle::current());
            })));
        }
    }

    fn take_untold(&self) -> Option<(usize, i32)> {
        self.timer.take().inspect(|timer| timer.cancel());
        self.untold.take()
    }

    /// What a flush returns.
    pub(super) fn take(&self) -> io::Result<()> {
        self.take_untold();
        self.for_flush.take().map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    /// Tells the error handler now of what nobody has heard of.
    pub(super) fn report(&self, handle: &Handle) {
        if let Some((count, errno)) = self.take_untold() {
            let what = match count {
                1 => "sending a queued datagram failed".into(),
                _ => format!("sending queued datagrams failed {count} times, at first with"),
            };
            handle.report(LoopError::new(LoopErrorKind::Unsent, what, Some(io::Error::from_raw_os_error(errno))));
        }
    }
}
