//! The writing half of a stream: it commits whole messages, within limits. Its public methods are in `methods.rs`.

use super::channel::Channel;
use super::outbound::Limits;
use super::policy;
use crate::io_loop::{FdWatch, Handle, budget, waiting_for};
use crate::ring::{Buf, OpKind, Trigger};
use crate::sys::message::{self, Control};
use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// The writing half of a byte stream. A write, once polled, sends its whole message even if it is dropped.
///
/// Dropping this half does not half-close the stream; `shutdown` does. Bytes that are still queued go on being sent,
/// for up to [`linger_timeout`](crate::Builder::linger_timeout).
///
/// ```
/// # ringloop::run(async {
/// let (ours, mut peer) = ringloop::net::UnixStream::pair()?;
/// let (_reader, mut writer) = ours.into_split();
/// ringloop::spawn(async move { writer.send("hello").await });
/// assert_eq!(peer.recv().await?.unwrap(), b"hello");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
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
        self.channel.outbound.limits()
    }

    pub(crate) fn change_limits(&self, change: impl FnOnce(&mut Limits)) {
        let mut limits = self.limits();
        change(&mut limits);
        self.channel.outbound.set_limits(limits);
    }

    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.channel.outbound.unsent()
    }

    /// Returns the loop if the stream takes more bytes.
    #[inline]
    pub(super) fn check_writable(&self) -> io::Result<&Handle> {
        self.channel.outbound.check_writable(&self.channel.descriptor)
    }

    /// Takes all of `bytes` or nothing, and sends them at the end of the turn.
    #[inline]
    pub(crate) fn commit_later(&mut self, bytes: &[u8]) -> io::Result<()> {
        let handle = self.check_writable()?;
        if !bytes.is_empty() {
            self.channel.outbound.send_later(&self.channel, handle, bytes);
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
        self.check_writable()?;
        let len = slices.iter().map(|slice| slice.len()).sum();
        if len == 0 { Ok(0) } else { self.channel.outbound.send_slices(&self.channel, slices, len, len) }
    }

    /// Takes all of `buf` or nothing, and starts to send.
    #[inline]
    pub(crate) fn commit_buf(&mut self, buf: Buf) -> io::Result<()> {
        let handle = self.check_writable()?;
        if buf.is_empty() { Ok(()) } else { self.channel.outbound.send_buf(&self.channel, handle, buf) }
    }

    /// Waits for room in the queue, and then takes the first bytes of `slices`. Small ones leave in one send.
    ///
    /// It takes bytes only on its way to `Ready`.
    #[inline]
    pub(crate) fn poll_write_some(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        Poll::Ready(if policy::gathers_write(len) {
            // Under the limit before the first piece, the queue may be over it before a later one.
            let mut taken = 0;
            let result = slices.iter().try_for_each(|slice| self.commit_later(slice).map(|()| taken += slice.len()));
            if taken > 0 { Ok(taken) } else { result.map(|()| 0) }
        } else {
            self.check_writable()?;
            self.channel.outbound.send_slices(&self.channel, slices, len, policy::MOST_PER_WRITE)
        })
    }

    pub(crate) fn commit_shutdown(&mut self) -> io::Result<()> {
        self.channel.descriptor.binding.check()?;
        self.channel.outbound.shut_down(&*self.channel);
        Ok(())
    }

    /// Half-closes a stream that has nothing queued.
    pub(super) fn shut_down_flushed(&mut self) -> io::Result<()> {
        self.commit_shutdown().and_then(|()| self.channel.outbound.check())
    }

    /// Drops the writer and discards what it has queued, without a report. A TCP connection then closes with a reset,
    /// once its [`Reader`](super::Reader) has gone too. The peer of a Unix stream or a pipe sees an ordinary end.
    ///
    /// ```
    /// # async fn serve(stream: ringloop::net::TcpStream, update: &[u8]) {
    /// let (_, mut writer) = stream.into_split();
    /// if writer.queue(update).is_err() {
    ///     writer.abort(); // The subscriber has fallen too far behind.
    /// }
    /// # }
    /// ```
    pub fn abort(self) {
        self.channel.outbound.abort(&*self.channel);
    }

    /// The socket, if a system call may add to what has been sent on it: nothing is queued, and it cannot block.
    ///
    /// An error of that call must go to [`note_direct_error`](Self::note_direct_error).
    pub(crate) fn idle_socket(&self) -> Option<BorrowedFd<'_>> {
        let is_socket = matches!(self.channel.descriptor.kind(), policy::Kind::Tcp | policy::Kind::Unix);
        let is_idle = is_socket && self.unsent() == 0 && self.check_writable().is_ok();
        Some(self.as_fd()).filter(|&socket| is_idle && crate::sys::fd::is_nonblocking(socket))
    }

    /// Keeps the error of a system call on the socket if it is the connection's, since the socket tells it only once.
    pub(crate) fn note_direct_error(&self, error: &io::Error) {
        use libc::{ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, EPIPE, ETIMEDOUT};
        let of_connection =
            [ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, EPIPE, ETIMEDOUT];
        if error.raw_os_error().is_some_and(|errno| of_connection.contains(&errno)) {
            self.channel.outbound.on_direct_error(&*self.channel, error, false);
        }
    }

    /// Nothing is committed until the kernel takes the descriptors, with the first of the bytes.
    pub(crate) async fn write_with_fds(&mut self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        if bytes.is_empty() {
            let why = "descriptors travel with bytes: send at least one";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let control = Control::passing(fds)?;
        self.flush().await?;
        let watch = FdWatch::new(self.check_writable()?, self.as_raw_fd(), libc::POLLOUT);
        let sent = poll_fn(|cx| {
            let ring = self.check_writable()?.ring();
            watch.take_answer().transpose()?;
            match ring.direct(OpKind::Send, || message::send(self.as_fd(), &[IoSlice::new(bytes)], None, &control)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    watch.arm_holding(Trigger::Edge, self.channel.clone());
                    watch.register(cx.waker());
                    waiting_for("the peer to take queued bytes")
                }
                Err(error) => {
                    self.note_direct_error(&error);
                    Poll::Ready(self.channel.outbound.check().and(Err(error)))
                }
                Ok(count) => {
                    ring.count_bytes_out(count);
                    Poll::Ready(Ok(count))
                }
            }
        })
        .await?;
        drop(watch);
        self.write_all(&bytes[sent..]).await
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
        let Limits { high_water, queue } = self.limits();
        self.channel.outbound.poll_unsent_at_most(&self.channel.descriptor, cx, high_water.min(queue))
    }

    #[inline]
    pub(crate) fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.channel.outbound.poll_unsent_at_most(&self.channel.descriptor, cx, 0)
    }
}

super::write_stream!(Writer);

impl Drop for Writer {
    fn drop(&mut self) {
        self.channel.outbound.on_writer_dropped(&self.channel);
    }
}

crate::sys::impl_as_fd!(Writer, channel);

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("fd", &self.as_raw_fd()).field("queued", &self.unsent()).finish()
    }
}
