//! What UDP and Unix datagram sockets share: direct calls, and the waits between them.
//!
//! Here the ring only waits. A datagram goes straight between the kernel and the caller's slice, in the poll that
//! returns, which leaves an unwanted one in the kernel and gives each send its own result.

use crate::io::Readiness;
use crate::io_loop::{Handle, LoopBinding};
use crate::ring::OpKind;
use crate::sys::message::{self, Message};
use crate::sys::network::SocketFd;
use crate::sys::socket::RawAddr;
use crate::sys::transfer::Target;
use libc::c_int;
use std::borrow::Cow;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

/// None of its methods waits.
pub(super) struct DatagramSocket {
    pub(super) reading: Readiness,
    pub(super) writing: Readiness,
    pub(super) binding: Rc<LoopBinding>,
    /// Last, so that the polls have ended when it closes. A receive in the ring shares it.
    pub(super) fd: Rc<SocketFd>,
}

impl DatagramSocket {
    pub(super) fn new(fd: SocketFd) -> DatagramSocket {
        let binding = Rc::default();
        let reading = Readiness::new(fd.as_fd(), libc::POLLIN, Rc::clone(&binding), "a datagram");
        let writing = Readiness::new(fd.as_fd(), libc::POLLOUT, Rc::clone(&binding), "room to send a datagram");
        DatagramSocket { reading, writing, binding, fd: Rc::new(fd) }
    }

    /// Gives the length and what `parse` makes of the sender. A `RawAddr` is too large to be passed up cheaply.
    #[inline(always)]
    pub(super) fn recv_from<A>(
        &self,
        buf: &mut [u8],
        flags: c_int,
        parse: impl Fn(&RawAddr) -> io::Result<A>,
    ) -> io::Result<(usize, A)> {
        let (mut source, is_peek) = (RawAddr::blank(), flags & libc::MSG_PEEK != 0);
        let receive = || message::recv_from(self.as_fd(), buf, flags, &mut source);
        let len = self.direct(OpKind::Recv, receive, |&len| if is_peek { 0 } else { len })?;
        Ok((len, parse(&source)?))
    }

    /// Shows `control` the level, type and data of each control message other than descriptors.
    pub(super) fn recv_msg(&self, buf: &mut [u8], control: impl FnMut(c_int, c_int, &[u8])) -> io::Result<Message> {
        self.direct(OpKind::Recv, || message::recv(self.as_fd(), Target::Slice(buf), control), |message| message.len)
    }

    /// `call` sends, and returns how many bytes.
    #[inline]
    pub(super) fn send(&self, call: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>) -> io::Result<usize> {
        self.direct(OpKind::Send, || call(self.as_fd()), |&len| len)
    }

    #[inline(always)]
    fn direct<T>(
        &self,
        kind: OpKind,
        call: impl FnOnce() -> io::Result<T>,
        bytes_moved: impl FnOnce(&T) -> usize,
    ) -> io::Result<T> {
        // A `try_` call needs no loop and binds to none, but still counts in the current one.
        match self.binding.get().map(Cow::Borrowed).or_else(|| Handle::try_current().map(Cow::Owned)) {
            Some(handle) => handle.ring().direct_with(kind, call, bytes_moved),
            None => call(),
        }
    }
}

impl AsFd for DatagramSocket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The descriptor of a socket that has been dropped, in blocking mode. It is a duplicate while a queue still sends.
pub(super) fn into_blocking(fd: Rc<SocketFd>) -> io::Result<OwnedFd> {
    crate::sys::fd::set_nonblocking(fd.as_fd(), false)?;
    SocketFd::take_from(fd)
}
