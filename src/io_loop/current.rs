//! Which loop, if any, is running on this thread.

use super::Handle;
use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::task::Poll;
use std::time::Instant;

/// Has no destructor, so it is cheap to reach and usable while the thread exits.
pub(super) struct Local {
    handle: RefCell<ManuallyDrop<Option<Handle>>>,
    /// The id of `handle`'s loop, or zero.
    pub(super) loop_id: Cell<u32>,
    pub(super) budget: Cell<u32>,
    /// The last reason given to [`waiting_for`].
    pub(super) waiting_for: Cell<&'static str>,
}

thread_local! {
    pub(super) static LOCAL: Local = const {
        Local {
            handle: RefCell::new(ManuallyDrop::new(None)),
            loop_id: Cell::new(0),
            budget: Cell::new(0),
            waiting_for: Cell::new(""),
        }
    };
}

/// Calls `f` with the current loop. `f` must not run user code, which might close another loop.
#[inline]
pub(super) fn with<R>(f: impl FnOnce(Option<&Handle>) -> R) -> R {
    LOCAL.with(|local| f(local.handle.borrow().as_ref()))
}

/// The current loop's id, or zero.
#[inline]
pub(super) fn id() -> u32 {
    LOCAL.with(|local| local.loop_id.get())
}

#[inline]
pub(crate) fn is_loop_running() -> bool {
    id() != 0
}

/// The time on the current loop's clock, or the real time if no loop is running.
///
/// The two differ only under [`Builder::virtual_time`](crate::Builder::virtual_time).
#[inline]
pub fn now() -> Instant {
    with(|handle| handle.map_or_else(Instant::now, Handle::now))
}

/// Returns `Pending`, and notes why for the task dump: `what` completes the phrase "waiting for".
#[inline]
pub(crate) fn waiting_for<T>(what: &'static str) -> Poll<T> {
    LOCAL.with(|local| local.waiting_for.set(what));
    Poll::Pending
}

/// What [`waiting_for`] last noted.
#[inline]
pub(super) fn wait_reason() -> &'static str {
    LOCAL.with(|local| local.waiting_for.get())
}

/// A number that varies without a short period, and repeats from one run of a program to the next.
pub(crate) fn next_rotation() -> usize {
    with(|handle| handle.map_or(0, |handle| handle.core.random.next() as usize))
}

/// Runs `poll`, which is only a side show, without letting it change what [`waiting_for`] last noted.
#[inline]
pub(crate) fn keep_wait_reason<R>(poll: impl FnOnce() -> R) -> R {
    let reason = wait_reason();
    let result = poll();
    LOCAL.with(|local| local.waiting_for.set(reason));
    result
}

#[track_caller]
pub(super) fn assert_none_running() {
    assert!(
        id() == 0,
        "cannot run a ringloop loop inside another: `.await` the future instead, or run the second loop on a thread \
         of its own"
    );
}

#[cold]
#[track_caller]
pub(super) fn panic_no_loop() -> ! {
    panic!(
        "no ringloop loop is running on this thread: call this inside `ringloop::run`, or use the `Handle` from \
         `IoLoop::handle`, or a `Remote` from another thread"
    )
}

/// Restores the previous loop when dropped. There is one if a loop is closed inside another.
pub(super) struct Entered {
    previous: Option<Handle>,
    budget: u32,
}

pub(super) fn enter(handle: &Handle) -> Entered {
    let entered = Entered { previous: replace(Some(handle.clone())), budget: LOCAL.with(|local| local.budget.get()) };
    super::budget::refill();
    entered
}

impl Drop for Entered {
    fn drop(&mut self) {
        replace(self.previous.take());
        super::blocks::release();
        LOCAL.with(|local| local.budget.set(self.budget));
    }
}

fn replace(handle: Option<Handle>) -> Option<Handle> {
    LOCAL.with(|local| {
        local.loop_id.set(handle.as_ref().map_or(0, |handle| handle.core.id));
        mem::replace(&mut **local.handle.borrow_mut(), handle)
    })
}
