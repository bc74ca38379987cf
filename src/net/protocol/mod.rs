//! asyncio's lower level: a [`Protocol`] is called back with what happens on its [`Transport`].

mod driver;
mod transport;

pub use transport::Transport;

use super::{Server, TcpStream, ToSocketAddrs, UnixStream, start_server, start_unix_server, unix};
use driver::Driver;
use std::io;
use std::path::Path;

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
            let report = crate::io_loop::LoopError::io("a protocol's connection failed", error);
            crate::io_loop::Reporter::current().report(report);
        }
    }
}

/// As [`start_server`], with a [`Protocol`] from `make` for each connection.
///
/// # Cancel safety
///
/// Cancel safe. It waits only to look up a name, before anything is bound.
pub async fn create_server<P: Protocol>(
    addr: impl ToSocketAddrs,
    make: impl Fn() -> P + 'static,
) -> io::Result<Server> {
    start_server(addr, move |stream, _| Driver::start(stream.into_halves(), make())).await
}

/// As [`start_unix_server`], with a [`Protocol`] from `make` for each connection.
///
/// # Cancel safety
///
/// It finishes in its first poll.
pub async fn create_unix_server<P: Protocol>(
    path: impl AsRef<Path>,
    make: impl Fn() -> P + 'static,
) -> io::Result<Server<unix::SocketAddr>> {
    start_unix_server(path, move |stream, _| Driver::start(stream.into_halves(), make())).await
}

/// Connects as [`TcpStream::connect`] does, with `TCP_NODELAY`, and runs `protocol` on the connection.
///
/// [`connection_made`](Protocol::connection_made) has been called by the time this returns.
///
/// # Cancel safety
///
/// Dropping the call closes its socket, and drops `protocol` uncalled.
pub async fn create_connection(addr: impl ToSocketAddrs, protocol: impl Protocol) -> io::Result<Transport> {
    let stream = TcpStream::connect(addr).await?;
    stream.set_nodelay(true)?;
    Ok(Driver::start(stream.into_halves(), protocol).spawn())
}

/// As [`create_connection`], to the Unix socket at `path`.
///
/// # Cancel safety
///
/// Cancel safe. A dropped call has made no connection.
pub async fn create_unix_connection(path: impl AsRef<Path>, protocol: impl Protocol) -> io::Result<Transport> {
    Ok(Driver::start(UnixStream::connect(path).await?.into_halves(), protocol).spawn())
}
