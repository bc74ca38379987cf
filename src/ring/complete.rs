//! The one path that every completion takes: it is sorted, perhaps held for a fence or retried, and then delivered.

use super::queues::Cqe;
use super::table::Tag;
use super::{OpId, Open, Ring};
use io_uring::cqueue;
use std::mem;

impl Ring {
    #[inline]
    pub(super) fn complete(&self, cqe: Cqe) {
        let mut open = self.open();
        let (id, is_fence) = match Tag::of(cqe.user_data) {
            Tag::Operation(id) => (id, false),
            Tag::Fence(id) => (id, true),
            Tag::Cancel(id) => return open.on_cancel_answered(id, cqe.result),
            Tag::Trim => return open.on_trim_due(),
            Tag::Ignored => return,
        };
        let slot = open.table.get(id).expect("an operation stays in the table until its final completion");
        let Some(result) = slot.fence.pass(is_fence, cqe.result) else { return };
        let mut result = self.hook.result_of(id, result);
        if slot.polling || result < 0 {
            let Some(final_result) = open.retry(id, result, cqe.flags) else { return };
            result = final_result;
        }
        let work = &open.table.get(id).expect("it is still there").work;
        if result > 0 && !matches!(work, super::operation::Work::Datagrams(_)) {
            self.counters.add_bytes(work.kind(), result as usize);
        }
        self.deliver(open, id, Cqe { result, ..cqe });
    }
}

impl Open {
    /// Follows EAGAIN or EINTR with a poll, and that poll with the operation. If it does neither, returns the
    /// operation's result.
    fn retry(&mut self, id: OpId, mut result: i32, flags: u32) -> Option<i32> {
        let slot = self.table.get(id).expect("the caller has just seen it");
        let entry = if mem::take(&mut slot.polling) {
            let is_ready = result >= 0;
            if is_ready {
                // The result is the poll's, and must not be taken for the operation's own.
                result = -libc::ECANCELED;
            }
            (is_ready && !slot.cancelled).then(|| slot.work.entry())
        } else if matches!(-result, libc::EAGAIN | libc::EINTR) && !cqueue::more(flags) && !slot.cancelled {
            slot.work.entry_before_retry().inspect(|_| slot.polling = true)
        } else {
            None
        };
        let Some(entry) = entry else { return Some(result) };
        let is_fenced = slot.raise_fence();
        self.push_attempt(entry, id, is_fenced);
        None
    }
}
