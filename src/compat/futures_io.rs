//! The traits of `futures-io` on every byte stream.

use super::SendWrapper;
use super::bytes::{buffered_file_read, forwarding_write_methods, queueing_write_methods};
use super::bytes::{buffered_read, for_each_read_stream, for_each_write_stream, wrapped_buffered_read};
use crate::io::HasReader;
use futures_io::{AsyncBufRead, AsyncRead, AsyncWrite};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

macro_rules! read {
    ($type:ty) => {
        impl AsyncRead for $type {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
                self.get_mut().reader().poll_read(cx, into)
            }
        }

        buffered_read!($type);
    };
}

macro_rules! write {
    ($type:ty) => {
        impl AsyncWrite for $type {
            queueing_write_methods!(poll_close);
        }
    };
}

for_each_read_stream!(read);
for_each_write_stream!(write);
buffered_file_read!();

impl AsyncRead for crate::fs::File {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let file = self.get_mut();
        let count = io::Read::read(&mut std::task::ready!(file.poll_fill_buf(cx))?, into)?;
        file.discard(count);
        Poll::Ready(Ok(count))
    }
}

impl<T: AsyncRead> AsyncRead for SendWrapper<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.get_mut().as_pin_mut().poll_read(cx, into)
    }
}

wrapped_buffered_read!();

impl<T: AsyncWrite> AsyncWrite for SendWrapper<T> {
    forwarding_write_methods!(poll_close, |wrapper| wrapper.as_pin_mut());
}
