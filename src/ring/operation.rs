//! What can be in flight, and the contract with the kernel for one-shot operations.
#![cfg_attr(not(feature = "testing"), allow(dead_code, reason = "kinds and shortening serve the fault hook"))]

use super::datagrams::ReceiveDatagrams;
use super::stream::{Receive, Send};
use super::watch::{FdPoll, Trigger, poll};
use io_uring::squeue;
use std::io;
use std::os::fd::RawFd;

/// What an operation does, for choosing which ones a test makes fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// Accepting a connection.
    Accept,
    /// Making a TCP connection.
    Connect,
    /// Receiving from a socket or a pipe.
    Recv,
    /// Sending to a socket or a pipe.
    Send,
    /// Opening a file.
    Open,
    /// Reading a file or standard input.
    Read,
    /// Writing a file, or standard output or error.
    Write,
    /// Syncing a file, or allocating space in it.
    Sync,
    /// Renaming, linking, creating or removing one entry of a directory.
    Path,
    /// An operation of the `custom-ops` feature.
    #[cfg_attr(not(feature = "custom-ops"), allow(dead_code))]
    Custom,
    /// The loop's own waits and closes, which never fail on request.
    #[doc(hidden)]
    Other,
    /// Reading or changing metadata, or listing a directory.
    Metadata,
}

/// A request that the kernel answers with exactly one completion.
///
/// # Safety
///
/// The entry may name only memory and descriptors that `self` keeps alive and does not otherwise touch. The ring
/// boxes `self` before it calls `entry`, and does not move it until `complete`, so pointers to fields are allowed.
/// The entry must not be multishot or linked, select a buffer, or skip its completion.
pub(crate) unsafe trait Operation: 'static {
    type Output;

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

/// An [`Operation`] with its type erased.
pub(super) trait Once {
    fn entry(&mut self) -> squeue::Entry;
    fn retry_when(&self) -> Option<(RawFd, libc::c_short)>;
    fn is_brief(&self) -> bool;
    fn polls_first(&self) -> bool;
    fn needs_fence(&self) -> bool;
    fn kind(&self) -> OpKind;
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

    fn kind(&self) -> OpKind {
        T::KIND
    }

    fn shorten(&mut self, to: &dyn Fn(usize) -> usize) {
        self.operation.shorten(to);
    }

    unsafe fn complete(self: Box<Self>, result: io::Result<usize>, flags: u32) {
        // SAFETY: the caller's promise.
        (self.done)(unsafe { self.operation.complete(result, flags) });
    }
}

/// Owns all that its entry names. None of that moves when the `Work` does.
pub(super) enum Work {
    Recv(Receive),
    Send(Send),
    Datagrams(ReceiveDatagrams),
    Poll(FdPoll),
    Once(Box<dyn Once>),
}

impl Work {
    #[inline]
    pub(super) fn entry(&mut self) -> squeue::Entry {
        match self {
            Work::Recv(receive) => receive.entry(),
            Work::Send(send) => send.first(usize::MAX),
            Work::Datagrams(receive) => receive.entry(),
            Work::Poll(watch) => watch.entry(watch.trigger == Trigger::Edge),
            Work::Once(operation) => operation.entry(),
        }
    }

    pub(super) fn kind(&self) -> OpKind {
        match self {
            Work::Recv(_) | Work::Datagrams(_) => OpKind::Recv,
            Work::Send(_) => OpKind::Send,
            Work::Poll(_) => OpKind::Other,
            Work::Once(operation) => operation.kind(),
        }
    }

    /// The poll to put in the operation's place after EAGAIN or EINTR, if the ring should retry it.
    pub(super) fn entry_before_retry(&self) -> Option<squeue::Entry> {
        let (fd, events) = match self {
            Work::Recv(_) | Work::Send(_) | Work::Datagrams(_) => return None,
            Work::Poll(watch) => (watch.fd, watch.events),
            Work::Once(operation) => operation.retry_when()?,
        };
        Some(poll(fd, events).build())
    }

    #[inline]
    pub(super) fn is_brief(&self) -> bool {
        matches!(self, Work::Once(operation) if operation.is_brief())
    }
}

/// Lengths are `u32` and results `i32`, and 4 GiB would wrap to 0. A whole number of pages keeps O_DIRECT aligned.
#[inline]
pub(super) fn clamp_len(len: usize) -> u32 {
    len.min(1 << 30) as u32
}
