//! The receive buffers that the kernel picks from when data arrives.
//!
//! 1. A buffer is in one place at a time: on the free stack, offered to the kernel, or lent to one [`Buf`].
//! 2. Only a few are offered at once, the most recently used, so that they stay in cache. Shortages raise the number.
//! 3. At most three quarters are lent. Past that, bytes are copied out, so no holder can starve other sockets.

use super::Buf;
use io_uring::{IoUring, cqueue, types::BufRingEntry};
use std::cell::{Cell, RefCell};
use std::io;
use std::ptr::{self, NonNull};
use std::rc::Rc;

pub(super) const GROUP: u16 = 0;
/// How many buffers are offered until a shortage shows that more are needed.
const FIRST_DEPTH: usize = 32;
/// The depth is halved after this many refills in a row that used little of it.
const CALM_REFILLS: u32 = 4096;
const CACHE_LINE: usize = 64;

/// Zeroed, page-aligned memory that takes no room until it is touched.
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> io::Result<Mapping> {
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
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and whoever points into it keeps this value alive.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// The buffers' memory. Leases share it, so it outlives the loop if they do.
struct Pool {
    memory: Mapping,
    free: RefCell<Vec<u16>>,
    lent: Cell<usize>,
}

/// Keeps one buffer from being offered to the kernel.
pub(super) struct Lease {
    pool: Rc<Pool>,
    id: u16,
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.pool.lent.set(self.pool.lent.get() - 1);
        self.pool.free.borrow_mut().push(self.id);
    }
}

/// The kernel's side of the pool.
pub(super) struct BufRing {
    entries: Mapping,
    pool: Rc<Pool>,
    count: usize,
    size: usize,
    stride: usize,
    tail: u16,
    /// Buffers in the ring, or named by a completion that has not been reaped.
    offered: usize,
    depth: usize,
    ran_short: bool,
    calm_refills: u32,
}

impl BufRing {
    pub(super) fn register(uring: &IoUring, count: usize, size: usize) -> io::Result<BufRing> {
        // The extra line keeps buffers from all starting in the same cache set.
        let stride = size.next_multiple_of(CACHE_LINE) + CACHE_LINE;
        let slots = count.next_power_of_two();
        let (entries, memory) = (Mapping::new(slots * size_of::<BufRingEntry>())?, Mapping::new(count * stride)?);
        let address = entries.start.as_ptr() as u64;
        // SAFETY: the entries are page-aligned and that many, and are unmapped only when no receive is in flight.
        unsafe { uring.submitter().register_buf_ring_with_flags(address, slots as u16, GROUP, 0) }?;
        let pool = Rc::new(Pool { memory, free: RefCell::new((0..count as u16).rev().collect()), lent: Cell::new(0) });
        let depth = FIRST_DEPTH.min(count);
        Ok(BufRing {
            entries,
            pool,
            count,
            size,
            stride,
            tail: 0,
            offered: 0,
            depth,
            ran_short: false,
            calm_refills: 0,
        })
    }

    /// How many buffers no `Buf` holds.
    pub(super) fn free(&self) -> usize {
        self.count - self.pool.lent.get()
    }

    #[inline]
    fn start_of(&self, id: u16) -> NonNull<u8> {
        assert!(usize::from(id) < self.count);
        // SAFETY: the mapping is `count` strides long.
        unsafe { self.pool.memory.start.add(usize::from(id) * self.stride) }
    }

    /// Offers free buffers to the kernel, up to the current depth.
    #[inline]
    pub(super) fn refill(&mut self) {
        if self.offered >= self.depth {
            return;
        }
        self.adapt_depth();
        let (entries, mask) = (self.entries.start.cast::<BufRingEntry>(), self.count.next_power_of_two() - 1);
        let mut free = self.pool.free.borrow_mut();
        while self.offered < self.depth
            && let Some(id) = free.pop()
        {
            // SAFETY: the index is masked into the ring. Fewer buffers are offered than it has entries, so the kernel
            // is done with this one, and it reads entries only during this thread's system calls.
            let entry = unsafe { entries.add(usize::from(self.tail) & mask).as_mut() };
            entry.set_addr(self.start_of(id).as_ptr() as u64);
            entry.set_len(self.size as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            self.offered += 1;
        }
        // SAFETY: the ring is registered, and every entry before the tail was written above or earlier.
        unsafe { BufRingEntry::publish_tail(entries.as_ptr(), self.tail) };
    }

    #[inline]
    fn adapt_depth(&mut self) {
        if std::mem::take(&mut self.ran_short) {
            (self.depth, self.calm_refills) = ((self.depth * 2).min(self.count), 0);
        } else if self.depth > FIRST_DEPTH {
            let used_little = self.depth - self.offered < self.depth / 4;
            self.calm_refills = if used_little { self.calm_refills + 1 } else { 0 };
            if self.calm_refills == CALM_REFILLS {
                (self.depth, self.calm_refills) = ((self.depth / 2).max(FIRST_DEPTH), 0);
            }
        }
    }

    /// Frees the buffer that a completion names, if it names one.
    pub(super) fn give_back(&mut self, flags: u32) {
        if let Some(id) = cqueue::buffer_select(flags) {
            self.offered -= 1;
            self.pool.free.borrow_mut().push(id);
        }
    }

    /// Turns a receive's completion into its bytes.
    ///
    /// # Safety
    ///
    /// `result` and `flags` must come from one completion of a receive on this group, passed here only once.
    #[inline]
    pub(super) unsafe fn take(&mut self, result: io::Result<usize>, flags: u32) -> io::Result<Buf> {
        let (&Ok(len @ 1..), Some(id)) = (&result, cqueue::buffer_select(flags)) else {
            self.give_back(flags);
            self.ran_short |= matches!(&result, Err(error) if error.raw_os_error() == Some(libc::ENOBUFS));
            return result.map(|_| Buf::new());
        };
        assert!(len <= self.size);
        self.offered -= 1;
        let lent = self.pool.lent.get() + 1;
        self.pool.lent.set(lent);
        // SAFETY: the kernel wrote `len` bytes there and has let go; the lease keeps them mapped and unchanged.
        let mut buf = unsafe { Buf::leased(self.start_of(id), len, Lease { pool: self.pool.clone(), id }) };
        if lent * 4 > self.count * 3 {
            buf.leave_pool();
        }
        Ok(buf)
    }
}
