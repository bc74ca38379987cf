//! A UDP socket that has no address yet.

use super::receive::ReadAheadMode;
use super::socket::UdpSocket;
use crate::net::lookup::bind_patiently;
use crate::net::options;
use crate::sys::{network::SocketFd, socket};
use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// A UDP socket on which to set options before it is bound, as [`TcpSocket`](crate::net::TcpSocket) is for TCP.
///
/// ```
/// let socket = ringloop::net::UnboundUdpSocket::new_v4()?;
/// socket.set_reuseport(true)?; // Each core binds a socket of its own.
/// let socket = socket.bind(([127, 0, 0, 1], 0).into())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct UnboundUdpSocket {
    fd: SocketFd,
    /// It was adopted, or its descriptor has been taken, so something else may come to read it.
    may_be_shared: Cell<bool>,
    not_send: PhantomData<*const ()>,
}

impl UnboundUdpSocket {
    /// A new IPv4 socket.
    pub fn new_v4() -> io::Result<UnboundUdpSocket> {
        UnboundUdpSocket::open(libc::AF_INET)
    }

    /// A new IPv6 socket.
    pub fn new_v6() -> io::Result<UnboundUdpSocket> {
        UnboundUdpSocket::open(libc::AF_INET6)
    }

    /// Gives the socket its local address.
    pub fn bind(self, addr: SocketAddr) -> io::Result<UdpSocket> {
        bind_patiently(self.fd(), &addr.into())?;
        Ok(UdpSocket::new(
            self.fd,
            if self.may_be_shared.get() { ReadAheadMode::Off } else { ReadAheadMode::ByDefault },
        ))
    }

    /// The address that the socket is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::local_addr(self.fd())?.to_inet()
    }

    /// Lets it bind a port that other sockets with this option have bound.
    pub fn set_reuseaddr(&self, value: bool) -> io::Result<()> {
        options::REUSEADDR.set(self.fd(), value)
    }

    /// The value of `SO_REUSEADDR`.
    pub fn reuseaddr(&self) -> io::Result<bool> {
        options::REUSEADDR.get(self.fd())
    }

    /// Lets several sockets share a port, and the traffic to it.
    pub fn set_reuseport(&self, value: bool) -> io::Result<()> {
        options::REUSEPORT.set(self.fd(), value)
    }

    /// The value of `SO_REUSEPORT`.
    pub fn reuseport(&self) -> io::Result<bool> {
        options::REUSEPORT.get(self.fd())
    }

    /// Keeps an IPv6 socket from taking IPv4 traffic too.
    pub fn set_only_v6(&self, value: bool) -> io::Result<()> {
        options::ONLY_V6.set(self.fd(), value)
    }

    /// The value of `IPV6_V6ONLY`.
    pub fn only_v6(&self) -> io::Result<bool> {
        options::ONLY_V6.get(self.fd())
    }

    /// Sets how many hops outgoing packets may make, over IPv4 and IPv6 alike.
    pub fn set_ttl(&self, hops: u32) -> io::Result<()> {
        options::set_ttl(self.fd(), hops)
    }

    /// How many hops outgoing packets may make.
    pub fn ttl(&self) -> io::Result<u32> {
        options::ttl(self.fd())
    }

    options::buffer_size_methods!(fd);

    /// Takes the socket's pending error (`SO_ERROR`), if it has one.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        options::take_error(self.fd())
    }

    fn open(family: libc::c_int) -> io::Result<UnboundUdpSocket> {
        let fd = socket::open(family, libc::SOCK_DGRAM)?;
        Ok(UnboundUdpSocket { fd, may_be_shared: false.into(), not_send: PhantomData })
    }

    /// For this type's own calls, which unlike `as_fd` let the bound socket read ahead.
    fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The bound socket then does not [read ahead](UdpSocket::set_read_ahead) unless it is told to.
impl AsFd for UnboundUdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.may_be_shared.set(true);
        self.fd()
    }
}

/// As for [`AsFd`].
impl AsRawFd for UnboundUdpSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// Adopts a socket that was made elsewhere.
impl From<OwnedFd> for UnboundUdpSocket {
    fn from(fd: OwnedFd) -> UnboundUdpSocket {
        UnboundUdpSocket { fd: fd.into(), may_be_shared: true.into(), not_send: PhantomData }
    }
}

impl From<UnboundUdpSocket> for OwnedFd {
    fn from(socket: UnboundUdpSocket) -> OwnedFd {
        socket.fd.into_fd()
    }
}
