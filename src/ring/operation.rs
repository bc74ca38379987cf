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

    #[cfg_attr(not(feature = "testing"), allow(dead_code))]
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
    /// posted, which keeps a closed script from being run, so the ring also waits for a no-op that is linked behind it.
    fn needs_fence(&self) -> bool {
        false
    }

    /// Lets a test make it move fewer bytes.
    #[cfg_attr(not(feature = "testing"), allow(dead_code))]
    fn shorten(&mut self, _to: impl FnOnce(usize) -> usize) {}

    /// The error to report if nobody takes `output`. An operation that changes nothing has none.
    fn failure(_output: Self::Output) -> Option<io::Error> {
        None
    }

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
    fn polls_first(&self) -> bool;
    fn needs_fence(&self) -> bool;
    #[cfg(feature = "testing")]
    fn kind(&self) -> OpKind;
    #[cfg(feature = "testing")]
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

    #[cfg(feature = "testing")]
    fn kind(&self) -> OpKind {
        T::KIND
    }

    #[cfg(feature = "testing")]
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
            Work::Recv { owner, multishot: false } => Work::recv_once(&**owner, 0),
            Work::Send { owner, buf } => Work::send(&**owner, buf, buf.len()),
            Work::Watch { fd, events, multishot, .. } => poll(*fd, *events).multi(*multishot).build(),
            Work::Once(operation) => operation.entry(),
        }
    }

    /// Receives at most `len` bytes, where zero means a whole buffer.
    #[inline]
    pub(super) fn recv_once(owner: &dyn Transfers, len: usize) -> squeue::Entry {
        // Polling first keeps an idle socket from failing while the pool is empty.
        opcode::Recv::new(Fd(owner.as_fd().as_raw_fd()), ptr::null_mut(), clamp_len(len))
            .ioprio(RECVSEND_POLL_FIRST)
            .buf_group(GROUP)
            .build()
            .flags(squeue::Flags::BUFFER_SELECT)
    }

    /// Sends at most the first `len` bytes.
    #[inline]
    pub(super) fn send(owner: &dyn Transfers, buf: &Buf, len: usize) -> squeue::Entry {
        let flags = libc::MSG_NOSIGNAL | if buf.is_pooled() { libc::MSG_DONTWAIT } else { 0 };
        opcode::Send::new(Fd(owner.as_fd().as_raw_fd()), buf.as_ptr(), clamp_len(buf.len().min(len)))
            .flags(flags)
            .build()
    }

    #[cfg(feature = "testing")]
    pub(super) fn kind(&self) -> OpKind {
        match self {
            Work::Recv { .. } => OpKind::Recv,
            Work::Send { .. } => OpKind::Send,
            Work::Watch { .. } => OpKind::Other,
            Work::Once(operation) => operation.kind(),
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

pub(super) fn poll(fd: RawFd, events: libc::c_short) -> opcode::PollAdd {
    opcode::PollAdd::new(Fd(fd), events.cast_unsigned().into())
}

/// Lengths are `u32` and results `i32`, and 4 GiB would wrap to 0. A whole number of pages keeps O_DIRECT aligned.
#[inline]
pub(super) fn clamp_len(len: usize) -> u32 {
    len.min(1 << 30) as u32
}
