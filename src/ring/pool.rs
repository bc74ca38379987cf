//! The receive buffers that the kernel picks from when data arrives: one group for streams, and one for datagrams.
//!
//! For streams:
//!
//! 1. A buffer is in one place at a time: on the free stack, offered to the kernel, or lent to one [`Buf`].
//! 2. Only a few are offered at once, the most recently used, so that they stay in cache. Shortages raise the number.
//! 3. At most three quarters are lent. Past that, bytes are copied out, so no holder can starve other sockets.
//! 4. After a burst, the memory of free buffers that go unused for a while returns to the system.
//!
//! For datagrams:
//!
//! 1. The group is made on first use. Each buffer has room for the largest datagram, whatever the size of the streams'
//!    buffers, and takes memory only as far as it has been filled.
//! 2. A datagram is copied out as its completion is reaped, so no socket ever holds a buffer.
//! 3. The kernel gets buffers back only once a turn, along with any cancels. That bounds what a socket reads ahead.

use super::entry::{DATAGRAM_GROUP, STREAM_GROUP};
use super::ops::datagrams::PAYLOAD_OFFSET;
use super::queues::Queues;
use crate::buf::{Buf, Lease, Mapping, PoolMemory};
use io_uring::{cqueue, types::BufRingEntry, types::Timespec};
use std::ptr::NonNull;
use std::rc::Rc;
use std::{io, slice};

/// How many buffers are offered until a shortage shows that more are needed.
const FIRST_DEPTH: usize = 32;
/// The depth is halved after this many refills in a row that used little of it.
const CALM_REFILLS: u32 = 4096;
const CACHE_LINE: usize = 64;
/// No more buffers are offered once they hold this much touched memory, as an offered one cannot be trimmed.
const MOST_OFFERED_BYTES: usize = 2 << 20;
/// The pool trims itself while more memory than this has been touched.
const RESIDENT_BYTES: usize = 3 << 20;
/// A free buffer that goes unused for one whole period is trimmed.
pub(super) static TRIM_PERIOD: Timespec = Timespec::new().nsec(250_000_000);
/// A power of two, as the kernel demands.
const DATAGRAM_BUFFERS: u16 = 128;
/// It is no multiple of the page size, which keeps the buffers from all starting in the same cache set.
const DATAGRAM_BUFFER_LEN: usize = PAYLOAD_OFFSET + 65_536;

/// The ring of entries through which the kernel is offered one group's buffers.
struct Offers {
    entries: Mapping,
    mask: u16,
    /// Where the next entry goes. The kernel sees those before it after [`publish`](Self::publish).
    tail: u16,
}

impl Offers {
    /// It has an entry for each of `count` buffers.
    fn register(queues: &mut Queues, count: usize, group: u16) -> io::Result<Offers> {
        let slots = count.next_power_of_two();
        let entries = Mapping::new(slots * size_of::<BufRingEntry>())?;
        // SAFETY: the entries are page-aligned and that many. The open ring, which keeps them, drops them after its
        // queues, and leaks both while a receive is in flight.
        unsafe { queues.register_buffers(entries.at(0).cast(), slots as u16, group) }?;
        Ok(Offers { entries, mask: (slots - 1) as u16, tail: 0 })
    }

    /// # Safety
    ///
    /// The buffer must not be on offer already. Its bytes must stay mapped and unused until a completion names it.
    #[inline]
    unsafe fn add(&mut self, id: u16, start: NonNull<u8>, len: usize) {
        // SAFETY: the index is masked into the ring. That has an entry for each buffer, so while one is not on offer,
        // the kernel is done with the entry at the tail, and it reads none past the published one.
        let entry =
            unsafe { self.entries.at(0).cast::<BufRingEntry>().add(usize::from(self.tail & self.mask)).as_mut() };
        entry.set_addr(start.as_ptr() as u64);
        entry.set_len(len as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    #[inline]
    fn publish(&self) {
        // SAFETY: the ring is registered, and every entry before the tail has been written.
        unsafe { BufRingEntry::publish_tail(self.entries.at(0).cast().as_ptr(), self.tail) };
    }
}

pub(super) struct StreamBuffers {
    offers: Offers,
    pool: Rc<PoolMemory>,
    count: usize,
    size: usize,
    stride: usize,
    /// Buffers in the ring, or named by a completion that has not been reaped.
    offered: usize,
    depth: usize,
    ran_short: bool,
    calm_refills: u32,
    /// The most that each buffer has held since it was last trimmed.
    touched: Box<[u32]>,
    touched_total: usize,
    touched_on_offer: usize,
    /// During a trim period, the lowest that the free stack has been.
    unused: Option<usize>,
}

impl StreamBuffers {
    pub(super) fn register(queues: &mut Queues, count: usize, size: usize) -> io::Result<StreamBuffers> {
        // The extra line keeps buffers from all starting in the same cache set.
        let stride = size.next_multiple_of(CACHE_LINE) + CACHE_LINE;
        let pool = PoolMemory::new(Mapping::new(count * stride)?, count as u16, queues.counters.lent_buffers.clone());
        queues.counters.buffers.set(count);
        let depth = FIRST_DEPTH.min(count);
        Ok(StreamBuffers {
            offers: Offers::register(queues, count, STREAM_GROUP)?,
            pool,
            count,
            size,
            stride,
            offered: 0,
            depth,
            ran_short: false,
            calm_refills: 0,
            touched: vec![0; count].into(),
            touched_total: 0,
            touched_on_offer: 0,
            unused: None,
        })
    }

    #[inline]
    fn start_of(&self, id: u16) -> NonNull<u8> {
        self.pool.mapping.at(usize::from(id) * self.stride)
    }

    /// For a simulation's loops, which are so short-lived that the first touch of each buffer is much of their cost.
    pub(super) fn start_shallow(&mut self) {
        self.depth = self.depth.min(4);
    }

    /// Offers free buffers to the kernel, up to the current depth.
    #[inline]
    pub(super) fn refill(&mut self) {
        if self.offered >= self.depth {
            return;
        }
        self.adapt_depth();
        let mut free = self.pool.free.borrow_mut();
        while self.offered < self.depth
            && (self.touched_on_offer < MOST_OFFERED_BYTES || self.offered < FIRST_DEPTH)
            && let Some(id) = free.pop()
        {
            // SAFETY: the buffer was free, so nothing else has it, and the pool stays mapped as long as the offers.
            unsafe { self.offers.add(id, self.start_of(id), self.size) };
            self.offered += 1;
            self.touched_on_offer += self.touched[usize::from(id)] as usize;
        }
        self.unused = self.unused.map(|unused| unused.min(free.len()));
        self.offers.publish();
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

    /// Returns true if [`end_trim_period`](Self::end_trim_period) should be called after [`TRIM_PERIOD`].
    #[inline]
    pub(super) fn begin_trim_period(&mut self) -> bool {
        if self.touched_total <= RESIDENT_BYTES || self.unused.is_some() {
            return false;
        }
        // Without touched buffers on the free stack, the timer would wake an idle loop for nothing.
        let free = self.pool.free.borrow();
        let lent_at_most = self.pool.lent() * self.size;
        let is_worthwhile = self.touched_total > self.touched_on_offer + lent_at_most + MOST_OFFERED_BYTES / 2;
        self.unused = is_worthwhile.then_some(free.len());
        is_worthwhile
    }

    /// Gives back the memory of the buffers that stayed at the bottom of the free stack throughout the period.
    pub(super) fn end_trim_period(&mut self) {
        let unused = self.unused.take().unwrap_or(0);
        for &id in &self.pool.free.borrow()[..unused] {
            let touched = std::mem::take(&mut self.touched[usize::from(id)]) as usize;
            self.touched_total -= touched;
            // SAFETY: the bytes are those of a free buffer, which neither the kernel nor any `Buf` can see.
            unsafe { self.pool.mapping.discard(usize::from(id) * self.stride, self.size, touched) };
        }
    }

    /// Notes that the kernel has let go of the buffer, after putting `len` bytes in it.
    #[inline]
    fn withdraw(&mut self, id: u16, len: usize) {
        let touched = &mut self.touched[usize::from(id)];
        self.offered -= 1;
        self.touched_on_offer -= *touched as usize;
        if len > *touched as usize {
            self.touched_total += len - *touched as usize;
            *touched = len as u32;
        }
    }

    /// Frees the buffer that a completion names, if it names one.
    fn give_back(&mut self, flags: u32) {
        if let Some(id) = cqueue::buffer_select(flags) {
            self.withdraw(id, 0);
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
        self.withdraw(id, len);
        // SAFETY: the kernel wrote `len` bytes there and has let go; the lease keeps them mapped and unchanged.
        let mut buf = unsafe { Buf::leased(self.start_of(id), len, Lease::new(&self.pool, id)) };
        if self.pool.lent() * 4 > self.count * 3 {
            buf.leave_pool();
        }
        Ok(buf)
    }
}

pub(super) struct DatagramBuffers {
    offers: Offers,
    memory: Mapping,
}

impl DatagramBuffers {
    pub(super) fn register(queues: &mut Queues) -> io::Result<DatagramBuffers> {
        let memory = Mapping::new(usize::from(DATAGRAM_BUFFERS) * DATAGRAM_BUFFER_LEN)?;
        let mut offers = Offers::register(queues, DATAGRAM_BUFFERS.into(), DATAGRAM_GROUP)?;
        for id in 0..DATAGRAM_BUFFERS {
            // SAFETY: each buffer is new, and the memory stays mapped as long as the offers.
            unsafe { offers.add(id, memory.at(usize::from(id) * DATAGRAM_BUFFER_LEN), DATAGRAM_BUFFER_LEN) };
        }
        Ok(DatagramBuffers { offers, memory })
    }

    /// Gives the kernel the buffers that have been read.
    #[inline]
    pub(super) fn refill(&self) {
        self.offers.publish();
    }

    /// Shows `read` the bytes of a receive's completion, and takes their buffer back.
    ///
    /// # Safety
    ///
    /// `result` and `flags` must come from one completion of a receive on this group, passed here only once.
    #[inline]
    pub(super) unsafe fn read(
        &mut self,
        result: io::Result<usize>,
        flags: u32,
        read: impl FnOnce(&[u8]),
    ) -> io::Result<()> {
        let Some(id) = cqueue::buffer_select(flags) else { return result.and(Err(io::ErrorKind::WouldBlock.into())) };
        let start = self.memory.at(usize::from(id) * DATAGRAM_BUFFER_LEN);
        let result = result.map(|len| {
            assert!(len <= DATAGRAM_BUFFER_LEN);
            // SAFETY: the bytes lie within the buffer, which the kernel leaves alone until it is offered again.
            read(unsafe { slice::from_raw_parts(start.as_ptr(), len) });
        });
        // SAFETY: the completion has taken the buffer off offer, and `read` is done with it.
        unsafe { self.offers.add(id, start, DATAGRAM_BUFFER_LEN) };
        result
    }
}
