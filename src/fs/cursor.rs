//! What has been read at a file's position but not yet given out, and how more is fetched.
//!
//! 1. The position, as callers see it, is that of the first unread byte. It moves only when a caller gets bytes.
//! 2. The read in flight belongs to the cursor. After a dropped call, the next one finishes it first.
//! 3. A local file is read at offsets from its [`Position`](super::position::Position), so unread bytes can simply be
//!    forgotten. Any other is read as std would, so the kernel's position is past them until they are given back.

use super::descriptor::Kind;
use super::open_file::OpenFile;
use super::read_ahead::ReadAhead;
use super::route::{BUFFER_SIZE, DIRECT_READS_IN_FLIGHT, transfer_cost};
use super::run::{IfUnseen, Pending, start_job};
use super::steps::CHUNK;
use crate::buf::{Buf, PAGE, vec_cache};
use crate::io::{ReadBuffer, Source};
use crate::io_loop::{Handle, budget};
use crate::ring::Effect;
use crate::sys::transfer::Target;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

#[derive(Default)]
pub(super) struct Cursor {
    pub(super) buffer: ReadBuffer,
    /// The file's count of changes when the buffer was filled.
    changes_seen: u64,
    in_flight: InFlight,
    /// The length of a foreign file, for a seek from its end.
    measuring: Option<Pending<u64>>,
}

#[derive(Default)]
struct InFlight {
    read: Option<Pending<usize, Vec<u8>>>,
    direct_reads: ReadAhead,
}

/// A file as the source of its buffer, for one poll.
pub(super) struct Fetcher<'a> {
    file: &'a Rc<OpenFile>,
    in_flight: &'a mut InFlight,
    least: usize,
    /// How many bytes the buffer held when the position was last right.
    held: usize,
}

impl Source for Fetcher<'_> {
    fn poll_more(&mut self, cx: &Context<'_>, unread: &mut Buf, lacking: usize) -> Poll<io::Result<bool>> {
        Cursor::advance(self.file, self.held - unread.len());
        let count = self.in_flight.poll_more(cx, self.file, unread, lacking.max(self.least).min(CHUNK));
        self.held = unread.len();
        count.map_ok(|count| count > 0)
    }
}

impl InFlight {
    /// Adds about `len` bytes to `unread`, and gives their number; 0 at the end.
    fn poll_more(
        &mut self,
        cx: &Context<'_>,
        file: &Rc<OpenFile>,
        unread: &mut Buf,
        len: usize,
    ) -> Poll<io::Result<usize>> {
        let (handle, traits) = (ready!(file.binding.poll_check(cx))?, file.traits());
        if self.read.is_none() {
            ready!(budget::poll_spend(cx));
            let offset = (traits.kind == Kind::Local).then(|| file.position.offset() + unread.len() as u64);
            match offset {
                Some(offset) if traits.is_direct => {
                    let next = self.direct_reads.poll_next(cx, file, offset..u64::MAX, len, DIRECT_READS_IN_FLIGHT);
                    return next.map_ok(|bytes| append(unread, bytes));
                }
                Some(offset) => {
                    let asked = handle.ring().direct_len(len);
                    let read = |vec: &mut Vec<u8>| file.read_cached(handle, offset, Target::Spare(vec, asked));
                    if let Some(result) = unread.append_with(asked, read) {
                        return Poll::Ready(result);
                    }
                }
                None => {}
            }
            let len = if traits.is_direct { len.next_multiple_of(traits.sector) } else { len };
            self.read = Some(file.start_read(offset, vec_cache::take(len), len));
        }
        self.poll_read_ended(cx, unread)
    }

    fn poll_read_ended(&mut self, cx: &Context<'_>, unread: &mut Buf) -> Poll<io::Result<usize>> {
        let Some(read) = &self.read else { return Poll::Ready(Ok(0)) };
        let (result, bytes) = ready!(read.poll_output(cx));
        self.read = None;
        Poll::Ready(result.map(|_| append(unread, bytes.into())))
    }
}

fn append(unread: &mut Buf, bytes: Buf) -> usize {
    let count = bytes.len();
    budget::charge(transfer_cost(count));
    if unread.is_empty() {
        *unread = bytes
    } else {
        unread.extend(&bytes)
    }
    count
}

impl Cursor {
    /// Drops what has been read ahead.
    pub(super) fn forget(&mut self) {
        *self = Cursor { changes_seen: self.changes_seen, ..Cursor::default() };
    }

    /// Moves the kernel's position in a foreign file back to the first unread byte, if no read is in flight.
    pub(super) fn give_back(&mut self, file: &OpenFile) {
        let step = SeekFrom::Current(-(self.buffer.unread.len() as i64));
        if !self.buffer.unread.is_empty()
            && file.kind() == Kind::Foreign
            && self.in_flight.read.is_none()
            && (&**file.file).seek(step).is_ok()
        {
            self.forget();
        }
    }

    /// Makes the read that a dropped call has left on a stream end soon.
    pub(super) fn cancel_read(&self) {
        self.in_flight.read.iter().for_each(Pending::cancel);
    }

    /// Waits for the read that a dropped call has left. If it fails, it has moved nothing.
    pub(super) fn poll_read_ended(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.in_flight.poll_read_ended(cx, &mut self.buffer.unread).map(drop)
    }

    /// The first step of every read and seek.
    #[inline]
    pub(super) fn poll_begin<'a>(&mut self, cx: &Context<'_>, file: &'a OpenFile) -> Poll<io::Result<&'a Handle>> {
        let (handle, kind, position) = (ready!(file.binding.poll_check(cx))?, file.kind(), &file.position);
        if kind.is_stream() {
            return Poll::Ready(Ok(handle));
        }
        ready!(file.poll_flush(cx))?;
        let is_stale = self.changes_seen != file.changes.get();
        if kind == Kind::Local {
            let was_moved = position.is_shared() && !position.is_reading_through() && position.catch_up(&file.file);
            if was_moved || is_stale {
                self.forget();
            }
        } else if is_stale {
            ready!(self.poll_read_ended(cx));
            self.give_back(file);
        }
        self.changes_seen = file.changes.get();
        Poll::Ready(Ok(handle))
    }

    /// The first step of every write to a file that is no stream.
    pub(super) fn poll_begin_write(&mut self, cx: &Context<'_>, file: &OpenFile) -> Poll<io::Result<()>> {
        ready!(file.binding.poll_check(cx))?;
        ready!(file.poll_flush(cx))?;
        if file.kind() == Kind::Foreign {
            ready!(self.poll_read_ended(cx));
            self.give_back(file);
        }
        Poll::Ready(Ok(()))
    }

    /// Does all of a small `read_exact` that the buffer can serve as it is. Otherwise does nothing, and gives false.
    #[inline]
    pub(super) fn read_buffered(&mut self, file: &OpenFile, into: &mut [u8]) -> bool {
        let is_fresh = file.position.is_reading_through() && self.changes_seen == file.changes.get();
        let can = into.len() < self.buffer.unread.len().min(BUFFER_SIZE)
            && is_fresh
            && !budget::is_spent()
            && file.binding.check().is_ok();
        if can {
            budget::charge(1);
            into.copy_from_slice(&self.buffer.unread[..into.len()]);
            self.buffer.unread.advance(into.len());
            Cursor::advance(file, into.len());
        }
        can
    }

    /// The least that is fetched for a caller who has said how much it wants. What a stream gives cannot be given back.
    pub(super) fn least_fetched(file: &OpenFile) -> usize {
        if file.position.is_reading_through() && !file.kind().is_stream() { BUFFER_SIZE } else { 0 }
    }

    /// Polls one of the buffer's reads, with fetches of `least` bytes or more, and moves the position past what it takes.
    #[inline]
    pub(super) fn poll_buffer<T>(
        &mut self,
        file: &Rc<OpenFile>,
        least: usize,
        read: impl FnOnce(&mut ReadBuffer, &mut Fetcher<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let mut fetcher = Fetcher { file, in_flight: &mut self.in_flight, least, held: self.buffer.unread.len() };
        let output = read(&mut self.buffer, &mut fetcher);
        Cursor::advance(file, fetcher.held - self.buffer.unread.len());
        output
    }

    /// Reads straight into `into`, if that can be done at once.
    fn read_in_place(&mut self, handle: &Handle, file: &OpenFile, into: &mut [u8]) -> Option<io::Result<usize>> {
        if self.in_flight.read.is_some() || budget::is_spent() {
            return None;
        }
        budget::charge(1);
        let len = handle.ring().direct_len(into.len().min(CHUNK));
        let result = file.read_cached(handle, file.position.offset(), Target::Slice(&mut into[..len]))?;
        Some(result.inspect(|&count| Cursor::end_read(file, count)))
    }

    pub(super) fn poll_read(
        &mut self,
        cx: &Context<'_>,
        file: &Rc<OpenFile>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if file.position.is_shared() {
            // Whoever reads a few bytes at a time from a shared descriptor may mean to leave the rest to another.
            file.position.end_reads();
        }
        let handle = ready!(self.poll_begin(cx, file))?;
        if self.buffer.unread.is_empty() && !into.is_empty() {
            let len = if into.len() < PAGE { into.len().max(Cursor::least_fetched(file)) } else { into.len() };
            if len == into.len()
                && let Some(result) = self.read_in_place(handle, file, into)
            {
                return Poll::Ready(result);
            }
            ready!(self.in_flight.poll_more(cx, file, &mut self.buffer.unread, len.min(CHUNK)))?;
        }
        let most = into.len().min(CHUNK);
        let count = self.buffer.copy_to(&mut into[..most]);
        self.consume(file, count);
        Poll::Ready(Ok(count))
    }

    #[inline]
    fn advance(file: &OpenFile, count: usize) {
        if file.kind() == Kind::Local {
            file.position.advance(count);
        }
    }

    /// The last step of every read: moves the position past the `count` bytes that the caller got.
    #[inline]
    pub(super) fn end_read(file: &OpenFile, count: usize) {
        let position = &file.position;
        Cursor::advance(file, count);
        if position.is_shared() && !position.is_reading_through() {
            position.publish(&file.file);
        }
        position.count_read();
    }

    /// Ends a read that has given out the first `count` unread bytes, or all of them.
    #[inline]
    pub(super) fn consume(&mut self, file: &OpenFile, count: usize) {
        let count = count.min(self.buffer.unread.len());
        self.buffer.discard(count);
        Cursor::end_read(file, count);
    }

    /// Ends a read that gives out all the unread bytes.
    pub(super) fn take_all(&mut self, file: &OpenFile) -> Buf {
        Cursor::end_read(file, self.buffer.unread.len());
        std::mem::take(&mut self.buffer.unread)
    }

    /// Forgets what a dropped seek had begun to find out.
    pub(super) fn begin_seek(&mut self) {
        self.measuring = None;
    }

    /// The position moves only in the poll that is ready.
    pub(super) fn poll_seek(&mut self, cx: &Context<'_>, file: &OpenFile, mut to: SeekFrom) -> Poll<io::Result<u64>> {
        file.position.end_reads();
        let (handle, kind, mut std) = (ready!(self.poll_begin(cx, file))?, file.kind(), &**file.file);
        if kind == Kind::Foreign {
            ready!(self.poll_read_ended(cx));
        }
        match (kind, to) {
            (Kind::Local, SeekFrom::Current(0)) => return Poll::Ready(Ok(file.position.offset())),
            (Kind::Local, _) => return Poll::Ready(file.position.seek(std, to).inspect(|_| self.forget())),
            (_, SeekFrom::Current(0)) => {
                return Poll::Ready(Ok(std.stream_position()?.saturating_sub(self.buffer.unread.len() as u64)));
            }
            (_, SeekFrom::Current(step)) => {
                to = SeekFrom::Current(step.saturating_sub(self.buffer.unread.len() as i64))
            }
            // The kernel would ask the server for the length, and wait.
            (Kind::Foreign, SeekFrom::End(step)) => {
                let measuring = self.measuring.get_or_insert_with(|| {
                    let (file, effect) = (file.file.clone(), Effect::InspectFile(std.as_raw_fd()));
                    start_job(handle, "a file's length", IfUnseen::Ignore, effect, move || Ok(file.metadata()?.len()))
                });
                let (len, ()) = ready!(measuring.poll_output(cx));
                self.measuring = None;
                to = SeekFrom::Start(len?.checked_add_signed(step).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?);
            }
            _ => {}
        }
        Poll::Ready(std.seek(to).inspect(|_| self.forget()))
    }
}
