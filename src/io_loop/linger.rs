//! Bytes that wait for a peer with no caller left to wait for them: how long they may, and what a loss does.
//!
//! 1. A sender has `linger_timeout` of patience once it is abandoned, and `close_timeout` once the loop closes.
//! 2. Time uses that up, and what the peer takes earns it back, at [`FLOOR`]. So a stall ends a sender, and so does a
//!    trickle, but no peer that keeps up.
//! 3. Time is counted in the ticks of one timer in the ring. So it is real time even on a virtual clock, and time in
//!    which the loop did not run, and could not send, is not held against the peer.

use super::core::Handle;
use super::report::LoopError;
use crate::ring::OpId;
use crate::ring::ops::Timeout;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

/// The slowest peer that is never given up, in bytes a second.
const FLOOR: f64 = 16.0 * 1024.0;
const TICKS_PER_TIMEOUT: u32 = 8;
const SHORTEST_TICK: Duration = Duration::from_millis(1);

/// Something with bytes to send, for which the kernel has no room. No method but `give_up` may call back in.
pub(crate) trait Lingerer {
    /// Whether its time runs although the loop is open.
    fn is_abandoned(&self) -> bool;

    /// The bytes that the peer has yet to take, in the kernel or not. `None` if taking them is to earn it no time.
    fn owed(&self) -> Option<usize>;

    /// The bytes of a call that shows no progress until it has ended. They earn their time in advance.
    fn unobservable(&self) -> usize {
        0
    }

    fn give_up(self: Rc<Self>);
}

/// Counts those who hold bytes that the kernel has yet to take. The loop's close waits until there is none.
#[inline]
pub(crate) fn count_busy(handle: &Handle, change: isize) {
    handle.core.busy_senders.update(|count| count.wrapping_add_signed(change));
}

/// Tells the error handler that bytes were not sent. With `fails_close`, the loop's close returns that too.
pub(crate) fn report_loss(handle: &Handle, loss: LoopError, fails_close: bool) {
    if fails_close {
        let kind = loss.io_error().map_or(io::ErrorKind::TimedOut, io::Error::kind);
        Linger::of(handle).loss.borrow_mut().get_or_insert(io::Error::new(kind, loss.to_string()));
    }
    handle.report(loss);
}

/// A busy sender's place among those that wait for room, and that the loop can therefore give up.
#[derive(Default)]
pub(crate) struct Place(Cell<Option<usize>>);

impl Place {
    /// Does nothing the second time.
    pub(crate) fn join(&self, handle: &Handle, sender: Rc<dyn Lingerer>) {
        if self.0.get().is_none() {
            let is_due = sender.is_abandoned() || handle.is_closed();
            let waiting = Waiting { sender, patience: None, least_owed: 0 };
            self.0.set(Some(Linger::of(handle).waiting.borrow_mut().insert(waiting)));
            is_due.then(|| start_ticking(handle));
        }
    }

    pub(crate) fn on_abandoned(&self, handle: &Handle) {
        self.0.get().inspect(|_| start_ticking(handle));
    }

    #[inline]
    pub(crate) fn leave(&self, handle: &Handle) {
        let Some(key) = self.0.take() else { return };
        let linger = Linger::of(handle);
        let _sender = linger.waiting.borrow_mut().try_remove(key);
        if linger.waiting.borrow().is_empty() {
            linger.waiting.take();
            linger.tick.take().inspect(|&tick| handle.ring().cancel(tick));
        }
    }
}

#[derive(Default)]
pub(super) struct Linger {
    waiting: RefCell<Slab<Waiting>>,
    tick: Cell<Option<OpId>>,
    /// Tells a tick from an earlier one, which may run out although it was cancelled.
    ticks_started: Cell<u64>,
    /// The first loss that the close has to return.
    pub(super) loss: RefCell<Option<io::Error>>,
}

impl Linger {
    fn of(handle: &Handle) -> Rc<Linger> {
        handle.local(Linger::default)
    }

    /// Gives every sender that waits a fresh `close_timeout`.
    pub(super) fn begin_close(handle: &Handle) -> Rc<Linger> {
        let linger = Linger::of(handle);
        linger.tick.take().inspect(|&tick| handle.ring().cancel(tick));
        linger.waiting.borrow_mut().iter_mut().for_each(|(_, waiting)| waiting.patience = None);
        if !linger.waiting.borrow().is_empty() {
            start_ticking(handle);
        }
        linger
    }
}

fn start_ticking(handle: &Handle) {
    let (linger, settings) = (Linger::of(handle), handle.settings());
    if linger.tick.get().is_some() || handle.ring().is_closed() {
        return;
    }
    let timeout = if handle.is_closed() { settings.close_timeout } else { settings.linger_timeout };
    let period = (timeout / TICKS_PER_TIMEOUT).max(SHORTEST_TICK);
    linger.ticks_started.update(|count| count + 1);
    let (owner, number) = (handle.clone(), linger.ticks_started.get());
    linger.tick.set(Some(handle.ring().submit(Timeout::new(period), move |ran_out| {
        let linger = Linger::of(&owner);
        if linger.ticks_started.get() == number && linger.tick.take().is_some() && ran_out {
            on_tick(&owner, &linger, timeout, period);
        }
    })));
}

fn on_tick(handle: &Handle, linger: &Linger, timeout: Duration, period: Duration) {
    let (mut given_up, mut any_left) = (Vec::new(), false);
    for (_, waiting) in linger.waiting.borrow_mut().iter_mut() {
        if !handle.is_closed() && !waiting.sender.is_abandoned() {
            continue;
        }
        if waiting.spend(timeout, period).is_zero() {
            given_up.push(waiting.sender.clone());
        } else {
            any_left = true;
        }
    }
    if any_left {
        start_ticking(handle);
    }
    given_up.into_iter().for_each(Lingerer::give_up);
}

struct Waiting {
    sender: Rc<dyn Lingerer>,
    /// `None` until the first tick that counts for it.
    patience: Option<Duration>,
    least_owed: usize,
}

impl Waiting {
    /// Accounts for one tick, and returns the patience that is left.
    fn spend(&mut self, timeout: Duration, period: Duration) -> Duration {
        let owed = self.sender.owed().unwrap_or(usize::MAX);
        let timeout = timeout.saturating_add(Duration::from_secs_f64(self.sender.unobservable() as f64 / FLOOR));
        let Some(patience) = self.patience else {
            self.least_owed = owed;
            return *self.patience.insert(timeout);
        };
        let earned = Duration::from_secs_f64(self.least_owed.saturating_sub(owed) as f64 / FLOOR);
        self.least_owed = self.least_owed.min(owed);
        *self.patience.insert(patience.saturating_add(earned).saturating_sub(period).min(timeout))
    }
}
