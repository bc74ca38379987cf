//! The traits for code that works on any byte stream, and the macros that give a type the methods of its halves.

use super::{Reader, Writer};

/// Seals [`ReadStream`]: it is public only in name, as this module is private.
pub trait HasReader {
    #[doc(hidden)]
    fn reader(&mut self) -> &mut Reader;

    #[doc(hidden)]
    fn reader_ref(&self) -> &Reader;
}

/// Seals [`WriteStream`].
pub trait HasWriter {
    #[doc(hidden)]
    fn writer(&mut self) -> &mut Writer;

    #[doc(hidden)]
    fn writer_ref(&self) -> &Writer;
}

/// Any of this crate's byte streams that can be read, for generic code.
///
/// Each stream has the same methods as inherent ones, so other code need not import this. It is sealed.
///
/// ```
/// use ringloop::io::{ReadStream, WriteStream};
///
/// async fn echo(mut stream: impl ReadStream + WriteStream) -> std::io::Result<()> {
///     while let Some(buf) = stream.recv().await? {
///         stream.send(buf).await?;
///     }
///     Ok(())
/// }
/// ```
#[expect(async_fn_in_trait, reason = "the futures are never Send")]
pub trait ReadStream: HasReader {
    super::reader_methods!(, std::convert::identity);
}

/// Any of this crate's byte streams that can be written, for generic code. See [`ReadStream`].
#[expect(async_fn_in_trait, reason = "the futures are never Send")]
pub trait WriteStream: HasWriter {
    super::writer_methods!(, std::convert::identity);
}

impl ReadStream for Reader {}

impl HasReader for Reader {
    #[inline]
    fn reader(&mut self) -> &mut Reader {
        self
    }

    fn reader_ref(&self) -> &Reader {
        self
    }
}

impl<T: ReadStream + ?Sized> ReadStream for &mut T {}

impl<T: HasReader + ?Sized> HasReader for &mut T {
    fn reader(&mut self) -> &mut Reader {
        T::reader(self)
    }

    fn reader_ref(&self) -> &Reader {
        T::reader_ref(self)
    }
}

impl WriteStream for Writer {}

impl HasWriter for Writer {
    #[inline]
    fn writer(&mut self) -> &mut Writer {
        self
    }

    fn writer_ref(&self) -> &Writer {
        self
    }
}

impl<T: WriteStream + ?Sized> WriteStream for &mut T {}

impl<T: HasWriter + ?Sized> HasWriter for &mut T {
    fn writer(&mut self) -> &mut Writer {
        T::writer(self)
    }

    fn writer_ref(&self) -> &Writer {
        T::writer_ref(self)
    }
}

/// Makes a type a [`ReadStream`], with the same methods as inherent ones, through the [`Reader`] in `$field`.
macro_rules! read_stream {
    ($type:ty, $field:tt) => {
        impl $crate::io::HasReader for $type {
            #[inline]
            fn reader(&mut self) -> &mut $crate::io::Reader {
                &mut self.$field
            }

            #[inline]
            fn reader_ref(&self) -> &$crate::io::Reader {
                &self.$field
            }
        }

        impl $crate::io::ReadStream for $type {}

        impl $type {
            $crate::io::reader_methods!(pub, std::convert::identity);
        }
    };
}

/// Makes a type a [`WriteStream`], with the same methods as inherent ones, through the [`Writer`] in `$field`.
macro_rules! write_stream {
    ($type:ty, $field:tt) => {
        impl $crate::io::HasWriter for $type {
            #[inline]
            fn writer(&mut self) -> &mut $crate::io::Writer {
                &mut self.$field
            }

            #[inline]
            fn writer_ref(&self) -> &$crate::io::Writer {
                &self.$field
            }
        }

        impl $crate::io::WriteStream for $type {}

        impl $type {
            $crate::io::writer_methods!(pub, std::convert::identity);
        }
    };
}

/// Passes each of [`Reader`]'s methods on to the type's own. Futures go through `$wrap`.
macro_rules! reader_methods {
    ($vis:vis, $wrap:path) => {
        /// Returns the next bytes without a copy; cancel safe.
        /// See [`Reader::recv`](crate::io::Reader::recv).
        $vis async fn recv(&mut self) -> std::io::Result<Option<$crate::buf::Buf>> {
            $wrap($crate::io::HasReader::reader(self).recv()).await
        }

        /// Copies the next bytes into `buf`; cancel safe.
        /// See [`Reader::read`](crate::io::Reader::read).
        $vis async fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).read(buf)).await
        }

        /// Copies the next bytes and leaves them unread; cancel safe.
        /// See [`Reader::peek`](crate::io::Reader::peek).
        $vis async fn peek(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).peek(buf)).await
        }

        /// Fills `buf`; cancel safe.
        /// See [`Reader::read_exact`](crate::io::Reader::read_exact).
        $vis async fn read_exact(&mut self, buf: &mut [u8]) -> std::io::Result<()> {
            $wrap($crate::io::HasReader::reader(self).read_exact(buf)).await
        }

        /// Appends the next line; cancel safe.
        /// See [`Reader::read_line`](crate::io::Reader::read_line).
        $vis async fn read_line(&mut self, line: &mut String) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).read_line(line)).await
        }

        /// Appends up to `delimiter`; cancel safe.
        /// See [`Reader::read_until`](crate::io::Reader::read_until).
        $vis async fn read_until(&mut self, delimiter: u8, buf: &mut Vec<u8>) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).read_until(delimiter, buf)).await
        }

        /// Appends up to `separator`; cancel safe.
        /// See [`Reader::read_until_separator`](crate::io::Reader::read_until_separator).
        $vis async fn read_until_separator(&mut self, separator: &[u8], buf: &mut Vec<u8>) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).read_until_separator(separator, buf)).await
        }

        /// Discards up to `delimiter`; a dropped call may have skipped some.
        /// See [`Reader::skip_until`](crate::io::Reader::skip_until).
        $vis async fn skip_until(&mut self, delimiter: u8) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).skip_until(delimiter)).await
        }

        /// Appends everything up to the end; cancel safe.
        /// See [`Reader::read_to_end`](crate::io::Reader::read_to_end).
        $vis async fn read_to_end(&mut self, buf: &mut Vec<u8>) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).read_to_end(buf)).await
        }

        /// Appends all the text up to the end; cancel safe.
        /// See [`Reader::read_to_string`](crate::io::Reader::read_to_string).
        $vis async fn read_to_string(&mut self, text: &mut String) -> std::io::Result<usize> {
            $wrap($crate::io::HasReader::reader(self).read_to_string(text)).await
        }

        /// Shows the unread bytes in place; cancel safe.
        /// See [`Reader::fill_buf`](crate::io::Reader::fill_buf).
        $vis async fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
            $wrap($crate::io::HasReader::reader(self).fill_buf()).await
        }

        /// Drops the first `count` unread bytes.
        /// See [`Reader::consume`](crate::io::Reader::consume).
        $vis fn consume(&mut self, count: usize) {
            $crate::io::HasReader::reader(self).consume(count)
        }

        /// Puts `bytes` back for the next read.
        /// See [`Reader::unread`](crate::io::Reader::unread).
        $vis fn unread(&mut self, bytes: impl Into<$crate::buf::Buf>) {
            $crate::io::HasReader::reader(self).unread(bytes)
        }

        /// The longest line that a read accepts.
        /// See [`Reader::line_limit`](crate::io::Reader::line_limit).
        $vis fn line_limit(&self) -> usize {
            $crate::io::HasReader::reader_ref(self).line_limit()
        }

        /// Sets the longest line that a read accepts.
        /// See [`Reader::set_line_limit`](crate::io::Reader::set_line_limit).
        $vis fn set_line_limit(&mut self, bytes: usize) {
            $crate::io::HasReader::reader(self).set_line_limit(bytes)
        }
    };
}

/// Passes each of [`Writer`]'s methods on to the type's own. Futures go through `$wrap`.
macro_rules! writer_methods {
    ($vis:vis, $wrap:path) => {
        /// Sends all of `buf` without a copy; a dropped call still sends everything.
        /// See [`Writer::send`](crate::io::Writer::send).
        $vis async fn send(&mut self, buf: impl Into<$crate::buf::Buf>) -> std::io::Result<()> {
            $wrap($crate::io::HasWriter::writer(self).send(buf)).await
        }

        /// Sends all of `bytes`; a dropped call still sends everything.
        /// See [`Writer::write_all`](crate::io::Writer::write_all).
        $vis async fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
            $wrap($crate::io::HasWriter::writer(self).write_all(bytes)).await
        }

        /// Sends all of `slices`; a dropped call still sends everything.
        /// See [`Writer::write_all_vectored`](crate::io::Writer::write_all_vectored).
        $vis async fn write_all_vectored(&mut self, slices: &[std::io::IoSlice<'_>]) -> std::io::Result<()> {
            $wrap($crate::io::HasWriter::writer(self).write_all_vectored(slices)).await
        }

        /// Sends some of `bytes`, as tokio's `write` does; cancel safe.
        /// See [`Writer::write_some`](crate::io::Writer::write_some).
        $vis async fn write_some(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            $wrap($crate::io::HasWriter::writer(self).write_some(bytes)).await
        }

        /// Queues `bytes` and returns at once.
        /// See [`Writer::queue`](crate::io::Writer::queue).
        #[inline]
        $vis fn queue(&mut self, bytes: &[u8]) -> std::io::Result<()> {
            $crate::io::HasWriter::writer(self).queue(bytes)
        }

        /// Waits until the queue is under its high-water mark; cancel safe.
        /// See [`Writer::drain`](crate::io::Writer::drain).
        $vis async fn drain(&mut self) -> std::io::Result<()> {
            $wrap($crate::io::HasWriter::writer(self).drain()).await
        }

        /// Waits until the kernel has every queued byte; cancel safe.
        /// See [`Writer::flush`](crate::io::Writer::flush).
        $vis async fn flush(&mut self) -> std::io::Result<()> {
            $wrap($crate::io::HasWriter::writer(self).flush()).await
        }

        /// Flushes, and then half-closes; a dropped call still does.
        /// See [`Writer::shutdown`](crate::io::Writer::shutdown).
        $vis async fn shutdown(&mut self) -> std::io::Result<()> {
            $wrap($crate::io::HasWriter::writer(self).shutdown()).await
        }

        /// Lets small writes through traits wait for the end of the turn.
        /// See [`Writer::set_gather_writes`](crate::io::Writer::set_gather_writes).
        $vis fn set_gather_writes(&mut self, enabled: bool) {
            $crate::io::HasWriter::writer(self).set_gather_writes(enabled)
        }

        /// How many bytes the kernel has yet to take.
        /// See [`Writer::queued`](crate::io::Writer::queued).
        $vis fn queued(&self) -> usize {
            $crate::io::HasWriter::writer_ref(self).queued()
        }

        /// The queue size above which `drain` waits.
        /// See [`Writer::high_water`](crate::io::Writer::high_water).
        $vis fn high_water(&self) -> usize {
            $crate::io::HasWriter::writer_ref(self).high_water()
        }

        /// Sets the queue size above which `drain` waits.
        /// See [`Writer::set_high_water`](crate::io::Writer::set_high_water).
        $vis fn set_high_water(&mut self, bytes: usize) {
            $crate::io::HasWriter::writer(self).set_high_water(bytes)
        }

        /// The queue size above which writes are refused.
        /// See [`Writer::queue_limit`](crate::io::Writer::queue_limit).
        $vis fn queue_limit(&self) -> usize {
            $crate::io::HasWriter::writer_ref(self).queue_limit()
        }

        /// Sets the queue size above which writes are refused.
        /// See [`Writer::set_queue_limit`](crate::io::Writer::set_queue_limit).
        $vis fn set_queue_limit(&mut self, bytes: usize) {
            $crate::io::HasWriter::writer(self).set_queue_limit(bytes)
        }
    };
}

pub(crate) use {read_stream, reader_methods, write_stream, writer_methods};
