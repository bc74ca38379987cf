//! Cancelling one operation, and all of them at the close.
//!
//! 1. A cancel can miss an operation that is between two tries, so it is repeated until it hits or that has ended.
//! 2. The kernel looks for a parked operation from the newest to the oldest, and passes over those that it has
//!    cancelled but not yet completed. Many cancels therefore go newest first, a few at a time, which is linear.

use super::table::Tag;
use super::{OpId, Open, Ring, Wait, wake_parked_loop};
use io_uring::{opcode, types::Timespec};
use std::cmp::Reverse;
use std::time::{Duration, Instant};
use std::{io, mem};

/// How long a close waits for the kernel to give up cancelled operations. Only disk I/O takes any time.
const REAP_LIMIT: Duration = Duration::from_secs(5);
/// After this many misses, a pause comes before each further cancel: the operation may be one that cannot be found.
const PROMPT_CANCELS: u8 = 4;
static PAUSE_AFTER_MISS: Timespec = Timespec::new().nsec(10_000_000);
/// Up to this many cancels go with the turn's own enter.
const FEW_CANCELS: usize = 128;
/// No more than the kernel completes in one enter.
const CANCELS_PER_ENTER: usize = 16;

impl Ring {
    /// Asks the kernel to end the operation, if it has not ended yet. It may still succeed.
    pub(crate) fn cancel(&self, id: OpId) {
        if let Some(open) = &mut *self.open.borrow_mut() {
            open.cancel(id);
            wake_parked_loop();
        }
    }

    /// Cancels an operation that waits on a peer, and completes it, and no other, before returning.
    pub(crate) fn finish(&self, id: OpId) {
        self.cancel(id);
        let is_live = || self.open.borrow_mut().as_mut().is_some_and(|open| open.table.get(id).is_some());
        while is_live() {
            let cqe = self.open().take_completion_of(id);
            match cqe {
                Some(cqe) => self.complete(cqe),
                // The next turn meets the same error, and says so.
                None if self.open().wait_for_news().is_err() => return,
                None => {}
            }
        }
    }

    /// Handles the completions that the kernel has posted for one operation, ahead of the loop's next reap.
    pub(crate) fn complete_posted(&self, id: OpId) {
        let next = || self.open.borrow_mut().as_mut()?.take_completion_of(id);
        while let Some(cqe) = next() {
            self.complete(cqe);
        }
    }

    /// Cancels everything and reaps, through `reap`, until the kernel holds nothing.
    pub(crate) fn close(&self, reap: impl Fn()) -> io::Result<()> {
        self.closed.set(true);
        self.hook.close();
        let in_flight = self.open().table.ids();
        in_flight.into_iter().for_each(|id| self.open().cancel_for_close(id));
        let (mut deadline, mut left_before) = (Instant::now(), usize::MAX);
        while let left @ 1.. = { self.open().table.len() } {
            if left < mem::replace(&mut left_before, left) {
                deadline = Instant::now() + REAP_LIMIT;
            } else if Instant::now() >= deadline {
                let why = format!("the kernel has not finished {left} cancelled operations; their memory is leaked");
                return Err(io::Error::new(io::ErrorKind::TimedOut, why));
            }
            self.enter(Wait::AtMost(Duration::from_millis(50)))?;
            reap();
        }
        self.counters.enters_at_close.set(self.counts().enters);
        drop(self.open.take());
        Ok(())
    }
}

impl Open {
    pub(super) fn cancel(&mut self, id: OpId) {
        if self.table.get(id).is_some_and(|slot| !mem::replace(&mut slot.cancelled, true)) {
            self.cancels.push(id);
        }
    }

    fn cancel_for_close(&mut self, id: OpId) {
        if let Some(slot) = self.table.get(id) {
            slot.is_cancel_news |= !slot.cancelled;
        }
        self.cancel(id);
    }

    /// Moves the cancels to the submission queue. Returns whether that has already brought completions.
    #[cold]
    pub(super) fn push_cancels(&mut self) -> io::Result<bool> {
        let mut cancels = mem::take(&mut self.cancels);
        cancels.retain(|&id| self.table.get(id).is_some());
        cancels.sort_unstable_by_key(|&id| Reverse(id));
        let is_many = cancels.len() > FEW_CANCELS;
        for (count, id) in (1..).zip(cancels) {
            let target = Tag::Operation(id).user_data();
            self.push(opcode::AsyncCancel::new(target).build().user_data(Tag::Cancel(id).user_data()));
            if is_many && count % CANCELS_PER_ENTER == 0 {
                self.submit(Wait::No)?;
                self.set_completions_aside();
            }
        }
        Ok(is_many)
    }

    /// `result` answers a cancel of `id`, or the pause before one.
    pub(super) fn on_cancel_answered(&mut self, id: OpId, result: i32) {
        // One that ends by itself needs no second try.
        let Some(slot) = self.table.get(id).filter(|slot| result < 0 && !slot.work.is_brief()) else { return };
        slot.missed_cancels = slot.missed_cancels.saturating_add(1);
        if slot.missed_cancels <= PROMPT_CANCELS || result == -libc::ETIME {
            self.cancels.push(id);
        } else {
            self.push(opcode::Timeout::new(&raw const PAUSE_AFTER_MISS).build().user_data(Tag::Cancel(id).user_data()));
        }
    }

    /// Submits, and waits until there is a completion that has not been looked at.
    fn wait_for_news(&mut self) -> io::Result<()> {
        if self.push_cancels()? { Ok(()) } else { self.submit(Wait::Forever) }
    }
}
