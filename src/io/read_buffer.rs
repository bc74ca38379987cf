//! Unread bytes, and the reads over them that consume all or nothing. Streams and files share this.

use crate::buf::Buf;
use crate::io_loop::budget;
use crate::sys::util::find_bytes;
use std::task::{Context, Poll, ready};
use std::{io, mem};

/// Where a [`ReadBuffer`] gets its bytes.
pub(crate) trait Source {
    /// Adds some bytes to the end of `unread`, or returns false at the end. The reader lacks at least `lacking`.
    fn poll_more(&mut self, cx: &Context<'_>, unread: &mut Buf, lacking: usize) -> Poll<io::Result<bool>>;
}

/// The oldest unread bytes, in one piece. Each read spends the task's budget, unless the source reports its end.
#[derive(Default)]
pub(crate) struct ReadBuffer {
    pub(crate) unread: Buf,
}

impl ReadBuffer {
    /// Waits until `lacking` says zero of the unread bytes. Returns false if the source ends first.
    #[inline]
    pub(crate) fn poll_fill(
        &mut self,
        source: &mut impl Source,
        cx: &Context<'_>,
        mut lacking: impl FnMut(&[u8]) -> usize,
    ) -> Poll<io::Result<bool>> {
        while let count @ 1.. = lacking(&self.unread) {
            // A terminal tells of its end only once, so nothing may yield between that and the caller.
            if !ready!(source.poll_more(cx, &mut self.unread, count))? {
                return Poll::Ready(Ok(false));
            }
        }
        budget::poll_spend(cx).map(|()| Ok(true))
    }

    /// Waits for at least one byte. Returns false at the end.
    #[inline]
    pub(crate) fn poll_any(&mut self, source: &mut impl Source, cx: &Context<'_>) -> Poll<io::Result<bool>> {
        self.poll_fill(source, cx, |unread| usize::from(unread.is_empty()))
    }

    /// Drops the first `count` unread bytes, or all of them.
    #[inline]
    pub(crate) fn discard(&mut self, count: usize) {
        if count >= self.unread.len() {
            self.unread = Buf::new();
        } else {
            self.unread.advance(count);
        }
    }

    /// Copies as many bytes as fit, and leaves them unread.
    #[inline]
    pub(crate) fn copy_to(&self, into: &mut [u8]) -> usize {
        let count = into.len().min(self.unread.len());
        into[..count].copy_from_slice(&self.unread[..count]);
        count
    }

    #[inline]
    pub(crate) fn poll_read_exact(
        &mut self,
        source: &mut impl Source,
        cx: &Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<()>> {
        if !ready!(self.poll_fill(source, cx, |unread| into.len().saturating_sub(unread.len())))? {
            return Poll::Ready(Err(ended_early(self.unread.len(), into.len())));
        }
        self.discard(self.copy_to(into));
        Poll::Ready(Ok(()))
    }

    /// Waits for the bytes up to and including the separator, or up to the end, and lets `take` copy them. They are
    /// consumed only if it succeeds.
    #[inline]
    pub(crate) fn poll_delimited(
        &mut self,
        source: &mut impl Source,
        cx: &Context<'_>,
        search: &mut Search<'_>,
        take: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<usize>> {
        let Search { separator, limit, ref mut searched } = *search;
        if separator.is_empty() {
            let error = io::Error::new(io::ErrorKind::InvalidInput, "the separator is empty");
            return budget::poll_spend(cx).map(|()| Err(error));
        }
        let is_found = ready!(self.poll_fill(source, cx, |unread| {
            let position = find_bytes(separator, &unread[*searched..]);
            // The last bytes may be the start of a separator.
            let searched_in_vain = unread.len().saturating_sub(separator.len() - 1);
            *searched = position.map_or(searched_in_vain, |position| *searched + position);
            usize::from(position.is_none() && *searched <= limit)
        }))?;
        let before_separator = if is_found { *searched } else { self.unread.len() };
        if before_separator > limit {
            return Poll::Ready(Err(line_too_long(limit)));
        }
        let len = before_separator + if is_found { separator.len() } else { 0 };
        take(&self.unread[..len])?;
        self.discard(len);
        Poll::Ready(Ok(len))
    }

    /// Adds to `skipped` as it goes.
    pub(crate) fn poll_skip_until(
        &mut self,
        source: &mut impl Source,
        cx: &Context<'_>,
        delimiter: u8,
        skipped: &mut usize,
    ) -> Poll<io::Result<usize>> {
        while ready!(self.poll_any(source, cx))? {
            let position = find_bytes(&[delimiter], &self.unread);
            let count = position.map_or(self.unread.len(), |position| position + 1);
            self.discard(count);
            *skipped += count;
            if position.is_some() {
                break;
            }
        }
        Poll::Ready(Ok(*skipped))
    }

    /// After an error, `into` has what came before it.
    pub(crate) fn poll_read_to_end(
        &mut self,
        source: &mut impl Source,
        cx: &Context<'_>,
        into: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let result = ready!(self.poll_fill(source, cx, |_| usize::MAX));
        let rest = mem::take(&mut self.unread);
        let count = rest.len();
        if into.capacity() == 0 {
            *into = rest.into();
        } else {
            into.extend_from_slice(&rest);
        }
        Poll::Ready(result.map(|_| count))
    }

    pub(crate) fn poll_read_to_string(
        &mut self,
        source: &mut impl Source,
        cx: &Context<'_>,
        into: &mut String,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_fill(source, cx, |_| usize::MAX))?;
        push_utf8(into, &self.unread)?;
        Poll::Ready(Ok(mem::take(&mut self.unread).len()))
    }
}

/// One call's search for a separator. It remembers how far it got, so that a slow line is not searched twice.
pub(crate) struct Search<'a> {
    separator: &'a [u8],
    /// The most bytes that may come before the separator.
    limit: usize,
    searched: usize,
}

impl Search<'_> {
    #[inline]
    pub(crate) fn new(separator: &[u8], limit: usize) -> Search<'_> {
        Search { separator, limit, searched: 0 }
    }
}

#[cold]
fn ended_early(got: usize, wanted: usize) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("the stream ended after {got} of {wanted} bytes"))
}

pub(crate) fn line_too_long(limit: usize) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the line is longer than the limit of {limit} bytes"))
}

#[inline]
pub(crate) fn push_utf8(text: &mut String, bytes: &[u8]) -> io::Result<()> {
    text.push_str(str::from_utf8(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?);
    Ok(())
}
