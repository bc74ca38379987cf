//! Moving bytes with calls that cannot block.

use super::network::{self, Arrival, Network};
use super::{check, check_len};
use crate::buf::Room;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, mem::MaybeUninit, ptr};

/// Where a read puts its bytes.
pub(crate) enum Target<'a> {
    Slice(&'a mut [u8]),
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    Uninit(&'a mut [MaybeUninit<u8>]),
    /// After the vector's contents: at most this many bytes, within its capacity.
    Spare(&'a mut Vec<u8>, usize),
    /// As `Spare`, for any kind of room.
    Room(&'a mut dyn Room, usize),
}

impl Target<'_> {
    /// The most bytes that it takes.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        match self {
            Target::Slice(into) => into.len(),
            Target::Uninit(into) => into.len(),
            Target::Spare(_, most) | Target::Room(_, most) => *most,
        }
    }

    /// The first `len` bytes of the room.
    #[inline]
    pub(crate) fn first(&mut self, len: usize) -> Target<'_> {
        match self {
            Target::Slice(into) => Target::Slice(&mut into[..len]),
            Target::Uninit(into) => Target::Uninit(&mut into[..len]),
            Target::Spare(into, _) => Target::Spare(into, len),
            Target::Room(into, _) => Target::Room(*into, len),
        }
    }

    /// Receives from a simulated socket.
    #[cold]
    pub(super) fn fill_from(self, network: &dyn Network, fd: BorrowedFd<'_>, is_peek: bool) -> io::Result<Arrival> {
        let mut result = Ok(Arrival::default());
        let receive = |room: libc::iovec| {
            result = network.recv(fd.as_raw_fd(), room.iov_len, is_peek);
            let bytes = result.as_ref().map_or(&[][..], |arrival| &arrival.bytes);
            assert!(bytes.len() <= room.iov_len);
            // SAFETY: the room is that large, and is no part of `bytes`.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), room.iov_base.cast(), bytes.len()) };
            bytes.len().cast_signed()
        };
        // SAFETY: `receive` has written as many bytes as it returns.
        unsafe { self.fill(receive) }.and(result)
    }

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
            Target::Uninit(into) => {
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
    if let Some(network) = network::of(socket) {
        return into.fill_from(&*network, socket, false).map(|arrival| arrival.bytes.len());
    }
    // SAFETY: the kernel writes within the room, and returns how much.
    unsafe { into.fill(|room| libc::recv(socket.as_raw_fd(), room.iov_base, room.iov_len, libc::MSG_DONTWAIT)) }
}

#[inline]
pub(crate) fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    if let Some(network) = network::of(socket) {
        return network.send(socket.as_raw_fd(), &[IoSlice::new(bytes)], None, &[]);
    }
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and the length describe `bytes`.
    check_len(unsafe { libc::send(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) })
}

/// The descriptor must be non-blocking.
pub(crate) fn read(fd: BorrowedFd<'_>, into: Target<'_>) -> io::Result<usize> {
    // SAFETY: the kernel writes within the room, and returns how much.
    unsafe { into.fill(|room| libc::read(fd.as_raw_fd(), room.iov_base, room.iov_len)) }
}

/// Writes to a non-blocking pipe, and raises no SIGPIPE.
pub(crate) fn write(pipe: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    /// Linux 6.18.
    const RWF_NOSIGNAL: libc::c_int = 0x100;
    static HAS_FLAG: AtomicBool = AtomicBool::new(true);
    let (fd, slices) = (pipe.as_raw_fd(), &slices[..slices.len().min(libc::UIO_MAXIOV as usize)]);
    let write = |flags: libc::c_int| {
        // SAFETY: an `IoSlice` has the layout of an `iovec`, and the count is theirs. musl may lack the wrapper.
        let count =
            unsafe { libc::syscall(libc::SYS_pwritev2, fd, slices.as_ptr(), slices.len(), -1i64, 0usize, flags) };
        check_len(count as isize)
    };
    if HAS_FLAG.load(Relaxed) {
        match write(RWF_NOSIGNAL) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => HAS_FLAG.store(false, Relaxed),
            result => return result,
        }
    }
    without_sigpipe(slices.iter().map(|slice| slice.len()).sum(), || write(0))
}

/// Writes at the file's position, which the kernel locks meanwhile. It blocks.
pub(crate) fn write_file(file: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    // SAFETY: the pointer and the length describe `bytes`.
    check_len(unsafe { libc::write(file.as_raw_fd(), bytes.as_ptr().cast(), bytes.len()) })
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

/// Moves up to `len` bytes between a pipe and a non-blocking socket. A simulated socket is never ready for that.
pub(crate) fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, len: usize) -> io::Result<usize> {
    if network::of(from).or_else(|| network::of(to)).is_some() {
        return Err(io::ErrorKind::WouldBlock.into());
    }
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
    // SAFETY: all zeroes is a valid action, and with no new one the call only fills that in.
    let is_ignored = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    // Rust programs ignore it from the start, and asking takes one system call where masking takes two.
    if is_ignored {
        return write();
    }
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
