//! The seam through which a simulation stands in for the kernel's IP sockets. It is here, and not in the loop's hook,
//! because calls such as `local_addr` have no loop.
//!
//! 1. A simulated socket has a real descriptor, which is never bound or connected. That gives it a number, and keeps its
//!    options.
//! 2. The network knows a socket by that number, so it has to hear of the close. [`SocketFd`] tells it.
//! 3. Without the `testing` feature there is never a network, and every question for one folds away.
#![cfg_attr(not(feature = "testing"), allow(dead_code, reason = "only a simulation has a network"))]

use super::impl_as_fd;
use libc::c_int;
use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::mem::{self, ManuallyDrop};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::rc::Rc;

/// Each method stands for the system call of its name, on a socket that does not block.
pub(crate) trait Network {
    /// Takes over a new IP socket.
    fn adopt(&self, socket: BorrowedFd<'_>, family: c_int, kind: c_int);

    fn has(&self, fd: RawFd) -> bool;

    fn close(&self, fd: RawFd);

    fn bind(&self, fd: RawFd, addr: SocketAddr) -> io::Result<()>;

    fn listen(&self, fd: RawFd, backlog: u32) -> io::Result<()>;

    fn accept(&self, fd: RawFd) -> io::Result<(SocketFd, SocketAddr)>;

    /// `WouldBlock` until a connection has been made or has failed. Asking again does not start another.
    fn connect(&self, fd: RawFd, to: SocketAddr) -> io::Result<()>;

    /// `control` has control messages, in the kernel's form.
    fn send(&self, fd: RawFd, slices: &[IoSlice<'_>], to: Option<SocketAddr>, control: &[u8]) -> io::Result<usize>;

    fn recv(&self, fd: RawFd, most: usize, is_peek: bool) -> io::Result<Arrival>;

    fn shutdown_write(&self, fd: RawFd) -> io::Result<()>;

    /// The `poll(2)` events that hold now.
    fn events(&self, fd: RawFd) -> libc::c_short;

    fn local_addr(&self, fd: RawFd) -> SocketAddr;

    fn peer_addr(&self, fd: RawFd) -> io::Result<SocketAddr>;

    fn queues(&self, fd: RawFd) -> SocketQueues;

    fn set_option(&self, socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &[u8]) -> io::Result<()>;

    /// `None` leaves the answer to the real descriptor.
    fn option(&self, fd: RawFd, level: c_int, name: c_int) -> Option<c_int>;

    /// The addresses of a name.
    fn look_up(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>>;
}

/// What one receive gets.
#[derive(Default)]
pub(crate) struct Arrival {
    pub(crate) bytes: Vec<u8>,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) is_truncated: bool,
    /// Control messages, in the kernel's form.
    pub(crate) control: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct SocketQueues {
    /// The bytes that were sent, and have yet to reach the peer.
    pub(crate) untaken: usize,
    /// What is free of the send buffer.
    pub(crate) room: usize,
    /// The connections that wait to be accepted.
    pub(crate) backlog: usize,
}

thread_local! {
    /// Has no destructor, so it is cheap to reach and usable while the thread exits.
    static NETWORK: RefCell<ManuallyDrop<Option<Rc<dyn Network>>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Sets the network of this thread's IP sockets, and returns the one before.
pub(crate) fn replace(network: Option<Rc<dyn Network>>) -> Option<Rc<dyn Network>> {
    NETWORK.with_borrow_mut(|current| mem::replace(&mut **current, network))
}

#[inline(always)]
pub(crate) fn current() -> Option<Rc<dyn Network>> {
    if cfg!(feature = "testing") { NETWORK.with_borrow(|current| Option::clone(current)) } else { None }
}

/// The network, if `fd` is one of its sockets.
#[inline(always)]
pub(crate) fn of(fd: BorrowedFd<'_>) -> Option<Rc<dyn Network>> {
    current().filter(|network| network.has(fd.as_raw_fd()))
}

/// As [`of`], for a send or a connect. The network also gets those of a real socket that would leave this machine, and
/// refuses them.
#[inline(always)]
pub(crate) fn towards(fd: RawFd, to: impl FnOnce() -> Option<SocketAddr>) -> Option<Rc<dyn Network>> {
    let leaves = |to: SocketAddr| !to.ip().to_canonical().is_loopback() && !to.ip().is_unspecified();
    current().filter(|network| network.has(fd) || to().is_some_and(leaves))
}

/// Fails for a simulated socket, whose descriptor is of no use outside this thread's simulation.
#[inline]
pub(crate) fn check_is_real(fd: BorrowedFd<'_>) -> io::Result<()> {
    let why = "a simulated socket cannot leave its loop: `Simulation::real_network` gives the kernel's sockets";
    of(fd).map_or(Ok(()), |_| Err(io::Error::new(io::ErrorKind::Unsupported, why)))
}

/// A descriptor that may be a simulated socket's. Otherwise it is only an `OwnedFd`.
#[derive(Debug)]
pub(crate) struct SocketFd(OwnedFd);

impl SocketFd {
    /// A simulated socket closes, and leaves its descriptor, which is a new real socket.
    #[inline]
    pub(crate) fn into_fd(self) -> OwnedFd {
        self.leave_network();
        // SAFETY: the descriptor is ours, and its `OwnedFd` is never dropped.
        unsafe { OwnedFd::from_raw_fd(ManuallyDrop::new(self).0.as_raw_fd()) }
    }

    /// For whoever takes the descriptor away. It is a duplicate if something else has yet to let go.
    pub(crate) fn take_from(fd: Rc<SocketFd>) -> io::Result<OwnedFd> {
        check_is_real(std::os::fd::AsFd::as_fd(&fd.0))?;
        Rc::try_unwrap(fd).map(SocketFd::into_fd).or_else(|shared| shared.0.try_clone())
    }

    #[inline(always)]
    fn leave_network(&self) {
        current().inspect(|network| network.close(self.0.as_raw_fd()));
    }
}

impl From<OwnedFd> for SocketFd {
    #[inline]
    fn from(fd: OwnedFd) -> SocketFd {
        SocketFd(fd)
    }
}

impl Drop for SocketFd {
    #[inline]
    fn drop(&mut self) {
        self.leave_network();
    }
}

impl_as_fd!(SocketFd, 0);
