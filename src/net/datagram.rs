//! What UDP and Unix datagram sockets share.
//!
//! By default the ring only waits, and a datagram goes straight between the kernel and the caller's slice, in the poll
//! that returns. A UDP socket may also read ahead and queue what it sends. Those datagrams belong to the socket, so a
//! dropped call loses none either way.

mod byte_queue;
mod failures;
mod held;
mod methods;
mod read_ahead;
mod receiving;
mod send_queue;
mod unsent;

pub(super) use methods::datagram_methods;

use crate::io::Readiness;
use crate::io_loop::{Handle, budget};
use crate::ring::OpKind;
use crate::sys::impl_as_fd;
use read_ahead::ReadAhead;
use send_queue::SendQueue;
use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll};

const TO_SEND: &str = "room to send a datagram";

/// A direct call that sends, and returns how many bytes.
pub(super) trait Transmit: FnMut(BorrowedFd<'_>) -> io::Result<usize> {}
impl<F: FnMut(BorrowedFd<'_>) -> io::Result<usize>> Transmit for F {}

pub(super) struct Datagrams {
    readiness: Readiness,
    reads_ahead: Cell<bool>,
    /// Made by the first wait with that setting, or with the send queue.
    read_ahead: OnceCell<Rc<ReadAhead>>,
    /// Made when the first datagram is queued.
    send_queue: OnceCell<Rc<SendQueue>>,
    pub(super) high_water: Cell<usize>,
    pub(super) queue_limit: Cell<usize>,
    /// Operations in the ring share it, and are finished before this is dropped.
    fd: Rc<OwnedFd>,
}

impl Datagrams {
    pub(super) fn new(fd: OwnedFd) -> Datagrams {
        Datagrams {
            readiness: Readiness::new(fd.as_fd()),
            reads_ahead: Cell::new(false),
            read_ahead: OnceCell::new(),
            send_queue: OnceCell::new(),
            high_water: Cell::new(64 * 1024),
            queue_limit: Cell::new(8 << 20),
            fd: Rc::new(fd),
        }
    }

    /// Makes the current loop the socket's, if it has none yet.
    pub(super) fn bind_to_loop(&self) -> io::Result<()> {
        self.readiness.binding().check().map(drop)
    }

    pub(super) fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        let connected = crate::sys::socket::connect(self.as_fd(), &peer.into());
        self.read_ahead.get().inspect(|ahead| ahead.note_peer(self.as_fd()));
        connected
    }

    /// The socket, in blocking mode.
    pub(super) fn into_fd(self) -> io::Result<OwnedFd> {
        self.read_ahead.get().inspect(|ahead| ahead.report_leftovers());
        let fd = self.fd.clone();
        drop(self);
        crate::sys::fd::set_nonblocking(fd.as_fd(), false)?;
        Rc::try_unwrap(fd).or_else(|shared| shared.try_clone())
    }

    /// The loop that counts a `try_` call, which needs none and binds to none.
    fn counting_loop(&self) -> Option<Handle> {
        self.readiness.binding().get().cloned().or_else(Handle::try_current)
    }

    #[inline]
    fn send_on(&self, handle: &Handle, call: &mut impl Transmit) -> io::Result<usize> {
        let mut send = || handle.ring().direct(OpKind::Send, || call(self.as_fd()));
        match self.read_ahead.get() {
            Some(ahead) => ahead.send(self.as_fd(), send),
            None => send(),
        }
    }

    #[inline]
    pub(super) async fn send(&self, mut call: impl Transmit) -> io::Result<usize> {
        if self.busy_queue().is_some() {
            self.send_queued_first().await?;
        }
        self.readiness.writing(TO_SEND).attempt(|handle| self.send_on(handle, &mut call)).await
    }

    pub(super) fn poll_send(&self, cx: &Context<'_>, mut call: impl Transmit) -> Poll<io::Result<usize>> {
        let send = |handle: &Handle| self.try_send_queued().and_then(|()| self.send_on(handle, &mut call));
        self.readiness.writing(TO_SEND).poll_attempt(cx, send)
    }

    pub(super) fn try_send(&self, mut call: impl Transmit) -> io::Result<usize> {
        self.try_send_queued()?;
        self.readiness.writing(TO_SEND).tried(match self.counting_loop() {
            Some(handle) => self.send_on(&handle, &mut call),
            None => call(self.as_fd()),
        })
    }

    pub(super) async fn writable(&self) -> io::Result<()> {
        self.send_queued_first().await?;
        self.readiness.writing(TO_SEND).wait().await
    }

    #[inline]
    fn busy_queue(&self) -> Option<&Rc<SendQueue>> {
        self.send_queue.get().filter(|queue| !queue.is_empty())
    }

    /// Fails with `WouldBlock` unless all that is queued leaves now.
    fn try_send_queued(&self) -> io::Result<()> {
        self.busy_queue().inspect(|queue| queue.send_early());
        self.busy_queue().map_or(Ok(()), |_| Err(io::ErrorKind::WouldBlock.into()))
    }

    /// Lets what is queued leave before what the caller does next.
    pub(super) async fn send_queued_first(&self) -> io::Result<()> {
        if let Some(queue) = self.busy_queue() {
            poll_fn(|cx| self.readiness.binding().poll_check(cx)).await?;
            queue.send_early();
            queue.wait_until_at_most(0).await;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn queue(&self, bytes: &[u8], to: Option<SocketAddr>) -> io::Result<()> {
        let handle = self.readiness.binding().check()?;
        let queue = self.send_queue.get_or_init(|| SendQueue::new(&self.fd, handle, self.read_ahead(handle).clone()));
        if queue.weight() > self.queue_limit.get() {
            let why = "the socket's queue of datagrams is over its limit: call `drain` between them";
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        }
        queue.push(bytes, to);
        Ok(())
    }

    pub(super) fn queued(&self) -> usize {
        self.send_queue.get().map_or(0, |queue| queue.bytes())
    }

    #[inline]
    async fn wait_for_queue(&self, weight: usize) -> io::Result<()> {
        poll_fn(|cx| budget::poll_spend(cx)).await;
        self.readiness.binding().check()?;
        if let Some(queue) = self.send_queue.get().filter(|queue| queue.weight() > weight) {
            queue.wait_until_at_most(weight).await;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn drain(&self) -> impl Future<Output = io::Result<()>> {
        self.wait_for_queue(self.high_water.get().min(self.queue_limit.get()))
    }

    pub(super) async fn flush(&self) -> io::Result<()> {
        self.wait_for_queue(0).await?;
        self.send_queue.get().map_or(Ok(()), |queue| queue.take_failure())
    }
}

impl Drop for Datagrams {
    fn drop(&mut self) {
        self.read_ahead.get().inspect(|ahead| ahead.stop());
        self.send_queue.get().inspect(|queue| queue.on_socket_dropped());
    }
}

impl_as_fd!(Datagrams, fd);
