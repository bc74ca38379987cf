//! The fairness budget: calls that are ready at once spend it, and yield when it is gone.
//!
//! Spend only on the way to `Ready`, and before taking anything, so that a yield loses nothing. A call looks only at a
//! counter. What happens when that reaches zero depends on who is running, and is the [`Rule`].

use super::debug::waiting_for;
use std::cell::Cell;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// What each poll of a foreground task starts with.
const PER_POLL: u32 = 128;
/// How long a foreground task runs before [`has_had_its_time`] says so.
const FOREGROUND_SLICE: Duration = Duration::from_micros(500);
/// While two readings of the clock are closer than this, `has_had_its_time` reads it ever less often.
const QUICK: Duration = Duration::from_micros(2);
/// It reads the clock at least once in this many calls.
const MAX_STRIDE: u16 = 16;

/// What happens when the counter reaches zero.
#[derive(Clone, Copy)]
pub(in crate::io_loop) enum Rule {
    /// No loop is running, so there is nobody to yield to.
    Unlimited,
    /// The task yields.
    Counted,
    /// As `Counted`, and the real clock is never consulted, so that a run in virtual time repeats.
    CountedOnly,
    /// A background task goes on until its slice ends.
    Timed,
    /// One of the host's own tasks is running. The function spends a unit of the host's budget, if there is one left.
    #[cfg_attr(not(feature = "tokio-runtime"), allow(dead_code))]
    Hosts(fn() -> bool),
}

/// The fields that each poll resets lie together, so that it takes one store.
#[repr(C)]
struct Budget {
    left: Cell<u32>,
    /// `has_had_its_time` reads the clock once in this many calls. Zero until this poll's slice has begun.
    stride: Cell<u16>,
    calls_to_skip: Cell<u16>,
    rule: Cell<Rule>,
    slice_end: Cell<Option<Instant>>,
    last_reading: Cell<Option<Instant>>,
}

thread_local! {
    static BUDGET: Budget = const {
        Budget {
            left: Cell::new(0),
            stride: Cell::new(0),
            calls_to_skip: Cell::new(0),
            rule: Cell::new(Rule::Unlimited),
            slice_end: Cell::new(None),
            last_reading: Cell::new(None),
        }
    };
}

impl Budget {
    #[inline]
    fn reset(&self, units: u32) {
        self.left.set(units);
        self.stride.set(0);
        self.calls_to_skip.set(0);
    }

    /// Grants one more unit, if the rule allows it.
    #[cold]
    fn renew(&self) -> bool {
        let granted = match self.rule.get() {
            Rule::Unlimited => true,
            Rule::Counted | Rule::CountedOnly => false,
            Rule::Timed => Some(Instant::now()) < self.slice_end.get(),
            Rule::Hosts(spend) => spend(),
        };
        self.left.set(granted.into());
        granted
    }

    fn is_slice_over(&self) -> bool {
        if is_spent() {
            return true;
        }
        if !matches!(self.rule.get(), Rule::Counted | Rule::Timed) {
            charge(1);
            return false;
        }
        let now = Instant::now();
        if self.stride.get() == 0 {
            self.slice_end.set(Some(now + FOREGROUND_SLICE));
        }
        let is_quick = self.last_reading.replace(Some(now)).is_some_and(|last| now - last < QUICK);
        self.stride.update(|stride| if is_quick { (stride * 2).clamp(1, MAX_STRIDE) } else { 1 });
        let is_over = Some(now) >= self.slice_end.get();
        self.calls_to_skip.set(if is_over { 0 } else { self.stride.get() - 1 });
        is_over
    }
}

/// The rule and the counter as they were. Dropping this puts them back.
pub(in crate::io_loop) struct Saved(Rule, u32);

impl Drop for Saved {
    fn drop(&mut self) {
        BUDGET.with(|budget| {
            budget.rule.set(self.0);
            budget.reset(self.1);
        });
    }
}

/// Applies `rule`, starting with `units`, until the result is dropped.
pub(in crate::io_loop) fn apply(rule: Rule, units: u32) -> Saved {
    BUDGET.with(|budget| {
        let saved = Saved(budget.rule.replace(rule), budget.left.get());
        budget.reset(units);
        saved
    })
}

/// Applies the rule for a loop's foreground tasks.
pub(in crate::io_loop) fn apply_counted(virtual_time: bool) -> Saved {
    apply(if virtual_time { Rule::CountedOnly } else { Rule::Counted }, PER_POLL)
}

/// Applies the rule for one poll of a background task: it has `units` whatever the time, and more until `end`.
pub(in crate::io_loop) fn apply_timed(units: u32, end: Instant) -> Saved {
    let saved = apply(Rule::Timed, units);
    BUDGET.with(|budget| {
        budget.stride.set(1);
        // That was another poll's, and says nothing about how often this task calls.
        budget.last_reading.set(None);
        budget.slice_end.set(Some(end));
    });
    saved
}

/// Starts the next poll of a foreground task.
#[inline]
pub(in crate::io_loop) fn refill() {
    BUDGET.with(|budget| budget.reset(PER_POLL));
}

/// Makes the running task yield at its next call that could wait.
pub(in crate::io_loop) fn exhaust() {
    BUDGET.with(|budget| {
        budget.reset(0);
        budget.slice_end.set(None);
    });
}

/// Whether the running task ought to yield. Never so outside a loop.
#[inline]
pub(crate) fn is_spent() -> bool {
    BUDGET.with(|budget| budget.left.get() == 0 && !budget.renew())
}

/// Spends `cost`, or what is left of the budget.
#[inline]
pub(crate) fn charge(cost: u32) {
    BUDGET.with(|budget| budget.left.update(|left| left.saturating_sub(cost)));
}

/// Spends one unit, or arranges to be polled again in the next turn.
#[inline]
pub(crate) fn poll_spend(cx: &Context<'_>) -> Poll<()> {
    if is_spent() {
        cx.waker().wake_by_ref();
        return waiting_for("its next turn");
    }
    charge(1);
    Poll::Ready(())
}

/// Whether the running task has spent its budget or its slice of time. The turn reads no clock, so a foreground
/// task's slice begins at the first call in each poll.
#[inline]
pub(crate) fn has_had_its_time() -> bool {
    BUDGET.with(|budget| match budget.calls_to_skip.get().checked_sub(1) {
        Some(calls) => {
            budget.calls_to_skip.set(calls);
            false
        }
        None => budget.is_slice_over(),
    })
}
