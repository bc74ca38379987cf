//! Entering the ring: to sleep when nothing is ready, or to catch up without sleeping.

use super::core::{Core, Handle};
use super::remote::pool::Jobs;
use super::report::{LoopError, Reporter};
use super::sched::debug::Activity;
use super::timers::deadline_after;
use crate::ring::{Backend, Wait};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Newer kernels post about 20 completions for each enter. This bounds the enters of one catch-up.
pub(super) const CATCH_UP_ENTERS: usize = 64;

/// Submits, and sleeps until there is a completion, mail or a timer that is due.
#[inline(never)]
pub(super) fn wait_for_events(core: &Core) -> io::Result<()> {
    if core.settings.virtual_time {
        return wait_in_virtual_time(core);
    }
    let deadline = core.timers.next_deadline();
    if !core.settings.busy_poll.is_zero() && spin(core, deadline)? {
        return Ok(());
    }
    // What the ring has to submit must not wait for a spin.
    if core.inbox.is_worth_a_spin() && !core.ring.may_have_work() && core.inbox.spin() {
        return Ok(());
    }
    let wait = match deadline.map_or(Wait::Forever, wait_until) {
        wait if core.settings.ring.batch_window.is_zero() => wait,
        Wait::Forever => Wait::Batch(Duration::MAX),
        Wait::AtMost(limit) => Wait::Batch(limit),
        wait => wait,
    };
    sleep(core, wait)
}

/// Submits, and sleeps as `wait` allows unless there is mail.
#[inline]
pub(super) fn sleep(core: &Core, wait: Wait) -> io::Result<()> {
    // Submitting is work, and for sends most of it, so it is kept out of the time that counts as idle.
    if core.settings.track_busy_time && enter_and_reap(core, Wait::No)? {
        return Ok(());
    }
    if !core.inbox.fall_asleep() {
        return enter_and_reap(core, Wait::No).map(drop);
    }
    core.meter.note(Activity::Resting);
    let entered = core.ring.enter(wait);
    core.meter.note(Activity::Turn);
    core.inbox.wake_up();
    entered?;
    reap(core);
    // Taking all of a disk's answers now lets the next requests reach it as one batch.
    if core.ring.has_brief_operations() {
        catch_up(core, CATCH_UP_ENTERS)?;
    }
    Ok(())
}

/// Watches the ring's flags and the inbox instead of sleeping. Returns whether anything came.
fn spin(core: &Core, deadline: Option<Instant>) -> io::Result<bool> {
    let end = deadline_after(Instant::now(), core.settings.busy_poll);
    let end = deadline.map_or(end, |deadline| deadline.min(end));
    while !(core.ring.may_have_work() && enter_and_reap(core, Wait::No)? || core.inbox.has_mail()) {
        if Instant::now() >= end {
            return Ok(false);
        }
        // A loop that spins is not stuck.
        core.meter.note(Activity::Turn);
    }
    Ok(true)
}

/// Takes all that the kernel has without waiting, and returns whether that leaves anything to do.
pub(super) fn look(core: &Core) -> io::Result<bool> {
    // The kernel may spend an enter's whole batch on wakes that complete nothing, so one empty enter proves little.
    let rounds = if core.ring.backend() == Backend::Emulated { 1 } else { CATCH_UP_ENTERS };
    for _ in 0..rounds {
        if catch_up(core, CATCH_UP_ENTERS)? || core.ring.has_work() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn wait_in_virtual_time(core: &Core) -> io::Result<()> {
    if look(core)? {
        return Ok(());
    }
    core.timers.sort();
    let must_wait = core.ring.has_brief_operations() || Jobs::is_any_wanted(core);
    match core.timers.next_deadline() {
        Some(deadline) if deadline <= core.now() || core.inbox.has_mail() => {}
        Some(deadline) if !must_wait => core.jump_to(deadline),
        _ => sleep(core, Wait::Forever)?,
    }
    Ok(())
}

/// Enters without waiting until the kernel has nothing more. Returns whether anything completed.
pub(super) fn catch_up(core: &Core, most_enters: usize) -> io::Result<bool> {
    let mut any = false;
    for _ in 0..most_enters {
        if !core.ring.may_have_work() || !enter_and_reap(core, Wait::No)? {
            break;
        }
        any = true;
    }
    Ok(any)
}

impl Handle {
    /// For a loop that is not running: sends what is queued, and lets dropped sockets close.
    pub(crate) fn settle(&self) {
        let was_settling = self.core.is_settling.replace(true);
        self.core.run_deferred();
        // A broken ring is reported by the next run, or by the close.
        _ = catch_up(&self.core, CATCH_UP_ENTERS + self.ring().counters().in_flight.get() as usize / 8);
        self.core.is_settling.set(was_settling);
    }

    /// Whether a loss now fails the close. What a run leaves behind may fail as it settles or as the loop closes,
    /// and the result must not depend on which.
    pub(crate) fn is_winding_down(&self) -> bool {
        self.is_closed() || self.core.is_settling.get()
    }
}

/// Returns whether anything completed.
#[inline]
fn enter_and_reap(core: &Core, wait: Wait) -> io::Result<bool> {
    core.ring.enter(wait)?;
    Ok(reap(core))
}

/// Hands every completion to its owner, and returns whether there was one.
#[inline]
pub(super) fn reap(core: &Core) -> bool {
    loop {
        match catch_unwind(AssertUnwindSafe(|| core.ring.reap())) {
            Ok(any) => return any,
            Err(payload) => Reporter::current().report(LoopError::panic("a waker or destructor", payload)),
        }
    }
}

/// A wait that ends at `deadline`, in real time.
pub(super) fn wait_until(deadline: Instant) -> Wait {
    deadline.checked_duration_since(Instant::now()).map_or(Wait::No, Wait::AtMost)
}
