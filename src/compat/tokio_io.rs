//! tokio's I/O traits on every byte stream.

use super::SendWrapper;
use super::bytes::{buffered_file_read, forwarding_write_methods, queueing_write_methods};
use super::bytes::{buffered_read, for_each_read_stream, for_each_write_stream, wrapped_buffered_read};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

/// Copies from the stream's own buffer, so that `into` need not be zeroed first.
#[inline]
fn poll_read(
    mut from: Pin<&mut impl AsyncBufRead>,
    cx: &mut Context<'_>,
    into: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    if into.remaining() > 0 {
        let unread = ready!(from.as_mut().poll_fill_buf(cx))?;
        let count = unread.len().min(into.remaining());
        into.put_slice(&unread[..count]);
        from.consume(count);
    }
    Poll::Ready(Ok(()))
}

macro_rules! read {
    ($type:ty) => {
        impl AsyncRead for $type {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                poll_read(self, cx, into)
            }
        }
    };
}

macro_rules! write {
    ($type:ty) => {
        impl AsyncWrite for $type {
            queueing_write_methods!(poll_shutdown);

            fn is_write_vectored(&self) -> bool {
                true
            }
        }
    };
}

for_each_read_stream!(read);
for_each_read_stream!(buffered_read);
read!(crate::fs::File);
buffered_file_read!();
for_each_write_stream!(write);

impl<T: AsyncRead> AsyncRead for SendWrapper<T> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().as_pin_mut().poll_read(cx, into)
    }
}

wrapped_buffered_read!();

impl<T: AsyncWrite> AsyncWrite for SendWrapper<T> {
    forwarding_write_methods!(poll_shutdown, |wrapper| wrapper.as_pin_mut());

    fn is_write_vectored(&self) -> bool {
        T::is_write_vectored(self)
    }
}
