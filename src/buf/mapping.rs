//! Memory that is mapped rather than allocated, and the receive buffers in it, which a [`Lease`] can keep past their loop.

use std::cell::RefCell;
use std::io;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Zeroed, page-aligned memory that takes no room until it is touched.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Mapping> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses an unused range.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is ours, and the advice, which keeps untouched buffers free of cost, changes no byte.
        unsafe { libc::madvise(start, len, libc::MADV_NOHUGEPAGE) };
        Ok(Mapping { start: NonNull::new(start.cast()).expect("mmap does not choose address zero"), len })
    }

    /// The address of the byte at `offset`.
    #[inline]
    pub(crate) fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.len);
        // SAFETY: the offset is within the mapping.
        unsafe { self.start.add(offset) }
    }

    /// Gives back the whole pages among `len` bytes at `offset`, unless the first `touched` of them reach into none.
    ///
    /// # Safety
    ///
    /// The bytes must lie within the mapping, and nothing may be using them.
    pub(crate) unsafe fn discard(&self, offset: usize, len: usize, touched: usize) {
        // SAFETY: the call takes no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize };
        let skipped = offset.next_multiple_of(page) - offset;
        let len = len.saturating_sub(skipped) / page * page;
        if touched > skipped && len > 0 {
            // SAFETY: the caller's promise.
            unsafe { libc::madvise(self.at(offset + skipped).as_ptr().cast(), len, libc::MADV_DONTNEED) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and whoever points into it keeps this value alive.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// The memory of a pool of receive buffers, which have numbers.
pub(crate) struct PoolMemory {
    pub(crate) mapping: Mapping,
    /// The buffers that neither the kernel nor a lease has. The last was used most recently.
    pub(crate) free: RefCell<Vec<u16>>,
    /// Other threads only read it.
    lent: Arc<AtomicUsize>,
}

impl PoolMemory {
    pub(crate) fn new(mapping: Mapping, count: u16, lent: Arc<AtomicUsize>) -> Rc<PoolMemory> {
        Rc::new(PoolMemory { mapping, free: RefCell::new((0..count).rev().collect()), lent })
    }

    /// How many leases there are.
    #[inline]
    pub(crate) fn lent(&self) -> usize {
        self.lent.load(Relaxed)
    }
}

/// Keeps one buffer mapped, and from being offered to the kernel.
pub(crate) struct Lease {
    pool: Rc<PoolMemory>,
    id: u16,
}

impl Lease {
    /// The buffer becomes free when the lease is dropped.
    #[inline]
    pub(crate) fn new(pool: &Rc<PoolMemory>, id: u16) -> Lease {
        pool.lent.store(pool.lent() + 1, Relaxed);
        Lease { pool: pool.clone(), id }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.pool.lent.store(self.pool.lent() - 1, Relaxed);
        self.pool.free.borrow_mut().push(self.id);
    }
}
