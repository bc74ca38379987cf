//! The reading half of a stream, whose methods every readable stream has.

use super::read_buffer::{ReadBuffer, Search, Source, push_utf8};
use super::stream::route::{self, Inherited};
use super::stream::{Limits, More, Stream};
use crate::buf::Buf;
use crate::io_loop::{LoopBinding, LoopError, WatchOwner, budget};
use crate::sys::socket;
use crate::sys::transfer::Target;
use std::future::poll_fn;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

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
    pub(super) stream: Rc<Stream>,
    /// Later bytes wait in the stream.
    buffer: ReadBuffer,
}

impl Reader {
    /// Waits for the next bytes and returns them without a copy, or `None` at the end.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// while let Some(buf) = stream.recv().await? {
    ///     stream.send(buf).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Bytes that arrive for a dropped call are returned by the next read.
    pub async fn recv(&mut self) -> io::Result<Option<Buf>> {
        poll_fn(move |cx| self.poll_recv(cx)).await
    }

    /// Waits for the next bytes, copies as many as fit into `buf`, and returns their number; 0 at the end.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut buf = [0; 4096];
    /// while let len @ 1.. = stream.read(&mut buf).await? {
    ///     stream.write_all(&buf[..len]).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Bytes that arrive for a dropped call are returned by the next read.
    pub async fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        poll_fn(move |cx| self.poll_read(cx, buf)).await
    }

    /// As [`read`](Self::read), but leaves the bytes for the next read. It waits only for the first byte, and a
    /// later call shows those that have come since.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut first = [0];
    /// let is_tls = stream.peek(&mut first).await? == 1 && first == [0x16];
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn peek(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let Reader { stream, buffer } = self;
        poll_fn(move |cx| {
            ready!(stream.binding().poll_check(cx))?;
            let unread = &mut buffer.unread;
            if (1..buf.len()).contains(&unread.len()) {
                // It does not wait for more, but asks for it, so that peeking again shows what has come since.
                stream.take_arrived(unread);
                if unread.len() < buf.len() {
                    _ = stream.poll_fetch(cx, unread, Target::Slice(&mut []));
                }
            }
            ready!(buffer.poll_fill(stream, cx, |unread| usize::from(unread.is_empty() && !buf.is_empty())))?;
            Poll::Ready(Ok(buffer.copy_to(buf)))
        })
        .await
    }

    /// Fills `buf`, which may be of any size.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut length = [0; 2];
    /// stream.read_exact(&mut length).await?;
    /// let mut body = vec![0; u16::from_be_bytes(length).into()];
    /// stream.read_exact(&mut body).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `UnexpectedEof` if the stream ends first. After any error, the bytes that did arrive can still be read.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It consumes all or nothing.
    pub async fn read_exact(&mut self, buf: &mut [u8]) -> io::Result<()> {
        self.buffered_read(move |buffer, stream, cx| buffer.poll_read_exact(stream, cx, buf)).await
    }

    /// Appends the next line, with its `\n`, to `line`, and returns its length in bytes; 0 at the end.
    ///
    /// The last line may lack the `\n`.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut line = String::new();
    /// while stream.read_line(&mut line).await? > 0 {
    ///     println!("{}", line.trim_end());
    ///     line.clear();
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidData` if the line is not UTF-8 or is over the [limit](Self::set_line_limit). Nothing is consumed:
    /// get past the line with [`skip_until`](Self::skip_until).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It consumes all or nothing.
    pub async fn read_line(&mut self, line: &mut String) -> io::Result<usize> {
        let mut search = Search::new(b"\n", self.line_limit());
        self.buffered_read(move |buffer, stream, cx| {
            buffer.poll_delimited(stream, cx, &mut search, |bytes| push_utf8(line, bytes))
        })
        .await
    }

    /// Appends the bytes up to and including `delimiter`, or up to the end, to `buf`, and returns their number.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut name = Vec::new();
    /// stream.read_until(0, &mut name).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidData` if they are over the [limit](Self::set_line_limit). Nothing is consumed: get past them with
    /// [`skip_until`](Self::skip_until).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It consumes all or nothing.
    pub async fn read_until(&mut self, delimiter: u8, buf: &mut Vec<u8>) -> io::Result<usize> {
        self.read_until_separator(&[delimiter], buf).await
    }

    /// As [`read_until`](Self::read_until), for a separator of several bytes, such as `b"\r\n\r\n"`.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut head = Vec::new();
    /// stream.read_until_separator(b"\r\n\r\n", &mut head).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`read_until`](Self::read_until), and `InvalidInput` if `separator` is empty.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It consumes all or nothing.
    pub async fn read_until_separator(&mut self, separator: &[u8], buf: &mut Vec<u8>) -> io::Result<usize> {
        let mut search = Search::new(separator, self.line_limit());
        self.buffered_read(move |buffer, stream, cx| {
            buffer.poll_delimited(stream, cx, &mut search, |bytes| buf.write_all(bytes))
        })
        .await
    }

    /// Discards the bytes up to and including `delimiter`, or up to the end, and returns their number.
    ///
    /// It holds none of them, so no limit applies.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// if stream.read_line(&mut String::new()).await.is_err() {
    ///     stream.skip_until(b'\n').await?;
    ///     stream.write_all(b"bad line\n").await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have discarded some bytes before the delimiter. Calling again finishes the job.
    pub async fn skip_until(&mut self, delimiter: u8) -> io::Result<usize> {
        let mut skipped = 0;
        self.buffered_read(move |buffer, stream, cx| buffer.poll_skip_until(stream, cx, delimiter, &mut skipped)).await
    }

    /// Appends everything up to the end of the stream to `buf`, and returns the number of bytes.
    ///
    /// There is no limit, so use it only where the sender is trusted. After an error, `buf` has what came before.
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let mut answer = Vec::new();
    /// stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    /// stream.read_to_end(&mut answer).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call leaves `buf` alone, and its bytes go to the next read.
    pub async fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
        self.buffered_read(move |buffer, stream, cx| buffer.poll_read_to_end(stream, cx, buf)).await
    }

    /// As [`read_to_end`](Self::read_to_end), for text.
    ///
    /// # Errors
    ///
    /// `InvalidData` if the bytes are not UTF-8. After any error, nothing is consumed.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It consumes all or nothing.
    pub async fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
        self.buffered_read(move |buffer, stream, cx| buffer.poll_read_to_string(stream, cx, text)).await
    }

    /// Waits for at least one byte, and shows the unread bytes in place. An empty slice means the end.
    ///
    /// Follow it with [`consume`](Self::consume).
    ///
    /// ```
    /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// let spaces = stream.fill_buf().await?.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
    /// stream.consume(spaces);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn fill_buf(&mut self) -> io::Result<&[u8]> {
        poll_fn(|cx| self.poll_fill_buf(cx).map_ok(drop)).await?;
        Ok(self.buffered())
    }

    /// Drops the first `count` of the bytes that [`fill_buf`](Self::fill_buf) showed.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.buffer.discard(count);
        self.compact();
    }

    /// Puts `bytes` back, so that the next read returns them first.
    pub fn unread(&mut self, bytes: impl Into<Buf>) {
        let mut bytes = bytes.into();
        if !self.buffered().is_empty() {
            bytes.extend(self.buffered());
        }
        self.buffer.unread = bytes;
    }

    /// The most bytes that `read_line` and `read_until` accept before the delimiter.
    #[inline]
    pub fn line_limit(&self) -> usize {
        self.stream.limits().line
    }

    /// Sets the most bytes that `read_line` and `read_until` accept before the delimiter; 128 KiB by default.
    pub fn set_line_limit(&mut self, bytes: usize) {
        self.stream.set_limits(Limits { line: bytes, ..self.stream.limits() });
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

impl Reader {
    pub(super) fn new(stream: Rc<Stream>) -> Reader {
        Reader { stream, buffer: ReadBuffer::default() }
    }

    /// Reads the pipe, socket or device that `file` is open on, for a `File`, which has a buffer of its own.
    pub(crate) fn of_file(file: Rc<dyn AsFd>, inherited: Inherited, binding: LoopBinding) -> Reader {
        Reader::new(Stream::of_file(file, inherited, binding))
    }

    /// Adds to a file's `unread` bytes, by a read of at most `len`. Gives false at the end.
    pub(crate) fn poll_more_for_file(
        &mut self,
        cx: &Context<'_>,
        unread: &mut Buf,
        len: usize,
    ) -> Poll<io::Result<bool>> {
        self.stream.poll_more_for_file(cx, unread, len).map_ok(|more| !matches!(more, More::Eof))
    }

    /// Ends the read under way, and adds what it brought to a file's `unread` bytes.
    pub(crate) fn poll_stop_for_file(&mut self, cx: &Context<'_>, unread: &mut Buf) -> Poll<()> {
        self.stream.poll_stop_receiving(cx).map(|()| _ = self.stream.take_arrived(unread))
    }

    /// Polls `read` while the stream may be used here, and frees the memory that it has emptied.
    #[inline]
    fn buffered_read<T>(
        &mut self,
        mut read: impl FnMut(&mut ReadBuffer, &mut Rc<Stream>, &Context<'_>) -> Poll<io::Result<T>>,
    ) -> impl Future<Output = io::Result<T>> {
        poll_fn(move |cx| {
            ready!(self.stream.binding().poll_check(cx))?;
            let result = read(&mut self.buffer, &mut self.stream, cx);
            self.compact();
            result
        })
    }

    #[inline]
    fn compact(&mut self) {
        let unread = &mut self.buffer.unread;
        if !unread.is_empty() {
            let pool_buffer = || self.stream.binding().get().map_or(0, |handle| handle.ring().buffer_size());
            let block = if unread.is_pooled() { pool_buffer() } else { unread.heap_capacity() };
            if route::leaves_block(unread.len(), block) {
                *unread = Buf::copy_from_slice(unread);
            }
        }
    }

    #[inline]
    pub(crate) fn buffered(&self) -> &[u8] {
        &self.buffer.unread
    }

    /// Waits for at least one byte, and shows all that are unread. None means the end.
    #[inline]
    pub(crate) fn poll_fill_buf(&mut self, cx: &Context<'_>) -> Poll<io::Result<&[u8]>> {
        ready!(self.stream.binding().poll_check(cx))?;
        ready!(self.buffer.poll_any(&mut self.stream, cx))?;
        Poll::Ready(Ok(self.buffered()))
    }

    #[inline]
    pub(crate) fn poll_recv(&mut self, cx: &Context<'_>) -> Poll<io::Result<Option<Buf>>> {
        let any = !ready!(self.poll_fill_buf(cx))?.is_empty();
        Poll::Ready(Ok(any.then(|| mem::take(&mut self.buffer.unread))))
    }

    /// Waits for bytes. A large `place` may get them straight from the kernel; otherwise they are `buffered`.
    #[inline]
    pub(crate) fn poll_place(&mut self, cx: &Context<'_>, place: Target<'_>) -> Poll<io::Result<More>> {
        let (stream, unread) = (&self.stream, &mut self.buffer.unread);
        ready!(stream.binding().poll_check(cx))?;
        if let (true, room @ 1..) = (unread.is_empty(), place.room()) {
            match ready!(stream.poll_more(cx, unread, place))? {
                More::Buffered => stream.on_copied_out(room.min(unread.len())),
                more => return Poll::Ready(Ok(more)),
            }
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
        self.consume(count);
        count
    }

    pub(crate) async fn read_with_fds(&mut self, into: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        self.stream.expect_fds();
        if self.stream.fds().has_news() {
            self.stream.take_arrived(&mut self.buffer.unread);
        } else {
            self.fill_buf().await?;
        }
        let fds = self.stream.fds().take()?;
        Ok((self.take_buffered(into), fds))
    }

    /// For whoever takes the descriptor away. Passed descriptors cannot go along, so their loss is reported.
    pub(super) fn stop_and_take_unread(&mut self) -> Vec<u8> {
        let stream = &self.stream;
        stream.stop_receiving();
        stream.take_arrived(&mut self.buffer.unread);
        if stream.fds().has_news() {
            stream.fds().close_all();
            let cause = io::Error::other("they had arrived, and `recv_with_fds` had not taken them");
            stream.handle().report(LoopError::io("descriptors that the peer sent were closed", cause));
        }
        mem::take(&mut self.buffer.unread).into()
    }
}

impl Source for Rc<Stream> {
    #[inline]
    fn poll_more(&mut self, cx: &Context<'_>, unread: &mut Buf, _: usize) -> Poll<io::Result<bool>> {
        Stream::poll_more(self, cx, unread, Target::Slice(&mut [])).map_ok(|more| !matches!(more, More::Eof))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stream.on_reader_dropped();
    }
}

crate::sys::impl_as_fd!(Reader, stream);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("fd", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
