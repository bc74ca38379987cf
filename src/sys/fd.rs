//! Descriptors of any kind: their flags and types, pipes, and the standard streams.

use super::network::SocketFd;
use super::{check, eventfd};
use libc::c_int;
use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

/// The access mode and the flags such as `O_NONBLOCK`.
pub(crate) fn flags(fd: BorrowedFd<'_>) -> io::Result<c_int> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GETFL) })
}

/// How many descriptors the process may have open.
pub(crate) fn most_open() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`, or fails and writes nothing.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur.try_into().unwrap_or(usize::MAX)
}

pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> bool {
    flags(fd).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>, enabled: bool) -> io::Result<()> {
    let flags = flags(fd)? & !libc::O_NONBLOCK | if enabled { libc::O_NONBLOCK } else { 0 };
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_SETFL, flags) }).map(drop)
}

/// One of the `S_IF*` constants.
pub(crate) fn file_type(fd: BorrowedFd<'_>) -> io::Result<libc::mode_t> {
    // SAFETY: all zeroes is a valid `stat`, and the pointer is to it.
    unsafe {
        let mut stat: libc::stat = mem::zeroed();
        check(libc::fstat(fd.as_raw_fd(), &mut stat))?;
        Ok(stat.st_mode & libc::S_IFMT)
    }
}

/// Whether a read would find bytes, the end or an error now.
pub(crate) fn is_readable(fd: BorrowedFd<'_>) -> bool {
    let mut poll = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to the one entry.
    unsafe { libc::poll(&mut poll, 1, 0) > 0 }
}

/// How many bytes a pipe, socket or terminal has for a read.
pub(crate) fn unread_len(fd: BorrowedFd<'_>) -> Option<usize> {
    let mut len: c_int = 0;
    // SAFETY: the request writes one `int`.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONREAD, &mut len) }).ok().and(len.try_into().ok())
}

/// Opens the same end of a pipe again, non-blocking, with flags of its own.
pub(crate) fn reopen(pipe: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    use std::os::unix::fs::OpenOptionsExt;
    let mode = flags(pipe)? & libc::O_ACCMODE;
    let mut options = std::fs::File::options();
    options.read(mode != libc::O_WRONLY).write(mode != libc::O_RDONLY).custom_flags(libc::O_NONBLOCK);
    options.open(format!("/proc/thread-self/fd/{}", pipe.as_raw_fd())).map(OwnedFd::from)
}

/// Standard input, output or error.
pub(crate) fn standard(number: u8) -> BorrowedFd<'static> {
    assert!(number <= 2);
    // SAFETY: as std assumes, these three stay open for the life of the process.
    unsafe { BorrowedFd::borrow_raw(number.into()) }
}

/// The reading and the writing end of a non-blocking pipe.
pub(crate) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let mut fds = [0; 2];
    // SAFETY: the array has room for the two descriptors, which are new.
    unsafe {
        check(libc::pipe2(fds.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK))?;
        Ok((OwnedFd::from_raw_fd(fds[0]), OwnedFd::from_raw_fd(fds[1])))
    }
}

pub(crate) fn set_pipe_size(pipe: BorrowedFd<'_>, bytes: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, bytes) }).map(drop)
}

pub(crate) fn make_fifo(path: &CStr, mode: u32) -> io::Result<()> {
    // SAFETY: the pointer is to a string with a NUL at its end.
    check(unsafe { libc::mkfifo(path.as_ptr(), mode) }).map(drop)
}

/// Closes what `fd` refers to, but keeps its number taken, by an inert placeholder.
pub(crate) fn close_in_place(fd: &SocketFd) -> io::Result<()> {
    let placeholder = eventfd()?;
    // SAFETY: the call takes no pointers, and `fd` stays an open descriptor that its owner alone holds.
    check(unsafe { libc::dup3(placeholder.as_raw_fd(), fd.as_raw_fd(), libc::O_CLOEXEC) }).map(drop)
}
