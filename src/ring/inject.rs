//! Where injected faults meet operations and completions. Compiled only with the `testing` feature.

use super::faults::Injector;
use super::operation::Work;
use super::queues::Cqe;
use super::table::Slot;
use super::{OpKind, Open};
use io_uring::{opcode, squeue};
use std::mem;

impl Injector {
    /// The entry to submit in place of the slot's own, if a fault calls for one.
    pub(super) fn tamper(&self, slot: &mut Slot, buffer_size: usize) -> Option<squeue::Entry> {
        let kind = slot.work.kind();
        let empty_pool = || (kind == OpKind::Recv && self.pool_is_empty()).then_some(libc::ENOBUFS);
        slot.injected = self.error(kind).or_else(empty_pool);
        match &mut slot.work {
            _ if slot.injected.is_some() => {
                slot.polling = false;
                Some(opcode::Nop::new().build())
            }
            // One receive at a time, so that each gets a draw of its own.
            Work::Recv { owner, multishot } if self.touches_receives() => {
                *multishot = false;
                Some(Work::recv_once(&**owner, self.shorten(buffer_size)))
            }
            Work::Send { owner, buf } => Some(Work::send(&**owner, buf, self.shorten(buf.len()))),
            Work::Once(operation) => {
                operation.shorten(&|len| self.shorten(len));
                None
            }
            _ => None,
        }
    }
}

impl Open {
    /// Holds `cqe` back, or returns it. Those of one operation keep their order.
    pub(super) fn delay(&mut self, cqe: Cqe) -> Option<Cqe> {
        let Some(injector) = self.queues.injector.as_ref().filter(|_| cqe.user_data != 0) else { return Some(cqe) };
        let earlier = self.held.iter().rfind(|(held, _)| held.user_data == cqe.user_data);
        match earlier.map_or_else(|| if cqe.was_held { 0 } else { injector.delay() }, |&(_, reaps)| reaps) {
            0 => Some(cqe),
            reaps => {
                self.held.push((Cqe { was_held: true, ..cqe }, reaps));
                None
            }
        }
    }

    /// Counts `reaps` more reaps, and puts the completions whose delay is over before all others.
    pub(super) fn release_held(&mut self, reaps: u64) {
        for (cqe, left) in mem::take(&mut self.held).into_iter().rev() {
            match left.saturating_sub(reaps) {
                0 => self.set_aside.push_front(cqe),
                left => self.held.insert(0, (cqe, left)),
            }
        }
    }
}
