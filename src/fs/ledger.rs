//! What a sync or a close must know before it says `Ok`.
//!
//! 1. A change that failed with no caller to see it, and a sync that failed, are kept for as long as the file is open.
//! 2. A change whose caller has left may yet fail, so a sync first waits for those. So may *accepted* bytes, whose
//!    caller has been told that they will be written, by a `BufWriter` or through another crate's trait.
//! 3. The kernel tells of a failed write-back only once, to whichever sync asks first. So a sync that has succeeded
//!    also waits for those that ran beside it.
//! 4. The loss of accepted bytes is told once: to the next call, or else to the error handler. While the loop closes
//!    there is no next call, and the loss fails that close.

use crate::io_loop::{Handle, LoopError, linger};
use crate::sync::WaitQueue;
use crate::sys::copy_of;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::io;

/// Work that may yet fail a sync.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unfinished {
    /// A change whose caller has left.
    Abandoned,
    Sync,
}

/// One piece of work, with its number. Later ones have higher numbers.
pub(super) type LedgerEntry = (Unfinished, u64);

#[derive(Default)]
pub(super) struct Ledger {
    failure: OnceCell<io::Error>,
    unfinished: RefCell<BTreeSet<LedgerEntry>>,
    next_number: Cell<u64>,
    is_writing_accepted: Cell<bool>,
    /// Why accepted bytes were first lost.
    gap: OnceCell<io::Error>,
    untold: RefCell<Option<Loss>>,
    waiters: WaitQueue,
}

impl Ledger {
    /// Keeps the first failure.
    pub(super) fn keep(&self, error: &io::Error) {
        self.failure.get_or_init(|| copy_of(error));
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(copy_of(error)))
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.is_writing_accepted() || !self.unfinished.borrow().is_empty()
    }

    pub(super) fn enter(&self, work: Unfinished) -> LedgerEntry {
        let entry = (work, self.next_number.replace(self.next_number.get() + 1));
        self.unfinished.borrow_mut().insert(entry);
        entry
    }

    /// The work has ended.
    pub(super) fn strike(&self, entry @ (work, number): LedgerEntry) {
        self.unfinished.borrow_mut().remove(&entry);
        if !self.has_any_before(work, number) {
            self.waiters.release_all();
        }
    }

    fn has_any_before(&self, work: Unfinished, number: u64) -> bool {
        self.unfinished.borrow().range((work, 0)..(work, number)).next().is_some()
    }

    /// Waits for accepted bytes, and for the work of that kind that is under way now.
    pub(super) async fn wait_for(&self, work: Unfinished) {
        let what = match work {
            Unfinished::Abandoned => "a file write whose caller has gone",
            Unfinished::Sync => "another sync of the file",
        };
        let later = self.next_number.get();
        self.waiters.until(what, || !self.is_writing_accepted() && !self.has_any_before(work, later)).await;
    }

    #[inline]
    pub(super) fn is_writing_accepted(&self) -> bool {
        self.is_writing_accepted.get()
    }

    pub(super) fn set_writing_accepted(&self, is_writing: bool) {
        self.is_writing_accepted.set(is_writing);
        if !is_writing {
            self.waiters.release_all();
        }
    }

    pub(super) async fn wait_for_accepted(&self) {
        self.waiters.until("an earlier file write", || !self.is_writing_accepted()).await;
    }

    /// Notes that `count` accepted bytes will never be written.
    pub(super) fn lose(&self, handle: &Handle, count: usize, error: io::Error) {
        self.keep(&error);
        self.gap.get_or_init(|| copy_of(&error));
        let mut loss =
            self.take_untold().unwrap_or_else(|| Loss { handle: handle.clone(), error: Some(error), count: 0 });
        loss.count += count;
        if !handle.is_closed() {
            self.untold.replace(Some(loss));
        }
    }

    /// Fails if accepted bytes were ever lost, so that more would follow a gap.
    pub(super) fn check_no_gap(&self) -> io::Result<()> {
        self.gap.get().map_or(Ok(()), |error| Err(copy_of(error)))
    }

    /// Returns the loss of accepted bytes, if nobody has heard of it.
    #[inline]
    pub(super) fn tell_loss(&self) -> io::Result<()> {
        if self.untold.borrow().is_none() { Ok(()) } else { self.take_untold().map_or(Ok(()), Loss::tell) }
    }

    pub(super) fn take_untold(&self) -> Option<Loss> {
        self.untold.take()
    }
}

/// Accepted bytes that were not written. Unless a caller is told, dropping this tells the error handler.
pub(super) struct Loss {
    handle: Handle,
    error: Option<io::Error>,
    count: usize,
}

impl Loss {
    pub(super) fn tell(mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            let message = format!("{} bytes that a file had accepted were not written", self.count);
            linger::report_loss(&self.handle, LoopError::io(message, error), self.handle.is_winding_down());
        }
    }
}
