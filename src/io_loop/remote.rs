//! [`Remote`], a loop's handle for other threads, and the loop's end of that connection.

use super::handle::Core;
use super::inbox::Inbox;
use super::{Handle, LoopError, Reporter};
use crate::ring::{Trigger, Watch, Watcher};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::{error, fmt, io};

/// A handle to a loop that any thread may use. It does not keep the loop open.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// let remote = io_loop.handle().remote();
/// std::thread::spawn(move || {
///     remote.call_soon(|| println!("on the loop's thread")).unwrap();
///     remote.stop();
/// });
/// io_loop.run_forever();
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote {
    inbox: Arc<Inbox>,
}

impl Remote {
    /// Runs `f` on the loop's thread, with the loop current. Closures run in the order in which they were sent.
    ///
    /// # Errors
    ///
    /// If the loop is closed. A loop that closes before it gets to `f` drops it.
    #[track_caller]
    pub fn call_soon(&self, f: impl FnOnce() + Send + 'static) -> Result<(), Closed> {
        let location = std::panic::Location::caller();
        self.inbox.post(Box::new(f), |mail, f| mail.calls.push((f, location))).map_err(|_| Closed(()))
    }

    /// Ends [`IoLoop::run_forever`](super::IoLoop::run_forever), after the closures sent before this call have run.
    pub fn stop(&self) {
        _ = self.call_soon(|| Handle::current().stop());
    }

    /// Whether the loop is closed, or has begun to close.
    pub fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("closed", &self.is_closed()).finish()
    }
}

/// The error for work sent to a loop that is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed(pub(crate) ());

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the loop is closed")
    }
}

impl error::Error for Closed {}

impl From<Closed> for io::Error {
    fn from(closed: Closed) -> io::Error {
        io::Error::other(closed)
    }
}

impl Handle {
    /// A handle to this loop for other threads.
    pub fn remote(&self) -> Remote {
        Remote { inbox: self.core.inbox.clone() }
    }

    pub(super) fn listen_for_mail(&self, eventfd: Arc<File>) {
        Rc::new(Bell { eventfd, core: Rc::downgrade(&self.core) }).arm(self);
    }

    pub(super) fn collect_mail(&self) {
        let Some(mail) = self.core.inbox.take() else { return };
        for slot in mail.wakes {
            self.core.scheduler.borrow_mut().wake(slot);
        }
        for (call, location) in mail.calls {
            Reporter::contain("a callback's destructor", || drop(self.schedule(None, call, location)));
        }
        for timer in mail.dropped_timers {
            Reporter::contain("a waker", || self.core.remove_timer(timer));
        }
    }
}

/// A multishot poll fires on every write to an eventfd, so the counter is never read.
struct Bell {
    eventfd: Arc<File>,
    core: Weak<Core>,
}

impl Bell {
    fn arm(self: Rc<Self>, handle: &Handle) {
        let fd = self.eventfd.as_raw_fd();
        handle.ring().watch(Watch { owner: self, fd, events: libc::POLLIN, trigger: Trigger::Edge, _holder: None });
    }
}

impl Watcher for Bell {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, last: bool) {
        let Some(core) = self.core.upgrade() else { return };
        let handle = Handle { core };
        match events {
            // Somebody closed the descriptor behind our back; trying again would spin.
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => {
                handle.report(LoopError::io("other threads can no longer wake the loop", error));
            }
            _ if last => self.arm(&handle),
            _ => {}
        }
        handle.collect_mail();
    }
}
