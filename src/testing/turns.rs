//! The gate in a simulation's fallback, which makes one seed give one history of operations.
//!
//! 1. Calls that would go to a worker wait for their turn, and are made on the loop's thread, one for each enter.
//! 2. The seed draws that turn, and the order of entries and of events on different descriptors.
//! 3. No draw depends on a descriptor's or inode's number, or on the real clock.

use super::disk::{Disk, is_on_disk};
use crate::fallback::seam::{Blocking, Sqe};
use crate::fallback::{Fallback, Gate, Passage, Stage};
use crate::io_loop::Handle;
use crate::ring::hook::FileCall;
use crate::ring::{Effect, Wait};
use crate::sys::socket;
use crate::sys::util::Random;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

/// Puts `count` things in a random order.
pub(super) fn shuffle(random: &Random, count: usize, mut swap: impl FnMut(usize, usize)) {
    (1..count).for_each(|index| swap(index, random.next() as usize % (index + 1)));
}

/// The fallback passes the gate again from within most of its methods, so nothing but the disk stays borrowed meanwhile.
pub(super) struct Turns {
    order: Random,
    pub(super) disk: RefCell<Disk>,
    /// How long each slowed operation takes, by its `user_data`.
    latencies: RefCell<BTreeMap<u64, Duration>>,
    /// What the no-ops stand for that have yet to start, by their `user_data`.
    expected_calls: RefCell<BTreeMap<u64, Rc<FileCall>>>,
    /// The same for those that are held, by their keys.
    calls: RefCell<BTreeMap<usize, Rc<FileCall>>>,
    /// The keys of the requests that wait for their turn.
    queued: RefCell<Vec<usize>>,
    /// The keys of those that wait out a latency, by the numbers of their timers.
    slowed: RefCell<BTreeMap<u64, usize>>,
    last_timer: Cell<u64>,
    elapsed: Rc<RefCell<Vec<u64>>>,
}

/// Holds a request back until it is dropped, which a loop that closes does at once.
struct Latency {
    timer: u64,
    elapsed: Rc<RefCell<Vec<u64>>>,
}

impl Drop for Latency {
    fn drop(&mut self) {
        self.elapsed.borrow_mut().push(self.timer);
    }
}

impl Turns {
    pub(super) fn new(seed: u64) -> Turns {
        // Apart from the series that the tasks' order and the faults draw from the same seed.
        let seeds = Random::new(!seed);
        Turns {
            order: Random::new(seeds.next()),
            disk: Disk::new(Random::new(seeds.next())).into(),
            latencies: RefCell::default(),
            expected_calls: RefCell::default(),
            calls: RefCell::default(),
            queued: RefCell::default(),
            slowed: RefCell::default(),
            last_timer: Cell::new(0),
            elapsed: Rc::default(),
        }
    }

    /// Says how long the operation that is about to be submitted takes, and what it stands for if it is a no-op.
    pub(super) fn expect(&self, user_data: u64, latency: Duration, call: Option<Rc<FileCall>>) {
        if !latency.is_zero() {
            self.latencies.borrow_mut().insert(user_data, latency);
        }
        self.expected_calls.borrow_mut().extend(call.map(|call| (user_data, call)));
    }

    /// Ends the file operations that have yet to be carried out, and loses what a disk might.
    pub(super) fn cut_power(&self, fallback: &mut Fallback) -> io::Result<()> {
        fallback.start_entries();
        let held: Vec<_> = fallback.held().map(|(key, _)| key).collect();
        for key in held {
            if self.effect_of(fallback, key).is_some_and(|effect| is_on_disk(&effect)) {
                self.forget(key);
                fallback.answer(key, -libc::ECANCELED);
            }
        }
        self.disk.borrow_mut().cut_power()
    }

    fn effect_of(&self, fallback: &Fallback, key: usize) -> Option<Effect> {
        self.calls.borrow().get(&key).map(|call| call.effect.clone()).or_else(|| fallback.entry(key).effect())
    }

    fn forget(&self, key: usize) {
        self.calls.borrow_mut().remove(&key);
        self.queued.borrow_mut().retain(|&queued| queued != key);
        self.slowed.borrow_mut().retain(|_, slowed| *slowed != key);
    }

    /// Returns true if the request has a latency, which then starts.
    fn start_latency(&self, key: usize, sqe: &Sqe) -> bool {
        let mut latencies = self.latencies.borrow_mut();
        let repeats = sqe.is_receive() && sqe.is_multishot();
        let time = if repeats { latencies.get(&sqe.user_data).copied() } else { latencies.remove(&sqe.user_data) };
        let Some(time) = time else { return false };
        self.last_timer.update(|timer| timer + 1);
        self.slowed.borrow_mut().insert(self.last_timer.get(), key);
        let latency = Latency { timer: self.last_timer.get(), elapsed: self.elapsed.clone() };
        if let Some(handle) = Handle::try_current().filter(|handle| !handle.is_closed()) {
            handle.call_later(time, move || drop(latency));
        }
        true
    }

    fn end_latencies(&self, fallback: &mut Fallback) {
        for timer in self.elapsed.take() {
            let Some(key) = self.slowed.borrow_mut().remove(&timer) else { continue };
            if self.calls.borrow().contains_key(&key) {
                self.queued.borrow_mut().push(key);
            } else {
                fallback.resume(key);
            }
        }
    }

    fn take_one_turn(&self, fallback: &mut Fallback) {
        let waiting = self.queued.borrow().len();
        // Sometimes none, so that even a lone call can be overtaken by a cancel, a task or a power cut.
        if waiting == 0 || self.order.next().is_multiple_of(4) {
            return;
        }
        let key = self.queued.borrow_mut().swap_remove(self.order.next() as usize % waiting);
        let effect = self.effect_of(fallback, key);
        let (call, mut is_resumed) = (self.calls.borrow_mut().remove(&key), false);
        let mut make_call = || match &call {
            Some(call) => call.run.take().expect("a call has one turn")(),
            None => {
                is_resumed = true;
                fallback.resume(key).expect("it was held on its way to a worker")
            }
        };
        let result = match effect {
            Some(effect) => self.disk.borrow_mut().record(&effect, call.is_none(), make_call),
            None => make_call(),
        };
        if !is_resumed {
            fallback.answer(key, result);
        }
    }
}

impl Gate for Turns {
    fn before_enter(&self, fallback: &mut Fallback, wait: Wait) -> Wait {
        let timers_before = self.last_timer.get();
        fallback.order_entries(|| self.order.next());
        self.end_latencies(fallback);
        fallback.start_entries();
        self.take_one_turn(fallback);
        send_delayed_acks(fallback);
        // The loop chose how long to wait before it knew of a new timer.
        if self.has_work() || self.last_timer.get() != timers_before { Wait::No } else { wait }
    }

    fn has_work(&self) -> bool {
        !self.queued.borrow().is_empty() || !self.elapsed.borrow().is_empty()
    }

    fn order_events(&self, events: &mut [(RawFd, u32)]) {
        shuffle(&self.order, events.len(), |first, second| events.swap(first, second));
    }

    fn passage(&self, key: usize, sqe: &Sqe, stage: Stage) -> Passage {
        let call = self.expected_calls.borrow_mut().remove(&sqe.user_data);
        let is_call = call.is_some();
        self.calls.borrow_mut().extend(call.map(|call| (key, call)));
        match stage {
            // Its latency counts from when something arrives, and not from when it starts.
            Stage::Starting if sqe.waits_for_arrival() && self.latencies.borrow().contains_key(&sqe.user_data) => {
                return Passage::Park;
            }
            Stage::Starting | Stage::Woken if self.start_latency(key, sqe) => {}
            Stage::Starting if is_call => self.queued.borrow_mut().push(key),
            Stage::Calling(Blocking::OnDisk | Blocking::UnlessReady) => self.queued.borrow_mut().push(key),
            _ => return Passage::Go,
        }
        Passage::Hold
    }

    /// A file call runs even if its caller has gone, as it would on a thread.
    fn withdraw(&self, key: usize) -> bool {
        let is_call = self.calls.borrow().contains_key(&key);
        if !is_call {
            self.forget(key);
        }
        !is_call
    }
}

/// Nagle's algorithm holds a small write until the one before is acknowledged, which TCP puts off by the real clock.
fn send_delayed_acks(fallback: &Fallback) {
    let readers = fallback.parked().filter(|entry| entry.sqe().events() & libc::POLLIN as u32 != 0);
    for fd in readers.filter_map(|entry| entry.source()) {
        // Anything but a TCP socket refuses the call.
        _ = socket::set_option(fd, libc::IPPROTO_TCP, libc::TCP_QUICKACK, 1);
    }
}
