//! An open file's descriptor, and the single reads and writes that every method is made of.

use super::AlignedBuf;
use super::aligned::Sealed;
use crate::io_loop::{Handle, LoopBinding, Op, budget};
use crate::ring::ops::{Place, Read, Write};
use crate::ring::{Buf, OpKind, spare};
use crate::sys::fd;
use crate::sys::transfer::{self, Target};
use std::cell::{Cell, OnceCell};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::{fs, io};

/// The most that one step reads or writes through a copy. It bounds both the memory and how long the loop is held.
pub(super) const CHUNK: usize = 1 << 20;
/// A read in place costs one more unit of the task's budget for each so many bytes.
const BYTES_PER_BUDGET_UNIT: usize = 4096;

/// Operations and blocking jobs each hold one, so the descriptor outlives them.
pub(super) type SharedFile = Arc<fs::File>;
pub(super) type Reading = Op<Read<SharedFile>>;
pub(super) type Writing<B> = Op<Write<SharedFile, B>>;

#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// A pipe, terminal or character device, as opposed to something with a fixed content.
    pub(super) is_stream: bool,
    pub(super) is_direct: bool,
    pub(super) appends: bool,
}

pub(super) struct OpenFile {
    pub(super) file: SharedFile,
    pub(super) binding: LoopBinding,
    traits: OnceCell<Traits>,
    /// The file system has refused to read without waiting.
    needs_ring: Cell<bool>,
    /// Counts the changes made through this handle, after each of which what was read ahead may be stale.
    pub(super) changes: Cell<u64>,
}

impl OpenFile {
    pub(super) fn new(file: fs::File, binding: LoopBinding) -> OpenFile {
        OpenFile { file: Arc::new(file), binding, traits: OnceCell::new(), needs_ring: false.into(), changes: 0.into() }
    }

    #[inline]
    pub(super) fn traits(&self) -> Traits {
        // If these calls fail, so will the read or write, with the same error.
        *self.traits.get_or_init(|| {
            let flags = fd::flags(self.file.as_fd()).unwrap_or(0);
            let kind = fd::file_type(self.file.as_fd()).unwrap_or(libc::S_IFREG);
            let is_stream = !matches!(kind, libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR);
            Traits { is_stream, is_direct: flags & libc::O_DIRECT != 0, appends: flags & libc::O_APPEND != 0 }
        })
    }

    #[inline]
    pub(super) fn place_at(&self, offset: u64) -> io::Result<Place> {
        // The ring would take the largest offset for the file position, and ignore any on a pipe.
        let refuse = |errno| Err(io::Error::from_raw_os_error(errno));
        match self.traits() {
            _ if offset > i64::MAX as u64 => refuse(libc::EINVAL),
            Traits { is_stream: true, .. } => {
                io::Seek::stream_position(&mut &*self.file).map(|_| Place::Offset(offset))
            }
            Traits { is_direct: true, .. } => Ok(Place::Direct(offset)),
            _ => Ok(Place::Offset(offset)),
        }
    }

    /// Reads what the page cache holds, in place. `None` means that the ring has to do it.
    #[inline]
    pub(super) fn read_cached(&self, handle: &Handle, place: Place, into: Target<'_>) -> Option<io::Result<usize>> {
        let (Place::Offset(offset), false) = (place, self.needs_ring.get()) else { return None };
        let result = handle.ring().direct(OpKind::Read, || transfer::read_cached(self.file.as_fd(), into, offset));
        match result.as_ref().map_err(io::Error::raw_os_error) {
            Ok(count) => budget::charge((count / BYTES_PER_BUDGET_UNIT) as u32),
            Err(Some(libc::EAGAIN | libc::EINTR)) => return None,
            Err(Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM)) => {
                self.needs_ring.set(true);
                return None;
            }
            Err(_) => {}
        }
        Some(result)
    }

    pub(super) fn start_read_into(&self, handle: &Handle, place: Place, into: Vec<u8>, len: usize) -> Reading {
        Op::start(handle, "a file read", Read { fd: self.file.clone(), place, into, len })
    }

    /// Reads into a buffer of our own. [`bytes_read`] takes the output.
    pub(super) fn start_read(&self, handle: &Handle, place: Place, len: usize) -> Reading {
        let into =
            if self.traits().is_direct { AlignedBuf::with_capacity(len).into_room().0 } else { spare::take(len) };
        self.start_read_into(handle, place, into, len)
    }

    /// Writes from `start` on.
    pub(super) fn start_write<B: AsRef<[u8]> + 'static>(
        &self,
        handle: &Handle,
        place: Place,
        from: B,
        start: usize,
    ) -> Writing<B> {
        self.note_change();
        let range = start..from.as_ref().len();
        Op::start(handle, "a file write", Write { fd: self.file.clone(), place, from, range })
    }

    /// A copy that the kernel can write from.
    pub(super) fn copy_of(&self, bytes: &[u8]) -> Buf {
        if !self.traits().is_direct {
            return Buf::copy_from_slice(bytes);
        }
        let (mut vec, _) = AlignedBuf::with_capacity(bytes.len()).into_room();
        vec.extend_from_slice(bytes);
        last_bytes(vec, bytes.len())
    }

    pub(super) fn note_change(&self) {
        self.changes.update(|changes| changes + 1);
    }
}

fn last_bytes(vec: Vec<u8>, count: usize) -> Buf {
    let mut buf = Buf::from(vec);
    buf.advance(buf.len() - count);
    buf
}

pub(super) fn bytes_read((result, vec): (io::Result<usize>, Vec<u8>)) -> io::Result<Buf> {
    result.map(|count| last_bytes(vec, count))
}

/// The count of a write that has to make progress.
pub(super) fn progress(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::Error::new(io::ErrorKind::WriteZero, "failed to write whole buffer")),
        result => result,
    }
}

pub(super) fn unexpected_end() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "failed to fill whole buffer")
}
