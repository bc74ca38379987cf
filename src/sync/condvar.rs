//! Waiting, with a mutex let go, for another task to change its value.

use super::MutexGuard;
use super::wait_queue::{self, UNLIMITED, WaitGuard, WaitQueue};
use std::fmt;
use std::future::poll_fn;

/// Lets a task release a [`Mutex`](super::Mutex) until another says that its value has changed.
///
/// A notification for which nobody waits is not kept.
///
/// ```
/// use ringloop::sync::{Condvar, Mutex};
/// use std::rc::Rc;
///
/// ringloop::run(async {
///     let state = Rc::new((Mutex::new(0), Condvar::new()));
///     let shared = state.clone();
///     ringloop::spawn(async move {
///         *shared.0.lock().await = 42;
///         shared.1.notify_one();
///     });
///     let answer = state.1.wait_while(state.0.lock().await, |answer| *answer == 0).await;
///     assert_eq!(*answer, 42);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
pub struct Condvar {
    queue: WaitQueue,
}

impl Condvar {
    /// A condition variable for which nobody waits.
    pub fn new() -> Condvar {
        Condvar::default()
    }

    /// Unlocks, waits for a notification, and locks again. Another task may have changed the value in between, so
    /// check it again, or use [`wait_while`](Self::wait_while).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call leaves the mutex unlocked, and a [`notify_one`](Self::notify_one) that had chosen
    /// it goes to the next waiter, even if the call was already waiting for the mutex.
    pub async fn wait<'a, T: ?Sized>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        let mutex = guard.mutex;
        let mut guard = Some(guard);
        let mut wait = WaitGuard::new(&self.queue, |notifications| {
            if notifications > 0 {
                self.notify_one();
            }
        });
        poll_fn(|cx| {
            let notified = wait.poll_woken(cx, "a condition variable");
            // Only now that it is in line, so that it cannot miss the next holder's notification.
            guard = None;
            notified
        })
        .await;
        let guard = mutex.lock().await;
        self.queue.leave(&mut wait.slot);
        guard
    }

    /// Calls [`wait`](Self::wait) for as long as `condition` is true, which may be not at all.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, as [`wait`](Self::wait) is.
    pub async fn wait_while<'a, T: ?Sized>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while condition(&mut guard) {
            guard = self.wait(guard).await;
        }
        guard
    }

    /// Wakes the task that has waited longest, if there is one.
    pub fn notify_one(&self) {
        if let Some(waker) = self.queue.choose(UNLIMITED) {
            wait_queue::wake(waker);
        }
    }

    /// Wakes all who wait, in order.
    pub fn notify_all(&self) {
        self.queue.release_all();
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").field("waiting", &self.queue.waiting()).finish()
    }
}
