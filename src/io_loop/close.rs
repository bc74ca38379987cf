//! Closing a loop.

use super::host::Host;
use super::report::{self, Reporter};
use super::state::{Core, Phase};
use super::timers::deadline_after;
use super::turn::{begin_turn, collect_mail, fire, run_next_job};
use super::wait::{enter_and_reap, reap, wait_until};
use super::{current, handlers, linger};
use crate::ring::Wait;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

/// How often a close that may be hurried asks whether it is.
const HURRY_CHECK: Duration = Duration::from_millis(50);

/// Does nothing the second time. Once `is_hurried` says so, all peers together get one `close_timeout` more.
pub(super) fn close(core: &Rc<Core>, host: Option<&dyn Host>, is_hurried: &dyn Fn() -> bool) -> io::Result<()> {
    if core.phase() != Phase::Open {
        return Ok(());
    }
    let _current = current::enter(core);
    let mut result = Ok(());
    match host {
        Some(host) => host.enter(&mut || result = close_current(core, Some(host), is_hurried)),
        None => result = close_current(core, None, is_hurried),
    }
    result
}

fn close_current(core: &Rc<Core>, host: Option<&dyn Host>, is_hurried: &dyn Fn() -> bool) -> io::Result<()> {
    core.advance_phase();
    linger::begin_close(core);
    core.inbox.close(core.id());
    collect_mail(core, usize::MAX);
    handlers::remove_all(core);
    core.scheduler.cancel_all();
    drop_jobs(core);
    // Each runtime's tasks may hold the other's sockets. So ours are dropped while the host still works, and the
    // host's while the ring can still send what they had queued.
    if let Some(host) = host {
        Reporter::contain("a destructor", || host.shut_down(core.settings.close_timeout));
        drop_jobs(core);
    }

    let deadline = deadline_after(Instant::now(), core.settings.close_timeout);
    let sent = send_queued_bytes(core, deadline, is_hurried);
    let reaped = core.ring.close(|| _ = reap(core));
    drop_jobs(core);
    core.advance_phase();

    for service in core.services.close() {
        Reporter::contain("a destructor", move || service.close(deadline));
    }
    Reporter::contain("a destructor", || drop(core.scheduler.take_all()));
    // The handler may hold a `Handle`, and so keep the loop's memory alive.
    report::replace_current(None);
    Reporter::contain("the error handler's destructor", || drop(core.take_reporter()));
    sent.and(reaped)
}

/// Drops tasks and callbacks until their destructors stop making new ones.
fn drop_jobs(core: &Core) {
    loop {
        while core.scheduler.ready() > 0 {
            for _ in 0..begin_turn(core) {
                _ = run_next_job(core, &mut |_| Poll::Pending);
            }
        }
        let Some(action) = core.timers.pop_any() else { return core.deferred.run() };
        fire(core, action);
    }
}

fn send_queued_bytes(core: &Core, deadline: Instant, is_hurried: &dyn Fn() -> bool) -> io::Result<()> {
    let mut last_call = None;
    while core.linger.is_busy() || (core.services.has_busy_writers() && Instant::now() < deadline) {
        if last_call.is_none() && is_hurried() {
            last_call = Some(deadline_after(Instant::now(), core.settings.close_timeout));
        }
        enter_and_reap(core, last_call.map_or(Wait::AtMost(HURRY_CHECK), wait_until))?;
        drop_jobs(core);
        if last_call.is_some_and(|last_call| Instant::now() >= last_call) {
            break;
        }
    }
    Ok(())
}
