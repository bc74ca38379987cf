//! The two layers that a server puts around a connection: [`Batched`] below TLS, and [`Lent`] above it.

use super::progress::Progress;
use crate::future::{LoopFuture, Promise, promise};
use crate::io::{Reader, Writer, first_bytes};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// This much is gathered without a look at the socket. It bounds what is copied for a client that has stopped reading.
const ALWAYS_GATHERED: usize = 8 * 1024;
/// And this much if the socket has room for it.
const MOST_GATHERED: usize = 48 * 1024;
/// A write of this size, which holds a frame of HTTP/2, is encrypted without a look at the socket.
const ALWAYS_ENCRYPTED: usize = 17 * 1024;

/// An accepted socket, whose small writes leave together at the end of the turn while hyper drives it.
///
/// hyper flushes after every response. Waiting there for the send would wake and poll the connection twice for each
/// request, so until hyper is done, a flush does not wait. Nothing is lost by that: queued bytes leave with no further
/// poll, the connection's task flushes at the end, and after an upgrade nothing is gathered.
pub(super) struct Batched {
    reader: Reader,
    writer: Writer,
    progress: Rc<Progress>,
    /// The room in the socket at the last look, less all that has been written since.
    room: usize,
}

impl Batched {
    pub(super) fn new(reader: Reader, writer: Writer, progress: Rc<Progress>) -> Batched {
        Batched { reader, writer, progress, room: 0 }
    }

    #[inline]
    fn may_gather(&mut self) -> bool {
        let queued = self.writer.queued();
        if self.room == 0 && queued >= ALWAYS_GATHERED {
            self.room = self.progress.room().saturating_sub(queued);
        }
        queued < if self.room > 0 { MOST_GATHERED } else { ALWAYS_GATHERED }
    }
}

impl AsyncRead for Batched {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, into)
    }
}

impl AsyncWrite for Batched {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let gathers = !self.progress.has_ended() && self.may_gather();
        self.writer.set_gather_writes(gathers);
        let count = ready!(self.writer.poll_write(cx, slices))?;
        self.room = self.room.saturating_sub(count);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.progress.has_ended() { self.writer.poll_flush(cx) } else { self.writer.poll_drain(cx) }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.poll_shutdown(cx)
    }
}

/// The stream as hyper has it. It records what passes, and comes back to the connection's task when it is dropped.
///
/// hyper drops its stream when it is done, or hands it to whoever takes an upgrade. Getting it back lets the task close
/// it properly, and know how long an upgraded connection lives.
pub(super) struct Lent<S> {
    /// `None` only while it is being dropped.
    loan: Option<(S, Promise<S>)>,
    progress: Rc<Progress>,
    is_encrypted: bool,
}

/// The stream for hyper, and the future that gives it back. If that future has gone, the stream is simply dropped.
pub(super) fn lend<S: 'static>(stream: S, progress: Rc<Progress>, is_encrypted: bool) -> (Lent<S>, LoopFuture<S>) {
    let (give_back, returned) = promise();
    (Lent { loan: Some((stream, give_back)), progress, is_encrypted }, returned)
}

impl<S: Unpin> Lent<S> {
    pub(super) fn untaken(&self) -> u64 {
        self.progress.untaken()
    }

    #[inline]
    fn stream(&mut self) -> Pin<&mut S> {
        Pin::new(&mut self.loan.as_mut().expect("the stream is here until the drop").0)
    }

    #[inline]
    fn note_wait<T>(&mut self, write: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        let polled = write(self.stream());
        self.progress.is_write_waiting.set(polled.is_pending());
        polled
    }
}

impl<S> Drop for Lent<S> {
    fn drop(&mut self) {
        if let Some((stream, give_back)) = self.loan.take() {
            give_back.set_result(stream);
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lent<S> {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = into.filled().len();
        let polled = self.stream().poll_read(cx, into);
        self.progress.is_read_waiting.set(polled.is_pending() && !self.progress.has_ended());
        ready!(polled).inspect_err(|_| self.progress.has_input_ended.set(true))?;
        // hyper abandons a request if it reads the end before it has polled the service. A client that half-closes
        // right after its request often has both arrive in one turn, and should get an answer that is ready.
        if into.filled().len() == start && !self.progress.has_input_ended.replace(true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.progress.on_read(&into.filled()[start..]))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Lent<S> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut first = None;
        // What is encrypted before the socket has room is held for a client that may never read it.
        if self.is_encrypted {
            ready!(self.as_mut().poll_flush(cx))?;
            if slices.iter().map(|slice| slice.len()).sum::<usize>() > ALWAYS_ENCRYPTED {
                first = Some(first_bytes(slices, self.progress.room().max(ALWAYS_ENCRYPTED)));
            }
        }
        let count =
            ready!(self.note_wait(|stream| stream.poll_write_vectored(cx, first.as_deref().unwrap_or(slices))))?;
        self.progress.on_written(slices, count);
        Poll::Ready(Ok(count))
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.note_wait(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.note_wait(|stream| stream.poll_shutdown(cx))
    }

    fn is_write_vectored(&self) -> bool {
        self.loan.as_ref().is_some_and(|(stream, _)| stream.is_write_vectored())
    }
}
