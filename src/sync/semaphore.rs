//! A count of permits with a wait queue, of which the locks are made too, and the semaphore that shows it to users.

use super::wait_queue::WaitQueue;
use std::cell::Cell;
use std::error::Error;
use std::fmt;
use std::rc::Rc;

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
    fn available(&self) -> usize {
        self.free.get() - self.queue.set_aside()
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.waiting()
    }

    #[inline]
    pub(super) async fn acquire(&self, count: usize, what: &'static str) -> HeldPermits<'_> {
        self.queue.claim(count, what, || self.free.get()).await;
        self.take(count)
    }

    #[inline]
    pub(super) fn try_acquire(&self, count: usize) -> Option<HeldPermits<'_>> {
        (count <= self.queue.unclaimed(self.free.get())).then(|| self.take(count))
    }

    /// Takes permits that are known to be free.
    #[inline]
    fn take(&self, count: usize) -> HeldPermits<'_> {
        self.free.set(self.free.get() - count);
        HeldPermits { permits: self, count }
    }

    #[inline]
    pub(super) fn release(&self, count: usize) {
        self.free.set(self.free.get() + count);
        self.queue.serve(|| self.free.get());
    }
}

/// Permits that go back when dropped.
pub(super) struct HeldPermits<'a> {
    permits: &'a Permits,
    pub(super) count: usize,
}

impl HeldPermits<'_> {
    /// Returns how many there are, which the caller now answers for.
    pub(super) fn keep(self) -> usize {
        std::mem::ManuallyDrop::new(self).count
    }
}

impl Drop for HeldPermits<'_> {
    #[inline]
    fn drop(&mut self) {
        self.permits.release(self.count);
    }
}

/// Limits how many tasks do something at once.
///
/// Waiters are served strictly in order: one that wants many permits holds up later ones that want few.
///
/// ```
/// use ringloop::sync::Semaphore;
///
/// ringloop::run(async {
///     let downloads = Semaphore::new(1);
///     let permit = downloads.acquire().await;
///     assert!(downloads.try_acquire().is_err());
///     drop(permit);
///     assert_eq!(downloads.available_permits(), 1);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Semaphore {
    permits: Permits,
    /// Held or not.
    total: Cell<usize>,
}

impl Semaphore {
    /// The most permits that a semaphore can have, counting those that are held.
    pub const MAX_PERMITS: usize = usize::MAX >> 3;

    /// A semaphore with `permits` permits. With none, everyone waits for [`add_permits`](Self::add_permits).
    ///
    /// # Panics
    ///
    /// If `permits` is over [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub fn new(permits: usize) -> Semaphore {
        Semaphore { permits: Permits::new(within_limit(permits)), total: Cell::new(permits) }
    }

    /// How many permits are neither held nor set aside for a waiter that has been woken.
    pub fn available_permits(&self) -> usize {
        self.permits.available()
    }

    /// Adds `count` permits for good, and wakes the waiters that they satisfy.
    ///
    /// # Panics
    ///
    /// If that would make more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        self.total.set(within_limit(self.total.get().saturating_add(count)));
        self.permits.release(count);
    }

    /// Removes up to `count` of the available permits for good, and returns how many it removed.
    pub fn forget_permits(&self, count: usize) -> usize {
        let count = self.permits.take(count.min(self.available_permits())).keep();
        self.write_off(count);
        count
    }

    fn write_off(&self, count: usize) {
        self.total.set(self.total.get() - count);
    }

    /// Waits for a permit.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call loses its place in line, and a permit set aside for it goes to the next waiter.
    pub async fn acquire(&self) -> SemaphorePermit<'_> {
        self.acquire_many(1).await
    }

    /// Waits for `count` permits, and takes them all at once. If the semaphore has fewer in all, this call and those
    /// behind it wait for [`add_permits`](Self::add_permits).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, as [`acquire`](Self::acquire) is.
    ///
    /// # Panics
    ///
    /// If `count` is over [`MAX_PERMITS`](Self::MAX_PERMITS).
    pub async fn acquire_many(&self, count: usize) -> SemaphorePermit<'_> {
        SemaphorePermit { semaphore: self, held: self.permits.acquire(within_limit(count), "a semaphore").await }
    }

    /// Takes a permit, unless there is none or others are waiting.
    pub fn try_acquire(&self) -> Result<SemaphorePermit<'_>, TryAcquireError> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits, unless there are too few or others are waiting.
    pub fn try_acquire_many(&self, count: usize) -> Result<SemaphorePermit<'_>, TryAcquireError> {
        let held = self.permits.try_acquire(count).ok_or(TryAcquireError(()))?;
        Ok(SemaphorePermit { semaphore: self, held })
    }

    /// As [`acquire`](Self::acquire), for a permit that can be moved into a task.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, as [`acquire`](Self::acquire) is.
    pub async fn acquire_owned(self: Rc<Self>) -> OwnedSemaphorePermit {
        self.acquire_many_owned(1).await
    }

    /// As [`acquire_many`](Self::acquire_many), for permits that can be moved into a task.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, as [`acquire`](Self::acquire) is.
    pub async fn acquire_many_owned(self: Rc<Self>, count: usize) -> OwnedSemaphorePermit {
        let count = self.acquire_many(count).await.held.keep();
        OwnedSemaphorePermit { semaphore: self, count }
    }

    /// As [`try_acquire`](Self::try_acquire), for a permit that can be moved into a task.
    pub fn try_acquire_owned(self: Rc<Self>) -> Result<OwnedSemaphorePermit, TryAcquireError> {
        self.try_acquire_many_owned(1)
    }

    /// As [`try_acquire_many`](Self::try_acquire_many), for permits that can be moved into a task.
    pub fn try_acquire_many_owned(self: Rc<Self>, count: usize) -> Result<OwnedSemaphorePermit, TryAcquireError> {
        let count = self.try_acquire_many(count)?.held.keep();
        Ok(OwnedSemaphorePermit { semaphore: self, count })
    }
}

#[inline]
#[track_caller]
fn within_limit(count: usize) -> usize {
    assert!(count <= Semaphore::MAX_PERMITS, "too many permits: use no more than `Semaphore::MAX_PERMITS`");
    count
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (available, waiting) = (self.available_permits(), self.permits.waiting());
        f.debug_struct("Semaphore").field("available", &available).field("waiting", &waiting).finish()
    }
}

/// Permits of a [`Semaphore`], which go back when this is dropped.
#[must_use = "the permit goes back at once unless it is kept in a variable"]
pub struct SemaphorePermit<'a> {
    semaphore: &'a Semaphore,
    held: HeldPermits<'a>,
}

impl SemaphorePermit<'_> {
    /// How many permits this holds.
    pub fn num_permits(&self) -> usize {
        self.held.count
    }

    /// Removes these permits from the semaphore for good.
    pub fn forget(self) {
        self.semaphore.write_off(self.held.keep());
    }
}

impl fmt::Debug for SemaphorePermit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SemaphorePermit").field("permits", &self.num_permits()).finish()
    }
}

/// Permits that keep their [`Semaphore`] alive, and go back when this is dropped.
#[must_use = "the permit goes back at once unless it is kept in a variable"]
#[derive(Debug)]
pub struct OwnedSemaphorePermit {
    semaphore: Rc<Semaphore>,
    count: usize,
}

impl OwnedSemaphorePermit {
    /// How many permits this holds.
    pub fn num_permits(&self) -> usize {
        self.count
    }

    /// The semaphore that they came from.
    pub fn semaphore(&self) -> &Rc<Semaphore> {
        &self.semaphore
    }

    /// Removes these permits from the semaphore for good.
    pub fn forget(mut self) {
        self.semaphore.write_off(std::mem::take(&mut self.count));
    }
}

impl Drop for OwnedSemaphorePermit {
    fn drop(&mut self) {
        self.semaphore.permits.release(self.count);
    }
}

/// Permits could not be taken without waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TryAcquireError(());

impl fmt::Display for TryAcquireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the semaphore has too few permits, or others are waiting for them")
    }
}

impl Error for TryAcquireError {}
