//! A listening Unix socket, and servers on one.

use super::stream::{UnixStream, kind_of};
use crate::io::StreamKind;
use crate::net::acceptor::Acceptor;
use crate::net::backlog::BacklogWatch;
use crate::net::options;
use crate::net::server::{ConnectionSource, Server};
use crate::sys::{impl_as_fd, socket, unix};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{self, SocketAddr};
use std::panic::Location;
use std::path::Path;
use std::{fmt, io};

/// A listening Unix socket. Any number of tasks may accept on it. It belongs to the loop on which it first accepts.
///
/// As with std's, dropping it does not remove the socket file.
///
/// ```
/// use ringloop::net::{UnixListener, UnixStream};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("socket");
/// # ringloop::run(async {
/// let listener = UnixListener::bind(&path)?;
/// let mut client = UnixStream::connect(&path).await?;
/// let (mut served, _) = listener.accept().await?;
/// client.write_all(b"hello").await?;
/// assert_eq!(served.recv().await?.unwrap(), b"hello");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UnixListener {
    acceptor: Acceptor,
    kind: StreamKind,
}

impl UnixListener {
    /// Creates a socket file at `path` and listens, with the largest backlog allowed. A path that starts with a NUL
    /// is an abstract name, which has no file.
    ///
    /// # Errors
    ///
    /// `AddrInUse` if the file exists, and `InvalidInput` if the path is over 107 bytes or has a NUL inside.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&unix::addr_of_path(path.as_ref())?)
    }

    /// As [`bind`](Self::bind), for an address.
    pub fn bind_addr(addr: &SocketAddr) -> io::Result<UnixListener> {
        let fd = socket::open(libc::AF_UNIX, libc::SOCK_STREAM)?;
        crate::net::lookup::bind_patiently(fd.as_fd(), &addr.into())?;
        socket::listen(fd.as_fd(), u32::MAX)?;
        Ok(UnixListener { acceptor: Acceptor::new(fd), kind: StreamKind::Unix })
    }

    /// Waits for a connection, and returns it with the peer's address. Waiting tasks are served in order.
    ///
    /// # Errors
    ///
    /// As for [`TcpListener::accept`](crate::net::TcpListener::accept).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A connection that arrives for a dropped call goes to the next one.
    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (fd, peer) = self.acceptor.accept().await?;
        Ok((UnixStream::new(self.kind, fd, self.acceptor.origin()), peer.to_unix()?))
    }

    /// As [`TcpListener::serve`](crate::net::TcpListener::serve).
    #[track_caller]
    pub fn serve<Fut>(self, handler: impl Fn(UnixStream, SocketAddr) -> Fut + 'static) -> io::Result<Server<SocketAddr>>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        Server::start(self.local_addr()?, self, Location::caller(), handler)
    }

    #[cfg(feature = "futures-io")]
    pub(crate) fn poll_next(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<io::Result<UnixStream>> {
        self.acceptor.poll_next(cx).map_ok(|(fd, _)| UnixStream::new(self.kind, fd, self.acceptor.origin()))
    }

    /// Adopts a listener, blocking or not.
    pub fn from_std(listener: net::UnixListener) -> io::Result<UnixListener> {
        Ok(OwnedFd::from(listener).into())
    }

    /// Returns the listener, and any connections that were accepted for dropped calls, all in blocking mode.
    ///
    /// # Cancel safety
    ///
    /// It finishes in its first poll.
    pub async fn into_std(self) -> io::Result<(net::UnixListener, Vec<net::UnixStream>)> {
        let (fd, connections) = self.acceptor.into_fd()?;
        let listener = net::UnixListener::from(fd);
        listener.set_nonblocking(false)?;
        let streams = connections.into_iter().map(|(fd, _)| super::stream::blocking(fd.into_fd()));
        Ok((listener, streams.collect::<io::Result<_>>()?))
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

/// As [`UnixListener::from_std`].
impl From<OwnedFd> for UnixListener {
    fn from(fd: OwnedFd) -> UnixListener {
        UnixListener { kind: kind_of(fd.as_fd()), acceptor: Acceptor::new(fd.into()).sharing(BacklogWatch::alone()) }
    }
}

impl_as_fd!(UnixListener, acceptor);

impl TryFrom<net::UnixListener> for UnixListener {
    type Error = io::Error;

    fn try_from(socket: net::UnixListener) -> io::Result<UnixListener> {
        UnixListener::from_std(socket)
    }
}

impl fmt::Debug for UnixListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnixListener").field("addr", &self.local_addr().ok()).field("fd", &self.as_raw_fd()).finish()
    }
}

impl ConnectionSource for UnixListener {
    type Stream = UnixStream;
    type Addr = SocketAddr;

    fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    fn next(&self) -> impl Future<Output = io::Result<(UnixStream, SocketAddr)>> {
        self.accept()
    }
}

/// As [`start_server`](crate::net::start_server), on a Unix socket that is bound as by [`UnixListener::bind`].
///
/// ```
/// use ringloop::net::{UnixStream, start_unix_server};
///
/// # ringloop::run(async {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("socket");
/// start_unix_server(&path, async |mut stream, _| stream.write_all(b"hello").await).await?;
///
/// let mut greeting = String::new();
/// UnixStream::connect(&path).await?.read_to_string(&mut greeting).await?;
/// assert_eq!(greeting, "hello");
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// It finishes in its first poll.
#[track_caller]
pub fn start_unix_server<Fut>(
    path: impl AsRef<Path>,
    handler: impl Fn(UnixStream, SocketAddr) -> Fut + 'static,
) -> impl Future<Output = io::Result<Server<SocketAddr>>>
where
    Fut: Future<Output = io::Result<()>> + 'static,
{
    let location = Location::caller();
    async move {
        let listener = UnixListener::bind(path)?;
        Server::start(listener.local_addr()?, listener, location, handler)
    }
}
