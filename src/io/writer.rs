//! The writing half of a stream, whose methods every writable stream has.

use super::stream::route::{Inherited, StreamKind};
use super::stream::{Limits, Sent, Stream};
use crate::buf::Buf;
use crate::io_loop::{LoopBinding, Op, budget};
use crate::sys::message::Control;
use crate::sys::socket;
use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Context, Poll};

/// The writing half of a byte stream. A write that returns has reached the kernel.
///
/// Dropping it sends what is queued, for as long as the peer [keeps taking it](crate::Builder::linger_timeout), and
/// then half-closes the stream. [`forget`](Self::forget) leaves out the half-close.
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
    pub(super) stream: Rc<Stream>,
}

impl Writer {
    /// Sends `buf` without copying it, and returns once the kernel has all of it.
    ///
    /// It takes a [`Buf`](crate::Buf), a `Vec<u8>`, a `String` or a static slice.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let report = format!("hello, {}\n", stream.peer_addr()?);
    /// stream.send(report).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`queue`](Self::queue).
    ///
    /// # Cancel safety
    ///
    /// The first poll commits the whole message. If the call is dropped after that, the message is still sent,
    /// in order, and [`flush`](Self::flush) waits for it.
    pub async fn send(&mut self, buf: impl Into<Buf>) -> io::Result<()> {
        let refusal = self.commit_buf(buf.into()).err();
        self.committed(refusal).await
    }

    /// Sends `bytes`, and returns once the kernel has all of them.
    ///
    /// What the kernel does not take at once is copied, in one step that holds up the loop. For a message of many
    /// megabytes, use [`send`](Self::send), which copies nothing.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// use ringloop::time::timeout;
    ///
    /// if timeout(std::time::Duration::from_secs(5), stream.write_all(b"hello\n")).await.is_err() {
    ///     // It is on its way, so wait for it rather than write it again.
    ///     stream.flush().await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`queue`](Self::queue).
    ///
    /// # Cancel safety
    ///
    /// The first poll commits the whole message. If the call is dropped after that, the message is still sent,
    /// in order, and [`flush`](Self::flush) waits for it.
    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let refusal = self.commit_slices(&[IoSlice::new(bytes)]).err();
        self.committed(refusal).await
    }

    /// As [`write_all`](Self::write_all), for one message in several pieces.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_all`](Self::write_all).
    pub async fn write_all_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        let refusal = self.commit_slices(slices).err();
        self.committed(refusal).await
    }

    /// Waits until the kernel takes some of `bytes`, after what is queued, and returns how many. It is tokio's `write`.
    ///
    /// On a stream that [gathers writes](Self::set_gather_writes), it may only queue them.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut rest = &b"hello\n"[..];
    /// while !rest.is_empty() {
    ///     rest = &rest[stream.write_some(rest).await?..];
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Once a send has failed, every later call gives that error.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has written nothing.
    pub async fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(move |cx| self.poll_write(cx, &[IoSlice::new(bytes)])).await
    }

    /// Adds `bytes` to the queue and returns at once, as asyncio's `write` does. All that a turn queues leaves
    /// in one send. Call [`drain`](Self::drain) now and then, so that a slow peer slows you down.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// for number in 0..1_000_000 {
    ///     stream.queue(format!("{number}\n").as_bytes())?;
    ///     stream.drain().await?;
    /// }
    /// stream.flush().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `QuotaExceeded`, taking nothing, if the queue is already over its [limit](Self::set_queue_limit). Once a
    /// send has failed, every later call gives that error.
    #[inline]
    pub fn queue(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.check_writable().map(|()| self.stream.send_later(bytes))
    }

    /// Waits until the queue is no longer over its [high-water mark](Self::set_high_water).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn drain(&mut self) -> io::Result<()> {
        poll_fn(move |cx| self.poll_drain(cx)).await
    }

    /// Waits until the kernel has every queued byte.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(move |cx| self.poll_flush(cx)).await
    }

    /// Flushes, and then half-closes: the peer reads the end, and later writes fail with `BrokenPipe`.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// stream.write_all(b"the whole request").await?;
    /// stream.shutdown().await?;
    /// let answer = stream.recv().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The first poll commits it. If the call is dropped after that, the half-close still follows the last byte.
    pub async fn shutdown(&mut self) -> io::Result<()> {
        poll_fn(move |cx| self.poll_shutdown(cx)).await
    }

    /// Lets small writes by [`write_some`](Self::write_some) and other crates' traits return once they are queued, so
    /// that all of a turn's leave in one send; off by default.
    ///
    /// That suits a library which writes many small pieces and then flushes. Without a flush, the bytes leave when the
    /// task next lets the loop turn. Standard output and error always gather, as tokio's do.
    #[inline]
    pub fn set_gather_writes(&mut self, enabled: bool) {
        self.stream.set_gathers(enabled);
    }

    /// How many accepted bytes the kernel has yet to take.
    #[inline]
    pub fn queued(&self) -> usize {
        self.stream.unsent()
    }

    /// The queue size above which [`drain`](Self::drain) waits.
    pub fn high_water(&self) -> usize {
        self.stream.limits().high_water
    }

    /// Sets the queue size above which [`drain`](Self::drain) waits; 64 KiB by default.
    pub fn set_high_water(&mut self, bytes: usize) {
        self.stream.set_limits(Limits { high_water: bytes, ..self.stream.limits() });
    }

    /// The queue size above which writes are refused.
    pub fn queue_limit(&self) -> usize {
        self.stream.limits().queue
    }

    /// Sets the queue size above which writes are refused; 8 MiB by default. Up to it, a message of any size is
    /// accepted.
    pub fn set_queue_limit(&mut self, bytes: usize) {
        self.stream.set_limits(Limits { queue: bytes, ..self.stream.limits() });
    }

    /// Drops the writer without half-closing the stream. What is queued is still sent.
    pub fn forget(self) {
        self.stream.set_half_closes_on_drop(false);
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
        self.stream.abort();
    }

    /// The peer's address, if this is half of a [`TcpStream`](crate::net::TcpStream). On any other stream it fails.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket::peer_addr(self.as_fd())?.to_inet()
    }

    /// As [`peer_addr`](Self::peer_addr), for this end.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::local_addr(self.as_fd())?.to_inet()
    }

    /// As [`TcpStream::set_nodelay`](crate::net::TcpStream::set_nodelay). On any other stream it fails.
    pub fn set_nodelay(&self, value: bool) -> io::Result<()> {
        socket::set_option(self.as_fd(), libc::IPPROTO_TCP, libc::TCP_NODELAY, u32::from(value))
    }
}

impl Writer {
    /// Starts to send `buf`, which is not empty, to the pipe, socket or device that `file` is open on. The writer is for
    /// this one write, so a failure does not outlast it.
    pub(crate) fn of_file(
        file: Rc<dyn AsFd>,
        inherited: Inherited,
        binding: LoopBinding,
        buf: Buf,
    ) -> (Writer, Op<Sent>) {
        let stream = Stream::of_file(file, inherited, binding);
        let sent = stream.send_for_file(buf);
        (Writer { stream }, sent)
    }

    #[inline]
    fn commit_slices(&mut self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        self.stream.check_writable().and_then(|()| self.stream.send_slices(slices))
    }

    /// Takes all of `buf` or nothing, and starts to send.
    #[inline]
    pub(crate) fn commit_buf(&mut self, buf: Buf) -> io::Result<()> {
        self.stream.check_writable().and_then(|()| self.stream.send_buf(buf))
    }

    pub(crate) fn commit_shutdown(&mut self) -> io::Result<()> {
        self.stream.binding().check().map(|_| self.stream.shut_down())
    }

    /// Waits for what a commit took to be sent. A refusal spends budget too, so that ignoring errors starves nobody.
    #[inline]
    fn committed(&mut self, mut refusal: Option<io::Error>) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |cx| match refusal {
            None => self.poll_flush(cx),
            Some(_) => budget::poll_spend(cx).map(|()| refusal.take().map_or(Ok(()), Err)),
        })
    }

    #[inline]
    pub(crate) fn poll_write(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.stream.poll_write(cx, slices)
    }

    #[inline]
    pub(crate) fn poll_drain(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_drain(cx)
    }

    #[inline]
    pub(crate) fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_unsent_at_most(cx, 0)
    }

    pub(crate) fn poll_shutdown(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        // The flush meets the same refusal.
        _ = self.commit_shutdown();
        self.poll_flush(cx)
    }

    /// Makes it a half that stands alone, and so half-closes when dropped, or a part of a whole stream again.
    pub(crate) fn split_off(self, is_alone: bool) -> Writer {
        self.stream.set_half_closes_on_drop(is_alone);
        self
    }

    /// Fails the queue if the peer stops taking it, as after a drop.
    pub(crate) fn linger(&self) {
        self.stream.linger();
    }

    /// The socket, if a system call may add to what has been sent on it: nothing is queued, and it cannot block.
    /// An error of that call must go to [`note_direct_error`](Self::note_direct_error).
    pub(crate) fn idle_socket(&self) -> Option<BorrowedFd<'_>> {
        let is_socket = matches!(self.stream.kind, StreamKind::Tcp | StreamKind::Unix);
        let is_idle = is_socket && self.queued() == 0 && self.stream.check_writable().is_ok();
        Some(self.as_fd()).filter(|&socket| is_idle && crate::sys::fd::is_nonblocking(socket))
    }

    pub(crate) fn note_direct_error(&self, error: &io::Error) {
        self.stream.note_direct_error(error);
    }

    /// Nothing is committed until the kernel takes the descriptors, with the first of the bytes.
    pub(crate) async fn write_with_fds(&mut self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        if bytes.is_empty() {
            let why = "descriptors travel with bytes: send at least one";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let control = Control::passing(fds)?;
        let sent = poll_fn(|cx| self.stream.poll_write_with(cx, bytes, &control)).await?;
        self.write_all(&bytes[sent..]).await
    }
}

/// A view of a socket's sending side, for whoever has lent the socket out. It does not keep the socket open.
#[cfg(feature = "hyper")]
pub(crate) struct WeakWriter(std::rc::Weak<Stream>, StreamKind);

#[cfg(feature = "hyper")]
impl Writer {
    pub(crate) fn downgrade(&self) -> WeakWriter {
        WeakWriter(Rc::downgrade(&self.stream), self.stream.kind)
    }
}

#[cfg(feature = "hyper")]
impl WeakWriter {
    /// The bytes that the peer has yet to take, in the kernel or not.
    pub(crate) fn untaken(&self) -> usize {
        let Some(stream) = self.0.upgrade() else { return 0 };
        // An acknowledgement can be 40 ms late, in which a virtual clock runs for hours.
        if self.1 == StreamKind::Tcp && stream.binding().get().is_some_and(|handle| handle.settings().virtual_time) {
            return stream.unsent() + socket::unsent_len(stream.as_fd()).unwrap_or(0);
        }
        stream.untaken()
    }

    /// The most that a small write adds to that, beyond its length: TLS's records, or on a Unix socket the memory that
    /// holds it.
    #[inline]
    pub(crate) fn overhead(&self) -> usize {
        if self.1 == StreamKind::Tcp { 64 } else { 2048 }
    }

    /// About how many bytes a write would give the kernel now.
    pub(crate) fn room(&self) -> usize {
        use crate::io_loop::WatchOwner;

        let stream = self.0.upgrade().filter(|stream| !stream.watch(libc::POLLOUT).is_waiting());
        stream.map_or(0, |stream| socket::send_room(stream.as_fd()))
    }

    pub(crate) fn shut_down(&self) {
        self.0.upgrade().inspect(|stream| stream.shut_down());
    }

    pub(crate) fn abort(&self) {
        self.0.upgrade().inspect(|stream| stream.abort());
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stream.on_writer_dropped();
    }
}

crate::sys::impl_as_fd!(Writer, stream);

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("fd", &self.as_raw_fd()).field("queued", &self.queued()).finish()
    }
}
