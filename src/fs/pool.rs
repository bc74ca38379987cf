//! [`BufferPool`], and how a transfer finds out that its memory is registered.
//!
//! 1. A block knows only its way back to the pool. Whether it is registered is a matter between its address and the
//!    loop that uses it, so on any other loop it is ordinary memory.
//! 2. A registration lasts until its pool has been dropped and the last transfer that names it has ended.

use crate::buf::{AlignedBuf, FreeBlock, PAGE, PoolBlocks};
use crate::io_loop::Handle;
use crate::ring::MOST_PER_SLOT;
use crate::ring::ops::MemorySlot;
use crate::sync::{Mutex, mpsc};
use crate::sys::process::physical_memory;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, io};

/// A fixed number of blocks that are registered with the loop's ring, so that the kernel need not pin their pages for
/// each `O_DIRECT` transfer.
///
/// A block is an [`AlignedBuf`], and goes back to the pool when it is dropped, on any thread. A [`File`](super::File)'s
/// reads and writes of one owned buffer notice by themselves that it is registered. Where it is not, such as on another
/// loop, they work all the same. A block may outlive its pool and its loop, and then keeps all of the pool's memory.
///
/// ```
/// use ringloop::fs::{BufferPool, File};
///
/// # async fn example(file: &File) -> std::io::Result<()> {
/// let pool = BufferPool::new(64, 4096)?;
/// let (result, page) = file.read_owned_at(pool.take().await, 8192).await;
/// println!("{} bytes: {:?}", result?, &page[..]);
/// # Ok(()) }
/// ```
pub struct BufferPool {
    /// Its lock is the line of those who wait.
    free: Mutex<mpsc::UnboundedReceiver<FreeBlock>>,
    /// The loop, and where each of its registrations for this pool starts.
    registered: Option<(Handle, Vec<usize>)>,
    count: usize,
    len: usize,
}

impl BufferPool {
    /// Makes `count` blocks of `len` bytes, and registers them with the current loop if it can.
    ///
    /// Each takes whole pages. Registering touches all of them in one step, so make a large pool before you serve.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if either number is zero or `len` is over 1 GiB, and `OutOfMemory` if the blocks do not fit in
    /// the machine's memory.
    pub fn new(count: usize, len: usize) -> io::Result<BufferPool> {
        if count == 0 || !(1..=MOST_PER_SLOT).contains(&len) {
            let why = format!("a pool needs at least one block, of 1 byte to 1 GiB, and not {count} of {len} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let (stride, (sender, free)) = (len.next_multiple_of(PAGE), mpsc::unbounded_channel());
        // The allocator may promise more than there is, but registering takes it all at once.
        let fits = count.checked_mul(stride).is_some_and(|total| total as u64 <= physical_memory());
        let Some(blocks) = fits.then(|| PoolBlocks::new(count, len, move |block| _ = sender.send(block))).flatten()
        else {
            let why = format!("there is not enough memory for a pool of {count} blocks of {len} bytes");
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, why));
        };
        let registered =
            Handle::try_current().and_then(|handle| register(&handle, &blocks, stride).map(|starts| (handle, starts)));
        Ok(BufferPool { free: Mutex::new(free), registered, count, len })
    }

    /// Waits until a block is free, and returns it as `len` zeroes. Waiters are served in order.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has taken no block, and its turn passes to the next waiter.
    pub async fn take(&self) -> AlignedBuf {
        AlignedBuf::from_pool(self.free.lock().await.recv().await.expect("every block keeps the sender"))
    }

    /// A block, if one is free and nobody waits for it.
    pub fn try_take(&self) -> Option<AlignedBuf> {
        self.free.try_lock().ok()?.try_recv().ok().map(AlignedBuf::from_pool)
    }

    /// Whether the blocks are registered. They are not on the fallback or in a simulation, if the pool was made outside
    /// a loop or that has closed, or if `ulimit -l` allows too little locked memory.
    pub fn is_registered(&self) -> bool {
        self.registered.as_ref().is_some_and(|(handle, _)| !handle.ring().is_closed())
    }
}

impl Drop for BufferPool {
    fn drop(&mut self) {
        let Some((handle, starts)) = &self.registered else { return };
        let registry = handle.local(Registry::default);
        starts.iter().for_each(|start| drop(registry.0.borrow_mut().remove(start)));
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPool")
            .field("count", &self.count)
            .field("len", &self.len)
            .field("is_registered", &self.is_registered())
            .finish_non_exhaustive()
    }
}

/// One loop's registrations, by their first address.
#[derive(Default)]
struct Registry(RefCell<BTreeMap<usize, Rc<Registration>>>);

/// Keeps a slot of the ring filled.
struct Registration {
    handle: Handle,
    slot: u16,
    addresses: Range<usize>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.handle.ring().unregister(self.slot);
    }
}

/// Registers all of `blocks` or none, with as many whole ones in each slot as fit. Returns where the slots start.
fn register(handle: &Handle, blocks: &Arc<PoolBlocks>, stride: usize) -> Option<Vec<usize>> {
    let (all, per_slot) = (blocks.addresses(), MOST_PER_SLOT / stride * stride);
    let fill_slot = |start: usize| {
        let addresses = start..all.end.min(start + per_slot);
        let slot = handle.ring().register(blocks, addresses.clone())?;
        Some((start, Rc::new(Registration { handle: handle.clone(), slot, addresses })))
    };
    let made: BTreeMap<_, _> = all.clone().step_by(per_slot).map(fill_slot).collect::<Option<_>>()?;
    let starts = made.keys().copied().collect();
    handle.local(Registry::default).0.borrow_mut().extend(made);
    Some(starts)
}

/// The slot of this loop's ring that `memory` lies in, if there is one.
#[inline]
pub(super) fn registered_slot<T>(handle: &Handle, memory: &[T]) -> Option<MemorySlot> {
    let (registry, Range { start, end }) = (handle.local(Registry::default), memory.as_ptr_range());
    let registrations = registry.0.borrow();
    let (_, found) = registrations.range(..=start.addr()).next_back()?;
    (start < end && end.addr() <= found.addresses.end)
        .then(|| MemorySlot { number: found.slot, _registration: found.clone() })
}
