//! A count of permits and the wait queue for them: what the semaphore and the locks are made of.

use super::wait_queue::WaitQueue;
use std::cell::Cell;
use std::error::Error;
use std::fmt;

pub(super) struct Permits {
    /// Those that nobody holds, including those set aside for chosen waiters.
    free: Cell<usize>,
    queue: WaitQueue,
}

impl Permits {
    pub(super) fn new(count: usize) -> Permits {
        Permits { free: Cell::new(count), queue: WaitQueue::default() }
    }

    /// How many are neither held nor set aside.
    pub(super) fn available(&self) -> usize {
        self.free.get() - self.queue.set_aside()
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.waiting()
    }

    #[inline]
    pub(super) async fn acquire(&self, count: usize, what: &'static str) -> Held<'_> {
        self.queue.claim(count, what, || self.free.get()).await;
        self.take(count)
    }

    #[inline]
    pub(super) fn try_acquire(&self, count: usize) -> Option<Held<'_>> {
        (count <= self.queue.unclaimed(self.free.get())).then(|| self.take(count))
    }

    /// Takes permits that are known to be free.
    #[inline]
    pub(super) fn take(&self, count: usize) -> Held<'_> {
        self.free.set(self.free.get() - count);
        Held { permits: self, count }
    }

    #[inline]
    pub(super) fn release(&self, count: usize) {
        self.free.set(self.free.get() + count);
        self.queue.serve(|| self.free.get());
    }
}

/// Permits that go back when dropped.
pub(super) struct Held<'a> {
    permits: &'a Permits,
    pub(super) count: usize,
}

impl Held<'_> {
    /// Returns how many there are, which the caller now answers for.
    pub(super) fn keep(self) -> usize {
        std::mem::ManuallyDrop::new(self).count
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.permits.release(self.count);
    }
}

/// A lock could not be taken without waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TryLockError(pub(super) ());

impl fmt::Display for TryLockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the lock is held or waited for")
    }
}

impl Error for TryLockError {}
