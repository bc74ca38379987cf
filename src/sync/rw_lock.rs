//! A lock for many readers or one writer: a reader holds one permit, and a writer all of them.

use super::guard::{guard_traits, lock_traits};
use super::permits::{Held, Permits, TryLockError};
use std::cell::{Ref, RefCell, RefMut};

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
    /// Borrowed only by holders of permits.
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

    fn reader<'a>(&'a self, held: Held<'a>) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard { value: self.value.borrow(), _held: held }
    }

    fn writer<'a>(&'a self, held: Held<'a>) -> RwLockWriteGuard<'a, T> {
        RwLockWriteGuard { value: self.value.borrow_mut(), held, lock: self }
    }
}

lock_traits!(RwLock);

/// The value of an [`RwLock`] that is locked for reading. Dropping it unlocks.
#[must_use = "the lock is released at once unless the guard is kept in a variable"]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    // In this order, here and below, so that the borrow has ended when the next waiter is woken.
    value: Ref<'a, T>,
    _held: Held<'a>,
}

guard_traits!(RwLockReadGuard<'_, T>);

/// The value of an [`RwLock`] that is locked for writing. Dropping it unlocks.
#[must_use = "the lock is released at once unless the guard is kept in a variable"]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    value: RefMut<'a, T>,
    held: Held<'a>,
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

guard_traits!(RwLockWriteGuard<'_, T>, mut);
