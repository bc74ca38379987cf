//! The buffers that a file can take by value.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// A buffer that a file takes by value and gives back, so that the kernel can use it without a copy: a `Vec<u8>` or an
/// [`AlignedBuf`]. It is sealed.
pub trait FileBuf: Sealed + AsRef<[u8]> + 'static {}

/// Public only in name, as this module is private.
pub trait Sealed: Sized {
    /// Empties it. Returns a vector to append to, and how many bytes to append at most.
    #[doc(hidden)]
    fn into_room(self) -> (Vec<u8>, usize);

    #[doc(hidden)]
    fn from_room(vec: Vec<u8>, room: usize) -> Self;
}

impl FileBuf for Vec<u8> {}

impl Sealed for Vec<u8> {
    fn into_room(mut self) -> (Vec<u8>, usize) {
        self.clear();
        let room = self.capacity();
        (self, room)
    }

    fn from_room(vec: Vec<u8>, _: usize) -> Vec<u8> {
        vec
    }
}

/// Bytes whose address suits `O_DIRECT`. It derefs to `[u8]`, and never grows past its capacity.
pub struct AlignedBuf {
    /// Padding, and then the bytes. It never reallocates.
    vec: Vec<u8>,
    capacity: usize,
}

impl AlignedBuf {
    /// What the address is a multiple of. Lengths and offsets that are multiples of it suit common devices too.
    pub const ALIGNMENT: usize = 4096;

    /// A buffer of `len` zeroes, which is also its capacity.
    pub fn zeroed(len: usize) -> AlignedBuf {
        let mut buf = AlignedBuf::with_capacity(len);
        buf.resize(len);
        buf
    }

    /// An empty buffer with room for `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> AlignedBuf {
        let mut buf = AlignedBuf { vec: Vec::with_capacity(capacity.saturating_add(AlignedBuf::ALIGNMENT)), capacity };
        buf.resize(0);
        buf
    }

    /// The most bytes that it can hold.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Cuts it to `len` bytes, or pads it with zeroes.
    ///
    /// # Panics
    ///
    /// If `len` is over the capacity.
    #[track_caller]
    pub fn resize(&mut self, len: usize) {
        assert!(
            len <= self.capacity,
            "an AlignedBuf cannot grow past its capacity of {}: make a larger one",
            self.capacity
        );
        self.vec.resize(self.padding() + len, 0);
    }

    fn padding(&self) -> usize {
        self.vec.as_ptr().addr().wrapping_neg() % AlignedBuf::ALIGNMENT
    }
}

impl FileBuf for AlignedBuf {}

impl Sealed for AlignedBuf {
    fn into_room(mut self) -> (Vec<u8>, usize) {
        self.resize(0);
        (self.vec, self.capacity)
    }

    fn from_room(vec: Vec<u8>, capacity: usize) -> AlignedBuf {
        AlignedBuf { vec, capacity }
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.vec[self.padding()..]
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        let padding = self.padding();
        &mut self.vec[padding..]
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
        let mut buf = AlignedBuf::with_capacity(bytes.len());
        buf.vec.extend_from_slice(bytes);
        buf
    }
}

impl Clone for AlignedBuf {
    fn clone(&self) -> AlignedBuf {
        let mut clone = AlignedBuf::with_capacity(self.capacity);
        clone.vec.extend_from_slice(self);
        clone
    }
}

impl fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlignedBuf").field("len", &self.len()).field("capacity", &self.capacity).finish()
    }
}
