//! What a protocol can do to its connection. Each method only queues bytes or notes a wish, and wakes the driver.

use crate::io::Writer;
use crate::io_loop::WakerSlot;
use crate::sys::socket::{self, RawAddr};
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::{fmt, io};

#[derive(Default)]
pub(super) struct Shared {
    /// `None` after an abort, and once the connection is lost.
    pub(super) writer: RefCell<Option<Writer>>,
    pub(super) reading_paused: Cell<bool>,
    pub(super) closing: Cell<bool>,
    pub(super) driver: WakerSlot,
}

/// A connection as a [`Protocol`](super::Protocol) sees it. No method waits. Dropping it closes nothing.
#[derive(Clone)]
pub struct Transport {
    pub(super) shared: Rc<Shared>,
}

impl Transport {
    pub(super) fn new(writer: Writer) -> Transport {
        Transport { shared: Rc::new(Shared { writer: Some(writer).into(), ..Shared::default() }) }
    }

    fn with_writer<T>(&self, f: impl FnOnce(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        let lost = || io::Error::new(io::ErrorKind::NotConnected, "the transport's connection has ended");
        f(self.shared.writer.borrow_mut().as_mut().ok_or_else(lost)?)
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
        self.shared.driver.wake();
        Ok(())
    }

    /// Half-closes the connection after the queued bytes. Receiving goes on.
    pub fn write_eof(&self) -> io::Result<()> {
        self.with_writer(Writer::commit_shutdown)
    }

    /// Stops the calls of `data_received` and `eof_received`, so that the peer soon has to wait.
    pub fn pause_reading(&self) {
        self.shared.reading_paused.set(true);
    }

    /// Undoes [`pause_reading`](Self::pause_reading).
    pub fn resume_reading(&self) {
        self.shared.reading_paused.set(false);
        self.shared.driver.wake();
    }

    /// Whether it is neither paused nor closing.
    pub fn is_reading(&self) -> bool {
        !self.shared.reading_paused.get() && !self.is_closing()
    }

    /// Stops receiving, sends what is queued for as long as the peer [keeps taking it](crate::Builder::linger_timeout),
    /// and then closes the connection.
    pub fn close(&self) {
        self.shared.writer.borrow().iter().for_each(Writer::linger);
        self.shared.closing.set(true);
        self.shared.driver.wake();
    }

    /// Discards what is queued, and resets the connection.
    pub fn abort(&self) {
        if let Some(writer) = self.shared.writer.take() {
            writer.abort();
        }
        self.close();
    }

    /// Whether it has been closed or aborted, or the connection has been lost.
    pub fn is_closing(&self) -> bool {
        self.shared.closing.get()
    }

    /// How many bytes the kernel has yet to take.
    pub fn queued(&self) -> usize {
        self.with_writer(|writer| Ok(writer.queued())).unwrap_or(0)
    }

    /// Sets the queue size above which `pause_writing` is called; 64 KiB by default.
    pub fn set_high_water(&self, bytes: usize) {
        self.shared.writer.borrow_mut().iter_mut().for_each(|writer| writer.set_high_water(bytes));
        self.shared.driver.wake();
    }

    /// As [`Writer::set_queue_limit`].
    pub fn set_queue_limit(&self, bytes: usize) {
        self.shared.writer.borrow_mut().iter_mut().for_each(|writer| writer.set_queue_limit(bytes));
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
