//! A Unix datagram socket.

use super::unix_socket;
use crate::io::{fds_lost, retry_while};
use crate::net::datagram::{Datagrams, datagram_methods};
use crate::sys::message::{self, Control};
use crate::sys::{socket, unix};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

/// A Unix datagram socket. Any number of tasks may send and receive on it.
///
/// A path that starts with a NUL is an abstract name, which has no file. Dropping the socket removes no file.
pub struct UnixDatagram {
    datagrams: Datagrams,
}

impl UnixDatagram {
    /// A socket with no address, which can send but cannot be answered.
    pub fn unbound() -> io::Result<UnixDatagram> {
        Ok(UnixDatagram { datagrams: Datagrams::new(socket::open(libc::AF_UNIX, libc::SOCK_DGRAM)?) })
    }

    /// Creates a socket file at `path`.
    ///
    /// # Errors
    ///
    /// As for [`UnixListener::bind`](crate::net::UnixListener::bind).
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixDatagram> {
        UnixDatagram::bind_addr(&unix::addr_of_path(path.as_ref())?)
    }

    /// As [`bind`](Self::bind), for an address.
    pub fn bind_addr(addr: &SocketAddr) -> io::Result<UnixDatagram> {
        let unbound = UnixDatagram::unbound()?;
        socket::bind(unbound.as_fd(), &addr.into()).map(|()| unbound)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (left, right) = unix::pair(libc::SOCK_DGRAM)?;
        Ok((UnixDatagram { datagrams: Datagrams::new(left) }, UnixDatagram { datagrams: Datagrams::new(right) }))
    }

    /// Makes the socket at `path` the one peer for [`send`](Self::send) and all receiving.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.connect_addr(&unix::addr_of_path(path.as_ref())?)
    }

    /// As [`connect`](Self::connect), for an address.
    pub fn connect_addr(&self, addr: &SocketAddr) -> io::Result<()> {
        socket::connect(self.as_fd(), &addr.into())
    }

    /// Sends `bytes` as one datagram to the socket at `path`, and returns their number.
    ///
    /// The kernel gives no notice of room at a socket that is not the connected peer, so while that one is full, this
    /// tries again at intervals of up to 50 ms. Sends to other sockets may overtake it meanwhile.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        self.send_to_addr(bytes, &unix::addr_of_path(path.as_ref())?).await
    }

    /// As [`send_to`](Self::send_to), for an address.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_to_addr(&self, bytes: &[u8], addr: &SocketAddr) -> io::Result<usize> {
        let to = addr.into();
        retry_while(libc::EAGAIN, async || {
            self.datagrams.bind_to_loop()?;
            self.datagrams.try_send(|fd| message::send_to(fd, bytes, Some(&to)))
        })
        .await
    }

    /// As [`send`](Self::send), with up to 253 descriptors, of which the peer gets duplicates.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_with_fds(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
        let control = Control::passing(fds)?;
        self.datagrams.send(|fd| message::send(fd, &[IoSlice::new(bytes)], None, &control)).await
    }

    /// As [`recv`](Self::recv), with the descriptors that came with the datagram, which are close-on-exec. The other
    /// receiving methods close them.
    ///
    /// # Errors
    ///
    /// `QuotaExceeded`, with the datagram discarded, if the process has no room for its descriptors.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv_with_fds(&self, buf: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let message = self.datagrams.recv(|next| next.recv_msg(buf, |_, _, _| {})).await?;
        if message.fds_lost { Err(fds_lost()) } else { Ok((message.len, message.fds)) }
    }
}

datagram_methods!(UnixDatagram, net::UnixDatagram, SocketAddr, to_unix);
unix_socket!(UnixDatagram);
