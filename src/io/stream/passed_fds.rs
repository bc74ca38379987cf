//! Descriptors that have come with the bytes of a Unix stream, and have not been taken.

use crate::sys::{fd, message::Passed};
use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// A stream that holds this many closes any more, so that a peer cannot use up the process's descriptors.
const MAX_HELD: usize = 64;

pub(crate) fn fds_lost() -> io::Error {
    let why = "descriptors that the peer sent were closed: too many were waiting, or the process has no room for more";
    io::Error::new(io::ErrorKind::QuotaExceeded, why)
}

#[derive(Default)]
pub(in crate::io) struct HeldFds(RefCell<Passed>);

impl HeldFds {
    /// Descriptors of a batch came before any reader could take those ahead of them, so they may pass the limit, while
    /// the process uses under half of its own. The kernel gives out the lowest free numbers.
    pub(in crate::io) fn keep(&self, passed: Passed, in_batch: bool) {
        let Passed { fds, lost } = &mut *self.0.borrow_mut();
        let are_plenty = || passed.fds.last().is_none_or(|last| (last.as_raw_fd() as usize) < fd::most_open() / 2);
        let has_room = fds.len() < MAX_HELD || (in_batch && are_plenty());
        *lost |= passed.lost || !has_room;
        if has_room {
            fds.extend(passed.fds);
        }
    }

    /// Whether [`take`](Self::take) has descriptors to give, or a loss to tell of.
    pub(in crate::io) fn has_news(&self) -> bool {
        let held = self.0.borrow();
        held.lost || !held.fds.is_empty()
    }

    /// A loss is told once, and leaves the descriptors that are held for the next call.
    pub(in crate::io) fn take(&self) -> io::Result<Vec<OwnedFd>> {
        let mut held = self.0.borrow_mut();
        if std::mem::take(&mut held.lost) { Err(fds_lost()) } else { Ok(std::mem::take(&mut held.fds)) }
    }

    pub(in crate::io) fn close_all(&self) {
        self.0.take();
    }
}
