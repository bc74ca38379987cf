//! A TCP socket that is neither listening nor connected yet.

use super::options::tcp_options;
use super::{TcpListener, TcpStream};
use crate::io_loop::{Home, Op};
use crate::ring::ops::Connect;
use crate::sys::impl_as_fd;
use crate::sys::socket::{self, option, set_option};
use libc::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

/// A TCP socket on which to set options before it listens or connects.
///
/// ```
/// use ringloop::net::TcpSocket;
///
/// let socket = TcpSocket::new_v4()?;
/// socket.set_reuseport(true)?;
/// socket.bind("127.0.0.1:0".parse().unwrap())?;
/// let listener = socket.listen(128)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct TcpSocket {
    fd: OwnedFd,
    not_send: std::marker::PhantomData<*const ()>,
}

impl TcpSocket {
    /// A new IPv4 socket.
    pub fn new_v4() -> io::Result<TcpSocket> {
        socket::open(libc::AF_INET, libc::SOCK_STREAM).map(TcpSocket::from)
    }

    /// A new IPv6 socket.
    pub fn new_v6() -> io::Result<TcpSocket> {
        socket::open(libc::AF_INET6, libc::SOCK_STREAM).map(TcpSocket::from)
    }

    pub(crate) fn for_addr(addr: SocketAddr) -> io::Result<TcpSocket> {
        if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
    }

    /// Sets `SO_REUSEADDR`, which lets a server bind a port that its closed connections still occupy.
    pub fn set_reuseaddr(&self, enabled: bool) -> io::Result<()> {
        set_option(self.as_fd(), libc::SOL_SOCKET, libc::SO_REUSEADDR, c_int::from(enabled))
    }

    /// Whether `SO_REUSEADDR` is set.
    pub fn reuseaddr(&self) -> io::Result<bool> {
        Ok(option(self.as_fd(), libc::SOL_SOCKET, libc::SO_REUSEADDR)? != 0)
    }

    /// Sets `SO_REUSEPORT`, which lets several listeners share a port and its connections.
    pub fn set_reuseport(&self, enabled: bool) -> io::Result<()> {
        set_option(self.as_fd(), libc::SOL_SOCKET, libc::SO_REUSEPORT, c_int::from(enabled))
    }

    /// Whether `SO_REUSEPORT` is set.
    pub fn reuseport(&self) -> io::Result<bool> {
        Ok(option(self.as_fd(), libc::SOL_SOCKET, libc::SO_REUSEPORT)? != 0)
    }

    /// Sets `IPV6_V6ONLY`, which keeps an IPv6 socket from taking IPv4 connections too.
    pub fn set_only_v6(&self, enabled: bool) -> io::Result<()> {
        set_option(self.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_V6ONLY, c_int::from(enabled))
    }

    /// Whether `IPV6_V6ONLY` is set.
    pub fn only_v6(&self) -> io::Result<bool> {
        Ok(option(self.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_V6ONLY)? != 0)
    }

    /// Gives the socket its local address.
    pub fn bind(&self, addr: SocketAddr) -> io::Result<()> {
        socket::bind(self.as_fd(), &addr.into())
    }

    /// Starts to listen, with room for `backlog` connections, or `net.core.somaxconn` if that is less.
    pub fn listen(self, backlog: u32) -> io::Result<TcpListener> {
        socket::listen(self.as_fd(), backlog)?;
        Ok(TcpListener::new(self.fd))
    }

    /// Connects to `addr`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes the socket, whether or not it has connected by then.
    pub async fn connect(self, addr: SocketAddr) -> io::Result<TcpStream> {
        let home = Home::default();
        let fd =
            Op::start(home.check()?, "a connection to be made", Connect { socket: self.fd, to: addr.into() }).await?;
        Ok(TcpStream::new(fd, home))
    }
}

tcp_options!(TcpSocket);
impl_as_fd!(TcpSocket, fd);

/// Adopts a TCP socket that was made elsewhere.
impl From<OwnedFd> for TcpSocket {
    fn from(fd: OwnedFd) -> TcpSocket {
        TcpSocket { fd, not_send: std::marker::PhantomData }
    }
}

impl From<TcpSocket> for OwnedFd {
    fn from(socket: TcpSocket) -> OwnedFd {
        socket.fd
    }
}
