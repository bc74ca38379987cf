//! Ending a worker's call with a signal, as the kernel does to its own workers. Nothing else ends a wait on a descriptor
//! in blocking mode, and that mode is shared with the descriptor's other holders.
//!
//! The signal is a real-time one that the program neither handles, ignores nor blocks. It gets a handler only when a
//! call first has to be interrupted, which most processes never need.

use super::calls::syscall;
use libc::c_int;
use std::{mem, ptr};

/// A worker thread, and the signal that it can take.
#[derive(Clone, Copy)]
pub(super) struct Interrupter {
    thread: libc::pid_t,
    signal: c_int,
}

extern "C" fn only_interrupt(_: c_int) {}

fn our_handler() -> libc::sighandler_t {
    only_interrupt as extern "C" fn(c_int) as libc::sighandler_t
}

fn is_unused(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid action, and with no new one the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && [libc::SIG_DFL, our_handler()].contains(&action.sa_sigaction)
    }
}

/// Call it on the loop's thread: a program that waits for a signal, as with a signalfd, has blocked it there.
pub(super) fn unused_signal() -> Option<c_int> {
    // SAFETY: all zeroes is a valid set, and with no new mask the call only fills that in.
    unsafe {
        let mut blocked: libc::sigset_t = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        (libc::SIGRTMIN()..=libc::SIGRTMAX())
            .rfind(|&signal| libc::sigismember(&blocked, signal) == 0 && is_unused(signal))
    }
}

impl Interrupter {
    pub(super) fn of_this_thread(signal: c_int) -> Interrupter {
        // SAFETY: the call takes no pointers.
        Interrupter { thread: unsafe { syscall!(SYS_gettid) }, signal }
    }

    /// Makes `call` with the signal unblocked. One that came late for an earlier call is taken before this one begins.
    pub(super) fn allow<T>(self, call: impl FnOnce() -> T) -> T {
        // SAFETY: all zeroes is the empty set, and the old mask is not asked for.
        let mask = |how| unsafe {
            let mut set: libc::sigset_t = mem::zeroed();
            libc::sigaddset(&mut set, self.signal);
            libc::pthread_sigmask(how, &set, ptr::null_mut());
        };
        mask(libc::SIG_UNBLOCK);
        let result = call();
        mask(libc::SIG_BLOCK);
        result
    }

    /// The thread must be alive. This misses a call that has yet to begin its wait, so repeat it.
    pub(super) fn interrupt(self) {
        if !is_unused(self.signal) {
            return;
        }
        // SAFETY: all zeroes is a valid action, whose flags lack `SA_RESTART`, and the handler does nothing.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = our_handler();
            if libc::sigaction(self.signal, &action, ptr::null_mut()) == 0 {
                syscall!(SYS_tgkill, libc::getpid(), self.thread, self.signal);
            }
        }
    }
}
