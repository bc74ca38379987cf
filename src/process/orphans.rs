//! Reaping the children that nobody waits for.
//!
//! One thread serves the whole process, for as long as there are any. It sleeps in `waitid`, so an orphan costs no
//! descriptor and no signal handler, and may outlive its loop. It never takes the status of any other child.

use crate::io_loop::{Handle, LoopError, Reporter};
use crate::sys::process::wait_for_any_exit;
use std::collections::BTreeMap;
use std::process::Child;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// How long the end of a killed child is waited for. It takes longer only if it is stuck in a driver.
const KILL_GRACE: Duration = Duration::from_secs(1);
/// The pauses between checks, while another owner's unreaped child keeps `waitid` from sleeping.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const REAPER_STACK: usize = 64 * 1024;

struct Orphan {
    process: Child,
    killed_at: Option<Instant>,
}

struct Orphans {
    by_id: BTreeMap<u32, Orphan>,
    has_reaper: bool,
    pause: Duration,
}

/// One process's orphans. The child of a `fork` has neither its parent's children nor its reaper, which may even have
/// held the lock, so it starts a list of its own.
struct ProcessOrphans {
    process_id: u32,
    orphans: Mutex<Orphans>,
    adopted: Condvar,
    reaped: Condvar,
    after_fork: OnceLock<Box<ProcessOrphans>>,
}

fn this_process() -> &'static ProcessOrphans {
    static FIRST: OnceLock<Box<ProcessOrphans>> = OnceLock::new();
    let process_id = std::process::id();
    let new = || {
        let orphans = Mutex::new(Orphans { by_id: BTreeMap::new(), has_reaper: false, pause: FIRST_PAUSE });
        Box::new(ProcessOrphans {
            process_id,
            orphans,
            adopted: Condvar::new(),
            reaped: Condvar::new(),
            after_fork: OnceLock::new(),
        })
    };
    let mut this_process = FIRST.get_or_init(new);
    // Only the last can be ours, whatever ids the ancestors had.
    while this_process.process_id != process_id || this_process.after_fork.get().is_some() {
        this_process = this_process.after_fork.get_or_init(new);
    }
    this_process
}

fn lock() -> MutexGuard<'static, Orphans> {
    this_process().orphans.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reaps `process` if it has exited.
fn is_running(process: &mut Child) -> bool {
    matches!(process.try_wait(), Ok(None))
}

/// Sees to it that `process` is reaped. One that was `killed` is gone by the time that the current loop has closed, or
/// on return if there is no loop.
pub(super) fn adopt(mut process: Child, killed: bool) {
    if !is_running(&mut process) {
        return;
    }
    let mut orphans = lock();
    orphans.by_id.insert(process.id(), Orphan { process, killed_at: killed.then(Instant::now) });
    orphans.pause = FIRST_PAUSE;
    this_process().adopted.notify_one();
    if !orphans.has_reaper {
        let reaper = thread::Builder::new().name("ringloop-reaper".into()).stack_size(REAPER_STACK);
        if let Err(error) = crate::sys::process::unpinned(|| reaper.spawn(reap_all)) {
            drop(orphans);
            let what = "no thread could start to reap a dropped child, so it stays a zombie until another is dropped";
            return Reporter::current().report(LoopError::io(what, error));
        }
        orphans.has_reaper = true;
    }
    drop(orphans);
    if killed {
        match Handle::try_current().filter(|handle| !handle.ring().is_closed()) {
            Some(handle) => drop(handle.local(|| WaitsForKilled)),
            None => wait_for_killed(),
        }
    }
}

fn reap_all() {
    loop {
        let exited = wait_for_any_exit().ok();
        let mut orphans = lock();
        let own = exited.filter(|id| orphans.by_id.get_mut(id).is_some_and(|orphan| !is_running(&mut orphan.process)));
        match own {
            Some(id) => drop(orphans.by_id.remove(&id)),
            // `waitid` names this same child until its owner reaps it, and may be hiding orphans behind it.
            None => orphans.by_id.retain(|_, orphan| is_running(&mut orphan.process)),
        }
        this_process().reaped.notify_all();
        if orphans.by_id.is_empty() {
            orphans.has_reaper = false;
            return;
        }
        if own.is_none() {
            let pause = orphans.pause;
            orphans.pause = LONGEST_PAUSE.min(pause * 2);
            drop(this_process().adopted.wait_timeout(orphans, pause));
        }
    }
}

fn wait_for_killed() {
    let orphans = lock();
    let killed = orphans.by_id.iter().filter_map(|(&id, orphan)| Some((id, orphan.killed_at?)));
    let (mut ids, times): (Vec<_>, Vec<_>) = killed.unzip();
    let Some(latest) = times.into_iter().max() else { return };
    drop(this_process().reaped.wait_timeout_while(orphans, KILL_GRACE.saturating_sub(latest.elapsed()), |orphans| {
        while ids.pop_if(|id| !orphans.by_id.contains_key(id)).is_some() {}
        !ids.is_empty()
    }));
}

/// Kept by a loop on which a child was killed by its drop.
struct WaitsForKilled;

impl Drop for WaitsForKilled {
    fn drop(&mut self) {
        wait_for_killed();
    }
}
