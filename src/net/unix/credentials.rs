//! Who is at the other end of a Unix socket.

use std::io;
use std::os::fd::BorrowedFd;

/// The identity that a peer had when it connected, listened or made the pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UCred {
    pid: i32,
    uid: u32,
    gid: u32,
}

impl UCred {
    pub(super) fn of_peer(socket: BorrowedFd<'_>) -> io::Result<UCred> {
        crate::sys::unix::peer_credentials(socket).map(|libc::ucred { pid, uid, gid }| UCred { pid, uid, gid })
    }

    /// The effective user id.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The effective group id.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// The process id, unless the process is outside this one's PID namespace.
    pub fn pid(&self) -> Option<i32> {
        (self.pid != 0).then_some(self.pid)
    }
}
