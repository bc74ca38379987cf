//! The traits that all guards have in common.

/// Makes a guard with a `value` field deref to it and print as it; with `mut`, mutably too.
macro_rules! guard_traits {
    ($guard:ty) => {
        impl<T: ?Sized> std::ops::Deref for $guard {
            type Target = T;

            fn deref(&self) -> &T {
                &self.value
            }
        }

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $guard {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: ?Sized + std::fmt::Display> std::fmt::Display for $guard {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                T::fmt(self, f)
            }
        }
    };
    ($guard:ty, mut) => {
        guard_traits!($guard);

        impl<T: ?Sized> std::ops::DerefMut for $guard {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.value
            }
        }
    };
}

/// Gives a lock with `permits` and `value` fields `Default`, `From` and `Debug`.
macro_rules! lock_traits {
    ($lock:ident) => {
        impl<T: Default> Default for $lock<T> {
            fn default() -> $lock<T> {
                $lock::new(T::default())
            }
        }

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> $lock<T> {
                $lock::new(value)
            }
        }

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut lock = f.debug_struct(stringify!($lock));
                // With a permit, as the value's `Debug` might try the lock.
                match self.permits.try_acquire(1) {
                    Some(_held) => lock.field("value", &&*self.value.borrow()),
                    None => lock.field("value", &format_args!("<locked>")),
                };
                lock.field("waiting", &self.permits.waiting()).finish()
            }
        }
    };
}

pub(super) use {guard_traits, lock_traits};
