//! tokio's I/O traits on every byte stream. A poll takes bytes only on its way to `Ready`.

use super::SendWrapper;
use crate::io::{HasReader, HasWriter, More, Reader, Stderr, Stdin, Stdout, Writer};
use crate::net::{TcpStream, UnixStream};
use crate::sys::transfer::Target;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

/// Copies from the stream's own buffer, or has the kernel fill a large `into`. Neither needs it zeroed first.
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

macro_rules! read_through_reader {
    ($($type:ty),+) => {$(
        impl AsyncRead for $type {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                poll_read_stream(self.get_mut().reader(), cx, into)
            }
        }

        impl AsyncBufRead for $type {
            #[inline]
            fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
                self.get_mut().reader().poll_fill_buf(cx)
            }

            #[inline]
            fn consume(self: Pin<&mut Self>, count: usize) {
                self.get_mut().reader().consume(count);
            }
        }
    )+};
}

read_through_reader!(Reader, Stdin, TcpStream, UnixStream);

macro_rules! write_through_writer {
    ($($type:ty),+) => {$(
        impl AsyncWrite for $type {
            #[inline]
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write(cx, &[IoSlice::new(bytes)])
            }

            #[inline]
            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_shutdown(cx)
            }
        }
    )+};
}

write_through_writer!(Writer, Stdout, Stderr, TcpStream, UnixStream);

impl<T: AsyncRead> AsyncRead for SendWrapper<T> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().as_pin_mut().poll_read(cx, into)
    }
}

impl<T: AsyncBufRead> AsyncBufRead for SendWrapper<T> {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        self.get_mut().as_pin_mut().poll_fill_buf(cx)
    }

    fn consume(self: Pin<&mut Self>, count: usize) {
        self.get_mut().as_pin_mut().consume(count);
    }
}

impl<T: AsyncWrite> AsyncWrite for SendWrapper<T> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().as_pin_mut().poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().as_pin_mut().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        T::is_write_vectored(self)
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().as_pin_mut().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().as_pin_mut().poll_shutdown(cx)
    }
}
