//! Memory for a read to fill: [`AlignedBuf`], and the [`Room`] that it has in common with a vector.

use super::pages::{self, FreeBlock, PAGE, Pages};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::{alloc, fmt, ptr, slice};

/// Initialised bytes, followed by spare room that a read can append to. Public only in name, for `FileBuf`.
///
/// # Safety
///
/// `spare` must give the memory that follows the bytes, which stays where it is when `self` moves.
pub unsafe trait Room: DerefMut<Target = [u8]> + 'static {
    #[doc(hidden)]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>];

    /// # Safety
    ///
    /// The first `count` spare bytes must have been written.
    #[doc(hidden)]
    unsafe fn assume_filled(&mut self, count: usize);

    /// Panics if `bytes` do not fit.
    #[doc(hidden)]
    #[inline]
    fn push_slice(&mut self, bytes: &[u8]) {
        let room = &mut self.spare()[..bytes.len()];
        // SAFETY: the room is that long, and cannot overlap a shared borrow.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), room.as_mut_ptr().cast(), bytes.len());
            self.assume_filled(bytes.len());
        }
    }
}

// SAFETY: the spare capacity follows the bytes, on the heap.
unsafe impl Room for Vec<u8> {
    #[inline]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        self.spare_capacity_mut()
    }

    #[inline]
    unsafe fn assume_filled(&mut self, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.set_len(self.len() + count) };
    }
}

/// Bytes whose address suits `O_DIRECT`. It derefs to `[u8]`, and never grows past its capacity.
///
/// It takes its capacity in memory, rounded up to whole pages, and becomes a [`Buf`](super::Buf) without a copy, so a
/// stream can send it.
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
    /// This many bytes of `pages` are initialised.
    len: usize,
}

impl AlignedBuf {
    /// What the address is a multiple of. Lengths and offsets that are multiples of it suit common devices too.
    pub const ALIGNMENT: usize = PAGE;

    /// A buffer of `len` zeroes, which is also its capacity.
    pub fn zeroed(len: usize) -> AlignedBuf {
        let mut buf = AlignedBuf::with_capacity(len);
        buf.resize(len);
        buf
    }

    /// An empty buffer with room for `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> AlignedBuf {
        AlignedBuf::try_with_capacity(capacity).unwrap_or_else(|| alloc::handle_alloc_error(pages::layout(capacity)))
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.pages.capacity()
    }

    /// Cuts it to `len` bytes, or pads it with zeroes.
    ///
    /// # Panics
    ///
    /// If `len` is over the capacity.
    #[track_caller]
    pub fn resize(&mut self, len: usize) {
        assert!(len <= self.capacity(), "{}", self.why_too_small());
        let added = len.saturating_sub(self.len);
        self.spare()[..added].fill(MaybeUninit::new(0));
        self.len = len;
    }

    /// `None` if there is not enough memory.
    pub(crate) fn try_with_capacity(capacity: usize) -> Option<AlignedBuf> {
        Some(AlignedBuf { pages: Pages::new(capacity)?, len: 0 })
    }

    /// A pool's block, as zeroes, so that nothing of its last use shows.
    pub(crate) fn from_pool(block: FreeBlock) -> AlignedBuf {
        let mut buf = AlignedBuf { pages: block.into(), len: 0 };
        buf.resize(buf.capacity());
        buf
    }

    pub(super) fn copy_of(bytes: &[u8], capacity: usize) -> AlignedBuf {
        let mut buf = AlignedBuf::with_capacity(capacity);
        buf.push_slice(bytes);
        buf
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    pub(super) fn why_too_small(&self) -> String {
        format!("an AlignedBuf cannot grow past its capacity of {}: make a larger one", self.capacity())
    }
}

// SAFETY: the rest of the block follows the bytes, and the block never moves.
unsafe impl Room for AlignedBuf {
    #[inline]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the block is ours, and `len` is within its capacity.
        unsafe { slice::from_raw_parts_mut(self.pages.start().add(self.len).cast(), self.capacity() - self.len) }
    }

    #[inline]
    unsafe fn assume_filled(&mut self, count: usize) {
        self.len += count;
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block is ours, and `len` of its bytes are initialised.
        unsafe { slice::from_raw_parts(self.pages.start(), self.len) }
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block is ours, and `len` of its bytes are initialised.
        unsafe { slice::from_raw_parts_mut(self.pages.start(), self.len) }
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
