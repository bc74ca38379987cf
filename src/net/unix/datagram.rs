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
    datagrams: Datagrams,
}

impl UnixDatagram {
    /// A socket with no address, which can send but cannot be answered.
    ///
    /// ```
    /// # ringloop::run(async {
    /// assert!(ringloop::net::UnixDatagram::unbound()?.local_addr()?.is_unnamed());
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn unbound() -> io::Result<UnixDatagram> {
        Ok(UnixDatagram { datagrams: Datagrams::new(socket::open(libc::AF_UNIX, libc::SOCK_DGRAM)?) })
    }

    /// Creates a socket file at `path`.
    ///
    /// ```
    /// # ringloop::run(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("log.sock");
    /// let server = ringloop::net::UnixDatagram::bind(&path)?;
    /// assert_eq!(server.local_addr()?.as_pathname(), Some(&*path));
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`UnixListener::bind`](crate::net::UnixListener::bind).
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixDatagram> {
        UnixDatagram::bind_addr(&unix::addr_of_path(path.as_ref())?)
    }

    /// As [`bind`](Self::bind), for an address.
    ///
    /// ```
    /// # ringloop::run(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("log.sock");
    /// let addr = ringloop::net::unix::SocketAddr::from_pathname(&path)?;
    /// let server = ringloop::net::UnixDatagram::bind_addr(&addr)?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn bind_addr(addr: &SocketAddr) -> io::Result<UnixDatagram> {
        let unbound = UnixDatagram::unbound()?;
        crate::net::address::bind_patiently(unbound.as_fd(), &addr.into()).map(|()| unbound)
    }

    /// Two sockets that are connected to each other.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let (ours, theirs) = ringloop::net::UnixDatagram::pair()?;
    /// ours.send(b"ping").await?;
    /// assert_eq!(theirs.recv(&mut [0; 16]).await?, 4);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (left, right) = unix::pair(libc::SOCK_DGRAM)?;
        Ok((UnixDatagram { datagrams: Datagrams::new(left) }, UnixDatagram { datagrams: Datagrams::new(right) }))
    }

    /// Makes the socket at `path` the one peer for [`send`](Self::send) and all receiving.
    ///
    /// ```
    /// # ringloop::run(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("log.sock");
    /// let server = ringloop::net::UnixDatagram::bind(&path)?;
    /// let client = ringloop::net::UnixDatagram::unbound()?;
    /// client.connect(&path)?;
    /// client.send(b"started").await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.connect_addr(&unix::addr_of_path(path.as_ref())?)
    }

    /// As [`connect`](Self::connect), for an address.
    ///
    /// ```
    /// # ringloop::run(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("log.sock");
    /// let server = ringloop::net::UnixDatagram::bind(&path)?;
    /// let client = ringloop::net::UnixDatagram::unbound()?;
    /// client.connect_addr(&server.local_addr()?)?;
    /// client.send(b"started").await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn connect_addr(&self, addr: &SocketAddr) -> io::Result<()> {
        socket::connect(self.as_fd(), &addr.into())
    }

    /// Sends `bytes` as one datagram to the socket at `path`, and returns their number.
    ///
    /// The kernel gives no notice of room at a socket that is not the connected peer, so while that one is full, this
    /// tries again at intervals of up to 50 ms. Sends to other sockets may overtake it meanwhile.
    ///
    /// ```
    /// # ringloop::run(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("log.sock");
    /// let server = ringloop::net::UnixDatagram::bind(&path)?;
    /// let client = ringloop::net::UnixDatagram::unbound()?;
    /// client.send_to(b"started", &path).await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        self.send_to_addr(bytes, &unix::addr_of_path(path.as_ref())?).await
    }

    /// As [`send_to`](Self::send_to), for an address.
    ///
    /// ```
    /// # ringloop::run(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("log.sock");
    /// let server = ringloop::net::UnixDatagram::bind(&path)?;
    /// let client = ringloop::net::UnixDatagram::unbound()?;
    /// client.send_to_addr(b"started", &server.local_addr()?).await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    /// ```
    /// # ringloop::run(async {
    /// use std::os::fd::AsFd;
    ///
    /// let (ours, theirs) = ringloop::net::UnixDatagram::pair()?;
    /// let log = std::fs::File::open("/dev/null")?;
    /// theirs.send_with_fds(b"log", &[log.as_fd()]).await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
        let message = self.datagrams.recv(|next| next.recv_msg(buf, |_, _, _| {})).await?;
        if message.fds_lost { Err(fds_lost()) } else { Ok((message.len, message.fds)) }
    }
}

datagram_methods!(
    UnixDatagram,
    net::UnixDatagram,
    SocketAddr,
    to_unix,
    "let (ours, theirs) = ringloop::net::UnixDatagram::pair()?;",
    "std::os::unix::net::UnixDatagram::unbound()"
);
unix_socket!(UnixDatagram);
