//! Reading at a file's position: what has been read but not yet given out, and how more is fetched.
//!
//! 1. The position, as callers see it, is that of the first unread byte. It moves only when a caller gets bytes.
//! 2. The read in flight belongs to the cursor. After a dropped call, the next one finishes it first.
//! 3. A local file is read at offsets from its `Position`, so unread bytes can simply be forgotten. Any other is read
//!    as std would, so the kernel's position is past them until they are given back.

use super::calls::{STEP, append_in_steps, append_text_in_steps, explain, for_each_step, unexpected_end};
use super::descriptor::FileKind;
use super::open_file::OpenFile;
use super::positional;
use super::route::{self, BUFFER_SIZE, DirectReads, ReadOp};
use crate::buf::{Buf, PAGE, vec_cache};
use crate::io::{ReadBuffer, Reader, Search, Source};
use crate::io_loop::{Op, budget};
use crate::ring::Effect;
use crate::sys::transfer::Target;
use std::future::poll_fn;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// How many reads of an `O_DIRECT` file are in flight.
const DIRECT_READS_IN_FLIGHT: usize = 4;

/// Its methods are for a caller who has the turn, and has checked that the file may be used on this loop.
pub(super) struct Cursor {
    buffer: ReadBuffer,
    source: FileSource,
    /// The file's count of changes when the buffer was filled.
    changes_seen: u64,
    /// The length of a foreign file, for a seek from its end.
    measuring: Option<Op<io::Result<u64>>>,
}

/// A file as the source of its buffer.
struct FileSource {
    file: Rc<OpenFile>,
    read: Option<ReadOp<Vec<u8>>>,
    direct_reads: DirectReads,
    /// Reads a pipe, socket or device.
    stream: Option<Reader>,
    /// The least that the current call fetches at a time.
    least: usize,
    /// How many bytes the buffer held when the position was last right.
    held: usize,
}

impl Source for FileSource {
    fn poll_more(&mut self, cx: &Context<'_>, unread: &mut Buf, lacking: usize) -> Poll<io::Result<bool>> {
        advance(&self.file, self.held - unread.len());
        let more = self.poll_fetch(&mut Context::from_waker(cx.waker()), unread, lacking.max(self.least).min(STEP));
        self.held = unread.len();
        more
    }
}

impl FileSource {
    /// Adds about `len` bytes to `unread`. Gives false at the end.
    fn poll_fetch(&mut self, cx: &mut Context<'_>, unread: &mut Buf, len: usize) -> Poll<io::Result<bool>> {
        let (file, traits) = (&self.file, self.file.traits());
        let handle = ready!(file.binding.poll_check(cx))?;
        if let Some(inherited) = traits.kind.for_stream_engine() {
            let stream =
                self.stream.get_or_insert_with(|| Reader::of_file(file.clone(), inherited, file.binding.clone()));
            return stream.poll_more_for_file(cx, unread, len).map_err(|error| explain(handle, error));
        }
        if self.read.is_none() {
            ready!(budget::poll_spend(cx));
            let offset = (traits.kind == FileKind::Local).then(|| file.position.offset() + unread.len() as u64);
            if let Some(offset) = offset {
                if traits.is_direct {
                    let next = self.direct_reads.poll_next(cx, file, offset..u64::MAX, len, DIRECT_READS_IN_FLIGHT);
                    return next.map_ok(|bytes| append(unread, bytes));
                }
                if let Some(result) =
                    unread.append_with(len, |vec| route::read_cached(file, offset, Target::Spare(vec, len)))
                {
                    return Poll::Ready(result.map(|count| count > 0));
                }
            }
            let len = if traits.is_direct { len.next_multiple_of(traits.sector) } else { len };
            self.read = Some(route::start_read(file, offset, vec_cache::take(len), len));
        }
        self.poll_read_ended(cx, unread)
    }

    fn poll_read_ended(&mut self, cx: &mut Context<'_>, unread: &mut Buf) -> Poll<io::Result<bool>> {
        let Some(read) = &mut self.read else { return Poll::Ready(Ok(false)) };
        let (result, bytes) = ready!(Pin::new(read).poll(cx));
        self.read = None;
        Poll::Ready(result.map(|_| append(unread, bytes.into())).map_err(|error| explain(self.file.handle(), error)))
    }
}

/// Returns whether there were any `bytes`.
fn append(unread: &mut Buf, bytes: Buf) -> bool {
    let count = bytes.len();
    route::charge_for(count);
    if unread.is_empty() {
        *unread = bytes
    } else {
        unread.extend(&bytes)
    }
    count > 0
}

#[inline]
fn advance(file: &OpenFile, count: usize) {
    if file.kind() == FileKind::Local {
        file.position.advance(count);
    }
}

// The steps that reads are made of.
impl Cursor {
    pub(super) fn new(file: Rc<OpenFile>) -> Cursor {
        let source =
            FileSource { file, read: None, direct_reads: DirectReads::default(), stream: None, least: 0, held: 0 };
        Cursor { buffer: ReadBuffer::default(), source, changes_seen: 0, measuring: None }
    }

    #[inline]
    pub(super) fn file(&self) -> &Rc<OpenFile> {
        &self.source.file
    }

    /// Drops what has been read ahead.
    fn forget(&mut self) {
        *self = Cursor { changes_seen: self.changes_seen, ..Cursor::new(self.file().clone()) };
    }

    /// Moves the kernel's position in a foreign file back to the first unread byte, if no read is in flight.
    pub(super) fn give_back(&mut self) {
        let step = SeekFrom::Current(-(self.buffer.unread.len() as i64));
        if !self.buffer.unread.is_empty()
            && self.file().kind() == FileKind::Foreign
            && self.source.read.is_none()
            && (&**self.file().fd).seek(step).is_ok()
        {
            self.forget();
        }
    }

    /// Ends the read that a dropped call has left on a file that is not local, and gives back what can be. Returns how
    /// many bytes are left that the kernel's position is past.
    pub(super) fn poll_settle(&mut self, cx: &mut Context<'_>) -> Poll<usize> {
        if self.file().kind() == FileKind::Local {
            return Poll::Ready(0);
        }
        if let Some(stream) = &mut self.source.stream {
            ready!(stream.poll_stop_for_file(cx, &mut self.buffer.unread));
        }
        // If it has failed, it has moved nothing.
        _ = ready!(self.source.poll_read_ended(cx, &mut self.buffer.unread));
        self.give_back();
        Poll::Ready(self.buffer.unread.len())
    }

    /// The first step of every read and seek: it makes sure that the buffer is not stale.
    #[inline]
    fn poll_begin(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let file = &*self.source.file;
        ready!(file.binding.poll_check(cx))?;
        if file.kind().is_stream() {
            return Poll::Ready(Ok(()));
        }
        file.ledger.tell_loss()?;
        let (changes, position) = (file.changes.get(), &file.position);
        if file.kind() == FileKind::Local {
            let was_moved = position.is_shared() && !position.is_reading_through() && position.catch_up(&file.fd);
            if was_moved || self.changes_seen != changes {
                self.forget();
            }
        } else if self.changes_seen != changes {
            ready!(self.poll_settle(cx));
        }
        self.changes_seen = changes;
        Poll::Ready(Ok(()))
    }

    /// The first step of every write.
    pub(super) fn poll_begin_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.file().binding.poll_check(cx))?;
        self.file().ledger.tell_loss()?;
        self.poll_settle(cx).map(|_| Ok(()))
    }

    /// The least that is fetched for a caller who has said how much it wants. What a stream gives cannot be given back.
    fn least_fetched(&self) -> usize {
        if self.file().position.is_reading_through() && !self.file().kind().is_stream() { BUFFER_SIZE } else { 0 }
    }

    /// Polls one of the buffer's reads, with fetches of `least` bytes or more, and moves the position past what it takes.
    #[inline]
    fn poll_buffer<T>(
        &mut self,
        least: usize,
        read: impl FnOnce(&mut ReadBuffer, &mut FileSource) -> Poll<T>,
    ) -> Poll<T> {
        (self.source.least, self.source.held) = (least, self.buffer.unread.len());
        let output = read(&mut self.buffer, &mut self.source);
        advance(self.file(), self.source.held - self.buffer.unread.len());
        output
    }

    /// Reads ahead, as many bytes at a time as `lacking` says, until that is none. Gives false at the end.
    async fn fill(&mut self, mut lacking: impl FnMut(&[u8]) -> usize) -> io::Result<bool> {
        poll_fn(|cx| self.poll_buffer(0, |buffer, source| buffer.poll_fill(source, cx, &mut lacking))).await
    }

    async fn fill_to_end(&mut self) -> io::Result<()> {
        self.file().position.end_reads();
        // Fills the buffer that it has, and then doubles it.
        let lacking =
            |unread: &[u8]| if unread.len() < BUFFER_SIZE / 2 { BUFFER_SIZE - unread.len() } else { unread.len() };
        self.fill(lacking).await.map(drop)
    }

    /// The last step of every read: moves the position past the `count` bytes that the caller got.
    #[inline]
    fn end_read(&self, count: usize) {
        let (file, position) = (self.file(), &self.file().position);
        advance(file, count);
        if position.is_shared() && !position.is_reading_through() {
            position.publish(&file.fd);
        }
        position.count_read();
    }

    /// Ends a read that has given out the first `count` unread bytes, or all of them.
    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        let count = count.min(self.buffer.unread.len());
        self.buffer.discard(count);
        self.end_read(count);
    }
}

// The reads, and seeking.
impl Cursor {
    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.file().position.is_shared() {
            // Whoever reads a few bytes at a time from a shared descriptor may mean to leave the rest to another.
            self.file().position.end_reads();
        }
        ready!(self.poll_begin(cx))?;
        if self.buffer.unread.is_empty() && !into.is_empty() {
            let len = if into.len() < PAGE { into.len().max(self.least_fetched()) } else { into.len() };
            if len == into.len()
                && self.source.read.is_none()
                && !budget::is_spent()
                && let Some(result) =
                    route::read_cached(self.file(), self.file().position.offset(), Target::Slice(into))
            {
                budget::charge(1);
                return Poll::Ready(result.inspect(|&count| self.end_read(count)));
            }
            ready!(self.source.poll_fetch(cx, &mut self.buffer.unread, len.min(STEP)))?;
        }
        let most = into.len().min(STEP);
        let count = self.buffer.copy_to(&mut into[..most]);
        self.consume(count);
        Poll::Ready(Ok(count))
    }

    /// Waits for at least one byte, and shows all that are unread. None means the end.
    #[cfg(any(feature = "futures-io", feature = "tokio"))]
    pub(super) fn poll_fill_buf(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        ready!(self.poll_begin(cx))?;
        ready!(self.poll_buffer(BUFFER_SIZE, |buffer, source| buffer.poll_any(source, cx)))?;
        Poll::Ready(Ok(&self.buffer.unread))
    }

    /// Does all of a small `read_exact` that the buffer can serve as it is. Otherwise does nothing, and gives false.
    #[inline]
    pub(super) fn try_read_exact(&mut self, into: &mut [u8]) -> bool {
        let file = &*self.source.file;
        let is_fresh = file.position.is_reading_through() && self.changes_seen == file.changes.get();
        let can = into.len() < self.buffer.unread.len().min(BUFFER_SIZE)
            && is_fresh
            && !budget::is_spent()
            && file.binding.check().is_ok();
        if can {
            budget::charge(1);
            into.copy_from_slice(&self.buffer.unread[..into.len()]);
            self.buffer.unread.advance(into.len());
            advance(file, into.len());
        }
        can
    }

    pub(super) async fn read_exact(&mut self, mut into: &mut [u8]) -> io::Result<()> {
        poll_fn(|cx| self.poll_begin(cx)).await?;
        let (len, traits) = (into.len(), self.file().traits());
        if len >= BUFFER_SIZE.max(self.buffer.unread.len() + 1) && traits.kind == FileKind::Local && !traits.is_direct {
            self.forget();
            positional::read_exact(self.file(), into, self.file().position.offset()).await?;
            self.end_read(len);
            return Ok(());
        }
        let least = self.least_fetched();
        if !self.fill(|unread| if unread.len() < len { least.max(len - unread.len()) } else { 0 }).await? {
            return Err(unexpected_end());
        }
        for_each_step(&self.buffer.unread[..len], |step| {
            into.split_off_mut(..step.len()).expect("the steps add up to its length").copy_from_slice(step);
        })
        .await;
        self.consume(len);
        Ok(())
    }

    /// Makes one of the buffer's reads that do not know their length.
    async fn scan(
        &mut self,
        mut read: impl FnMut(&mut ReadBuffer, &mut FileSource, &Context<'_>) -> Poll<io::Result<usize>>,
    ) -> io::Result<usize> {
        poll_fn(|cx| self.poll_begin(cx)).await?;
        let result = poll_fn(|cx| self.poll_buffer(BUFFER_SIZE, |buffer, source| read(buffer, source, cx))).await;
        self.end_read(0);
        result
    }

    pub(super) async fn read_delimited(
        &mut self,
        mut search: Search<'_>,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        self.scan(|buffer, source, cx| buffer.poll_delimited(source, cx, &mut search, &mut take)).await
    }

    pub(super) async fn skip_until(&mut self, delimiter: u8) -> io::Result<usize> {
        let mut skipped = 0;
        self.scan(|buffer, source, cx| buffer.poll_skip_until(source, cx, delimiter, &mut skipped)).await
    }

    pub(super) async fn read_to_end(&mut self, into: &mut Vec<u8>) -> io::Result<usize> {
        poll_fn(|cx| self.poll_begin(cx)).await?;
        let (result, count) = (self.fill_to_end().await, self.buffer.unread.len());
        if into.capacity() == 0 {
            *into = std::mem::take(&mut self.buffer.unread).into();
            self.end_read(count);
        } else {
            append_in_steps(into, &self.buffer.unread).await;
            self.consume(count);
        }
        result.map(|()| count)
    }

    pub(super) async fn read_to_string(&mut self, into: &mut String) -> io::Result<usize> {
        poll_fn(|cx| self.poll_begin(cx)).await?;
        let (result, count) = (self.fill_to_end().await, self.buffer.unread.len());
        let appended = append_text_in_steps(into, &self.buffer.unread).await;
        if appended.is_ok() {
            self.consume(count);
        }
        result.and(appended).map(|()| count)
    }

    pub(super) async fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        // What a dropped seek had begun to find out may be stale.
        self.measuring = None;
        poll_fn(|cx| self.poll_seek(cx, to)).await
    }

    /// The position moves only in the poll that is ready.
    pub(super) fn poll_seek(&mut self, cx: &mut Context<'_>, to: SeekFrom) -> Poll<io::Result<u64>> {
        self.file().position.end_reads();
        ready!(self.poll_begin(cx))?;
        let file = self.file().clone();
        if file.kind() == FileKind::Foreign {
            _ = ready!(self.source.poll_read_ended(cx, &mut self.buffer.unread));
        }
        let (mut fd, unread) = (&**file.fd, self.buffer.unread.len());
        let to = match (file.kind(), to) {
            (FileKind::Local, SeekFrom::Current(0)) => return Poll::Ready(Ok(file.position.offset())),
            (FileKind::Local, _) => return Poll::Ready(file.position.seek(fd, to).inspect(|_| self.forget())),
            (_, SeekFrom::Current(0)) => return Poll::Ready(Ok(fd.stream_position()?.saturating_sub(unread as u64))),
            (_, SeekFrom::Current(step)) => SeekFrom::Current(step.saturating_sub(unread as i64)),
            // The kernel would ask the server for the length, and wait.
            (FileKind::Foreign, SeekFrom::End(step)) => {
                let measure = || {
                    file.on_thread("a file's length", Effect::InspectFile(fd.as_raw_fd()), |fd| {
                        Ok(fd.metadata()?.len())
                    })
                };
                let len = ready!(Pin::new(self.measuring.get_or_insert_with(measure)).poll(cx));
                self.measuring = None;
                SeekFrom::Start(len?.checked_add_signed(step).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?)
            }
            (_, to) => to,
        };
        Poll::Ready(fd.seek(to).inspect(|_| self.forget()))
    }
}
