//! Opening a loop: its ring, and the poll through which other threads wake it.

use super::builder::Builder;
use super::report::LoopError;
use super::state::Core;
use crate::ring::{Ring, Trigger, Watch, Watcher};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;

pub(super) fn open(settings: &Builder) -> io::Result<Rc<Core>> {
    if settings.max_blocking_threads == 0 {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "max_blocking_threads must be at least 1"));
    }
    let ring = Ring::new(&settings.ring)?;
    let eventfd = crate::sys::eventfd().map_err(|error| {
        let why = format!("cannot create the loop's eventfd: {error}: raise RLIMIT_NOFILE (ulimit -n)");
        io::Error::new(error.kind(), why)
    })?;
    let eventfd = Arc::new(File::from(eventfd));
    let core = Rc::new(Core::new(settings.clone(), ring, eventfd.clone()));
    core.meter.add_own_operations(1);
    Rc::new(WakePoll { eventfd, core: Rc::downgrade(&core) }).arm(&core);
    Ok(core)
}

/// Its completion only ends the loop's wait; the turn then finds the mail. A multishot poll fires on every write to
/// an eventfd, so the counter is never read.
struct WakePoll {
    eventfd: Arc<File>,
    core: Weak<Core>,
}

impl WakePoll {
    fn arm(self: Rc<Self>, core: &Core) {
        let fd = self.eventfd.as_raw_fd();
        core.ring.watch(Watch { owner: self, fd, events: libc::POLLIN, trigger: Trigger::Edge, _holder: None });
    }
}

impl Watcher for WakePoll {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, last: bool) {
        match (self.core.upgrade(), events) {
            // Somebody closed the descriptor behind our back; trying again would spin.
            (Some(core), Err(error)) if error.raw_os_error() == Some(libc::EBADF) => {
                core.reporter().report(LoopError::io("other threads can no longer wake the loop", error));
            }
            (Some(core), _) if last && !core.ring.is_closed() => self.arm(&core),
            _ => {}
        }
    }
}
