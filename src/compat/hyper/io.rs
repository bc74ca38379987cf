//! Between tokio's I/O traits, which every byte stream has, and hyper's.

use super::bridge::{Bridge, ReadFn, UntakenFn, Write, WriteFn};
use crate::compat::SendWrapper;
use crate::io::{HasWriter, Writer};
use crate::net::{TcpStream, UnixStream};
use hyper::body::{Body, Frame, SizeHint};
use hyper::rt;
use hyper::upgrade::Upgraded;
use std::any::Any;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Gives a stream hyper's I/O traits if it has tokio's, as this crate's streams and TLS streams over them do. It also
/// works the other way, for hyper's `Upgraded`.
///
/// It is `Send + Sync`, and can be read, written and dropped on any thread while the loop that made it runs. From
/// another thread a task of that loop does the work, so a write returns once up to 64 KiB are copied for that task, and
/// a flush once the kernel has them.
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
///
/// # Panics
///
/// `get_ref`, `get_mut` and `into_inner` panic on another thread, and after a read or write from one.
pub struct Io<T> {
    place: Place<T>,
    /// Makes the stream usable on this thread, by a bridge only if the flag says so. `None` if the stream may borrow.
    reach: Option<fn(&mut Io<T>, bool)>,
    untaken: UntakenFn<T>,
    pub(super) before_write: Option<fn(Pin<&mut T>)>,
}

enum Place<T> {
    Held(SendWrapper<T>),
    Bridged(Bridge<T>),
    Moved,
}

impl<T> Io<T> {
    /// Wraps `stream`.
    pub fn new(stream: T) -> Io<T>
    where
        T: 'static,
    {
        let untaken = |stream: &T| writer_in(stream).map_or(0, |socket| socket.downgrade().untaken() as u64);
        Io { place: Place::Held(SendWrapper::new(stream)), reach: Some(reach), untaken, before_write: None }
    }

    /// Wraps a stream that borrows. It follows the rules of [`SendWrapper::scoped`], so on another thread it panics.
    pub fn scoped(stream: T) -> Io<T> {
        Io { place: Place::Held(SendWrapper::scoped(stream)), reach: None, untaken: |_| 0, before_write: None }
    }

    pub(super) fn with_untaken(mut self, untaken: UntakenFn<T>) -> Io<T> {
        self.untaken = untaken;
        self
    }

    /// The stream.
    #[track_caller]
    pub fn get_ref(&self) -> &T {
        if let Place::Held(stream) = &self.place { stream } else { is_bridged() }
    }

    #[inline]
    fn reach(&mut self, may_bridge: bool) -> &mut Place<T> {
        if let (Place::Held(stream), Some(reach)) = (&self.place, self.reach)
            && !stream.is_at_home()
        {
            reach(self, may_bridge);
        }
        &mut self.place
    }

    #[inline]
    fn read(&mut self, cx: &mut Context<'_>, into: &mut ReadBuf<'_>, read: ReadFn<T>) -> Poll<io::Result<()>> {
        match self.reach(true) {
            Place::Held(stream) => read(stream.as_pin_mut(), cx, into),
            Place::Bridged(bridge) => bridge.poll_read(cx, into, read),
            Place::Moved => unreachable!(),
        }
    }

    #[inline]
    fn write(&mut self, cx: &mut Context<'_>, what: Write<'_>, write: WriteFn<T>) -> Poll<io::Result<usize>> {
        let before_write = self.before_write;
        match self.reach(true) {
            Place::Held(stream) => {
                before_write.inspect(|prepare| prepare(stream.as_pin_mut()));
                write(stream.as_pin_mut(), cx, what)
            }
            Place::Bridged(bridge) => bridge.poll_write(cx, what, write),
            Place::Moved => unreachable!(),
        }
    }

    fn is_vectored(&self, ask: impl FnOnce(&T) -> bool) -> bool {
        if let Place::Held(stream) = &self.place { !stream.is_at_home() || ask(stream) } else { true }
    }
}

impl<T: Unpin> Io<T> {
    /// The stream.
    #[track_caller]
    pub fn get_mut(&mut self) -> &mut T {
        if let Place::Held(stream) = self.reach(false) { stream } else { is_bridged() }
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
    pub fn into_inner(mut self) -> T {
        let Place::Held(stream) = mem::replace(self.reach(false), Place::Moved) else { is_bridged() };
        stream.into_inner()
    }
}

/// The socket under a stream of a known type.
pub(super) fn writer_in(stream: &dyn Any) -> Option<&Writer> {
    #[cfg(feature = "rustls")]
    if let Some((socket, _)) = super::tls::parts_of(stream) {
        return Some(socket.writer_ref());
    }
    let tcp = stream.downcast_ref().map(TcpStream::writer_ref);
    tcp.or_else(|| stream.downcast_ref().map(UnixStream::writer_ref))
}

#[cold]
fn reach<T: 'static>(Io { place, untaken, .. }: &mut Io<T>, may_bridge: bool) {
    // This one is `Send` by itself, and the thread that wrapped it may have no loop.
    if let Some(Place::Held(upgraded)) = (place as &mut dyn Any).downcast_mut::<Place<Upgraded>>() {
        upgraded.move_here();
    } else if may_bridge && let Place::Held(stream) = mem::replace(place, Place::Moved) {
        *place = Place::Bridged(Bridge::new(stream, *untaken));
    }
}

#[track_caller]
fn is_bridged() -> ! {
    panic!("an `Io` that was used from another thread has handed its stream to a task, and cannot give access to it");
}

impl<T> Drop for Io<T> {
    fn drop(&mut self) {
        self.reach(false);
    }
}

impl<T: AsyncRead> rt::Read for Io<T> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, mut into: rt::ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        // SAFETY: a `ReadBuf` never makes an initialised byte uninitialised.
        let mut buf = ReadBuf::uninit(unsafe { into.as_mut() });
        let start = buf.filled().as_ptr();
        ready!(self.get_mut().read(cx, &mut buf, T::poll_read))?;
        let count = filled_from(start, buf.filled());
        // SAFETY: that many bytes at the start of the cursor have just been filled.
        unsafe { into.advance(count) };
        Poll::Ready(Ok(()))
    }
}

impl<T: rt::Read> AsyncRead for Io<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().read(cx, into, |stream, cx, into| {
            // SAFETY: hyper's `ReadBuf` never makes an initialised byte uninitialised.
            let mut buf = rt::ReadBuf::uninit(unsafe { into.unfilled_mut() });
            let start = buf.filled().as_ptr();
            ready!(stream.poll_read(cx, buf.unfilled()))?;
            let count = filled_from(start, buf.filled());
            // SAFETY: that many bytes at the start of the unfilled part have just been filled.
            unsafe { into.assume_init(count) };
            into.advance(count);
            Poll::Ready(Ok(()))
        })
    }
}

/// Safe code can swap the buffer that it was lent for another, whose count says nothing about ours.
#[inline]
fn filled_from(start: *const u8, filled: &[u8]) -> usize {
    assert!(filled.as_ptr() == start, "`poll_read` must fill the buffer that it is given, not replace it");
    filled.len()
}

#[inline]
fn by_tokio<T: AsyncWrite>(stream: Pin<&mut T>, cx: &mut Context<'_>, what: Write<'_>) -> Poll<io::Result<usize>> {
    match what {
        Write::Bytes(bytes) => stream.poll_write(cx, bytes),
        Write::Slices(slices) => stream.poll_write_vectored(cx, slices),
        Write::Flush => stream.poll_flush(cx).map_ok(|()| 0),
        Write::Shutdown => stream.poll_shutdown(cx).map_ok(|()| 0),
    }
}

impl<T: AsyncWrite> rt::Write for Io<T> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().write(cx, Write::Bytes(bytes), by_tokio)
    }

    #[inline]
    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, all: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.get_mut().write(cx, Write::Slices(all), by_tokio)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().write(cx, Write::Flush, by_tokio).map_ok(drop)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().write(cx, Write::Shutdown, by_tokio).map_ok(drop)
    }

    fn is_write_vectored(&self) -> bool {
        self.is_vectored(T::is_write_vectored)
    }
}

#[inline]
fn by_hyper<T: rt::Write>(stream: Pin<&mut T>, cx: &mut Context<'_>, what: Write<'_>) -> Poll<io::Result<usize>> {
    match what {
        Write::Bytes(bytes) => stream.poll_write(cx, bytes),
        Write::Slices(slices) => stream.poll_write_vectored(cx, slices),
        Write::Flush => stream.poll_flush(cx).map_ok(|()| 0),
        Write::Shutdown => stream.poll_shutdown(cx).map_ok(|()| 0),
    }
}

impl<T: rt::Write> AsyncWrite for Io<T> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().write(cx, Write::Bytes(bytes), by_hyper)
    }

    #[inline]
    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, all: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.get_mut().write(cx, Write::Slices(all), by_hyper)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().write(cx, Write::Flush, by_hyper).map_ok(drop)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().write(cx, Write::Shutdown, by_hyper).map_ok(drop)
    }

    fn is_write_vectored(&self) -> bool {
        self.is_vectored(T::is_write_vectored)
    }
}

impl<T> fmt::Debug for Io<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io").field("used_elsewhere", &matches!(self.place, Place::Bridged(_))).finish_non_exhaustive()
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
