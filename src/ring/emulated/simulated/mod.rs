//! What the stand-in does differently in a simulation, so that one seed gives one history.
//!
//! 1. Calls that would go to a worker wait for their turn, and are made on the loop's thread, one for each enter.
//! 2. The seed draws that turn, and the order of entries and of events on different descriptors.
//! 3. No draw depends on a descriptor's or inode's number, or on the real clock.

mod disk;
mod edits;
mod effect;
mod job;
mod names;

pub(in crate::ring) use effect::effect_of;
pub(crate) use job::Job;

use super::attempt::Blocking;
use super::sqe::Sqe;
use super::{Emulator, State};
use crate::ring::Wait;
use crate::sys::random::Random;
use disk::Disk;
use io_uring::opcode;
use std::cell::RefCell;
use std::collections::HashMap;
use std::mem;
use std::os::fd::RawFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

/// The ring is below the loop's clock, so the simulation lends it this: a way to drop a [`Latency`] after some time.
pub(crate) type Timer = Box<dyn Fn(Duration, Latency)>;

/// Holds a request back until it is dropped, which a loop that closes does at once.
pub(crate) struct Latency {
    ticket: u64,
    elapsed: Weak<RefCell<Vec<u64>>>,
}

impl Drop for Latency {
    fn drop(&mut self) {
        if let Some(elapsed) = self.elapsed.upgrade() {
            elapsed.borrow_mut().push(self.ticket);
        }
    }
}

pub(super) struct Simulator {
    order: Random,
    disk: Disk,
    /// The requests that wait for their turn.
    queued: Vec<(usize, Blocking)>,
    /// How long each slowed operation takes, by its `user_data`.
    latencies: HashMap<u64, Duration>,
    timer: Option<Timer>,
    /// The requests that wait out a latency, by their tickets.
    slowed: HashMap<u64, usize>,
    last_ticket: u64,
    elapsed: Rc<RefCell<Vec<u64>>>,
}

impl Simulator {
    pub(super) fn new(seed: u64) -> Simulator {
        // Apart from the series that the tasks' order and the faults draw from the same seed.
        let seeds = Random::new(!seed);
        Simulator {
            order: Random::new(seeds.next()),
            disk: Disk::new(Random::new(seeds.next())),
            queued: Vec::new(),
            latencies: HashMap::new(),
            timer: None,
            slowed: HashMap::new(),
            last_ticket: 0,
            elapsed: Rc::default(),
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.queued.is_empty() || !self.elapsed.borrow().is_empty()
    }

    /// Reorders entries on different descriptors. A cancel stays behind its target, and a chain stays whole.
    fn shuffle_entries(&self, entries: &mut [Sqe]) {
        for batch in entries.split_mut(|sqe| sqe.opcode == opcode::AsyncCancel::CODE && !sqe.is_linked()) {
            let (mut ranks, mut chains) = (HashMap::new(), Vec::new());
            for chain in batch.chunk_by(|earlier, _| earlier.is_linked()) {
                chains.push((*ranks.entry(chain[0].fd).or_insert_with(|| self.order.next()), chain.to_vec()));
            }
            chains.sort_by_key(|&(rank, _)| rank);
            batch.copy_from_slice(&chains.into_iter().flat_map(|(_, chain)| chain).collect::<Vec<_>>());
        }
    }
}

/// Its latency counts from when something arrives, and not from when it starts.
fn waits_for_arrival(sqe: &Sqe) -> bool {
    sqe.is_receive() || matches!(sqe.opcode, opcode::Accept::CODE | opcode::PollAdd::CODE)
}

/// The calls that the rest of the stand-in makes. Outside a simulation they change nothing.
impl Emulator {
    /// Takes the step of one enter, and returns how long that may then wait.
    pub(super) fn simulate(&mut self, wait: Wait) -> Wait {
        let Some(simulator) = &mut self.simulator else { return wait };
        simulator.shuffle_entries(&mut self.submitted);
        let (elapsed, tickets_before) = (simulator.elapsed.take(), simulator.last_ticket);
        for ticket in elapsed {
            match self.simulator().slowed.remove(&ticket) {
                Some(key) if self.requests[key].sqe.is_receive() => self.try_or_park(key, true),
                Some(key) => self.begin(key),
                None => {}
            }
        }
        self.start_submitted();
        self.take_one_turn();
        self.send_delayed_acks();
        // The loop chose how long to wait before it knew of a new timer.
        let simulator = self.simulator();
        if simulator.has_work() || simulator.last_ticket != tickets_before { Wait::No } else { wait }
    }

    pub(super) fn shuffle_events(&self, events: &mut [(RawFd, u32)]) {
        if let Some(simulator) = &self.simulator {
            for index in 1..events.len() {
                events.swap(index, simulator.order.next() as usize % (index + 1));
            }
        }
    }

    /// Returns true if the request has a latency, and has been left waiting.
    pub(super) fn starts_late(&mut self, key: usize) -> bool {
        let sqe = self.requests[key].sqe;
        if !self.simulator.as_ref().is_some_and(|simulator| simulator.latencies.contains_key(&sqe.user_data)) {
            return false;
        }
        if waits_for_arrival(&sqe) {
            self.park(key)
        } else {
            _ = self.waits_out_latency(key)
        }
        true
    }

    /// Returns true if the request has a latency, which then starts.
    pub(super) fn waits_out_latency(&mut self, key: usize) -> bool {
        let sqe = self.requests[key].sqe;
        let Some(Simulator { latencies, timer: Some(timer), slowed, last_ticket, elapsed, .. }) = &mut self.simulator
        else {
            return false;
        };
        let time = if sqe.is_receive() && sqe.is_multishot() {
            latencies.get(&sqe.user_data).copied()
        } else {
            latencies.remove(&sqe.user_data)
        };
        let Some(time) = time else { return false };
        *last_ticket += 1;
        slowed.insert(*last_ticket, key);
        timer(time, Latency { ticket: *last_ticket, elapsed: Rc::downgrade(elapsed) });
        self.leave_waiting(key, State::Held);
        true
    }

    /// Returns true if the call will be made in its turn, and not by a worker.
    pub(super) fn awaits_turn(&mut self, key: usize, blocking: Blocking) -> bool {
        let Some(simulator) = self.simulator.as_mut().filter(|_| blocking != Blocking::OnPeer) else { return false };
        simulator.queued.push((key, blocking));
        self.leave_waiting(key, State::Held);
        true
    }

    /// Returns false for a job, which runs even if its caller has gone, as it would on a thread.
    pub(super) fn withdraw_held(&mut self, key: usize) -> bool {
        let is_job = self.requests[key].sqe.opcode == job::OPCODE;
        if !is_job {
            self.forget_held(key);
        }
        !is_job
    }
}

/// The calls that the fault hook and the `testing` module make.
impl Emulator {
    pub(in crate::ring) fn set_timer(&mut self, timer: Timer) {
        self.simulator().timer = Some(timer);
    }

    /// Makes the operation that is about to be submitted take `time`.
    pub(in crate::ring) fn slow_down(&mut self, user_data: u64, time: Duration) {
        self.simulator().latencies.insert(user_data, time);
    }

    /// A sync of `fd` has been made to fail.
    pub(in crate::ring) fn fail_sync(&mut self, fd: RawFd) {
        self.simulator().disk.synced(fd, false);
    }

    /// Ends the file operations that have yet to be carried out, and loses what a disk might.
    pub(in crate::ring) fn cut_power(&mut self) -> std::io::Result<()> {
        self.start_submitted();
        let held = self.requests.iter().filter(|(_, request)| matches!(request.state, State::Held));
        // SAFETY: the entries are in flight.
        let on_disk =
            held.filter(|(_, request)| unsafe { request.sqe.effect() }.is_some_and(|effect| disk::is_on_disk(&effect)));
        for key in on_disk.map(|(key, _)| key).collect::<Vec<_>>() {
            self.forget_held(key);
            self.finish(key, -libc::ECANCELED, 0);
        }
        self.simulator().disk.cut_power()
    }
}

impl Emulator {
    fn simulator(&mut self) -> &mut Simulator {
        self.simulator.as_mut().expect("callers check that this is a simulation")
    }

    fn forget_held(&mut self, key: usize) {
        self.simulator().queued.retain(|&(queued, _)| queued != key);
        self.simulator().slowed.retain(|_, slowed| *slowed != key);
    }

    fn take_one_turn(&mut self) {
        let Simulator { order, queued, .. } = self.simulator();
        // Sometimes none, so that even a lone call can be overtaken by a cancel, a task or a power cut.
        if queued.is_empty() || order.next().is_multiple_of(4) {
            return;
        }
        let (key, blocking) = queued.swap_remove(order.next() as usize % queued.len());
        let sqe = self.requests[key].sqe;
        // SAFETY: the entry is in flight, and nothing else uses what it names.
        let call = || unsafe {
            if sqe.opcode == job::OPCODE {
                job::run(&sqe)
            } else {
                super::calls::without_pipe_signal(|| blocking.call(&sqe))
            }
        };
        // SAFETY: as above.
        let result = match unsafe { sqe.effect() } {
            Some(effect) => self.simulator().disk.record(&effect, sqe.opcode != job::OPCODE, call),
            None => call(),
        };
        self.finish_call(key, blocking, result);
    }

    /// Nagle's algorithm holds a small write until the one before is acknowledged, which TCP puts off by the real clock.
    fn send_delayed_acks(&self) {
        for (_, request) in self.requests.iter().filter(|(_, request)| matches!(request.state, State::Parked)) {
            if request.sqe.events() & libc::EPOLLIN as u32 != 0 {
                let (on, len) = (1 as libc::c_int, mem::size_of::<libc::c_int>() as libc::socklen_t);
                // SAFETY: the pointer and the length describe `on`. Anything but a TCP socket refuses the call.
                unsafe {
                    libc::setsockopt(request.sqe.fd, libc::IPPROTO_TCP, libc::TCP_QUICKACK, (&raw const on).cast(), len)
                };
            }
        }
    }
}
