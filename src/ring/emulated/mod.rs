//! A stand-in for the kernel's side of the queues. It takes the same entries, carries them out with ordinary system
//! calls, and posts the same completions.
//!
//! 1. Like a ring with deferred completions, it works only during [`Emulator::enter`], apart from its worker threads.
//! 2. No call on the loop's thread blocks, except in a simulation, which has no workers for files.
//! 3. After an entry's final completion, nothing here uses its memory or its descriptor.
//!
//! | A request that is | Waits for | And is then |
//! | --- | --- | --- |
//! | `Parked` | Its descriptor, in epoll | Tried again |
//! | `Timing` | Its deadline | Complete |
//! | `OnWorker` | A thread's call | Complete, or parked if the call found nothing. One that is stuck is interrupted |
//! | `Held` | Its turn in a simulation, or a latency | Carried out |

mod attempt;
mod buffers;
mod calls;
mod cancel;
mod interrupt;
mod poller;
#[cfg(feature = "testing")]
pub(super) mod simulated;
mod sqe;
mod timeouts;
mod workers;

use super::queues::{BATCH, Cqe};
use super::{RingConfig, Wait};
use attempt::{Blocking, CQE_MORE, Step};
use buffers::ProvidedBuffers;
use io_uring::types::BufRingEntry;
use io_uring::{opcode, squeue};
use poller::{Poller, Trigger, Waiter};
use slab::Slab;
use sqe::Sqe;
use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{io, mem};
use timeouts::Timeouts;
use workers::Workers;

/// The most that one multishot receive completes for one event, so that a flooded socket starves no other.
const RECEIVES_PER_EVENT: usize = 32;
/// How long a worker may stay in a call that was cancelled, or should not have waited, before it is interrupted.
const PATIENCE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum State {
    /// Being tried now.
    Running,
    Parked,
    Timing(Instant),
    OnWorker {
        ticket: u64,
        blocking: Blocking,
    },
    #[cfg(feature = "testing")]
    Held,
}

/// An entry that has begun, and has yet to post its final completion.
struct Request {
    sqe: Sqe,
    /// The entries that are linked behind it.
    followers: Vec<Sqe>,
    state: State,
    /// It is in `by_user_data`.
    is_findable: bool,
    /// A cancel came while a worker had it.
    is_cancelled: bool,
    /// When its worker is next interrupted.
    interrupt_at: Option<Instant>,
    /// The bytes that a multishot receive has had.
    received: u32,
}

/// Where a try leaves a request.
enum Progress {
    /// It has no more use for epoll.
    Left,
    FoundNothing,
    /// A multishot request has completed, and goes on.
    Continues,
}

pub(super) struct Emulator {
    submitted: Vec<Sqe>,
    /// Chains whose first entry no longer waits for another.
    unblocked: VecDeque<Vec<Sqe>>,
    completions: VecDeque<Cqe>,
    requests: Slab<Request>,
    /// The keys of the requests that have had to wait, for a cancel to find.
    by_user_data: HashMap<u64, usize>,
    buffers: ProvidedBuffers,
    poller: Poller,
    /// Kept for its capacity.
    ready: Vec<(RawFd, u32)>,
    timeouts: Timeouts,
    workers: Workers,
    batch_window: Duration,
    #[cfg(feature = "testing")]
    simulator: Option<simulated::Simulator>,
}

/// The methods that `Queues` describes.
impl Emulator {
    pub(super) fn new(config: &RingConfig) -> io::Result<Emulator> {
        let (poller, timeouts, workers) =
            (Poller::new()?, Timeouts::new()?, Workers::new(config.kernel_workers as usize)?);
        poller.listen_to(timeouts.as_fd())?;
        poller.listen_to(workers.bell())?;
        Ok(Emulator {
            submitted: Vec::new(),
            unblocked: VecDeque::new(),
            completions: VecDeque::new(),
            requests: Slab::new(),
            by_user_data: HashMap::new(),
            buffers: ProvidedBuffers::default(),
            poller,
            ready: Vec::new(),
            timeouts,
            workers,
            batch_window: config.batch_window,
            #[cfg(feature = "testing")]
            simulator: config.seed.map(simulated::Simulator::new),
        })
    }

    /// Readable when an enter would find an event.
    pub(super) fn descriptor(&self) -> RawFd {
        self.poller.as_raw_fd()
    }

    /// # Safety
    ///
    /// As for [`Queues::register_buffers`](super::queues::Queues::register_buffers).
    pub(super) unsafe fn register_buffers(
        &mut self,
        entries: NonNull<BufRingEntry>,
        count: u16,
        group: u16,
    ) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.buffers.register(entries, count, group) };
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Queues::push`](super::queues::Queues::push).
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry) -> bool {
        self.submitted.push(entry.into());
        true
    }

    pub(super) fn has_room_for(&self, _: usize) -> bool {
        true
    }

    pub(super) fn has_backlog(&self) -> bool {
        false
    }

    /// Only a system call can tell whether a descriptor has become ready.
    pub(super) fn needs_enter(&self) -> bool {
        true
    }

    /// Whether an enter has work to do, whatever epoll says.
    pub(super) fn has_entries(&self) -> bool {
        #[cfg(feature = "testing")]
        if self.simulator.as_ref().is_some_and(simulated::Simulator::has_work) {
            return true;
        }
        !self.submitted.is_empty() || !self.unblocked.is_empty()
    }

    pub(super) fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Cqe> {
        self.completions.pop_front()
    }

    /// Starts what was submitted, waits if nothing has completed, and moves on whatever is ready. Like the kernel, it
    /// may return early with no completion.
    #[inline(never)]
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<usize> {
        let taken = self.submitted.len();
        #[cfg(feature = "testing")]
        let wait = self.simulate(wait);
        self.start_submitted();
        let limit = match wait {
            Wait::No => Some(Duration::ZERO),
            Wait::AtMost(limit) => Some(limit),
            Wait::Forever => None,
            Wait::Batch(limit) => {
                let window = self.batch_window.min(limit);
                self.poll(Some(Duration::ZERO))?;
                if self.completions.len() < taken + BATCH as usize {
                    std::thread::sleep(window);
                }
                Some(limit - window)
            }
        };
        self.poll(if self.completions.is_empty() { limit } else { Some(Duration::ZERO) }).map(|()| taken)
    }
}

impl Emulator {
    fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let mut ready = mem::take(&mut self.ready);
        let waited = self.poller.wait(timeout, &mut ready);
        #[cfg(feature = "testing")]
        self.shuffle_events(&mut ready);
        for (fd, events) in ready.drain(..) {
            if fd == self.workers.bell().as_raw_fd() {
                self.collect_from_workers();
            } else if fd == self.timeouts.as_raw_fd() {
                self.timeouts.take_due().into_iter().for_each(|key| self.on_deadline(key));
            } else {
                self.wake(fd, events);
            }
        }
        self.ready = ready;
        self.start_unblocked();
        waited
    }

    fn start_submitted(&mut self) {
        let mut submitted = mem::take(&mut self.submitted);
        for chain in submitted.chunk_by(|earlier, _| earlier.is_linked()) {
            self.start(chain);
        }
        submitted.clear();
        self.submitted = submitted;
        self.start_unblocked();
    }

    fn start_unblocked(&mut self) {
        while let Some(chain) = self.unblocked.pop_front() {
            self.start(&chain);
        }
    }

    /// Starts the first entry of `chain`. The rest follow one by one.
    fn start(&mut self, chain: &[Sqe]) {
        let (sqe, followers) = (chain[0], chain[1..].to_vec());
        let request = Request {
            sqe,
            followers,
            state: State::Running,
            is_findable: false,
            is_cancelled: false,
            interrupt_at: None,
            received: 0,
        };
        let key = self.requests.insert(request);
        #[cfg(feature = "testing")]
        if self.starts_late(key) {
            return;
        }
        self.begin(key);
    }

    fn begin(&mut self, key: usize) {
        let sqe = self.requests[key].sqe;
        match sqe.opcode {
            _ if sqe.needs_real_ring() => self.finish(key, calls::UNSUPPORTED, 0),
            opcode::AsyncCancel::CODE => {
                let result = self.cancel_matching(&sqe);
                self.finish(key, result, 0);
            }
            // SAFETY: the entry is in flight.
            opcode::Timeout::CODE => match unsafe { calls::timeout_of(&sqe) } {
                Some(time) => {
                    let deadline = Instant::now() + time;
                    self.timeouts.add(deadline, key);
                    self.leave_waiting(key, State::Timing(deadline));
                }
                None => self.finish(key, -libc::EINVAL, 0),
            },
            _ if sqe.polls_first() => self.park(key),
            _ => self.try_or_park(key, false),
        }
    }

    fn try_or_park(&mut self, key: usize, woken: bool) {
        if !matches!(self.try_once(key, woken), Progress::Left) {
            self.park(key);
        }
    }

    fn try_once(&mut self, key: usize, woken: bool) -> Progress {
        let mut progress = Progress::FoundNothing;
        for _ in 0..RECEIVES_PER_EVENT {
            let request = &mut self.requests[key];
            // SAFETY: the entry is in flight, and no worker has it.
            match unsafe { attempt::attempt(&request.sqe, woken, &mut self.buffers) } {
                Step::NotReady => break,
                Step::Done { result, flags } => self.finish(key, result, flags),
                Step::Blocks(blocking) => self.hand_to_worker(key, blocking),
                Step::Received { result, flags, drained } => {
                    request.received = request.received.saturating_add(result as u32);
                    if !(1..=request.received).contains(&request.sqe.extra) {
                        self.completions.push_back(Cqe::new(request.sqe.user_data, result, flags | CQE_MORE));
                        progress = Progress::Continues;
                        if drained { break } else { continue }
                    }
                    self.finish(key, result, flags);
                }
            }
            return Progress::Left;
        }
        progress
    }

    fn park(&mut self, key: usize) {
        let sqe = self.requests[key].sqe;
        let is_poll = sqe.opcode == opcode::PollAdd::CODE;
        match self.poller.add(sqe.fd, Waiter { key, events: sqe.events(), trigger: trigger_for(&sqe) }) {
            Ok(()) => self.leave_waiting(key, State::Parked),
            // What cannot be polled is always ready.
            Err(error) if error == -libc::EPERM && is_poll => {
                match sqe.events() as i32 & (libc::EPOLLIN | libc::EPOLLOUT) {
                    0 => self.finish(key, -libc::EINVAL, 0),
                    events => self.finish(key, events, 0),
                }
            }
            Err(error) if error == -libc::EPERM && (sqe.is_read() || sqe.is_write()) => {
                self.hand_to_worker(key, Blocking::OnPeer);
            }
            Err(error) => self.finish(key, if error == -libc::EPERM { -libc::ENOTSOCK } else { error }, 0),
        }
    }

    fn wake(&mut self, fd: RawFd, events: u32) {
        let (mut waiters, mut look_again) = (self.poller.take_waiters(fd), false);
        waiters.retain_mut(|waiter| {
            let (key, events, sqe) = (waiter.key, waiter.hears(events), self.requests[waiter.key].sqe);
            if events == 0 {
                return true;
            }
            #[cfg(feature = "testing")]
            if self.waits_out_latency(key) {
                return false;
            }
            if sqe.opcode == opcode::PollAdd::CODE {
                if sqe.is_multishot() {
                    self.completions.push_back(Cqe::new(sqe.user_data, events as i32, CQE_MORE));
                } else {
                    self.finish(key, events as i32, 0);
                }
                return sqe.is_multishot();
            }
            match self.try_once(key, true) {
                Progress::Left => return false,
                // It may stay ready for a reason that the call cannot use, so wait for something new.
                Progress::FoundNothing => waiter.trigger = Trigger::Edge,
                Progress::Continues => (waiter.trigger, look_again) = (Trigger::Level, true),
            }
            true
        });
        self.poller.put_back(fd, waiters, look_again);
    }

    fn hand_to_worker(&mut self, key: usize, blocking: Blocking) {
        #[cfg(feature = "testing")]
        if self.awaits_turn(key, blocking) {
            return;
        }
        // SAFETY: the request finishes only when its result has been collected, or it has been withdrawn.
        let Some(ticket) = (unsafe { self.workers.submit(key, self.requests[key].sqe, blocking) }) else {
            return self.finish(key, -libc::ENOMEM, 0);
        };
        self.leave_waiting(key, State::OnWorker { ticket, blocking });
        if blocking.waits_only_by_mishap(&self.requests[key].sqe) {
            self.interrupt_soon(key);
        }
    }

    /// Interrupts the request's worker at intervals, until its call has ended.
    fn interrupt_soon(&mut self, key: usize) {
        if let deadline @ None = &mut self.requests[key].interrupt_at {
            self.timeouts.add(*deadline.insert(Instant::now() + PATIENCE), key);
        }
    }

    fn stop_interrupting(&mut self, key: usize) {
        if let Some(deadline) = self.requests[key].interrupt_at.take() {
            self.timeouts.remove(deadline, key);
        }
    }

    fn on_deadline(&mut self, key: usize) {
        let State::OnWorker { ticket, .. } = self.requests[key].state else { return self.finish(key, -libc::ETIME, 0) };
        self.workers.interrupt(ticket);
        self.requests[key].interrupt_at = None;
        self.interrupt_soon(key);
    }

    fn collect_from_workers(&mut self) {
        for (key, result) in self.workers.take_finished() {
            let State::OnWorker { blocking, .. } = self.requests[key].state else { unreachable!("a worker had it") };
            self.stop_interrupting(key);
            self.finish_call(key, blocking, result);
        }
    }

    fn finish_call(&mut self, key: usize, blocking: Blocking, result: i32) {
        match (blocking, -result) {
            (Blocking::UnlessReady, libc::EAGAIN | libc::EINTR) if self.requests[key].is_cancelled => {
                self.finish(key, -libc::ECANCELED, 0)
            }
            (Blocking::UnlessReady, libc::EAGAIN | libc::EINTR) => self.park(key),
            _ => self.finish(key, result, 0),
        }
    }

    fn leave_waiting(&mut self, key: usize, state: State) {
        let request = &mut self.requests[key];
        request.state = state;
        if !mem::replace(&mut request.is_findable, true) {
            self.by_user_data.insert(request.sqe.user_data, key);
        }
    }

    /// Posts the final completion of a request that nothing else holds any more.
    fn finish(&mut self, key: usize, result: i32, flags: u32) {
        let Request { sqe, followers, is_findable, .. } = self.requests.remove(key);
        if is_findable {
            self.by_user_data.remove(&sqe.user_data);
        }
        self.completions.push_back(Cqe::new(sqe.user_data, result, flags));
        if result < 0 && !sqe.has(squeue::Flags::IO_HARDLINK) {
            self.completions.extend(followers.iter().map(|sqe| Cqe::new(sqe.user_data, -libc::ECANCELED, 0)));
        } else if !followers.is_empty() {
            self.unblocked.push_back(followers);
        }
    }
}

impl Cqe {
    fn new(user_data: u64, result: i32, flags: u32) -> Cqe {
        Cqe { user_data, result, flags }
    }
}

fn trigger_for(sqe: &Sqe) -> Trigger {
    match (sqe.is_multishot(), sqe.opcode) {
        (false, _) => Trigger::Once,
        (true, opcode::PollAdd::CODE) => Trigger::Edge,
        (true, _) => Trigger::Level,
    }
}
