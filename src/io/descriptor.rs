//! What a stream can be on, and the system calls that each kind takes.

use crate::sys::message::{self, Control};
use crate::sys::{fd, socket, transfer};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) enum Descriptor {
    /// A stream socket, blocking or not.
    Socket(OwnedFd),
    /// As `Socket`, but always read directly, since a receive in the ring would drop the descriptors that come along.
    Unix(OwnedFd),
    /// Non-blocking. It is read directly, so nothing leaves the pipe unless a caller is there to take it.
    Pipe(OwnedFd),
    /// An inherited pipe, socket or terminal, whose flags are not ours to change. Only the ring can keep from blocking.
    Standard(BorrowedFd<'static>),
    /// An inherited regular file. It is written directly, because the ring does not lock the position, which other
    /// handles and processes share.
    StandardFile(BorrowedFd<'static>),
}

impl Descriptor {
    #[inline]
    pub(super) fn is_socket(&self) -> bool {
        matches!(self, Descriptor::Socket(_) | Descriptor::Unix(_))
    }

    /// Gives the kernel as much as it takes at once.
    #[inline]
    pub(super) fn write_now(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match (self, slices) {
            (Descriptor::Socket(fd) | Descriptor::Unix(fd), [bytes]) => transfer::send(fd.as_fd(), bytes),
            (Descriptor::Socket(fd) | Descriptor::Unix(fd), _) => {
                message::send(fd.as_fd(), slices, None, &Control::default())
            }
            (Descriptor::Pipe(_) | Descriptor::StandardFile(_), _) => transfer::write(self.as_fd(), slices),
            (Descriptor::Standard(_), _) => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    /// Lets the reader at the other end see the end. A standard stream stays open, for the rest of the process.
    pub(super) fn half_close(&self) -> io::Result<()> {
        match self {
            Descriptor::Socket(fd) | Descriptor::Unix(fd) => socket::shutdown_write(fd.as_fd()),
            Descriptor::Pipe(pipe) => fd::close_in_place(pipe),
            Descriptor::Standard(_) | Descriptor::StandardFile(_) => Ok(()),
        }
    }

    pub(super) fn into_owned(self) -> io::Result<OwnedFd> {
        match self {
            Descriptor::Socket(fd) | Descriptor::Unix(fd) | Descriptor::Pipe(fd) => Ok(fd),
            Descriptor::Standard(fd) | Descriptor::StandardFile(fd) => fd.try_clone_to_owned(),
        }
    }
}

impl AsFd for Descriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Descriptor::Socket(fd) | Descriptor::Unix(fd) | Descriptor::Pipe(fd) => fd.as_fd(),
            Descriptor::Standard(fd) | Descriptor::StandardFile(fd) => *fd,
        }
    }
}
