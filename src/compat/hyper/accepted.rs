//! An accepted connection as hyper sees it.
//!
//! hyper flushes after every response. Waiting there for the send would wake and poll the connection twice for each
//! request, so while hyper drives it, a flush only waits for room in the queue. Nothing is lost by that:
//!
//! 1. Queued bytes leave at the end of the turn, with no further poll.
//! 2. However hyper ends, the connection's task then waits until the kernel has them all.
//! 3. After an upgrade, when other code holds the connection, a flush is a full one.

use crate::compat::bytes;
use crate::io::{Reader, Writer};
use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Accepted {
    reader: Reader,
    sending: Rc<Sending>,
    end_seen: bool,
}

/// The part that the connection's task keeps.
pub(super) struct Sending {
    /// Taken out for each use, since registering a waker runs foreign code.
    writer: Cell<Option<Writer>>,
    hyper_done: Cell<bool>,
}

impl Accepted {
    pub(super) fn new((reader, writer): (Reader, Writer)) -> (Accepted, Rc<Sending>) {
        let sending = Rc::new(Sending { writer: Cell::new(Some(writer)), hyper_done: Cell::new(false) });
        (Accepted { reader, sending: sending.clone(), end_seen: false }, sending)
    }
}

impl Sending {
    /// To be called when hyper has let go. Waits for the last bytes, unless an upgrade has passed that duty on.
    pub(super) async fn finish(self: Rc<Self>) {
        self.hyper_done.set(true);
        if let Some(mut writer) = Rc::into_inner(self).and_then(|sending| sending.writer.into_inner()) {
            // A client that leaves without its answer is no failure of the server.
            _ = poll_fn(|cx| writer.poll_flush(cx)).await;
        }
    }

    #[inline]
    fn with<T>(&self, poll: impl FnOnce(&mut Writer) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        let Some(mut writer) = self.writer.take() else { return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())) };
        let result = poll(&mut writer);
        self.writer.set(Some(writer));
        result
    }
}

impl AsyncRead for Accepted {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = into.remaining();
        ready!(Pin::new(&mut self.reader).poll_read(cx, into))?;
        // hyper abandons a request if it reads the end before it has polled the service. A client that half-closes
        // right after its request often has both arrive in one turn, and should get an answer that is ready.
        if into.remaining() == room && !std::mem::replace(&mut self.end_seen, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Accepted {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.sending.with(|writer| bytes::poll_write(writer, cx, from))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let in_full = self.sending.hyper_done.get();
        self.sending.with(|writer| if in_full { writer.poll_flush(cx) } else { writer.poll_drain(cx) })
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.sending.with(|writer| bytes::poll_shutdown(writer, cx))
    }
}
