//! The position in a local file.
//!
//! It is kept here, because a dropped read must not move it, and because the ring does not lock the kernel's. That is
//! all there is to it until the descriptor is *shared*: adopted from outside or lent out, so that a duplicate may
//! exist. From then on the kernel's position is the true one. Writes use it, by `write(2)`, which locks it, and reads
//! catch up with it before they start and move it when they end.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};

/// After this many reads with no other call in between, the file is taken to be read through. Small reads then come
/// from a buffer, and a shared position is left alone until the next other call.
const READS_BEFORE_BUFFERING: u8 = 16;

#[derive(Default)]
pub(super) struct Position {
    offset: Cell<u64>,
    /// What `offset` was when the kernel last heard of it.
    published: Cell<u64>,
    is_shared: Cell<bool>,
    reads_in_a_row: Cell<u8>,
}

impl Position {
    #[inline]
    pub(super) fn offset(&self) -> u64 {
        self.offset.get()
    }

    #[inline]
    pub(super) fn advance(&self, count: usize) {
        self.offset.set(self.offset.get().wrapping_add(count as u64));
    }

    pub(super) fn retreat(&self, count: usize) {
        self.offset.set(self.offset.get().wrapping_sub(count as u64));
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.get()
    }

    pub(super) fn share(&self) {
        self.is_shared.set(true);
        self.end_reads();
    }

    #[inline]
    pub(super) fn is_reading_through(&self) -> bool {
        self.reads_in_a_row.get() == READS_BEFORE_BUFFERING
    }

    pub(super) fn count_read(&self) {
        self.reads_in_a_row.set(READS_BEFORE_BUFFERING.min(self.reads_in_a_row.get() + 1));
    }

    pub(super) fn end_reads(&self) {
        self.reads_in_a_row.set(0);
    }

    /// Moves the kernel's position by as much as ours has moved, which keeps what others have done to it meanwhile.
    fn move_kernels(&self, mut file: &File) -> io::Result<u64> {
        file.seek(SeekFrom::Current(self.offset().wrapping_sub(self.published.replace(self.offset())).cast_signed()))
    }

    /// Tells the kernel, if there is anything to tell.
    pub(super) fn publish(&self, file: &File) {
        if self.offset() != self.published.get() {
            // The kernel refuses only a position at which no read or write could have ended.
            _ = self.move_kernels(file);
        }
    }

    /// Tells the kernel, and takes over its position. Returns whether someone else had moved that.
    pub(super) fn catch_up(&self, file: &File) -> bool {
        self.move_kernels(file).is_ok_and(|offset| self.set(offset) != offset)
    }

    pub(super) fn seek(&self, mut file: &File, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Current(step) => SeekFrom::Start(
                self.offset().checked_add_signed(step).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?,
            ),
            to => to,
        };
        file.seek(to).inspect(|&offset| _ = self.set(offset))
    }

    /// Returns the offset before.
    fn set(&self, offset: u64) -> u64 {
        self.published.set(offset);
        self.offset.replace(offset)
    }
}
