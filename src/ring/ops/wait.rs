//! Waiting for a descriptor to be ready, or for a time.
//!
//! The kernel ends a poll for events that nobody asked for, such as a peer's half-close during a wait for room, and
//! would end the next at once. Such a poll goes on as a multishot one, which speaks only when something changes.

use super::Operation;
use crate::ring::entry::OpKind;
use io_uring::types::{Fd, Timespec};
use io_uring::{opcode, squeue};
use libc::c_short;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

const ALWAYS_WANTED: c_short = libc::POLLERR | libc::POLLHUP | libc::POLLNVAL;

/// When a poll answers. Either kind answers at once if the descriptor is ready when it starts.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Trigger {
    /// Once, when the descriptor is ready.
    Level,
    /// For each new event, until it is cancelled. The kernel may end it too.
    Edge,
}

/// The owner of a poll. It hears nothing after a cancel of its own, and ECANCELED when the ring closes.
pub(crate) trait PollOwner {
    fn ready(self: Rc<Self>, interest: c_short, events: io::Result<c_short>, last: bool);
}

pub(crate) struct FdPoll {
    /// Keeps `fd` open, or finishes the poll before it closes.
    pub(crate) owner: Rc<dyn PollOwner>,
    pub(crate) fd: RawFd,
    pub(crate) events: c_short,
    pub(crate) trigger: Trigger,
}

impl FdPoll {
    pub(in crate::ring) fn entry(&self, multishot: bool) -> squeue::Entry {
        poll(self.fd, self.events).multi(multishot).build()
    }

    pub(in crate::ring) fn wants(&self, events: c_short) -> bool {
        events & (self.events | ALWAYS_WANTED) != 0
    }
}

pub(in crate::ring) fn poll(fd: RawFd, events: c_short) -> opcode::PollAdd {
    opcode::PollAdd::new(Fd(fd), events.cast_unsigned().into())
}

/// A wait in real time, which the loop's virtual clock cannot shorten. Gives false if it was cancelled.
pub(crate) struct Timeout(Timespec);

impl Timeout {
    pub(crate) fn new(time: Duration) -> Timeout {
        // The kernel's seconds are signed.
        Timeout(time.min(Duration::from_secs(u32::MAX.into())).into())
    }
}

// SAFETY: the entry points only at the one field.
unsafe impl Operation for Timeout {
    type Output = bool;
    const KIND: OpKind = OpKind::Other;

    fn waits_on_peer(&self) -> bool {
        true
    }

    fn entry(&mut self) -> squeue::Entry {
        opcode::Timeout::new(&raw const self.0).build()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> bool {
        result.is_err_and(|error| error.raw_os_error() == Some(libc::ETIME))
    }
}
