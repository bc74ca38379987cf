//! The buffers that a file can take by value.

use crate::ring::Buf;
use crate::sys::memory::{PAGE, Pages, Room};
use std::ops::{Deref, DerefMut};
use std::{fmt, io};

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

/// Bytes whose address suits `O_DIRECT`. It derefs to `[u8]`, and never grows past its capacity.
///
/// It takes its capacity in memory, rounded up to whole pages, and becomes a [`Buf`] without a copy, so a stream can
/// send it.
///
/// ```no_run
/// use ringloop::fs::{AlignedBuf, File};
///
/// # async fn serve(client: &mut ringloop::net::TcpStream) -> std::io::Result<()> {
/// let file = File::options().read(true).direct(true).open("pages.db").await?;
/// let (result, page) = file.read_owned_at(AlignedBuf::with_capacity(4096), 8192).await;
/// result?;
/// client.send(page).await
/// # }
/// ```
pub struct AlignedBuf {
    pages: Pages,
}

impl AlignedBuf {
    /// What the address is a multiple of. Lengths and offsets that are multiples of it suit common devices too.
    ///
    /// ```
    /// # use ringloop::fs::AlignedBuf;
    /// let padded = AlignedBuf::zeroed(5000_usize.next_multiple_of(AlignedBuf::ALIGNMENT));
    /// assert_eq!(padded.len(), 8192);
    /// ```
    pub const ALIGNMENT: usize = PAGE;

    /// A buffer of `len` zeroes, which is also its capacity.
    ///
    /// ```
    /// let mut page = ringloop::fs::AlignedBuf::zeroed(4096);
    /// page[..4].copy_from_slice(b"LEAF");
    /// ```
    pub fn zeroed(len: usize) -> AlignedBuf {
        let mut buf = AlignedBuf::with_capacity(len);
        buf.resize(len);
        buf
    }

    /// An empty buffer with room for `capacity` bytes.
    ///
    /// ```
    /// let for_a_read = ringloop::fs::AlignedBuf::with_capacity(64 * 1024);
    /// assert!(for_a_read.is_empty());
    /// ```
    pub fn with_capacity(capacity: usize) -> AlignedBuf {
        AlignedBuf { pages: Pages::with_capacity(capacity) }
    }

    /// The most bytes that it can hold.
    ///
    /// ```
    /// let mut page = ringloop::fs::AlignedBuf::with_capacity(4096);
    /// page.resize(page.capacity());
    /// assert_eq!(page.len(), 4096);
    /// ```
    pub fn capacity(&self) -> usize {
        self.pages.capacity()
    }

    /// Cuts it to `len` bytes, or pads it with zeroes.
    ///
    /// ```
    /// let mut page = ringloop::fs::AlignedBuf::from(&b"header and more"[..]);
    /// page.resize(6);
    /// assert_eq!(*page, *b"header");
    /// ```
    ///
    /// # Panics
    ///
    /// If `len` is over the capacity.
    #[track_caller]
    pub fn resize(&mut self, len: usize) {
        assert!(len <= self.capacity(), "{}", too_small(self.capacity()));
        self.pages.resize(len);
    }

    fn copy_of(bytes: &[u8], capacity: usize) -> AlignedBuf {
        let mut buf = AlignedBuf::with_capacity(capacity);
        buf.pages.push_slice(bytes);
        buf
    }
}

fn too_small(capacity: usize) -> String {
    format!("an AlignedBuf cannot grow past its capacity of {capacity}: make a larger one")
}

impl FileBuf for AlignedBuf {}

impl Sealed for AlignedBuf {
    type Room = Pages;

    #[inline]
    fn read_len(&self) -> usize {
        self.pages.capacity()
    }

    #[inline]
    fn into_room(mut self) -> Pages {
        self.pages.resize(0);
        self.pages
    }

    #[inline]
    fn reserve(room: &mut Pages, len: usize) -> io::Result<()> {
        if len <= room.capacity() {
            Ok(())
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidInput, too_small(room.capacity())))
        }
    }

    #[inline]
    fn from_room(room: Pages) -> AlignedBuf {
        AlignedBuf { pages: room }
    }

    fn into_buf(self) -> Buf {
        self.into()
    }

    fn from_buf(buf: Buf) -> AlignedBuf {
        buf.into_original_pages()
            .map_or_else(|shared| AlignedBuf::copy_of(&shared, shared.heap_capacity()), Self::from_room)
    }
}

/// Copies nothing. The bytes stay aligned, so an `O_DIRECT` file takes the `Buf` too.
impl From<AlignedBuf> for Buf {
    fn from(buf: AlignedBuf) -> Buf {
        Buf::from_pages(buf.pages)
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.pages
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for AlignedBuf {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl From<&[u8]> for AlignedBuf {
    fn from(bytes: &[u8]) -> AlignedBuf {
        AlignedBuf::copy_of(bytes, bytes.len())
    }
}

impl Clone for AlignedBuf {
    fn clone(&self) -> AlignedBuf {
        AlignedBuf::copy_of(self, self.capacity())
    }
}

impl fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlignedBuf").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}
