//! A listening TCP socket, and servers on one.

use super::{TcpSocket, TcpStream};
use crate::net::acceptor::Acceptor;
use crate::net::address::ToSocketAddrs;
use crate::net::address::first_free;
use crate::net::options::tcp_options;
use crate::net::server::{ConnectionSource, Server};
use crate::sys::impl_as_fd;
use std::net::{self, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fmt, io};

/// A listening TCP socket. Any number of tasks may accept on it, and its port is free as soon as it is dropped.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// let listener = ringloop::net::TcpListener::bind("127.0.0.1:7000").await?;
/// while let Ok((mut stream, peer)) = listener.accept().await {
///     ringloop::spawn(async move { stream.send(format!("hello, {peer}\n")).await });
/// }
/// # Ok(()) }
/// ```
pub struct TcpListener {
    acceptor: Acceptor,
}

impl TcpListener {
    pub(super) fn new(fd: OwnedFd) -> TcpListener {
        TcpListener { acceptor: Acceptor::new(fd) }
    }

    /// Listens on the first of `addr`'s addresses that can be bound, with `SO_REUSEADDR` and the largest backlog
    /// allowed. Port 0 picks a free port. For other options, use [`TcpSocket`].
    ///
    /// # Errors
    ///
    /// `AddrInUse` comes only after half a second, since a process that was killed holds its port for a moment.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has bound nothing.
    pub async fn bind(addr: impl ToSocketAddrs) -> io::Result<TcpListener> {
        let listener = first_free(addr, |addr| TcpSocket::for_server(addr, false)?.listen(u32::MAX)).await?;
        listener.acceptor.handle()?;
        Ok(listener)
    }

    /// Waits for a connection, and returns it with the peer's address. Waiting tasks are served in order.
    ///
    /// # Errors
    ///
    /// Errors that belong to one connection are retried. A shortage, such as EMFILE, is returned, and the next call
    /// waits a little first, so a loop that ignores errors does not spin.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A connection that arrives for a dropped call goes to the next one.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (fd, peer) = self.acceptor.accept().await?;
        Ok((TcpStream::new(fd, self.acceptor.origin()), peer.to_inet()?))
    }

    /// As [`start_server`], on this listener, with `TCP_NODELAY` and the options that it has.
    ///
    /// ```
    /// use ringloop::net::TcpListener;
    ///
    /// # ringloop::run(async {
    /// let listener = TcpListener::bind("127.0.0.1:0").await?;
    /// let server = listener.serve(async |mut stream, peer| stream.send(format!("hello, {peer}\n")).await)?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If the listener has no loop and none is running, or its loop is closed or is not the one that runs.
    pub fn serve<Fut>(self, handler: impl Fn(TcpStream, SocketAddr) -> Fut + 'static) -> io::Result<Server>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        Server::start(self.local_addr()?, self, handler)
    }

    #[cfg(feature = "futures-io")]
    pub(crate) fn poll_next(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<io::Result<TcpStream>> {
        self.acceptor.poll_next(cx).map_ok(|(fd, _)| TcpStream::new(fd, self.acceptor.origin()))
    }

    /// Adopts a listener, blocking or not. It belongs to the loop on which it first accepts.
    pub fn from_std(listener: net::TcpListener) -> io::Result<TcpListener> {
        Ok(TcpListener::new(listener.into()))
    }

    /// Returns the listener, and any connections that were accepted for dropped calls, all in blocking mode.
    ///
    /// # Cancel safety
    ///
    /// It finishes in its first poll.
    pub async fn into_std(self) -> io::Result<(net::TcpListener, Vec<net::TcpStream>)> {
        let (fd, connections) = self.acceptor.into_fd()?;
        let listener = net::TcpListener::from(fd);
        let streams: Vec<net::TcpStream> = connections.into_iter().map(|(fd, _)| fd.into()).collect();
        listener.set_nonblocking(false)?;
        streams.iter().try_for_each(|stream| stream.set_nonblocking(false))?;
        Ok((listener, streams))
    }
}

tcp_options!(TcpListener);
impl_as_fd!(TcpListener, acceptor);

impl TryFrom<net::TcpListener> for TcpListener {
    type Error = io::Error;

    fn try_from(listener: net::TcpListener) -> io::Result<TcpListener> {
        TcpListener::from_std(listener)
    }
}

/// As [`TcpListener::from_std`].
impl From<OwnedFd> for TcpListener {
    fn from(fd: OwnedFd) -> TcpListener {
        TcpListener::new(fd)
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpListener").field("addr", &self.local_addr().ok()).field("fd", &self.as_raw_fd()).finish()
    }
}

impl ConnectionSource for TcpListener {
    type Stream = TcpStream;
    type Addr = SocketAddr;

    fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    fn prepare(&self) -> io::Result<()> {
        self.acceptor.turn_nagle_off()
    }

    fn next(&self) -> impl Future<Output = io::Result<(TcpStream, SocketAddr)>> {
        self.accept()
    }
}

/// Listens on `addr`, as [`TcpListener::bind`] does, and runs `handler` as a task for each connection.
///
/// The server is accepting by the time this returns, and goes on until it is [closed](Server::close) or its loop is.
/// A handler's error or panic goes to the loop's error handler, once. So does a shortage of descriptors, at most every
/// ten seconds. Connections have `TCP_NODELAY` set, as in asyncio; for other options, use [`TcpListener::serve`].
///
/// ```
/// use ringloop::net::start_server;
///
/// let io_loop = ringloop::IoLoop::new()?;
/// let server = io_loop.run_until_complete(start_server("127.0.0.1:0", async |mut stream, _peer| {
///     while let Some(buf) = stream.recv().await? {
///         stream.send(buf).await?;
///     }
///     Ok(())
/// }))?;
/// println!("listening on {}", server.local_addr()?);
/// # io_loop.handle().stop();
/// io_loop.run_forever();
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// Cancel safe. It waits only to look up a name, before anything is bound.
pub async fn start_server<Fut>(
    addr: impl ToSocketAddrs,
    handler: impl Fn(TcpStream, SocketAddr) -> Fut + 'static,
) -> io::Result<Server>
where
    Fut: Future<Output = io::Result<()>> + 'static,
{
    TcpListener::bind(addr).await?.serve(handler)
}
