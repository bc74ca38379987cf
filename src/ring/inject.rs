//! The hook with the `testing` feature: where injected faults meet operations, completions and direct calls.

use super::faults::Injector;
use super::operation::Work;
use super::queues::Cqe;
use super::table::{Slot, Tag};
use super::{OpId, OpKind, RingConfig};
use io_uring::{opcode, squeue};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

/// Does nothing on a loop that was given no faults.
#[derive(Clone, Default)]
pub(super) struct Hook(Option<Rc<Active>>);

struct Active {
    injector: Injector,
    /// Operations whose entry does nothing, and stands for this error.
    failing: RefCell<HashMap<OpId, i32>>,
    /// Delayed completions, oldest first, each with the reaps that it has yet to sit out.
    held: RefCell<Vec<(Cqe, u64)>>,
    closed: Cell<bool>,
}

impl Cqe {
    fn operation(self) -> Option<OpId> {
        if let Tag::Operation(id) | Tag::Fence(id) = Tag::of(self.user_data) { Some(id) } else { None }
    }
}

impl Hook {
    pub(super) fn new(config: &RingConfig) -> Hook {
        Hook(config.faults.clone().map(|(faults, seed)| {
            let injector = Injector::new(faults, seed);
            Rc::new(Active { injector, failing: RefCell::default(), held: RefCell::default(), closed: false.into() })
        }))
    }

    /// The entry to submit in place of the slot's own, if a fault calls for one.
    #[inline]
    pub(super) fn tamper(&self, id: OpId, slot: &mut Slot, buffer_size: usize) -> Option<squeue::Entry> {
        let Active { injector, failing, .. } = self.0.as_deref()?;
        let kind = slot.work.kind();
        let empty_pool = || (kind == OpKind::Recv && injector.pool_is_empty()).then_some(libc::ENOBUFS);
        if let Some(errno) = injector.error(kind).or_else(empty_pool) {
            failing.borrow_mut().insert(id, errno);
            slot.polling = false;
            return Some(opcode::Nop::new().build());
        }
        match &mut slot.work {
            // One receive at a time, so that each gets a draw of its own.
            Work::Recv(receive) if injector.touches_receives() => Some(receive.once(injector.shorten(buffer_size))),
            Work::Send(send) => Some(send.first(injector.shorten(send.buf.len()))),
            Work::Once(operation) => {
                operation.shorten(&|len| injector.shorten(len));
                None
            }
            _ => None,
        }
    }

    /// Holds `cqe` back, or returns it. Those of one operation keep their order.
    #[inline]
    pub(super) fn intercept(&self, cqe: Cqe) -> Option<Cqe> {
        let (Some(active), Some(id)) = (&self.0, cqe.operation()) else { return Some(cqe) };
        let mut held = active.held.borrow_mut();
        let reaps = match held.iter().rfind(|(earlier, _)| earlier.operation() == Some(id)) {
            Some(&(_, reaps)) => reaps,
            None if active.closed.get() => return Some(cqe),
            None => match active.injector.delay() {
                0 => return Some(cqe),
                reaps => reaps,
            },
        };
        held.push((cqe, reaps));
        None
    }

    /// The error that the operation stands for, or else the kernel's `result`.
    #[inline]
    pub(super) fn result_of(&self, id: OpId, result: i32) -> i32 {
        self.0.as_ref().and_then(|active| active.failing.borrow_mut().remove(&id)).map_or(result, |errno| -errno)
    }

    #[inline]
    pub(super) fn holds_completions(&self) -> bool {
        self.0.as_ref().is_some_and(|active| !active.held.borrow().is_empty())
    }

    /// Brings each held completion one reap nearer to its release.
    #[inline]
    pub(super) fn count_reap(&self) {
        if let Some(active) = &self.0 {
            active.held.borrow_mut().iter_mut().for_each(|(_, reaps)| *reaps = reaps.saturating_sub(1));
        }
    }

    /// The oldest held completion of the operation `of`, or without one, the oldest whose delay is over.
    #[inline]
    pub(super) fn release(&self, of: Option<OpId>) -> Option<Cqe> {
        let mut held = self.0.as_ref()?.held.borrow_mut();
        let at = held.iter().position(|&(cqe, reaps)| if of.is_some() { cqe.operation() == of } else { reaps == 0 })?;
        Some(held.remove(at).0)
    }

    /// The error that a direct call gives instead of running.
    #[inline]
    pub(super) fn direct_error(&self, kind: OpKind) -> Option<i32> {
        // A false EAGAIN would make the caller wait for an event that has already come.
        self.0.as_ref()?.injector.error(kind).filter(|&errno| errno != libc::EAGAIN)
    }

    /// How many of `len` bytes a direct call moves.
    #[inline]
    pub(super) fn shorten(&self, len: usize) -> usize {
        self.0.as_ref().map_or(len, |active| active.injector.shorten(len))
    }

    /// The error that `io_uring_enter` gives instead of running.
    #[inline]
    pub(super) fn enter_error(&self) -> Option<i32> {
        self.0.as_ref().filter(|active| !active.closed.get())?.injector.enter_error()
    }

    /// Ends the faults that would hold up the ring's close.
    pub(super) fn close(&self) {
        if let Some(active) = &self.0 {
            active.closed.set(true);
            active.held.borrow_mut().iter_mut().for_each(|(_, reaps)| *reaps = 0);
        }
    }
}
