//! What a stream is on: its descriptor, the loop that it belongs to, and the direct calls that each kind takes.

use super::policy::{Inherited, Kind, Load};
use crate::io_loop::{Handle, LoopBinding};
use crate::ring::OpKind;
use crate::sys::message::{self, Control, Passed};
use crate::sys::transfer::{self, Target};
use crate::sys::{fd, mitigations, socket};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) struct Descriptor {
    pub(super) binding: LoopBinding,
    fd: Fd,
}

enum Fd {
    Owned(Kind, OwnedFd),
    Standard(Kind, BorrowedFd<'static>),
}

/// What one direct read brought.
pub(super) struct Received {
    pub(super) len: usize,
    pub(super) passed: Option<Passed>,
}

impl Descriptor {
    /// A socket may be blocking. A pipe must not be.
    pub(crate) fn new(kind: Kind, fd: OwnedFd, binding: LoopBinding) -> Descriptor {
        Descriptor { binding, fd: Fd::Owned(kind, fd) }
    }

    /// Standard input, output or error.
    pub(super) fn standard(number: u8) -> Descriptor {
        let stream = fd::standard(number);
        let inherited = match fd::file_type(stream) {
            Ok(libc::S_IFREG | libc::S_IFBLK) => Inherited::File,
            Ok(libc::S_IFSOCK) => Inherited::Socket,
            Ok(libc::S_IFIFO) => Inherited::Pipe,
            _ => Inherited::Device,
        };
        Descriptor { binding: LoopBinding::default(), fd: Fd::Standard(Kind::Standard(inherited), stream) }
    }

    #[inline]
    pub(super) fn kind(&self) -> Kind {
        let (Fd::Owned(kind, _) | Fd::Standard(kind, _)) = self.fd;
        kind
    }

    /// The loop of a stream that has started an operation.
    #[inline]
    pub(super) fn handle(&self) -> &Handle {
        self.binding.get().expect("a stream with an operation has a loop")
    }

    /// The stream now has bytes to send, for which the loop's close waits.
    #[inline]
    pub(super) fn on_busy(&self) {
        // The blocking threads see a file's writes through by themselves.
        if self.kind() != Kind::Standard(Inherited::File) {
            self.handle().writer_became_busy();
        }
    }

    #[inline]
    pub(super) fn on_idle(&self) {
        if self.kind() != Kind::Standard(Inherited::File) {
            self.handle().writer_became_idle();
        }
    }

    /// The descriptor of a standard stream, which never closes.
    pub(super) fn inherited(&self) -> BorrowedFd<'static> {
        let Fd::Standard(_, fd) = self.fd else { unreachable!("only standard streams take this route") };
        fd
    }

    /// Takes what the kernel has, without waiting.
    #[inline]
    pub(super) fn read_now(&self, into: Target<'_>) -> io::Result<Received> {
        let len = match self.kind() {
            Kind::Unix | Kind::Packets => return self.read_with_fds(into),
            Kind::Pipe => transfer::read(self.as_fd(), into),
            _ => transfer::recv(self.as_fd(), into),
        };
        Ok(Received { len: len?, passed: None })
    }

    fn read_with_fds(&self, into: Target<'_>) -> io::Result<Received> {
        let message = message::recv(self.as_fd(), into, |_, _, _| {})?;
        if message.truncated {
            return Err(io::Error::from_raw_os_error(libc::EMSGSIZE));
        }
        let passed = Passed { fds: message.fds, lost: message.fds_lost };
        Ok(Received { len: message.len, passed: (passed.lost || !passed.fds.is_empty()).then_some(passed) })
    }

    /// Gives the kernel as much as it takes at once.
    #[inline]
    pub(super) fn write_now(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match (self.kind(), slices) {
            (Kind::Pipe, _) => transfer::write(self.as_fd(), slices),
            (_, [bytes]) => transfer::send(self.as_fd(), bytes),
            _ => message::send(self.as_fd(), slices, None, &Control::default()),
        }
    }

    /// Lets the reader at the other end see the end. A standard stream stays open, for the rest of the process.
    pub(super) fn half_close(&self) -> io::Result<()> {
        match &self.fd {
            Fd::Owned(Kind::Pipe, pipe) => fd::close_in_place(pipe),
            Fd::Owned(_, socket) => socket::shutdown_write(socket.as_fd()),
            Fd::Standard(..) => Ok(()),
        }
    }

    /// Keeps the peer from taking what it got for the whole.
    pub(super) fn reset_on_close(&self) {
        if self.kind().is_own_socket() {
            // This fails only where there is no connection to reset.
            _ = socket::reset_on_close(self.as_fd());
        }
    }

    pub(super) fn into_owned(self) -> io::Result<OwnedFd> {
        match self.fd {
            Fd::Owned(_, fd) => Ok(fd),
            Fd::Standard(_, fd) => fd.try_clone_to_owned(),
        }
    }
}

impl AsFd for Descriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.fd {
            Fd::Owned(_, fd) => fd.as_fd(),
            Fd::Standard(_, fd) => *fd,
        }
    }
}

/// What the policy needs to know of the loop.
#[inline]
pub(super) fn load_of(handle: &Handle) -> Load {
    let ring = handle.ring();
    let is_slowed = ring.is_slowed(OpKind::Send) || ring.is_slowed(OpKind::Recv);
    Load {
        jobs: handle.jobs_in_turn(),
        buffer_size: ring.buffer_size(),
        is_slowed,
        are_calls_dear: mitigations::slow_down_system_calls,
    }
}

/// An OS error's number, which is all that a stream needs to keep of it.
pub(super) fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}
