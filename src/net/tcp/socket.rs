//! A TCP socket that is neither listening nor connected yet.

use super::{TcpListener, TcpStream};
use crate::io::Origin;
use crate::io_loop::{LoopBinding, Op};
use crate::net::address::bind_patiently;
use crate::net::options::{tcp_options, unbound_socket};
use crate::ring::ops::Connect;
use crate::sys::socket;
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
    /// Gives the socket its local address.
    ///
    /// # Errors
    ///
    /// A process that was killed holds its port for a moment. So unless that would hold up the loop's other tasks, this
    /// tries for half a second before it returns `AddrInUse`.
    pub fn bind(&self, addr: SocketAddr) -> io::Result<()> {
        bind_patiently(self.as_fd(), &addr.into())
    }

    /// A socket that is bound for listening, in one try.
    pub(crate) fn for_server(addr: SocketAddr, shares_port: bool) -> io::Result<TcpSocket> {
        let server = TcpSocket::for_addr(addr)?;
        server.set_reuseaddr(true)?;
        if shares_port {
            server.set_reuseport(true)?;
        }
        socket::bind(server.as_fd(), &addr.into()).map(|()| server)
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
        let binding = LoopBinding::default();
        let fd = Op::submit(binding.check()?, "a connection to be made", Connect { socket: self.fd, to: addr.into() })
            .await?;
        Ok(TcpStream::new(fd, Origin { binding, clients: None }))
    }
}

tcp_options!(TcpSocket);
unbound_socket!(TcpSocket, SOCK_STREAM);
