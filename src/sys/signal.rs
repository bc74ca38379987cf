//! The process's signal handler: it counts each signal and rings one eventfd.
//!
//! The eventfd is never read. Every listener keeps a multishot poll on it, which fires on each write, and then
//! compares the signal's count with the last one it saw.

use super::{check, eventfd};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem, ptr};

/// Linux numbers its signals from 1 to 64.
static COUNTS: [AtomicU64; 65] = [const { AtomicU64::new(0) }; 65];
static BELL: OnceLock<OwnedFd> = OnceLock::new();

extern "C" fn on_signal(signal: libc::c_int) {
    let (Some(count), Some(bell)) = (COUNTS.get(signal as usize), BELL.get()) else { return };
    count.fetch_add(1, Ordering::SeqCst);
    // SAFETY: `write` is async-signal-safe and gets eight valid bytes. `errno` is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(bell.as_raw_fd(), ptr::from_ref(&1u64).cast(), 8);
        *libc::__errno_location() = errno;
    }
}

/// Handles `signal` for the rest of the process's life. Returns its count and the descriptor to watch.
pub(crate) fn catch(signal: libc::c_int) -> io::Result<(&'static AtomicU64, BorrowedFd<'static>)> {
    // Returning from a handler for one of the faults would run the faulting instruction again.
    let refused = [0, libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
    let Some(count) = COUNTS.get(signal as usize).filter(|_| !refused.contains(&signal)) else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("signal {signal} cannot be listened for")));
    };
    let bell = match BELL.get() {
        Some(bell) => bell,
        None => {
            let fresh = eventfd()?;
            BELL.get_or_init(|| fresh)
        }
    };
    // SAFETY: all zeroes is a valid `sigaction`, and the handler does only what is async-signal-safe.
    check(unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(libc::c_int) as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(signal, &action, ptr::null_mut())
    })?;
    Ok((count, bell.as_fd()))
}
