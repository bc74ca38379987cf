//! Which loop, if any, is running on this thread.

use super::report::{self, Reporter};
use super::state::Core;
use super::{blocks, budget};
use crate::sys::random::Random;
use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::mem::{self, ManuallyDrop};
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Instant;

/// Has no destructor, so it is cheap to reach and usable while the thread exits.
struct Current {
    core: RefCell<ManuallyDrop<Option<Rc<Core>>>>,
    /// The id of `core`.
    id: Cell<Option<NonZeroU32>>,
}

thread_local! {
    static CURRENT: Current = const { Current { core: RefCell::new(ManuallyDrop::new(None)), id: Cell::new(None) } };
}

/// Calls `f` with the current loop. `f` must not run user code, which might close another loop.
#[inline]
pub(super) fn with<R>(f: impl FnOnce(Option<&Rc<Core>>) -> R) -> R {
    CURRENT.with(|current| f(current.core.borrow().as_ref()))
}

/// Whether the loop with this id is the current one.
#[inline]
pub(super) fn is(id: NonZeroU32) -> bool {
    CURRENT.with(|current| current.id.get() == Some(id))
}

#[inline]
pub(crate) fn is_loop_running() -> bool {
    CURRENT.with(|current| current.id.get().is_some())
}

/// The time on the current loop's clock, or the real time if no loop is running.
///
/// The two differ only under [`Builder::virtual_time`](crate::Builder::virtual_time).
///
/// ```
/// use ringloop::time::{now, sleep};
/// use std::time::Duration;
///
/// ringloop::run(async {
///     let start = now();
///     sleep(Duration::from_millis(1)).await;
///     assert!(now() - start >= Duration::from_millis(1));
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[inline]
pub fn now() -> Instant {
    with(|core| core.map_or_else(Instant::now, |core| core.now()))
}

/// A number that varies without a short period. On a loop, it repeats from one run of a program to the next.
pub(crate) fn next_rotation() -> usize {
    thread_local! {
        static OFF_LOOP: Random = Random::new(RandomState::new().hash_one(()));
    }
    with(|core| core.map_or_else(|| OFF_LOOP.with(Random::next), |core| core.random.next())) as usize
}

#[track_caller]
pub(super) fn assert_none_running() {
    assert!(
        !is_loop_running(),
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
    previous: Option<Rc<Core>>,
    previous_reporter: Option<Rc<Reporter>>,
    _budget: budget::Saved,
}

/// Makes `core` the current loop.
pub(super) fn enter(core: &Rc<Core>) -> Entered {
    core.meter.set_busy(true);
    blocks::start_keeping();
    Entered {
        previous: replace(Some(core.clone())),
        previous_reporter: report::replace_current(Some(core.reporter())),
        _budget: budget::apply_counted(core.settings.virtual_time),
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        report::replace_current(self.previous_reporter.take());
        if let Some(core) = replace(self.previous.take()) {
            core.meter.set_busy(false);
        }
        if !is_loop_running() {
            blocks::stop_keeping();
        }
    }
}

fn replace(core: Option<Rc<Core>>) -> Option<Rc<Core>> {
    CURRENT.with(|current| {
        current.id.set(core.as_ref().map(|core| core.id()));
        mem::replace(&mut **current.core.borrow_mut(), core)
    })
}
