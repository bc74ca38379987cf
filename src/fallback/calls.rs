//! The ordinary system call that each kind of entry stands for. Results are the ring's: a count, or a negated `errno`.

use super::sqe::{Sqe, pointer};
use io_uring::opcode::*;
use libc::{c_int, c_long};
use std::io;
use std::os::fd::RawFd;

/// The answer to an entry that only a real ring can carry out. It reads as `ErrorKind::Unsupported`.
pub(super) const UNSUPPORTED: i32 = -libc::ENOSYS;
/// A terminal that polls as writable has room for 256 bytes, and may turn each newline into two.
const TERMINAL_ROOM: usize = 128;

/// Turns the C convention of -1 and `errno` into the ring's.
#[inline]
pub(super) fn result_of(status: c_long) -> i32 {
    if status < 0 { -io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO) } else { status as i32 }
}

/// Makes a system call, with every argument widened to a register.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {
        $crate::fallback::calls::result_of(libc::syscall(libc::$name $(, $argument as libc::c_long)*))
    };
}
pub(super) use syscall;

/// Makes the entry's call, which may block. This is the table in which the fallback learns a new opcode.
///
/// # Safety
///
/// The entry must be in flight, so that what it names is valid, and is used by nothing else.
pub(super) unsafe fn call(sqe: &Sqe) -> i32 {
    let Sqe { fd, off, addr, len, op_flags: flags, .. } = *sqe;
    // SAFETY: each call gets the arguments that the kernel would take from this entry.
    unsafe {
        match sqe.opcode {
            _ if sqe.is_read() || sqe.is_write() => transfer(sqe, &sqe.buffers(), 0),
            OpenAt::CODE => open(sqe),
            Close::CODE => syscall!(SYS_close, fd),
            Fsync::CODE if flags == 0 => syscall!(SYS_fsync, fd),
            Fsync::CODE => syscall!(SYS_fdatasync, fd),
            SyncFileRange::CODE => result_of(libc::sync_file_range(fd, off as _, len.into(), flags).into()),
            Fallocate::CODE => syscall!(SYS_fallocate, fd, len, off, addr),
            Ftruncate::CODE => syscall!(SYS_ftruncate, fd, off),
            Fadvise::CODE => -libc::posix_fadvise(fd, off as _, len.into(), flags as c_int),
            Madvise::CODE => syscall!(SYS_madvise, addr, len, flags),
            Statx::CODE => syscall!(SYS_statx, fd, addr, flags, len, off),
            RenameAt::CODE => syscall!(SYS_renameat2, fd, addr, len as RawFd, off, flags),
            LinkAt::CODE => syscall!(SYS_linkat, fd, addr, len as RawFd, off, flags),
            SymlinkAt::CODE => syscall!(SYS_symlinkat, addr, fd, off),
            UnlinkAt::CODE => syscall!(SYS_unlinkat, fd, addr, flags),
            MkDirAt::CODE => syscall!(SYS_mkdirat, fd, addr, len),
            Socket::CODE => syscall!(SYS_socket, fd, off, len),
            Shutdown::CODE => syscall!(SYS_shutdown, fd, len),
            Connect::CODE => syscall!(SYS_connect, fd, addr, off),
            Accept::CODE => syscall!(SYS_accept4, fd, addr, off, flags),
            Splice::CODE => {
                let (mut from, mut to) = (addr, off);
                let place =
                    |offset: &mut u64| if *offset == u64::MAX { 0 } else { (&raw mut *offset).expose_provenance() };
                syscall!(SYS_splice, sqe.extra, place(&mut from), fd, place(&mut to), len, flags)
            }
            _ => UNSUPPORTED,
        }
    }
}

/// As [`call`], for a descriptor in blocking mode that waits on a peer. That wait would hold a thread, so this
/// does only what `poll(2)` says can be done at once, and otherwise gives EAGAIN.
///
/// # Safety
///
/// As for [`call`].
pub(super) unsafe fn call_if_ready(sqe: &Sqe) -> i32 {
    if !sqe.is_write() {
        // SAFETY: the caller's promise.
        return if is_ready(sqe.fd, sqe.events()) { unsafe { call(sqe) } } else { -libc::EAGAIN };
    }
    let (room, mut written) = (if is_terminal(sqe.fd) { TERMINAL_ROOM } else { libc::PIPE_BUF }, 0);
    // SAFETY: the caller's promise.
    for mut rest in unsafe { sqe.buffers() } {
        while rest.iov_len > 0 && written < 1 << 30 {
            let piece = libc::iovec { iov_len: rest.iov_len.min(room), ..rest };
            // SAFETY: the piece lies within one of the entry's buffers.
            match if is_ready(sqe.fd, sqe.events()) { unsafe { transfer(sqe, &[piece], 0) } } else { -libc::EAGAIN } {
                count @ 1.. => {
                    rest.iov_base = rest.iov_base.wrapping_byte_add(count as usize);
                    rest.iov_len -= count as usize;
                    written += count;
                }
                failure => return if written > 0 { written } else { failure },
            }
        }
    }
    written
}

/// Reads or writes, as the entry says, with more `RWF_*` flags.
///
/// # Safety
///
/// As for [`call`], and `buffers` must lie within the entry's.
pub(super) unsafe fn transfer(sqe: &Sqe, buffers: &[libc::iovec], flags: c_int) -> i32 {
    let (list, flags) = (buffers.as_ptr().expose_provenance(), sqe.op_flags | flags as u32);
    // SAFETY: the caller's promise.
    let at = |offset: u64| unsafe {
        if sqe.is_read() {
            syscall!(SYS_preadv2, sqe.fd, list, buffers.len(), offset, 0, flags)
        } else {
            syscall!(SYS_pwritev2, sqe.fd, list, buffers.len(), offset, 0, flags)
        }
    };
    // The ring ignores an offset on a pipe or terminal.
    Some(at(sqe.off)).filter(|&result| result != -libc::ESPIPE).unwrap_or_else(|| at(u64::MAX))
}

/// Never waits for a FIFO's other end, like the ring's first try.
unsafe fn open(sqe: &Sqe) -> i32 {
    let flags = sqe.op_flags as c_int;
    // SAFETY: the only pointer is the entry's path.
    let open = |flags: c_int| unsafe { syscall!(SYS_openat, sqe.fd, sqe.addr, flags, sqe.len) };
    let result = open(flags | libc::O_NONBLOCK);
    if flags & libc::O_NONBLOCK != 0 {
        return result;
    }
    if result >= 0 {
        // SAFETY: the call takes no pointers.
        unsafe { libc::fcntl(result, libc::F_SETFL, flags) };
    }
    // Another process holds a lease, and the kernel bounds the wait for that.
    if result == -libc::EAGAIN { open(flags) } else { result }
}

/// One of the `S_IF*` constants, or zero. Unlike `fstat`, this never asks a file system's server.
pub(crate) fn file_type(fd: RawFd) -> libc::mode_t {
    /// `struct statx` in 16-bit words, and the place of its mode. Not every C library declares it.
    const WORDS: usize = 128;
    const MODE: usize = 14;
    const TYPE_ONLY: u32 = 1;
    const DONT_SYNC: c_int = 0x4000;
    let mut status = [0u16; WORDS];
    let (path, into) = (c"".as_ptr().expose_provenance(), (&raw mut status).expose_provenance());
    // SAFETY: the path is a string, and `status` has the size that the kernel fills.
    unsafe { syscall!(SYS_statx, fd, path, libc::AT_EMPTY_PATH | DONT_SYNC, TYPE_ONLY, into) };
    libc::mode_t::from(status[MODE]) & libc::S_IFMT
}

/// The access mode and the flags such as `O_NONBLOCK`, or all of them if `fd` is not open.
pub(crate) fn status_flags(fd: RawFd) -> c_int {
    // SAFETY: the call takes no pointers.
    unsafe { libc::fcntl(fd, libc::F_GETFL) }
}

/// For a connect, which has no flag of its own. Other holders share the mode, but no call of theirs can wait on a socket
/// that has yet to connect.
pub(super) fn in_nonblocking_mode(fd: RawFd, call: impl FnOnce() -> i32) -> i32 {
    let flags = status_flags(fd);
    if flags & libc::O_NONBLOCK != 0 {
        return call();
    }
    // SAFETY: the call takes no pointers.
    let set = |flags: c_int| unsafe { libc::fcntl(fd, libc::F_SETFL, flags) };
    set(flags | libc::O_NONBLOCK);
    let result = call();
    set(flags);
    result
}

pub(super) fn is_terminal(fd: RawFd) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::isatty(fd) == 1 }
}

pub(super) fn is_ready(fd: RawFd, events: u32) -> bool {
    let mut watched = libc::pollfd { fd, events: events as _, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::poll(&mut watched, 1, 0) > 0 }
}

/// The length of a `Timeout` entry's wait.
///
/// # Safety
///
/// The entry must be a `Timeout` that is in flight.
pub(super) unsafe fn timeout_of(sqe: &Sqe) -> Option<std::time::Duration> {
    // SAFETY: the entry names the kernel's `timespec`, which is two 64-bit numbers.
    let [seconds, nanoseconds] = unsafe { *pointer::<[i64; 2]>(sqe.addr) };
    let seconds = u64::try_from(seconds).ok()?.min(u32::MAX.into());
    Some(std::time::Duration::new(seconds, nanoseconds.try_into().ok()?))
}

/// Makes a call on the loop's thread, and discards the SIGPIPE that it may raise.
pub(super) fn without_pipe_signal(call: impl FnOnce() -> i32) -> i32 {
    let mut result = 0;
    // Told of a short write, it looks for the signal whatever the call's result.
    _ = crate::sys::transfer::without_sigpipe(1, || {
        result = call();
        Ok(0)
    });
    result
}
