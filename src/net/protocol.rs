//! asyncio's lower level: a [`Protocol`] is called back with what happens on its [`Transport`].
//!
//! A transport's methods only queue bytes or note a wish, and wake the connection's driver, which makes every callback.

use super::server::Server;
use super::{TcpStream, ToSocketAddrs, UnixStream, start_server, start_unix_server, unix};
use crate::io::{Reader, Writer};
use crate::io_loop::{Handle, LoopError, Reporter, SpawnedAt, WakerSlot, waiting_for};
use crate::sys::socket::{self, RawAddr};
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::Location;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

/// The callbacks of one connection, which run in a task of its own.
///
/// None is called from inside another, or from a method of the [`Transport`]. A panic in one goes to the loop's error
/// handler and ends the connection.
///
/// ```
/// use ringloop::net::{Protocol, Transport, create_server};
///
/// struct Echo;
///
/// impl Protocol for Echo {
///     fn data_received(&mut self, transport: &Transport, data: &[u8]) {
///         if transport.write(data).is_err() {
///             transport.abort();
///         }
///     }
///
///     fn pause_writing(&mut self, transport: &Transport) {
///         transport.pause_reading();
///     }
///
///     fn resume_writing(&mut self, transport: &Transport) {
///         transport.resume_reading();
///     }
/// }
///
/// let io_loop = ringloop::IoLoop::new()?;
/// io_loop.run_until_complete(create_server("127.0.0.1:0", || Echo))?;
/// # io_loop.handle().stop();
/// io_loop.run_forever();
/// # Ok::<(), std::io::Error>(())
/// ```
#[allow(unused_variables, reason = "the names are for the documentation")]
pub trait Protocol: 'static {
    /// Called first, once. Clone `transport` to use it outside the callbacks.
    fn connection_made(&mut self, transport: &Transport) {}

    /// Called with the bytes that arrive, in order, in pieces of any size but zero.
    fn data_received(&mut self, transport: &Transport, data: &[u8]);

    /// Called when the peer has sent its last byte. Return true to go on writing; false closes the transport.
    fn eof_received(&mut self, transport: &Transport) -> bool {
        false
    }

    /// Called when the queue has grown past its [high-water mark](Transport::set_high_water).
    fn pause_writing(&mut self, transport: &Transport) {}

    /// Called after `pause_writing`, once the queue has shrunk to a quarter of that mark.
    fn resume_writing(&mut self, transport: &Transport) {}

    /// Called last, once. There is no error after `close` or `abort`; a cancelled task, a closed loop or a panic gives
    /// one of kind `ConnectionAborted`. By default an error goes to the loop's error handler, unless it is that.
    fn connection_lost(&mut self, error: Option<io::Error>) {
        if let Some(error) = error.filter(|error| error.kind() != io::ErrorKind::ConnectionAborted) {
            let report = LoopError::io("a protocol's connection failed", error);
            Reporter::current().report(report);
        }
    }
}

/// As [`start_server`], with a [`Protocol`] from `make` for each connection.
///
/// # Cancel safety
///
/// Cancel safe. It waits only to look up a name, before anything is bound.
#[track_caller]
pub fn create_server<P: Protocol>(
    addr: impl ToSocketAddrs,
    make: impl Fn() -> P + 'static,
) -> impl Future<Output = io::Result<Server>> {
    start_server(addr, move |stream, _| Driver::start(stream.into_halves(), make()))
}

/// As [`start_unix_server`], with a [`Protocol`] from `make` for each connection.
///
/// # Cancel safety
///
/// It finishes in its first poll.
#[track_caller]
pub fn create_unix_server<P: Protocol>(
    path: impl AsRef<Path>,
    make: impl Fn() -> P + 'static,
) -> impl Future<Output = io::Result<Server<unix::SocketAddr>>> {
    start_unix_server(path, move |stream, _| Driver::start(stream.into_halves(), make()))
}

/// Connects as [`TcpStream::connect`] does, with `TCP_NODELAY`, and runs `protocol` on the connection.
///
/// [`connection_made`](Protocol::connection_made) has been called by the time this returns.
///
/// # Cancel safety
///
/// Dropping the call closes its socket, and drops `protocol` uncalled.
#[track_caller]
pub fn create_connection(
    addr: impl ToSocketAddrs,
    protocol: impl Protocol,
) -> impl Future<Output = io::Result<Transport>> {
    let location = Location::caller();
    async move {
        let stream = TcpStream::connect(addr).await?;
        stream.set_nodelay(true)?;
        Ok(Driver::start(stream.into_halves(), protocol).spawn(location))
    }
}

/// As [`create_connection`], to the Unix socket at `path`.
///
/// # Cancel safety
///
/// Cancel safe. A dropped call has made no connection.
#[track_caller]
pub fn create_unix_connection(
    path: impl AsRef<Path>,
    protocol: impl Protocol,
) -> impl Future<Output = io::Result<Transport>> {
    let location = Location::caller();
    async move { Ok(Driver::start(UnixStream::connect(path).await?.into_halves(), protocol).spawn(location)) }
}

/// A connection as a [`Protocol`] sees it. No method waits. Dropping it closes nothing.
#[derive(Clone)]
pub struct Transport {
    link: Rc<DriverLink>,
}

/// What the clones of a transport share with their driver.
#[derive(Default)]
struct DriverLink {
    /// `None` after an abort, and once the connection is lost.
    writer: RefCell<Option<Writer>>,
    reading_paused: Cell<bool>,
    closing: Cell<bool>,
    driver: WakerSlot,
}

impl Transport {
    fn new(writer: Writer) -> Transport {
        Transport { link: Rc::new(DriverLink { writer: Some(writer).into(), ..DriverLink::default() }) }
    }

    fn with_writer<T>(&self, f: impl FnOnce(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        let lost = || io::Error::new(io::ErrorKind::NotConnected, "the transport's connection has ended");
        f(self.link.writer.borrow_mut().as_mut().ok_or_else(lost)?)
    }

    /// Queues `bytes`, as [`Writer::queue`] does.
    ///
    /// # Errors
    ///
    /// As for that, and `NotConnected` once the transport [is closing](Self::is_closing).
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if self.is_closing() {
            return Err(io::Error::new(io::ErrorKind::NotConnected, "the transport is closed"));
        }
        self.with_writer(|writer| writer.queue(bytes))?;
        self.link.driver.wake();
        Ok(())
    }

    /// Half-closes the connection after the queued bytes. Receiving goes on.
    pub fn write_eof(&self) -> io::Result<()> {
        self.with_writer(Writer::commit_shutdown)
    }

    /// Stops the calls of `data_received` and `eof_received`, so that the peer soon has to wait.
    pub fn pause_reading(&self) {
        self.link.reading_paused.set(true);
    }

    /// Undoes [`pause_reading`](Self::pause_reading).
    pub fn resume_reading(&self) {
        self.link.reading_paused.set(false);
        self.link.driver.wake();
    }

    /// Whether it is neither paused nor closing.
    pub fn is_reading(&self) -> bool {
        !self.link.reading_paused.get() && !self.is_closing()
    }

    /// Stops receiving, sends what is queued for as long as the peer [keeps taking it](crate::Builder::linger_timeout),
    /// and then closes the connection.
    pub fn close(&self) {
        self.link.writer.borrow().iter().for_each(Writer::linger);
        self.link.closing.set(true);
        self.link.driver.wake();
    }

    /// Discards what is queued, and resets the connection.
    pub fn abort(&self) {
        if let Some(writer) = self.link.writer.take() {
            writer.abort();
        }
        self.close();
    }

    /// Whether it has been closed or aborted, or the connection has been lost.
    pub fn is_closing(&self) -> bool {
        self.link.closing.get()
    }

    /// How many bytes the kernel has yet to take.
    pub fn queued(&self) -> usize {
        self.with_writer(|writer| Ok(writer.queued())).unwrap_or(0)
    }

    /// Sets the queue size above which `pause_writing` is called; 64 KiB by default.
    pub fn set_high_water(&self, bytes: usize) {
        self.link.writer.borrow_mut().iter_mut().for_each(|writer| writer.set_high_water(bytes));
        self.link.driver.wake();
    }

    /// As [`Writer::set_queue_limit`].
    pub fn set_queue_limit(&self, bytes: usize) {
        self.link.writer.borrow_mut().iter_mut().for_each(|writer| writer.set_queue_limit(bytes));
    }

    /// This end's address, on a TCP connection that has not ended.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.addr(socket::local_addr)
    }

    /// The peer's address, on a TCP connection that has not ended.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.addr(socket::peer_addr)
    }

    fn addr(&self, get: fn(BorrowedFd<'_>) -> io::Result<RawAddr>) -> io::Result<SocketAddr> {
        self.with_writer(|writer| get(writer.as_fd())?.to_inet())
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").field("queued", &self.queued()).field("closing", &self.is_closing()).finish()
    }
}

/// The future that turns what happens on a stream into a protocol's callbacks.
struct Driver<P: Protocol> {
    protocol: P,
    transport: Transport,
    /// `None` after the end of the stream.
    reader: Option<Reader>,
    writing_paused: bool,
    lost: bool,
}

impl<P: Protocol> Unpin for Driver<P> {}

impl<P: Protocol> Driver<P> {
    fn start((reader, writer): (Reader, Writer), protocol: P) -> Driver<P> {
        let transport = Transport::new(writer);
        let mut driver = Driver { protocol, transport, reader: Some(reader), writing_paused: false, lost: false };
        driver.protocol.connection_made(&driver.transport);
        driver
    }

    fn spawn(self, location: SpawnedAt) -> Transport {
        let transport = self.transport.clone();
        Handle::current().spawn_at(Some(location), self);
        transport
    }

    /// Makes at most one callback. Gives true when the connection has been closed.
    fn poll_step(&mut self, cx: &Context<'_>) -> Poll<io::Result<bool>> {
        let Driver { protocol, transport, reader, writing_paused, .. } = self;
        let mut slot = transport.link.writer.borrow_mut();
        let Some(writer) = &mut *slot else { return Poll::Ready(Ok(true)) };
        let (queued, high_water) = (writer.queued(), writer.high_water());
        let should_pause = queued > if *writing_paused { high_water / 4 } else { high_water };
        // Any progress of the queue wakes this task, and so does a failure.
        let flushed = writer.poll_flush(cx)?.is_ready();
        drop(slot);

        if transport.is_closing() {
            return if flushed { Poll::Ready(Ok(true)) } else { Poll::Pending };
        }
        if should_pause != *writing_paused {
            *writing_paused = should_pause;
            if should_pause {
                protocol.pause_writing(transport)
            } else {
                protocol.resume_writing(transport)
            }
            return Poll::Ready(Ok(false));
        }
        let Some(stream) = reader.as_mut().filter(|_| transport.is_reading()) else {
            return waiting_for("a protocol to use its transport");
        };
        match ready!(stream.poll_recv(cx))? {
            Some(data) => protocol.data_received(transport, &data),
            None => {
                *reader = None;
                if !protocol.eof_received(transport) {
                    transport.close();
                }
            }
        }
        Poll::Ready(Ok(false))
    }

    fn lose_connection(&mut self, error: Option<io::Error>) {
        (self.lost, self.reader) = (true, None);
        self.transport.link.closing.set(true);
        // The protocol hears of the failure, so the bytes that it cost need no report of their own.
        match self.transport.link.writer.take() {
            Some(writer) if error.as_ref().is_some_and(|error| error.raw_os_error().is_some()) => writer.abort(),
            writer => drop(writer),
        }
        self.protocol.connection_lost(error);
    }
}

impl<P: Protocol> Future for Driver<P> {
    type Output = io::Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Each step looks at all that the callbacks before it did, so they need not wake this task.
        self.transport.link.driver.clear();
        let error = loop {
            match self.poll_step(cx) {
                Poll::Ready(Ok(false)) => {}
                Poll::Ready(end) => break end.err(),
                Poll::Pending => {
                    self.transport.link.driver.register(cx.waker());
                    return Poll::Pending;
                }
            }
        };
        self.lose_connection(error);
        Poll::Ready(Ok(()))
    }
}

impl<P: Protocol> Drop for Driver<P> {
    fn drop(&mut self) {
        if !self.lost {
            let error =
                io::Error::new(io::ErrorKind::ConnectionAborted, "the connection's task was cancelled or panicked");
            Reporter::contain("`connection_lost`", || self.lose_connection(Some(error)));
        }
    }
}
