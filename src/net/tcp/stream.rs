//! A TCP connection. Its reads and writes, which all streams share, are those of its two halves.

use super::connect::connect_to_any;
use crate::io::StreamKind;
use crate::io::{Origin, Reader, Writer, read_stream, write_stream};
use crate::io_loop::Remote;
use crate::net::lookup::{ToSocketAddrs, resolve};
use crate::net::options;
use crate::sys::{impl_as_fd, network::SocketFd, socket};
use crate::task::RemoteTask;
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;
use std::{fmt, io};

/// A TCP connection. Reads are buffered and cancel safe, and a write sends its whole message even if it is dropped.
///
/// Dropping it closes the connection, after any bytes that are still queued have been sent.
///
/// ```no_run
/// # ringloop::run(async {
/// let mut stream = ringloop::net::TcpStream::connect("localhost:7000").await?;
/// stream.write_all(b"hello\n").await?;
/// let mut reply = String::new();
/// stream.read_line(&mut reply).await?;
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct TcpStream {
    reader: Reader,
    writer: Writer,
}

impl TcpStream {
    pub(super) fn new(fd: impl Into<SocketFd>, origin: Origin) -> TcpStream {
        let (reader, writer) = crate::io::open(StreamKind::Tcp, fd, origin);
        TcpStream { reader, writer }
    }

    /// Connects to `addr`.
    ///
    /// Of several addresses, the first to answer wins (RFC 8305): IPv6 and IPv4 take turns, and each attempt starts
    /// 250 ms after the one before, or when that fails. If all fail, the error is the last one.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call closes its socket, whether or not it has connected by then.
    pub async fn connect(addr: impl ToSocketAddrs) -> io::Result<TcpStream> {
        TcpStream::connect_from(None, addr).await
    }

    pub(crate) async fn connect_from(
        local: Option<std::net::IpAddr>,
        addr: impl ToSocketAddrs,
    ) -> io::Result<TcpStream> {
        let (fd, origin) = connect_to_any(resolve(&addr).await?, local).await?;
        Ok(TcpStream::new(fd, origin))
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket::peer_addr(self.as_fd())?.to_inet()
    }

    /// Borrows the two halves, to read and write at the same time.
    pub fn split(&mut self) -> (&mut Reader, &mut Writer) {
        (&mut self.reader, &mut self.writer)
    }

    /// The two halves, for two tasks. Dropping the [`Writer`] half-closes the connection, and dropping both closes it.
    pub fn into_split(self) -> (Reader, Writer) {
        (self.reader, self.writer.split_off(true))
    }

    /// As [`into_split`](Self::into_split), for an owner that stands for the whole stream, and so does not half-close.
    pub(crate) fn into_halves(self) -> (Reader, Writer) {
        (self.reader, self.writer)
    }

    /// Puts together the halves of one connection.
    ///
    /// # Errors
    ///
    /// Gives the halves back if they are not of the same TCP connection.
    pub fn reunite(reader: Reader, writer: Writer) -> Result<TcpStream, (Reader, Writer)> {
        let protocol = socket::option(reader.as_fd(), libc::SOL_SOCKET, libc::SO_PROTOCOL);
        if reader.as_raw_fd() == writer.as_raw_fd() && protocol.is_ok_and(|protocol| protocol != 0) {
            Ok(TcpStream { reader, writer: writer.split_off(false) })
        } else {
            Err((reader, writer))
        }
    }

    /// Makes the connection end with a reset when it closes (`SO_LINGER` of zero). The kernel then discards what it
    /// has yet to deliver.
    pub fn set_zero_linger(&self) -> io::Result<()> {
        socket::reset_on_close(self.as_fd())
    }

    /// Resets the connection, and discards what is queued, without a report.
    pub fn abort(self) {
        self.writer.abort();
    }

    /// Adopts a connection, blocking or not. It belongs to the loop on which it is first read or written.
    pub fn from_std(stream: net::TcpStream) -> io::Result<TcpStream> {
        Ok(TcpStream::new(OwnedFd::from(stream), Origin::default()))
    }

    /// Flushes, and returns the connection in blocking mode, with the bytes that had arrived but were not read.
    ///
    /// To carry on with it on another loop, use [`from_std`](Self::from_std) and [`unread`](Self::unread).
    ///
    /// # Errors
    ///
    /// If the flush fails, or a reset has arrived that no read has returned: std's stream would read it as a clean end.
    ///
    /// # Cancel safety
    ///
    /// It waits only for the flush. Dropping the call drops the stream.
    pub async fn into_std(self) -> io::Result<(net::TcpStream, Vec<u8>)> {
        let (fd, unread) = crate::io::detach(self.reader, self.writer).await?.into_parts()?;
        let stream = net::TcpStream::from(fd);
        stream.set_nonblocking(false)?;
        Ok((stream, unread))
    }

    /// Flushes, moves the connection to another loop with its unread bytes, and runs `handler` there as a task.
    ///
    /// A reset that has arrived goes along, and follows those bytes. Limits set on the stream start afresh. If that
    /// loop is closed, the connection closes and the task is cancelled.
    ///
    /// # Cancel safety
    ///
    /// It waits only for the flush. Dropping the call drops the stream.
    #[track_caller]
    pub fn hand_over<F>(
        self,
        to: &Remote,
        handler: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) -> impl Future<Output = io::Result<RemoteTask<F::Output>>>
    where
        F: Future<Output: Send + 'static> + 'static,
    {
        let location = std::panic::Location::caller();
        async move {
            let detached = crate::io::detach(self.reader, self.writer).await?;
            Ok(to.spawn_at(location, move || {
                let (reader, writer) = detached.attach();
                handler(TcpStream { reader, writer })
            }))
        }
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

read_stream!(TcpStream, reader);
write_stream!(TcpStream, writer);
impl_as_fd!(TcpStream, reader);

impl TryFrom<net::TcpStream> for TcpStream {
    type Error = io::Error;

    fn try_from(stream: net::TcpStream) -> io::Result<TcpStream> {
        TcpStream::from_std(stream)
    }
}

/// As [`TcpStream::from_std`].
impl From<OwnedFd> for TcpStream {
    fn from(fd: OwnedFd) -> TcpStream {
        TcpStream::new(fd, Origin::default())
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpStream")
            .field("addr", &self.local_addr().ok())
            .field("peer", &self.peer_addr().ok())
            .field("fd", &self.as_raw_fd())
            .finish()
    }
}
