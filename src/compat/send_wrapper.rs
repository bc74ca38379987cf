//! Making a value `Send` and `Sync` by checking the thread at each use.
//!
//! 1. The value is reached, and dropped, only on the thread that wrapped it.
//! 2. It lives in a box of its own. A pinned value's memory may not be reused unless its destructor has run, so
//!    skipping the destructor on another thread is sound only because the memory is leaked with it.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

thread_local! {
    /// Zero until this thread first wraps something. Unlike an address, a number is never used for a second thread.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

fn number_this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    THREAD.get()
}

/// Makes any future, stream or other value `Send + Sync + Unpin`, for interfaces that demand it, such as axum's.
///
/// Tasks never leave their loop's thread, so the demand is a formality there. The wrapper enforces that: it can be
/// moved anywhere, but used only on the thread that made it. Dropped on another thread, it leaks what it holds.
///
/// It is a `Future` if the value is one, and likewise for `Stream`, hyper's `Body` and the I/O traits of the features
/// that are on. Wrap a whole `async` block rather than each call in it: a wrapper costs one allocation.
///
/// With `AsyncReadExt` imported, `wrapper.read_exact(..)` is that trait's method, which is not cancel safe. For the
/// stream's own, write `(*wrapper).read_exact(..)`.
///
/// ```
/// use ringloop::compat::SendWrapper;
///
/// fn demands_send<F: Future + Send>(future: F) -> F {
///     future
/// }
///
/// let future = demands_send(SendWrapper::new(async { ringloop::spawn(async { 6 * 7 }).await }));
/// assert_eq!(ringloop::run(future)??, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Panics
///
/// If it is polled, cloned, dereferenced or unwrapped on another thread.
///
/// # Cancel safety
///
/// As safe as what it holds.
#[must_use = "a wrapped future does nothing unless it is awaited"]
pub struct SendWrapper<T> {
    value: ManuallyDrop<Pin<Box<T>>>,
    thread: u64,
}

// SAFETY: every path to `value`, the destructor included, first checks that this is the thread that wrapped it.
unsafe impl<T> Send for SendWrapper<T> {}
// SAFETY: as for `Send`. Other threads read only `thread`, which never changes.
unsafe impl<T> Sync for SendWrapper<T> {}

impl<T> SendWrapper<T> {
    /// Binds `value` to the calling thread.
    ///
    /// ```
    /// use ringloop::compat::SendWrapper;
    ///
    /// async fn notes() -> String {
    ///     SendWrapper::new(ringloop::fs::read_to_string("notes.txt")).await.unwrap_or_default()
    /// }
    ///
    /// let app: axum::Router = axum::Router::new().route("/", axum::routing::get(notes));
    /// ```
    pub fn new(value: T) -> SendWrapper<T> {
        SendWrapper { value: ManuallyDrop::new(Box::pin(value)), thread: number_this_thread() }
    }

    /// The value, pinned.
    ///
    /// ```
    /// use ringloop::compat::SendWrapper;
    ///
    /// # ringloop::run(async {
    /// let mut wrapper = SendWrapper::new(async { 42 });
    /// assert_eq!(wrapper.as_pin_mut().await, 42);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn as_pin_mut(&mut self) -> Pin<&mut T> {
        self.assert_at_home();
        self.value.as_mut()
    }

    /// Gives the value back.
    ///
    /// ```
    /// use ringloop::compat::SendWrapper;
    ///
    /// let wrapper = SendWrapper::new(std::rc::Rc::new(42));
    /// // It may travel, as long as it is used at home.
    /// let wrapper = std::thread::spawn(move || wrapper).join().unwrap();
    /// assert_eq!(*wrapper.into_inner(), 42);
    /// ```
    #[track_caller]
    pub fn into_inner(self) -> T
    where
        T: Unpin,
    {
        self.assert_at_home();
        let mut wrapper = ManuallyDrop::new(self);
        // SAFETY: the wrapper is never used or dropped after this, so the box is taken once.
        *Pin::into_inner(unsafe { ManuallyDrop::take(&mut wrapper.value) })
    }

    #[inline]
    fn is_at_home(&self) -> bool {
        self.thread == THREAD.get()
    }

    #[inline]
    #[track_caller]
    fn assert_at_home(&self) {
        assert!(
            self.is_at_home(),
            "a ringloop SendWrapper was used off the thread that made it: keep it in a task of its own loop, and \
             reach that loop from other threads with a `Remote`"
        );
    }
}

impl<T> Drop for SendWrapper<T> {
    fn drop(&mut self) {
        if self.is_at_home() {
            // SAFETY: this is the value's own thread, and nothing uses `value` after the destructor.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

impl<T> Deref for SendWrapper<T> {
    type Target = T;

    #[inline]
    #[track_caller]
    fn deref(&self) -> &T {
        self.assert_at_home();
        &self.value
    }
}

impl<T: Unpin> DerefMut for SendWrapper<T> {
    #[inline]
    #[track_caller]
    fn deref_mut(&mut self) -> &mut T {
        self.as_pin_mut().get_mut()
    }
}

impl<T: Clone> Clone for SendWrapper<T> {
    #[track_caller]
    fn clone(&self) -> SendWrapper<T> {
        SendWrapper::new(T::clone(self))
    }
}

impl<F: Future> Future for SendWrapper<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.get_mut().as_pin_mut().poll(cx)
    }
}

impl<T> fmt::Debug for SendWrapper<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendWrapper").field("on_its_thread", &self.is_at_home()).finish_non_exhaustive()
    }
}
