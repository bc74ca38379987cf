//! Making a value `Send` and `Sync` by checking the thread at each use.
//!
//! 1. The value is reached, and dropped, only on the thread that wrapped it.
//! 2. It lives in a box of its own. A pinned value's memory may not be reused unless its destructor has run, so
//!    skipping the destructor on another thread is sound only because the memory is leaked with it.
//! 3. Only a value that borrows nothing may be dropped later than its wrapper.

use crate::fs::File;
use crate::io::{HasReader, HasWriter, ReadStream, Reader, WriteStream, Writer, reader_methods, writer_methods};
use crate::io_loop::ThreadNumber;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, io};

/// Makes any future, stream or other value `Send + Sync + Unpin`, for interfaces that demand it, such as axum's.
///
/// Tasks never leave their loop's thread, so the demand is a formality there. The wrapper enforces that: it can be
/// moved anywhere, but used only on the thread that made it. Dropped on another thread, it sends what it holds to a
/// loop on that one, to be dropped there. Only if that thread has no open loop is the value leaked.
///
/// It is a `Future` if the value is one, and likewise for `Stream`, hyper's `Body` and the I/O traits of the features
/// that are on. Wrap a whole `async` block rather than each call in it: a wrapper costs one allocation.
///
/// Around one of this crate's streams, it has that stream's own cancel-safe methods, whatever traits are imported.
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
    thread: ThreadNumber,
    /// `None` if the value may borrow. It also makes the type invariant, so that no borrow can be put in later.
    send_home: Option<fn(SendWrapper<T>)>,
}

// SAFETY: every path to `value`, the destructor included, first checks that this is the thread that wrapped it.
unsafe impl<T> Send for SendWrapper<T> {}
// SAFETY: as for `Send`. Other threads read only the other fields, which only `&mut` can change.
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
    pub fn new(value: T) -> SendWrapper<T>
    where
        T: 'static,
    {
        SendWrapper::with(value, Some(send_home))
    }

    /// As [`new`](Self::new), for a value that borrows. That cannot outlive its wrapper, so dropped on another thread,
    /// this one leaks it.
    ///
    /// ```
    /// use ringloop::compat::SendWrapper;
    ///
    /// async fn read(path: &str) -> std::io::Result<String> {
    ///     SendWrapper::scoped(ringloop::fs::read_to_string(path)).await
    /// }
    /// ```
    pub fn scoped(value: T) -> SendWrapper<T> {
        SendWrapper::with(value, None)
    }

    fn with(value: T, send_home: Option<fn(SendWrapper<T>)>) -> SendWrapper<T> {
        SendWrapper { value: ManuallyDrop::new(Box::pin(value)), thread: ThreadNumber::assign(), send_home }
    }

    /// The value, pinned.
    #[inline]
    #[track_caller]
    pub fn as_pin_mut(&mut self) -> Pin<&mut T> {
        self.assert_at_home();
        self.value.as_mut()
    }

    /// Gives the value back.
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
    pub(super) fn is_at_home(&self) -> bool {
        self.thread.is_current()
    }

    #[cfg(feature = "hyper")]
    pub(super) fn home(&self) -> ThreadNumber {
        self.thread
    }

    /// Makes the calling thread its home.
    #[cfg(feature = "hyper")]
    pub(super) fn move_here(&mut self)
    where
        T: Send,
    {
        self.thread = ThreadNumber::assign();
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
        } else if let Some(send_home) = self.send_home {
            // SAFETY: nothing uses `value` after the destructor, and moving the box does not touch what is in it.
            let value = ManuallyDrop::new(unsafe { ManuallyDrop::take(&mut self.value) });
            send_home(SendWrapper { value, thread: self.thread, send_home: None });
        }
    }
}

/// Has the first of its thread's loops that runs or closes drop `wrapper`.
fn send_home<T: 'static>(wrapper: SendWrapper<T>) {
    /// Acts in its destructor, since a loop that closes drops a callback without calling it.
    struct Parcel<T>(Arc<Mutex<Option<SendWrapper<T>>>>);

    impl<T> Drop for Parcel<T> {
        fn drop(&mut self) {
            let _wrapper = self.0.lock().unwrap_or_else(PoisonError::into_inner).take_if(|held| held.is_at_home());
        }
    }

    let (home, shared) = (wrapper.thread, Arc::new(Mutex::new(Some(wrapper))));
    home.post_to_loops(|| {
        let parcel = Parcel(shared.clone());
        move || drop(parcel)
    });
}

/// The stream's own methods, which would otherwise lose to those of tokio's and `futures-util`'s traits.
impl<T: ReadStream + Unpin> SendWrapper<T> {
    reader_methods!(pub, SendWrapper::scoped);
}

/// As for reading.
impl<T: WriteStream + Unpin> SendWrapper<T> {
    writer_methods!(pub, SendWrapper::scoped);
}

/// Those of a file's own reads that other crates' traits would replace with ones that are not cancel safe.
impl SendWrapper<File> {
    /// As [`File::read_exact`].
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn read_exact(&self, buf: &mut [u8]) -> io::Result<()> {
        SendWrapper::scoped(File::read_exact(self, buf)).await
    }

    /// As [`File::read_line`].
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn read_line(&self, line: &mut String) -> io::Result<usize> {
        SendWrapper::scoped(File::read_line(self, line)).await
    }

    /// As [`File::read_to_string`].
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn read_to_string(&self, text: &mut String) -> io::Result<usize> {
        SendWrapper::scoped(File::read_to_string(self, text)).await
    }
}

impl<T: ReadStream + Unpin> ReadStream for SendWrapper<T> {}

impl<T: HasReader + Unpin> HasReader for SendWrapper<T> {
    fn reader(&mut self) -> &mut Reader {
        T::reader(self)
    }

    fn reader_ref(&self) -> &Reader {
        T::reader_ref(self)
    }
}

impl<T: WriteStream + Unpin> WriteStream for SendWrapper<T> {}

impl<T: HasWriter + Unpin> HasWriter for SendWrapper<T> {
    fn writer(&mut self) -> &mut Writer {
        T::writer(self)
    }

    fn writer_ref(&self) -> &Writer {
        T::writer_ref(self)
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
        SendWrapper::with(T::clone(self), self.send_home)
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
