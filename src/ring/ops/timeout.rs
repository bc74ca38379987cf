//! A wait in real time, which the loop's virtual clock cannot shorten.

use crate::ring::{OpKind, Operation};
use io_uring::{opcode, squeue, types::Timespec};
use std::io;
use std::time::Duration;

/// Gives true if the time ran out, and false if it was cancelled.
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
