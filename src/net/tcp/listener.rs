//! A listening TCP socket, and servers on one.

use super::stream::TcpStream;
use crate::net::acceptor::Acceptor;
use crate::net::backlog::{BacklogWatch, Sharers};
use crate::net::lookup::{ToSocketAddrs, first_free, open_for};
use crate::net::options;
use crate::net::server::{ConnectionSource, Server};
use crate::sys::{impl_as_fd, network::SocketFd, socket};
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// A listening TCP socket. Any number of tasks may accept on it, and its port is free as soon as it is dropped.
/// Connections inherit its options.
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
    /// Keeps open the descriptor that `Listeners` makes its copies from.
    _original: Option<Arc<OwnedFd>>,
}

impl TcpListener {
    pub(super) fn new(fd: SocketFd) -> TcpListener {
        TcpListener { acceptor: Acceptor::new(fd), _original: None }
    }

    /// The listener of one of the `sharers` of a socket.
    pub(crate) fn sharing(original: Arc<OwnedFd>, sharers: Arc<Sharers>, index: usize) -> io::Result<TcpListener> {
        let acceptor = Acceptor::new(original.try_clone()?.into()).sharing(BacklogWatch::new(sharers, index));
        Ok(TcpListener { acceptor, _original: Some(original) })
    }

    /// Listens on the first of `addr`'s addresses that can be bound, with `SO_REUSEADDR` and the largest backlog
    /// allowed. Port 0 picks a free port. For other options, use [`TcpSocket`](super::TcpSocket).
    ///
    /// # Errors
    ///
    /// `AddrInUse` comes only after half a second, since a process that was killed holds its port for a moment.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has bound nothing.
    pub async fn bind(addr: impl ToSocketAddrs) -> io::Result<TcpListener> {
        let listener = TcpListener::new(first_free(addr, open_listener).await?);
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
    /// Cancel safe. A connection that arrives for a dropped call goes to the next one. Once no call is left, the
    /// listener takes no more, so they stay in the backlog for whoever else has the socket.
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
    #[track_caller]
    pub fn serve<Fut>(self, handler: impl Fn(TcpStream, SocketAddr) -> Fut + 'static) -> io::Result<Server>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        Server::start(self.local_addr()?, self, Location::caller(), handler)
    }

    #[cfg(feature = "futures-io")]
    pub(crate) fn poll_next(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<io::Result<TcpStream>> {
        self.acceptor.poll_next(cx).map_ok(|(fd, _)| TcpStream::new(fd, self.acceptor.origin()))
    }

    /// Adopts a listener, blocking or not, and leaves that mode alone. It belongs to the loop on which it first accepts.
    ///
    /// Another process may accept on the socket too, so a connection is taken only by the call that returns it. The
    /// exception is a blocking listener on the fallback, where a thread takes it a moment earlier.
    pub fn from_std(listener: net::TcpListener) -> io::Result<TcpListener> {
        Ok(OwnedFd::from(listener).into())
    }

    /// Returns the listener, and any connections that were accepted for dropped calls, all in blocking mode.
    ///
    /// # Cancel safety
    ///
    /// It finishes in its first poll.
    pub async fn into_std(self) -> io::Result<(net::TcpListener, Vec<net::TcpStream>)> {
        let (fd, connections) = self.acceptor.into_fd()?;
        let listener = net::TcpListener::from(fd);
        let streams: Vec<net::TcpStream> = connections.into_iter().map(|(fd, _)| fd.into_fd().into()).collect();
        listener.set_nonblocking(false)?;
        streams.iter().try_for_each(|stream| stream.set_nonblocking(false))?;
        Ok((listener, streams))
    }

    /// The address that the socket is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::local_addr(self.as_fd())?.to_inet()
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
        TcpListener { acceptor: Acceptor::new(fd.into()).sharing(BacklogWatch::alone()), _original: None }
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
#[track_caller]
pub fn start_server<Fut>(
    addr: impl ToSocketAddrs,
    handler: impl Fn(TcpStream, SocketAddr) -> Fut + 'static,
) -> impl Future<Output = io::Result<Server>>
where
    Fut: Future<Output = io::Result<()>> + 'static,
{
    let location = Location::caller();
    async move {
        let listener = TcpListener::bind(addr).await?;
        Server::start(listener.local_addr()?, listener, location, handler)
    }
}

/// A socket that listens on `addr`, for any thread, with no second try if that is in use.
pub(crate) fn listen_once(addr: SocketAddr) -> io::Result<OwnedFd> {
    SocketFd::take_from(open_listener(addr)?.into())
}

fn open_listener(addr: SocketAddr) -> io::Result<SocketFd> {
    let fd = open_for(addr, libc::SOCK_STREAM)?;
    options::REUSEADDR.set(fd.as_fd(), true)?;
    socket::bind(fd.as_fd(), &addr.into())?;
    socket::listen(fd.as_fd(), u32::MAX)?;
    Ok(fd)
}
