//! The tasks of one server's connections: telling them to close, waiting for them, and cancelling them.

use crate::io_loop::{WakerSlot, waiting_for};
use crate::task::CancelHandle;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// Dropping it cancels the tasks.
#[derive(Default)]
pub(super) struct Connections(Rc<State>);

#[derive(Default)]
struct State {
    tasks: RefCell<Slab<Entry>>,
    closing: Cell<bool>,
    all_ended: WakerSlot,
}

#[derive(Default)]
struct Entry {
    cancel: Option<CancelHandle>,
    waker: Option<Waker>,
}

/// A task's place among the connections, until it is dropped.
pub(super) struct Member {
    state: Rc<State>,
    key: usize,
}

impl Connections {
    pub(super) fn spawn<F: Future<Output = ()> + 'static>(&self, connection: impl FnOnce(Member) -> F) {
        let key = self.0.tasks.borrow_mut().insert(Entry::default());
        let task = crate::task::spawn(connection(Member { state: self.0.clone(), key }));
        if let Some(entry) = self.0.tasks.borrow_mut().get_mut(key) {
            entry.cancel = Some(task.cancel_handle());
        }
    }

    /// Tells every connection to close, and waits until all have.
    pub(super) async fn close(&self) {
        self.0.closing.set(true);
        self.take_from_each(|entry| entry.waker.take()).into_iter().for_each(Waker::wake);
        poll_fn(|cx| {
            if self.0.tasks.borrow().is_empty() {
                return Poll::Ready(());
            }
            self.0.all_ended.register(cx.waker());
            waiting_for("HTTP connections to close")
        })
        .await;
    }

    fn take_from_each<T>(&self, take: impl FnMut(&mut Entry) -> Option<T>) -> Vec<T> {
        self.0.tasks.borrow_mut().iter_mut().map(|(_, entry)| entry).filter_map(take).collect()
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        for task in self.take_from_each(|entry| entry.cancel.take()) {
            task.cancel();
        }
    }
}

impl Member {
    /// Ends when the connection is told to close. Only the member's own task may poll it: a task's waker never
    /// changes, so it is stored once, and later polls only read a flag.
    pub(super) fn closing(&self) -> impl Future<Output = ()> {
        let mut registered = false;
        poll_fn(move |cx| {
            if !std::mem::replace(&mut registered, true) {
                self.state.tasks.borrow_mut()[self.key].waker = Some(cx.waker().clone());
            }
            if self.state.closing.get() { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let entry = self.state.tasks.borrow_mut().remove(self.key);
        drop(entry);
        if self.state.tasks.borrow().is_empty() {
            self.state.all_ended.wake();
        }
    }
}
