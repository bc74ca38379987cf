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

use super::descriptor::{Descriptor, errno, load_of};
use super::linger::{self, Lingerer};
use super::policy::{self, Inherited, Kind, Occasion, SendRoute};
use super::send_queue::SendQueue;
use crate::io_loop::{BeforeWait, FdWatch, Handle, LoopError, LoopErrorKind, WakerSlot, budget, waiting_for};
use crate::ring::ops::{self, Access};
use crate::ring::{Buf, OpId, OpKind, Transfers, Trigger};
use crate::sys::transfer;
use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// The stream that an [`Outbound`] is part of. Its operations keep that alive.
pub(super) trait Sender: Transfers + BeforeWait + Lingerer + 'static {
    fn descriptor(&self) -> &Descriptor;

    /// The watch for room has answered.
    fn on_room(self: Rc<Self>);

    /// Sending has ended for good. `cause` is the error that a call took from the socket, if one did.
    fn on_send_failed(&self, cause: Option<i32>);
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Sending {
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

/// Whether more bytes may come.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Intake {
    Open,
    /// A half-close follows the last byte.
    ShutDown,
    /// The writer is gone, and the queue has a bounded time.
    Lingering {
        shut_down: bool,
    },
    Gone,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) high_water: usize,
    pub(crate) queue: usize,
}

const DEFAULT_LIMITS: Limits = Limits { high_water: 64 * 1024, queue: 8 << 20 };

pub(super) struct Outbound {
    queue: RefCell<SendQueue>,
    waker: WakerSlot,
    state: Cell<Sending>,
    intake: Cell<Intake>,
    /// The bytes that are queued or in flight.
    unsent: Cell<usize>,
    extras: OnceCell<Box<Extras>>,
}

/// State that only the streams which use it pay for.
#[derive(Default)]
struct Extras {
    watch: OnceCell<FdWatch>,
    limits: Cell<Option<Limits>>,
}

/// The first `most` bytes of `slices`.
fn first_bytes<'a>(slices: &'a [IoSlice<'_>], mut most: usize) -> Vec<IoSlice<'a>> {
    let parts = slices.iter().map_while(|slice| {
        let (part, had_room) = (&slice[..slice.len().min(most)], most > 0);
        most -= part.len();
        had_room.then(|| IoSlice::new(part))
    });
    parts.collect()
}

impl Outbound {
    pub(super) fn new() -> Outbound {
        Outbound {
            queue: RefCell::default(),
            waker: WakerSlot::default(),
            state: Sending::Idle.into(),
            intake: Intake::Open.into(),
            unsent: 0.into(),
            extras: OnceCell::new(),
        }
    }

    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.unsent.get()
    }

    #[inline]
    pub(super) fn limits(&self) -> Limits {
        self.extras.get().and_then(|extras| extras.limits.get()).unwrap_or(DEFAULT_LIMITS)
    }

    pub(super) fn set_limits(&self, limits: Limits) {
        self.extras.get_or_init(Box::default).limits.set(Some(limits));
    }

    pub(super) fn is_in_ring(&self) -> bool {
        matches!(self.state.get(), Sending::InRing(_))
    }

    pub(super) fn is_shut_down(&self) -> bool {
        matches!(self.intake.get(), Intake::ShutDown | Intake::Lingering { shut_down: true })
    }

    /// The failure that ended sending, if one has.
    #[inline]
    pub(super) fn check(&self) -> io::Result<()> {
        let Sending::Failed { errno, .. } = self.state.get() else { return Ok(()) };
        self.state.set(Sending::Failed { errno, told: true });
        Err(io::Error::from_raw_os_error(errno))
    }

    /// Returns the loop if the stream takes more bytes.
    #[inline]
    pub(super) fn check_writable<'a>(&self, descriptor: &'a Descriptor) -> io::Result<&'a Handle> {
        let handle = descriptor.binding.check()?;
        self.check()?;
        if self.intake.get() != Intake::Open {
            return Err(io::Error::from_raw_os_error(libc::EPIPE));
        }
        if self.unsent() > self.limits().queue {
            return Err(over_limit(self.limits().queue));
        }
        Ok(handle)
    }

    #[inline]
    fn add_unsent(&self, descriptor: &Descriptor, count: usize) {
        if self.unsent.replace(self.unsent() + count) == 0 {
            descriptor.on_busy();
        }
    }

    /// Copies `bytes`, which are not empty, to the queue. All that a turn queues leaves together at its end.
    #[inline]
    pub(super) fn send_later(&self, stream: &Rc<impl Sender>, handle: &Handle, bytes: &[u8]) {
        self.queue.borrow_mut().push_bytes(bytes);
        self.add_unsent(stream.descriptor(), bytes.len());
        if self.state.get() == Sending::Idle {
            self.state.set(Sending::Deferred);
            handle.defer(stream.clone());
        }
    }

    /// Sends the `len` bytes of `slices`, which are not none. Of what cannot leave at once, it copies up to
    /// `most_to_queue`. Returns how many it has sent or queued.
    #[inline]
    pub(super) fn send_slices(
        &self,
        stream: &Rc<impl Sender>,
        slices: &[IoSlice<'_>],
        len: usize,
        most_to_queue: usize,
    ) -> io::Result<usize> {
        let (sent, is_full) = self.try_at_once(&**stream, Occasion::Borrowed, slices, len)?;
        if sent == len {
            return Ok(len);
        }
        let queued = (len - sent).min(most_to_queue);
        self.add_unsent(stream.descriptor(), queued);
        let (mut skip, mut left) = (sent, queued);
        for slice in slices {
            let rest = slice.get(skip..).unwrap_or_default();
            let part = &rest[..rest.len().min(left)];
            if !part.is_empty() {
                self.queue.borrow_mut().push_bytes(part);
            }
            (skip, left) = (skip.saturating_sub(slice.len()), left - part.len());
        }
        if is_full {
            self.await_room(stream, Trigger::Level)
        } else {
            self.start(stream)
        }
        Ok(sent + queued)
    }

    /// Sends `buf`, which is not empty.
    #[inline]
    pub(super) fn send_buf(&self, stream: &Rc<impl Sender>, handle: &Handle, mut buf: Buf) -> io::Result<()> {
        let (sent, is_full) = self.try_at_once(&**stream, Occasion::Owned, &[IoSlice::new(&buf)], buf.len())?;
        if sent == buf.len() {
            return Ok(());
        }
        buf.advance(sent);
        let is_first = self.unsent() == 0;
        self.add_unsent(stream.descriptor(), buf.len());
        if is_first && !is_full && stream.descriptor().kind().is_own_socket() {
            self.state.set(Sending::InRing(handle.ring().send(stream.clone(), buf)));
        } else {
            self.queue.borrow_mut().push_buf(buf);
            if is_full { self.await_room(stream, Trigger::Level) } else { self.start(stream) }
        }
        Ok(())
    }

    /// Sends a new message directly, if nothing is before it and the policy says so. Returns as `write_now` does.
    #[inline]
    fn try_at_once(
        &self,
        stream: &impl Sender,
        occasion: Occasion,
        slices: &[IoSlice<'_>],
        len: usize,
    ) -> io::Result<(usize, bool)> {
        if self.unsent() > 0 || route(stream.descriptor(), occasion, len) != SendRoute::Direct {
            return Ok((0, false));
        }
        budget::charge(policy::direct_cost(len));
        write_now(stream.descriptor(), slices, len).inspect_err(|error| self.on_direct_error(stream, error, true))
    }

    /// A direct call has failed, and has perhaps taken the socket's one error. `told` is whether a caller gets it.
    #[cold]
    pub(super) fn on_direct_error(&self, stream: &impl Sender, error: &io::Error, told: bool) {
        self.fail(stream, errno(error), Some(errno(error)), told);
    }

    /// Starts to send what is queued, unless that is under way.
    #[inline]
    pub(super) fn start(&self, stream: &Rc<impl Sender>) {
        if matches!(self.state.get(), Sending::Idle | Sending::Deferred) && self.unsent() > 0 {
            let pieces = self.queue.borrow().pieces();
            self.send_queued(stream, Occasion::Queued(pieces));
        }
    }

    fn send_queued(&self, stream: &Rc<impl Sender>, occasion: Occasion) {
        let (descriptor, handle) = (stream.descriptor(), stream.descriptor().handle());
        let route = route(descriptor, occasion, self.unsent());
        if handle.ring().is_closed() && route != SendRoute::Thread {
            return self.fail(&**stream, libc::ECANCELED, None, false);
        }
        let first = || self.queue.borrow_mut().pop();
        match route {
            SendRoute::Direct => self.send_queued_directly(stream, occasion),
            SendRoute::Ring => self.state.set(Sending::InRing(handle.ring().send(stream.clone(), first()))),
            SendRoute::Worker => {
                let (stream, from) = (stream.clone(), first());
                let write =
                    ops::Write { fd: descriptor.inherited(), access: Access::Stream, range: 0..from.len(), from };
                let done = move |(result, buf)| stream.sent(buf, result);
                self.state.set(Sending::InRing(handle.ring().submit(write, done)));
            }
            SendRoute::Thread => {
                let (stream, buf, file) = (stream.clone(), first(), descriptor.inherited());
                let (ring, bytes) = (handle.ring(), &buf[..buf.len().min(policy::MOST_PER_SEND)]);
                self.state.set(Sending::OnThread);
                // A test's faults strike here, since they cannot reach the thread.
                let bytes = ring.direct(OpKind::Write, || Ok(bytes[..ring.direct_len(bytes.len())].to_vec()));
                let write = move || transfer::write_file(file, &bytes?);
                handle.run_job(write, move |result| stream.sent(buf, result));
            }
        }
    }

    fn send_queued_directly(&self, stream: &Rc<impl Sender>, occasion: Occasion) {
        let result = {
            let queue = self.queue.borrow();
            let slices = queue.slices();
            write_now(stream.descriptor(), &slices, slices.iter().map(|slice| slice.len()).sum())
        };
        let (count, is_full) = match result {
            Ok(sent) => sent,
            Err(error) => return self.on_direct_error(&**stream, &error, false),
        };
        if count == 0 {
            // If the watch has just said otherwise, the descriptor is ready for a reason that a send cannot use.
            return self.await_room(stream, if occasion == Occasion::Room { Trigger::Edge } else { Trigger::Level });
        }
        self.stop_watching();
        self.queue.borrow_mut().advance(count);
        self.state.set(Sending::Idle);
        if self.note_sent(&**stream, count) {
            // Either way the rest waits for the next turn.
            if is_full || stream.descriptor().kind() == Kind::Pipe {
                self.await_room(stream, Trigger::Level);
            } else {
                self.send_queued(stream, Occasion::Queued(1));
            }
        }
        self.waker.wake();
    }

    fn await_room(&self, stream: &Rc<impl Sender>, trigger: Trigger) {
        let watch = self.extras.get_or_init(Box::default).watch.get_or_init(|| {
            let (handle, fd, stream) =
                (stream.descriptor().handle(), stream.as_fd().as_raw_fd(), Rc::downgrade(stream));
            FdWatch::with_callback(handle, fd, libc::POLLOUT, move || {
                stream.upgrade().into_iter().for_each(Sender::on_room)
            })
        });
        self.state.set(Sending::AwaitingRoom);
        watch.arm_holding(trigger, stream.clone());
    }

    fn stop_watching(&self) {
        self.extras.get().and_then(|extras| extras.watch.get()).inspect(|watch| watch.stop());
    }

    pub(super) fn on_room(&self, stream: &Rc<impl Sender>) {
        debug_assert_eq!(self.state.get(), Sending::AwaitingRoom);
        match self.extras.get().and_then(|extras| extras.watch.get()?.take_answer()) {
            Some(Err(error)) => self.fail(&**stream, errno(&error), None, false),
            _ => self.send_queued(stream, Occasion::Room),
        }
    }

    #[inline]
    pub(super) fn on_sent(&self, stream: &Rc<impl Sender>, mut buf: Buf, result: io::Result<usize>) {
        match self.state.get() {
            Sending::InRing(_) | Sending::OnThread => self.state.set(Sending::Idle),
            // It was given up meanwhile, but the reader must still hear what this send took from the socket.
            Sending::Failed { .. } => return stream.on_send_failed(result.err().as_ref().map(errno)),
            state => unreachable!("a send completed in {state:?}"),
        }
        let count = match result {
            Ok(count) => count,
            Err(error) => return self.fail(&**stream, errno(&error), Some(errno(&error)), false),
        };
        if count < buf.len() {
            buf.advance(count);
            self.queue.borrow_mut().push_front(buf);
        } else {
            drop(buf);
        }
        if self.note_sent(&**stream, count) {
            let descriptor = stream.descriptor();
            let is_socket = descriptor.kind().is_own_socket() || descriptor.kind() == Kind::Standard(Inherited::Socket);
            if count == 0 && is_socket && !descriptor.handle().ring().is_closed() {
                self.await_room(stream, Trigger::Level);
            } else {
                self.start(stream);
            }
        }
        self.waker.wake();
    }

    /// The kernel has taken `count` bytes that were unsent. Returns whether there are more.
    #[inline]
    fn note_sent(&self, stream: &impl Sender, count: usize) -> bool {
        let handle = stream.descriptor().handle();
        self.unsent.set(self.unsent() - count);
        if self.unsent() > 0 {
            return true;
        }
        stream.descriptor().on_idle();
        if self.intake.get() != Intake::Open {
            if self.is_shut_down() {
                self.half_close(stream);
            }
            self.stop_lingering(handle);
        }
        false
    }

    fn stop_lingering(&self, handle: &Handle) {
        if let Intake::Lingering { .. } = self.intake.get() {
            self.intake.set(Intake::Gone);
            linger::leave(handle);
        }
    }

    /// Waits until no more than `most` bytes are unsent.
    #[inline]
    pub(super) fn poll_unsent_at_most(
        &self,
        descriptor: &Descriptor,
        cx: &Context<'_>,
        most: usize,
    ) -> Poll<io::Result<()>> {
        ready!(descriptor.binding.poll_check(cx))?;
        if self.unsent() > most {
            self.waker.register(cx.waker());
            return waiting_for("the peer to take queued bytes");
        }
        budget::poll_spend(cx).map(|()| self.check())
    }

    /// Refuses further bytes, and half-closes the stream once the queued ones have left.
    pub(super) fn shut_down(&self, stream: &impl Sender) {
        if self.intake.replace(Intake::ShutDown) == Intake::Open && self.unsent() == 0 {
            self.half_close(stream);
        }
    }

    fn half_close(&self, stream: &impl Sender) {
        // A stream that has lost bytes must not end cleanly.
        if matches!(self.state.get(), Sending::Failed { .. }) && stream.descriptor().kind() == Kind::Tcp {
            return;
        }
        // A connection that is already gone has nothing left to close, and no byte was lost by us.
        if let Err(error) = stream.descriptor().half_close()
            && error.kind() != io::ErrorKind::NotConnected
        {
            self.fail(stream, errno(&error), None, false);
        }
    }

    /// Ends sending and discards the queue, unless that has happened. `cause` is as for [`Sender::on_send_failed`].
    #[cold]
    fn fail(&self, stream: &impl Sender, errno: i32, cause: Option<i32>, told: bool) {
        let (descriptor, state) = (stream.descriptor(), self.state.get());
        if let Sending::Failed { .. } = state {
            return;
        }
        self.state.set(Sending::Failed { errno, told });
        self.queue.take();
        descriptor.reset_on_close();
        let (lost, Some(handle)) = (self.unsent.take(), descriptor.binding.get()) else { return };
        stream.on_send_failed(cause);
        self.stop_watching();
        if let Sending::InRing(send) = state {
            descriptor.binding.abandon(send);
        }
        if lost > 0 {
            stream.descriptor().on_idle();
        }
        self.stop_lingering(handle);
        if self.intake.get() == Intake::Gone || handle.ring().is_closed() {
            self.report_failure(handle, &format!("{lost} queued bytes were"));
        }
        self.waker.wake();
    }

    /// Discards what is queued, on purpose, and makes the close a reset.
    pub(super) fn abort(&self, stream: &impl Sender) {
        self.fail(stream, libc::ECONNABORTED, None, true);
        _ = self.check();
    }

    fn report_failure(&self, handle: &Handle, what_was: &str) {
        let Sending::Failed { errno, told: false } = self.state.get() else { return };
        self.state.set(Sending::Failed { errno, told: true });
        let (why, cause) = match errno {
            libc::ECANCELED if handle.ring().is_closed() => (" before the loop closed", None),
            libc::ECANCELED => (" in the time allowed after their stream was dropped", None),
            errno => ("", Some(io::Error::from_raw_os_error(errno))),
        };
        handle.report(LoopError::new(LoopErrorKind::Unsent, format!("{what_was} not sent{why}"), cause));
    }

    /// Goes on sending without a writer, for a bounded time.
    pub(super) fn on_writer_dropped(&self, stream: &Rc<impl Sender>) {
        let shut_down = self.intake.replace(Intake::Gone) == Intake::ShutDown;
        let Some(handle) = stream.descriptor().binding.get() else { return };
        if self.unsent() == 0 || handle.ring().is_closed() {
            return self.report_failure(handle, "queued bytes were");
        }
        self.intake.set(Intake::Lingering { shut_down });
        let lingerer = Rc::downgrade(stream);
        linger::join(handle, lingerer);
        self.start(stream);
        if !handle.is_current() {
            // No turn is coming, so give the kernel what it takes now.
            handle.settle();
        }
    }

    pub(super) fn on_linger_over(&self, stream: &impl Sender) {
        // A file is slow at worst, and no peer can hold it up.
        if self.unsent() > 0 && self.state.get() != Sending::OnThread {
            self.fail(stream, libc::ECANCELED, None, false);
        }
    }
}

#[cold]
fn over_limit(limit: usize) -> io::Error {
    let why = format!("over {limit} bytes are queued and the peer is not taking them; wait with `drain`");
    io::Error::new(io::ErrorKind::QuotaExceeded, why)
}

#[inline]
fn route(descriptor: &Descriptor, occasion: Occasion, len: usize) -> SendRoute {
    let handle = descriptor.handle();
    policy::send_route(descriptor.kind(), occasion, len, load_of(handle), || handle.count_send() == 0)
}

/// Offers the kernel the `len` bytes of `slices`. Returns how many it took, and whether it is now full.
#[inline]
fn write_now(descriptor: &Descriptor, slices: &[IoSlice<'_>], len: usize) -> io::Result<(usize, bool)> {
    let ring = descriptor.handle().ring();
    let offered = ring.direct_len(len.min(policy::MOST_PER_SEND));
    let write = |slices: &[IoSlice<'_>]| ring.direct(OpKind::Send, || descriptor.write_now(slices));
    let result = if offered < len { write(&first_bytes(slices, offered)) } else { write(slices) };
    let count = match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => 0,
        result => result?,
    };
    ring.count_bytes_out(count);
    // The kernel takes a limited number of slices, however much room it has.
    Ok((count, count < offered && (count == 0 || slices.len() <= libc::UIO_MAXIOV as usize)))
}
