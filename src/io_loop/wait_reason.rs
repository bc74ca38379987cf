//! What the running task is about to wait for, as the task dump shows it.

use std::cell::Cell;
use std::task::Poll;

thread_local! {
    static REASON: Cell<&'static str> = const { Cell::new("") };
}

/// Returns `Pending`, and notes why for the task dump: `what` completes the phrase "waiting for".
#[inline]
pub(crate) fn waiting_for<T>(what: &'static str) -> Poll<T> {
    REASON.set(what);
    Poll::Pending
}

/// What [`waiting_for`] last noted.
#[inline]
pub(super) fn wait_reason() -> &'static str {
    REASON.get()
}

/// Runs `poll` without letting it change the noted reason. It is for a secondary wait, such as a timeout's timer,
/// which would otherwise hide what the task really waits for.
#[inline]
pub(crate) fn keep_wait_reason<R>(poll: impl FnOnce() -> R) -> R {
    let reason = REASON.get();
    let result = poll();
    REASON.set(reason);
    result
}
