//! The kernel's side of the queues, for where io_uring is refused. It takes the same entries, carries them out with
//! ordinary system calls, and posts the same completions.
//!
//! 1. Like a ring with deferred completions, it works only during an enter, apart from its worker threads.
//! 2. No call on the loop's thread blocks, unless a [`Gate`] asks for one.
//! 3. After an entry's final completion, nothing here uses its memory or its descriptor.
//!
//! | A request that is | Waits for | And is then |
//! | --- | --- | --- |
//! | `Parked` | Its descriptor, in epoll | Tried again |
//! | `Timing` | Its deadline | Complete |
//! | `OnWorker` | A thread's call | Complete, or parked if the call found nothing. One that is stuck is interrupted |
//! | `Held` | The gate | Taken on from where it was stopped |

mod attempt;
mod calls;
mod poller;
#[cfg(feature = "testing")]
pub(crate) mod seam;
mod sqe;
mod workers;

use crate::ring::queues::{BATCH, FallbackQueues};
use crate::ring::{Cqe, RingConfig, Wait};
use attempt::{Blocking, CQE_MORE, ProvidedBuffers, Tried};
use io_uring::types::BufRingEntry;
use io_uring::{opcode, squeue};
use poller::{EpollMode, EpollWaiter, Poller, Timeouts};
use slab::Slab;
use sqe::Sqe;
use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, mem};
use workers::Workers;

/// The most that one multishot receive completes for one event, so that a flooded socket starves no other.
const RECEIVES_PER_EVENT: usize = 32;
/// How long a worker may stay in a call that was cancelled, or should not have waited, before it is interrupted.
const PATIENCE: Duration = Duration::from_millis(10);
const CANCEL_ALL: u32 = 1;
const CANCEL_FD: u32 = 2;
const CANCEL_ANY: u32 = 4;

#[derive(Clone, Copy)]
enum RequestState {
    /// Being tried now.
    Running,
    Parked,
    Timing(Instant),
    OnWorker {
        serial: u64,
        blocking: Blocking,
    },
    #[cfg_attr(not(feature = "testing"), allow(dead_code))]
    Held(Stage),
}

/// The fallback's one seam. A test can put a gate in it, to decide when each request moves on; `seam.rs` has what it
/// can do with those that it holds. Requests go by their keys.
pub(crate) trait Gate {
    /// Returns how long the enter may wait, or `None` if it need not even look at epoll.
    fn before_enter(&self, fallback: &mut Fallback, wait: Wait) -> Option<Wait>;

    /// Whether the next enter has something to do for it.
    fn has_work(&self) -> bool;

    /// May reorder the descriptors that have become ready.
    fn order_events(&self, events: &mut [(RawFd, u32)]);

    fn passage(&self, key: usize, sqe: &Sqe, stage: Stage) -> Passage;

    /// Follows a [`Passage::Hold`] at once, before any later entry starts.
    fn on_held(&self, fallback: &mut Fallback, key: usize);

    /// Gives up a request that it holds, for a cancel, or returns false.
    fn withdraw(&self, key: usize, sqe: &Sqe) -> bool;
}

/// The points at which a request passes the gate.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Starting,
    /// Its descriptor has become ready.
    Woken,
    /// It is about to go to a worker.
    Calling(Blocking),
}

#[cfg_attr(not(feature = "testing"), allow(dead_code))]
pub(crate) enum Passage {
    Go,
    Hold,
    /// For one that is starting: it waits for its descriptor before the first try.
    Park,
}

/// An entry that has begun, and has yet to post its final completion.
struct Request {
    sqe: Sqe,
    /// The entries that are linked behind it.
    followers: Vec<Sqe>,
    state: RequestState,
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

pub(crate) struct Fallback {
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
    gate: Option<Rc<dyn Gate>>,
}

pub(crate) fn start(config: &RingConfig) -> io::Result<Box<dyn FallbackQueues>> {
    let (poller, timeouts, workers) = (Poller::new()?, Timeouts::new()?, Workers::new(config.kernel_workers as usize)?);
    poller.listen_to(timeouts.as_fd())?;
    poller.listen_to(workers.bell())?;
    Ok(Box::new(Fallback {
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
        gate: None,
    }))
}

// SAFETY: each call gets the arguments that the kernel would take from its entry, and a request posts its final
// completion only once epoll, the workers and the gate have let go of it.
unsafe impl FallbackQueues for Fallback {
    fn descriptor(&self) -> RawFd {
        self.poller.as_raw_fd()
    }

    unsafe fn register_buffers(&mut self, entries: NonNull<BufRingEntry>, count: u16, group: u16) {
        // SAFETY: the caller's promise.
        unsafe { self.buffers.register(entries, count, group) };
    }

    unsafe fn push(&mut self, entry: squeue::Entry) {
        self.submitted.push(entry.into());
    }

    fn has_entries(&self) -> bool {
        !self.submitted.is_empty() || !self.unblocked.is_empty() || self.gate().is_some_and(|gate| gate.has_work())
    }

    fn has_completions(&self) -> bool {
        !self.completions.is_empty()
    }

    fn pop(&mut self) -> Option<Cqe> {
        self.completions.pop_front()
    }

    /// Starts what was submitted, waits if nothing has completed, and moves on whatever is ready. Like the kernel, it
    /// may return early with no completion.
    fn enter(&mut self, wait: Wait) -> io::Result<usize> {
        let taken = self.submitted.len();
        let wait = self.gate().cloned().map_or(Some(wait), |gate| gate.before_enter(self, wait));
        self.start_submitted();
        let Some(wait) = wait else { return Ok(taken) };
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

impl Fallback {
    fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let mut ready = mem::take(&mut self.ready);
        let waited = self.poller.wait(timeout, &mut ready);
        self.gate().inspect(|gate| gate.order_events(&mut ready));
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
            state: RequestState::Running,
            is_findable: false,
            is_cancelled: false,
            interrupt_at: None,
            received: 0,
        };
        let key = self.requests.insert(request);
        if self.passes_gate(key, Stage::Starting) {
            self.begin(key);
        }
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
                    self.leave_waiting(key, RequestState::Timing(deadline));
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
                Tried::NotReady => break,
                Tried::Done { result, flags } => self.finish(key, result, flags),
                Tried::Blocks(blocking) => self.hand_to_worker(key, blocking),
                Tried::Received { result, flags, drained } => {
                    request.received = request.received.saturating_add(result as u32);
                    if !(1..=request.received).contains(&request.sqe.extra) {
                        self.completions.push_back(completion(request.sqe.user_data, result, flags | CQE_MORE));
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
        match self.poller.add(sqe.fd, EpollWaiter { key, events: sqe.events(), mode: mode_for(&sqe) }) {
            Ok(()) => self.leave_waiting(key, RequestState::Parked),
            // What cannot be polled is always ready.
            Err(error) if error == -libc::EPERM && sqe.is_poll() => {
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
            if !self.passes_gate(key, Stage::Woken) {
                return false;
            }
            if sqe.is_poll() {
                if sqe.is_multishot() {
                    self.completions.push_back(completion(sqe.user_data, events as i32, CQE_MORE));
                } else {
                    self.finish(key, events as i32, 0);
                }
                return sqe.is_multishot();
            }
            match self.try_once(key, true) {
                Progress::Left => return false,
                // It may stay ready for a reason that the call cannot use, so wait for something new.
                Progress::FoundNothing => waiter.mode = EpollMode::Edge,
                Progress::Continues => (waiter.mode, look_again) = (EpollMode::Level, true),
            }
            true
        });
        self.poller.put_back(fd, waiters, look_again);
    }

    fn hand_to_worker(&mut self, key: usize, blocking: Blocking) {
        if !self.passes_gate(key, Stage::Calling(blocking)) {
            return;
        }
        // SAFETY: the request finishes only when its result has been collected, or it has been withdrawn.
        let Some(serial) = (unsafe { self.workers.submit(key, self.requests[key].sqe, blocking) }) else {
            return self.finish(key, -libc::ENOMEM, 0);
        };
        self.leave_waiting(key, RequestState::OnWorker { serial, blocking });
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
        let RequestState::OnWorker { serial, .. } = self.requests[key].state else {
            return self.finish(key, -libc::ETIME, 0);
        };
        self.workers.interrupt(serial);
        self.requests[key].interrupt_at = None;
        self.interrupt_soon(key);
    }

    fn collect_from_workers(&mut self) {
        for (key, result) in self.workers.take_finished() {
            let RequestState::OnWorker { blocking, .. } = self.requests[key].state else {
                unreachable!("a worker had it")
            };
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

    /// Carries out a cancel entry, and returns its own result.
    fn cancel_matching(&mut self, cancel: &Sqe) -> i32 {
        let flags = cancel.op_flags;
        let mut keys: Vec<usize> = if flags & (CANCEL_FD | CANCEL_ANY) == 0 {
            self.by_user_data.get(&cancel.addr).copied().into_iter().collect()
        } else {
            let matches = |sqe: &Sqe| flags & CANCEL_ANY != 0 || sqe.fd == cancel.fd;
            let waiting = self.requests.iter().filter(|(_, request)| request.is_findable && matches(&request.sqe));
            waiting.map(|(key, _)| key).collect()
        };
        if flags & (CANCEL_ALL | CANCEL_ANY) == 0 {
            keys.truncate(1);
            return keys.pop().map_or(-libc::ENOENT, |key| if self.cancel(key) { 0 } else { -libc::EALREADY });
        }
        keys.into_iter().filter(|&key| self.cancel(key)).count() as i32
    }

    /// Returns false if it is too late.
    fn cancel(&mut self, key: usize) -> bool {
        let request = &mut self.requests[key];
        request.is_cancelled = true;
        let (state, sqe) = (request.state, request.sqe);
        match state {
            RequestState::Parked => self.poller.remove(sqe.fd, key),
            RequestState::Timing(deadline) => self.timeouts.remove(deadline, key),
            // The kernel would have tried it before it saw the cancel, and that is how a caller accepts without waiting.
            RequestState::OnWorker { blocking, .. }
                if sqe.opcode == opcode::Accept::CODE && self.workers.has_thread_for_each(blocking) =>
            {
                return false;
            }
            RequestState::OnWorker { serial, .. } if self.workers.withdraw(serial) => self.stop_interrupting(key),
            RequestState::OnWorker { blocking, .. } if blocking.may_interrupt(&sqe) => {
                self.interrupt_soon(key);
                return false;
            }
            RequestState::Held(_) if self.gate().is_some_and(|gate| gate.withdraw(key, &sqe)) => {}
            _ => return false,
        }
        self.finish(key, -libc::ECANCELED, 0);
        true
    }

    /// There is never one without the `testing` feature, so its calls then fold away.
    #[inline(always)]
    fn gate(&self) -> Option<&Rc<dyn Gate>> {
        self.gate.as_ref().filter(|_| cfg!(feature = "testing"))
    }

    /// Returns false if the request has been left waiting.
    #[inline]
    fn passes_gate(&mut self, key: usize, stage: Stage) -> bool {
        let Some(gate) = self.gate().cloned() else { return true };
        match gate.passage(key, &self.requests[key].sqe, stage) {
            Passage::Hold => {
                self.leave_waiting(key, RequestState::Held(stage));
                gate.on_held(self, key);
            }
            Passage::Park if stage == Stage::Starting => self.park(key),
            _ => return true,
        }
        false
    }

    fn leave_waiting(&mut self, key: usize, state: RequestState) {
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
        self.completions.push_back(completion(sqe.user_data, result, flags));
        if result < 0 && !sqe.has(squeue::Flags::IO_HARDLINK) {
            self.completions.extend(followers.iter().map(|sqe| completion(sqe.user_data, -libc::ECANCELED, 0)));
        } else if !followers.is_empty() {
            self.unblocked.push_back(followers);
        }
    }
}

fn completion(user_data: u64, result: i32, flags: u32) -> Cqe {
    Cqe { user_data, result, flags }
}

fn mode_for(sqe: &Sqe) -> EpollMode {
    match (sqe.is_multishot(), sqe.opcode) {
        (false, _) => EpollMode::Once,
        (true, opcode::PollAdd::CODE) => EpollMode::Edge,
        (true, _) => EpollMode::Level,
    }
}
