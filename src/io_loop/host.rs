//! The seam for a loop whose waiting is done by something else: another runtime, its *host*, which owns the thread.
//!
//! The host watches the ring's descriptor, and polls the loop, its *guest*, as one of its own tasks. The loop stays
//! current while the host's other tasks run, so they may use its sockets, timers and wakers.
#![cfg_attr(not(feature = "tokio-runtime"), allow(dead_code))]

use std::task::Waker;
use std::time::Duration;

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
