//! Receives and sends on stream sockets. They repeat so often that they go without an allocation.

use crate::buf::Buf;
use crate::ring::entry::{STREAM_GROUP, clamp_len};
use crate::sys::message::{ENVELOPE_LEN, Envelope, Passed};
use crate::sys::socket;
use io_uring::{cqueue, opcode, squeue, types::Fd};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::{io, mem, ptr};

/// A multishot receive ends after this many bytes, which bounds what a stream holds unread.
pub(crate) const MULTISHOT_CAP: u32 = 128 * 1024;
const RECVSEND_POLL_FIRST: u16 = 1;
const CLOSE_ON_EXEC: u32 = libc::MSG_CMSG_CLOEXEC as u32;

/// The owner of a stream socket's receives and sends. It keeps the descriptor open.
pub(crate) trait Transfers: AsFd {
    /// An empty buffer is the end of the stream. After `last`, the operation is over.
    fn received(&self, result: io::Result<Buf>, last: bool);

    /// Descriptors came with the bytes that [`received`](Self::received) gets next. With `in_batch`, the kernel may
    /// already have taken later messages too. The ring may be borrowed meanwhile, so this must call nothing else.
    fn received_fds(&self, passed: Passed, in_batch: bool);

    /// Gives `buf` back with the number of its bytes that the kernel took, which may be zero.
    fn sent(self: Rc<Self>, buf: Buf, result: io::Result<usize>);
}

pub(in crate::ring) enum ReceiveMode {
    Once,
    /// Up to [`MULTISHOT_CAP`].
    Multishot,
    OnceWithFds(Box<Envelope>),
    /// The kernel has no cap for this, so its owner must cancel it. Each buffer starts with the control messages.
    MultishotWithFds(Box<Envelope>),
}

/// A receive into a buffer of the pool.
pub(in crate::ring) struct ReceiveBytes {
    pub(in crate::ring) owner: Rc<dyn Transfers>,
    pub(in crate::ring) mode: ReceiveMode,
    /// See [`may_have_missed_end`](Self::may_have_missed_end).
    pub(in crate::ring) needs_end_check: bool,
}

impl ReceiveBytes {
    #[inline]
    pub(in crate::ring) fn entry(&mut self) -> squeue::Entry {
        let fd = Fd(self.owner.as_fd().as_raw_fd());
        match &mut self.mode {
            ReceiveMode::Multishot => opcode::RecvMulti::new(fd, STREAM_GROUP).total_len(MULTISHOT_CAP).build(),
            ReceiveMode::MultishotWithFds(envelope) => {
                opcode::RecvMsgMulti::new(fd, envelope.prepare(0), STREAM_GROUP).flags(CLOSE_ON_EXEC).build()
            }
            ReceiveMode::Once | ReceiveMode::OnceWithFds(_) => self.once(0),
        }
    }

    /// Takes the flags of a completion after which the receive goes on, and says whether that has to be cancelled.
    ///
    /// The kernel tries a receive, and only then listens for news. What has come in between counts as one event, for
    /// which it takes the bytes, and misses a reset or the end of a Unix stream behind them. So once for each receive,
    /// when that first runs dry, the socket is asked. The next receive finds the end.
    #[inline]
    pub(in crate::ring) fn may_have_missed_end(&mut self, flags: u32) -> bool {
        !cqueue::sock_nonempty(flags) && mem::take(&mut self.needs_end_check) && socket::has_ended(self.owner.as_fd())
    }

    /// How much of each buffer comes before the bytes.
    #[inline]
    pub(in crate::ring) fn overhead(&self) -> usize {
        if let ReceiveMode::MultishotWithFds(_) = self.mode { ENVELOPE_LEN } else { 0 }
    }

    /// Receives at most `len` bytes, where zero means a whole buffer.
    #[inline]
    pub(in crate::ring) fn once(&mut self, len: usize) -> squeue::Entry {
        let fd = Fd(self.owner.as_fd().as_raw_fd());
        if let ReceiveMode::MultishotWithFds(_) = self.mode {
            self.mode = ReceiveMode::OnceWithFds(Envelope::new());
        }
        // Polling first keeps an idle socket from failing while the pool is empty.
        let entry = if let ReceiveMode::OnceWithFds(envelope) = &mut self.mode {
            let receive = opcode::RecvMsg::new(fd, envelope.prepare(len)).flags(CLOSE_ON_EXEC);
            receive.ioprio(RECVSEND_POLL_FIRST).buf_group(STREAM_GROUP).build()
        } else {
            opcode::Recv::new(fd, ptr::null_mut(), clamp_len(len))
                .ioprio(RECVSEND_POLL_FIRST)
                .buf_group(STREAM_GROUP)
                .build()
        };
        entry.flags(squeue::Flags::BUFFER_SELECT)
    }
}

/// A send that never waits for room. One that did would end up on a kernel worker if the peer half-closed.
pub(in crate::ring) struct SendBytes {
    pub(in crate::ring) owner: Rc<dyn Transfers>,
    pub(in crate::ring) buf: Buf,
}

impl SendBytes {
    /// Sends at most the first `len` bytes.
    #[inline]
    pub(in crate::ring) fn first(&self, len: usize) -> squeue::Entry {
        opcode::Send::new(Fd(self.owner.as_fd().as_raw_fd()), self.buf.as_ptr(), clamp_len(self.buf.len().min(len)))
            .flags(libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT)
            .build()
    }
}
