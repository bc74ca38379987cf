//! Reading and writing anything that is not a socket.

use super::Operation;
use crate::buf::{Buf, Room};
use crate::ring::entry::{OpKind, clamp_len};
use io_uring::{opcode, squeue, types::Fd};
use std::any::Any;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;

/// The kernel first tries a transfer on the loop's thread. A larger one than this goes straight to a worker.
const MOST_TO_TRY_INLINE: usize = 1 << 20;

/// Where in its file a read or write acts, and how.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// At most `i64::MAX`.
    Offset(u64),
    /// As `Offset`, in a file opened with `O_DIRECT`.
    Direct(u64),
    /// As `Direct`, for a read that fails unless it can go to the device at once. No worker runs it, so it needs no fence.
    DirectAtOnce(u64),
    /// The end of a regular file in append mode.
    End { moves_position: bool },
    /// The next bytes of a pipe or socket, which may take for ever.
    Stream,
    /// As `Stream`, for a terminal or other device, whose read may block even after it has polled as ready.
    Device,
}

impl Access {
    fn offset(self) -> u64 {
        match self {
            Access::Offset(offset) | Access::Direct(offset) | Access::DirectAtOnce(offset) => offset,
            Access::End { moves_position: false } => 0,
            Access::End { moves_position: true } | Access::Stream | Access::Device => u64::MAX,
        }
    }

    fn is_stream(self) -> bool {
        matches!(self, Access::Stream | Access::Device)
    }

    /// Whether a write of `len` bytes must skip the kernel's first try, on the loop's thread.
    fn writes_on_worker(self, len: usize) -> bool {
        match self {
            // On XFS that try can be short, and a worker then appends the rest after whatever came in between.
            Access::End { .. } => true,
            // On a worker, a terminal cannot block the loop, and a broken pipe's signal reaches nobody.
            Access::Stream | Access::Device => true,
            Access::Offset(_) | Access::Direct(_) | Access::DirectAtOnce(_) => len > MOST_TO_TRY_INLINE,
        }
    }

    fn shorten(self, len: usize, to: impl FnOnce(usize) -> usize) -> usize {
        if matches!(self, Access::Direct(_) | Access::DirectAtOnce(_)) { len } else { to(len) }
    }

    fn may_wait(self) -> bool {
        !matches!(self, Access::DirectAtOnce(_))
    }
}

fn on_worker_if(condition: bool, entry: squeue::Entry) -> squeue::Entry {
    if condition { entry.flags(squeue::Flags::ASYNC) } else { entry }
}

/// A slot of registered memory that a transfer's bytes lie in, and what keeps it filled until the transfer has ended.
pub(crate) struct MemorySlot {
    pub(crate) number: u16,
    pub(crate) _registration: Rc<dyn Any>,
}

/// Appends at most `len` bytes to `into`, within its capacity, and gives it back.
pub(crate) struct Read<D, R = Vec<u8>> {
    pub(crate) fd: D,
    pub(crate) access: Access,
    pub(crate) into: R,
    pub(crate) len: usize,
    pub(crate) slot: Option<MemorySlot>,
}

// SAFETY: the entry names only `fd` and the spare capacity of `into`, which nothing touches until `complete`.
// With a slot, the kernel checks that those addresses lie in it, and the ring keeps its pages at those addresses.
unsafe impl<D: AsFd + 'static, R: Room> Operation for Read<D, R> {
    type Output = (io::Result<usize>, R);
    const KIND: OpKind = OpKind::Read;

    fn entry(&mut self) -> squeue::Entry {
        let (fd, spare) = (Fd(self.fd.as_fd().as_raw_fd()), self.into.spare());
        let (into, len, offset) =
            (spare.as_mut_ptr().cast(), clamp_len(spare.len().min(self.len)), self.access.offset());
        let flags = if self.access.may_wait() { 0 } else { libc::RWF_NOWAIT };
        let entry = match &self.slot {
            Some(slot) => opcode::ReadFixed::new(fd, into, len, slot.number).offset(offset).rw_flags(flags).build(),
            None => opcode::Read::new(fd, into, len).offset(offset).rw_flags(flags).build(),
        };
        on_worker_if(self.access == Access::Device || self.len > MOST_TO_TRY_INLINE, entry)
    }

    fn waits_on_peer(&self) -> bool {
        self.access.is_stream()
    }

    // The kernel may give a worker any read that is allowed to wait: a direct one, say, over a dirty page.
    fn needs_fence(&self) -> bool {
        self.access.may_wait() || self.len > MOST_TO_TRY_INLINE
    }

    // A FIFO that has yet to see a writer reads as ended, but does not poll as ready.
    fn polls_first(&self) -> bool {
        self.access.is_stream()
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        self.access.may_wait().then(|| (self.fd.as_fd().as_raw_fd(), libc::POLLIN))
    }

    fn shorten(&mut self, to: impl FnOnce(usize) -> usize) {
        self.len = self.access.shorten(self.len, to);
    }

    unsafe fn complete(mut self, mut result: io::Result<usize>, _: u32) -> Self::Output {
        // The kernel finishes a short read only if it may wait. One that stops on a sector may not be at the file's end.
        if !self.access.may_wait()
            && result.as_ref().is_ok_and(|&count| (1..self.len).contains(&count) && count % 512 == 0)
        {
            result = Err(io::ErrorKind::WouldBlock.into());
        }
        if let Ok(count) = result {
            // SAFETY: `result` answers our own entry, so the kernel filled `count` spare bytes.
            unsafe { self.into.assume_filled(count) };
        }
        (result, self.into)
    }
}

/// Writes some of `range` of `from`, and gives that back.
pub(crate) struct Write<D, B> {
    pub(crate) fd: D,
    pub(crate) access: Access,
    pub(crate) from: B,
    pub(crate) range: Range<usize>,
    pub(crate) slot: Option<MemorySlot>,
}

// SAFETY: the entry names only `fd` and bytes borrowed from `from`, which nothing touches until `complete`.
unsafe impl<D: AsFd + 'static, B: AsRef<[u8]> + 'static> Operation for Write<D, B> {
    type Output = (io::Result<usize>, B);
    const KIND: OpKind = OpKind::Write;

    fn entry(&mut self) -> squeue::Entry {
        let (fd, bytes) = (Fd(self.fd.as_fd().as_raw_fd()), &self.from.as_ref()[self.range.clone()]);
        let (from, len, offset) = (bytes.as_ptr(), clamp_len(bytes.len()), self.access.offset());
        let entry = match &self.slot {
            Some(slot) => opcode::WriteFixed::new(fd, from, len, slot.number).offset(offset).build(),
            None => opcode::Write::new(fd, from, len).offset(offset).build(),
        };
        on_worker_if(self.access.writes_on_worker(bytes.len()), entry)
    }

    fn waits_on_peer(&self) -> bool {
        self.access.is_stream()
    }

    fn needs_fence(&self) -> bool {
        true
    }

    // A worker that found no room would hand the write back to the loop's thread.
    fn polls_first(&self) -> bool {
        self.access.is_stream()
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        Some((self.fd.as_fd().as_raw_fd(), libc::POLLOUT))
    }

    fn shorten(&mut self, to: impl FnOnce(usize) -> usize) {
        self.range.end = self.range.start + self.access.shorten(self.range.len(), to);
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        (result, self.from)
    }
}

/// Writes some of several buffers, in order, to a regular file.
pub(crate) struct WriteVectored<D> {
    fd: D,
    access: Access,
    slices: Vec<libc::iovec>,
    _from: Vec<Buf>,
}

impl<D> WriteVectored<D> {
    pub(crate) fn new(fd: D, access: Access, from: Vec<Buf>) -> WriteVectored<D> {
        let slice = |buf: &Buf| libc::iovec { iov_base: buf.as_ptr().cast_mut().cast(), iov_len: buf.len() };
        WriteVectored {
            fd,
            access,
            slices: from.iter().take(libc::UIO_MAXIOV as usize).map(slice).collect(),
            _from: from,
        }
    }

    fn len(&self) -> usize {
        self.slices.iter().map(|slice| slice.iov_len).sum()
    }
}

// SAFETY: the entry names only `fd`, `slices` and the bytes of the buffers, which stay put and which it only reads.
unsafe impl<D: AsFd + 'static> Operation for WriteVectored<D> {
    type Output = io::Result<usize>;
    const KIND: OpKind = OpKind::Write;

    fn entry(&mut self) -> squeue::Entry {
        let entry =
            opcode::Writev::new(Fd(self.fd.as_fd().as_raw_fd()), self.slices.as_ptr(), self.slices.len() as u32);
        on_worker_if(self.access.writes_on_worker(self.len()), entry.offset(self.access.offset()).build())
    }

    fn needs_fence(&self) -> bool {
        true
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        Some((self.fd.as_fd().as_raw_fd(), libc::POLLOUT))
    }

    fn shorten(&mut self, to: impl FnOnce(usize) -> usize) {
        let mut left = self.access.shorten(self.len(), to);
        for slice in &mut self.slices {
            slice.iov_len = slice.iov_len.min(left);
            left -= slice.iov_len;
        }
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result
    }
}
