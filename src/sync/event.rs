//! A flag that tasks can wait for.

use super::wait_queue::{UNLIMITED, WaitQueue};
use std::cell::Cell;
use std::fmt;

/// A flag that tasks can wait for. It stays set until it is cleared.
///
/// ```
/// use ringloop::sync::Event;
/// use std::rc::Rc;
///
/// ringloop::run(async {
///     let ready = Rc::new(Event::new());
///     let shared = ready.clone();
///     ringloop::spawn(async move { shared.set() });
///     ready.wait().await;
///     assert!(ready.is_set());
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
pub struct Event {
    is_set: Cell<bool>,
    queue: WaitQueue,
}

impl Event {
    /// An event that is not set.
    pub fn new() -> Event {
        Event::default()
    }

    /// Whether it is set.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.get()
    }

    /// Sets it, and wakes all who wait, in order. They go on even if it is cleared before they run.
    #[inline]
    pub fn set(&self) {
        self.is_set.set(true);
        self.queue.release_all();
    }

    /// Makes later calls of [`wait`](Self::wait) wait for the next [`set`](Self::set).
    #[inline]
    pub fn clear(&self) {
        self.is_set.set(false);
    }

    /// Waits until it is set. The wait begins at the first poll.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting takes nothing from the event.
    #[inline]
    pub async fn wait(&self) {
        self.queue.claim(1, "an event", || if self.is_set() { UNLIMITED } else { 0 }).await;
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("is_set", &self.is_set()).field("waiting", &self.queue.waiting()).finish()
    }
}
