//! A stream's receiving side: getting bytes from the kernel, in order, and keeping them until they are read.
//!
//! 1. At most one receive is in flight, and nothing is read directly while one is.
//! 2. A receive starts only for a reader who lacks bytes, and ends by itself after a bounded number. That bounds what
//!    a stream holds unread, and leaves the rest to the sender's flow control.
//! 3. On TCP, small messages come through the ring, in pool buffers. After a large one, or when the pool is empty,
//!    the stream waits for readability instead and reads straight into its final place.

use super::Descriptor;
use super::channel::{BULK, BULK_COST, Channel, errno};
use crate::io_loop::{Handle, WakerSlot, budget, waiting_for};
use crate::ring::ops::{Place, Read};
use crate::ring::{Buf, OpId, OpKind, Trigger, Watch, Watcher, spare};
use crate::sys::transfer::{self, Target};
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// The most that one direct read takes from the kernel for the stream's own buffer.
const DIRECT_READ: usize = 128 * 1024 - Buf::ALIGNMENT;
/// What it asks for while messages are smaller than this, so that one which is kept ties up less memory.
const MODEST_READ: usize = 32 * 1024 - Buf::ALIGNMENT;
/// The most that one read of a terminal or other standard input takes.
const STANDARD_READ: usize = 16 * 1024;
/// After a large message, this many small ones in a row lead back to the ring.
const SMALL_READS_BEFORE_RING: u8 = 4;
/// After one of these, a short read no longer shows that there is nothing more to read.
const SHORT_READS_MISLEAD: libc::c_short = libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR | libc::POLLPRI;

#[derive(Clone, Copy, Default, PartialEq)]
enum End {
    #[default]
    Open,
    Eof,
    /// Reported once, after the bytes that came before it.
    Failed(i32),
}

#[derive(Default)]
pub(super) struct Inbound {
    /// What has arrived since the reader last looked. Holds at most one pool buffer.
    arrived: RefCell<Buf>,
    waker: WakerSlot,
    receive: Cell<Option<OpId>>,
    poll: Cell<Option<OpId>>,
    end: Cell<End>,
    /// A direct read may find something.
    readable: Cell<bool>,
    short_reads_mislead: Cell<bool>,
    /// While above zero, the stream waits with a poll instead of a receive.
    direct_reads_left: Cell<u8>,
    last_read_was_modest: Cell<bool>,
    reader_gone: Cell<bool>,
}

/// What [`Channel::poll_more`] found.
pub(super) enum More {
    /// Bytes were added to the reader's buffer.
    Buffered,
    /// This many bytes went straight to the caller's slice.
    Placed(usize),
    Eof,
}

/// Adds `more` to the end of `buf`, without a copy if `buf` is empty.
#[inline]
fn append(buf: &mut Buf, more: Buf) {
    if buf.is_empty() {
        *buf = more;
    } else {
        buf.extend(&more);
    }
}

/// The size from which a message is read directly. One that fills a pool buffer may be of any size.
#[inline]
fn large_message(handle: &Handle) -> usize {
    handle.ring().buffer_size().min(BULK)
}

impl Channel {
    /// Waits for more bytes and adds them to `buffer`. They may go to `place` instead, if that is large.
    #[inline]
    pub(super) fn poll_more(
        self: &Rc<Self>,
        cx: &Context<'_>,
        handle: &Handle,
        buffer: &mut Buf,
        place: &mut [u8],
    ) -> Poll<io::Result<More>> {
        let inbound = &self.inbound;
        if self.take_arrived(buffer) {
            return Poll::Ready(Ok(More::Buffered));
        }
        if inbound.receive.get().is_some() && inbound.end.get() == End::Open {
            inbound.waker.register(cx.waker());
            return waiting_for("bytes to read");
        }
        self.poll_without_receive(cx, handle, buffer, place)
    }

    fn poll_without_receive(
        self: &Rc<Self>,
        cx: &Context<'_>,
        handle: &Handle,
        buffer: &mut Buf,
        place: &mut [u8],
    ) -> Poll<io::Result<More>> {
        let inbound = &self.inbound;
        loop {
            match inbound.end.get() {
                End::Open if !inbound.readable.get() || self.receives_by_ring() => break,
                End::Open => {}
                End::Eof => return Poll::Ready(Ok(More::Eof)),
                End::Failed(errno) => {
                    ready!(budget::poll_spend(cx));
                    inbound.end.set(End::Open);
                    return Poll::Ready(Err(io::Error::from_raw_os_error(errno)));
                }
            }
            ready!(budget::poll_spend(cx));
            if let Some(more) = self.read_directly(handle, buffer, place) {
                return Poll::Ready(Ok(more));
            }
        }
        self.start_waiting(handle);
        inbound.waker.register(cx.waker());
        waiting_for("bytes to read")
    }

    /// Moves what has arrived to the end of `buffer`, and returns whether there was anything.
    #[inline]
    pub(super) fn take_arrived(&self, buffer: &mut Buf) -> bool {
        let mut arrived = self.inbound.arrived.borrow_mut();
        let any = !arrived.is_empty();
        if any {
            append(buffer, std::mem::take(&mut arrived));
        }
        any
    }

    /// Returns `None` if there were no bytes, with the reason noted in the state.
    fn read_directly(&self, handle: &Handle, buffer: &mut Buf, place: &mut [u8]) -> Option<More> {
        let (inbound, ring) = (&self.inbound, handle.ring());
        let in_place = place.len() >= BULK;
        let room = if inbound.last_read_was_modest.get() { MODEST_READ } else { DIRECT_READ };
        let asked = ring.direct_len(if in_place { place.len() } else { room });
        // Also tells whether a short read may have left more behind.
        let read = |into: Target<'_>| {
            ring.direct(OpKind::Recv, || match self.fd {
                Descriptor::Socket(_) => Ok((transfer::recv(self.as_fd(), into)?, false)),
                Descriptor::Unix(_) => self.recv_keeping_fds(into),
                _ => Ok((transfer::read(self.as_fd(), into)?, true)),
            })
        };
        let result = if in_place {
            read(Target::Slice(&mut place[..asked]))
        } else if buffer.len() >= BULK {
            buffer.append_with(asked, |vec| read(Target::Spare(vec, asked)))
        } else {
            let mut fresh = Buf::aligned_with_room(asked);
            let result = fresh.append_with(asked, |vec| read(Target::Spare(vec, asked)));
            // A few bytes must not tie up a large block.
            if fresh.len() >= BULK {
                append(buffer, fresh);
            } else if !fresh.is_empty() {
                buffer.extend(&fresh);
            }
            result
        };
        match result {
            Ok((0, _)) => inbound.end.set(End::Eof),
            Ok((count, cut_short)) => {
                inbound.readable.set(count == asked || cut_short || inbound.short_reads_mislead.get());
                self.on_read_directly(handle, count, asked);
                return Some(if in_place { More::Placed(count) } else { More::Buffered });
            }
            Err(error) => self.on_read_failed(&error),
        }
        None
    }

    /// Decides, from the size of this read, how to make the next ones.
    pub(super) fn on_read_directly(&self, handle: &Handle, count: usize, asked: usize) {
        let left = &self.inbound.direct_reads_left;
        handle.ring().count_bytes_in(count);
        self.inbound.last_read_was_modest.set(count < MODEST_READ);
        if count >= large_message(handle).min(asked) {
            left.set(SMALL_READS_BEFORE_RING);
            budget::charge(BULK_COST);
        } else {
            left.set(left.get().saturating_sub(1));
        }
    }

    pub(super) fn on_read_failed(&self, error: &io::Error) {
        match error.kind() {
            io::ErrorKind::WouldBlock => self.inbound.readable.set(false),
            io::ErrorKind::Interrupted => {}
            _ => self.inbound.end.set(End::Failed(errno(error))),
        }
    }

    /// Whether the next bytes are likely to be enough for a splice to pay, and may be taken from the kernel directly.
    #[inline]
    pub(super) fn expects_bulk(&self) -> bool {
        let inbound = &self.inbound;
        inbound.readable.get()
            && inbound.direct_reads_left.get() > 0
            && !inbound.last_read_was_modest.get()
            && inbound.receive.get().is_none()
            && inbound.end.get() == End::Open
            && inbound.arrived.borrow().is_empty()
    }

    /// Only a poll that was in place from the start can rule it out.
    pub(super) fn may_have_urgent_data(&self) -> bool {
        self.inbound.short_reads_mislead.get() || self.inbound.poll.get().is_none()
    }

    #[inline]
    fn receives_by_ring(&self) -> bool {
        matches!(self.fd, Descriptor::Socket(_)) && self.inbound.direct_reads_left.get() == 0
    }

    fn start_waiting(self: &Rc<Self>, handle: &Handle) {
        let (inbound, ring) = (&self.inbound, handle.ring());
        match self.fd {
            _ if self.receives_by_ring() => {
                if let Some(poll) = inbound.poll.take() {
                    ring.cancel(poll);
                }
                inbound.receive.set(Some(if self.fd.is_socket() {
                    ring.recv(self.clone())
                } else {
                    ring.recv_with_fds(self.clone())
                }));
            }
            Descriptor::Standard(fd) => {
                let (channel, read) = (
                    self.clone(),
                    Read { fd, place: Place::Stream, into: spare::take(STANDARD_READ), len: STANDARD_READ },
                );
                let done = move |(result, bytes): (io::Result<usize>, Vec<u8>)| {
                    channel.on_received(result.map(|_| bytes.into()), true)
                };
                inbound.receive.set(Some(ring.submit(read, done)));
            }
            _ if inbound.poll.get().is_none() => {
                let events = libc::POLLIN | SHORT_READS_MISLEAD;
                inbound.poll.set(Some(ring.watch(Watch {
                    owner: self.clone(),
                    fd: self.as_fd().as_raw_fd(),
                    events,
                    trigger: Trigger::Edge,
                    _holder: None,
                })));
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn on_received(&self, result: io::Result<Buf>, last: bool) {
        let inbound = &self.inbound;
        if last {
            inbound.receive.set(None);
        }
        match result {
            _ if inbound.reader_gone.get() => return,
            Ok(buf) if buf.is_empty() => inbound.end.set(End::Eof),
            Ok(buf) => {
                if self.binding.get().is_some_and(|handle| buf.len() >= large_message(handle)) && self.fd.is_socket() {
                    inbound.direct_reads_left.set(SMALL_READS_BEFORE_RING);
                    inbound.readable.set(true);
                }
                append(&mut inbound.arrived.borrow_mut(), buf);
            }
            Err(error) => match errno(&error) {
                libc::ENOBUFS | libc::EAGAIN if self.fd.is_socket() => {
                    inbound.direct_reads_left.set(inbound.direct_reads_left.get().max(1));
                    inbound.readable.set(true);
                }
                libc::ECANCELED | libc::EAGAIN | libc::EINTR => {}
                errno => inbound.end.set(End::Failed(errno)),
            },
        }
        inbound.waker.wake();
    }

    /// After a send has failed, a multishot receive may never end by itself. A new one finds the end.
    pub(super) fn restart_receive(&self) {
        if let (Some(receive), Some(handle)) = (self.inbound.receive.get(), self.binding.get()) {
            handle.ring().cancel(receive);
        }
    }

    /// Ends the receive and the poll before returning, and keeps whatever the receive brought.
    pub(super) fn stop_receiving(&self) {
        let Some(handle) = self.binding.get() else { return };
        for op in [self.inbound.receive.get(), self.inbound.poll.take()].into_iter().flatten() {
            handle.ring().finish(op);
        }
    }

    pub(super) fn on_reader_dropped(&self) {
        let inbound = &self.inbound;
        inbound.reader_gone.set(true);
        inbound.arrived.take();
        for op in [inbound.receive.get(), inbound.poll.take()].into_iter().flatten() {
            self.binding.abandon(op);
        }
    }
}

impl Watcher for Channel {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, last: bool) {
        let inbound = &self.inbound;
        if last {
            inbound.poll.set(None);
        }
        match events {
            Ok(events) if events & SHORT_READS_MISLEAD != 0 => inbound.short_reads_mislead.set(true),
            Ok(_) => {}
            // A receive reports what is wrong, if anything still is.
            Err(_) => inbound.direct_reads_left.set(0),
        }
        inbound.readable.set(true);
        inbound.waker.wake();
    }
}
