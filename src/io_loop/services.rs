//! State that upper layers keep once for each loop, and through which they take part in its closing.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

/// State that an upper layer keeps once for each loop. It is dropped when the loop closes.
pub(crate) trait Service: Any {
    /// Whether it has work under way that will wake the loop by itself. Virtual time stands still meanwhile.
    fn is_busy(&self) -> bool {
        false
    }

    /// Called after the ring has closed, with the loop current. May block until `deadline`.
    fn close(&self, _deadline: Instant) {}
}

#[derive(Default)]
pub(super) struct Services {
    all: RefCell<Vec<Rc<dyn Service>>>,
    is_closed: Cell<bool>,
    /// Streams that hold bytes which the kernel has yet to take.
    busy_writers: Cell<usize>,
}

impl Services {
    /// This loop's `S`, made on first use. A closed loop does not keep it.
    pub(super) fn get<S: Service>(&self, make: impl FnOnce() -> S) -> Rc<S> {
        let found = self.all.borrow().iter().find_map(|service| (service.clone() as Rc<dyn Any>).downcast().ok());
        found.unwrap_or_else(|| self.insert(Rc::new(make())))
    }

    /// Keeps `service` until the loop closes.
    pub(super) fn insert<S: Service>(&self, service: Rc<S>) -> Rc<S> {
        if !self.is_closed.get() {
            self.all.borrow_mut().push(service.clone());
        }
        service
    }

    pub(super) fn is_any_busy(&self) -> bool {
        self.all.borrow().iter().any(|service| service.is_busy())
    }

    /// Gives up all the services, and keeps none from now on.
    pub(super) fn close(&self) -> Vec<Rc<dyn Service>> {
        self.is_closed.set(true);
        self.all.take()
    }

    #[inline]
    pub(super) fn add_busy_writer(&self) {
        self.busy_writers.update(|count| count + 1);
    }

    #[inline]
    pub(super) fn remove_busy_writer(&self) {
        self.busy_writers.update(|count| count - 1);
    }

    pub(super) fn has_busy_writers(&self) -> bool {
        self.busy_writers.get() > 0
    }
}
