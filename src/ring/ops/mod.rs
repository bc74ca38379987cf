//! What the ring can be asked to do. Each operation owns all that its entry names.
//!
//! Most have one result, and implement [`Operation`]: to add one, write it in the file of its subject, and give it to
//! `io_loop::Op::submit`. Those of streams, datagrams and polls repeat, so they have an owner instead of a future.

mod connection;
#[cfg(feature = "custom-ops")]
pub(crate) mod custom;
pub(super) mod datagrams;
mod file;
pub(super) mod stream;
mod transfer;
pub(super) mod wait;

pub(crate) use connection::*;
pub(crate) use file::*;
pub(crate) use transfer::*;
pub(crate) use wait::Timeout;

use super::entry::OpKind;
use io_uring::squeue;
use std::io;
use std::os::fd::RawFd;

/// A request that the kernel answers with exactly one completion.
///
/// # Safety
///
/// The entry may name only memory and descriptors that `self` keeps alive and does not otherwise touch. The ring
/// boxes `self` before it calls `entry`, and does not move it until `complete`, so pointers to fields are allowed.
/// The entry must not be multishot or linked, select a buffer, or skip its completion.
pub(crate) unsafe trait Operation: 'static {
    type Output;

    /// Decides whether its result counts as bytes, and which of a test's faults apply.
    const KIND: OpKind;

    /// Called again if the operation has to be retried.
    fn entry(&mut self) -> squeue::Entry;

    /// Whether it may wait for a peer for any length of time. One that does not holds the virtual clock still.
    fn waits_on_peer(&self) -> bool {
        false
    }

    /// Whether to wait for [`retry_when`](Self::retry_when) before the first try too.
    fn polls_first(&self) -> bool {
        false
    }

    /// Whether a kernel worker may run it on a file. The worker can still hold the file after the completion has been
    /// posted. A closed file then keeps its lock, a script cannot be run, and a FIFO still counts as open. So the ring
    /// also waits for a no-op that is linked behind it.
    fn needs_fence(&self) -> bool {
        false
    }

    /// Lets a test make it move fewer bytes.
    fn shorten(&mut self, _to: impl FnOnce(usize) -> usize) {}

    /// The descriptor and `poll(2)` events to wait for before a retry, should the kernel answer EAGAIN or EINTR.
    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        None
    }

    /// # Safety
    ///
    /// `result` and `flags` must be the kernel's answer to this operation's entry, or `result` an error.
    unsafe fn complete(self, result: io::Result<usize>, flags: u32) -> Self::Output;
}

/// An [`Operation`] and the callback for its output, with their types erased.
pub(super) trait Once {
    fn entry(&mut self) -> squeue::Entry;
    fn retry_when(&self) -> Option<(RawFd, libc::c_short)>;
    fn is_brief(&self) -> bool;
    fn polls_first(&self) -> bool;
    fn needs_fence(&self) -> bool;
    fn shorten(&mut self, to: &dyn Fn(usize) -> usize);

    /// # Safety
    ///
    /// As for [`Operation::complete`].
    unsafe fn complete(self: Box<Self>, result: io::Result<usize>, flags: u32);
}

pub(super) struct WithCallback<T, F> {
    pub(super) operation: T,
    pub(super) done: F,
}

impl<T: Operation, F: FnOnce(T::Output)> Once for WithCallback<T, F> {
    fn entry(&mut self) -> squeue::Entry {
        self.operation.entry()
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        self.operation.retry_when()
    }

    fn is_brief(&self) -> bool {
        !self.operation.waits_on_peer()
    }

    fn polls_first(&self) -> bool {
        self.operation.polls_first()
    }

    fn needs_fence(&self) -> bool {
        self.operation.needs_fence()
    }

    fn shorten(&mut self, to: &dyn Fn(usize) -> usize) {
        self.operation.shorten(to);
    }

    unsafe fn complete(self: Box<Self>, result: io::Result<usize>, flags: u32) {
        // SAFETY: the caller's promise.
        (self.done)(unsafe { self.operation.complete(result, flags) });
    }
}
