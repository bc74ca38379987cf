//! Servers that accept by themselves and run a task for each connection.

mod state;

pub(crate) use state::ConnectionSource;

use super::{TcpListener, TcpStream, ToSocketAddrs, UnixListener, UnixStream, unix};
use crate::net::Acceptor;
use state::State;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::{fmt, io};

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

impl TcpListener {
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

/// As [`start_server`], on a Unix socket that is bound as by [`UnixListener::bind`].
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
pub async fn start_unix_server<Fut>(
    path: impl AsRef<Path>,
    handler: impl Fn(UnixStream, unix::SocketAddr) -> Fut + 'static,
) -> io::Result<Server<unix::SocketAddr>>
where
    Fut: Future<Output = io::Result<()>> + 'static,
{
    UnixListener::bind(path)?.serve(handler)
}

impl UnixListener {
    /// As [`TcpListener::serve`].
    ///
    /// ```
    /// use ringloop::net::UnixListener;
    ///
    /// # ringloop::run(async {
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("socket");
    /// let server = UnixListener::bind(path)?.serve(async |mut stream, _| stream.write_all(b"hello").await)?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn serve<Fut>(
        self,
        handler: impl Fn(UnixStream, unix::SocketAddr) -> Fut + 'static,
    ) -> io::Result<Server<unix::SocketAddr>>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        Server::start(self.local_addr()?, self, handler)
    }
}

impl ConnectionSource for UnixListener {
    type Stream = UnixStream;
    type Addr = unix::SocketAddr;

    fn acceptor(&self) -> &Acceptor {
        &self.acceptor
    }

    fn next(&self) -> impl Future<Output = io::Result<(UnixStream, unix::SocketAddr)>> {
        self.accept()
    }
}

/// A running server, made by [`start_server`] and its relatives. `A` is the type of its address.
///
/// Dropping it leaves the server running, and its clones control the same server. To shut down gracefully,
/// [`close`](Self::close) it, give [`wait_closed`](Self::wait_closed) some time, and then
/// [`cancel_clients`](Self::cancel_clients).
///
/// ```
/// use ringloop::net::start_server;
/// use ringloop::time::timeout;
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
/// // Later, to shut down:
/// server.close();
/// if timeout(Duration::from_secs(5), server.wait_closed()).await.is_err() {
///     server.cancel_clients();
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Clone)]
pub struct Server<A = SocketAddr> {
    state: Rc<State>,
    addr: A,
}

impl<A: Clone> Server<A> {
    pub(crate) fn start<L: ConnectionSource, Fut>(
        addr: A,
        listener: L,
        handler: impl Fn(L::Stream, L::Addr) -> Fut + 'static,
    ) -> io::Result<Server<A>>
    where
        Fut: Future<Output = io::Result<()>> + 'static,
    {
        listener.prepare()?;
        Ok(Server { state: State::start(listener.acceptor().handle()?.clone(), listener, handler), addr })
    }

    /// The address that the server listens on, or did until it was closed.
    ///
    /// ```
    /// use ringloop::net::{TcpStream, start_server};
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// let client = TcpStream::connect(server.local_addr()?).await?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn local_addr(&self) -> io::Result<A> {
        Ok(self.addr.clone())
    }

    /// Stops accepting, and frees the address before it returns. Handlers that are running carry on.
    ///
    /// ```
    /// use ringloop::net::{TcpListener, start_server};
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// server.close();
    /// let successor = TcpListener::bind(server.local_addr()?).await?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn close(&self) {
        self.state.close();
    }

    /// Whether the server has yet to be closed.
    ///
    /// ```
    /// use ringloop::net::start_server;
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// assert!(server.is_serving());
    /// server.close();
    /// assert!(!server.is_serving());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn is_serving(&self) -> bool {
        !self.state.is_closed()
    }

    /// Waits until the server has been closed and every handler has ended. Any number of tasks may wait.
    ///
    /// A handler that awaits this waits for itself, for ever.
    ///
    /// ```
    /// use ringloop::net::start_server;
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// server.close();
    /// server.wait_closed().await;
    /// assert_eq!(server.connections(), 0);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn wait_closed(&self) {
        self.state.wait_closed().await;
    }

    /// Cancels the handlers that are running, which drops their connections. It does not stop the accepting.
    ///
    /// What is still queued for its clients then gets one [`linger_timeout`](crate::Builder::linger_timeout) in all, or
    /// one `close_timeout` if the loop closes, however steadily they read.
    ///
    /// ```
    /// use ringloop::net::start_server;
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// // Shuts down without waiting for the clients.
    /// server.close();
    /// server.cancel_clients();
    /// server.wait_closed().await;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn cancel_clients(&self) {
        self.state.cancel_clients();
    }

    /// How many handlers are running.
    ///
    /// ```
    /// use ringloop::net::start_server;
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// println!("{} clients are connected", server.connections());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn connections(&self) -> usize {
        self.state.connections()
    }

    /// The most handlers that run at once, if there is a limit.
    ///
    /// ```
    /// use ringloop::net::start_server;
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// assert_eq!(server.max_connections(), None);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn max_connections(&self) -> Option<usize> {
        self.state.limit()
    }

    /// Sets the most handlers that run at once; by default there is no limit, and `usize::MAX` lifts one.
    ///
    /// At the limit the server stops accepting, so new clients wait in the kernel's backlog. Zero pauses it. Call this
    /// before the next await, and it holds from the first connection on. Lowering it ends no handler.
    ///
    /// ```
    /// use ringloop::net::start_server;
    ///
    /// # ringloop::run(async {
    /// let server = start_server("127.0.0.1:0", async |mut stream, _| stream.write_all(b"hello").await).await?;
    /// server.set_max_connections(1000);
    /// assert_eq!(server.max_connections(), Some(1000));
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn set_max_connections(&self, limit: usize) {
        self.state.set_limit(limit);
    }
}

impl<A: fmt::Debug> fmt::Debug for Server<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("addr", &self.addr)
            .field("serving", &!self.state.is_closed())
            .field("connections", &self.state.connections())
            .finish()
    }
}
