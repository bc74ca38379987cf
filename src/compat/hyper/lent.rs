//! A stream that is lent to hyper, and comes back to the connection's task when it is dropped.
//!
//! hyper drops its stream when it is done, or hands it to whoever takes an upgrade. Getting it back lets the task
//! close it properly, and know how long an upgraded connection lives.

use crate::future::{LoopFuture, Promise, promise};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Lent<S> {
    /// `None` only while it is being dropped.
    loan: Option<(S, Promise<S>)>,
    end_seen: bool,
}

/// The stream for hyper, and the future that gives it back. If that future has gone, the stream is simply dropped.
pub(super) fn lend<S: 'static>(stream: S) -> (Lent<S>, LoopFuture<S>) {
    let (give_back, returned) = promise();
    (Lent { loan: Some((stream, give_back)), end_seen: false }, returned)
}

impl<S: Unpin> Lent<S> {
    #[inline]
    fn stream(&mut self) -> Pin<&mut S> {
        Pin::new(&mut self.loan.as_mut().expect("the stream is here until the drop").0)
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
        let room = into.remaining();
        ready!(self.stream().poll_read(cx, into))?;
        // hyper abandons a request if it reads the end before it has polled the service. A client that half-closes
        // right after its request often has both arrive in one turn, and should get an answer that is ready.
        if into.remaining() == room && !std::mem::replace(&mut self.end_seen, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Lent<S> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().stream().poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().stream().poll_write_vectored(cx, slices)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream().poll_shutdown(cx)
    }

    fn is_write_vectored(&self) -> bool {
        self.loan.as_ref().is_some_and(|(stream, _)| stream.is_write_vectored())
    }
}
