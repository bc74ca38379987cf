//! The gate in a simulation's fallback, which makes one seed give one history of operations.
//!
//! 1. Calls that would go to a worker wait for their turn, and are made on the loop's thread, one for each enter.
//! 2. The seed draws that turn, and the order of entries and of events on different descriptors.
//! 3. No draw depends on a descriptor's or inode's number, or on the real clock.
//! 4. Requests on simulated sockets never reach the kernel. They are tried here whenever their socket changes.

use super::disk::{Known, Mark, describe, is_on_disk};
use super::machine::Machine;
use super::net::{SimulatedNetwork, WakeList};
use super::timeline::{Agenda, Appointment};
use crate::fallback::seam::{Blocking, Sqe};
use crate::fallback::{Fallback, Gate, Passage, Stage};
use crate::io_loop::Handle;
use crate::ring::hook::FileCall;
use crate::ring::{Effect, Wait};
use crate::sys::network::Network;
use crate::sys::socket;
use crate::sys::util::Random;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

/// What the operations of a program fail with once it has been killed, or has lost its power.
pub(super) const KILLED: i32 = libc::ESTALE;

/// Puts `count` things in a random order.
pub(super) fn shuffle(random: &Random, count: usize, mut swap: impl FnMut(usize, usize)) {
    (1..count).for_each(|index| swap(index, random.next() as usize % (index + 1)));
}

/// What the hook has decided about an operation as it started.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) latency: Duration,
    /// What it stands for, if it is a no-op.
    pub(super) call: Option<Rc<FileCall>>,
    /// For a sync: what had been done to the disk by then.
    pub(super) covers: Option<Mark>,
}

/// What a request that is held waits for.
#[derive(Clone, Copy)]
enum Awaited {
    Turn,
    Latency(Appointment),
    Socket(RawFd),
    /// A `Timeout` entry, until the rest of its batch has started.
    ChoiceOfClock,
    Timeout(Appointment),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Running,
    /// Its loop is closing, and waits out no simulated time.
    Closing,
    /// As `Closing`, and nothing that it starts has any effect.
    Killed,
}

/// The fallback passes the gate again from within most of its methods, so nothing but the disk stays borrowed meanwhile.
pub(super) struct Turns {
    machine: Rc<Machine>,
    network: Option<Rc<SimulatedNetwork>>,
    pub(super) life: Cell<Life>,
    order: Random,
    /// By `user_data`.
    plans: RefCell<BTreeMap<u64, Plan>>,
    /// By the requests' keys, which the lists below hold too.
    held: RefCell<BTreeMap<usize, Awaited>>,
    queued: RefCell<Vec<usize>>,
    timed: RefCell<Agenda<usize>>,
    new_timeouts: RefCell<Vec<usize>>,
    on_sockets: RefCell<BTreeMap<RawFd, Vec<usize>>>,
    changed_sockets: WakeList,
}

// What the rest of the simulation asks for.
impl Turns {
    pub(super) fn new(machine: Rc<Machine>, network: Option<Rc<SimulatedNetwork>>) -> Turns {
        Turns {
            order: machine.series(),
            machine,
            network,
            life: Life::Running.into(),
            plans: RefCell::default(),
            held: RefCell::default(),
            queued: RefCell::default(),
            timed: RefCell::default(),
            new_timeouts: RefCell::default(),
            on_sockets: RefCell::default(),
            changed_sockets: WakeList::default(),
        }
    }

    /// For the operation that is about to be submitted.
    pub(super) fn expect(&self, user_data: u64, plan: Plan) {
        if !plan.latency.is_zero() || plan.call.is_some() || plan.covers.is_some() {
            self.plans.borrow_mut().insert(user_data, plan);
        }
    }

    /// The network, if `fd` is one of its sockets.
    pub(super) fn network_of(&self, fd: RawFd) -> Option<&SimulatedNetwork> {
        self.network.as_deref().filter(|network| network.has(fd))
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        self.timed.borrow().next_time()
    }

    /// Whether a request waits for the kernel or a thread. The poll through which other threads wake the loop is left out.
    pub(super) fn waits_outside(&self, fallback: &Fallback) -> bool {
        fallback.in_flight() > self.held.borrow().len() + 1
    }

    /// Ends the file operations that have yet to be carried out, and loses what a disk might.
    pub(super) fn cut_power(&self, fallback: &mut Fallback) -> io::Result<()> {
        fallback.start_entries();
        for key in self.held_keys() {
            if self.effect_of(fallback, key).is_some_and(|effect| is_on_disk(&effect)) {
                self.answer(fallback, key, -KILLED);
            }
        }
        self.machine.disk.borrow_mut().cut_power()
    }
}

// Holding requests, and letting them go.
impl Turns {
    fn held_keys(&self) -> Vec<usize> {
        self.held.borrow().keys().copied().collect()
    }

    fn hold(&self, key: usize, awaited: Awaited) -> Passage {
        self.held.borrow_mut().insert(key, awaited);
        match awaited {
            Awaited::Turn => self.queued.borrow_mut().push(key),
            Awaited::Socket(fd) => self.on_sockets.borrow_mut().entry(fd).or_default().push(key),
            Awaited::ChoiceOfClock => self.new_timeouts.borrow_mut().push(key),
            Awaited::Latency(_) | Awaited::Timeout(_) => {}
        }
        Passage::Hold
    }

    /// Takes it out of all the lists.
    fn release(&self, key: usize) -> Option<Awaited> {
        let awaited = self.held.borrow_mut().remove(&key)?;
        match awaited {
            Awaited::Turn => self.queued.borrow_mut().retain(|&other| other != key),
            Awaited::Socket(fd) => self.on_sockets.borrow_mut().entry(fd).or_default().retain(|&other| other != key),
            Awaited::ChoiceOfClock => self.new_timeouts.borrow_mut().retain(|&other| other != key),
            Awaited::Latency(appointment) | Awaited::Timeout(appointment) => {
                self.timed.borrow_mut().remove(appointment)
            }
        }
        Some(awaited)
    }

    /// Ends it without its call.
    fn answer(&self, fallback: &mut Fallback, key: usize, result: i32) {
        self.release(key);
        self.plans.borrow_mut().remove(&fallback.entry(key).sqe().user_data);
        fallback.answer(key, result);
    }

    fn call_of(&self, sqe: &Sqe) -> Option<Rc<FileCall>> {
        self.plans.borrow().get(&sqe.user_data)?.call.clone()
    }

    fn effect_of(&self, fallback: &Fallback, key: usize) -> Option<Effect> {
        let entry = fallback.entry(key);
        self.call_of(entry.sqe()).map(|call| call.effect.clone()).or_else(|| entry.effect())
    }

    fn latency_of(&self, sqe: &Sqe) -> Option<Duration> {
        self.plans.borrow().get(&sqe.user_data).map(|plan| plan.latency).filter(|latency| !latency.is_zero())
    }

    fn start_latency(&self, key: usize, user_data: u64, latency: Duration) -> Passage {
        let mut plans = self.plans.borrow_mut();
        let rest = plans.remove(&user_data).map(|plan| Plan { latency: Duration::ZERO, ..plan });
        drop(plans);
        rest.into_iter().for_each(|plan| self.expect(user_data, plan));
        // A loop that tokio runs is not stepped, so only a timer of its own makes it look.
        if let Some(handle) = Handle::try_current().filter(|handle| handle.settings().start_host.is_some()) {
            handle.call_later(latency, || {});
        }
        let appointment = self.timed.borrow_mut().add(self.machine.timeline.now() + latency, key);
        self.hold(key, Awaited::Latency(appointment))
    }

    /// Up to when latencies and timeouts are over.
    fn time_reached(&self) -> Duration {
        if self.life.get() == Life::Running { self.machine.timeline.now() } else { Duration::MAX }
    }

    fn end_timed_waits(&self, fallback: &mut Fallback) {
        let now = self.time_reached();
        while let Some(key) = { self.timed.borrow_mut().pop_due(now) } {
            let sqe = *fallback.entry(key).sqe();
            match self.release(key) {
                Some(Awaited::Timeout(_)) => fallback.answer(key, -libc::ETIME),
                _ if self.call_of(&sqe).is_some() => _ = self.hold(key, Awaited::Turn),
                _ if self.network_of(sqe.fd).is_some() => {
                    self.hold(key, Awaited::Socket(sqe.fd));
                    self.on_held(fallback, key);
                }
                _ => _ = fallback.resume(key),
            }
        }
    }

    /// A `Timeout` entry measures how long a peer takes no bytes. A real peer does that in real time.
    fn choose_clocks(&self, fallback: &mut Fallback) {
        for key in self.new_timeouts.take() {
            self.release(key);
            let is_real = fallback.senders().any(|entry| self.network_of(entry.sqe().fd).is_none());
            match fallback.entry(key).timeout().filter(|_| !is_real || self.life.get() == Life::Killed) {
                Some(time) => {
                    let end = self.machine.time_of(self.machine.reading() + time);
                    let appointment = self.timed.borrow_mut().add(end, key);
                    self.hold(key, Awaited::Timeout(appointment));
                }
                None => _ = fallback.resume(key),
            }
        }
    }

    fn try_on_socket(&self, fallback: &mut Fallback, key: usize, network: &SimulatedNetwork) {
        let sqe = *fallback.entry(key).sqe();
        if fallback.try_on(key, network) {
            self.release(key);
            if sqe.is_sending() && sqe.is_poll() {
                network.note_wait_to_send(sqe.fd);
            }
        } else {
            network.wake_on_change(sqe.fd, &self.changed_sockets);
        }
    }

    fn try_changed_sockets(&self, fallback: &mut Fallback) {
        let Some(network) = &self.network else { return };
        let mut changed = self.changed_sockets.take();
        shuffle(&self.order, changed.len(), |first, second| changed.swap(first, second));
        for fd in changed {
            let keys = self.on_sockets.borrow().get(&fd).cloned().unwrap_or_default();
            keys.into_iter().for_each(|key| self.try_on_socket(fallback, key, network));
        }
    }

    fn take_one_turn(&self, fallback: &mut Fallback) {
        let waiting = self.queued.borrow().len();
        // Sometimes none, so that even a lone call can be overtaken by a cancel, a task or a power cut.
        if waiting == 0 || self.order.next().is_multiple_of(4) {
            return;
        }
        let key = self.queued.borrow_mut().swap_remove(self.order.next() as usize % waiting);
        self.held.borrow_mut().remove(&key);
        let (effect, mut is_resumed) = (self.effect_of(fallback, key).filter(is_on_disk), false);
        let plan = self.plans.borrow_mut().remove(&fallback.entry(key).sqe().user_data).unwrap_or_default();
        let bytes = effect.as_ref().and_then(|_| fallback.entry(key).bytes_to_write());
        let known = Known { is_exact: plan.call.is_none(), bytes, covers: plan.covers };
        let mut make_call = || match &plan.call {
            Some(call) => call.run.take().expect("a call has one turn")(),
            None => {
                is_resumed = true;
                fallback.resume(key).expect("it was held on its way to a worker")
            }
        };
        let result = match effect {
            Some(effect) => self.on_disk(&effect, known, make_call),
            None => make_call(),
        };
        if !is_resumed {
            fallback.answer(key, result);
        }
    }

    fn on_disk(&self, effect: &Effect, known: Known, call: impl FnOnce() -> i32) -> i32 {
        let (Machine { timeline, disk, .. }, is_exact) = (&*self.machine, known.is_exact);
        timeline.file_operations.update(|count| count + 1);
        let what = timeline.keeps_history().then(|| describe(effect, disk.borrow().folder()));
        let result = disk.borrow_mut().record(effect, known, call);
        if matches!(effect, Effect::Open { .. }) && is_exact && result >= 0 {
            timeline.openers.borrow_mut().insert(result, self.machine.ip);
        }
        match (what, effect) {
            (None, _) => {}
            (Some(what), _) if result < 0 => {
                self.machine.note(format_args!("{what}: {}", io::Error::from_raw_os_error(-result)));
            }
            (Some(what), Effect::Read(_) | Effect::Write { .. }) if is_exact => {
                self.machine.note(format_args!("{what}: {result}"));
            }
            (Some(what), _) => self.machine.note(format_args!("{what}: done")),
        }
        result
    }
}

impl Gate for Turns {
    fn before_enter(&self, fallback: &mut Fallback, wait: Wait) -> Option<Wait> {
        fallback.order_entries(|| self.order.next());
        if self.life.get() == Life::Killed {
            self.held_keys().into_iter().for_each(|key| self.on_held(fallback, key));
        }
        let next_time = self.next_time();
        self.end_timed_waits(fallback);
        self.try_changed_sockets(fallback);
        fallback.start_entries();
        self.choose_clocks(fallback);
        self.take_one_turn(fallback);
        match wait {
            Wait::No if self.network.is_some() && !self.waits_outside(fallback) => None,
            // The loop chose how long to wait before it knew of a new time.
            _ if self.has_work() || self.next_time() != next_time => Some(Wait::No),
            wait => Some(wait),
        }
    }

    fn has_work(&self) -> bool {
        !self.queued.borrow().is_empty()
            || !self.new_timeouts.borrow().is_empty()
            || !self.changed_sockets.borrow().is_empty()
            || self.next_time().is_some_and(|time| time <= self.time_reached())
    }

    fn order_events(&self, events: &mut [(RawFd, u32)]) {
        shuffle(&self.order, events.len(), |first, second| events.swap(first, second));
    }

    fn passage(&self, key: usize, sqe: &Sqe, stage: Stage) -> Passage {
        let is_simulated = self.network_of(sqe.fd).is_some();
        match (stage, self.latency_of(sqe)) {
            // Its latency counts from when something arrives, and not from when it starts.
            (Stage::Starting, Some(_)) if sqe.waits_for_arrival() && !is_simulated => Passage::Park,
            (Stage::Starting | Stage::Woken, Some(latency)) => self.start_latency(key, sqe.user_data, latency),
            (Stage::Starting, _) if is_simulated => self.hold(key, Awaited::Socket(sqe.fd)),
            (Stage::Starting, _) if sqe.is_timeout() && self.network.is_some() => {
                self.hold(key, Awaited::ChoiceOfClock)
            }
            (Stage::Starting, _) if self.call_of(sqe).is_some() => self.hold(key, Awaited::Turn),
            (Stage::Starting, _) if self.life.get() == Life::Killed && sqe.is_sending() => {
                self.hold(key, Awaited::Turn)
            }
            (Stage::Calling(Blocking::OnDisk | Blocking::UnlessReady), _) => self.hold(key, Awaited::Turn),
            _ => Passage::Go,
        }
    }

    fn on_held(&self, fallback: &mut Fallback, key: usize) {
        let awaited = self.held.borrow()[&key];
        match (awaited, &self.network) {
            (Awaited::ChoiceOfClock | Awaited::Timeout(_), _) => {}
            _ if self.life.get() == Life::Killed => self.answer(fallback, key, -KILLED),
            (Awaited::Socket(fd), Some(network)) => {
                let sqe = *fallback.entry(key).sqe();
                if sqe.is_sending() && !sqe.is_poll() {
                    network.note_wait_to_send(fd);
                }
                self.try_on_socket(fallback, key, network);
            }
            _ => {}
        }
    }

    /// A file call runs even if its caller has gone, as it would on a thread.
    fn withdraw(&self, key: usize, sqe: &Sqe) -> bool {
        let is_call = self.call_of(sqe).is_some();
        if !is_call {
            self.release(key);
            self.plans.borrow_mut().remove(&sqe.user_data);
        }
        !is_call
    }
}

/// Nagle's algorithm holds a small write until the one before is acknowledged, which the kernel's TCP puts off by the real
/// clock.
pub(super) fn send_delayed_acks(fallback: &Fallback) {
    let readers = fallback.parked().filter(|entry| entry.sqe().events() & libc::POLLIN as u32 != 0);
    for fd in readers.filter_map(|entry| entry.source()) {
        // Anything but a TCP socket refuses the call.
        _ = socket::set_option(fd, libc::IPPROTO_TCP, libc::TCP_QUICKACK, 1);
    }
}
