//! Bytes that wait for a peer with no caller left to wait for them: how long they may, and what a loss does.
//!
//! 1. A sender has `linger_timeout` of patience once it is abandoned, and `close_timeout` once the loop closes.
//! 2. Time uses that up, and what the peer takes earns it back, at [`FLOOR`]. So a stall ends a sender, and so does a
//!    trickle, but no peer that keeps up.
//! 3. Time is counted in the ticks of one timer in the ring. So it is real time even on a virtual clock, and time in
//!    which the loop did not run, and could not send, is not held against the peer.

use super::state::{Core, Phase};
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

    fn give_up(self: Rc<Self>);
}

struct Waiting {
    sender: Rc<dyn Lingerer>,
    /// `None` until the first tick that counts for it.
    patience: Option<Duration>,
    least_owed: usize,
}

#[derive(Default)]
pub(super) struct Linger {
    /// How many senders have bytes that the kernel has yet to take, whether or not they wait for room.
    busy: Cell<usize>,
    waiting: RefCell<Slab<Waiting>>,
    tick: Cell<Option<OpId>>,
    /// The first loss that the close has to return.
    loss: RefCell<Option<io::Error>>,
}

impl Linger {
    #[inline]
    pub(super) fn count_busy(&self, change: isize) {
        self.busy.update(|count| count.wrapping_add_signed(change));
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy.get() > 0
    }

    pub(super) fn note_loss(&self, loss: io::Error) {
        self.loss.borrow_mut().get_or_insert(loss);
    }

    pub(super) fn take_loss(&self) -> io::Result<()> {
        self.loss.take().map_or(Ok(()), Err)
    }
}

/// Returns the key with which to [`leave`].
pub(super) fn join(core: &Rc<Core>, sender: Rc<dyn Lingerer>) -> usize {
    if sender.is_abandoned() || core.phase() != Phase::Open {
        start_ticking(core);
    }
    core.linger.waiting.borrow_mut().insert(Waiting { sender, patience: None, least_owed: 0 })
}

pub(super) fn leave(core: &Core, key: usize) {
    let _sender = core.linger.waiting.borrow_mut().remove(key);
    if core.linger.waiting.borrow().is_empty() {
        core.linger.waiting.take();
        stop_ticking(core);
    }
}

/// Gives every sender that waits a fresh `close_timeout`.
pub(super) fn begin_close(core: &Rc<Core>) {
    stop_ticking(core);
    core.linger.waiting.borrow_mut().iter_mut().for_each(|(_, waiting)| waiting.patience = None);
    if !core.linger.waiting.borrow().is_empty() {
        start_ticking(core);
    }
}

pub(super) fn start_ticking(core: &Rc<Core>) {
    if core.linger.tick.get().is_some() || core.ring.is_closed() {
        return;
    }
    let (phase, owner) = (core.phase(), core.clone());
    let timeout = if phase == Phase::Open { core.settings.linger_timeout } else { core.settings.close_timeout };
    let period = (timeout / TICKS_PER_TIMEOUT).max(SHORTEST_TICK);
    let this_tick = Rc::new(Cell::new(None));
    let started = this_tick.clone();
    this_tick.set(Some(core.ring.submit(Timeout::new(period), move |ran_out| {
        // A tick that was cancelled may have run out all the same.
        if ran_out && owner.linger.tick.get() == started.get() {
            owner.linger.tick.set(None);
            on_tick(&owner, timeout, period);
        }
    })));
    core.linger.tick.set(this_tick.get());
}

fn stop_ticking(core: &Core) {
    if let Some(tick) = core.linger.tick.take() {
        core.ring.cancel(tick);
    }
}

fn on_tick(core: &Rc<Core>, timeout: Duration, period: Duration) {
    let (mut given_up, mut any_left) = (Vec::new(), false);
    for (_, waiting) in core.linger.waiting.borrow_mut().iter_mut() {
        if core.phase() == Phase::Open && !waiting.sender.is_abandoned() {
            continue;
        }
        if waiting.spend(timeout, period).is_zero() {
            given_up.push(waiting.sender.clone());
        } else {
            any_left = true;
        }
    }
    if any_left {
        start_ticking(core);
    }
    given_up.into_iter().for_each(Lingerer::give_up);
}

impl Waiting {
    /// Accounts for one tick, and returns the patience that is left.
    fn spend(&mut self, timeout: Duration, period: Duration) -> Duration {
        let owed = self.sender.owed().unwrap_or(usize::MAX);
        let Some(patience) = self.patience else {
            self.least_owed = owed;
            return *self.patience.insert(timeout);
        };
        let earned = Duration::from_secs_f64(self.least_owed.saturating_sub(owed) as f64 / FLOOR);
        self.least_owed = self.least_owed.min(owed);
        *self.patience.insert(patience.saturating_add(earned).saturating_sub(period).min(timeout))
    }
}
