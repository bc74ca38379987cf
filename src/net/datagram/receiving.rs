//! Every way to receive a datagram: first what was read ahead, and then from the socket.

use super::Datagrams;
use super::read_ahead::ReadAhead;
use crate::io::{Caller, Side};
use crate::io_loop::{Handle, budget};
use crate::ring::OpKind;
use crate::sys::message::{self, Datagram, Message};
use crate::sys::socket::RawAddr;
use crate::sys::transfer::Target;
use libc::c_int;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};

/// Where the next datagram is. Its methods do not wait.
#[derive(Clone, Copy)]
pub(in crate::net) struct Next<'a> {
    datagrams: &'a Datagrams,
    /// The loop that counts the call.
    handle: Option<&'a Handle>,
}

impl Next<'_> {
    #[inline]
    fn held<T>(self, consume: bool, read: impl FnOnce(Datagram<'_>) -> T) -> Option<io::Result<T>> {
        self.datagrams.read_ahead.get()?.read(consume, read)
    }

    #[inline]
    fn direct<T>(self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match self.handle {
            Some(handle) => handle.ring().direct(OpKind::Recv, call),
            None => call(),
        }
    }

    #[inline]
    fn count(self, len: usize) {
        self.handle.inspect(|handle| handle.ring().count_bytes_in(len));
        self.datagrams.read_ahead.get().inspect(|ahead| ahead.saw(len));
    }

    #[inline]
    pub(in crate::net) fn recv_from(self, buf: &mut [u8]) -> io::Result<(usize, RawAddr)> {
        self.held(true, |datagram| datagram.recv_from(buf)).unwrap_or_else(|| {
            self.direct(|| message::recv_from(self.datagrams.as_fd(), buf, 0)).inspect(|&(len, _)| self.count(len))
        })
    }

    pub(in crate::net) fn peek_from(self, buf: &mut [u8]) -> io::Result<(usize, RawAddr)> {
        self.held(false, |datagram| datagram.recv_from(buf))
            .unwrap_or_else(|| self.direct(|| message::recv_from(self.datagrams.as_fd(), buf, libc::MSG_PEEK)))
    }

    /// Shows `control` the level, type and data of each control message other than descriptors.
    pub(in crate::net) fn recv_msg(
        self,
        buf: &mut [u8],
        mut control: impl FnMut(c_int, c_int, &[u8]),
    ) -> io::Result<Message> {
        self.held(true, |datagram| datagram.recv(buf, &mut control)).unwrap_or_else(|| {
            let received = self.direct(|| message::recv(self.datagrams.as_fd(), Target::Slice(buf), control));
            received.inspect(|message| self.count(message.len))
        })
    }
}

/// Who has the next datagram, or will have.
enum Route {
    Held,
    Ring,
    Socket,
}

impl Datagrams {
    #[inline]
    fn reading(&self) -> Side<'_> {
        self.readiness.reading("a datagram")
    }

    pub(in crate::net) fn set_read_ahead(&self, enabled: bool) {
        self.reads_ahead.set(enabled);
        self.read_ahead.get().filter(|_| !enabled).inspect(|ahead| ahead.stop());
    }

    pub(in crate::net) fn reads_ahead(&self) -> bool {
        self.reads_ahead.get()
    }

    /// The socket's pending error, if a receive in the ring has taken it.
    pub(in crate::net) fn take_error_read_ahead(&self) -> Option<io::Error> {
        self.read_ahead.get().inspect(|ahead| ahead.stop())?.take_error()
    }

    /// Starts to read ahead if that is the way to get the next datagram.
    #[inline]
    fn route(&self, handle: &Handle) -> Route {
        match self.read_ahead.get() {
            Some(ahead) if ahead.has_result() => Route::Held,
            Some(ahead) if !ahead.is_idle() => Route::Ring,
            _ if self.reads_ahead.get() => self.start_reading_ahead(handle),
            _ => Route::Socket,
        }
    }

    fn start_reading_ahead(&self, handle: &Handle) -> Route {
        let ahead = self.read_ahead.get_or_init(|| ReadAhead::new(handle, self.reading().waiters()));
        ahead.start(&self.fd);
        if ahead.is_idle() {
            return Route::Socket;
        }
        self.reading().stop_watching();
        Route::Ring
    }

    #[inline]
    fn poll_next<T>(
        &self,
        cx: &Context<'_>,
        caller: Caller,
        call: &mut impl FnMut(Next<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let handle = ready!(self.readiness.binding.poll_check(cx))?;
        let mut call = || call(Next { datagrams: self, handle: Some(handle) });
        match self.route(handle) {
            Route::Held => Poll::Ready(call()),
            Route::Ring => self.reading().park(cx, caller),
            Route::Socket => self.reading().poll_call(cx, handle, caller, call),
        }
    }

    #[inline]
    pub(in crate::net) async fn recv<T>(&self, mut call: impl FnMut(Next<'_>) -> io::Result<T>) -> io::Result<T> {
        let _lock = self.reading().lock().await;
        poll_fn(|cx| self.poll_next(cx, Caller::LockHolder, &mut call)).await
    }

    pub(in crate::net) fn poll_recv<T>(
        &self,
        cx: &Context<'_>,
        mut call: impl FnMut(Next<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        ready!(budget::poll_spend(cx));
        self.poll_next(cx, Caller::Poller, &mut call)
    }

    pub(in crate::net) fn try_recv<T>(&self, call: impl FnOnce(Next<'_>) -> io::Result<T>) -> io::Result<T> {
        // The ring may have taken a datagram that it has yet to hand over, and that comes before those in the socket.
        self.read_ahead.get().filter(|ahead| !ahead.has_result()).inspect(|ahead| ahead.stop());
        self.reading().tried(call(Next { datagrams: self, handle: self.counting_loop().as_ref() }))
    }

    pub(in crate::net) async fn readable(&self) -> io::Result<()> {
        let _lock = self.reading().lock().await;
        poll_fn(|cx| {
            let handle = ready!(self.readiness.binding.poll_check(cx))?;
            match self.route(handle) {
                Route::Held => Poll::Ready(Ok(())),
                Route::Ring => self.reading().park(cx, Caller::LockHolder),
                Route::Socket => self.reading().poll_ready(cx, handle),
            }
        })
        .await
    }
}
