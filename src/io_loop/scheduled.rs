//! [`Scheduled`], through which a callback is cancelled.

use super::callback::Callback;
use super::state::Core;
use std::fmt;
use std::rc::{Rc, Weak};

/// A callback that a loop will run. Dropping this cancels nothing.
///
/// ```
/// # use std::time::Duration;
/// ringloop::run(async {
///     let warning = ringloop::Handle::current().call_later(Duration::from_secs(5), || eprintln!("still working"));
///     ringloop::time::sleep(Duration::from_millis(1)).await;
///     warning.cancel();
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Scheduled {
    callback: Rc<Callback>,
    core: Weak<Core>,
}

impl Scheduled {
    pub(super) fn new(callback: Rc<Callback>, core: &Rc<Core>) -> Scheduled {
        Scheduled { callback, core: Rc::downgrade(core) }
    }

    /// Drops the callback without running it. Does nothing if it has already started.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.handle().call_soon(|| unreachable!()).cancel();
    /// io_loop.run_until_complete(async {});
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn cancel(&self) {
        if let (Some(timer), Some(core)) = (self.callback.timer.take(), self.core.upgrade()) {
            drop(core.timers.remove(timer));
        }
        self.callback.closure.take();
    }
}

impl fmt::Debug for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduled").finish_non_exhaustive()
    }
}
