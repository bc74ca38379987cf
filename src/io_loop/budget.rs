//! The fairness budget: calls that are ready at once spend it, and yield when it is gone.
//!
//! Spend only on the way to `Ready`, and before taking anything, so that a yield loses nothing.

use super::current::LOCAL;
use std::task::{Context, Poll};

/// What each poll of a task starts with.
const PER_POLL: u32 = 128;

#[inline]
pub(super) fn refill() {
    LOCAL.with(|local| local.budget.set(PER_POLL));
}

/// Makes the running task yield at its next call that could wait.
pub(super) fn exhaust() {
    LOCAL.with(|local| local.budget.set(0));
}

/// Whether the running task ought to yield. Never so outside a loop.
#[inline]
pub(crate) fn is_spent() -> bool {
    LOCAL.with(|local| local.budget.get() == 0 && local.loop_id.get() != 0)
}

/// Spends `cost`, or what is left of the budget.
#[inline]
pub(crate) fn charge(cost: u32) {
    LOCAL.with(|local| local.budget.set(local.budget.get().saturating_sub(cost)));
}

/// Spends one unit, or arranges to be polled again in the next turn.
#[inline]
pub(crate) fn poll_spend(cx: &Context<'_>) -> Poll<()> {
    if is_spent() {
        cx.waker().wake_by_ref();
        return super::waiting_for("its next turn");
    }
    charge(1);
    Poll::Ready(())
}
