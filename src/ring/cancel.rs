//! Getting cancels to the kernel, and making sure that they hit.
//!
//! 1. A cancel can miss an operation that is between two tries, so it is repeated until it hits or that has ended.
//! 2. The kernel looks for a parked operation from the newest to the oldest, and passes over those that it has
//!    cancelled but not yet completed. Many cancels therefore go newest first, a few at a time, which is linear.

use super::entry::{OpId, Tag};
use super::parking::wake_parked_loop;
use super::queues::Wait;
use super::submit::OpenRing;
use super::table::CancelledBy;
use io_uring::{opcode, types::Timespec};
use std::cmp::Reverse;
use std::{io, mem};

/// After this many misses, a pause comes before each further cancel: the operation may be one that cannot be found.
const PROMPT_CANCELS: u8 = 4;
static PAUSE_AFTER_MISS: Timespec = Timespec::new().nsec(10_000_000);
/// Up to this many cancels go with the turn's own enter.
const FEW_CANCELS: usize = 128;
/// No more than the kernel completes in one enter.
const CANCELS_PER_ENTER: usize = 16;

impl OpenRing {
    /// Has the operation cancelled with the next enter, unless it has ended or been cancelled before.
    pub(super) fn cancel(&mut self, id: OpId, by: CancelledBy) {
        if let Some(slot) = self.table.get(id).filter(|slot| !slot.is_cancelled()) {
            slot.cancelled_by = Some(by);
            self.cancels.push(id);
        }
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
            self.push(opcode::AsyncCancel::new(target).build(), Tag::Cancel(id));
            if is_many && count % CANCELS_PER_ENTER == 0 {
                self.enter(Wait::No)?;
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
            self.push(opcode::Timeout::new(&raw const PAUSE_AFTER_MISS).build(), Tag::Cancel(id));
        }
    }

    /// Empties the kernel's queue without calling any owner.
    pub(super) fn set_completions_aside(&mut self) {
        while let Some(cqe) = self.queues.pop() {
            // The ring's descriptor no longer tells a host of it.
            wake_parked_loop();
            match Tag::of(cqe.user_data) {
                Tag::Operation(id) | Tag::Fence(id) => self.set_aside.push(id, cqe),
                Tag::Cancel(id) => self.on_cancel_answered(id, cqe.result),
                Tag::Trim => self.buffers.end_trim_period(),
                Tag::Ignored => {}
            }
        }
    }
}
