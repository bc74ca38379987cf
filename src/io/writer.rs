//! The writing half of a stream: it commits whole messages to the queue, within limits.

use super::channel::{BULK, Channel, Limits};
use crate::io_loop::budget;
use crate::ring::Buf;
use std::fmt;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Context, Poll};

/// The writing half of a byte stream. A write, once polled, sends its whole message even if it is dropped.
///
/// Dropping this half does not half-close the stream; `shutdown` does. Bytes that are still queued go on being sent,
/// for up to [`linger_timeout`](crate::Builder::linger_timeout).
pub struct Writer {
    channel: Rc<Channel>,
}

impl Writer {
    pub(super) fn new(channel: Rc<Channel>) -> Writer {
        Writer { channel }
    }

    #[inline]
    pub(super) fn channel(&self) -> &Rc<Channel> {
        &self.channel
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.channel.limits()
    }

    pub(crate) fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        let mut limits = self.limits();
        change(&mut limits);
        self.channel.set_limits(limits);
    }

    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.channel.outbound.unsent()
    }

    /// Takes all of `bytes` or nothing, and sends them at the end of the turn.
    #[inline]
    pub(crate) fn commit_later(&mut self, bytes: &[u8]) -> io::Result<()> {
        let handle = self.channel.check_writable()?;
        if !bytes.is_empty() {
            self.channel.push_bytes(handle, bytes);
            self.channel.start_sending_later(handle);
        }
        Ok(())
    }

    /// Takes all of `bytes` or nothing, and starts to send.
    #[inline]
    pub(crate) fn commit_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.commit_slices(&[IoSlice::new(bytes)]).map(drop)
    }

    /// As [`commit_bytes`](Self::commit_bytes), for one message in several pieces. Returns its length.
    #[inline]
    pub(crate) fn commit_slices(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (handle, len) = (self.channel.check_writable()?, slices.iter().map(|slice| slice.len()).sum());
        let mut sent = if len == 0 { 0 } else { self.channel.send_directly(handle, slices, len >= BULK)? };
        for slice in slices {
            if sent < slice.len() {
                self.channel.push_bytes(handle, &slice[sent..]);
            }
            sent = sent.saturating_sub(slice.len());
        }
        self.channel.start_sending(handle);
        Ok(len)
    }

    /// Takes all of `buf` or nothing, and starts to send.
    #[inline]
    pub(crate) fn commit_buf(&mut self, mut buf: Buf) -> io::Result<()> {
        let handle = self.channel.check_writable()?;
        if !buf.is_empty() {
            buf.advance(self.channel.send_directly(handle, &[IoSlice::new(&buf)], buf.len() >= BULK)?);
        }
        if !buf.is_empty() {
            self.channel.push_buf(handle, buf);
        }
        Ok(())
    }

    pub(crate) fn commit_shutdown(&mut self) -> io::Result<()> {
        self.channel.binding.check()?;
        self.channel.shut_down();
        Ok(())
    }

    /// Half-closes a stream that has nothing queued.
    pub(super) fn shut_down_flushed(&mut self) -> io::Result<()> {
        self.commit_shutdown().and_then(|()| self.channel.outbound.check())
    }

    /// Drops the writer and discards what it has queued, without a report. A TCP connection then closes with a reset,
    /// once its [`Reader`](super::Reader) has gone too.
    pub fn abort(self) {
        self.channel.abort();
    }

    /// The socket, if a system call may add to what has been sent on it: nothing is queued, and it cannot block.
    pub(crate) fn idle_socket(&self) -> Option<BorrowedFd<'_>> {
        let is_idle = self.channel.fd.is_socket() && self.unsent() == 0 && self.channel.check_writable().is_ok();
        Some(self.as_fd()).filter(|&socket| is_idle && crate::sys::fd::is_nonblocking(socket))
    }

    /// Waits for what a commit took to be sent. A refusal spends budget too, so that ignoring errors starves nobody.
    #[inline]
    pub(crate) fn poll_committed(&mut self, cx: &Context<'_>, refusal: &mut Option<io::Error>) -> Poll<io::Result<()>> {
        match refusal {
            None => self.poll_flush(cx),
            Some(_) => budget::poll_spend(cx).map(|()| refusal.take().map_or(Ok(()), Err)),
        }
    }

    #[inline]
    pub(crate) fn poll_drain(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.channel.poll_unsent_at_most(cx, self.limits().high_water.min(self.limits().queue))
    }

    #[inline]
    pub(crate) fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.channel.poll_unsent_at_most(cx, 0)
    }
}

super::write_stream!(Writer);

impl Drop for Writer {
    fn drop(&mut self) {
        self.channel.on_writer_dropped();
    }
}

crate::sys::impl_as_fd!(Writer, channel);

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("fd", &self.as_raw_fd()).field("queued", &self.unsent()).finish()
    }
}
