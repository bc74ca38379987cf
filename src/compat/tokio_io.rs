//! tokio's I/O traits on every byte stream.

use super::SendWrapper;
use super::bytes::{buffered_file_read, forwarding_write_methods, queueing_write_methods};
use super::bytes::{buffered_read, for_each_read_stream, for_each_write_stream, wrapped_buffered_read};
use crate::io::{HasReader, More, Reader};
use crate::sys::transfer::Target;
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

/// As [`poll_read`], but a large `into` may be filled by the kernel itself.
#[inline]
fn poll_read_stream(reader: &mut Reader, cx: &Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
    // SAFETY: the room is only ever written to, by the kernel, so no byte of it becomes uninitialised.
    let room = Target::Uninit(unsafe { into.unfilled_mut() });
    if let More::Placed(count) = ready!(reader.poll_place(cx, room))? {
        // SAFETY: the kernel has written `count` bytes at the start of the room.
        unsafe { into.assume_init(count) };
        into.advance(count);
    } else {
        let count = reader.buffered().len().min(into.remaining());
        into.put_slice(&reader.buffered()[..count]);
        reader.consume(count);
    }
    Poll::Ready(Ok(()))
}

macro_rules! read {
    ($type:ty) => {
        impl AsyncRead for $type {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                poll_read_stream(self.get_mut().reader(), cx, into)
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
buffered_file_read!();
for_each_write_stream!(write);

impl AsyncRead for crate::fs::File {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        poll_read(self, cx, into)
    }
}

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
