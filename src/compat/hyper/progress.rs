//! What a client owes and what it has done, and the time limits that follow from that.
//!
//! 1. A client owes progress while it has yet to take what was written, withholds an HTTP/2 window, or has not finished
//!    what hyper is reading. While it owes nothing, no timer here runs.
//! 2. Owing uses up its patience, and each byte of a request or response that moves earns some back, at [`FLOOR`].
//! 3. A byte has moved when the client has taken it, which only the kernel knows. Room to write comes far later.

use super::framing::Framing;
use crate::io::WeakWriter;
use crate::io_loop::keep_wait_reason;
use crate::sync::CancellationToken;
use crate::time::{self, Sleep};
use hyper::rt;
use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

/// The slowest client that is never dropped, in bytes a second.
pub(super) const FLOOR: f64 = 500.0;
const TICKS_PER_LIMIT: u32 = 8;
const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_secs(5);
/// A stream that is not known to be a socket may hide this much in buffers, and show no progress while they empty.
const MOST_HIDDEN: u64 = 4 << 20;
/// So the limit is given once more for each this many bytes written.
const HIDDEN_PER_LIMIT: u64 = 128 * 1024;
/// How long a connection that is about to close must have been quiet.
pub(super) const QUIET_TIME: Duration = Duration::from_secs(1);

/// One connection's record, which its stream, its service and its task share.
pub(super) struct Progress {
    pub(super) socket: Option<WeakWriter>,
    /// Cancelled when a graceful shutdown begins.
    pub(super) closing: CancellationToken,
    speaks_http1: bool,
    speaks_http2: bool,
    /// Set once hyper is done with the stream.
    has_ended: Cell<bool>,
    /// Whether hyper's last poll left a read waiting.
    pub(super) is_read_waiting: Cell<bool>,
    pub(super) is_write_waiting: Cell<bool>,
    /// Set once a read has found the end, or failed.
    pub(super) has_input_ended: Cell<bool>,
    reads: Cell<u64>,
    framing: RefCell<Framing>,
    /// The bytes of requests that were read and of responses that were written.
    moved: Cell<u64>,
    /// At most what all writes have added to the socket's count, and that figure after the last one of a response.
    written: Cell<u64>,
    written_for_responses: Cell<u64>,
    requests_begun: Cell<u64>,
    requests_ended: Cell<u64>,
    /// When the client was last seen at work, and the framing's count of such signs by then.
    last_sign: Cell<(Option<Instant>, u64)>,
}

impl Progress {
    pub(super) fn new(socket: Option<WeakWriter>, closing: CancellationToken, http1: bool, http2: bool) -> Rc<Self> {
        Rc::new(Progress {
            socket,
            closing,
            speaks_http1: http1,
            speaks_http2: http2,
            has_ended: false.into(),
            is_read_waiting: false.into(),
            is_write_waiting: false.into(),
            has_input_ended: false.into(),
            reads: 0.into(),
            framing: RefCell::default(),
            moved: 0.into(),
            written: 0.into(),
            written_for_responses: 0.into(),
            requests_begun: 0.into(),
            requests_ended: 0.into(),
            last_sign: Cell::default(),
        })
    }

    /// Fails if the bytes are in a version of HTTP that is turned off, which hyper-util ignores if it serves upgrades.
    #[inline]
    pub(super) fn on_read(&self, bytes: &[u8]) -> io::Result<()> {
        if self.has_ended() {
            return Ok(());
        }
        self.reads.update(|count| count + 1);
        let mut framing = self.framing.borrow_mut();
        self.moved.set(self.moved.get() + framing.on_received(bytes) as u64);
        if (framing.is_http1() && !self.speaks_http1) || (framing.is_http2() && !self.speaks_http2) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the client's version of HTTP is turned off"));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn on_written(&self, slices: &[IoSlice<'_>], len: usize) {
        let overhead = self.socket.as_ref().map_or(0, WeakWriter::overhead);
        self.written.set(self.written.get() + (len + overhead) as u64);
        let of_responses = self.framing.borrow_mut().on_sent(slices, len);
        if of_responses > 0 {
            self.moved.set(self.moved.get() + of_responses as u64);
            self.written_for_responses.set(self.written.get());
        }
    }

    /// The request is in progress until the result is dropped.
    #[inline]
    pub(super) fn on_request(self: &Rc<Self>, has_endless_body: bool) -> InProgress {
        self.requests_begun.update(|count| count + 1);
        if has_endless_body {
            self.framing.borrow_mut().on_endless_body();
        }
        InProgress(self.clone())
    }

    pub(super) fn on_hyper_done(&self) {
        self.has_ended.set(true);
        self.is_read_waiting.set(false);
        self.framing.take();
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    pub(super) fn is_http2(&self) -> bool {
        self.framing.borrow().is_http2()
    }

    pub(super) fn has_had_request(&self) -> bool {
        self.requests_begun.get() > 0
    }

    /// Whether the client has left in the middle of a request.
    pub(super) fn is_cut_off(&self) -> bool {
        self.has_input_ended.get() && self.framing.borrow().is_unfinished()
    }

    pub(super) fn untaken(&self) -> u64 {
        self.socket.as_ref().map_or(0, |socket| socket.untaken() as u64)
    }

    /// How much the socket is sure to take now. That is half its room, since TLS and the kernel both add to a write.
    pub(super) fn room(&self) -> usize {
        self.socket.as_ref().map_or(usize::MAX, WeakWriter::room) / 2
    }

    /// Whether some of a response has yet to reach the client. A ping or a goodbye that has not is no matter.
    pub(super) fn is_delivering(&self) -> bool {
        self.is_write_waiting.get() || self.untaken() > self.written.get() - self.written_for_responses.get()
    }

    fn is_held_back(&self) -> bool {
        self.is_write_waiting.get() || self.framing.borrow().lacks_window()
    }

    fn owes_input(&self) -> bool {
        let framing = self.framing.borrow();
        self.is_read_waiting.get() && (framing.is_unfinished() || !(self.speaks_http1 || framing.is_http2()))
    }

    /// When the client was last seen to be busy with something that a ping, its answer or a request would wait behind.
    fn last_sign_of_life(&self) -> Option<Instant> {
        let signs = self.framing.borrow().signs_of_life();
        if signs != self.last_sign.get().1 || self.is_delivering() {
            self.last_sign.set((Some(time::now()), signs));
        }
        self.last_sign.get().0
    }

    /// Calls `poll`, which polls hyper, so that the sleeps of a [`PatientTimer`] know whose they are.
    #[inline]
    pub(super) fn while_current<R>(self: &Rc<Self>, poll: impl FnOnce() -> R) -> R {
        struct Restore(Option<Rc<Progress>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        // hyper gives up a read without a word, as when the handler drops the body. One that it wants, it repeats.
        self.is_read_waiting.set(false);
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        poll()
    }
}

/// A request, from its head until hyper has the whole response.
pub(super) struct InProgress(pub(super) Rc<Progress>);

impl Drop for InProgress {
    #[inline]
    fn drop(&mut self) {
        self.0.requests_ended.update(|count| count + 1);
    }
}

/// Tells when a client has stalled.
pub(super) struct StallWatch {
    limit: Duration,
    tick: Option<Sleep>,
    /// At the last tick.
    written: u64,
    taken: u64,
    requests_begun: u64,
    output: Debt,
    input: Debt,
}

#[derive(Default)]
struct Debt {
    was_owed: bool,
    patience_spent: Duration,
}

impl Debt {
    /// One tick alone neither starts the count nor ends it, as it may fall in the instant between two waits.
    fn on_tick(&mut self, is_owed: bool, period: Duration, earned: Duration) {
        self.patience_spent = match (self.was_owed, is_owed) {
            (true, true) => (self.patience_spent + period).saturating_sub(earned),
            (false, false) => Duration::ZERO,
            _ => self.patience_spent.saturating_sub(earned),
        };
        self.was_owed = is_owed;
    }

    fn is_settled(&self) -> bool {
        !self.was_owed && self.patience_spent.is_zero()
    }
}

impl StallWatch {
    pub(super) fn new(limit: Duration) -> StallWatch {
        let (output, input) = Default::default();
        StallWatch { limit, tick: None, written: 0, taken: 0, requests_begun: 0, output, input }
    }

    /// Must follow each poll that reads or writes.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, progress: &Progress) -> Poll<io::Error> {
        loop {
            if let Some(tick) = &mut self.tick {
                ready!(keep_wait_reason(|| Pin::new(tick).poll(cx)));
                if self.on_tick(progress) {
                    progress.socket.iter().filter(|socket| socket.untaken() > 0).for_each(WeakWriter::abort);
                    return Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, "the client has stalled"));
                }
            } else if progress.written.get() != self.written || progress.is_held_back() || progress.owes_input() {
                self.tick = Some(time::sleep(self.period()));
            } else {
                return Poll::Pending;
            }
        }
    }

    fn period(&self) -> Duration {
        (self.limit / TICKS_PER_LIMIT).clamp(SHORTEST_TICK, LONGEST_TICK)
    }

    /// Returns whether the client's patience has run out.
    fn on_tick(&mut self, progress: &Progress) -> bool {
        let (untaken, written, period) = (progress.untaken(), progress.written.get(), self.period());
        // Only the difference between two of these means anything.
        let taken = progress.moved.get().wrapping_sub(untaken);
        let earned = Duration::from_secs_f64(taken.wrapping_sub(self.taken).cast_signed().max(0) as f64 / FLOOR);
        // What was written since the last tick may simply be on its way.
        let is_behind = untaken > written - self.written;
        self.output.on_tick(is_behind || progress.is_held_back(), period, earned);
        if self.requests_begun != progress.requests_begun.get() {
            self.input = Debt::default();
        }
        self.input.on_tick(progress.owes_input(), period, earned);
        (self.written, self.taken, self.requests_begun) = (written, taken, progress.requests_begun.get());
        progress.last_sign_of_life();

        let is_over = untaken == 0 && self.output.is_settled() && self.input.is_settled();
        self.tick = (!is_over).then(|| time::sleep(period));
        let hidden = if progress.socket.is_some() { 0 } else { written.min(MOST_HIDDEN) / HIDDEN_PER_LIMIT };
        let limit = self.limit.max(period);
        self.input.patience_spent >= limit || self.output.patience_spent >= limit.saturating_mul(1 + hidden as u32)
    }
}

/// Tells when a connection has had nothing to do for [`QUIET_TIME`].
#[derive(Default)]
pub(super) struct QuietWatch {
    /// With how much had moved when it began.
    wait: Option<(Sleep, u64)>,
    reads_before_wait: u64,
    was_delivering: bool,
}

impl QuietWatch {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, progress: &Progress) -> Poll<()> {
        let is_answering = progress.requests_begun.get() != progress.requests_ended.get();
        if is_answering || progress.framing.borrow().is_mid_exchange() {
            self.wait = None;
            return Poll::Pending;
        }
        self.wait.take_if(|(_, moved)| *moved != progress.moved.get());
        loop {
            let (sleep, _) = self.wait.get_or_insert_with(|| {
                self.reads_before_wait = progress.reads.get();
                (time::sleep(QUIET_TIME), progress.moved.get())
            });
            ready!(keep_wait_reason(|| Pin::new(sleep).poll(cx)));
            self.wait = None;
            let is_delivering = progress.is_delivering();
            if !std::mem::replace(&mut self.was_delivering, is_delivering) && !is_delivering {
                return Poll::Ready(());
            }
        }
    }

    /// Whether nothing at all came in that time. An HTTP/2 client that has taken a response may still be reading it
    /// from its own buffer, and sending window updates or pings as it goes.
    pub(super) fn was_silent(&self, progress: &Progress) -> bool {
        self.reads_before_wait == progress.reads.get()
    }
}

thread_local! {
    static CURRENT: Cell<Option<Rc<Progress>>> = const { Cell::new(None) };
}

/// The timer of hyper's own limits, for a request's head and for the answer to a ping. Both can wait behind a slow
/// transfer, so its sleeps count from the client's last sign of life.
pub(super) struct PatientTimer;

struct PatientSleep {
    sleep: Sleep,
    length: Duration,
}

impl rt::Timer for PatientTimer {
    fn sleep(&self, length: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(PatientSleep { sleep: time::sleep(length), length })
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        self.sleep(deadline.saturating_duration_since(time::now()))
    }

    fn now(&self) -> Instant {
        time::now()
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        let ours = sleep.as_mut().downcast_mut_pin::<PatientSleep>().expect("hyper has one timer").get_mut();
        ours.length = deadline.saturating_duration_since(time::now());
        ours.sleep.reset(deadline);
    }
}

impl Future for PatientSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(Pin::new(&mut self.sleep).poll(cx));
            let current = CURRENT.take();
            let last_sign = current.as_ref().and_then(|progress| progress.last_sign_of_life());
            CURRENT.set(current);
            let later = last_sign.and_then(|time| time.checked_add(self.length));
            let Some(later) = later.filter(|&later| later > time::now()) else { return Poll::Ready(()) };
            self.sleep.reset(later);
        }
    }
}

impl rt::Sleep for PatientSleep {}
