//! Between tokio's I/O traits, which every byte stream has, and hyper's.

use crate::compat::SendWrapper;
use hyper::body::{Body, Frame, SizeHint};
use hyper::rt;
use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Gives a stream hyper's I/O traits if it has tokio's, as this crate's streams and TLS streams over them do. It also
/// works the other way, for hyper's `Upgraded`.
///
/// It is `Send + Sync` by the rules of [`SendWrapper`]: used off the thread that made it, it panics, and dropped
/// there, it sends the stream home to close.
///
/// ```
/// use hyper::client::conn::http1;
/// use ringloop::spawn;
/// use ringloop::compat::hyper::Io;
/// use ringloop::net::TcpStream;
///
/// /// One HTTP/1 connection, without a pool.
/// async fn open(addr: &str) -> Result<http1::SendRequest<String>, Box<dyn std::error::Error>> {
///     let (sender, connection) = http1::handshake(Io::new(TcpStream::connect(addr).await?)).await?;
///     spawn(connection);
///     Ok(sender)
/// }
/// ```
pub struct Io<T> {
    stream: SendWrapper<T>,
    pub(super) before_write: Option<fn(Pin<&mut T>)>,
}

impl<T> Io<T> {
    /// Wraps `stream`.
    ///
    /// ```
    /// use ringloop::compat::hyper::Io;
    ///
    /// async fn greet(upgraded: hyper::upgrade::Upgraded) -> std::io::Result<()> {
    ///     tokio::io::AsyncWriteExt::write_all(&mut Io::new(upgraded), b"hello").await
    /// }
    /// ```
    pub fn new(stream: T) -> Io<T>
    where
        T: 'static,
    {
        Io { stream: SendWrapper::new(stream), before_write: None }
    }

    /// Wraps a stream that borrows, as [`SendWrapper::scoped`] does.
    pub fn scoped(stream: T) -> Io<T> {
        Io { stream: SendWrapper::scoped(stream), before_write: None }
    }

    #[inline]
    fn for_write(&mut self) -> Pin<&mut T> {
        let mut stream = self.stream.as_pin_mut();
        self.before_write.inspect(|prepare| prepare(stream.as_mut()));
        stream
    }

    /// The stream.
    ///
    /// ```
    /// use ringloop::compat::hyper::Io;
    /// use ringloop::net::TcpStream;
    ///
    /// fn peer_of(io: &Io<TcpStream>) -> std::io::Result<std::net::SocketAddr> {
    ///     io.get_ref().peer_addr()
    /// }
    /// ```
    #[track_caller]
    pub fn get_ref(&self) -> &T {
        &self.stream
    }
}

impl<T: Unpin> Io<T> {
    /// The stream.
    ///
    /// ```
    /// use ringloop::compat::hyper::Io;
    /// use ringloop::net::TcpStream;
    ///
    /// async fn send_preamble(io: &mut Io<TcpStream>) -> std::io::Result<()> {
    ///     io.get_mut().write_all(b"PROXY UNKNOWN\r\n").await
    /// }
    /// ```
    #[track_caller]
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.stream
    }

    /// Gives the stream back. The wrapper holds no bytes of its own.
    ///
    /// ```
    /// use hyper::client::conn::http1;
    /// use ringloop::compat::hyper::Io;
    /// use ringloop::net::TcpStream;
    ///
    /// /// Takes the socket back from hyper, with the bytes that it had read ahead.
    /// fn take_back(parts: http1::Parts<Io<TcpStream>>) -> (TcpStream, hyper::body::Bytes) {
    ///     (parts.io.into_inner(), parts.read_buf)
    /// }
    /// ```
    #[track_caller]
    pub fn into_inner(self) -> T {
        self.stream.into_inner()
    }
}

impl<T: AsyncRead> rt::Read for Io<T> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, mut into: rt::ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        // SAFETY: a `ReadBuf` never makes an initialised byte uninitialised.
        let mut buf = ReadBuf::uninit(unsafe { into.as_mut() });
        let start = buf.filled().as_ptr();
        ready!(self.get_mut().stream.as_pin_mut().poll_read(cx, &mut buf))?;
        let count = filled_from(start, buf.filled());
        // SAFETY: that many bytes at the start of the cursor have just been filled.
        unsafe { into.advance(count) };
        Poll::Ready(Ok(()))
    }
}

impl<T: rt::Read> AsyncRead for Io<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // SAFETY: hyper's `ReadBuf` never makes an initialised byte uninitialised.
        let mut buf = rt::ReadBuf::uninit(unsafe { into.unfilled_mut() });
        let start = buf.filled().as_ptr();
        ready!(self.get_mut().stream.as_pin_mut().poll_read(cx, buf.unfilled()))?;
        let count = filled_from(start, buf.filled());
        // SAFETY: that many bytes at the start of the unfilled part have just been filled.
        unsafe { into.assume_init(count) };
        into.advance(count);
        Poll::Ready(Ok(()))
    }
}

/// Safe code can swap the buffer that it was lent for another, whose count says nothing about ours.
#[inline]
fn filled_from(start: *const u8, filled: &[u8]) -> usize {
    assert!(filled.as_ptr() == start, "`poll_read` must fill the buffer that it is given, not replace it");
    filled.len()
}

impl<T: AsyncWrite> rt::Write for Io<T> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().for_write().poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().for_write().poll_write_vectored(cx, slices)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().for_write().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().for_write().poll_shutdown(cx)
    }

    fn is_write_vectored(&self) -> bool {
        self.get_ref().is_write_vectored()
    }
}

impl<T: rt::Write> AsyncWrite for Io<T> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().for_write().poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().for_write().poll_write_vectored(cx, slices)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().for_write().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().for_write().poll_shutdown(cx)
    }

    fn is_write_vectored(&self) -> bool {
        self.get_ref().is_write_vectored()
    }
}

impl<T> fmt::Debug for Io<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Io").field(&self.stream).finish()
    }
}

impl<B: Body> Body for SendWrapper<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.get_mut().as_pin_mut().poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        B::is_end_stream(self)
    }

    fn size_hint(&self) -> SizeHint {
        B::size_hint(self)
    }
}
