//! A stream's sending side: one ordered queue, and one send in flight.
//!
//! 1. Bytes that were accepted are sent in order, whatever happens to the future, or to the writer, that brought them.
//! 2. Only a send that goes out at once may hold a pool buffer. Anything that has to wait moves to the heap.
//! 3. The first failure is kept and ends all sending. If no caller ever sees it, the error handler does.

use super::Descriptor;
use super::channel::{BULK, BULK_COST, Channel, errno};
use crate::io_loop::{BeforeWait, Handle, LoopError, LoopErrorKind, WakerSlot, budget, waiting_for};
use crate::ring::ops::{self, Place, Timeout};
use crate::ring::{Buf, OpId, OpKind};
use crate::sys::socket;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll};

#[derive(Default)]
pub(super) struct Outbound {
    /// The newest queued bytes. Small writes gather here, so that they leave in one send.
    tail: RefCell<Buf>,
    rare: RefCell<Option<Box<Rare>>>,
    waker: WakerSlot,
    send: Cell<Option<OpId>>,
    /// The bytes that are queued or in flight.
    unsent: Cell<usize>,
    /// The error number that ended sending, or zero.
    failure: Cell<i32>,
    /// A caller or the error handler has been told of the failure.
    failure_told: Cell<bool>,
    /// A send will start at the end of this turn.
    deferred: Cell<bool>,
    /// No more bytes are accepted, and a half-close follows the last one.
    shut_down: Cell<bool>,
    writer_gone: Cell<bool>,
}

/// State that most streams never need.
#[derive(Default)]
struct Rare {
    /// Queued buffers that come before `tail`.
    earlier: VecDeque<Buf>,
    /// The time limit for sending after the writer was dropped.
    linger: Option<OpId>,
    linger_over: bool,
}

impl Outbound {
    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.unsent.get()
    }

    fn with_rare<R>(&self, f: impl FnOnce(&mut Rare) -> R) -> R {
        f(self.rare.borrow_mut().get_or_insert_default())
    }

    #[inline]
    fn pop(&self) -> Buf {
        let earlier = self.rare.borrow_mut().as_mut().and_then(|rare| rare.earlier.pop_front());
        earlier.unwrap_or_else(|| self.tail.take())
    }

    #[inline]
    pub(super) fn check(&self) -> io::Result<()> {
        match self.failure.get() {
            0 => Ok(()),
            errno => {
                self.failure_told.set(true);
                Err(io::Error::from_raw_os_error(errno))
            }
        }
    }
}

impl Channel {
    /// Returns the loop if the stream takes more bytes.
    #[inline]
    pub(super) fn check_writable(&self) -> io::Result<&Handle> {
        let (handle, outbound) = (self.binding.check()?, &self.outbound);
        outbound.check()?;
        if outbound.shut_down.get() {
            return Err(io::Error::from_raw_os_error(libc::EPIPE));
        }
        let limit = self.limits().queue;
        if outbound.unsent() > limit {
            let why = format!("over {limit} bytes are queued and the peer is not taking them; wait with `drain`");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        }
        Ok(handle)
    }

    #[inline]
    fn add_unsent(&self, handle: &Handle, count: usize) {
        if self.outbound.unsent.replace(self.outbound.unsent() + count) == 0 {
            handle.writer_became_busy();
        }
    }

    /// Copies `bytes`, which are not empty, to the end of the queue.
    #[inline]
    pub(super) fn push_bytes(&self, handle: &Handle, bytes: &[u8]) {
        self.outbound.tail.borrow_mut().extend(bytes);
        self.add_unsent(handle, bytes.len());
    }

    /// Sends `buf`, which is not empty, after what is queued. Only a small one behind other bytes is copied.
    #[inline]
    pub(super) fn push_buf(self: &Rc<Self>, handle: &Handle, mut buf: Buf) {
        let outbound = &self.outbound;
        if outbound.unsent() == 0 {
            self.add_unsent(handle, buf.len());
            return self.submit(handle, buf);
        }
        if buf.len() < BULK {
            self.push_bytes(handle, &buf);
        } else {
            self.add_unsent(handle, buf.len());
            buf.leave_pool();
            let pieces = [outbound.tail.take(), buf].into_iter().filter(|piece| !piece.is_empty());
            outbound.with_rare(|rare| rare.earlier.extend(pieces));
        }
        self.start_sending(handle);
    }

    #[inline]
    fn submit(self: &Rc<Self>, handle: &Handle, buf: Buf) {
        let send =
            if self.fd.is_socket() { handle.ring().send(self.clone(), buf) } else { self.submit_write(handle, buf) };
        self.outbound.send.set(Some(send));
    }

    fn submit_write(self: &Rc<Self>, handle: &Handle, mut buf: Buf) -> OpId {
        buf.leave_pool();
        let (channel, ring) = (self.clone(), handle.ring());
        if let Descriptor::Standard(fd) = self.fd {
            let write = ops::Write { fd, place: Place::Stream, range: 0..buf.len(), from: buf };
            return ring.submit(write, move |(result, buf)| channel.on_sent(buf, result));
        }
        let handle = handle.clone();
        ring.submit(ops::Poll { fd: self.clone(), events: libc::POLLOUT }, move |room| {
            let result = room.and_then(|()| channel.write_now(&handle, &[IoSlice::new(&buf)]));
            channel.on_sent(buf, result);
        })
    }

    /// Returns how much the kernel took without waiting, which may be nothing.
    #[inline]
    fn write_now(&self, handle: &Handle, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (ring, first) = (handle.ring(), &slices[0]);
        let shortened = [IoSlice::new(&first[..ring.direct_len(first.len())])];
        let slices = if shortened[0].len() < first.len() { &shortened } else { slices };
        let kind = if matches!(self.fd, Descriptor::StandardFile(_)) { OpKind::Write } else { OpKind::Send };
        match ring.direct(kind, || self.fd.write_now(slices)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
            result => result,
        }
    }

    /// Gives the kernel as much of a message as it takes at once, and returns how much that was. That is worth a
    /// system call of its own if the message `is_large`, or if the ring would have nothing to batch it with.
    #[inline]
    pub(super) fn send_directly(&self, handle: &Handle, slices: &[IoSlice<'_>], is_large: bool) -> io::Result<usize> {
        let may = self.outbound.unsent() == 0 && !matches!(self.fd, Descriptor::Standard(_));
        if !may || !(is_large || (handle.jobs_in_turn() == 1 && handle.count_send() == 0)) {
            return Ok(0);
        }
        budget::charge(if is_large { BULK_COST } else { 0 });
        self.write_now(handle, slices).inspect_err(|error| {
            self.outbound.failure.set(errno(error));
            self.outbound.failure_told.set(true);
            self.give_up_connection();
        })
    }

    /// Starts a send now, unless one is in flight or nothing is queued.
    #[inline]
    pub(super) fn start_sending(self: &Rc<Self>, handle: &Handle) {
        let outbound = &self.outbound;
        if outbound.send.get().is_none() && outbound.unsent() > 0 {
            self.submit(handle, outbound.pop());
        }
    }

    /// Starts a send at the end of this turn, so that all that the turn queues leaves together.
    #[inline]
    pub(super) fn start_sending_later(self: &Rc<Self>, handle: &Handle) {
        if self.outbound.send.get().is_none() && !self.outbound.deferred.replace(true) {
            handle.defer(self.clone());
        }
    }

    /// Waits until no more than `most` bytes are unsent.
    #[inline]
    pub(super) fn poll_unsent_at_most(&self, cx: &Context<'_>, most: usize) -> Poll<io::Result<()>> {
        std::task::ready!(self.binding.poll_check(cx))?;
        if self.outbound.unsent() > most {
            self.outbound.waker.register(cx.waker());
            return waiting_for("the peer to take queued bytes");
        }
        budget::poll_spend(cx).map(|()| self.outbound.check())
    }

    /// Refuses further bytes, and half-closes the stream once the queued ones have left.
    pub(super) fn shut_down(&self) {
        if !self.outbound.shut_down.replace(true) && self.outbound.unsent() == 0 {
            self.half_close();
        }
    }

    fn half_close(&self) {
        // A connection that is already gone has nothing left to close, and no byte was lost by us.
        if let Err(error) = self.fd.half_close()
            && error.kind() != io::ErrorKind::NotConnected
            && self.outbound.failure.get() == 0
        {
            self.outbound.failure.set(errno(&error));
        }
    }

    #[inline]
    pub(super) fn on_sent(self: Rc<Self>, mut buf: Buf, result: io::Result<usize>) {
        let (outbound, handle) = (&self.outbound, self.binding.get().expect("a stream that sends has a loop"));
        outbound.send.set(None);
        let count = match result {
            Ok(count) => count,
            Err(error) => return self.fail(handle, errno(&error)),
        };
        handle.ring().count_bytes_out(count);
        outbound.unsent.set(outbound.unsent() - count);
        if outbound.unsent() == 0 {
            drop(buf);
            self.become_idle(handle);
            if outbound.shut_down.get() {
                self.half_close();
            }
        } else if handle.ring().is_closed() || outbound.rare.borrow().as_ref().is_some_and(|rare| rare.linger_over) {
            return self.fail(handle, libc::ECANCELED);
        } else if count < buf.len() {
            buf.advance(count);
            outbound.send.set(Some(self.submit_write(handle, buf)));
        } else {
            self.start_sending(handle);
        }
        outbound.waker.wake();
    }

    #[inline]
    fn become_idle(&self, handle: &Handle) {
        handle.writer_became_idle();
        if let Some(linger) = self.outbound.rare.take().and_then(|rare| rare.linger) {
            handle.ring().cancel(linger);
        }
    }

    #[cold]
    fn fail(&self, handle: &Handle, errno: i32) {
        let outbound = &self.outbound;
        let lost = outbound.unsent.take();
        outbound.failure.set(errno);
        outbound.tail.take();
        self.become_idle(handle);
        self.give_up_connection();
        if (outbound.writer_gone.get() || handle.ring().is_closed()) && !outbound.failure_told.get() {
            self.report_failure(handle, &format!("{lost} queued bytes were"));
        }
        outbound.waker.wake();
    }

    fn give_up_connection(&self) {
        if self.fd.is_socket() {
            self.restart_receive();
            // The peer must not take what it got for the whole. This fails only where there is no connection to reset.
            _ = socket::reset_on_close(self.fd.as_fd());
        }
    }

    /// Discards what is queued, on purpose, and makes the close a reset.
    pub(super) fn abort(&self) {
        let outbound = &self.outbound;
        outbound.failure_told.set(true);
        match (self.binding.get(), outbound.send.get()) {
            (Some(handle), Some(send)) => self.stop_sending(handle, send),
            (Some(handle), None) if outbound.unsent() > 0 => self.fail(handle, libc::ECONNABORTED),
            _ => {}
        }
        self.give_up_connection();
    }

    /// Makes the send in flight the last one.
    fn stop_sending(&self, handle: &Handle, send: OpId) {
        self.outbound.with_rare(|rare| rare.linger_over = true);
        handle.ring().cancel(send);
    }

    fn report_failure(&self, handle: &Handle, what_was: &str) {
        self.outbound.failure_told.set(true);
        let (why, cause) = match self.outbound.failure.get() {
            libc::ECANCELED if handle.ring().is_closed() => (" before the loop closed", None),
            libc::ECANCELED => (" in the time allowed after their stream was dropped", None),
            errno => ("", Some(io::Error::from_raw_os_error(errno))),
        };
        handle.report(LoopError::new(LoopErrorKind::Unsent, format!("{what_was} not sent{why}"), cause));
    }

    pub(super) fn on_writer_dropped(self: &Rc<Self>) {
        let outbound = &self.outbound;
        outbound.writer_gone.set(true);
        let Some(handle) = self.binding.get() else { return };
        if outbound.unsent() > 0 && !handle.ring().is_closed() {
            self.linger(handle);
        } else if outbound.failure.get() != 0 && !outbound.failure_told.get() {
            self.report_failure(handle, "queued bytes were");
        }
    }

    /// Goes on sending without a writer, for a bounded time.
    fn linger(self: &Rc<Self>, handle: &Handle) {
        self.start_sending(handle);
        let channel = Rc::downgrade(self);
        let timeout = handle.ring().submit(Timeout::new(handle.settings().linger_timeout), move |ran_out| {
            if let Some(channel) = channel.upgrade().filter(|_| ran_out)
                && let (Some(send), Some(handle)) = (channel.outbound.send.get(), channel.binding.get())
            {
                channel.stop_sending(handle, send);
            }
        });
        self.outbound.with_rare(|rare| rare.linger = Some(timeout));
        if !handle.is_current() {
            // No turn is coming, so give the kernel what it takes now.
            handle.settle();
        }
    }
}

impl BeforeWait for Channel {
    fn before_wait(self: Rc<Self>) {
        self.outbound.deferred.set(false);
        if let Some(handle) = self.binding.get() {
            self.start_sending(handle);
        }
    }
}
