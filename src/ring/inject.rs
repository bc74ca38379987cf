//! The hook with the `testing` feature: where injected faults meet operations, completions and direct calls.

use super::Effect;
use super::emulated::simulated::{Timer, effect_of};
use super::faults::Injector;
use super::operation::Work;
use super::queues::{Cqe, Queues};
use super::table::{Slot, Tag};
use super::{Backend, FdPoll, OpId, OpKind, Ring, RingConfig};
use crate::sys::socket;
use io_uring::{opcode, squeue};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

/// Does nothing outside a `Simulation`.
#[derive(Clone, Default)]
pub(super) struct Hook(Option<Rc<Active>>);

struct Active {
    injector: Injector,
    /// The stand-in carries out the operations, in the seed's order.
    is_simulated: bool,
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

/// A datagram moves by a direct call, which cannot wait, so the poll before it takes its latency.
fn datagram_call_after(watch: &FdPoll) -> Option<OpKind> {
    // SAFETY: the descriptor is open while it is watched.
    let fd = unsafe { BorrowedFd::borrow_raw(Some(watch.fd).filter(|&fd| fd >= 0)?) };
    let is_datagram = socket::option(fd, libc::SOL_SOCKET, libc::SO_TYPE).ok()? == libc::SOCK_DGRAM;
    is_datagram.then_some(if watch.events & libc::POLLIN != 0 { OpKind::Recv } else { OpKind::Send })
}

impl Hook {
    pub(super) fn new(config: &RingConfig) -> Hook {
        Hook(config.seed.map(|seed| {
            let injector = Injector::new(config.faults.clone().unwrap_or_default(), seed);
            let is_simulated = config.backend != Backend::IoUring;
            Rc::new(Active {
                injector,
                is_simulated,
                failing: RefCell::default(),
                held: RefCell::default(),
                closed: false.into(),
            })
        }))
    }

    #[inline]
    pub(super) fn is_simulated(&self) -> bool {
        self.0.as_ref().is_some_and(|active| active.is_simulated)
    }

    /// Whether operations of that kind have a latency.
    #[inline]
    pub(super) fn slows(&self, kind: OpKind) -> bool {
        self.0.as_ref().is_some_and(|active| active.injector.slows(kind))
    }

    /// The entry to submit in place of the slot's own, if a fault calls for one.
    #[inline]
    pub(super) fn tamper(
        &self,
        id: OpId,
        slot: &mut Slot,
        queues: &mut Queues,
        buffer_size: usize,
    ) -> Option<squeue::Entry> {
        let Active { injector, failing, .. } = self.0.as_deref()?;
        let effect = match &mut slot.work {
            // SAFETY: the operation keeps what its entry names.
            Work::Once(operation) => unsafe { effect_of(operation.entry()) },
            _ => None,
        };
        let kind = match (slot.work.kind(), &effect) {
            (OpKind::Metadata, Some(effect)) => effect.kind(),
            (kind, _) => kind,
        };
        let paths = effect.as_ref().filter(|_| injector.aims_at_paths()).map(Effect::paths).unwrap_or_default();
        let slowed_as = match &slot.work {
            Work::Poll(watch) => datagram_call_after(watch).unwrap_or(kind),
            _ => kind,
        };
        let (error, latency) = (injector.error(kind, &paths), injector.latency(slowed_as, &paths));
        if let Some(emulator) = queues.emulator() {
            if !latency.is_zero() {
                emulator.slow_down(Tag::Operation(id).user_data(), latency);
            }
            if let (Some(Effect::Sync(fd)), Some(_)) = (effect, error) {
                emulator.fail_sync(fd);
            }
        }
        let empty_pool = || (kind == OpKind::Recv && injector.pool_is_empty()).then_some(libc::ENOBUFS);
        if let Some(errno) = error.or_else(empty_pool) {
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
        self.0.as_ref()?.injector.error(kind, &[]).filter(|&errno| errno != libc::EAGAIN)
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

/// What the `testing` module asks of a ring that [is simulated](Ring::is_simulated).
impl Ring {
    pub(crate) fn set_timer(&self, timer: Timer) {
        if let Some(emulator) = self.open().queues.emulator() {
            emulator.set_timer(timer);
        }
    }

    pub(crate) fn cut_power(&self) -> io::Result<()> {
        self.open().queues.emulator().expect("callers check that it is simulated").cut_power()
    }
}
