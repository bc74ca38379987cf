//! Completions that left the kernel's queue outside a reap, and the order in which all completions are taken.

use super::queues::Cqe;
use super::table::Tag;
use super::{OpId, Open};
use std::collections::{HashMap, VecDeque};

/// Gives the oldest completion, or the oldest of one operation, in constant time.
#[derive(Default)]
pub(super) struct SetAside {
    /// Whose each completion is, oldest first. One that was taken out of turn leaves its mark behind.
    order: VecDeque<OpId>,
    by_operation: HashMap<OpId, VecDeque<Cqe>>,
}

impl SetAside {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_operation.is_empty()
    }

    fn push(&mut self, id: OpId, cqe: Cqe) {
        self.order.push_back(id);
        self.by_operation.entry(id).or_default().push_back(cqe);
    }

    #[cold]
    fn pop(&mut self) -> Option<Cqe> {
        while !self.is_empty() {
            let id = self.order.pop_front().expect("each completion has its mark");
            if let Some(cqe) = self.take(id) {
                return Some(cqe);
            }
        }
        None
    }

    fn take(&mut self, id: OpId) -> Option<Cqe> {
        let completions = self.by_operation.get_mut(&id)?;
        let cqe = completions.pop_front();
        if completions.is_empty() {
            self.by_operation.remove(&id);
        }
        if self.is_empty() {
            self.order.clear();
        } else if self.order.back() == Some(&id) && !self.by_operation.contains_key(&id) {
            self.order.pop_back();
        }
        cqe
    }
}

impl Open {
    #[inline]
    pub(super) fn has_completions(&mut self) -> bool {
        !self.set_aside.is_empty() || self.queues.has_completions() || self.hook.holds_completions()
    }

    #[inline]
    pub(super) fn next_completion(&mut self) -> Option<Cqe> {
        loop {
            if let Some(cqe) = self.hook.release(None) {
                return Some(cqe);
            }
            // Unwrapped in each branch, the completion stays in registers.
            let next = if self.set_aside.is_empty() { self.queues.pop()? } else { self.set_aside.pop()? };
            if let Some(cqe) = self.hook.intercept(next) {
                return Some(cqe);
            }
        }
    }

    pub(super) fn take_completion_of(&mut self, id: OpId) -> Option<Cqe> {
        self.set_completions_aside();
        self.hook.release(Some(id)).or_else(|| self.set_aside.take(id))
    }

    /// Empties the kernel's queue without calling any owner.
    pub(super) fn set_completions_aside(&mut self) {
        while let Some(cqe) = self.queues.pop() {
            match Tag::of(cqe.user_data) {
                Tag::Operation(id) | Tag::Fence(id) => self.set_aside.push(id, cqe),
                Tag::Cancel(id) => self.on_cancel_answered(id, cqe.result),
                Tag::Trim => self.on_trim_due(),
                Tag::Ignored => {}
            }
        }
    }
}
