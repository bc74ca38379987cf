//! The seam for a loop whose waiting is done by something else: another runtime, its *host*, which owns the thread.
//!
//! The host watches the ring's descriptor, and polls the loop, its *guest*, as one of its own tasks. The loop stays
//! current while the host's other tasks run, so they may use its sockets, timers and wakers.

#![cfg_attr(not(feature = "tokio-runtime"), allow(dead_code))]

use super::core::{Core, Handle};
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

pub(crate) trait Host {
    /// Runs the host's own work, and polls `guest` until it is [`Step::Done`]. A panic in `guest` resumes here.
    fn run(&self, guest: &mut dyn Guest);

    /// Calls `f` where destructors find the host as they do during a run, even after a shutdown.
    fn enter(&self, f: &mut dyn FnMut());

    /// Drops the host's tasks, stops watching the ring, and waits up to `timeout` for its threads.
    fn shut_down(&self, timeout: Duration);

    /// The budget that the host gives each of its tasks.
    fn budget(&self) -> HostBudget;
}

/// Functions that act on the budget of whichever of the host's tasks is running.
#[derive(Clone, Copy)]
pub(crate) struct HostBudget {
    pub(crate) is_left: fn() -> bool,
    /// Spends one unit, or returns false if there is none.
    pub(crate) spend: fn() -> bool,
}

pub(crate) trait Guest {
    /// Runs turns for a while.
    fn poll(&mut self, waker: &Waker) -> Step;
}

/// Why a guest has returned, and when to poll it again.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Step {
    /// Never: the run is over.
    Done,
    /// When it wakes the waker, or the ring's descriptor next becomes readable.
    Idle,
    /// As soon as it can have a new budget.
    OutOfBudget,
    /// Once the host has looked at its own sockets and timers.
    OutOfTime,
}

/// A busy loop lets its host look for events after this long. That costs a system call, so a percent or two.
const HOLD_LIMIT: Duration = Duration::from_micros(100);

/// Carries out `run`, on the current loop, as a guest of `host`.
pub(super) fn run_as_guest(core: &Rc<Core>, run: Run<'_>, host: &dyn Host) {
    let budget = host.budget();
    let _budget = budget::apply(Rule::Hosts(budget.spend), 0);
    let waiter =
        HostWaits { core, budget, step: Step::Idle, hold: Hold::JustWoken, spin_end: None, timeout: Rc::default() };
    host_begins(core);
    host.run(&mut Hosted { run, waiter });
    host_ends(core);
}

thread_local! {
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
    if let Some(since) = HOST_WORKS_SINCE.take() {
        core.warn_if_slow(Activity::Host, since.elapsed());
    }
}

/// For the host to call when it has run out of work, just before its thread sleeps.
pub(crate) fn host_will_sleep() {
    let Some(Handle { core }) = Handle::try_current() else { return };
    host_ends(&core);
    core.meter.note(Activity::Resting);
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

struct Hosted<'a, 'run> {
    run: Run<'run>,
    waiter: HostWaits<'a>,
}

impl Guest for Hosted<'_, '_> {
    fn poll(&mut self, waker: &Waker) -> Step {
        let core = self.waiter.core;
        ring::unpark();
        core.inbox.wake_up();
        host_ends(core);
        let _budget = budget::apply_counted(false);
        match self.waiter.step {
            Step::Idle => self.waiter.hold = Hold::JustWoken,
            Step::OutOfTime => self.waiter.hold = Hold::Since(Instant::now()),
            _ => {}
        }
        let turns = self.run.turns(core, &mut self.waiter);
        host_begins(core);
        if turns.is_ready() {
            return Step::Done;
        }
        if self.waiter.step == Step::Idle {
            // The host's tasks are now alone, so to them this is a turn with one job.
            core.meter.begin_turn(1);
            crate::ring::park(waker);
        }
        self.waiter.step
    }
}

/// For how long the host has had no chance to look for events. A loop that wakes, reaps in one turn, serves in the
/// next and parks again never reads the clock.
#[derive(Clone, Copy)]
enum Hold {
    JustWoken,
    OneTurn,
    Since(Instant),
}

struct HostWaits<'a> {
    core: &'a Rc<Core>,
    budget: HostBudget,
    /// Why the run was last paused.
    step: Step,
    hold: Hold,
    /// With `busy_poll`, while there is nothing to do: when to give up and sleep.
    spin_end: Option<Instant>,
    /// The operation that wakes the host at the loop's first deadline, which the host's own timers may be too coarse for.
    timeout: Rc<Cell<Option<(Instant, OpId)>>>,
}

impl HostWaits<'_> {
    fn pause(&mut self, step: Step) -> Poll<()> {
        self.step = step;
        Poll::Pending
    }

    /// All the loop's jobs share one budget of the host's. A job that began without any would be polled for nothing.
    #[inline]
    fn check_budget(&mut self) -> Poll<()> {
        if (self.budget.is_left)() { Poll::Ready(()) } else { self.pause(Step::OutOfBudget) }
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
    fn before_job(&mut self) -> Poll<()> {
        self.spin_end = None;
        self.check_budget()
    }

    fn wait(&mut self, core: &Core) -> io::Result<Poll<()>> {
        if catch_up(core, CATCH_UP_ENTERS)? || !core.ring.is_ready_to_park() {
            return Ok(Poll::Ready(()));
        }
        if let Some(deadline) = core.timers.next_deadline() {
            let Some(delay) = deadline.checked_duration_since(Instant::now()) else { return Ok(Poll::Ready(())) };
            if self.timeout.get().is_none_or(|(set_for, _)| deadline < set_for) {
                self.set_timeout(deadline, delay);
                // The next turn submits it.
                return Ok(Poll::Ready(()));
            }
        }
        if !core.settings.busy_poll.is_zero() && !core.inbox.has_mail() {
            let now = Instant::now();
            if now < *self.spin_end.get_or_insert(deadline_after(now, core.settings.busy_poll)) {
                return Ok(self.pause(Step::OutOfTime));
            }
        }
        Ok(if core.inbox.fall_asleep() { self.pause(Step::Idle) } else { Poll::Ready(()) })
    }

    #[inline]
    fn after_turn(&mut self) -> Poll<()> {
        match self.hold {
            Hold::JustWoken => self.hold = Hold::OneTurn,
            Hold::OneTurn => self.hold = Hold::Since(Instant::now()),
            Hold::Since(start) if start.elapsed() >= HOLD_LIMIT => return self.pause(Step::OutOfTime),
            Hold::Since(_) => {}
        }
        self.check_budget()
    }
}

impl Drop for HostWaits<'_> {
    fn drop(&mut self) {
        ring::forget_parked_waker();
        self.core.inbox.wake_up();
        self.cancel_timeout();
    }
}
