//! An accepted socket whose writes are batched while hyper drives it.
//!
//! hyper flushes after every response. Waiting there for the send would wake and poll the connection twice for each
//! request, so until hyper is done, a flush only waits for room in the queue. Nothing is lost by that:
//!
//! 1. Queued bytes leave at the end of the turn, with no further poll.
//! 2. However hyper ends, the connection's task then waits until the kernel has them all.
//! 3. After an upgrade, when other code holds the connection, nothing is gathered, and a flush is a full one.
//!
//! TLS goes on top of this, so its records are batched too.

use crate::io::{Reader, Writer};
use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Accepted {
    reader: Reader,
    writer: Writer,
    batching: Batching,
}

/// The switch that makes an [`Accepted`] flush in full. The connection's task keeps a clone.
#[derive(Clone, Default)]
pub(super) struct Batching {
    ended: Rc<Cell<bool>>,
}

impl Batching {
    pub(super) fn end(&self) {
        self.ended.set(true);
    }
}

impl Accepted {
    pub(super) fn new((reader, writer): (Reader, Writer)) -> (Accepted, Batching) {
        let batching = Batching::default();
        (Accepted { reader, writer, batching: batching.clone() }, batching)
    }
}

impl AsyncRead for Accepted {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(cx, into)
    }
}

impl AsyncWrite for Accepted {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        from: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let gathers = !self.batching.ended.get();
        self.writer.set_gather_writes(gathers);
        self.writer.poll_write(cx, from)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.batching.ended.get() { self.writer.poll_flush(cx) } else { self.writer.poll_drain(cx) }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.poll_shutdown(cx)
    }
}
