//! A TCP socket that is neither listening nor connected yet.

use super::connect::connect;
use super::listener::TcpListener;
use super::stream::TcpStream;
use crate::net::lookup::bind_patiently;
use crate::net::options;
use crate::sys::{impl_as_fd, network::SocketFd, socket};
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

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
    fd: SocketFd,
    not_send: PhantomData<*const ()>,
}

impl TcpSocket {
    fn new(fd: SocketFd) -> TcpSocket {
        TcpSocket { fd, not_send: PhantomData }
    }

    /// A new IPv4 socket.
    pub fn new_v4() -> io::Result<TcpSocket> {
        socket::open(libc::AF_INET, libc::SOCK_STREAM).map(TcpSocket::new)
    }

    /// A new IPv6 socket.
    pub fn new_v6() -> io::Result<TcpSocket> {
        socket::open(libc::AF_INET6, libc::SOCK_STREAM).map(TcpSocket::new)
    }

    /// Gives the socket its local address.
    ///
    /// # Errors
    ///
    /// A process that was killed holds its port for a moment. So unless that would hold up the loop's other tasks, this
    /// tries for half a second before it returns `AddrInUse`.
    pub fn bind(&self, addr: SocketAddr) -> io::Result<()> {
        bind_patiently(self.as_fd(), &addr.into())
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
        let (fd, origin) = connect(self.fd, addr).await?;
        Ok(TcpStream::new(fd, origin))
    }

    /// The address that the socket is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::local_addr(self.as_fd())?.to_inet()
    }

    /// Lets it bind a port that closed connections still occupy.
    pub fn set_reuseaddr(&self, value: bool) -> io::Result<()> {
        options::REUSEADDR.set(self.as_fd(), value)
    }

    /// The value of `SO_REUSEADDR`.
    pub fn reuseaddr(&self) -> io::Result<bool> {
        options::REUSEADDR.get(self.as_fd())
    }

    /// Lets several sockets share a port, and the traffic to it.
    pub fn set_reuseport(&self, value: bool) -> io::Result<()> {
        options::REUSEPORT.set(self.as_fd(), value)
    }

    /// The value of `SO_REUSEPORT`.
    pub fn reuseport(&self) -> io::Result<bool> {
        options::REUSEPORT.get(self.as_fd())
    }

    /// Keeps an IPv6 socket from taking IPv4 traffic too.
    pub fn set_only_v6(&self, value: bool) -> io::Result<()> {
        options::ONLY_V6.set(self.as_fd(), value)
    }

    /// The value of `IPV6_V6ONLY`.
    pub fn only_v6(&self) -> io::Result<bool> {
        options::ONLY_V6.get(self.as_fd())
    }

    /// Sends small messages at once instead of gathering them.
    pub fn set_nodelay(&self, value: bool) -> io::Result<()> {
        options::NODELAY.set(self.as_fd(), value)
    }

    /// Whether small messages are sent at once (`TCP_NODELAY`).
    pub fn nodelay(&self) -> io::Result<bool> {
        options::NODELAY.get(self.as_fd())
    }

    /// Probes a connection that has been idle for `idle` (1 s to 9 h, in whole seconds), or never.
    pub fn set_keepalive(&self, idle: Option<Duration>) -> io::Result<()> {
        options::set_keepalive(self.as_fd(), idle)
    }

    /// The idle time after which a connection is probed, if it is.
    pub fn keepalive(&self) -> io::Result<Option<Duration>> {
        options::keepalive(self.as_fd())
    }

    /// Sets how many hops outgoing packets may make, over IPv4 and IPv6 alike.
    pub fn set_ttl(&self, hops: u32) -> io::Result<()> {
        options::set_ttl(self.as_fd(), hops)
    }

    /// How many hops outgoing packets may make.
    pub fn ttl(&self) -> io::Result<u32> {
        options::ttl(self.as_fd())
    }

    options::buffer_size_methods!(as_fd);

    /// Takes the socket's pending error (`SO_ERROR`), if it has one.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        options::take_error(self.as_fd())
    }
}

impl_as_fd!(TcpSocket, fd);

/// Adopts a socket that was made elsewhere.
impl From<OwnedFd> for TcpSocket {
    fn from(fd: OwnedFd) -> TcpSocket {
        TcpSocket::new(fd.into())
    }
}

impl From<TcpSocket> for OwnedFd {
    fn from(socket: TcpSocket) -> OwnedFd {
        socket.fd.into_fd()
    }
}
