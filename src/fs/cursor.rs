//! A file's position, and what has been read from there but not yet given out.
//!
//! 1. The position is ours, not the kernel's, and moves only when a caller gets bytes or a write ends.
//! 2. The operation in flight belongs to the cursor. After a dropped call, the next one finishes it first.

use super::open_file::{CHUNK, OpenFile, Reading, Writing, bytes_read};
use crate::io_loop::{Handle, LoopError, budget};
use crate::ring::Buf;
use crate::ring::ops::Place;
use crate::sys::transfer::Target;
use std::io::{self, Seek, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

#[derive(Default)]
pub(super) struct Cursor {
    /// The offset of the first byte of `ahead`, or `None` where it is the kernel's position.
    position: Option<u64>,
    pub(super) ahead: Buf,
    /// The file's count of changes when `ahead` was read.
    changes_seen: u64,
    reading: Option<Reading>,
    writing: Option<Writing<Buf>>,
}

impl Cursor {
    fn position(&mut self, file: &OpenFile) -> io::Result<u64> {
        let position = self.position.map_or_else(|| (&*file.file).stream_position(), Ok)?;
        Ok(*self.position.insert(position))
    }

    /// Where the bytes `skip` past the position are.
    fn place(&mut self, file: &OpenFile, skip: usize) -> io::Result<Place> {
        if file.traits().is_stream { Ok(Place::Stream) } else { file.place_at(self.position(file)? + skip as u64) }
    }

    /// A stream's bytes cannot be read again, so they stay.
    fn forget_ahead(&mut self, file: &OpenFile) {
        if !file.traits().is_stream {
            (self.ahead, self.reading) = (Buf::new(), None);
        }
    }

    /// The first step of every call.
    pub(super) fn poll_begin<'a>(&mut self, cx: &mut Context<'_>, file: &'a OpenFile) -> Poll<io::Result<&'a Handle>> {
        let handle = ready!(file.binding.poll_check(cx))?;
        if self.writing.is_some()
            && let Err(error) = ready!(self.poll_written(cx, file))
        {
            handle.report(LoopError::io("a file write failed after its caller had gone", error));
        }
        if std::mem::replace(&mut self.changes_seen, file.changes.get()) != file.changes.get() {
            self.forget_ahead(file);
        }
        Poll::Ready(Ok(handle))
    }

    /// Reads straight into `into`, if that can be done at once.
    pub(super) fn read_in_place(
        &mut self,
        handle: &Handle,
        file: &OpenFile,
        into: &mut [u8],
    ) -> Option<io::Result<usize>> {
        if !self.ahead.is_empty() || self.reading.is_some() || budget::is_spent() {
            return None;
        }
        budget::charge(1);
        let len = handle.ring().direct_len(into.len().min(CHUNK));
        let result = file.read_cached(handle, self.place(file, 0).ok()?, Target::Slice(&mut into[..len]))?;
        Some(result.inspect(|&count| self.advance(count)))
    }

    /// Adds up to `most` bytes to `ahead`, and gives their number; 0 at the end.
    pub(super) fn poll_more(&mut self, cx: &mut Context<'_>, file: &OpenFile, most: usize) -> Poll<io::Result<usize>> {
        let handle = ready!(file.binding.poll_check(cx))?;
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                ready!(budget::poll_spend(cx));
                let (place, len) = (self.place(file, self.ahead.len())?, most.min(CHUNK));
                let asked = handle.ring().direct_len(len);
                if let Some(result) =
                    self.ahead.append_with(asked, |vec| file.read_cached(handle, place, Target::Spare(vec, asked)))
                {
                    return Poll::Ready(result);
                }
                self.reading.insert(file.start_read(handle, place, len))
            }
        };
        let bytes = bytes_read(ready!(Pin::new(reading).poll(cx)));
        self.reading = None;
        Poll::Ready(bytes.map(|bytes| {
            let count = bytes.len();
            if self.ahead.is_empty() {
                self.ahead = bytes
            } else {
                self.ahead.extend(&bytes)
            }
            count
        }))
    }

    fn advance(&mut self, count: usize) {
        self.position = self.position.map(|position| position + count as u64);
    }

    /// Moves past the first `count` bytes of `ahead`, or all of them.
    pub(super) fn consume(&mut self, count: usize) {
        let count = count.min(self.ahead.len());
        self.advance(count);
        self.ahead.advance(count);
        if self.ahead.is_empty() {
            self.ahead = Buf::new();
        }
    }

    pub(super) fn take_all(&mut self) -> Buf {
        self.advance(self.ahead.len());
        std::mem::take(&mut self.ahead)
    }

    pub(super) fn start_write(&mut self, handle: &Handle, file: &OpenFile, bytes: Buf) -> io::Result<()> {
        self.forget_ahead(file);
        let traits = file.traits();
        let place = if traits.appends && !traits.is_stream { Place::Position } else { self.place(file, 0)? };
        self.writing = Some(file.start_write(handle, place, bytes, 0));
        Ok(())
    }

    pub(super) fn poll_written(&mut self, cx: &mut Context<'_>, file: &OpenFile) -> Poll<io::Result<usize>> {
        let Some(writing) = &mut self.writing else { return Poll::Ready(Ok(0)) };
        let (result, _) = ready!(Pin::new(writing).poll(cx));
        self.writing = None;
        match result {
            Ok(_) if file.traits().appends => self.position = None,
            Ok(count) => self.advance(count),
            Err(_) => {}
        }
        Poll::Ready(result)
    }

    pub(super) fn seek(&mut self, file: &OpenFile, to: SeekFrom) -> io::Result<u64> {
        let to = match (to, self.position) {
            (SeekFrom::Current(0), Some(position)) => return Ok(position),
            (SeekFrom::Current(step), Some(position)) => {
                SeekFrom::Start(position.checked_add_signed(step).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?)
            }
            (to, _) => to,
        };
        let position = (&*file.file).seek(to)?;
        self.forget_ahead(file);
        self.position = Some(position).filter(|_| !file.traits().is_stream);
        Ok(position)
    }

    /// Gives the position back to the kernel, for whoever else holds the file, and abandons what is in flight.
    pub(super) fn release(&mut self, file: &OpenFile) {
        if let Some(position) = std::mem::take(self).position {
            // The kernel refuses only a position at which no read or write could have ended.
            _ = (&*file.file).seek(SeekFrom::Start(position));
        }
    }
}
