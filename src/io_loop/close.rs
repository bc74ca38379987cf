//! Closing a loop, and the hooks through which upper layers take part.

use super::handle::{Core, Phase};
use super::turn::wait_until;
use super::{Handle, Reporter, current, deadline_after, inbox};
use std::any::Any;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

/// State that an upper layer keeps once for each loop. It is dropped when the loop closes.
pub(crate) trait Service: Any {
    /// Whether it has work under way that will wake the loop by itself. Virtual time stands still meanwhile.
    fn is_busy(&self) -> bool {
        false
    }

    /// Called after the ring has closed. May block until `deadline`.
    fn close(&self, _handle: &Handle, _deadline: Instant) {}
}

impl Handle {
    /// This loop's `S`, made on first use. A closed loop does not keep it.
    pub(crate) fn service<S: Service>(&self, make: impl FnOnce() -> S) -> Rc<S> {
        let services = &self.core.services;
        let found = services.borrow().iter().find_map(|service| (service.clone() as Rc<dyn Any>).downcast().ok());
        found.unwrap_or_else(|| {
            let service = Rc::new(make());
            if self.core.phase.get() != Phase::Closed {
                services.borrow_mut().push(service.clone());
            }
            service
        })
    }

    /// A stream now holds bytes that a close should wait for.
    #[inline]
    pub(crate) fn writer_became_busy(&self) {
        self.core.busy_writers.set(self.core.busy_writers.get() + 1);
    }

    #[inline]
    pub(crate) fn writer_became_idle(&self) {
        self.core.busy_writers.set(self.core.busy_writers.get() - 1);
    }

    /// Does nothing the second time.
    pub(super) fn close(&self) -> io::Result<()> {
        let core = &self.core;
        if core.phase.get() != Phase::Open {
            return Ok(());
        }
        let _current = current::enter(self);
        core.phase.set(Phase::Closing);
        inbox::close(core.id);
        self.collect_mail();
        self.remove_all_handlers();
        core.scheduler.borrow_mut().cancel_all();
        core.drop_jobs();

        let deadline = deadline_after(Instant::now(), core.settings.close_timeout);
        let sent = core.send_queued_bytes(deadline);
        let reaped = core.ring.close(|| _ = core.reap());
        core.drop_jobs();
        core.phase.set(Phase::Closed);

        for service in core.services.take() {
            Reporter::contain("a destructor", move || service.close(self, deadline));
        }
        // The handler may hold a `Handle`, and so keep the loop's memory alive.
        Reporter::contain("the error handler's destructor", || drop(core.reporter.take()));
        core.scheduler.take();
        sent.and(reaped)
    }
}

impl Core {
    /// Drops tasks and callbacks until their destructors stop making new ones.
    fn drop_jobs(&self) {
        loop {
            while self.scheduler.borrow().ready() > 0 {
                _ = self.run_ready(&mut |_| Poll::Pending);
            }
            let Some(action) = self.timers.borrow_mut().pop_any() else { return self.run_deferred() };
            self.fire(action);
        }
    }

    fn send_queued_bytes(&self, deadline: Instant) -> io::Result<()> {
        while self.busy_writers.get() > 0 {
            self.enter_and_reap(wait_until(deadline))?;
            self.drop_jobs();
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }
}
