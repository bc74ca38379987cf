//! Trying again after growing pauses, for the few things of which the kernel gives no notice.

use crate::io_loop::{Handle, Stats, budget};
use crate::time::sleep;
use std::future::poll_fn;
use std::io;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Repeats `attempt` for as long as it fails with `errno`.
pub(crate) async fn retry_while<T>(errno: i32, attempt: impl AsyncFnMut() -> io::Result<T>) -> io::Result<T> {
    Backoff::lasting(Duration::MAX).retry_while(errno, attempt).await
}

/// A series of pauses. Several retries may share one, and so its limit.
pub(crate) struct Backoff {
    next: Duration,
    left: Duration,
}

impl Backoff {
    fn lasting(total: Duration) -> Backoff {
        Backoff { next: FIRST_PAUSE, left: total }
    }

    /// Half a second, for an address or a lock that a process which has just died may still hold. The kernel takes its
    /// ring down about 50 ms after `wait` has returned, and until then the operations in it keep their files open.
    pub(crate) fn outlasting_dead_process() -> Backoff {
        Backoff::lasting(Duration::from_millis(500))
    }

    /// Repeats `attempt` for as long as it fails with `errno` and there are pauses left.
    pub(crate) async fn retry_while<T>(
        &mut self,
        errno: i32,
        mut attempt: impl AsyncFnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            // An attempt that never waits must not let its caller hog the loop.
            poll_fn(|cx| budget::poll_spend(cx)).await;
            let result = attempt().await;
            let Some(pause) = self.pause_after(errno, &result) else { return result };
            sleep(pause).await;
        }
    }

    /// For a call that is not async. It waits only if that holds up nothing: no loop runs, or it has no other work.
    pub(crate) fn retry_blocking_while<T>(
        &mut self,
        errno: i32,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let other_work = |of: Stats| of.tasks() + of.timers() + of.operations_in_flight() + of.run_queue_len();
        let may_block = || Handle::try_current().is_none_or(|handle| other_work(handle.stats()) == 0);
        loop {
            let result = attempt();
            let Some(pause) = self.pause_after(errno, &result).filter(|_| may_block()) else { return result };
            std::thread::sleep(pause);
        }
    }

    fn pause_after<T>(&mut self, errno: i32, result: &io::Result<T>) -> Option<Duration> {
        if self.left.is_zero() || result.as_ref().err()?.raw_os_error() != Some(errno) {
            return None;
        }
        let pause = self.next.min(self.left);
        self.left -= pause;
        self.next = LONGEST_PAUSE.min(self.next * 2);
        Some(pause)
    }
}
