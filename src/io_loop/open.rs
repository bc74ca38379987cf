//! Opening a loop: its ring, and the poll through which other threads wake it.

use super::builder::Builder;
use super::fd_watch::FdWatch;
use super::report::LoopError;
use super::services::Service;
use super::state::Core;
use crate::ring::{Ring, Trigger};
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
    WakePoll::start(&core, eventfd);
    Ok(core)
}

/// Its completion only ends the loop's wait; the turn then finds the mail. An edge-triggered poll fires on every write
/// to an eventfd, so the counter is never read.
struct WakePoll {
    watch: FdWatch,
    _eventfd: Arc<File>,
}

impl Service for WakePoll {}

impl WakePoll {
    fn start(core: &Rc<Core>, eventfd: Arc<File>) {
        let owner = core.clone();
        let poll = core.services.insert(Rc::new_cyclic(|poll: &Weak<WakePoll>| {
            let poll = poll.clone();
            let on_answer = move || poll.upgrade().iter().for_each(|poll| poll.on_answer(&owner));
            WakePoll {
                watch: FdWatch::with_callback(core, eventfd.as_raw_fd(), libc::POLLIN, on_answer),
                _eventfd: eventfd,
            }
        }));
        poll.watch.arm(Trigger::Edge);
    }

    fn on_answer(&self, core: &Core) {
        match self.watch.take_answer() {
            // Somebody closed the descriptor behind our back; trying again would spin.
            Some(Err(error)) if error.raw_os_error() == Some(libc::EBADF) => {
                core.reporter().report(LoopError::io("other threads can no longer wake the loop", error));
            }
            // The kernel ends the poll if the completion queue overflows.
            _ => self.watch.arm(Trigger::Edge),
        }
    }
}
