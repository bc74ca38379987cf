//! What the poll-style I/O traits have in common: the list of byte streams, and the methods that are alike.
//!
//! A poll takes bytes only on its way to `Ready`.

/// Calls `$implement!(Type)` for every stream that has a [`Reader`](crate::io::Reader).
macro_rules! for_each_read_stream {
    ($implement:ident) => {
        $implement!($crate::io::Reader);
        $implement!($crate::io::Stdin);
        $implement!($crate::net::TcpStream);
        $implement!($crate::net::UnixStream);
    };
}

/// Calls `$implement!(Type)` for every stream that has a [`Writer`](crate::io::Writer).
macro_rules! for_each_write_stream {
    ($implement:ident) => {
        $implement!($crate::io::Writer);
        $implement!($crate::io::Stdout);
        $implement!($crate::io::Stderr);
        $implement!($crate::net::TcpStream);
        $implement!($crate::net::UnixStream);
    };
}

pub(super) use {for_each_read_stream, for_each_write_stream};

/// The methods of a write trait, for a type with a `Writer`. The traits differ only in what they call `$shutdown`.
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
            $crate::io::HasWriter::writer(self.get_mut()).poll_write(cx, slices)
        }

        #[inline]
        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            $crate::io::HasWriter::writer(self.get_mut()).poll_flush(cx)
        }

        fn $shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            $crate::io::HasWriter::writer(self.get_mut()).poll_shutdown(cx)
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
                $crate::io::HasReader::reader(self.get_mut()).consume(count);
            }
        }
    };
}

/// Implements the `AsyncBufRead` in scope for files.
macro_rules! buffered_file_read {
    () => {
        impl AsyncBufRead for $crate::fs::File {
            fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
                self.get_mut().poll_fill_buf(cx)
            }

            fn consume(self: Pin<&mut Self>, count: usize) {
                self.get_mut().discard(count);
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

pub(super) use {
    buffered_file_read, buffered_read, forwarding_write_methods, queueing_write_methods, wrapped_buffered_read,
};
