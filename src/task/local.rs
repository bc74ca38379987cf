//! Values that belong to one future, and are visible wherever it calls.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::{error, fmt, thread};

/// Declares task-local keys, each a [`LocalKey`](crate::task::LocalKey).
///
/// ```
/// ringloop::task_local! {
///     static REQUEST: u32;
/// }
///
/// let seen = ringloop::run(REQUEST.scope(7, async { REQUEST.get() }))?;
/// assert_eq!(seen, 7);
/// # Ok::<(), std::io::Error>(())
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::task::LocalKey<$type> = {
            ::std::thread_local! {
                static SLOT: ::core::cell::RefCell<::core::option::Option<::std::rc::Rc<$type>>> =
                    const { ::core::cell::RefCell::new(None) };
            }
            $crate::task::LocalKey::__new(&SLOT)
        };
    )*};
}

type LocalSlot<T> = thread::LocalKey<RefCell<Option<Rc<T>>>>;

/// A key, declared with [`task_local!`], whose value each future sets for itself. A task does not inherit the value
/// of the one that spawned it.
///
/// ```
/// # ringloop::run(async {
/// ringloop::task_local!(static REQUEST: u32);
///
/// fn log(message: &str) {
///     println!("request {}: {message}", REQUEST.get());
/// }
///
/// ringloop::join!(REQUEST.scope(1, async { log("started") }), REQUEST.scope(2, async { log("started") }));
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
pub struct LocalKey<T: 'static> {
    slot: &'static LocalSlot<T>,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(slot: &'static LocalSlot<T>) -> LocalKey<T> {
        LocalKey { slot }
    }

    /// Gives the key `value` while `future` is being polled or dropped. Scopes may nest.
    ///
    /// # Cancel safety
    ///
    /// As safe as `future`.
    pub fn scope<F: IntoFuture>(&'static self, value: T, future: F) -> TaskLocalFuture<T, F::IntoFuture> {
        TaskLocalFuture { key: self, value: Rc::new(value), future: Some(Box::pin(future.into_future())) }
    }

    /// Gives the key `value` while `f` runs.
    pub fn sync_scope<R>(&'static self, value: T, f: impl FnOnce() -> R) -> R {
        let _scope = self.enter(Rc::new(value));
        f()
    }

    /// Calls `f` with the value.
    ///
    /// # Panics
    ///
    /// Outside a [`scope`](Self::scope) of this key.
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        match self.try_with(f) {
            Ok(result) => result,
            Err(error) => panic!("{error}"),
        }
    }

    /// Calls `f` with the value, or fails outside a [`scope`](Self::scope) of this key.
    pub fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        let value = self.slot.try_with(|slot| slot.borrow().clone()).ok().flatten();
        value.map(|value| f(&value)).ok_or(AccessError(()))
    }

    /// A clone of the value.
    ///
    /// ```
    /// use ringloop::spawn;
    ///
    /// # ringloop::run(async {
    /// ringloop::task_local!(static REQUEST: u32);
    ///
    /// // Passes the value on to a new task.
    /// let parent = async { spawn(REQUEST.scope(REQUEST.get(), async { REQUEST.get() })).await };
    /// assert_eq!(REQUEST.scope(7, parent).await?, 7);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a [`scope`](Self::scope) of this key.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Clone,
    {
        self.with(T::clone)
    }

    fn enter(&self, value: Rc<T>) -> EnteredScope<T> {
        EnteredScope { slot: self.slot, outer: self.slot.try_with(|slot| slot.replace(Some(value))).ok().flatten() }
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

/// Puts the outer value back, after a panic too.
struct EnteredScope<T: 'static> {
    slot: &'static LocalSlot<T>,
    outer: Option<Rc<T>>,
}

impl<T> Drop for EnteredScope<T> {
    fn drop(&mut self) {
        _ = self.slot.try_with(|slot| slot.replace(self.outer.take()));
    }
}

/// The future of [`LocalKey::scope`].
#[must_use = "a scope does nothing unless it is awaited"]
pub struct TaskLocalFuture<T: 'static, F> {
    key: &'static LocalKey<T>,
    value: Rc<T>,
    /// `None` only while it is being dropped.
    future: Option<Pin<Box<F>>>,
}

impl<T, F: Future> Future for TaskLocalFuture<T, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let _scope = self.key.enter(self.value.clone());
        self.future.as_mut().map_or(Poll::Pending, |future| future.as_mut().poll(cx))
    }
}

impl<T, F> Drop for TaskLocalFuture<T, F> {
    fn drop(&mut self) {
        let _scope = self.key.enter(self.value.clone());
        self.future = None;
    }
}

impl<T: fmt::Debug, F> fmt::Debug for TaskLocalFuture<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskLocalFuture").field("value", &self.value).finish_non_exhaustive()
    }
}

/// A task-local key was read outside its scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessError(());

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this task-local key has no value here: run the future inside the key's `scope`")
    }
}

impl error::Error for AccessError {}
