//! Completions that have left the kernel's queue outside a reap, and wait for the next one.

use super::entry::{Cqe, OpId};
use std::collections::{HashMap, HashSet, VecDeque};
use std::iter;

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

    pub(super) fn push(&mut self, id: OpId, cqe: Cqe) {
        self.order.push_back(id);
        self.by_operation.entry(id).or_default().push_back(cqe);
    }

    #[cold]
    pub(super) fn pop(&mut self) -> Option<Cqe> {
        while !self.is_empty() {
            let id = self.order.pop_front().expect("each completion has its mark");
            if let Some(cqe) = self.take(id) {
                return Some(cqe);
            }
        }
        None
    }

    pub(super) fn take(&mut self, id: OpId) -> Option<Cqe> {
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

    /// Each operation that has a completion here, oldest first. It also clears away the marks that were left behind.
    pub(super) fn operations(&mut self) -> Vec<OpId> {
        if self.order.len() == 1 {
            return self.order.iter().copied().collect();
        }
        let mut seen = HashSet::new();
        let is_new = |id: &OpId| self.by_operation.contains_key(id) && seen.insert(*id);
        let ids: Vec<_> = self.order.drain(..).filter(is_new).collect();
        self.order.extend(ids.iter().flat_map(|id| iter::repeat_n(id, self.by_operation[id].len())));
        ids
    }
}
