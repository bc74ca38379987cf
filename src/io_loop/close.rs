//! Closing a loop.

use super::host::Host;
use super::report::{self, Reporter};
use super::state::{Core, Phase};
use super::timers::deadline_after;
use super::turn::{begin_turn, collect_mail, fire, run_next_job};
use super::wait::{enter_and_reap, reap, wait_until};
use super::{current, handlers};
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

/// Does nothing the second time.
pub(super) fn close(core: &Rc<Core>, host: Option<&dyn Host>) -> io::Result<()> {
    if core.phase() != Phase::Open {
        return Ok(());
    }
    let _current = current::enter(core);
    let mut result = Ok(());
    match host {
        Some(host) => host.enter(&mut || result = close_current(core, Some(host))),
        None => result = close_current(core, None),
    }
    result
}

fn close_current(core: &Rc<Core>, host: Option<&dyn Host>) -> io::Result<()> {
    core.advance_phase();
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
    let sent = send_queued_bytes(core, deadline);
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

fn send_queued_bytes(core: &Core, deadline: Instant) -> io::Result<()> {
    while core.services.has_busy_writers() {
        enter_and_reap(core, wait_until(deadline))?;
        drop_jobs(core);
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(())
}
