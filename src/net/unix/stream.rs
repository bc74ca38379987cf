//! A Unix stream connection. Its reads and writes, which all streams share, are those of its two halves.

use crate::io::StreamKind;
use crate::io::{Origin, Reader, Writer, read_stream, retry_while, write_stream};
use crate::io_loop::LoopBinding;
use crate::net::options;
use crate::sys::network::SocketFd;
use crate::sys::{impl_as_fd, socket, unix};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::{fmt, io};

/// A Unix stream connection. Reads are buffered and cancel safe, and a write sends its whole message even if it is
/// dropped.
///
/// Dropping it closes the connection, after any bytes that are still queued have been sent.
///
/// ```
/// # ringloop::run(async {
/// let (mut left, mut right) = ringloop::net::UnixStream::pair()?;
/// left.write_all(b"hello\n").await?;
/// let mut line = String::new();
/// right.read_line(&mut line).await?;
/// assert_eq!(line, "hello\n");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UnixStream {
    reader: Reader,
    writer: Writer,
}

impl UnixStream {
    pub(super) fn new(kind: StreamKind, fd: impl Into<SocketFd>, origin: Origin) -> UnixStream {
        let (reader, writer) = crate::io::open(kind, fd, origin);
        UnixStream { reader, writer }
    }

    /// Connects to the socket file at `path`, or to an abstract name if `path` starts with a NUL.
    ///
    /// While the listener's backlog is full it waits, and tries again at intervals of up to 50 ms.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has made no connection.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<UnixStream> {
        UnixStream::connect_addr(&unix::addr_of_path(path.as_ref())?).await
    }

    /// As [`connect`](Self::connect), for an address.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has made no connection.
    pub async fn connect_addr(addr: &SocketAddr) -> io::Result<UnixStream> {
        let binding = LoopBinding::default();
        std::future::poll_fn(|cx| binding.poll_check(cx).map_ok(drop)).await?;
        let fd = socket::open(libc::AF_UNIX, libc::SOCK_STREAM)?;
        // No event tells of room in a backlog, so the ring's own connect would tie up a kernel thread or fail.
        retry_while(libc::EAGAIN, async || socket::connect(fd.as_fd(), &addr.into())).await?;
        Ok(UnixStream::new(StreamKind::Unix, fd, Origin { binding, client: None }))
    }

    /// Two streams that are connected to each other. Each belongs to the loop on which it is first read or written.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        let (left, right) = unix::pair(libc::SOCK_STREAM)?;
        Ok((
            UnixStream::new(StreamKind::Unix, left, Origin::default()),
            UnixStream::new(StreamKind::Unix, right, Origin::default()),
        ))
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket::peer_addr(self.as_fd())?.to_unix()
    }

    /// The peer's user, group and process.
    pub fn peer_cred(&self) -> io::Result<UCred> {
        unix::peer_credentials(self.as_fd()).map(|libc::ucred { pid, uid, gid }| UCred { pid, uid, gid })
    }

    /// As [`write_all`](Self::write_all), with up to 253 descriptors, of which the peer gets duplicates.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `bytes` is empty, since descriptors travel with bytes.
    ///
    /// # Cancel safety
    ///
    /// A dropped call has sent either nothing, or the descriptors, after which all of the bytes follow.
    pub async fn send_with_fds(&mut self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.writer.write_with_fds(bytes, fds).await
    }

    /// As [`read`](Self::read), with the descriptors that have arrived so far, which are close-on-exec.
    ///
    /// Descriptors come no later than the bytes that they were sent with. Other reads leave them for this call, which
    /// then returns at once, even if it has no byte to give. The end is no bytes and no descriptors.
    ///
    /// A stream that has called this, or been passed a descriptor, takes one message at a time from the kernel. One that
    /// has carried only bytes for a while takes many, and keeps the descriptors of the first such batch while the process
    /// uses under half of its `ulimit -n`. So before a peer's first burst of hundreds, call this once.
    ///
    /// # Errors
    ///
    /// `QuotaExceeded`, once and consuming nothing, if descriptors were closed because 64 were already waiting or the
    /// process had no room for them.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv_with_fds(&mut self, buf: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        self.reader.read_with_fds(buf).await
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
    /// Gives the halves back if they are not of the same Unix connection.
    pub fn reunite(reader: Reader, writer: Writer) -> Result<UnixStream, (Reader, Writer)> {
        let is_unix = socket::local_addr(reader.as_fd()).is_ok_and(|addr| addr.family() == libc::AF_UNIX);
        if is_unix && reader.as_raw_fd() == writer.as_raw_fd() {
            Ok(UnixStream { reader, writer: writer.split_off(false) })
        } else {
            Err((reader, writer))
        }
    }

    /// Adopts a connection, blocking or not. It belongs to the loop on which it is first read or written.
    ///
    /// A `SOCK_SEQPACKET` socket reads as the bytes of its packets, one after another, each of up to 255 KiB.
    pub fn from_std(stream: net::UnixStream) -> io::Result<UnixStream> {
        Ok(OwnedFd::from(stream).into())
    }

    /// Flushes, and returns the connection in blocking mode, with the bytes that had arrived but were not read.
    ///
    /// Descriptors that had arrived and were not taken are closed, which the loop's error handler is told.
    ///
    /// # Errors
    ///
    /// If the flush fails, or a reset has arrived that no read has returned: std's stream would read it as a clean end.
    ///
    /// # Cancel safety
    ///
    /// It waits only for the flush. Dropping the call drops the stream.
    pub async fn into_std(self) -> io::Result<(net::UnixStream, Vec<u8>)> {
        let (fd, unread) = crate::io::detach(self.reader, self.writer).await?.into_parts()?;
        Ok((blocking(fd)?, unread))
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

/// As [`UnixStream::from_std`].
impl From<OwnedFd> for UnixStream {
    fn from(fd: OwnedFd) -> UnixStream {
        UnixStream::new(kind_of(fd.as_fd()), fd, Origin::default())
    }
}

/// What an adopted socket is, or the connections of an adopted listener.
pub(super) fn kind_of(socket: BorrowedFd<'_>) -> StreamKind {
    let socket_type = socket::option(socket, libc::SOL_SOCKET, libc::SO_TYPE);
    if socket_type.is_ok_and(|socket_type| socket_type != libc::SOCK_STREAM) {
        StreamKind::Packets
    } else {
        StreamKind::Unix
    }
}

pub(super) fn blocking(fd: OwnedFd) -> io::Result<net::UnixStream> {
    let stream = net::UnixStream::from(fd);
    stream.set_nonblocking(false).map(|()| stream)
}

read_stream!(UnixStream, reader);
write_stream!(UnixStream, writer);
impl_as_fd!(UnixStream, reader);

impl TryFrom<net::UnixStream> for UnixStream {
    type Error = io::Error;

    fn try_from(socket: net::UnixStream) -> io::Result<UnixStream> {
        UnixStream::from_std(socket)
    }
}

impl fmt::Debug for UnixStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnixStream").field("addr", &self.local_addr().ok()).field("fd", &self.as_raw_fd()).finish()
    }
}

/// The identity that a peer had when it connected, listened or made the pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UCred {
    pid: i32,
    uid: u32,
    gid: u32,
}

impl UCred {
    /// The effective user id.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The effective group id.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// The process id, unless the process is outside this one's PID namespace.
    pub fn pid(&self) -> Option<i32> {
        (self.pid != 0).then_some(self.pid)
    }
}
