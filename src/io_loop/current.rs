//! Which loop, if any, is running on this thread, and the two ways in which a value is tied to one: a resource by a
//! [`LoopBinding`], and a timer's future by an [`Alarm`].

use super::core::{Core, Handle};
use super::remote::{Closed, inbox};
use super::report::{self, Reporter};
use super::sched::debug::{Activity, waiting_for};
use super::sched::waker::WakeKey;
use super::sched::{blocks, budget};
use super::timers::{Action, TimerId, Timers};
use crate::ring::hook::Hook;
use crate::sys::util::Random;
use std::cell::{Cell, OnceCell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::{self, ManuallyDrop};
use std::num::NonZeroU32;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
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
#[inline]
pub fn now() -> Instant {
    with(|core| core.map_or_else(Instant::now, |core| core.now()))
}

/// A number that varies without a short period. On a loop, it repeats from one run of a program to the next.
pub(crate) fn next_rotation() -> usize {
    thread_local! {
        static OFF_LOOP: Random = Random::new(RandomState::new().hash_one(()));
    }
    with(|core| {
        core.map_or_else(
            || OFF_LOOP.with(Random::next),
            |core| core.ring.hook().map_or_else(|| core.random.next(), Hook::random),
        )
    }) as usize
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
    core.meter.note(Activity::Turn);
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
            core.meter.note(Activity::Resting);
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

/// Binds to the loop on which it is first used, and refuses every other.
#[derive(Clone, Default)]
pub(crate) struct LoopBinding(OnceCell<Handle>);

impl LoopBinding {
    /// The loop, if its ring is open and no other loop is running.
    #[inline]
    pub(crate) fn check(&self) -> io::Result<&Handle> {
        match self.0.get() {
            Some(handle) if handle.is_current() && !handle.ring().is_closed() => Ok(handle),
            _ => self.bind_or_refuse(),
        }
    }

    /// As [`check`](Self::check). A refusal spends budget, so that a caller who ignores errors still yields.
    #[inline]
    pub(crate) fn poll_check(&self, cx: &Context<'_>) -> Poll<io::Result<&Handle>> {
        match self.check() {
            Ok(handle) => Poll::Ready(Ok(handle)),
            Err(error) => budget::poll_spend(cx).map(|()| Err(error)),
        }
    }

    #[cold]
    fn bind_or_refuse(&self) -> io::Result<&Handle> {
        let handle = match self.0.get() {
            Some(handle) => handle,
            None => {
                let no_loop = || io::Error::other("no ringloop loop is running: use this inside `ringloop::run`");
                let current = Handle::try_current().ok_or_else(no_loop)?;
                self.0.get_or_init(|| current)
            }
        };
        if handle.ring().is_closed() {
            Err(Closed(()).into())
        } else if handle.is_current() || !is_loop_running() {
            Ok(handle)
        } else {
            Err(io::Error::other("this belongs to another loop: move it with `into_std` and `from_std`"))
        }
    }

    /// The loop, whatever its state, if this has been used.
    #[inline]
    pub(crate) fn get(&self) -> Option<&Handle> {
        self.0.get()
    }
}

impl From<Handle> for LoopBinding {
    #[inline]
    fn from(handle: Handle) -> LoopBinding {
        LoopBinding(handle.into())
    }
}

/// A future's claim on a timer. It is only two numbers, so it may be moved to, and dropped on, any thread.
pub(crate) struct Alarm {
    loop_id: NonZeroU32,
    timer: TimerId,
}

impl Alarm {
    /// Wakes `waker` when the current loop's clock reaches `deadline`, and no sooner than the end of this turn.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn set(deadline: Instant, waker: &Waker) -> Alarm {
        let task = WakeKey::of(waker);
        let alarm =
            with(|core| core.map(|core| Alarm { loop_id: core.id(), timer: core.timers.insert(deadline, task) }));
        let Some(alarm) = alarm else { panic_no_loop() };
        if task.is_none() {
            alarm.replace_waker(waker);
        }
        alarm
    }

    /// Whether it was set on the current loop.
    #[inline]
    pub(crate) fn is_here(&self) -> bool {
        is(self.loop_id)
    }

    /// Cancels it. Returns the waker if it was set on the current loop and had yet to fire.
    pub(crate) fn into_waker(self) -> Option<Waker> {
        match self.with_timers(|timers| timers.take_action(self.timer))?? {
            Action::WakeTask(task) => Some(task.waker()),
            Action::Wake(waker) => Some(waker),
            Action::Call(_) => None,
        }
    }

    /// Ready once it has fired. Only for an alarm that [`is_here`](Self::is_here).
    #[inline]
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        match self.with_timers(|timers| timers.task_if_unfired(self.timer)).flatten() {
            None => return Poll::Ready(()),
            Some(task) if task.is_some() && task == WakeKey::of(waker) => {}
            Some(_) => self.replace_waker(waker),
        }
        waiting_for("a timer")
    }

    /// A foreign waker is cloned and dropped outside the borrow.
    #[inline(never)]
    fn replace_waker(&self, waker: &Waker) {
        let action = Action::Wake(waker.clone());
        drop(self.with_timers(|timers| timers.replace_action(self.timer, action)));
    }

    /// Gives `None` unless the alarm's loop is the current one.
    #[inline(always)]
    fn with_timers<R>(&self, f: impl FnOnce(&Timers) -> R) -> Option<R> {
        with(|core| core.filter(|core| core.id() == self.loop_id).map(|core| f(&core.timers)))
    }

    #[inline(never)]
    fn remove_slowly(&self) {
        if self.with_timers(|timers| timers.remove(self.timer)).is_none() {
            inbox::remove_timer(self.loop_id, self.timer);
        }
    }
}

impl Drop for Alarm {
    #[inline(always)]
    fn drop(&mut self) {
        if self.with_timers(|timers| timers.remove_if_plain(self.timer)) != Some(true) {
            self.remove_slowly();
        }
    }
}
