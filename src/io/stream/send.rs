//! A stream's sending side: one ordered queue, and one send in flight.
//!
//! 1. Bytes that were accepted are sent in order, whatever happens to the future, or to the writer, that brought them.
//! 2. No send on a socket waits for room. A watch does, so a peer that does not read costs no kernel worker.
//! 3. Only a send that goes out at once may hold a pool buffer. Anything that has to wait moves to the heap.
//! 4. The first failure is kept and ends all sending. If no caller ever sees it, the error handler does.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle` | Bytes are queued for later | `Deferred` |
//! | `Idle`, `Deferred` | A write, or the end of the turn | `InRing` or `OnThread`, as the route says |
//! | `Idle`, `Deferred`, `AwaitingRoom` | A direct send takes everything, or only a part | `Idle`, or `AwaitingRoom` |
//! | `InRing`, `OnThread` | The send took some bytes | `Idle`, and on from there if more are queued |
//! | `InRing` | The send took none | `AwaitingRoom` |
//! | Any but `Failed` | An error, an abort, the end of lingering or of the loop | `Failed` |

use super::route::{self, Inherited, SendRoute, StreamKind, ToSend};
use super::send_queue::SendQueue;
use super::{Fd, LAST_WRITTEN, Sent, Stream, errno};
use crate::buf::Buf;
use crate::io_loop::linger::{self, Lingerer};
use crate::io_loop::{BeforeWait, LoopError, LoopErrorKind, Op, WakerSlot, Watch, WatchOwner, budget, waiting_for};
use crate::ring::ops::{self, Access};
use crate::ring::{OpId, OpKind, Transfers};
use crate::sys::message::{self, Control};
use crate::sys::{fd, socket, transfer};
use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

#[derive(Clone, Copy, PartialEq, Debug)]
enum Sending {
    /// Nothing is queued. The watch may be waiting, for a write that has yet to give its bytes.
    Idle,
    /// A send starts at the end of this turn.
    Deferred,
    InRing(OpId),
    OnThread,
    AwaitingRoom,
    /// `told` is whether a caller or the error handler knows.
    Failed {
        errno: i32,
        told: bool,
    },
}

/// Who waits for the queue to be sent.
#[derive(Clone, Copy, PartialEq)]
enum Waiter {
    /// The writer, for as long as it likes.
    Writer,
    /// The writer, within the loop's limits on lingering.
    ClosingWriter,
    /// The loop alone, within those limits. A failure goes to its error handler.
    Loop,
}

pub(super) struct Outbound {
    queue: RefCell<SendQueue>,
    waker: WakerSlot,
    state: Cell<Sending>,
    pub(super) watch: Watch,
    /// The bytes that are queued or in flight.
    unsent: Cell<usize>,
    /// How many of them, from the front, end with a byte for which a call has said `Ok`.
    promised: Cell<usize>,
    /// No more bytes may come, and a half-close follows the last.
    is_shut_down: Cell<bool>,
    waiter: Cell<Waiter>,
    gathers: Cell<bool>,
    half_closes_on_drop: Cell<bool>,
}

impl Outbound {
    pub(super) fn new() -> Outbound {
        Outbound {
            queue: RefCell::default(),
            waker: WakerSlot::default(),
            state: Sending::Idle.into(),
            watch: Watch::new(libc::POLLOUT),
            unsent: 0.into(),
            promised: 0.into(),
            is_shut_down: false.into(),
            waiter: Waiter::Writer.into(),
            gathers: false.into(),
            half_closes_on_drop: false.into(),
        }
    }
}

// What a writer asks for.
impl Stream {
    #[inline]
    pub(in crate::io) fn unsent(&self) -> usize {
        self.outbound.unsent.get()
    }

    /// The bytes that the peer has yet to take, in the kernel or not.
    pub(in crate::io) fn untaken(&self) -> usize {
        let is_pipe = matches!(self.kind, StreamKind::Pipe | StreamKind::OfFile(Inherited::Pipe));
        let in_kernel = if is_pipe { fd::unread_len } else { socket::untaken_len };
        self.unsent() + in_kernel(self.as_fd()).unwrap_or(0)
    }

    pub(in crate::io) fn is_shut_down(&self) -> bool {
        self.outbound.is_shut_down.get()
    }

    #[inline]
    pub(in crate::io) fn set_gathers(&self, enabled: bool) {
        self.outbound.gathers.set(enabled);
    }

    pub(in crate::io) fn set_half_closes_on_drop(&self, enabled: bool) {
        self.outbound.half_closes_on_drop.set(enabled);
    }

    /// The failure that ended sending, if one has.
    #[inline]
    pub(in crate::io) fn check_failure(&self) -> io::Result<()> {
        let Sending::Failed { errno, .. } = self.outbound.state.get() else { return Ok(()) };
        self.outbound.state.set(Sending::Failed { errno, told: true });
        Err(io::Error::from_raw_os_error(errno))
    }

    /// Fails unless the stream takes more bytes. Every method that brings some needs this first.
    #[inline]
    pub(in crate::io) fn check_writable(&self) -> io::Result<()> {
        self.binding().check()?;
        self.check_failure()?;
        if self.is_shut_down() {
            return Err(io::Error::from_raw_os_error(libc::EPIPE));
        }
        if self.unsent() > self.limits().queue {
            return Err(over_limit(self.limits().queue));
        }
        Ok(())
    }

    /// Copies `bytes` to the queue, for a call that then says `Ok`. All that a turn queues leaves together at its end.
    #[inline]
    pub(in crate::io) fn send_later(self: &Rc<Self>, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.outbound.queue.borrow_mut().push_bytes(bytes);
        self.add_unsent(bytes.len());
        self.outbound.promised.set(self.unsent());
        if self.outbound.state.get() == Sending::Idle {
            self.outbound.state.set(Sending::Deferred);
            self.handle().defer(self.clone());
        }
    }

    /// Sends all of `slices`, and copies what cannot leave at once.
    #[inline]
    pub(in crate::io) fn send_slices(self: &Rc<Self>, slices: &[IoSlice<'_>]) -> io::Result<()> {
        let len = total_len(slices);
        let mut sent = self.try_at_once(ToSend::Slice, slices, len)?;
        if sent < len {
            self.add_unsent(len - sent);
            for slice in slices {
                self.outbound.queue.borrow_mut().push_bytes(slice.get(sent..).unwrap_or_default());
                sent = sent.saturating_sub(slice.len());
            }
            self.start();
        }
        Ok(())
    }

    /// Sends all of `buf`.
    #[inline]
    pub(in crate::io) fn send_buf(self: &Rc<Self>, mut buf: Buf) -> io::Result<()> {
        let sent = self.try_at_once(ToSend::Buffer, &[IoSlice::new(&buf)], buf.len())?;
        if sent == buf.len() {
            return Ok(());
        }
        buf.advance(sent);
        let is_first = self.unsent() == 0;
        self.add_unsent(buf.len());
        if is_first && self.kind.is_own_socket() && !self.outbound.watch.is_waiting() {
            self.outbound.state.set(Sending::InRing(self.handle().ring().send(self.clone(), buf)));
        } else {
            self.outbound.queue.borrow_mut().push_buf(buf);
            self.start();
        }
        Ok(())
    }

    /// Sends all of `buf`, which is not empty, for a file. A failure goes to the operation, and to nobody else.
    pub(in crate::io) fn send_for_file(self: &Rc<Self>, buf: Buf) -> Op<Sent> {
        let ((op, resolver), len) = (Op::unresolved(self.handle(), "a file write"), buf.len());
        self.file_link().inspect(|link| link.on_sent.set(Some(resolver)));
        let result = self.send_buf(buf);
        if self.unsent() == 0 {
            self.tell_file(result.map_err(|error| (len, error)));
        }
        op
    }

    /// Takes the first bytes of `slices`, and only on its way to `Ready`. Unless they are gathered, the kernel has them.
    #[inline]
    pub(in crate::io) fn poll_write(
        self: &Rc<Self>,
        cx: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let len = total_len(slices);
        let is_asked = self.outbound.gathers.get() && !self.outbound.watch.is_waiting();
        if !route::gathers_write(self.kind, is_asked, len) {
            return self.poll_direct(cx, || self.write_now(slices, len));
        }
        ready!(self.poll_drain(cx))?;
        self.check_writable()?;
        let len = self.len_of_one_write(len, route::MOST_PER_WRITE);
        let mut room = len;
        for slice in slices {
            self.send_later(&slice[..slice.len().min(room)]);
            room = room.saturating_sub(slice.len());
        }
        Poll::Ready(Ok(len))
    }

    /// At most `most`, except that an append to a file stays whole, so that no other appender can come in between.
    #[inline]
    fn len_of_one_write(&self, len: usize, most: usize) -> usize {
        let appends = || fd::flags(self.as_fd()).is_ok_and(|flags| flags & libc::O_APPEND != 0);
        if len <= most || (self.kind == StreamKind::Standard(Inherited::File) && appends()) { len } else { most }
    }

    /// Sends the first of `bytes` with `control`, on a Unix socket.
    pub(in crate::io) fn poll_write_with(
        self: &Rc<Self>,
        cx: &Context<'_>,
        bytes: &[u8],
        control: &Control,
    ) -> Poll<io::Result<usize>> {
        self.poll_direct(cx, || {
            let ring = self.handle().ring();
            let send = || message::send(self.as_fd(), &[IoSlice::new(bytes)], None, control);
            self.outbound.watch.attempt(self, || ring.direct(OpKind::Send, send))
        })
    }

    /// Waits until the queue is empty, and `write` has got through.
    #[inline]
    fn poll_direct(
        self: &Rc<Self>,
        cx: &Context<'_>,
        write: impl FnOnce() -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if self.outbound.state.get() == Sending::Deferred && self.binding().check().is_ok() {
            self.send_queued(ToSend::QueuedWithRoom);
        }
        ready!(self.poll_unsent_at_most(cx, 0))?;
        self.check_writable()?;
        let Poll::Ready(result) = write() else { return self.wait_for_peer(cx) };
        Poll::Ready(result.inspect_err(|error| {
            self.note_direct_error(error);
            _ = self.check_failure();
        }))
    }

    #[inline]
    pub(in crate::io) fn poll_drain(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.poll_unsent_at_most(cx, self.limits().high_water.min(self.limits().queue))
    }

    #[inline]
    pub(in crate::io) fn poll_unsent_at_most(&self, cx: &Context<'_>, most: usize) -> Poll<io::Result<()>> {
        ready!(self.binding().poll_check(cx))?;
        if self.unsent() > most {
            return self.wait_for_peer(cx);
        }
        LAST_WRITTEN.set(self);
        budget::poll_spend(cx).map(|()| self.check_failure())
    }

    #[inline]
    fn wait_for_peer<T>(&self, cx: &Context<'_>) -> Poll<T> {
        self.outbound.waker.register(cx.waker());
        waiting_for("the peer to take queued bytes")
    }
}

// Getting bytes to the kernel.
impl Stream {
    #[inline]
    fn route(&self, what: ToSend, len: usize) -> SendRoute {
        let is_repeat = std::ptr::eq(LAST_WRITTEN.get(), self);
        route::send_route(self.kind, what, len, is_repeat, self.load(), || self.handle().meter().count_send() == 0)
    }

    /// Sends a new message directly, if nothing is before it and its route is that. Returns how much of it has left.
    #[inline]
    fn try_at_once(self: &Rc<Self>, what: ToSend, slices: &[IoSlice<'_>], len: usize) -> io::Result<usize> {
        if len == 0 || self.unsent() > 0 || self.route(what, len) != SendRoute::Direct {
            return Ok(0);
        }
        let Poll::Ready(result) = self.write_now(slices, len) else { return Ok(0) };
        result.inspect_err(|error| self.fail(errno(error), Some(errno(error)), true))
    }

    /// Offers the kernel the `len` bytes of `slices`. If it has no room for them all, the watch is left waiting.
    #[inline]
    fn write_now(self: &Rc<Self>, slices: &[IoSlice<'_>], len: usize) -> Poll<io::Result<usize>> {
        if len == 0 {
            return Poll::Ready(Ok(0));
        }
        let ring = self.handle().ring();
        let offered = ring.direct_len(len.min(route::MOST_PER_SEND));
        let write = |slices: &[IoSlice<'_>]| match (self.kind, slices) {
            (StreamKind::Pipe, _) => transfer::write(self.as_fd(), slices),
            (_, [bytes]) => transfer::send(self.as_fd(), bytes),
            _ => message::send(self.as_fd(), slices, None, &Control::default()),
        };
        // The kernel takes a limited number of slices, however much room it has.
        let is_cut = offered < len || slices.len() > libc::UIO_MAXIOV as usize;
        let first = if is_cut { first_bytes(slices, offered) } else { Vec::new() };
        let (slices, offered) = if is_cut { (&first[..], total_len(&first)) } else { (slices, len) };
        let count = ready!(self.outbound.watch.attempt(self, || ring.direct(OpKind::Send, || write(slices))))?;
        budget::charge(route::direct_cost(count));
        if count < offered {
            self.outbound.watch.wait(self);
        }
        Poll::Ready(Ok(count))
    }

    #[inline]
    fn add_unsent(&self, count: usize) {
        if self.outbound.unsent.replace(self.unsent() + count) == 0 {
            linger::count_busy(self.handle(), 1);
        }
    }

    /// Starts to send what is queued, unless that is under way.
    #[inline]
    fn start(self: &Rc<Self>) {
        if matches!(self.outbound.state.get(), Sending::Idle | Sending::Deferred) && self.unsent() > 0 {
            let pieces = self.outbound.queue.borrow().pieces();
            self.send_queued(ToSend::Queued(pieces));
        }
    }

    fn send_queued(self: &Rc<Self>, what: ToSend) {
        let (Outbound { state, queue, watch, .. }, handle) = (&self.outbound, self.handle());
        let (ring, route) = (handle.ring(), self.route(what, self.unsent()));
        let first = || queue.borrow_mut().pop();
        match route {
            SendRoute::Thread => {
                let (stream, buf, file) = (self.clone(), first(), self.standard_fd());
                let bytes = &buf[..self.len_of_one_write(buf.len(), route::MOST_PER_SEND)];
                state.set(Sending::OnThread);
                // The call is counted here, and can be failed or shortened here, as the ring is out of the thread's reach.
                let bytes =
                    ring.direct_with(OpKind::Write, || Ok(bytes[..ring.direct_len(bytes.len())].to_vec()), |_| 0);
                let write = Op::blocking(handle, "a write to a file", move || transfer::write_file(file, &bytes?));
                write.then(move |result| {
                    stream.handle().ring().count_bytes(OpKind::Write, *result.as_ref().unwrap_or(&0));
                    stream.sent(buf, result);
                });
            }
            _ if ring.is_closed() => self.fail(libc::ECANCELED, None, false),
            _ if watch.is_waiting() => self.await_room(),
            SendRoute::Direct => self.send_queued_directly(),
            SendRoute::Ring => {
                watch.stop(handle);
                state.set(Sending::InRing(ring.send(self.clone(), first())));
            }
            SendRoute::Worker => {
                let (stream, from) = (self.clone(), first());
                let write =
                    ops::Write { fd: self.clone(), access: Access::Stream, range: 0..from.len(), from, slot: None };
                let done = move |(result, buf)| match result {
                    // A device that takes nothing would be offered the same bytes for ever.
                    Ok(0) => stream.sent(buf, Err(io::Error::from_raw_os_error(libc::EIO))),
                    result => stream.sent(buf, result),
                };
                state.set(Sending::InRing(ring.submit(write, done)));
                self.wait_within_limits();
            }
        }
    }

    fn send_queued_directly(self: &Rc<Self>) {
        let result = {
            let queue = self.outbound.queue.borrow();
            let slices = queue.slices();
            self.write_now(&slices, total_len(&slices))
        };
        match result {
            Poll::Pending => self.await_room(),
            Poll::Ready(Err(error)) => self.fail(errno(&error), Some(errno(&error)), false),
            Poll::Ready(Ok(count)) => {
                self.outbound.queue.borrow_mut().advance(count);
                // Either way, the rest waits for the next turn.
                match self.note_sent(count) {
                    true if self.kind == StreamKind::Pipe => self.await_room(),
                    true => self.send_queued(ToSend::Queued(1)),
                    false => {}
                }
                self.outbound.waker.wake();
            }
        }
    }

    fn await_room(self: &Rc<Self>) {
        self.outbound.state.set(Sending::AwaitingRoom);
        self.outbound.watch.wait(self);
        self.wait_within_limits();
    }

    /// Lets the loop give up the wait for the peer, once the writer has gone or the loop closes.
    fn wait_within_limits(self: &Rc<Self>) {
        // Whoever reads standard output may take as long as they like.
        if !matches!(self.kind, StreamKind::Standard(_)) {
            self.extras().place.join(self.handle(), self.clone());
        }
    }

    pub(super) fn on_writable(self: &Rc<Self>) {
        if self.outbound.state.get() == Sending::AwaitingRoom {
            self.send_queued(ToSend::QueuedWithRoom);
        } else {
            self.outbound.waker.wake();
        }
    }

    #[inline]
    pub(super) fn on_sent(self: &Rc<Self>, mut buf: Buf, result: io::Result<usize>) {
        let ring = self.handle().ring();
        let count = match (self.outbound.state.get(), result) {
            // It was given up meanwhile, but the reader must still hear what this send took from the socket.
            (Sending::Failed { .. }, result) => return self.on_send_failed(result.err().as_ref().map(errno)),
            (Sending::InRing(_) | Sending::OnThread, Ok(count)) => count,
            (Sending::InRing(_) | Sending::OnThread, Err(error)) => {
                self.outbound.state.set(Sending::Idle);
                return self.fail(errno(&error), Some(errno(&error)), false);
            }
            (state, _) => unreachable!("a send completed in {state:?}"),
        };
        if count < buf.len() {
            buf.advance(count);
            self.outbound.queue.borrow_mut().push_front(buf);
        } else {
            drop(buf);
        }
        if self.note_sent(count) {
            let is_socket = self.kind.is_own_socket()
                || matches!(self.kind, StreamKind::Standard(Inherited::Socket) | StreamKind::OfFile(Inherited::Socket));
            if count == 0 && is_socket && !ring.is_closed() { self.await_room() } else { self.start() }
        }
        self.outbound.waker.wake();
    }

    pub(super) fn has_send_in_ring(&self) -> bool {
        matches!(self.outbound.state.get(), Sending::InRing(_))
    }

    /// The kernel has taken `count` bytes that were unsent, and no send is in flight. Returns whether there are more.
    #[inline]
    fn note_sent(&self, count: usize) -> bool {
        self.outbound.state.set(Sending::Idle);
        self.outbound.unsent.set(self.unsent() - count);
        self.outbound.promised.update(|promised| promised.saturating_sub(count));
        if self.unsent() > 0 {
            return true;
        }
        self.on_queue_ended();
        self.tell_file(Ok(()));
        if self.is_shut_down() {
            self.half_close();
        }
        false
    }

    /// What was unsent has left, or has been discarded.
    #[inline]
    fn on_queue_ended(&self) {
        linger::count_busy(self.handle(), -1);
        self.extras.get().inspect(|extras| extras.place.leave(self.handle()));
    }

    #[inline]
    fn tell_file(&self, sent: Sent) {
        if let Some(resolver) = self.file_link().and_then(|link| link.on_sent.take()) {
            resolver.resolve(sent);
        }
    }
}

// The ways in which sending ends.
impl Stream {
    /// Refuses further bytes, and half-closes the stream once the queued ones have left.
    pub(in crate::io) fn shut_down(&self) {
        if !self.outbound.is_shut_down.replace(true) && self.unsent() == 0 {
            self.half_close();
        }
    }

    fn half_close(&self) {
        self.binding().get().inspect(|handle| self.outbound.watch.stop(handle));
        let result = match (&self.fd, self.kind) {
            // A stream that has lost bytes must not end cleanly.
            (_, StreamKind::Tcp) if matches!(self.outbound.state.get(), Sending::Failed { .. }) => Ok(()),
            (Fd::Owned(pipe), StreamKind::Pipe) => fd::close_in_place(pipe),
            (Fd::Owned(socket), _) => socket::shutdown_write(socket.as_fd()),
            // It stays open for the rest of the process.
            (Fd::Standard(_) | Fd::OfFile, _) => Ok(()),
        };
        // A connection that is already gone has nothing left to close, and no byte was lost by us.
        if let Err(error) = result
            && error.kind() != io::ErrorKind::NotConnected
        {
            self.fail(errno(&error), None, false);
        }
    }

    /// Discards what is queued, on purpose, and makes the close a reset.
    pub(in crate::io) fn abort(&self) {
        self.fail(libc::ECONNABORTED, None, true);
        _ = self.check_failure();
    }

    /// Lets the loop give up on the queue if the peer does not take it.
    pub(in crate::io) fn linger(&self) {
        self.outbound.waiter.set(Waiter::ClosingWriter);
        self.extras.get().zip(self.binding().get()).inspect(|(extras, handle)| extras.place.on_abandoned(handle));
    }

    /// Undoes the drop of the writer, if the stream is still sending on the current loop.
    pub(in crate::io) fn resume(&self) -> bool {
        let is_sending = self.unsent() > 0 && !self.is_shut_down() && self.handle().is_current();
        is_sending && self.outbound.waiter.replace(Waiter::Writer) == Waiter::Loop
    }

    pub(in crate::io) fn on_writer_dropped(self: &Rc<Self>) {
        // The next stream may get this one's address.
        LAST_WRITTEN.set(std::ptr::null());
        if self.outbound.half_closes_on_drop.get() {
            self.shut_down();
        }
        self.linger();
        self.outbound.waiter.set(Waiter::Loop);
        let Some(handle) = self.binding().get() else { return };
        if self.unsent() == 0 {
            self.outbound.watch.stop(handle);
            return self.report_failure("queued bytes");
        }
        self.start();
        if !handle.is_current() && !handle.ring().is_closed() {
            // No turn is coming, so give the kernel what it takes now.
            handle.settle();
        }
    }

    /// Keeps the error of a direct call if it is the connection's, since the socket tells it only once.
    pub(in crate::io) fn note_direct_error(&self, error: &io::Error) {
        use libc::{ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, EPIPE, ETIMEDOUT};
        let errno = errno(error);
        if let ECONNABORTED | ECONNREFUSED | ECONNRESET | EHOSTDOWN | EHOSTUNREACH | ENETUNREACH | EPIPE | ETIMEDOUT =
            errno
        {
            self.fail(errno, Some(errno), false);
        }
    }

    /// Ends sending and discards the queue, unless that has happened. `cause` is the error that a call took from the
    /// socket, if one did, and `told` is whether a caller gets it.
    #[cold]
    fn fail(&self, errno: i32, cause: Option<i32>, told: bool) {
        let state = self.outbound.state.get();
        if let Sending::Failed { .. } = state {
            return;
        }
        self.outbound.state.set(Sending::Failed { errno, told: told || self.file_link().is_some() });
        self.outbound.queue.take();
        if self.kind.is_own_socket() {
            // So that the peer cannot take what it got for the whole. This fails only where there is no connection.
            _ = socket::reset_on_close(self.as_fd());
        }
        let (lost, Some(handle)) = (self.outbound.unsent.take(), self.binding().get()) else { return };
        self.on_send_failed(cause);
        self.outbound.watch.stop(handle);
        if let Sending::InRing(send) = state {
            handle.abandon(send);
        }
        if lost > 0 {
            self.on_queue_ended();
            self.tell_file(Err((lost, io::Error::from_raw_os_error(errno))));
        }
        if self.outbound.waiter.get() == Waiter::Loop || handle.is_closed() {
            self.report_failure(&format!("{lost} queued bytes"));
        }
        self.outbound.waker.wake();
    }

    fn report_failure(&self, what: &str) {
        let Sending::Failed { errno, told: false } = self.outbound.state.get() else { return };
        self.outbound.state.set(Sending::Failed { errno, told: true });
        let handle = self.handle();
        let (why, cause) = match errno {
            libc::ECANCELED if handle.is_closed() => (" before the loop closed", None),
            libc::ECANCELED => (" in the time allowed after their stream was dropped", None),
            errno => ("", Some(io::Error::from_raw_os_error(errno))),
        };
        let error = LoopError::new(LoopErrorKind::Unsent, format!("{what} were not sent{why}"), cause);
        // A program whose output was cut short has failed, however early that happened.
        let is_at_end = handle.is_winding_down() || matches!(self.kind, StreamKind::Standard(_));
        let fails_close = is_at_end && self.outbound.promised.get() > 0 && self.origin.client.is_none();
        linger::report_loss(handle, error, fails_close);
    }
}

impl BeforeWait for Stream {
    fn before_wait(self: Rc<Self>) {
        self.start();
    }
}

impl Lingerer for Stream {
    fn is_abandoned(&self) -> bool {
        self.outbound.waiter.get() != Waiter::Writer
    }

    fn owed(&self) -> Option<usize> {
        let is_cut_off = self.origin.client.as_ref().is_some_and(|client| client.0.are_cut_off.get());
        (!is_cut_off).then(|| self.untaken())
    }

    fn give_up(self: Rc<Self>) {
        if self.unsent() > 0 {
            self.fail(libc::ECANCELED, None, false);
        }
    }
}

#[inline]
fn total_len(slices: &[IoSlice<'_>]) -> usize {
    slices.iter().map(|slice| slice.len()).sum()
}

/// The first `most` bytes of `slices`, in no more slices than one call takes.
#[cold]
pub(crate) fn first_bytes<'a>(slices: &'a [IoSlice<'_>], mut most: usize) -> Vec<IoSlice<'a>> {
    let parts = slices.iter().filter(|slice| !slice.is_empty()).map_while(|slice| {
        let part = &slice[..slice.len().min(most)];
        most -= part.len();
        (!part.is_empty()).then(|| IoSlice::new(part))
    });
    parts.take(libc::UIO_MAXIOV as usize).collect()
}

#[cold]
fn over_limit(limit: usize) -> io::Error {
    let why = format!("over {limit} bytes are queued and the peer is not taking them; wait with `drain`");
    io::Error::new(io::ErrorKind::QuotaExceeded, why)
}
