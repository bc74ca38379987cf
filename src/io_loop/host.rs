//! The seam for a loop whose waiting is done by something else: another runtime, its *host*, which owns the thread.
//!
//! The host watches the ring's descriptor, and polls the loop, its [`Guest`], as one of its own tasks. The loop stays
//! current while the host's other tasks run, so they may use its sockets, timers and wakers.
//!
//! 1. The loop gives way between turns. Each of its jobs has a budget of the host's to itself, as a task would.
//! 2. When both are busy, the loop has the thread for as long as the host last did, and at most [`HOLD_LIMIT`] at once.
//! 3. The host's tasks count as foreground. The only sign that none is ready is that the host is about to sleep, so
//!    background tasks wait for that, or for their share of the time.

#![cfg_attr(not(feature = "tokio-runtime"), allow(dead_code))]

use super::core::{Core, Handle};
use super::remote::pool::ThreadContext;
use super::sched::budget::{self, Rule};
use super::sched::debug::Activity;
use super::timers::deadline_after;
use super::turn::{Run, Waiter};
use super::wait::{CATCH_UP_ENTERS, catch_up};
use crate::ring::ops::Timeout;
use crate::ring::{self, OpId};
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// A busy loop gives way after this long. That costs a system call, so a percent or two.
const HOLD_LIMIT: Duration = Duration::from_micros(100);
/// A host that comes back sooner than this has done little more than look for events.
const HOST_WAS_QUIET: Duration = Duration::from_micros(5);

pub(crate) trait Host {
    /// Runs the host's own work, and polls `guest` until it is [`Step::Done`]. A panic in `guest` resumes here.
    fn run(&self, guest: &mut Guest<'_, '_>);

    /// Calls `f` where destructors find the host as they do during a run, even after a shutdown.
    fn enter(&self, f: &mut dyn FnMut());

    /// Stops watching the ring, waits up to `timeout` for the host's blocking jobs, and drops its tasks. Any jobs that
    /// are left are reported.
    fn shut_down(&self, timeout: Duration);

    /// A function that spends one unit of the budget of the host's running task, or returns false if there is none.
    fn budget_spender(&self) -> fn() -> bool;

    /// What lets the loop's blocking threads find the host.
    fn thread_context(&self) -> ThreadContext;
}

/// Why a guest has returned, and when to poll it again.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Step {
    /// Never: the run is over.
    Done,
    /// When it wakes the waker, or the ring's descriptor next becomes readable.
    Idle,
    /// Once the host's tasks that are ready now have run.
    AfterTasks,
    /// Once the host has also looked at its own sockets and timers.
    AfterEvents,
}

/// Carries out `run`, on the current loop, as a guest of `host`.
pub(super) fn run_as_guest(core: &Rc<Core>, run: Run<'_>, host: &dyn Host) {
    let _budget = budget::apply(Rule::Hosts(host.budget_spender()), 0);
    let waiter = HostWaits {
        core,
        step: Step::Idle,
        hold: Hold::JustWoken,
        owed: Duration::ZERO,
        host_is_idle: false,
        spin_end: None,
        timeout: Rc::default(),
    };
    host_begins(core);
    host.run(&mut Guest { run, waiter });
    host_ends(core);
}

thread_local! {
    /// Set when the host wakes the loop for its background tasks, instead of sleeping.
    static HOST_IS_IDLE: Cell<bool> = const { Cell::new(false) };
    /// In debug mode, since when the host's own tasks have had the thread.
    static HOST_WORKS_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Notes that the thread passes to the host's own tasks.
#[inline]
fn host_begins(core: &Core) {
    core.meter.note(Activity::Host);
    if core.settings.debug {
        HOST_WORKS_SINCE.set(Some(Instant::now()));
    }
}

/// Notes that the host's own tasks have given up the thread. May call the error handler.
#[inline]
fn host_ends(core: &Core) {
    core.meter.note(Activity::Turn);
    if core.settings.debug
        && let Some(since) = HOST_WORKS_SINCE.take()
    {
        core.warn_if_slow(Activity::Host, since.elapsed());
    }
}

/// For the host to call when it has run out of work. It must not sleep if this wakes one of its tasks.
pub(crate) fn host_will_sleep() {
    let Some(Handle { core }) = Handle::try_current() else { return };
    host_ends(&core);
    core.meter.note(Activity::Resting);
    if core.scheduler.ready_in_background() > 0 {
        HOST_IS_IDLE.set(true);
        ring::wake_parked_loop();
    }
}

/// For the host to call when its thread wakes. A completion interrupts the host's wait before the ring's descriptor is
/// readable, so looking at the ring here saves a second wait.
pub(crate) fn host_has_woken() {
    let Some(Handle { core }) = Handle::try_current() else { return };
    host_begins(&core);
    if core.ring.has_work() {
        ring::wake_parked_loop();
    }
}

/// One run of a loop, for its host to poll.
pub(crate) struct Guest<'a, 'run> {
    run: Run<'run>,
    waiter: HostWaits<'a>,
}

impl Guest<'_, '_> {
    /// Runs turns for a while. What a job spends of the host's budget must come back when the value that `lend_budget`
    /// gave before it is dropped.
    pub(crate) fn poll<Loan>(&mut self, waker: &Waker, lend_budget: impl Fn() -> Loan) -> Step {
        let core = self.waiter.core;
        ring::unpark();
        core.inbox.wake_up();
        host_ends(core);
        let _budget = budget::apply_counted(false);
        self.waiter.resume();
        let turns = self.run.turns(core, &mut self.waiter, &lend_budget);
        host_begins(core);
        if turns.is_ready() {
            return Step::Done;
        }
        if self.waiter.step == Step::Idle {
            // The host's tasks are now alone, so to them this is a turn with one job.
            core.meter.begin_turn(1);
            ring::park(waker);
        }
        self.waiter.step
    }
}

/// Since when one side has had the thread. A loop that wakes, reaps in one turn, serves in the next and parks again
/// never reads the clock.
#[derive(Clone, Copy)]
enum Hold {
    JustWoken,
    OneTurn,
    Since(Instant),
}

struct HostWaits<'a> {
    core: &'a Rc<Core>,
    /// Why the run was last paused.
    step: Step,
    hold: Hold,
    /// How much longer than the loop the host has had the thread, since the loop last waited for its events.
    owed: Duration,
    /// Whether background tasks may have a slice of the time that nobody else wants.
    host_is_idle: bool,
    /// With `busy_poll`, while there is nothing to do: when to give up and sleep.
    spin_end: Option<Instant>,
    /// The operation that wakes the host at the loop's first deadline, which the host's own timers may be too coarse for.
    timeout: Rc<Cell<Option<(Instant, OpId)>>>,
}

impl HostWaits<'_> {
    fn pause(&mut self, step: Step) -> Poll<()> {
        self.step = step;
        self.hold = if step == Step::Idle { Hold::JustWoken } else { Hold::Since(Instant::now()) };
        Poll::Pending
    }

    fn resume(&mut self) {
        self.host_is_idle = HOST_IS_IDLE.take();
        let Hold::Since(paused_at) = self.hold else { return self.owed = Duration::ZERO };
        let now = Instant::now();
        if self.step == Step::AfterEvents {
            self.owed = now - paused_at;
        }
        self.hold = Hold::Since(now);
    }

    /// Gives way if the loop has had its time. Waiting for the host's events lets a task that never rests be polled
    /// dozens of times, so a loop that is still owed time only goes to the back of the queue.
    fn take_turns_with_host(&mut self, held: Duration) -> Poll<()> {
        if held < if self.owed < HOST_WAS_QUIET { HOLD_LIMIT } else { self.owed.min(HOLD_LIMIT) } {
            return Poll::Ready(());
        }
        self.owed = self.owed.saturating_sub(held);
        self.pause(if self.owed < HOST_WAS_QUIET { Step::AfterEvents } else { Step::AfterTasks })
    }

    /// Whether `busy_poll` keeps the loop from sleeping for now.
    fn keeps_spinning(&mut self) -> bool {
        if self.core.meter.jobs_in_turn() > 0 {
            self.spin_end = None;
        }
        let now = Instant::now();
        now < *self.spin_end.get_or_insert(deadline_after(now, self.core.settings.busy_poll))
    }

    fn set_timeout(&self, deadline: Instant, delay: Duration) {
        self.cancel_timeout();
        let (core, timeout) = (self.core.clone(), self.timeout.clone());
        core.counters.own_operations.add(1);
        let id = self.core.ring.submit(Timeout::new(delay), move |_| {
            core.counters.own_operations.subtract(1);
            timeout.update(|latest| latest.filter(|&(set_for, _)| set_for != deadline));
        });
        self.timeout.set(Some((deadline, id)));
    }

    fn cancel_timeout(&self) {
        if let Some((_, id)) = self.timeout.take() {
            self.core.ring.cancel(id);
        }
    }
}

impl Waiter for HostWaits<'_> {
    #[inline]
    fn has_spare_time(&self) -> bool {
        self.host_is_idle
    }

    fn wait(&mut self, core: &Core) -> io::Result<Poll<()>> {
        if catch_up(core, CATCH_UP_ENTERS)? || !core.ring.is_ready_to_park() {
            return Ok(Poll::Ready(()));
        }
        let next_slice = (core.scheduler.ready_in_background() > 0).then(|| core.share.next_slice());
        if let Some(deadline) = core.timers.next_deadline().into_iter().chain(next_slice).min() {
            let Some(delay) = deadline.checked_duration_since(Instant::now()) else { return Ok(Poll::Ready(())) };
            if self.timeout.get().is_none_or(|(set_for, _)| deadline < set_for) {
                self.set_timeout(deadline, delay);
                // The next turn submits it.
                return Ok(Poll::Ready(()));
            }
        }
        // A spin would keep the host from ever being idle, which background tasks wait for.
        if !core.settings.busy_poll.is_zero() && next_slice.is_none() && !core.inbox.has_mail() && self.keeps_spinning()
        {
            return Ok(self.pause(Step::AfterEvents));
        }
        Ok(if core.inbox.fall_asleep() { self.pause(Step::Idle) } else { Poll::Ready(()) })
    }

    #[inline]
    fn after_turn(&mut self) -> Poll<()> {
        match self.hold {
            // A host that was kept from sleeping may not have looked for events, and a slice has passed since.
            _ if self.host_is_idle => return self.pause(Step::AfterEvents),
            Hold::JustWoken => self.hold = Hold::OneTurn,
            Hold::OneTurn => self.hold = Hold::Since(Instant::now()),
            Hold::Since(start) => return self.take_turns_with_host(start.elapsed()),
        }
        Poll::Ready(())
    }
}

impl Drop for HostWaits<'_> {
    fn drop(&mut self) {
        HOST_IS_IDLE.set(false);
        ring::forget_parked_waker();
        self.core.inbox.wake_up();
        self.cancel_timeout();
    }
}
