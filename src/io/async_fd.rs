//! Waiting for a descriptor that this crate has no type for.

use super::Readiness;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::{fmt, io};

/// Lets tasks wait until a foreign descriptor, such as an inotify or a netlink socket, is ready.
///
/// Make the descriptor non-blocking first. Waiting is level-triggered, so there is no readiness to clear, and any
/// number of tasks may wait, each in its turn. It belongs to the loop on which it first waits.
///
/// ```
/// use std::io::{Read, Write};
///
/// let (ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
/// ours.set_nonblocking(true)?;
/// theirs.write_all(b"!")?;
/// let ours = ringloop::io::AsyncFd::new(ours);
/// assert_eq!(ringloop::run(ours.read_with(|mut socket| socket.read(&mut [0; 16])))??, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct AsyncFd<T> {
    reading: Readiness,
    writing: Readiness,
    inner: T,
}

impl<T: AsFd> AsyncFd<T> {
    /// Wraps `inner`, whose descriptor must stay the same.
    pub fn new(inner: T) -> AsyncFd<T> {
        AsyncFd::awaited_as("a descriptor to be readable", inner)
    }

    /// `what` names a wait for reading in the task dump.
    pub(crate) fn awaited_as(what: &'static str, inner: T) -> AsyncFd<T> {
        let (fd, binding) = (inner.as_fd(), Rc::default());
        let reading = Readiness::new(fd, libc::POLLIN, Rc::clone(&binding), what);
        let writing = Readiness::new(fd, libc::POLLOUT, binding, "a descriptor to be writable");
        AsyncFd { reading, writing, inner }
    }

    /// What it wraps.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Stops watching, and gives back what it wraps.
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Waits until a read would not block. It still may, if something else has read meanwhile.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn readable(&self) -> io::Result<()> {
        self.reading.ready().await
    }

    /// Waits until a write would not block. It still may, if something else has written meanwhile.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn writable(&self) -> io::Result<()> {
        self.writing.ready().await
    }

    /// Calls `read` until it gives something other than `WouldBlock` or `Interrupted`, and waits in between.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The result of `read` is returned from the poll that called it.
    pub async fn read_with<R>(&self, mut read: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.reading.call(|| read(&self.inner)).await
    }

    /// As [`read_with`](Self::read_with), for a write.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The result of `write` is returned from the poll that called it.
    pub async fn write_with<R>(&self, mut write: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.writing.call(|| write(&self.inner)).await
    }
}

impl<T: AsFd> AsFd for AsyncFd<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: AsFd> AsRawFd for AsyncFd<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: fmt::Debug> fmt::Debug for AsyncFd<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncFd").field(&self.inner).finish()
    }
}
