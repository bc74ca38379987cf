//! Reaping children that nobody waits for.
//!
//! The current loop watches each. One that outlives that loop, or never had one, gets a thread that waits for it.

use crate::io_loop::{Handle, LoopError, Reporter};
use crate::ring::ops;
use crate::sys::fd::pidfd;
use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

/// How long a killed child is waited for in place, where no loop can do it. It takes longer only if stuck in a driver.
const KILL_GRACE: Duration = Duration::from_secs(1);
const REAPER_STACK: usize = 64 * 1024;

fn is_running(process: &mut Child) -> bool {
    matches!(process.try_wait(), Ok(None))
}

pub(super) fn adopt(mut process: Child, killed: bool) {
    if !is_running(&mut process) {
        return;
    }
    match (Handle::try_current().filter(|handle| !handle.ring().is_closed()), pidfd(process.id())) {
        (Some(handle), Ok(fd)) => {
            _ = handle.ring().submit(ops::Poll { fd, events: libc::POLLIN }, move |_| reap(process, killed))
        }
        _ => reap(process, killed),
    }
}

fn reap(mut process: Child, killed: bool) {
    let start = Instant::now();
    while is_running(&mut process) {
        if killed && start.elapsed() < KILL_GRACE {
            thread::sleep(Duration::from_micros(200));
            continue;
        }
        let reaper = thread::Builder::new().name("ringloop-reaper".into()).stack_size(REAPER_STACK);
        if let Err(error) = reaper.spawn(move || process.wait()) {
            Reporter::current().report(LoopError::io("a child that nobody waits for will be left a zombie", error));
        }
        return;
    }
}
