//! A lock that may be held across an await.

use super::guard::{guard_traits, lock_traits};
use super::permits::{Held, Permits, TryLockError};
use crate::sys::owned_borrow::OwnedRefMut;
use std::cell::{RefCell, RefMut};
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
    /// Borrowed only by the holder of the permit.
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
    ///
    /// ```
    /// let refreshing = std::rc::Rc::new(ringloop::sync::Mutex::new(()));
    /// let _first = refreshing.clone().try_lock_owned().unwrap();
    /// assert!(refreshing.try_lock_owned().is_err());
    /// ```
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

    fn guard<'a>(&'a self, held: Held<'a>) -> MutexGuard<'a, T> {
        MutexGuard { value: self.value.borrow_mut(), _held: held, mutex: self }
    }
}

lock_traits!(Mutex);

/// The value of a locked [`Mutex`]. Dropping it unlocks.
#[must_use = "the mutex unlocks at once unless the guard is kept in a variable"]
pub struct MutexGuard<'a, T: ?Sized> {
    // In this order, so that the borrow has ended when the next waiter is woken.
    value: RefMut<'a, T>,
    _held: Held<'a>,
    pub(super) mutex: &'a Mutex<T>,
}

guard_traits!(MutexGuard<'_, T>, mut);

/// The value of a locked [`Mutex`], which this keeps alive. Dropping it unlocks.
///
/// ```
/// use ringloop::sync::{Mutex, OwnedMutexGuard};
///
/// struct Transaction(OwnedMutexGuard<Vec<&'static str>>);
///
/// let mut transaction = Transaction(std::rc::Rc::new(Mutex::default()).try_lock_owned().unwrap());
/// transaction.0.push("BEGIN");
/// ```
#[must_use = "the mutex unlocks at once unless the guard is kept in a variable"]
pub struct OwnedMutexGuard<T: ?Sized> {
    // In this order, so that the borrow has ended when the next waiter is woken.
    value: OwnedRefMut<Mutex<T>, T>,
    _unlock: Unlock<T>,
}

guard_traits!(OwnedMutexGuard<T>, mut);

struct Unlock<T: ?Sized>(Rc<Mutex<T>>);

impl<T: ?Sized> Drop for Unlock<T> {
    fn drop(&mut self) {
        self.0.permits.release(1);
    }
}
