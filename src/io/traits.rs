//! The traits for code that works on any byte stream, and the macros that make a type one.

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
    super::read_methods!();
}

/// Any of this crate's byte streams that can be written, for generic code. See [`ReadStream`].
#[expect(async_fn_in_trait, reason = "the futures are never Send")]
pub trait WriteStream: HasWriter {
    super::write_methods!();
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

impl<T: WriteStream + ?Sized> WriteStream for &mut T {}

impl<T: HasWriter + ?Sized> HasWriter for &mut T {
    fn writer(&mut self) -> &mut Writer {
        T::writer(self)
    }

    fn writer_ref(&self) -> &Writer {
        T::writer_ref(self)
    }
}

/// Gives a type the reading methods, inherent and through [`ReadStream`], on the [`Reader`] in the field named.
macro_rules! read_stream {
    ($type:ty $(, $field:tt)?) => {
        impl $crate::io::HasReader for $type {
            #[inline]
            fn reader(&mut self) -> &mut $crate::io::Reader {
                &mut (*self)$(.$field)?
            }

            #[inline]
            fn reader_ref(&self) -> &$crate::io::Reader {
                &(*self)$(.$field)?
            }
        }

        impl $crate::io::ReadStream for $type {}

        impl $type {
            $crate::io::read_methods!(pub);
        }
    };
}

/// Gives a type the writing methods, inherent and through [`WriteStream`], on the [`Writer`] in the field named.
macro_rules! write_stream {
    ($type:ty $(, $field:tt)?) => {
        impl $crate::io::HasWriter for $type {
            #[inline]
            fn writer(&mut self) -> &mut $crate::io::Writer {
                &mut (*self)$(.$field)?
            }

            #[inline]
            fn writer_ref(&self) -> &$crate::io::Writer {
                &(*self)$(.$field)?
            }
        }

        impl $crate::io::WriteStream for $type {}

        impl $type {
            $crate::io::write_methods!(pub);
        }
    };
}

pub(crate) use {read_stream, write_stream};
