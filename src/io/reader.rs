//! The reading half of a stream: it turns arriving bytes into reads that consume all or nothing.

use super::channel::{Channel, Limits};
use super::inbound::More;
use crate::io_loop::budget;
use crate::ring::Buf;
use crate::sys::find_byte;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

/// A heap block above this size is given up once it is mostly read.
const LARGE_BLOCK: usize = 256 * 1024;

/// The reading half of a byte stream. It is buffered, and every read is cancel safe.
///
/// The descriptor closes when both halves have been dropped.
pub struct Reader {
    channel: Rc<Channel>,
    /// The oldest unread bytes, in one piece. Later ones wait in the channel.
    buffer: Buf,
}

impl Reader {
    pub(super) fn new(channel: Rc<Channel>) -> Reader {
        Reader { channel, buffer: Buf::new() }
    }

    #[inline]
    pub(super) fn channel(&self) -> &Rc<Channel> {
        &self.channel
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.channel.limits()
    }

    pub(crate) fn limit_lines(&self, line: usize) {
        self.channel.set_limits(Limits { line, ..self.limits() });
    }

    /// Waits until `enough` accepts the unread bytes, or the stream ends. Returns false at the end.
    #[inline]
    fn poll_fill(&mut self, cx: &Context<'_>, mut enough: impl FnMut(&[u8]) -> bool) -> Poll<io::Result<bool>> {
        let handle = ready!(self.channel.binding.poll_check(cx))?;
        let mut filled = true;
        while filled && !enough(&self.buffer) {
            filled = !matches!(ready!(self.channel.poll_more(cx, handle, &mut self.buffer, &mut []))?, More::Eof);
        }
        budget::poll_spend(cx).map(|()| Ok(filled))
    }

    /// Waits for at least one byte, and shows all that are unread. None means the end.
    #[inline]
    pub(crate) fn poll_fill_buf(&mut self, cx: &Context<'_>) -> Poll<io::Result<&[u8]>> {
        ready!(self.poll_fill(cx, |unread| !unread.is_empty()))?;
        Poll::Ready(Ok(&self.buffer))
    }

    #[inline]
    pub(crate) fn buffered(&self) -> &[u8] {
        &self.buffer
    }

    /// Drops the first `count` unread bytes, or all of them.
    #[inline]
    pub(crate) fn discard(&mut self, count: usize) {
        if count >= self.buffer.len() {
            self.buffer = Buf::new();
            return;
        }
        self.buffer.advance(count);
        if self.buffer.heap_capacity() > LARGE_BLOCK.max(self.buffer.len() * 8) {
            self.buffer = Buf::copy_from_slice(&self.buffer);
        }
    }

    /// Puts `bytes` before those that are unread.
    pub(crate) fn prepend(&mut self, mut bytes: Buf) {
        if !self.buffer.is_empty() {
            bytes.extend(&self.buffer);
        }
        self.buffer = bytes;
    }

    #[inline]
    pub(crate) fn poll_recv(&mut self, cx: &Context<'_>) -> Poll<io::Result<Option<Buf>>> {
        let filled = ready!(self.poll_fill(cx, |unread| !unread.is_empty()))?;
        Poll::Ready(Ok(filled.then(|| mem::take(&mut self.buffer))))
    }

    #[inline]
    pub(crate) fn poll_read(&mut self, cx: &Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let handle = ready!(self.channel.binding.poll_check(cx))?;
        if self.buffer.is_empty()
            && !into.is_empty()
            && let More::Placed(count) = ready!(self.channel.poll_more(cx, handle, &mut self.buffer, into))?
        {
            return Poll::Ready(Ok(count));
        }
        ready!(budget::poll_spend(cx));
        Poll::Ready(Ok(self.take_buffered(into)))
    }

    #[inline]
    pub(super) fn take_buffered(&mut self, into: &mut [u8]) -> usize {
        let count = into.len().min(self.buffer.len());
        into[..count].copy_from_slice(&self.buffer[..count]);
        self.discard(count);
        count
    }

    pub(crate) fn poll_peek(&mut self, cx: &Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        // Without this, peeking again would never show more than the first time.
        if self.buffer.len() < into.len() {
            self.channel.take_arrived(&mut self.buffer);
        }
        ready!(self.poll_fill(cx, |unread| !unread.is_empty() || into.is_empty()))?;
        let count = into.len().min(self.buffer.len());
        into[..count].copy_from_slice(&self.buffer[..count]);
        Poll::Ready(Ok(count))
    }

    #[inline]
    pub(crate) fn poll_read_exact(&mut self, cx: &Context<'_>, into: &mut [u8]) -> Poll<io::Result<()>> {
        if !ready!(self.poll_fill(cx, |unread| unread.len() >= into.len()))? {
            let why = format!("the stream ended after {} of {} bytes", self.buffer.len(), into.len());
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, why)));
        }
        into.copy_from_slice(&self.buffer[..into.len()]);
        self.discard(into.len());
        Poll::Ready(Ok(()))
    }

    /// Waits for the bytes up to and including `delimiter`, or up to the end, and lets `take` copy them. They are
    /// consumed only if it succeeds. `searched` starts at zero, and keeps a slow line from being searched twice.
    #[inline]
    pub(crate) fn poll_delimited(
        &mut self,
        cx: &Context<'_>,
        delimiter: u8,
        searched: &mut usize,
        take: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<usize>> {
        let (limit, mut found) = (self.line_limit(), false);
        ready!(self.poll_fill(cx, |unread| {
            let position = find_byte(delimiter, &unread[*searched..]);
            *searched = position.map_or(unread.len(), |position| *searched + position);
            found = position.is_some();
            found || *searched > limit
        }))?;
        if *searched > limit {
            return Poll::Ready(Err(line_too_long(limit)));
        }
        let len = *searched + usize::from(found);
        take(&self.buffer[..len])?;
        self.discard(len);
        Poll::Ready(Ok(len))
    }

    /// Adds to `skipped` as it goes.
    pub(crate) fn poll_skip_until(
        &mut self,
        cx: &Context<'_>,
        delimiter: u8,
        skipped: &mut usize,
    ) -> Poll<io::Result<usize>> {
        loop {
            let unread = ready!(self.poll_fill_buf(cx))?;
            let position = find_byte(delimiter, unread);
            let count = position.map_or(unread.len(), |position| position + 1);
            self.discard(count);
            *skipped += count;
            if position.is_some() || count == 0 {
                return Poll::Ready(Ok(*skipped));
            }
        }
    }

    pub(crate) fn poll_read_to_end(&mut self, cx: &Context<'_>, into: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        let result = ready!(self.poll_fill(cx, |_| false));
        let rest = mem::take(&mut self.buffer);
        let count = rest.len();
        if into.capacity() == 0 {
            *into = rest.into();
        } else {
            into.extend_from_slice(&rest);
        }
        Poll::Ready(result.map(|_| count))
    }

    pub(crate) fn poll_read_to_string(&mut self, cx: &Context<'_>, into: &mut String) -> Poll<io::Result<usize>> {
        ready!(self.poll_fill(cx, |_| false))?;
        push_utf8(into, &self.buffer)?;
        Poll::Ready(Ok(mem::take(&mut self.buffer).len()))
    }

    pub(super) fn stop_and_take_unread(&mut self) -> Vec<u8> {
        self.channel.stop_receiving();
        self.channel.take_arrived(&mut self.buffer);
        mem::take(&mut self.buffer).into()
    }
}

pub(crate) fn line_too_long(limit: usize) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the line is longer than the limit of {limit} bytes"))
}

#[inline]
pub(crate) fn push_utf8(text: &mut String, bytes: &[u8]) -> io::Result<()> {
    text.push_str(str::from_utf8(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?);
    Ok(())
}

super::read_stream!(Reader);

impl Drop for Reader {
    fn drop(&mut self) {
        self.channel.on_reader_dropped();
    }
}

crate::sys::impl_as_fd!(Reader, channel);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("fd", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
