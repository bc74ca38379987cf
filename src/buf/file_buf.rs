//! The buffers that a file can take by value. A read turns one into a [`Room`] and back, and a write into a [`Buf`].

use super::aligned::{AlignedBuf, Room};
use super::bytes::Buf;
use std::io;

/// A buffer that a file takes by value and gives back, so that the kernel can use it without a copy: a `Vec<u8>`, an
/// [`AlignedBuf`] or a [`Buf`]. It is sealed.
///
/// ```no_run
/// use ringloop::fs::{File, FileBuf};
///
/// async fn store<B: FileBuf>(file: &File, page: B, number: u64) -> std::io::Result<B> {
///     let (result, page) = file.write_all_owned_at(page, number * 4096).await;
///     result.map(|()| page)
/// }
/// ```
pub trait FileBuf: Sealed + AsRef<[u8]> + 'static {}

/// Public only in name, as this module is private.
pub trait Sealed: Sized {
    #[doc(hidden)]
    type Room: Room;

    /// How many bytes a read with no length asks for.
    #[doc(hidden)]
    fn read_len(&self) -> usize;

    /// Empties it, for a read to fill.
    #[doc(hidden)]
    fn into_room(self) -> Self::Room;

    #[doc(hidden)]
    fn reserve(room: &mut Self::Room, len: usize) -> io::Result<()>;

    #[doc(hidden)]
    fn from_room(room: Self::Room) -> Self;

    #[doc(hidden)]
    fn into_buf(self) -> Buf;

    /// Undoes `into_buf`.
    #[doc(hidden)]
    fn from_buf(buf: Buf) -> Self;
}

impl FileBuf for Vec<u8> {}

impl Sealed for Vec<u8> {
    type Room = Vec<u8>;

    fn read_len(&self) -> usize {
        self.capacity()
    }

    fn into_room(mut self) -> Vec<u8> {
        self.clear();
        self
    }

    fn reserve(room: &mut Vec<u8>, len: usize) -> io::Result<()> {
        Ok(room.try_reserve_exact(len)?)
    }

    fn from_room(room: Vec<u8>) -> Vec<u8> {
        room
    }

    fn into_buf(self) -> Buf {
        self.into()
    }

    fn from_buf(buf: Buf) -> Vec<u8> {
        buf.into_original_vec()
    }
}

/// A read replaces its bytes with others on the heap. With no length given, it asks for as many as there were.
impl FileBuf for Buf {}

impl Sealed for Buf {
    type Room = Vec<u8>;

    fn read_len(&self) -> usize {
        self.len()
    }

    fn into_room(self) -> Vec<u8> {
        Vec::new()
    }

    fn reserve(room: &mut Vec<u8>, len: usize) -> io::Result<()> {
        <Vec<u8> as Sealed>::reserve(room, len)
    }

    fn from_room(room: Vec<u8>) -> Buf {
        room.into()
    }

    fn into_buf(self) -> Buf {
        self
    }

    fn from_buf(buf: Buf) -> Buf {
        buf
    }
}

impl FileBuf for AlignedBuf {}

impl Sealed for AlignedBuf {
    type Room = AlignedBuf;

    #[inline]
    fn read_len(&self) -> usize {
        self.capacity()
    }

    #[inline]
    fn into_room(mut self) -> AlignedBuf {
        self.clear();
        self
    }

    #[inline]
    fn reserve(room: &mut AlignedBuf, len: usize) -> io::Result<()> {
        if len <= room.capacity() {
            Ok(())
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidInput, room.why_too_small()))
        }
    }

    #[inline]
    fn from_room(room: AlignedBuf) -> AlignedBuf {
        room
    }

    fn into_buf(self) -> Buf {
        self.into()
    }

    fn from_buf(buf: Buf) -> AlignedBuf {
        buf.into_original_aligned().unwrap_or_else(|shared| AlignedBuf::copy_of(&shared, shared.heap_capacity()))
    }
}
