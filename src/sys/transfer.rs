//! Moving bytes with calls that cannot block.

use super::memory::Room;
use super::{check, check_len};
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{mem, ptr};

/// Where a read puts its bytes.
pub(crate) enum Target<'a> {
    Slice(&'a mut [u8]),
    /// After the vector's contents: at most this many bytes, within its capacity.
    Spare(&'a mut Vec<u8>, usize),
    /// As `Spare`, for any kind of room.
    Room(&'a mut dyn Room, usize),
}

impl Target<'_> {
    /// Lends the room to `read`, which returns a count or -1.
    ///
    /// # Safety
    ///
    /// A count that `read` returns must be of bytes that it has written at the start of the room.
    #[inline]
    pub(super) unsafe fn fill(self, read: impl FnOnce(libc::iovec) -> isize) -> io::Result<usize> {
        match self {
            Target::Slice(into) => {
                check_len(read(libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() }))
            }
            // SAFETY: the caller's promise.
            Target::Spare(into, most) => unsafe { append(into, most, read) },
            // SAFETY: the caller's promise.
            Target::Room(into, most) => unsafe { append(into, most, read) },
        }
    }
}

/// # Safety
///
/// As for [`Target::fill`].
#[inline]
unsafe fn append(
    into: &mut (impl Room + ?Sized),
    most: usize,
    read: impl FnOnce(libc::iovec) -> isize,
) -> io::Result<usize> {
    let spare = into.spare();
    let count = check_len(read(libc::iovec { iov_base: spare.as_mut_ptr().cast(), iov_len: spare.len().min(most) }))?;
    // SAFETY: the caller's promise.
    unsafe { into.assume_filled(count) };
    Ok(count)
}

#[inline]
pub(crate) fn recv(socket: BorrowedFd<'_>, into: Target<'_>) -> io::Result<usize> {
    // SAFETY: the kernel writes within the room, and returns how much.
    unsafe { into.fill(|room| libc::recv(socket.as_raw_fd(), room.iov_base, room.iov_len, libc::MSG_DONTWAIT)) }
}

#[inline]
pub(crate) fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and the length describe `bytes`.
    check_len(unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) })
}

/// The descriptor must be non-blocking.
pub(crate) fn read(fd: BorrowedFd<'_>, into: Target<'_>) -> io::Result<usize> {
    // SAFETY: the kernel writes within the room, and returns how much.
    unsafe { into.fill(|room| libc::read(fd.as_raw_fd(), room.iov_base, room.iov_len)) }
}

/// The descriptor must be non-blocking, or a file.
pub(crate) fn write(fd: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let slices = &slices[..slices.len().min(libc::UIO_MAXIOV as usize)];
    without_sigpipe(slices.iter().map(|slice| slice.len()).sum(), || {
        // SAFETY: an `IoSlice` has the layout of an `iovec`, and the count is theirs.
        check_len(unsafe { libc::writev(fd.as_raw_fd(), slices.as_ptr().cast(), slices.len() as _) })
    })
}

/// Reads what the page cache has, or fails with `WouldBlock`. Not for an `O_DIRECT` file, on which it would block.
#[inline]
pub(crate) fn read_cached(file: BorrowedFd<'_>, into: Target<'_>, offset: u64) -> io::Result<usize> {
    let offset = i64::try_from(offset).map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))?;
    // SAFETY: the kernel writes within the room, and returns how much. The raw call, as musl may lack the wrapper.
    unsafe {
        into.fill(|room| {
            libc::syscall(
                libc::SYS_preadv2,
                file.as_raw_fd(),
                &raw const room,
                1usize,
                offset,
                0usize,
                libc::RWF_NOWAIT,
            ) as isize
        })
    }
}

/// Moves up to `len` bytes between a pipe and a non-blocking socket.
pub(crate) fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, len: usize) -> io::Result<usize> {
    let (from, to, none) = (from.as_raw_fd(), to.as_raw_fd(), ptr::null_mut());
    // SAFETY: the only pointers are null.
    check_len(unsafe { libc::splice(from, none, to, none, len, libc::SPLICE_F_NONBLOCK) })
}

/// Sends part of a file on a non-blocking socket. Blocks unless that part is in the page cache.
pub(crate) fn send_file(file: BorrowedFd<'_>, socket: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<usize> {
    let mut offset = offset.cast_signed();
    without_sigpipe(len, || {
        // SAFETY: the only pointer is to `offset`.
        check_len(unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut offset, len) })
    })
}

/// Runs a write of `len` bytes that has no flag against SIGPIPE, and discards that signal if the write raises it.
pub(crate) fn without_sigpipe(len: usize, write: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
    // SAFETY: all zeroes is the empty set, and every pointer is to one of the two sets.
    let (pipe, was_blocked) = unsafe {
        let (mut pipe, mut before): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        (pipe, libc::sigismember(&before, libc::SIGPIPE) == 1)
    };
    let result = write();
    // A write can raise the signal after it has moved some of its bytes.
    let may_have_raised =
        result.as_ref().map_or_else(|error| error.kind() == io::ErrorKind::BrokenPipe, |&count| count < len);
    // SAFETY: the pointers are to the set and the time, or null where that is allowed.
    unsafe {
        if may_have_raised {
            _ = check(libc::sigtimedwait(&pipe, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 }));
        }
        if !was_blocked {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &pipe, ptr::null_mut());
        }
    }
    result
}
