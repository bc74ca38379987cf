//! Signalling child processes, and waiting for them without reaping.

use super::check;
use std::{io, mem};

/// `pid` must be a child that has not been reaped, or the signal may hit a stranger that has its id by now.
pub(crate) fn send_signal(pid: u32, signal: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::kill(pid.cast_signed(), signal) }).map(drop)
}

/// Blocks until some child of this process has exited, and returns its id. Its status stays for its owner to take.
pub(crate) fn wait_for_any_exit() -> io::Result<u32> {
    // SAFETY: all zeroes is a valid `siginfo_t`, and a successful `waitid` has filled in the id.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        check(libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOWAIT))?;
        Ok(info.si_pid().cast_unsigned())
    }
}
