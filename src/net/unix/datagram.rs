//! A Unix datagram socket. Every transfer is a direct call, so a datagram's descriptors stay in the kernel with it.

use crate::io::{fds_lost, retry_while};
use crate::io_loop::budget;
use crate::net::datagram::{DatagramSocket, into_blocking};
use crate::net::lookup::bind_patiently;
use crate::net::options;
use crate::sys::message::{self, Control};
use crate::sys::socket::{self, RawAddr};
use crate::sys::{impl_as_fd, unix};
use std::fmt;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::task::{Context, Poll, ready};

/// A Unix datagram socket. Any number of tasks may send and receive on it.
///
/// A path that starts with a NUL is an abstract name, which has no file. Dropping the socket removes no file.
///
/// ```
/// # ringloop::run(async {
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("log.sock");
/// let server = ringloop::net::UnixDatagram::bind(&path)?;
/// ringloop::net::UnixDatagram::unbound()?.send_to(b"started", &path).await?;
/// assert_eq!(server.recv(&mut [0; 1024]).await?, 7);
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UnixDatagram {
    socket: DatagramSocket,
}

impl UnixDatagram {
    /// A socket with no address, which can send but cannot be answered.
    pub fn unbound() -> io::Result<UnixDatagram> {
        socket::open(libc::AF_UNIX, libc::SOCK_DGRAM).map(|fd| fd.into_fd().into())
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
        bind_patiently(unbound.as_fd(), &addr.into()).map(|()| unbound)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (left, right) = unix::pair(libc::SOCK_DGRAM)?;
        Ok((left.into(), right.into()))
    }

    /// Makes the socket at `path` the one peer for [`send`](Self::send) and all receiving.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.connect_addr(&unix::addr_of_path(path.as_ref())?)
    }

    /// As [`connect`](Self::connect), for an address.
    pub fn connect_addr(&self, addr: &SocketAddr) -> io::Result<()> {
        socket::connect(self.as_fd(), &addr.into())
    }

    /// Waits for a datagram, copies it to `buf`, and returns its length and its sender. What does not fit
    /// in `buf` is discarded. Waiting tasks are served in order.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A datagram that arrives for a dropped call goes to the next one.
    pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.socket.reading.call(|| self.socket.recv_from(buf, 0, RawAddr::to_unix)).await
    }

    /// As [`recv_from`](Self::recv_from), without the sender.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(self.socket.reading.call(|| self.socket.recv_from(buf, 0, |_| Ok(()))).await?.0)
    }

    /// As [`recv`](Self::recv), with the descriptors that came with the datagram, which are close-on-exec. The other
    /// receiving methods close them.
    ///
    /// ```
    /// # ringloop::run(async {
    /// use std::os::fd::AsFd;
    ///
    /// let (ours, theirs) = ringloop::net::UnixDatagram::pair()?;
    /// let log = std::fs::File::open("/dev/null")?;
    /// theirs.send_with_fds(b"log", &[log.as_fd()]).await?;
    /// let (len, fds) = ours.recv_with_fds(&mut [0; 16]).await?;
    /// assert_eq!((len, fds.len()), (3, 1));
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `QuotaExceeded`, with the datagram discarded, if the process has no room for its descriptors.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv_with_fds(&self, buf: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let message = self.socket.reading.call(|| self.socket.recv_msg(buf, |_, _, _| {})).await?;
        if message.fds_lost { Err(fds_lost()) } else { Ok((message.len, message.fds)) }
    }

    /// As [`recv_from`](Self::recv_from), but leaves the datagram for the next call.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.socket.reading.call(|| self.socket.recv_from(buf, libc::MSG_PEEK, RawAddr::to_unix)).await
    }

    /// As [`recv_from`](Self::recv_from), but fails with `WouldBlock` instead of waiting.
    pub fn try_recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.socket.reading.tried(self.socket.recv_from(buf, 0, RawAddr::to_unix))
    }

    /// As [`recv_from`](Self::recv_from), for one hand-written future at a time.
    pub fn poll_recv_from(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<(usize, SocketAddr)>> {
        ready!(budget::poll_spend(cx));
        let reading = &self.socket.reading;
        reading.poll_beside_line(cx, || reading.poll_call(|| self.socket.recv_from(buf, 0, RawAddr::to_unix)))
    }

    /// Waits until there is a datagram or an error to receive, unless something else takes it first.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn readable(&self) -> io::Result<()> {
        self.socket.reading.ready().await
    }

    /// Sends `bytes` as one datagram to the connected peer, and returns their number.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.writing.call(|| self.socket.send(|fd| message::send_to(fd, bytes, None))).await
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
            self.socket.binding.check()?;
            self.socket.writing.tried(self.socket.send(|fd| message::send_to(fd, bytes, Some(&to))))
        })
        .await
    }

    /// As [`send`](Self::send), with up to 253 descriptors, of which the peer gets duplicates.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_with_fds(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
        let (slices, control) = ([IoSlice::new(bytes)], Control::passing(fds)?);
        self.socket.writing.call(|| self.socket.send(|fd| message::send(fd, &slices, None, &control))).await
    }

    /// As [`send`](Self::send), but fails with `WouldBlock` instead of waiting.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.writing.tried(self.socket.send(|fd| message::send_to(fd, bytes, None)))
    }

    /// Waits until the kernel calls the socket writable. That takes three quarters of the send buffer, which is more room
    /// than one datagram needs. So try to send first, and wait only after `WouldBlock`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn writable(&self) -> io::Result<()> {
        self.socket.writing.ready().await
    }

    /// Adopts a socket, blocking or not. It belongs to the loop on which it first waits.
    pub fn from_std(socket: net::UnixDatagram) -> io::Result<UnixDatagram> {
        Ok(OwnedFd::from(socket).into())
    }

    /// Returns the socket, in blocking mode. Datagrams that were not received are still in it.
    pub fn into_std(self) -> io::Result<net::UnixDatagram> {
        let fd = self.socket.fd.clone();
        drop(self);
        Ok(into_blocking(fd)?.into())
    }

    /// The address that the socket is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket::peer_addr(self.as_fd())?.to_unix()
    }

    /// The address that the socket is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::local_addr(self.as_fd())?.to_unix()
    }

    options::buffer_size_methods!(as_fd);

    /// Takes the socket's pending error (`SO_ERROR`), if it has one.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        options::take_error(self.as_fd())
    }
}

impl_as_fd!(UnixDatagram, socket);

/// As [`UnixDatagram::from_std`].
impl From<OwnedFd> for UnixDatagram {
    fn from(fd: OwnedFd) -> UnixDatagram {
        UnixDatagram { socket: DatagramSocket::new(fd.into()) }
    }
}

impl TryFrom<net::UnixDatagram> for UnixDatagram {
    type Error = io::Error;

    fn try_from(socket: net::UnixDatagram) -> io::Result<UnixDatagram> {
        UnixDatagram::from_std(socket)
    }
}

impl fmt::Debug for UnixDatagram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnixDatagram").field("addr", &self.local_addr().ok()).field("fd", &self.as_raw_fd()).finish()
    }
}
