//! Accepting and making connections.

use super::Operation;
use crate::ring::entry::OpKind;
use crate::sys::network::SocketFd;
use crate::sys::socket::{self, RawAddr};
use io_uring::{cqueue, opcode, squeue, types::Fd};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::rc::Rc;

pub(crate) struct Accept {
    listener: Rc<SocketFd>,
    peer: RawAddr,
}

pub(crate) struct NewConnection {
    pub(crate) fd: SocketFd,
    pub(crate) peer: RawAddr,
    /// The kernel says that more connections are waiting (Linux 6.10).
    pub(crate) more: bool,
}

impl Accept {
    pub(crate) fn new(listener: Rc<SocketFd>) -> Accept {
        Accept { listener, peer: RawAddr::blank() }
    }
}

// SAFETY: the entry names only `listener` and the fields of `peer`, whose length is that of its storage.
unsafe impl Operation for Accept {
    type Output = io::Result<NewConnection>;
    const KIND: OpKind = OpKind::Accept;

    fn waits_on_peer(&self) -> bool {
        true
    }

    fn entry(&mut self) -> squeue::Entry {
        let listener = Fd(self.listener.as_raw_fd());
        opcode::Accept::new(listener, self.peer.as_mut_ptr(), &raw mut self.peer.len).flags(socket::FLAGS).build()
    }

    fn retry_when(&self) -> Option<(RawFd, libc::c_short)> {
        Some((self.listener.as_raw_fd(), libc::POLLIN))
    }

    unsafe fn complete(self, result: io::Result<usize>, flags: u32) -> Self::Output {
        // SAFETY: a successful accept's result is a new descriptor that nothing else owns.
        let fd = unsafe { OwnedFd::from_raw_fd(result? as RawFd) }.into();
        Ok(NewConnection { fd, peer: self.peer, more: cqueue::sock_nonempty(flags) })
    }
}

/// Connects `socket` and gives it back.
pub(crate) struct Connect {
    pub(crate) socket: SocketFd,
    pub(crate) to: RawAddr,
}

// SAFETY: the entry names only `socket` and the storage of `to`; the kernel refuses a length beyond that.
unsafe impl Operation for Connect {
    type Output = io::Result<SocketFd>;
    const KIND: OpKind = OpKind::Connect;

    fn waits_on_peer(&self) -> bool {
        true
    }

    fn entry(&mut self) -> squeue::Entry {
        opcode::Connect::new(Fd(self.socket.as_raw_fd()), self.to.as_ptr(), self.to.len).build()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(|_| self.socket)
    }
}
