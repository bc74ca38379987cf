//! A stream's receiving side: getting bytes from the kernel, in order, and keeping them until they are read.
//!
//! 1. At most one receive is in flight, and nothing is read directly while one is.
//! 2. A receive starts only for a reader who lacks bytes, and ends after a bounded number: by itself, or on a Unix
//!    socket by a cancel, one batch later. That bounds what a stream holds unread, and leaves the rest to the sender's
//!    flow control.
//! 3. A socket reports its failure once, to whichever call comes first, and reads as ended after that. So the
//!    failure is kept, and takes the place of that end.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle`, `Drained` | A reader lacks bytes, and the route is the ring | `InRing` |
//! | `InRing` | The last completion | `Idle` |
//! | `Idle` | A direct read is short | `Drained` |
//! | `Drained` | A reader lacks bytes, and the route is direct, so the watch starts | `Idle` |
//! | `InRing`, `Idle` | The end | `Ended`; `EndInDoubt` during a send; `Failed` after a failure |
//! | `EndInDoubt` | The send completes | `Ended` or `Failed` |
//! | `InRing`, `Idle` | An error | `Failed` |
//! | `Failed`, or `Ended` on what is not a socket | A reader is told | `Idle` |
//! | Any | The reader is dropped | `Closed` |

use super::route::{self, Inherited, ReadHistory, ReadRoute, StreamKind};
use super::{LAST_WRITTEN, Stream, errno};
use crate::buf::{Buf, vec_cache};
use crate::io_loop::{WakerSlot, Watch, WatchOwner, budget, waiting_for};
use crate::ring::ops::{Access, Read};
use crate::ring::{MULTISHOT_CAP, OpId, OpKind};
use crate::sys::fd;
use crate::sys::message::{self, ENVELOPE_LEN, Passed};
use crate::sys::transfer::{self, Target};
use std::cell::{Cell, RefCell};
use std::io;
use std::num::NonZeroU16;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

const BYTES_TO_READ: &str = "bytes to read";

#[derive(Clone, Copy, PartialEq, Debug)]
enum Receiving {
    /// No receive is in flight. The kernel may have bytes, unless the watch is waiting.
    Idle,
    /// A direct read would find nothing.
    Drained,
    InRing(OpId),
    /// The socket reads as ended, but a send in the ring may have taken its error.
    EndInDoubt,
    Ended,
    /// The reader hears of it after the bytes that came before.
    Failed(i32),
    Closed,
}

pub(super) struct Inbound {
    /// What has arrived since the reader last looked. Holds at most one pool buffer.
    arrived: RefCell<Buf>,
    waker: WakerSlot,
    state: Cell<Receiving>,
    pub(super) watch: Watch,
    history: Cell<ReadHistory>,
    /// The error that broke the connection.
    broken_by: Cell<Option<NonZeroU16>>,
    reader_knows: Cell<bool>,
}

impl Inbound {
    pub(super) fn new() -> Inbound {
        Inbound {
            arrived: RefCell::default(),
            waker: WakerSlot::default(),
            // A FIFO that has yet to see a writer reads as ended, but does not poll as ready.
            state: Receiving::Drained.into(),
            watch: Watch::new(libc::POLLIN),
            history: Cell::default(),
            broken_by: None.into(),
            reader_knows: false.into(),
        }
    }
}

/// What [`Stream::poll_more`] found.
pub(crate) enum More {
    /// Bytes were added to the reader's buffer.
    Buffered,
    /// This many bytes went straight to the caller's memory.
    Placed(usize),
    Eof,
}

// What a reader asks for.
impl Stream {
    /// Waits for more bytes and adds them to `buffer`. They may go to `place` instead, if that is large.
    #[inline]
    pub(in crate::io) fn poll_more(
        self: &Rc<Self>,
        cx: &Context<'_>,
        buffer: &mut Buf,
        place: Target<'_>,
    ) -> Poll<io::Result<More>> {
        if self.take_arrived(buffer) {
            return Poll::Ready(Ok(More::Buffered));
        }
        if let Receiving::InRing(_) = self.inbound.state.get() {
            self.inbound.waker.register(cx.waker());
            return waiting_for(BYTES_TO_READ);
        }
        match ready!(self.poll_fetch(cx, buffer, place)) {
            More::Eof => budget::poll_spend(cx).map(|()| self.tell_end()),
            more => Poll::Ready(Ok(more)),
        }
    }

    /// As [`poll_more`](Self::poll_more), but it leaves an error untold, and gives `Eof` for that too.
    pub(in crate::io) fn poll_fetch(
        self: &Rc<Self>,
        cx: &Context<'_>,
        buffer: &mut Buf,
        mut place: Target<'_>,
    ) -> Poll<More> {
        let Inbound { state, watch, history, waker, .. } = &self.inbound;
        while !watch.is_waiting() {
            match (state.get(), history.get().route(self.kind)) {
                (Receiving::InRing(_) | Receiving::EndInDoubt, _) => break,
                (Receiving::Ended | Receiving::Failed(_), _) => return Poll::Ready(More::Eof),
                (Receiving::Closed, _) => unreachable!("the reader is gone"),
                (_, ReadRoute::Ring) => self.start_receive(),
                (_, ReadRoute::RingWhenReady) => self.start_standard_read(),
                (Receiving::Drained, ReadRoute::Direct) => {
                    state.set(Receiving::Idle);
                    watch.wait(self);
                }
                (Receiving::Idle, ReadRoute::Direct) => {
                    ready!(budget::poll_spend(cx));
                    if let Some(more) = self.read_directly(buffer, &mut place) {
                        return Poll::Ready(more);
                    }
                }
            }
        }
        waker.register(cx.waker());
        waiting_for(BYTES_TO_READ)
    }

    /// As [`poll_more`](Self::poll_more), for a file. A read that starts now takes at most `len` bytes.
    pub(in crate::io) fn poll_more_for_file(
        self: &Rc<Self>,
        cx: &Context<'_>,
        buffer: &mut Buf,
        len: usize,
    ) -> Poll<io::Result<More>> {
        self.file_link().inspect(|link| link.read_len.set(len));
        self.poll_more(cx, buffer, Target::Slice(&mut []))
    }

    /// As [`stop_receiving`](Self::stop_receiving), for a read that a device may be slow to give up.
    pub(in crate::io) fn poll_stop_receiving(&self, cx: &Context<'_>) -> Poll<()> {
        let Receiving::InRing(receive) = self.inbound.state.get() else { return Poll::Ready(()) };
        self.handle().ring().cancel(receive);
        self.inbound.waker.register(cx.waker());
        waiting_for("a cancelled read to end")
    }

    /// Moves what has arrived to the end of `buffer`, and returns whether there was anything.
    #[inline]
    pub(in crate::io) fn take_arrived(&self, buffer: &mut Buf) -> bool {
        let mut arrived = self.inbound.arrived.borrow_mut();
        let any = !arrived.is_empty();
        if any {
            LAST_WRITTEN.set(std::ptr::null());
            append(buffer, std::mem::take(&mut arrived));
        }
        any
    }

    fn tell_end(&self) -> io::Result<More> {
        let Inbound { state, broken_by, reader_knows, .. } = &self.inbound;
        if let Receiving::Failed(errno) = state.get() {
            state.set(Receiving::Idle);
            reader_knows.set(broken_by.get().is_some_and(|broken_by| errno == broken_by.get().into()));
            return Err(io::Error::from_raw_os_error(errno));
        }
        // A terminal goes on after Ctrl-D, and a FIFO with its next writer.
        if !self.kind.is_own_socket() {
            state.set(Receiving::Idle);
        }
        Ok(More::Eof)
    }

    /// Ends the receive before returning, and keeps whatever it brought.
    pub(in crate::io) fn stop_receiving(&self) {
        let Some(handle) = self.binding().get() else { return };
        if let Receiving::InRing(receive) = self.inbound.state.get() {
            handle.ring().finish(receive);
        }
        self.inbound.watch.stop(handle);
    }

    pub(in crate::io) fn on_reader_dropped(&self) {
        self.inbound.arrived.take();
        self.extras.get().inspect(|extras| extras.fds.close_all());
        let (state, Some(handle)) = (self.inbound.state.replace(Receiving::Closed), self.binding().get()) else {
            return;
        };
        if let Receiving::InRing(receive) = state {
            handle.abandon(receive);
        }
        self.inbound.watch.stop(handle);
    }
}

// Through the ring.
impl Stream {
    #[inline]
    fn start_receive(self: &Rc<Self>) {
        self.inbound.watch.stop(self.handle());
        let (ring, owner) = (self.handle().ring(), self.clone());
        let receive = if self.kind == StreamKind::Tcp {
            ring.recv(owner)
        } else {
            ring.recv_with_fds(owner, self.inbound.history.get().expects_no_fds())
        };
        self.inbound.state.set(Receiving::InRing(receive));
    }

    fn start_standard_read(self: &Rc<Self>) {
        let fd = self.as_fd();
        // A terminal would wait out VMIN and VTIME for more than is there. None is there at the end.
        let available = || match fd::is_readable(fd) {
            true => Ok(fd::unread_len(fd).filter(|&len| len > 0).unwrap_or(usize::MAX)),
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        let len = match (self.kind, self.file_link()) {
            (_, Some(link)) => link.read_len.get(),
            (StreamKind::Standard(Inherited::File), _) => route::STANDARD_READ,
            _ => match self.inbound.watch.attempt(self, available) {
                Poll::Ready(Ok(len)) => len.min(route::STANDARD_READ),
                Poll::Ready(Err(error)) => return self.on_read_error(errno(&error)),
                Poll::Pending => return,
            },
        };
        let may_block = matches!(
            self.kind,
            StreamKind::Standard(Inherited::File | Inherited::Device) | StreamKind::OfFile(Inherited::Device)
        );
        let access = if may_block { Access::Device } else { Access::Stream };
        let (fd, stream) = (self.clone(), self.clone());
        let done = move |(result, bytes): (io::Result<usize>, Vec<u8>)| {
            stream.on_received(result.map(|_| bytes.into()), true);
        };
        let read = self.handle().ring().submit(Read { fd, access, into: vec_cache::take(len), len, slot: None }, done);
        self.inbound.state.set(Receiving::InRing(read));
    }

    #[inline]
    pub(super) fn on_received(&self, result: io::Result<Buf>, last: bool) {
        let Inbound { state, history, arrived, waker, .. } = &self.inbound;
        match state.get() {
            Receiving::Closed => return,
            Receiving::InRing(_) if last => state.set(Receiving::Idle),
            state => debug_assert!(matches!(state, Receiving::InRing(_)), "a receive completed in {state:?}"),
        }
        match result {
            Ok(buf) if buf.is_empty() => self.on_end(),
            Ok(buf) => {
                let is_uncapped = self.kind == StreamKind::Unix && !last;
                let filled = buf.len() + if is_uncapped { ENVELOPE_LEN } else { 0 };
                history.set(history.get().after_receive(filled, self.load()));
                append(&mut arrived.borrow_mut(), buf);
                if is_uncapped {
                    self.limit_unix_receive();
                }
            }
            Err(error) => match errno(&error) {
                errno if matches!(self.kind, StreamKind::OfFile(_)) => self.on_read_error(errno),
                libc::ENOBUFS | libc::EAGAIN => history.set(history.get().after_refusal()),
                libc::ECANCELED | libc::EINTR => {}
                errno => self.on_read_error(errno),
            },
        }
        waker.wake();
    }

    /// Cancels a receive that has no cap, once the stream holds enough or needs another route.
    #[inline]
    fn limit_unix_receive(&self) {
        let Inbound { state, history, arrived, .. } = &self.inbound;
        let may_go_on = history.get().expects_no_fds() && history.get().route(self.kind) == ReadRoute::Ring;
        if let Receiving::InRing(receive) = state.get()
            && (!may_go_on || arrived.borrow().len() >= MULTISHOT_CAP as usize)
        {
            self.handle().ring().cancel(receive);
        }
    }

    /// From now on it receives one message at a time, so that none brings descriptors before a reader asks.
    pub(in crate::io) fn expect_fds(&self) {
        if self.inbound.history.replace(self.inbound.history.get().with_fds()).expects_no_fds() {
            self.limit_unix_receive();
        }
    }

    pub(super) fn on_received_fds(&self, passed: Passed, in_batch: bool) {
        if self.inbound.state.get() != Receiving::Closed {
            self.inbound.history.update(ReadHistory::with_fds);
            self.fds().keep(passed, in_batch);
        }
    }

    /// The reader is about to copy `len` bytes that the ring has brought.
    #[inline]
    pub(in crate::io) fn on_copied_out(&self, len: usize) {
        if len >= route::WORTH_A_CALL {
            self.inbound.history.set(self.inbound.history.get().after_large_copy(self.load()));
        }
    }
}

// By direct calls.
impl Stream {
    pub(super) fn on_readable(&self) {
        self.inbound.waker.wake();
    }

    /// Returns `None` if there were no bytes. Then the watch is waiting, or the state says why.
    fn read_directly(self: &Rc<Self>, buffer: &mut Buf, place: &mut Target<'_>) -> Option<More> {
        let (ring, kind) = (self.handle().ring(), self.kind);
        let in_place = route::reads_in_place(kind, place.room());
        let room = if in_place { place.room() } else { route::read_room(kind) };
        let asked = if kind == StreamKind::Packets { room } else { ring.direct_len(room) };
        let read = |into: Target<'_>| ring.direct(OpKind::Recv, || self.read_now(into));
        let attempt = self.inbound.watch.attempt(self, || {
            if in_place {
                return read(place.first(asked));
            }
            if buffer.len() >= route::WORTH_A_CALL && kind != StreamKind::Packets {
                return buffer.append_with(asked, |vec| read(Target::Spare(vec, asked)));
            }
            let mut fresh = Buf::aligned_with_room(asked);
            let len = fresh.append_with(asked, |vec| read(Target::Spare(vec, asked)))?;
            match len {
                0 => {}
                _ if route::leaves_block(len, asked) => buffer.extend(&fresh),
                _ => append(buffer, fresh),
            }
            Ok(len)
        });
        let Poll::Ready(result) = attempt else { return None };
        let len = self.on_read_directly(result, asked, in_place)?;
        Some(if in_place { More::Placed(len) } else { More::Buffered })
    }

    /// Takes what the kernel has, without waiting.
    #[inline]
    fn read_now(&self, into: Target<'_>) -> io::Result<usize> {
        let message = match self.kind {
            StreamKind::Unix | StreamKind::Packets => message::recv(self.as_fd(), into, |_, _, _| {})?,
            StreamKind::Pipe => return transfer::read(self.as_fd(), into),
            _ => return transfer::recv(self.as_fd(), into),
        };
        if message.truncated {
            return Err(io::Error::from_raw_os_error(libc::EMSGSIZE));
        }
        if message.fds_lost || !message.fds.is_empty() {
            self.on_received_fds(Passed { fds: message.fds, lost: message.fds_lost }, false);
        }
        Ok(message.len)
    }

    /// Takes the result of a direct call for `asked` bytes that got through. Returns their number, if there were any.
    pub(in crate::io) fn on_read_directly(
        &self,
        result: io::Result<usize>,
        asked: usize,
        in_place: bool,
    ) -> Option<usize> {
        let Inbound { state, history, watch, .. } = &self.inbound;
        debug_assert_eq!(state.get(), Receiving::Idle);
        watch.stop(self.handle());
        match result {
            Ok(0) => self.on_end(),
            Err(error) => self.on_read_error(errno(&error)),
            Ok(len) => {
                // Urgent data, descriptors or a packet's end may have cut it short. The watch then answers at once.
                state.set(if len == asked { Receiving::Idle } else { Receiving::Drained });
                history.set(history.get().after_direct_read(len, in_place, self.load()));
                LAST_WRITTEN.set(std::ptr::null());
                budget::charge(route::direct_cost(len));
                return Some(len);
            }
        }
        None
    }

    /// Whether the next bytes may be taken from the kernel now, and are likely to be worth a splice.
    #[inline]
    pub(in crate::io) fn favours_splice(&self) -> bool {
        let Inbound { state, history, watch, arrived, .. } = &self.inbound;
        history.get().favours_splice(self.kind)
            && state.get() == Receiving::Idle
            && !watch.is_waiting()
            && arrived.borrow().is_empty()
    }
}

// The end, and failures.
impl Stream {
    fn on_end(&self) {
        self.inbound.state.set(match self.inbound.broken_by.get() {
            Some(errno) => Receiving::Failed(errno.get().into()),
            None if self.kind.is_own_socket() && self.has_send_in_ring() => Receiving::EndInDoubt,
            None => Receiving::Ended,
        });
    }

    /// The ring has answered a send, whose failure, if any, has been noted.
    #[inline]
    pub(super) fn resolve_doubtful_end(&self) {
        let Inbound { state, broken_by, waker, .. } = &self.inbound;
        if state.get() == Receiving::EndInDoubt {
            state.set(broken_by.get().map_or(Receiving::Ended, |errno| Receiving::Failed(errno.get().into())));
            waker.wake();
        }
    }

    fn on_read_error(&self, errno: i32) {
        self.note_failure(errno);
        self.inbound.state.set(Receiving::Failed(errno));
    }

    /// Keeps the socket's error, which some call has taken from it, if that is the first to break the connection.
    pub(in crate::io) fn note_failure(&self, errno: i32) {
        if let Some(hook) = self.binding().get().and_then(|handle| handle.ring().hook()) {
            self.kind.is_own_socket().then(|| hook.on_stream_error(self.as_fd(), errno));
        }
        if self.kind.is_own_socket() && breaks_connection(errno) && self.inbound.broken_by.get().is_none() {
            self.inbound.broken_by.set(u16::try_from(errno).ok().and_then(NonZeroU16::new));
        }
    }

    /// Sending has ended for good. `cause` is the error that a send took from the socket, if one did.
    pub(super) fn on_send_failed(&self, cause: Option<i32>) {
        cause.into_iter().for_each(|errno| self.note_failure(errno));
        // A multishot receive may now never end by itself. A new one finds the end.
        if let (Receiving::InRing(receive), true) = (self.inbound.state.get(), self.kind.is_own_socket()) {
            self.handle().ring().cancel(receive);
        }
    }

    /// The error that broke the connection, and whether a read has returned it.
    pub(in crate::io) fn failure(&self) -> Option<(i32, bool)> {
        self.inbound.broken_by.get().map(|errno| (errno.get().into(), self.inbound.reader_knows.get()))
    }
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

/// Whether the error says that the connection is lost. EPIPE follows the peer's clean end, or an error already taken.
fn breaks_connection(errno: i32) -> bool {
    use libc::{ECANCELED, EINVAL, EIO, EMSGSIZE, ENOBUFS, ENOMEM, EPIPE};
    !matches!(errno, EPIPE | ECANCELED | EINVAL | EIO | EMSGSIZE | ENOBUFS | ENOMEM)
}
