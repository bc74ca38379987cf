//! Locks that may be held across an await, and the condition variable that goes with the mutex.
//!
//! A lock is a count of permits around a `RefCell`, which only the holders of permits borrow. A mutex has one permit.
//! Of a read-write lock's, a reader holds one and a writer all.

use super::semaphore::{HeldPermits, Permits};
use super::wait_queue::{self, UNLIMITED, WaitGuard, WaitQueue};
use crate::sys::util::OwnedRefMut;
use std::cell::{Ref, RefCell, RefMut};
use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

/// Gives one task at a time a value, in the order in which they asked.
///
/// It is for keeping a value across an `.await`; between awaits no other task runs, and a `RefCell` will do. A panic
/// releases the lock and does not poison it. A task that locks it twice waits for ever.
///
/// ```
/// use ringloop::sync::Mutex;
/// use std::rc::Rc;
///
/// ringloop::run(async {
///     let log = Rc::new(Mutex::new(Vec::new()));
///     let mut guard = log.lock().await;
///     let shared = log.clone();
///     let task = ringloop::spawn(async move { shared.lock().await.push("second") });
///     ringloop::task::yield_now().await;
///     guard.push("first");
///     drop(guard);
///     task.await.unwrap();
///     assert_eq!(*log.lock().await, ["first", "second"]);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Mutex<T: ?Sized> {
    permits: Permits,
    value: RefCell<T>,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Mutex<T> {
        Mutex { permits: Permits::new(1), value: RefCell::new(value) }
    }

    /// Takes the value out.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call loses its place in line, and if its turn had come, the next waiter gets the lock.
    pub async fn lock(&self) -> MutexGuard<'_, T> {
        self.guard(self.permits.acquire(1, "a mutex").await)
    }

    /// Takes the lock, unless it is held or others are waiting.
    pub fn try_lock(&self) -> Result<MutexGuard<'_, T>, TryLockError> {
        self.permits.try_acquire(1).map(|held| self.guard(held)).ok_or(TryLockError(()))
    }

    /// As [`lock`](Self::lock), for a guard that can be moved into a task.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, as [`lock`](Self::lock) is.
    ///
    /// ```
    /// ringloop::run(async {
    ///     let log = std::rc::Rc::new(ringloop::sync::Mutex::new(Vec::new()));
    ///     let mut guard = log.clone().lock_owned().await;
    ///     ringloop::spawn(async move { guard.push("first") });
    ///     assert_eq!(*log.lock().await, ["first"]);
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn lock_owned(self: Rc<Self>) -> OwnedMutexGuard<T> {
        self.permits.acquire(1, "a mutex").await.keep();
        self.owned_guard()
    }

    /// As [`try_lock`](Self::try_lock), for a guard that can be moved into a task.
    pub fn try_lock_owned(self: Rc<Self>) -> Result<OwnedMutexGuard<T>, TryLockError> {
        self.permits.try_acquire(1).ok_or(TryLockError(()))?.keep();
        Ok(self.owned_guard())
    }

    fn owned_guard(self: Rc<Self>) -> OwnedMutexGuard<T> {
        OwnedMutexGuard { value: OwnedRefMut::new(self.clone(), |mutex| &mutex.value), _unlock: Unlock(self) }
    }

    /// The value, which needs no locking when nobody else can reach the mutex.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    fn guard<'a>(&'a self, held: HeldPermits<'a>) -> MutexGuard<'a, T> {
        MutexGuard { value: self.value.borrow_mut(), _held: held, mutex: self }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Mutex<T> {
        Mutex::new(T::default())
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Mutex<T> {
        Mutex::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        debug_lock(f.debug_struct("Mutex"), &self.permits, &self.value)
    }
}

/// The value of a locked [`Mutex`]. Dropping it unlocks.
#[must_use = "the mutex unlocks at once unless the guard is kept in a variable"]
pub struct MutexGuard<'a, T: ?Sized> {
    // In this order, so that the borrow has ended when the next waiter is woken.
    value: RefMut<'a, T>,
    _held: HeldPermits<'a>,
    mutex: &'a Mutex<T>,
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// The value of a locked [`Mutex`], which this keeps alive. Dropping it unlocks.
#[must_use = "the mutex unlocks at once unless the guard is kept in a variable"]
pub struct OwnedMutexGuard<T: ?Sized> {
    // In this order, so that the borrow has ended when the next waiter is woken.
    value: OwnedRefMut<Mutex<T>, T>,
    _unlock: Unlock<T>,
}

impl<T: ?Sized> Deref for OwnedMutexGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for OwnedMutexGuard<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for OwnedMutexGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for OwnedMutexGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

struct Unlock<T: ?Sized>(Rc<Mutex<T>>);

impl<T: ?Sized> Drop for Unlock<T> {
    fn drop(&mut self) {
        self.0.permits.release(1);
    }
}

/// Lets a task release a [`Mutex`] until another says that its value has changed.
///
/// A notification for which nobody waits is not kept.
///
/// ```
/// use ringloop::sync::{Condvar, Mutex};
/// use std::rc::Rc;
///
/// ringloop::run(async {
///     let state = Rc::new((Mutex::new(0), Condvar::new()));
///     let shared = state.clone();
///     ringloop::spawn(async move {
///         *shared.0.lock().await = 42;
///         shared.1.notify_one();
///     });
///     let answer = state.1.wait_while(state.0.lock().await, |answer| *answer == 0).await;
///     assert_eq!(*answer, 42);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
pub struct Condvar {
    queue: WaitQueue,
}

impl Condvar {
    /// A condition variable for which nobody waits.
    pub fn new() -> Condvar {
        Condvar::default()
    }

    /// Unlocks, waits for a notification, and locks again. Another task may have changed the value in between, so
    /// check it again, or use [`wait_while`](Self::wait_while).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call leaves the mutex unlocked, and a [`notify_one`](Self::notify_one) that had chosen
    /// it goes to the next waiter, even if the call was already waiting for the mutex.
    pub async fn wait<'a, T: ?Sized>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        let mutex = guard.mutex;
        let mut guard = Some(guard);
        let mut wait = WaitGuard::new(&self.queue, |notifications| {
            if notifications > 0 {
                self.notify_one();
            }
        });
        poll_fn(|cx| {
            let notified = wait.poll_woken(cx, "a condition variable");
            // Only now that it is in line, so that it cannot miss the next holder's notification.
            guard = None;
            notified
        })
        .await;
        let guard = mutex.lock().await;
        self.queue.leave(&mut wait.slot);
        guard
    }

    /// Calls [`wait`](Self::wait) for as long as `condition` is true, which may be not at all.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, as [`wait`](Self::wait) is.
    pub async fn wait_while<'a, T: ?Sized>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while condition(&mut guard) {
            guard = self.wait(guard).await;
        }
        guard
    }

    /// Wakes the task that has waited longest, if there is one.
    pub fn notify_one(&self) {
        if let Some(waker) = self.queue.choose(UNLIMITED) {
            wait_queue::wake(waker);
        }
    }

    /// Wakes all who wait, in order.
    pub fn notify_all(&self) {
        self.queue.release_all();
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").field("waiting", &self.queue.waiting()).finish()
    }
}

/// A read-write lock's permits.
const ALL: usize = usize::MAX >> 3;

/// Gives a value to any number of readers or to one writer, in the order in which they asked.
///
/// A waiting writer holds up later readers, so neither side starves; a task that already reads must therefore not
/// wait to read again. A panic releases the lock and does not poison it.
///
/// ```
/// ringloop::run(async {
///     let lock = ringloop::sync::RwLock::new(1);
///     *lock.write().await += 1;
///     let reader = lock.read().await;
///     assert_eq!(*reader, *lock.try_read().unwrap());
///     assert!(lock.try_write().is_err());
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct RwLock<T: ?Sized> {
    permits: Permits,
    value: RefCell<T>,
}

impl<T> RwLock<T> {
    /// An unlocked lock.
    pub fn new(value: T) -> RwLock<T> {
        RwLock { permits: Permits::new(ALL), value: RefCell::new(value) }
    }

    /// Takes the value out.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until no writer holds the lock or is ahead in line.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call loses its place in line, and holds up nobody.
    pub async fn read(&self) -> RwLockReadGuard<'_, T> {
        self.reader(self.permits.acquire(1, "a read lock").await)
    }

    /// Waits until nobody holds the lock or is ahead in line.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call loses its place in line, and the readers that it held up go on.
    pub async fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.writer(self.permits.acquire(ALL, "a write lock").await)
    }

    /// Takes the lock for reading, unless a writer holds it or is waiting.
    pub fn try_read(&self) -> Result<RwLockReadGuard<'_, T>, TryLockError> {
        self.permits.try_acquire(1).map(|held| self.reader(held)).ok_or(TryLockError(()))
    }

    /// Takes the lock for writing, unless anyone holds it or is waiting.
    pub fn try_write(&self) -> Result<RwLockWriteGuard<'_, T>, TryLockError> {
        self.permits.try_acquire(ALL).map(|held| self.writer(held)).ok_or(TryLockError(()))
    }

    /// The value, which needs no locking when nobody else can reach the lock.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    fn reader<'a>(&'a self, held: HeldPermits<'a>) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard { value: self.value.borrow(), _held: held }
    }

    fn writer<'a>(&'a self, held: HeldPermits<'a>) -> RwLockWriteGuard<'a, T> {
        RwLockWriteGuard { value: self.value.borrow_mut(), held, lock: self }
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> RwLock<T> {
        RwLock::new(T::default())
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> RwLock<T> {
        RwLock::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        debug_lock(f.debug_struct("RwLock"), &self.permits, &self.value)
    }
}

/// The value of an [`RwLock`] that is locked for reading. Dropping it unlocks.
#[must_use = "the lock is released at once unless the guard is kept in a variable"]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    // In this order, here and below, so that the borrow has ended when the next waiter is woken.
    value: Ref<'a, T>,
    _held: HeldPermits<'a>,
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLockReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for RwLockReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// The value of an [`RwLock`] that is locked for writing. Dropping it unlocks.
#[must_use = "the lock is released at once unless the guard is kept in a variable"]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    value: RefMut<'a, T>,
    held: HeldPermits<'a>,
    lock: &'a RwLock<T>,
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Goes from writing to reading, with no other writer in between.
    pub fn downgrade(self) -> RwLockReadGuard<'a, T> {
        let RwLockWriteGuard { value, mut held, lock } = self;
        drop(value);
        held.count = 1;
        lock.permits.release(ALL - 1);
        lock.reader(held)
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLockWriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for RwLockWriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// A lock could not be taken without waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TryLockError(());

impl fmt::Display for TryLockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the lock is held or waited for")
    }
}

impl Error for TryLockError {}

fn debug_lock<T: ?Sized + fmt::Debug>(
    mut lock: fmt::DebugStruct,
    permits: &Permits,
    value: &RefCell<T>,
) -> fmt::Result {
    // With a permit, as the value's `Debug` might try the lock.
    match permits.try_acquire(1) {
        Some(_held) => lock.field("value", &&*value.borrow()),
        None => lock.field("value", &format_args!("<locked>")),
    };
    lock.field("waiting", &permits.waiting()).finish()
}
