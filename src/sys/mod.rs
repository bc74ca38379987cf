//! Thin, safe wrappers over system calls. Nothing here knows about the loop.

pub(crate) mod fd;
pub(crate) mod file;
pub(crate) mod message;
pub(crate) mod network;
pub(crate) mod process;
pub(crate) mod signal;
pub(crate) mod socket;
pub(crate) mod surplus;
pub(crate) mod transfer;
pub(crate) mod unix;
pub(crate) mod util;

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

/// An error that says the same, for a failure that is told more than once.
pub(crate) fn copy_of(error: &io::Error) -> io::Error {
    error.raw_os_error().map_or_else(|| io::Error::new(error.kind(), error.to_string()), io::Error::from_raw_os_error)
}

/// A non-blocking, close-on-exec event counter. Writing eight bytes to it wakes its pollers.
pub(crate) fn eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and the descriptor it returns is new.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?)) }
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
