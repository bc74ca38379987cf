//! Every way to receive a datagram: first what was read ahead, and then from the socket.

use super::Datagrams;
use super::read_ahead::ReadAhead;
use crate::io::{Caller, Side};
use crate::io_loop::{Handle, budget};
use crate::ring::OpKind;
use crate::sys::message::{self, Message};
use crate::sys::socket::RawAddr;
use crate::sys::transfer::Target;
use libc::c_int;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// Where the next datagram is. Its methods do not wait.
#[derive(Clone, Copy)]
pub(in crate::net) struct Next<'a>(Location<'a>);

#[derive(Clone, Copy)]
enum Location<'a> {
    Held(&'a Datagrams, &'a ReadAhead),
    /// With the loop that counts the call.
    Socket(&'a Datagrams, Option<&'a Handle>),
}

impl Next<'_> {
    /// Gives the length and what `parse` makes of the sender. A `RawAddr` is too large to be passed up cheaply.
    #[inline(always)]
    pub(in crate::net) fn recv_from<A>(
        self,
        buf: &mut [u8],
        flags: c_int,
        parse: impl Fn(&RawAddr) -> io::Result<A>,
    ) -> io::Result<(usize, A)> {
        let consume = flags & libc::MSG_PEEK == 0;
        match self.0 {
            Location::Held(datagrams, ahead) => {
                let (len, source) =
                    ahead.read(&datagrams.fd, consume, |datagram| (datagram.copy_to(buf), *datagram.source))?;
                Ok((len, parse(&source.into())?))
            }
            Location::Socket(datagrams, handle) => {
                let mut source = RawAddr::blank();
                let receive = || message::recv_from(datagrams.as_fd(), buf, flags, &mut source);
                let len = direct(handle, receive, |&len| if consume { len } else { 0 })?;
                if consume {
                    datagrams.note_received(len);
                }
                Ok((len, parse(&source)?))
            }
        }
    }

    /// Shows `control` the level, type and data of each control message other than descriptors.
    pub(in crate::net) fn recv_msg(
        self,
        buf: &mut [u8],
        control: impl FnMut(c_int, c_int, &[u8]),
    ) -> io::Result<Message> {
        match self.0 {
            Location::Held(datagrams, ahead) => ahead.read(&datagrams.fd, true, |datagram| datagram.recv(buf, control)),
            Location::Socket(datagrams, handle) => {
                direct(handle, || message::recv(datagrams.as_fd(), Target::Slice(buf), control), |message| message.len)
                    .inspect(|message| datagrams.note_received(message.len))
            }
        }
    }
}

#[inline(always)]
fn direct<T>(
    handle: Option<&Handle>,
    call: impl FnOnce() -> io::Result<T>,
    bytes_moved: impl FnOnce(&T) -> usize,
) -> io::Result<T> {
    match handle {
        Some(handle) => handle.ring().direct_with(OpKind::Recv, call, bytes_moved),
        None => call(),
    }
}

/// Who has the next datagram, or will have.
enum Route<'a> {
    Held(&'a ReadAhead),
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

    pub(super) fn read_ahead(&self, handle: &Handle) -> &Rc<ReadAhead> {
        self.read_ahead.get_or_init(|| ReadAhead::new(handle, self.reading().waiters(), self.as_fd()))
    }

    /// The socket's pending error, if a receive in the ring may have taken it.
    pub(in crate::net) fn take_error_read_ahead(&self) -> Option<io::Error> {
        self.read_ahead.get()?.take_error(self.as_fd()).err()
    }

    #[inline]
    fn held(&self) -> Option<&ReadAhead> {
        self.read_ahead.get().filter(|ahead| ahead.has_result()).map(Rc::as_ref)
    }

    #[inline]
    fn note_received(&self, len: usize) {
        self.read_ahead.get().inspect(|ahead| ahead.saw(len));
    }

    /// Starts to read ahead if that is the way to get the next datagram.
    #[inline]
    fn route(&self, handle: &Handle) -> Route<'_> {
        match self.read_ahead.get() {
            Some(ahead) if ahead.has_result() => Route::Held(ahead),
            Some(ahead) if !ahead.is_idle() => Route::Ring,
            _ if self.reads_ahead.get() => self.start_reading_ahead(handle),
            _ => Route::Socket,
        }
    }

    fn start_reading_ahead(&self, handle: &Handle) -> Route<'_> {
        let ahead = self.read_ahead(handle);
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
        let handle = ready!(self.readiness.binding().poll_check(cx))?;
        match self.route(handle) {
            Route::Held(ahead) => Poll::Ready(call(Next(Location::Held(self, ahead)))),
            Route::Ring => self.reading().park(cx, caller),
            Route::Socket => self.reading().poll_call(cx, caller, || call(Next(Location::Socket(self, Some(handle))))),
        }
    }

    /// A short cut past [`recv`](Self::recv), if a datagram is held and no other call is ahead. Returning through that
    /// future costs more than taking a small datagram does.
    #[inline]
    pub(in crate::net) fn next_at_once(&self) -> Option<Next<'_>> {
        self.held().filter(|_| self.reading().may_skip_lock()).map(|ahead| Next(Location::Held(self, ahead)))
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
        match self.held() {
            Some(ahead) => call(Next(Location::Held(self, ahead))),
            None => self.reading().tried(call(Next(Location::Socket(self, self.counting_loop().as_ref())))),
        }
    }

    pub(in crate::net) async fn readable(&self) -> io::Result<()> {
        let _lock = self.reading().lock().await;
        poll_fn(|cx| {
            let handle = ready!(self.readiness.binding().poll_check(cx))?;
            match self.route(handle) {
                Route::Held(_) => Poll::Ready(Ok(())),
                Route::Ring => self.reading().park(cx, Caller::LockHolder),
                Route::Socket => self.reading().poll_ready(cx),
            }
        })
        .await
    }
}
