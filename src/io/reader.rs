//! The reading half of a stream. Its public methods are in `methods.rs`, and build on the polls here.

use super::channel::Channel;
use super::inbound::More;
use super::policy;
use super::read_buffer::{ReadBuffer, Search, Source};
use crate::io_loop::{LoopError, budget};
use crate::ring::Buf;
use crate::sys::transfer::Target;
use std::future::poll_fn;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

/// The reading half of a byte stream. It is buffered, and every read is cancel safe.
///
/// The descriptor closes when both halves have been dropped.
///
/// ```
/// # ringloop::run(async {
/// let (ours, mut peer) = ringloop::net::UnixStream::pair()?;
/// let (mut reader, _writer) = ours.into_split();
/// peer.write_all(b"hello").await?;
/// assert_eq!(reader.recv().await?.unwrap(), b"hello");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Reader {
    channel: Rc<Channel>,
    /// Later bytes wait in the channel.
    buffer: ReadBuffer,
}

impl Source for Rc<Channel> {
    #[inline]
    fn poll_more(&mut self, cx: &Context<'_>, unread: &mut Buf, _: usize) -> Poll<io::Result<bool>> {
        self.inbound.poll_more(self, cx, unread, Target::Slice(&mut [])).map_ok(|more| !matches!(more, More::Eof))
    }
}

impl Reader {
    pub(super) fn new(channel: Rc<Channel>) -> Reader {
        Reader { channel, buffer: ReadBuffer::default() }
    }

    #[inline]
    pub(super) fn channel(&self) -> &Rc<Channel> {
        &self.channel
    }

    #[inline]
    pub(crate) fn limit_of_lines(&self) -> usize {
        self.channel.inbound.line_limit()
    }

    pub(crate) fn limit_lines(&self, bytes: usize) {
        self.channel.inbound.set_line_limit(bytes);
    }

    /// Runs `read` if the stream may be used here, and then frees the memory that it has emptied.
    #[inline]
    fn poll_with<T>(
        &mut self,
        cx: &Context<'_>,
        read: impl FnOnce(&mut ReadBuffer, &mut Rc<Channel>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        ready!(self.channel.descriptor.binding.poll_check(cx))?;
        let result = read(&mut self.buffer, &mut self.channel);
        self.compact();
        result
    }

    #[inline]
    fn compact(&mut self) {
        let unread = &mut self.buffer.unread;
        if !unread.is_empty() {
            let pool_buffer = || self.channel.descriptor.binding.get().map_or(0, |handle| handle.ring().buffer_size());
            let block = if unread.is_pooled() { pool_buffer() } else { unread.heap_capacity() };
            if policy::leaves_block(unread.len(), block) {
                *unread = Buf::copy_from_slice(unread);
            }
        }
    }

    /// Waits for at least one byte, and shows all that are unread. None means the end.
    #[inline]
    pub(crate) fn poll_fill_buf(&mut self, cx: &Context<'_>) -> Poll<io::Result<&[u8]>> {
        ready!(self.channel.descriptor.binding.poll_check(cx))?;
        ready!(self.buffer.poll_any(&mut self.channel, cx))?;
        Poll::Ready(Ok(self.buffered()))
    }

    #[inline]
    pub(crate) fn buffered(&self) -> &[u8] {
        &self.buffer.unread
    }

    /// Drops the first `count` unread bytes, or all of them.
    #[inline]
    pub(crate) fn discard(&mut self, count: usize) {
        self.buffer.discard(count);
        self.compact();
    }

    /// Puts `bytes` before those that are unread.
    pub(crate) fn prepend(&mut self, mut bytes: Buf) {
        if !self.buffered().is_empty() {
            bytes.extend(self.buffered());
        }
        self.buffer.unread = bytes;
    }

    #[inline]
    pub(crate) fn poll_recv(&mut self, cx: &Context<'_>) -> Poll<io::Result<Option<Buf>>> {
        let any = !ready!(self.poll_fill_buf(cx))?.is_empty();
        Poll::Ready(Ok(any.then(|| mem::take(&mut self.buffer.unread))))
    }

    /// Waits for bytes. A large `place` may get them straight from the kernel; otherwise they are `buffered`.
    #[inline]
    pub(crate) fn poll_place(&mut self, cx: &Context<'_>, place: Target<'_>) -> Poll<io::Result<More>> {
        let (channel, unread) = (&self.channel, &mut self.buffer.unread);
        ready!(channel.descriptor.binding.poll_check(cx))?;
        if unread.is_empty()
            && place.room() > 0
            && let more @ (More::Placed(_) | More::Eof) = ready!(channel.inbound.poll_more(channel, cx, unread, place))?
        {
            return Poll::Ready(Ok(more));
        }
        budget::poll_spend(cx).map(|()| Ok(More::Buffered))
    }

    #[inline]
    pub(crate) fn poll_read(&mut self, cx: &Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(match ready!(self.poll_place(cx, Target::Slice(into)))? {
            More::Placed(count) => count,
            More::Buffered | More::Eof => self.take_buffered(into),
        }))
    }

    #[inline]
    fn take_buffered(&mut self, into: &mut [u8]) -> usize {
        let count = self.buffer.copy_to(into);
        self.discard(count);
        count
    }

    pub(crate) fn poll_peek(&mut self, cx: &Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let (channel, unread) = (&self.channel, &mut self.buffer.unread);
        ready!(channel.descriptor.binding.poll_check(cx))?;
        if (1..into.len()).contains(&unread.len()) {
            // It does not wait for more, but asks for it, so that peeking again shows what has come since.
            channel.inbound.take_arrived(unread);
            if unread.len() < into.len() {
                _ = channel.inbound.poll_fetch(channel, cx, unread, Target::Slice(&mut []));
            }
        }
        let lacking = |unread: &[u8]| usize::from(unread.is_empty() && !into.is_empty());
        ready!(self.buffer.poll_fill(&mut self.channel, cx, lacking))?;
        Poll::Ready(Ok(self.buffer.copy_to(into)))
    }

    #[inline]
    pub(crate) fn poll_read_exact(&mut self, cx: &Context<'_>, into: &mut [u8]) -> Poll<io::Result<()>> {
        self.poll_with(cx, |buffer, channel| buffer.poll_read_exact(channel, cx, into))
    }

    #[inline]
    pub(crate) fn poll_delimited(
        &mut self,
        cx: &Context<'_>,
        search: &mut Search<'_>,
        take: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<usize>> {
        self.poll_with(cx, |buffer, channel| buffer.poll_delimited(channel, cx, search, take))
    }

    pub(crate) fn poll_skip_until(
        &mut self,
        cx: &Context<'_>,
        delimiter: u8,
        skipped: &mut usize,
    ) -> Poll<io::Result<usize>> {
        self.poll_with(cx, |buffer, channel| buffer.poll_skip_until(channel, cx, delimiter, skipped))
    }

    pub(crate) fn poll_read_to_end(&mut self, cx: &Context<'_>, into: &mut Vec<u8>) -> Poll<io::Result<usize>> {
        self.poll_with(cx, |buffer, channel| buffer.poll_read_to_end(channel, cx, into))
    }

    pub(crate) fn poll_read_to_string(&mut self, cx: &Context<'_>, into: &mut String) -> Poll<io::Result<usize>> {
        self.poll_with(cx, |buffer, channel| buffer.poll_read_to_string(channel, cx, into))
    }

    pub(crate) async fn read_with_fds(&mut self, into: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        if self.channel.inbound.fds().has_news() {
            self.channel.inbound.take_arrived(&mut self.buffer.unread);
        } else {
            poll_fn(|cx| self.poll_fill_buf(cx).map_ok(drop)).await?;
        }
        let fds = self.channel.inbound.fds().take()?;
        Ok((self.take_buffered(into), fds))
    }

    /// For whoever takes the descriptor away. Passed descriptors cannot go along, so their loss is reported.
    pub(super) fn stop_and_take_unread(&mut self) -> Vec<u8> {
        let Channel { descriptor, inbound, .. } = &*self.channel;
        inbound.stop(descriptor);
        inbound.take_arrived(&mut self.buffer.unread);
        if inbound.fds().has_news() {
            inbound.fds().close_all();
            let cause = io::Error::other("they had arrived, and `recv_with_fds` had not taken them");
            descriptor.handle().report(LoopError::io("descriptors that the peer sent were closed", cause));
        }
        mem::take(&mut self.buffer.unread).into()
    }
}

super::read_stream!(Reader);

impl Drop for Reader {
    fn drop(&mut self) {
        self.channel.inbound.close(&self.channel.descriptor);
    }
}

crate::sys::impl_as_fd!(Reader, channel);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("fd", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
