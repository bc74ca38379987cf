//! The time limit for streams that were dropped with bytes queued.
//!
//! All of a loop's share one timer in real time, since the kernel takes linear time to cancel one timer among many.

use crate::io_loop::{Handle, Service, deadline_after};
use crate::ring::OpId;
use crate::ring::ops::Timeout;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Instant;

pub(super) trait Lingerer {
    /// Called even if it has [left](leave) meanwhile.
    fn on_time_up(self: Rc<Self>);
}

#[derive(Default)]
struct Lingering {
    /// In the order of their deadlines, as all get the same time.
    streams: RefCell<VecDeque<(Instant, Weak<dyn Lingerer>)>>,
    /// How many of them have yet to leave.
    sending: Cell<usize>,
    timer: Cell<Option<OpId>>,
}

impl Service for Lingering {}

pub(super) fn join(handle: &Handle, stream: Weak<dyn Lingerer>) {
    let lingering = handle.service(Lingering::default);
    let deadline = deadline_after(Instant::now(), handle.settings().linger_timeout);
    lingering.streams.borrow_mut().push_back((deadline, stream));
    if lingering.sending.replace(lingering.sending.get() + 1) == 0 {
        lingering.set_timer(handle);
    }
}

/// A stream that joined has sent everything, or failed.
pub(super) fn leave(handle: &Handle) {
    let lingering = handle.service(Lingering::default);
    lingering.sending.update(|count| count.saturating_sub(1));
    if lingering.sending.get() == 0 {
        lingering.streams.take();
        lingering.set_timer(handle);
    }
}

impl Lingering {
    /// Sets the timer for the first deadline, in place of any other.
    fn set_timer(self: Rc<Self>, handle: &Handle) {
        if let Some(timer) = self.timer.take() {
            handle.ring().cancel(timer);
        }
        let first = self.streams.borrow().front().map(|&(deadline, _)| deadline);
        let Some(deadline) = first.filter(|_| !handle.ring().is_closed()) else { return };
        let (lingering, owner) = (self.clone(), handle.clone());
        let timeout = Timeout::new(deadline.saturating_duration_since(Instant::now()));
        self.timer.set(Some(handle.ring().submit(timeout, move |ran_out| {
            if ran_out {
                lingering.expire(&owner);
            }
        })));
    }

    fn expire(self: Rc<Self>, handle: &Handle) {
        let now = Instant::now();
        let due = self.streams.borrow().partition_point(|&(deadline, _)| deadline <= now);
        let streams: Vec<_> = self.streams.borrow_mut().drain(..due).collect();
        self.set_timer(handle);
        streams.into_iter().filter_map(|(_, stream)| stream.upgrade()).for_each(Lingerer::on_time_up);
    }
}
