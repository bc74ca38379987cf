//! [`Buf`]: owned bytes that stay put while the kernel reads them.

use super::aligned::AlignedBuf;
use super::mapping::Lease;
use super::vec_cache;
use std::cell::{Cell, OnceCell};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::{borrow::Borrow, fmt, mem, ops::Deref, slice};

/// On AMD processors the kernel copies several times slower to an address just past the start of one.
const CACHE_LINE: usize = 64;

/// Owned bytes that pass between a stream and the kernel without a copy. Derefs to `[u8]`.
///
/// `recv` returns one, and `send` takes anything that converts into one: a `Vec<u8>`, a `String` or a static slice.
/// A `Buf` stays readable for as long as it lives, even after its loop has closed. A received one may occupy a whole
/// receive buffer, so to store many small messages, copy them out with `to_vec`.
///
/// Cloning one copies nothing, so the same message can go to many connections, and to a file.
///
/// ```
/// # async fn relay(mut source: ringloop::net::TcpStream, mut sinks: Vec<ringloop::net::TcpStream>)
/// # -> std::io::Result<()> {
/// while let Some(message) = source.recv().await? {
///     for sink in &mut sinks {
///         sink.send(message.clone()).await?;
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Buf {
    /// `start` and `len` describe initialised bytes that `owner` keeps alive and unchanged.
    start: NonNull<u8>,
    len: usize,
    /// Only `clone` changes this through a shared reference.
    owner: Cell<Owner>,
}

enum Owner {
    Static,
    Heap(Vec<u8>),
    Pool(#[expect(dead_code, reason = "held for its destructor")] Lease),
    Aligned(Box<AlignedBuf>),
    Shared(Rc<Common>),
}

/// What the clones of a buffer have in common.
struct Common {
    /// The buffer as it was when first cloned. It is not itself shared.
    whole: Buf,
    /// If `whole` occupies a receive buffer: the one copy that serves every clone which has to leave the pool.
    heap_copy: OnceCell<Buf>,
}

impl Buf {
    /// An empty buffer. Allocates nothing.
    #[inline]
    pub const fn new() -> Buf {
        Buf { start: NonNull::dangling(), len: 0, owner: Cell::new(Owner::Static) }
    }

    /// A buffer holding a copy of `bytes`.
    #[inline]
    pub fn copy_from_slice(bytes: &[u8]) -> Buf {
        let mut vec = vec_cache::take(bytes.len());
        vec.extend_from_slice(bytes);
        vec.into()
    }

    /// An empty buffer for the kernel to fill, which can grow by `room` bytes without moving.
    #[inline]
    pub(crate) fn aligned_with_room(room: usize) -> Buf {
        let vec = vec_cache::take_aligned(room, CACHE_LINE, 0);
        let padding = vec.len();
        let mut buf = Buf::from(vec);
        buf.advance(padding);
        buf
    }

    /// # Safety
    ///
    /// `start` and `len` must describe initialised bytes inside the buffer that `lease` holds.
    #[inline]
    pub(crate) unsafe fn leased(start: NonNull<u8>, len: usize, lease: Lease) -> Buf {
        Buf { start, len, owner: Owner::Pool(lease).into() }
    }

    /// The reference must not be held across a clone of `self`.
    #[inline]
    fn owner(&self) -> &Owner {
        // SAFETY: only `clone` writes to the cell, and no caller clones `self` while it uses the reference.
        unsafe { &*self.owner.as_ptr() }
    }

    /// What holds the memory, whether or not that is shared.
    #[inline]
    fn memory(&self) -> &Owner {
        match self.owner() {
            Owner::Shared(shared) => shared.whole.owner(),
            owner => owner,
        }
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

    /// Returns the first `count` bytes and keeps the rest. Nothing is copied: the two share the memory, which is
    /// freed when both have gone.
    ///
    /// ```
    /// let mut frames = ringloop::Buf::from(b"\x03one\x03two".to_vec());
    /// let first = frames.split_to(1 + usize::from(frames[0]));
    /// assert_eq!((&first[1..], &frames[1..]), (&b"one"[..], &b"two"[..]));
    /// ```
    ///
    /// # Panics
    ///
    /// If `count` is more than the length.
    #[track_caller]
    #[must_use = "to drop the first bytes, use `advance`"]
    pub fn split_to(&mut self, count: usize) -> Buf {
        assert!(count <= self.len, "cannot split {count} bytes off a Buf of {}", self.len);
        if count == self.len {
            return mem::take(self);
        }
        let mut first = self.clone();
        first.truncate(count);
        self.advance(count);
        first
    }

    #[inline]
    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.memory(), Owner::Pool(_))
    }

    /// Whether clones hold the same memory, so that a copy would add to what is in use.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.owner(), Owner::Shared(shared) if Rc::strong_count(shared) > 1)
    }

    /// The size of the heap block behind the bytes, or zero.
    #[inline]
    pub(crate) fn heap_capacity(&self) -> usize {
        match self.memory() {
            Owner::Heap(vec) => vec.capacity(),
            Owner::Aligned(aligned) => aligned.capacity(),
            _ => 0,
        }
    }

    /// Moves the bytes to the heap if they occupy a receive buffer.
    pub(crate) fn leave_pool(&mut self) {
        if !self.is_pooled() {
            return;
        }
        *self = match self.owner() {
            // A small part would keep a copy of the whole alive.
            Owner::Shared(shared) if self.len * 4 >= shared.whole.len => {
                let mut copy = shared.heap_copy.get_or_init(|| Buf::copy_from_slice(&shared.whole)).clone();
                copy.advance(self.start.addr().get() - shared.whole.start.addr().get());
                copy.truncate(self.len);
                copy
            }
            _ => Buf::copy_from_slice(self),
        };
    }

    /// Takes the memory back for itself if every clone has gone.
    fn unshare(&mut self) {
        if let Owner::Shared(shared) = self.owner.get_mut()
            && let Some(shared) = Rc::get_mut(shared)
        {
            let owner = shared.whole.owner.replace(Owner::Static);
            self.owner.set(owner);
        }
    }

    /// Undoes `From<Vec<u8>>`, with the same capacity, for a buffer that has not been cut.
    pub(crate) fn into_original_vec(mut self) -> Vec<u8> {
        self.unshare();
        match self.owner.get_mut() {
            Owner::Heap(vec) => mem::take(vec),
            _ => self.to_vec(),
        }
    }

    /// Undoes `From<AlignedBuf>`, for a buffer that has not been cut. Fails while it has a clone.
    pub(crate) fn into_original_aligned(mut self) -> Result<AlignedBuf, Buf> {
        self.unshare();
        match self.owner.get_mut() {
            Owner::Aligned(aligned) => Ok(mem::replace(aligned, AlignedBuf::with_capacity(0))),
            _ => Err(self),
        }
    }

    /// Lets another thread read the bytes. The first part stays on this thread, and should outlive the second.
    pub(crate) fn lend(&self) -> (Loan, LentBytes) {
        let borrower = Arc::new(());
        (
            Loan { buf: self.clone(), borrower: borrower.clone() },
            LentBytes { bytes: NonNull::from(&**self), _borrower: borrower },
        )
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
        if let Owner::Heap(vec) = self.owner.get_mut() {
            let skip = self.start.addr().get() - vec.as_ptr().addr();
            let fits = vec.capacity() - (skip + self.len) >= room;
            // Large blocks grow in place where the allocator can do that.
            if fits || (skip < CACHE_LINE && self.len >= 1 << 20) {
                let mut vec = mem::take(vec);
                vec.truncate(skip + self.len);
                vec.reserve(room);
                return (vec, skip);
            }
        }
        let mut vec = vec_cache::take(self.len + room.max(self.len));
        vec.extend_from_slice(&self);
        (vec, 0)
    }
}

impl Drop for Buf {
    #[inline]
    fn drop(&mut self) {
        if let Owner::Heap(vec) = self.owner.get_mut() {
            vec_cache::give(mem::take(vec));
        }
    }
}

/// Keeps lent bytes alive. If it is dropped while they are still out, it leaks them.
pub(crate) struct Loan {
    buf: Buf,
    borrower: Arc<()>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if Arc::get_mut(&mut self.borrower).is_none() {
            mem::forget(mem::take(&mut self.buf));
        }
    }
}

/// The bytes of a [`Loan`], for any thread.
pub(crate) struct LentBytes {
    bytes: NonNull<[u8]>,
    _borrower: Arc<()>,
}

// SAFETY: it only reads bytes that nothing changes or frees while it lives.
unsafe impl Send for LentBytes {}

impl Deref for LentBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the loan holds a clone, so the memory is shared and never written, and frees it only after this.
        unsafe { self.bytes.as_ref() }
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

/// Shares the bytes, and copies none.
impl Clone for Buf {
    fn clone(&self) -> Buf {
        let (start, len) = (self.start, self.len);
        let shared = match self.owner() {
            Owner::Static => return Buf { start, len, owner: Owner::Static.into() },
            Owner::Shared(shared) => shared.clone(),
            _ => {
                // The memory stays where it is; only who frees it changes.
                let shared = Rc::new(Common {
                    whole: Buf { start, len, owner: Owner::Static.into() },
                    heap_copy: OnceCell::new(),
                });
                shared.whole.owner.set(self.owner.replace(Owner::Shared(shared.clone())));
                shared
            }
        };
        Buf { start, len, owner: Owner::Shared(shared).into() }
    }
}

impl From<Vec<u8>> for Buf {
    #[inline]
    fn from(vec: Vec<u8>) -> Buf {
        Buf { start: NonNull::from(vec.as_slice()).cast(), len: vec.len(), owner: Owner::Heap(vec).into() }
    }
}

/// Copies nothing. The bytes stay aligned, so an `O_DIRECT` file takes the `Buf` too.
impl From<AlignedBuf> for Buf {
    #[inline]
    fn from(buf: AlignedBuf) -> Buf {
        Buf { start: NonNull::from(&*buf).cast(), len: buf.len(), owner: Owner::Aligned(buf.into()).into() }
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
        Buf { start: NonNull::from(bytes).cast(), len: bytes.len(), owner: Owner::Static.into() }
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
    fn from(mut buf: Buf) -> Vec<u8> {
        buf.unshare();
        if !matches!(buf.owner(), Owner::Heap(_)) || buf.len < buf.heap_capacity() / 2 {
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
