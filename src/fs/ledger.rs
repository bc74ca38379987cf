//! What a sync or a close must know before it says `Ok`.
//!
//! 1. A change that failed with no caller to see it, and a sync that failed, are kept for as long as the file is open.
//! 2. A change whose caller has left may yet fail, so a sync first waits for those.
//! 3. The kernel tells of a failed write-back only once, to whichever sync asks first. So a sync that has succeeded
//!    also waits for those that ran beside it.

use super::run::copy_of;
use crate::io_loop::{Reporter, waiting_for};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

#[derive(Clone, Copy)]
enum Work {
    Unwatched,
    Sync,
}

#[derive(Default)]
pub(super) struct Ledger {
    failure: OnceCell<io::Error>,
    /// The numbers of the tickets that are out, for each kind of work.
    running: [RefCell<BTreeSet<u64>>; 2],
    next_ticket: Cell<u64>,
    waiters: RefCell<Vec<Waker>>,
}

/// Stands for work under way, until it is dropped.
pub(super) struct Ticket {
    ledger: Rc<Ledger>,
    work: Work,
    number: u64,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let was_oldest = {
            let mut running = self.ledger.running[self.work as usize].borrow_mut();
            running.remove(&self.number);
            running.first().is_none_or(|&oldest| oldest > self.number)
        };
        if was_oldest {
            self.ledger.wake_all();
        }
    }
}

impl Ledger {
    /// Keeps the first failure.
    pub(super) fn keep(&self, error: &io::Error) {
        self.failure.get_or_init(|| copy_of(error));
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(copy_of(error)))
    }

    /// Whether something that has no caller, or a sync, may yet fail.
    pub(super) fn has_work_under_way(&self) -> bool {
        self.running.iter().any(|tickets| !tickets.borrow().is_empty())
    }

    fn begin(self: &Rc<Self>, work: Work) -> Ticket {
        let number = self.next_ticket.replace(self.next_ticket.get() + 1);
        self.running[work as usize].borrow_mut().insert(number);
        Ticket { ledger: self.clone(), work, number }
    }

    /// For a change that no caller waits for.
    pub(super) fn begin_unwatched(self: &Rc<Self>) -> Ticket {
        self.begin(Work::Unwatched)
    }

    pub(super) fn begin_sync(self: &Rc<Self>) -> Ticket {
        self.begin(Work::Sync)
    }

    /// Waits for the work of that kind that is under way now, and returns the failure that is kept.
    async fn check_after(&self, work: Work, what: &'static str) -> io::Result<()> {
        let (running, later) = (&self.running[work as usize], self.next_ticket.get());
        let has_ended = || running.borrow().first().is_none_or(|&oldest| oldest >= later);
        poll_fn(|cx| if has_ended() { Poll::Ready(self.check()) } else { self.wait(cx, what) }).await
    }

    pub(super) async fn check_after_unwatched(&self) -> io::Result<()> {
        self.check_after(Work::Unwatched, "a file write whose caller has gone").await
    }

    pub(super) async fn check_after_syncs(&self) -> io::Result<()> {
        self.check_after(Work::Sync, "another sync of the file").await
    }

    /// Waits for the next [`wake_all`](Self::wake_all).
    pub(super) fn wait<T>(&self, cx: &Context<'_>, what: &'static str) -> Poll<T> {
        // A task that something else wakes again and again must not add a waker each time.
        if !self.waiters.borrow().iter().rev().take(64).any(|waker| waker.will_wake(cx.waker())) {
            let waker = cx.waker().clone();
            self.waiters.borrow_mut().push(waker);
        }
        waiting_for(what)
    }

    pub(super) fn wake_all(&self) {
        self.waiters.take().into_iter().for_each(|waker| Reporter::contain("a waker", || waker.wake()));
    }
}
