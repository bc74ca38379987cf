//! A TCP socket that is neither listening nor connected yet.

use super::{TcpListener, TcpStream};
use crate::io_loop::{LoopBinding, Op};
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
        let binding = LoopBinding::default();
        let fd = Op::start(binding.check()?, "a connection to be made", Connect { socket: self.fd, to: addr.into() })
            .await?;
        Ok(TcpStream::new(fd, binding))
    }
}

tcp_options!(TcpSocket);
unbound_socket!(TcpSocket, SOCK_STREAM);
