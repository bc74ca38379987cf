//! [`Buf`]: owned bytes that stay put while the kernel reads them.

use super::pool::Lease;
use super::spare;
use std::ptr::NonNull;
use std::{borrow::Borrow, fmt, mem, ops::Deref, slice};

/// Owned bytes that pass between a stream and the kernel without a copy. Derefs to `[u8]`.
///
/// `recv` returns one, and `send` takes anything that converts into one: a `Vec<u8>`, a `String` or a static slice.
/// A `Buf` stays readable for as long as it lives, even after its loop has closed. A received one may occupy a whole
/// receive buffer, so to store many small messages, copy them out with `to_vec`.
pub struct Buf {
    /// `start` and `len` describe initialised bytes that `owner` keeps alive and unchanged.
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

enum Owner {
    Static,
    Heap(Vec<u8>),
    Pool(#[expect(dead_code, reason = "held for its destructor")] Lease),
}

impl Buf {
    /// A cache line. On AMD processors the kernel copies several times slower to an address just past one.
    pub(crate) const ALIGNMENT: usize = 64;

    /// An empty buffer. Allocates nothing.
    #[inline]
    pub const fn new() -> Buf {
        Buf { start: NonNull::dangling(), len: 0, owner: Owner::Static }
    }

    /// A buffer holding a copy of `bytes`.
    #[inline]
    pub fn copy_from_slice(bytes: &[u8]) -> Buf {
        let mut vec = spare::take(bytes.len());
        vec.extend_from_slice(bytes);
        vec.into()
    }

    /// An empty buffer for the kernel to fill, which can grow by `room` bytes without moving.
    #[inline]
    pub(crate) fn aligned_with_room(room: usize) -> Buf {
        let mut vec = spare::take(room + Buf::ALIGNMENT);
        let padding = vec.as_ptr().addr().wrapping_neg() % Buf::ALIGNMENT;
        vec.resize(padding, 0);
        let mut buf = Buf::from(vec);
        buf.advance(padding);
        buf
    }

    /// # Safety
    ///
    /// `start` and `len` must describe initialised bytes inside the buffer that `lease` holds.
    #[inline]
    pub(super) unsafe fn leased(start: NonNull<u8>, len: usize, lease: Lease) -> Buf {
        Buf { start, len, owner: Owner::Pool(lease) }
    }

    /// Drops the first `count` bytes, without moving the rest.
    ///
    /// # Panics
    ///
    /// If `count` is more than the length.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        let rest = NonNull::from(&self[count..]);
        (self.start, self.len) = (rest.cast(), rest.len());
    }

    /// Keeps only the first `len` bytes. Does nothing if there are no more than that.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline]
    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.owner, Owner::Pool(_))
    }

    /// The size of the heap block behind the bytes, or zero.
    #[inline]
    pub(crate) fn heap_capacity(&self) -> usize {
        if let Owner::Heap(vec) = &self.owner { vec.capacity() } else { 0 }
    }

    /// Moves the bytes to the heap if they occupy a receive buffer.
    pub(crate) fn leave_pool(&mut self) {
        if self.is_pooled() {
            *self = Buf::copy_from_slice(self);
        }
    }

    /// Lets `append` add up to `room` bytes to a vector that ends with these bytes. Costs amortised linear time.
    #[inline]
    pub(crate) fn append_with<R>(&mut self, room: usize, append: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let (mut vec, skip) = mem::take(self).into_vec_with_room(room);
        let result = append(&mut vec);
        *self = vec.into();
        self.advance(skip);
        result
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.append_with(bytes.len(), |vec| vec.extend_from_slice(bytes));
    }

    /// Returns a vector with `room` spare bytes, and the position in it at which these bytes start.
    #[inline]
    fn into_vec_with_room(mut self, room: usize) -> (Vec<u8>, usize) {
        if let Owner::Heap(vec) = &mut self.owner {
            let skip = self.start.addr().get() - vec.as_ptr().addr();
            let fits = vec.capacity() - (skip + self.len) >= room;
            // Large blocks grow in place where the allocator can do that.
            if fits || (skip < Buf::ALIGNMENT && self.len >= 1 << 20) {
                let mut vec = mem::take(vec);
                vec.truncate(skip + self.len);
                vec.reserve(room);
                return (vec, skip);
            }
        }
        let mut vec = spare::take(self.len + room.max(self.len));
        vec.extend_from_slice(&self);
        (vec, 0)
    }
}

impl Drop for Buf {
    #[inline]
    fn drop(&mut self) {
        if let Owner::Heap(vec) = &mut self.owner {
            spare::give(mem::take(vec));
        }
    }
}

impl Deref for Buf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the invariant on the fields.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Default for Buf {
    #[inline]
    fn default() -> Buf {
        Buf::new()
    }
}

/// Copies the bytes, unless they are static.
impl Clone for Buf {
    fn clone(&self) -> Buf {
        match self.owner {
            Owner::Static => Buf { start: self.start, len: self.len, owner: Owner::Static },
            _ => Buf::copy_from_slice(self),
        }
    }
}

impl From<Vec<u8>> for Buf {
    #[inline]
    fn from(vec: Vec<u8>) -> Buf {
        Buf { start: NonNull::from(vec.as_slice()).cast(), len: vec.len(), owner: Owner::Heap(vec) }
    }
}

impl From<Box<[u8]>> for Buf {
    fn from(bytes: Box<[u8]>) -> Buf {
        bytes.into_vec().into()
    }
}

impl From<String> for Buf {
    fn from(text: String) -> Buf {
        text.into_bytes().into()
    }
}

impl From<&'static [u8]> for Buf {
    #[inline]
    fn from(bytes: &'static [u8]) -> Buf {
        Buf { start: NonNull::from(bytes).cast(), len: bytes.len(), owner: Owner::Static }
    }
}

impl<const N: usize> From<&'static [u8; N]> for Buf {
    fn from(bytes: &'static [u8; N]) -> Buf {
        bytes.as_slice().into()
    }
}

impl From<&'static str> for Buf {
    fn from(text: &'static str) -> Buf {
        text.as_bytes().into()
    }
}

/// Reuses the heap block if the bytes fill most of one.
impl From<Buf> for Vec<u8> {
    fn from(buf: Buf) -> Vec<u8> {
        if buf.heap_capacity() == 0 || buf.len < buf.heap_capacity() / 2 {
            return buf.to_vec();
        }
        let (mut vec, skip) = buf.into_vec_with_room(0);
        vec.drain(..skip);
        vec
    }
}

impl AsRef<[u8]> for Buf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Buf {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Buf {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Buf {}

impl std::hash::Hash for Buf {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}
