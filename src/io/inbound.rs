//! A stream's receiving side: getting bytes from the kernel, in order, and keeping them until they are read.
//!
//! 1. At most one receive is in flight, and nothing is read directly while one is.
//! 2. A receive starts only for a reader who lacks bytes, and ends by itself after a bounded number. That bounds what
//!    a stream holds unread, and leaves the rest to the sender's flow control.
//! 3. A socket reports its failure once, to whichever call comes first, and reads as ended after that. So the
//!    failure is kept, and takes the place of that end.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle`, `Woken`, `Drained` | A reader lacks bytes, and the route is the ring | `InRing` |
//! | `InRing` | The last completion | `Idle` |
//! | `Idle`, `Woken` | A direct read fills its room | `Idle` |
//! | `Idle`, `Woken` | A direct read is short, or finds nothing | `Drained` |
//! | `Drained` | A reader lacks bytes, and the route is direct | `Watching` |
//! | `Watching` | The watch answers | `Woken` |
//! | `InRing`, `Idle`, `Woken` | The end | `Ended`; `EndInDoubt` during a send; `Failed` after a failure |
//! | `EndInDoubt` | The send completes | `Ended` or `Failed` |
//! | `InRing`, `Idle`, `Woken`, `Watching` | An error | `Failed` |
//! | `Failed`, or `Ended` on what is not a socket | A reader is told | `Idle` |
//! | Any | The reader is dropped | `Closed` |

use super::descriptor::{Descriptor, Received, errno, load_of};
use super::passed_fds::HeldFds;
use super::policy::{self, Inherited, Kind, ReadHistory, ReadRoute};
use crate::io_loop::{FdWatch, Handle, WakerSlot, budget, waiting_for};
use crate::ring::ops::{Access, Read};
use crate::ring::{Buf, OpId, OpKind, Transfers, Trigger, vec_cache};
use crate::sys::{fd, transfer::Target};
use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::num::NonZeroU16;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

const BYTES_TO_READ: &str = "bytes to read";
const DEFAULT_LINE_LIMIT: usize = 128 * 1024;

/// The stream that an [`Inbound`] is part of. Its operations keep that alive.
pub(super) trait Receiver: Transfers + 'static {
    fn descriptor(&self) -> &Descriptor;

    /// Whether the ring has a send that may have taken the socket's error.
    fn has_send_in_ring(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Receiving {
    /// Nothing is in flight, and the kernel may have bytes.
    Idle,
    /// As `Idle`, because the watch has said so.
    Woken,
    /// A direct read would find nothing. After a wake in vain, only an edge is worth waiting for.
    Drained(Trigger),
    Watching,
    InRing(OpId),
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
    history: Cell<ReadHistory>,
    /// The error that broke the connection.
    broken_by: Cell<Option<NonZeroU16>>,
    reader_knows: Cell<bool>,
    extras: OnceCell<Box<Extras>>,
}

/// State that only the streams which use it pay for.
#[derive(Default)]
struct Extras {
    watch: OnceCell<FdWatch>,
    fds: HeldFds,
    line_limit: Cell<Option<usize>>,
}

/// What [`Inbound::poll_more`] found.
pub(crate) enum More {
    /// Bytes were added to the reader's buffer.
    Buffered,
    /// This many bytes went straight to the caller's memory.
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

/// Whether the error says that the connection is lost. EPIPE follows the peer's clean end, or an error already taken.
fn breaks_connection(errno: i32) -> bool {
    use libc::{ECANCELED, EINVAL, EIO, EMSGSIZE, ENOBUFS, ENOMEM, EPIPE};
    !matches!(errno, EPIPE | ECANCELED | EINVAL | EIO | EMSGSIZE | ENOBUFS | ENOMEM)
}

impl Inbound {
    pub(super) fn new() -> Inbound {
        Inbound {
            arrived: RefCell::default(),
            waker: WakerSlot::default(),
            // A FIFO that has yet to see a writer reads as ended, but does not poll as ready.
            state: Receiving::Drained(Trigger::Level).into(),
            history: Cell::default(),
            broken_by: None.into(),
            reader_knows: false.into(),
            extras: OnceCell::new(),
        }
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    #[inline]
    fn watch(&self) -> Option<&FdWatch> {
        self.extras.get()?.watch.get()
    }

    pub(super) fn fds(&self) -> &HeldFds {
        &self.extras().fds
    }

    #[inline]
    pub(super) fn line_limit(&self) -> usize {
        self.extras.get().and_then(|extras| extras.line_limit.get()).unwrap_or(DEFAULT_LINE_LIMIT)
    }

    pub(super) fn set_line_limit(&self, bytes: usize) {
        self.extras().line_limit.set(Some(bytes));
    }

    /// Waits for more bytes and adds them to `buffer`. They may go to `place` instead, if that is large.
    #[inline]
    pub(super) fn poll_more(
        &self,
        stream: &Rc<impl Receiver>,
        cx: &Context<'_>,
        buffer: &mut Buf,
        place: Target<'_>,
    ) -> Poll<io::Result<More>> {
        if self.take_arrived(buffer) {
            return Poll::Ready(Ok(More::Buffered));
        }
        if let Receiving::InRing(_) = self.state.get() {
            self.waker.register(cx.waker());
            return waiting_for(BYTES_TO_READ);
        }
        match ready!(self.poll_fetch(stream, cx, buffer, place)) {
            More::Eof => budget::poll_spend(cx).map(|()| self.tell_end(stream.descriptor().kind())),
            more => Poll::Ready(Ok(more)),
        }
    }

    /// As [`poll_more`](Self::poll_more), but it leaves an error untold, and gives `Eof` for that too.
    pub(super) fn poll_fetch(
        &self,
        stream: &Rc<impl Receiver>,
        cx: &Context<'_>,
        buffer: &mut Buf,
        mut place: Target<'_>,
    ) -> Poll<More> {
        loop {
            match (self.current_state(), self.history.get().route(stream.descriptor().kind())) {
                (Receiving::InRing(_) | Receiving::EndInDoubt, _) => break self.waker.register(cx.waker()),
                (Receiving::Watching, _) => break self.watch().expect("it is watching").register(cx.waker()),
                (Receiving::Ended | Receiving::Failed(_), _) => return Poll::Ready(More::Eof),
                (Receiving::Closed, _) => unreachable!("the reader is gone"),
                (_, ReadRoute::Ring) => self.start_receive(stream),
                (_, ReadRoute::RingWhenReady) => self.start_standard_read(stream),
                (Receiving::Drained(trigger), ReadRoute::Direct) => self.start_watching(stream, trigger),
                (Receiving::Idle | Receiving::Woken, ReadRoute::Direct) => {
                    ready!(budget::poll_spend(cx));
                    if let Some(more) = self.read_directly(&**stream, buffer, &mut place) {
                        return Poll::Ready(more);
                    }
                }
            }
        }
        waiting_for(BYTES_TO_READ)
    }

    /// The state, once the watch's answer has been taken into account.
    #[inline]
    fn current_state(&self) -> Receiving {
        if self.state.get() == Receiving::Watching
            && let Some(answer) = self.watch().and_then(FdWatch::take_answer)
        {
            self.state.set(answer.map_or_else(|error| Receiving::Failed(errno(&error)), |_| Receiving::Woken));
        }
        self.state.get()
    }

    fn tell_end(&self, kind: Kind) -> io::Result<More> {
        if let Receiving::Failed(errno) = self.state.get() {
            self.state.set(Receiving::Idle);
            self.reader_knows.set(self.broken_by.get().is_some_and(|broken_by| errno == broken_by.get().into()));
            return Err(io::Error::from_raw_os_error(errno));
        }
        // A terminal goes on after Ctrl-D, and a FIFO with its next writer.
        if !kind.is_own_socket() {
            self.state.set(Receiving::Idle);
        }
        Ok(More::Eof)
    }

    /// Moves what has arrived to the end of `buffer`, and returns whether there was anything.
    #[inline]
    pub(super) fn take_arrived(&self, buffer: &mut Buf) -> bool {
        let mut arrived = self.arrived.borrow_mut();
        let any = !arrived.is_empty();
        if any {
            append(buffer, std::mem::take(&mut arrived));
        }
        any
    }

    #[inline]
    fn start_receive(&self, stream: &Rc<impl Receiver>) {
        self.watch().inspect(|watch| watch.stop());
        let (ring, owner) = (stream.descriptor().handle().ring(), stream.clone());
        let receive =
            if stream.descriptor().kind() == Kind::Tcp { ring.recv(owner) } else { ring.recv_with_fds(owner) };
        self.state.set(Receiving::InRing(receive));
    }

    fn start_watching(&self, stream: &Rc<impl Receiver>, trigger: Trigger) {
        let new = || FdWatch::new(stream.descriptor().handle(), stream.as_fd().as_raw_fd(), libc::POLLIN);
        self.extras().watch.get_or_init(new).arm_holding(trigger, stream.clone());
        self.state.set(Receiving::Watching);
    }

    fn start_standard_read(&self, stream: &Rc<impl Receiver>) {
        let (descriptor, fd) = (stream.descriptor(), stream.descriptor().inherited());
        let len = match descriptor.kind() {
            Kind::Standard(Inherited::File) => policy::STANDARD_READ,
            // A terminal would wait out VMIN and VTIME for more than is there. None is there at the end.
            _ if fd::is_readable(fd) => fd::unread_len(fd).filter(|&len| len > 0).unwrap_or(usize::MAX),
            _ => return self.start_watching(stream, Trigger::Level),
        };
        let (len, stream) = (len.min(policy::STANDARD_READ), stream.clone());
        let may_block = matches!(descriptor.kind(), Kind::Standard(Inherited::File | Inherited::Device));
        let read = Read {
            fd,
            access: if may_block { Access::Device } else { Access::Stream },
            into: vec_cache::take(len),
            len,
        };
        let done =
            move |(result, bytes): (io::Result<usize>, Vec<u8>)| stream.received(result.map(|_| bytes.into()), true);
        self.state.set(Receiving::InRing(descriptor.handle().ring().submit(read, done)));
    }

    /// Returns `None` if there were no bytes, with the reason noted in the state.
    fn read_directly(&self, stream: &impl Receiver, buffer: &mut Buf, place: &mut Target<'_>) -> Option<More> {
        let descriptor = stream.descriptor();
        let (ring, kind) = (descriptor.handle().ring(), descriptor.kind());
        let in_place = policy::reads_in_place(kind, place.room());
        let room = if in_place { place.room() } else { self.history.get().room(kind) };
        let asked = if kind == Kind::Packets { room } else { ring.direct_len(room) };
        let read = |into: Target<'_>| ring.direct(OpKind::Recv, || descriptor.read_now(into));
        let result = if in_place {
            read(place.first(asked))
        } else if buffer.len() >= policy::WORTH_A_CALL && kind != Kind::Packets {
            buffer.append_with(asked, |vec| read(Target::Spare(vec, asked)))
        } else {
            let mut fresh = Buf::aligned_with_room(asked);
            let result = fresh.append_with(asked, |vec| read(Target::Spare(vec, asked)));
            match result {
                Ok(Received { len: 0, .. }) | Err(_) => {}
                Ok(_) if policy::leaves_block(fresh.len(), asked) => buffer.extend(&fresh),
                Ok(_) => append(buffer, fresh),
            }
            result
        };
        let result = result.map(|read| {
            read.passed.into_iter().for_each(|passed| self.fds().keep(passed));
            read.len
        });
        let len = self.on_read_directly(stream, result, asked)?;
        Some(if in_place { More::Placed(len) } else { More::Buffered })
    }

    /// Takes the result of a direct call for `asked` bytes, and returns their number if there were any.
    pub(super) fn on_read_directly(
        &self,
        stream: &impl Receiver,
        result: io::Result<usize>,
        asked: usize,
    ) -> Option<usize> {
        let state = self.state.get();
        debug_assert!(matches!(state, Receiving::Idle | Receiving::Woken), "a direct read in {state:?}");
        let len = match result {
            Ok(0) => {
                self.on_end(stream);
                None
            }
            Ok(len) => Some(len),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let trigger = if state == Receiving::Woken { Trigger::Edge } else { Trigger::Level };
                self.state.set(Receiving::Drained(trigger));
                return None;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return None,
            Err(error) => {
                self.on_error(stream, errno(&error));
                None
            }
        };
        self.watch().inspect(|watch| watch.stop());
        let (len, handle) = (len?, stream.descriptor().handle());
        // Urgent data, descriptors or a packet's end may have cut the read short. The poll then answers at once.
        self.state.set(if len == asked { Receiving::Idle } else { Receiving::Drained(Trigger::Level) });
        self.history.set(self.history.get().after_direct_read(len, asked, load_of(handle)));
        handle.ring().count_bytes_in(len);
        budget::charge(policy::direct_cost(len));
        Some(len)
    }

    /// Whether the next bytes may be taken from the kernel now, and are likely to be worth a splice.
    #[inline]
    pub(super) fn favours_splice(&self, kind: Kind) -> bool {
        self.history.get().favours_splice(kind)
            && matches!(self.current_state(), Receiving::Idle | Receiving::Woken)
            && self.arrived.borrow().is_empty()
    }

    #[inline]
    pub(super) fn on_received(&self, stream: &impl Receiver, result: io::Result<Buf>, last: bool) {
        match self.state.get() {
            Receiving::Closed => return,
            Receiving::InRing(_) if last => self.state.set(Receiving::Idle),
            state => debug_assert!(matches!(state, Receiving::InRing(_)), "a receive completed in {state:?}"),
        }
        match result {
            Ok(buf) if buf.is_empty() => self.on_end(stream),
            Ok(buf) => {
                let handle = stream.descriptor().handle();
                handle.ring().count_bytes_in(buf.len());
                self.history.set(self.history.get().after_receive(buf.len(), load_of(handle)));
                append(&mut self.arrived.borrow_mut(), buf);
            }
            Err(error) => match errno(&error) {
                libc::ENOBUFS | libc::EAGAIN => self.history.set(self.history.get().after_refusal()),
                libc::ECANCELED | libc::EINTR => {}
                errno => self.on_error(stream, errno),
            },
        }
        self.waker.wake();
    }

    fn on_end(&self, stream: &impl Receiver) {
        self.state.set(match self.broken_by.get() {
            Some(errno) => Receiving::Failed(errno.get().into()),
            None if stream.has_send_in_ring() => Receiving::EndInDoubt,
            None => Receiving::Ended,
        });
    }

    fn on_error(&self, stream: &impl Receiver, errno: i32) {
        if stream.descriptor().kind().is_own_socket() {
            self.note_failure(errno);
        }
        self.state.set(Receiving::Failed(errno));
    }

    /// Keeps the socket's error, which some call has taken from it, if that is the first to break the connection.
    pub(super) fn note_failure(&self, errno: i32) {
        if breaks_connection(errno) && self.broken_by.get().is_none() {
            self.broken_by.set(u16::try_from(errno).ok().and_then(NonZeroU16::new));
        }
    }

    /// The ring has answered a send, whose failure, if any, has been noted.
    #[inline]
    pub(super) fn on_send_completed(&self) {
        if self.state.get() == Receiving::EndInDoubt {
            self.state
                .set(self.broken_by.get().map_or(Receiving::Ended, |errno| Receiving::Failed(errno.get().into())));
            self.waker.wake();
        }
    }

    /// After a send has failed, a multishot receive may never end by itself. A new one finds the end.
    pub(super) fn restart_receive(&self, handle: &Handle) {
        if let Receiving::InRing(receive) = self.state.get() {
            handle.ring().cancel(receive);
        }
    }

    /// Ends the receive before returning, and keeps whatever it brought.
    pub(super) fn stop(&self, descriptor: &Descriptor) {
        if let Receiving::InRing(receive) = self.state.get() {
            descriptor.handle().ring().finish(receive);
        } else if self.current_state() == Receiving::Watching {
            self.state.set(Receiving::Drained(Trigger::Level));
        }
        self.watch().inspect(|watch| watch.stop());
    }

    /// The error that broke the connection, and whether a read has returned it.
    pub(super) fn failure(&self) -> Option<(i32, bool)> {
        self.broken_by.get().map(|errno| (errno.get().into(), self.reader_knows.get()))
    }

    pub(super) fn close(&self, descriptor: &Descriptor) {
        self.arrived.take();
        if let Receiving::InRing(receive) = self.state.replace(Receiving::Closed) {
            descriptor.binding.abandon(receive);
        }
        if let Some(extras) = self.extras.get() {
            extras.watch.get().inspect(|watch| watch.stop());
            extras.fds.close_all();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.get() == Receiving::Closed
    }
}
