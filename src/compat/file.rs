//! The write and seek traits of tokio and `futures-io` on [`File`].
//!
//! A poll that returns `Pending` must have taken nothing, so a write cannot wait for its own result. It is copied and
//! accepted, and the next call on the file waits for it and returns its error.

use crate::fs::File;
use std::io::{self, IoSlice, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll};

/// The traits differ only in what they call `$shutdown`, which fails as a close would but leaves the file open.
macro_rules! write_methods {
    ($shutdown:ident) => {
        fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
            self.get_mut().poll_accept(cx, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            self.get_mut().poll_accept(cx, slices)
        }

        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.get_mut().poll_flush(cx)
        }

        fn $shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.get_mut().poll_finish(cx)
        }
    };
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncWrite for File {
    write_methods!(poll_shutdown);

    fn is_write_vectored(&self) -> bool {
        true
    }
}

#[cfg(feature = "futures-io")]
impl futures_io::AsyncWrite for File {
    write_methods!(poll_close);
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncSeek for File {
    fn start_seek(self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
        match self.get_mut().started_seek() {
            Some(_) => Err(io::Error::other("another seek is under way: call `poll_complete` before `start_seek`")),
            none => {
                *none = Some(to);
                Ok(())
            }
        }
    }

    fn poll_complete(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let file = self.get_mut();
        let to = file.started_seek().unwrap_or(SeekFrom::Current(0));
        let position = std::task::ready!(file.poll_seek(cx, to));
        *file.started_seek() = None;
        Poll::Ready(position)
    }
}

#[cfg(feature = "futures-io")]
impl futures_io::AsyncSeek for File {
    fn poll_seek(self: Pin<&mut Self>, cx: &mut Context<'_>, to: SeekFrom) -> Poll<io::Result<u64>> {
        self.get_mut().poll_seek(cx, to)
    }
}
