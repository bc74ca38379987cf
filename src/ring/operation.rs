//! What can be in flight: the contract with the kernel for one-shot operations, and the three kinds that streams
//! repeat so often that they go without an allocation.

use super::Buf;
use super::pool::GROUP;
use io_uring::{opcode, squeue, types::Fd};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;
use std::{io, ptr};

/// A multishot receive ends after this many bytes, which bounds what a stream holds unread.
const MULTISHOT_CAP: u32 = 128 * 1024;
const RECVSEND_POLL_FIRST: u16 = 1;

/// A request that the kernel answers with exactly one completion.
///
/// # Safety
///
/// The entry may name only memory and descriptors that `self` keeps alive and does not otherwise touch. The ring
/// boxes `self` before it calls `entry`, and does not move it until `complete`, so pointers to fields are allowed.
/// The entry must not be multishot or linked, select a buffer, or skip its completion.
pub(crate) unsafe trait Operation: 'static {
    type Output;

    /// Whether it may wait for a peer for any length of time. One that does not holds the virtual clock still.
    const WAITS_ON_PEER: bool = false;

    /// Called again if the operation has to be retried.
    fn entry(&mut self) -> squeue::Entry;

    /// The descriptor and `poll(2)` events to wait for before a retry, should the kernel answer EAGAIN or EINTR.
    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        None
    }

    /// # Safety
    ///
    /// `result` and `flags` must be the kernel's answer to this operation's entry, or `result` an error.
    unsafe fn complete(self, result: io::Result<usize>, flags: u32) -> Self::Output;
}

/// The owner of a stream socket's receives and sends. It keeps the descriptor open.
pub(crate) trait Transfers: AsFd {
    /// An empty buffer is the end of the stream. After `last`, the operation is over.
    fn received(&self, result: io::Result<Buf>, last: bool);

    /// Gives `buf` back with the number of its bytes that the kernel took, which may be zero.
    fn sent(self: Rc<Self>, buf: Buf, result: io::Result<usize>);
}

/// The owner of a wait for readiness. It keeps the descriptor open, and hears nothing after a cancel.
pub(crate) trait Watcher {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, last: bool);
}

/// An [`Operation`] with its type erased.
pub(super) trait Once {
    fn entry(&mut self) -> squeue::Entry;
    fn retry_when(&self) -> Option<(RawFd, libc::c_short)>;
    fn is_brief(&self) -> bool;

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
        !T::WAITS_ON_PEER
    }

    unsafe fn complete(self: Box<Self>, result: io::Result<usize>, flags: u32) {
        // SAFETY: the caller's promise.
        (self.done)(unsafe { self.operation.complete(result, flags) });
    }
}

/// Owns all that its entry names. None of that moves when the `Work` does.
pub(super) enum Work {
    Recv { owner: Rc<dyn Transfers>, multishot: bool },
    Send { owner: Rc<dyn Transfers>, buf: Buf },
    Watch { owner: Rc<dyn Watcher>, fd: RawFd, events: libc::c_short, multishot: bool },
    Once(Box<dyn Once>),
}

impl Work {
    #[inline]
    pub(super) fn entry(&mut self) -> squeue::Entry {
        match self {
            Work::Recv { owner, multishot: true } => {
                opcode::RecvMulti::new(Fd(owner.as_fd().as_raw_fd()), GROUP).total_len(MULTISHOT_CAP).build()
            }
            // Polling first keeps an idle socket from failing while the pool is empty.
            Work::Recv { owner, multishot: false } => {
                opcode::Recv::new(Fd(owner.as_fd().as_raw_fd()), ptr::null_mut(), 0)
                    .ioprio(RECVSEND_POLL_FIRST)
                    .buf_group(GROUP)
                    .build()
                    .flags(squeue::Flags::BUFFER_SELECT)
            }
            Work::Send { owner, buf } => {
                let flags = libc::MSG_NOSIGNAL | if buf.is_pooled() { libc::MSG_DONTWAIT } else { 0 };
                opcode::Send::new(Fd(owner.as_fd().as_raw_fd()), buf.as_ptr(), clamp_len(buf.len()))
                    .flags(flags)
                    .build()
            }
            Work::Watch { fd, events, multishot, .. } => poll(*fd, *events).multi(*multishot).build(),
            Work::Once(operation) => operation.entry(),
        }
    }

    /// The poll to put in the operation's place after EAGAIN or EINTR, if it should be retried.
    pub(super) fn entry_before_retry(&self) -> Option<squeue::Entry> {
        let (fd, events) = match self {
            Work::Recv { owner, .. } => (owner.as_fd().as_raw_fd(), libc::POLLIN),
            Work::Send { owner, buf } if !buf.is_pooled() => (owner.as_fd().as_raw_fd(), libc::POLLOUT),
            Work::Send { .. } => return None,
            Work::Watch { fd, events, .. } => (*fd, *events),
            Work::Once(operation) => operation.retry_when()?,
        };
        Some(poll(fd, events).build())
    }

    #[inline]
    pub(super) fn is_brief(&self) -> bool {
        matches!(self, Work::Once(operation) if operation.is_brief())
    }
}

fn poll(fd: RawFd, events: libc::c_short) -> opcode::PollAdd {
    opcode::PollAdd::new(Fd(fd), events.cast_unsigned().into())
}

/// Lengths are `u32` and results `i32`, and 4 GiB would wrap to 0. A whole number of pages keeps O_DIRECT aligned.
#[inline]
pub(super) fn clamp_len(len: usize) -> u32 {
    len.min(1 << 30) as u32
}
