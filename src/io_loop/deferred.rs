//! Work that is put off until all of a turn's jobs have run, so that it is done once for all of them.

use crate::ring::wake_parked_loop;
use std::cell::RefCell;
use std::mem;
use std::rc::Rc;

/// Work for [`Handle::defer`](crate::Handle::defer).
pub(crate) trait BeforeWait {
    /// Must not run user code.
    fn before_wait(self: Rc<Self>);
}

#[derive(Default)]
pub(super) struct Deferred(RefCell<Vec<Rc<dyn BeforeWait>>>);

impl Deferred {
    #[inline]
    pub(super) fn push(&self, work: Rc<dyn BeforeWait>) {
        self.0.borrow_mut().push(work);
        wake_parked_loop();
    }

    /// Does what has been put off so far. What that adds waits for the next call.
    #[inline]
    pub(super) fn run(&self) {
        if !self.0.borrow().is_empty() {
            self.run_list();
        }
    }

    #[inline(never)]
    fn run_list(&self) {
        let mut list = self.0.take();
        list.drain(..).for_each(BeforeWait::before_wait);
        // Keeps the list's capacity, and anything added meanwhile.
        let added = mem::replace(&mut *self.0.borrow_mut(), list);
        self.0.borrow_mut().extend(added);
    }
}
