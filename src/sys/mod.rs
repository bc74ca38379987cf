//! Thin, safe wrappers over system calls. Nothing here knows about the loop.

pub(crate) mod batch;
pub(crate) mod fd;
pub(crate) mod file;
pub(crate) mod message;
pub(crate) mod mitigations;
pub(crate) mod owned_borrow;
pub(crate) mod process;
pub(crate) mod random;
pub(crate) mod sched;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod surplus;
pub(crate) mod transfer;
pub(crate) mod unix;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// Turns the C convention of -1 and `errno` into a `Result`.
pub(crate) fn check(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

/// As [`check`], for calls that return a byte count.
pub(crate) fn check_len(count: isize) -> io::Result<usize> {
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// A non-blocking, close-on-exec event counter. Writing eight bytes to it wakes its pollers.
pub(crate) fn eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and the descriptor it returns is new.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?)) }
}

/// The position of the first `needle`, found with the C library's vector code.
#[inline]
pub(crate) fn find_byte(needle: u8, bytes: &[u8]) -> Option<usize> {
    if bytes.is_empty() {
        return None;
    }
    // SAFETY: the pointer and the length describe `bytes`.
    let found = unsafe { libc::memchr(bytes.as_ptr().cast(), needle.into(), bytes.len()) };
    (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
}

/// The position of the first `needle`, which is not empty, in linear time.
#[inline]
pub(crate) fn find_bytes(needle: &[u8], bytes: &[u8]) -> Option<usize> {
    if let &[byte] = needle {
        return find_byte(byte, bytes);
    }
    if bytes.len() < needle.len() {
        return None;
    }
    // SAFETY: the pointers and the lengths describe `bytes` and `needle`.
    let found = unsafe { libc::memmem(bytes.as_ptr().cast(), bytes.len(), needle.as_ptr().cast(), needle.len()) };
    (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
}

/// Implements `AsFd` and `AsRawFd` through a field.
macro_rules! impl_as_fd {
    ($type:ty, $field:tt) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(&self.$field)
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(&std::os::fd::AsFd::as_fd(self))
            }
        }
    };
}

pub(crate) use impl_as_fd;
