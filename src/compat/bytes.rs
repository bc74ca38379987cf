//! What the poll-style I/O traits have in common: the list of byte streams, and writes that take a bounded part.
//!
//! A poll takes bytes only on its way to `Ready`.

use crate::io::Writer;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

/// The most that one write takes. With the high-water mark, it bounds the queue whatever the caller offers.
const MOST_PER_WRITE: usize = 256 * 1024;
/// A write of this size gains nothing from waiting for the rest of the turn's bytes, and may be spared the copy.
const LARGE_WRITE: usize = 16 * 1024;

/// Calls `$implement!(Type)` for every stream that has a [`Reader`](crate::io::Reader).
macro_rules! for_each_read_stream {
    ($implement:ident) => {
        $implement!($crate::io::Reader);
        $implement!($crate::net::TcpStream);
    };
}

/// Calls `$implement!(Type)` for every stream that has a [`Writer`].
macro_rules! for_each_write_stream {
    ($implement:ident) => {
        $implement!($crate::io::Writer);
        $implement!($crate::net::TcpStream);
    };
}

pub(super) use {for_each_read_stream, for_each_write_stream};

/// Waits for room in the queue, and then takes the first bytes of `slices`. Small ones leave in one send.
#[inline]
pub(super) fn poll_write(writer: &mut Writer, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
    ready!(writer.poll_drain(cx))?;
    let mut taken = 0;
    for slice in slices {
        let part = &slice[..slice.len().min(MOST_PER_WRITE - taken)];
        match if part.len() < LARGE_WRITE { writer.commit_later(part) } else { writer.commit_bytes(part) } {
            Ok(()) => taken += part.len(),
            Err(error) if taken == 0 => return Poll::Ready(Err(error)),
            // A failed send is kept, and a full queue is waited for, so the next call meets either.
            Err(_) => break,
        }
        if taken == MOST_PER_WRITE {
            break;
        }
    }
    Poll::Ready(Ok(taken))
}

/// Half-closes after the last queued byte, and waits for that.
pub(super) fn poll_shutdown(writer: &mut Writer, cx: &Context<'_>) -> Poll<io::Result<()>> {
    let mut refusal = writer.commit_shutdown().err();
    writer.poll_committed(cx, &mut refusal)
}

/// The methods of a write trait, for a type with a [`Writer`]. The traits differ only in what they call `$shutdown`.
macro_rules! queueing_write_methods {
    ($shutdown:ident) => {
        #[inline]
        fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
            self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
        }

        #[inline]
        fn poll_write_vectored(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            slices: &[io::IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            $crate::compat::bytes::poll_write($crate::io::HasWriter::writer(self.get_mut()), cx, slices)
        }

        #[inline]
        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            $crate::io::HasWriter::writer(self.get_mut()).poll_flush(cx)
        }

        fn $shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            $crate::compat::bytes::poll_shutdown($crate::io::HasWriter::writer(self.get_mut()), cx)
        }
    };
}

/// The methods of a write trait, passed on to the pinned writer that `$inner` finds in `$this`.
macro_rules! forwarding_write_methods {
    ($shutdown:ident, |$this:ident| $inner:expr) => {
        #[inline]
        fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
            let $this = self.get_mut();
            $inner.poll_write(cx, bytes)
        }

        #[inline]
        fn poll_write_vectored(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            slices: &[io::IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let $this = self.get_mut();
            $inner.poll_write_vectored(cx, slices)
        }

        #[inline]
        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let $this = self.get_mut();
            $inner.poll_flush(cx)
        }

        fn $shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let $this = self.get_mut();
            $inner.$shutdown(cx)
        }
    };
}

/// Implements the `AsyncBufRead` in scope, which is alike in tokio and `futures-io`, for a type with a `Reader`.
macro_rules! buffered_read {
    ($type:ty) => {
        impl AsyncBufRead for $type {
            #[inline]
            fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
                $crate::io::HasReader::reader(self.get_mut()).poll_fill_buf(cx)
            }

            #[inline]
            fn consume(self: Pin<&mut Self>, count: usize) {
                $crate::io::HasReader::reader(self.get_mut()).discard(count);
            }
        }
    };
}

/// Implements the `AsyncBufRead` in scope for [`SendWrapper`](super::SendWrapper).
macro_rules! wrapped_buffered_read {
    () => {
        impl<T: AsyncBufRead> AsyncBufRead for $crate::compat::SendWrapper<T> {
            fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
                self.get_mut().as_pin_mut().poll_fill_buf(cx)
            }

            fn consume(self: Pin<&mut Self>, count: usize) {
                self.get_mut().as_pin_mut().consume(count);
            }
        }
    };
}

pub(super) use {buffered_read, forwarding_write_methods, queueing_write_methods, wrapped_buffered_read};
