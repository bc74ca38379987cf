//! Reading and writing anything that is not a socket, and waiting for any descriptor.

use crate::ring::operation::clamp_len;
use crate::ring::watch::poll;
use crate::ring::{OpKind, Operation};
use io_uring::{opcode, squeue, types::Fd};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};

/// Where in its file a read or write acts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// At most `i64::MAX`.
    Offset(u64),
    /// As `Offset`, in a file opened with `O_DIRECT`.
    Direct(u64),
    /// The kernel's position in a regular file: the end, in append mode.
    Position,
    /// The next bytes of a pipe, terminal or device, which may take for ever.
    Stream,
}

impl Place {
    fn offset(self) -> u64 {
        match self {
            Place::Offset(offset) | Place::Direct(offset) => offset,
            Place::Position | Place::Stream => u64::MAX,
        }
    }

    fn shorten(self, len: usize, to: impl FnOnce(usize) -> usize) -> usize {
        if matches!(self, Place::Direct(_)) { len } else { to(len) }
    }
}

/// Appends at most `len` bytes to `into`, within its capacity, and gives it back.
pub(crate) struct Read<D> {
    pub(crate) fd: D,
    pub(crate) place: Place,
    pub(crate) into: Vec<u8>,
    pub(crate) len: usize,
}

// SAFETY: the entry names only `fd` and the spare capacity of `into`, which nothing touches until `complete`.
unsafe impl<D: AsFd + 'static> Operation for Read<D> {
    type Output = (io::Result<usize>, Vec<u8>);
    const KIND: OpKind = OpKind::Read;

    fn entry(&mut self) -> squeue::Entry {
        let (fd, spare) = (Fd(self.fd.as_fd().as_raw_fd()), self.into.spare_capacity_mut());
        opcode::Read::new(fd, spare.as_mut_ptr().cast(), clamp_len(spare.len().min(self.len)))
            .offset(self.place.offset())
            .build()
    }

    fn waits_on_peer(&self) -> bool {
        self.place == Place::Stream
    }

    fn needs_fence(&self) -> bool {
        matches!(self.place, Place::Offset(_))
    }

    // A FIFO that has yet to see a writer reads as ended, but does not poll as ready.
    fn polls_first(&self) -> bool {
        self.place == Place::Stream
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        Some((self.fd.as_fd().as_raw_fd(), libc::POLLIN))
    }

    fn shorten(&mut self, to: impl FnOnce(usize) -> usize) {
        self.len = self.place.shorten(self.len, to);
    }

    unsafe fn complete(mut self, result: io::Result<usize>, _: u32) -> Self::Output {
        if let Ok(count) = result {
            // SAFETY: `result` answers our own entry, so the kernel filled `count` spare bytes.
            unsafe { self.into.set_len(self.into.len() + count) };
        }
        (result, self.into)
    }
}

/// Writes some of `range` of `from`, and gives that back.
pub(crate) struct Write<D, B> {
    pub(crate) fd: D,
    pub(crate) place: Place,
    pub(crate) from: B,
    pub(crate) range: Range<usize>,
}

// SAFETY: the entry names only `fd` and bytes borrowed from `from`, which nothing touches until `complete`.
unsafe impl<D: AsFd + 'static, B: AsRef<[u8]> + 'static> Operation for Write<D, B> {
    type Output = (io::Result<usize>, B);
    const KIND: OpKind = OpKind::Write;

    fn entry(&mut self) -> squeue::Entry {
        let (fd, bytes) = (Fd(self.fd.as_fd().as_raw_fd()), &self.from.as_ref()[self.range.clone()]);
        let entry = opcode::Write::new(fd, bytes.as_ptr(), clamp_len(bytes.len())).offset(self.place.offset()).build();
        // On a kernel worker, a terminal cannot block the loop, and a broken pipe's signal reaches nobody.
        if self.place == Place::Stream { entry.flags(squeue::Flags::ASYNC) } else { entry }
    }

    fn waits_on_peer(&self) -> bool {
        self.place == Place::Stream
    }

    fn needs_fence(&self) -> bool {
        self.place != Place::Stream
    }

    // A worker that found no room would hand the write back to the loop's thread.
    fn polls_first(&self) -> bool {
        self.place == Place::Stream
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        Some((self.fd.as_fd().as_raw_fd(), libc::POLLOUT))
    }

    fn shorten(&mut self, to: impl FnOnce(usize) -> usize) {
        self.range.end = self.range.start + self.place.shorten(self.range.len(), to);
    }

    fn failure((result, _): Self::Output) -> Option<io::Error> {
        result.err()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        (result, self.from)
    }
}

/// Waits once for `poll(2)` events on a descriptor.
pub(crate) struct Poll<D> {
    pub(crate) fd: D,
    pub(crate) events: libc::c_short,
}

// SAFETY: the entry names only `fd`.
unsafe impl<D: AsFd + 'static> Operation for Poll<D> {
    type Output = io::Result<()>;
    const KIND: OpKind = OpKind::Other;

    fn entry(&mut self) -> squeue::Entry {
        poll(self.fd.as_fd().as_raw_fd(), self.events).build()
    }

    fn waits_on_peer(&self) -> bool {
        true
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(drop)
    }
}
