//! The traits of `futures-io` on every byte stream. A poll takes bytes only on its way to `Ready`.

use super::SendWrapper;
use crate::io::{HasReader, HasWriter, Reader, Stderr, Stdin, Stdout, Writer};
use crate::net::{TcpStream, UnixStream};
use futures_io::{AsyncBufRead, AsyncRead, AsyncWrite};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

macro_rules! read_through_reader {
    ($($type:ty),+) => {$(
        impl AsyncRead for $type {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
                self.get_mut().reader().poll_read(cx, into)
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

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_flush(cx)
            }

            fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_shutdown(cx)
            }
        }
    )+};
}

write_through_writer!(Writer, Stdout, Stderr, TcpStream, UnixStream);

impl<T: AsyncRead> AsyncRead for SendWrapper<T> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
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

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().as_pin_mut().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().as_pin_mut().poll_close(cx)
    }
}
