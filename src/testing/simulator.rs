//! One run's [`Simulator`]: the loop's hook, which answers each of its questions from the seed and the faults.

use super::disk::descriptor_of;
use super::faults::{Faults, Injector};
use super::turns::{Turns, shuffle};
use crate::fallback::Fallback;
use crate::fallback::seam::{LiveEntry, link_to};
use crate::io_loop::Handle;
use crate::ring::hook::{FileCall, Hook, Starting, Verdict};
use crate::ring::{Effect, OpId, OpKind};
use crate::sys::socket;
use crate::sys::util::Random;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

pub(super) struct Simulator {
    pub(super) seed: u64,
    /// Draws the order of tasks, and the loop's other choices.
    choices: Random,
    injector: Injector,
    /// `None` on a real ring, where the kernel decides when each operation is carried out.
    pub(super) turns: Option<Rc<Turns>>,
    next_call: Cell<Option<Rc<FileCall>>>,
    /// The operations whose completions are delayed, each with the reaps that it has yet to sit out.
    delayed: RefCell<BTreeMap<OpId, u64>>,
}

impl Simulator {
    /// Takes over a loop that has yet to run.
    pub(super) fn install(handle: &Handle, seed: u64, faults: Faults) {
        let turns = handle.ring().fallback::<Fallback>().map(|mut fallback| {
            let turns = Rc::new(Turns::new(seed));
            fallback.set_gate(turns.clone());
            turns
        });
        handle.ring().set_hook(Rc::new(Simulator {
            seed,
            choices: Random::new(seed),
            injector: Injector::new(faults, seed),
            turns,
            next_call: Cell::default(),
            delayed: RefCell::default(),
        }));
    }

    pub(super) fn of(handle: &Handle) -> Option<&Simulator> {
        (handle.ring().hook()? as &dyn Any).downcast_ref()
    }
}

impl Hook for Simulator {
    fn is_simulated(&self) -> bool {
        self.turns.is_some()
    }

    fn random(&self) -> u64 {
        self.choices.next()
    }

    fn order_jobs(&self, count: usize, swap: &mut dyn FnMut(usize, usize)) {
        shuffle(&self.choices, count, swap);
    }

    fn expect_call(&self, call: Rc<FileCall>) {
        self.next_call.set(Some(call));
    }

    fn on_start(&self, operation: &Starting<'_>) -> Verdict {
        let (injector, entry) = (&self.injector, LiveEntry::of(operation));
        let (kind, effect, call) = match self.next_call.take() {
            Some(call) => (kind_of(&call.effect), Some(call.effect.clone()), Some(call)),
            None => (operation.kind(), entry.effect(), None),
        };
        let paths = effect.as_ref().filter(|_| injector.aims_at_paths()).map(paths_of).unwrap_or_default();
        let slowed_as = if kind == OpKind::Other { datagram_call_after(&entry).unwrap_or(kind) } else { kind };
        let (error, latency) = (injector.error(kind, &paths), injector.latency(slowed_as, &paths));
        if let Some(turns) = &self.turns {
            turns.expect(entry.sqe().user_data, latency, call.filter(|_| error.is_none()));
            if let (Some(Effect::Sync(fd)), Some(_)) = (effect, error) {
                turns.disk.borrow_mut().synced(fd, false);
            }
        }
        match (error, kind) {
            (Some(errno), _) => Verdict::Fail(errno),
            (None, OpKind::Recv) if injector.pool_is_empty() => Verdict::Fail(libc::ENOBUFS),
            // Otherwise it is one receive at a time, so that each gets a draw of its own.
            (None, OpKind::Recv) if !injector.touches_receives() => Verdict::Run,
            (None, _) => Verdict::Shorten,
        }
    }

    fn delays_completions(&self) -> bool {
        self.injector.may_delay()
    }

    fn on_reap(&self, completed: &mut Vec<OpId>) {
        let (earlier, mut delayed) = (self.delayed.take(), self.delayed.borrow_mut());
        completed.retain(|&id| {
            let reaps = earlier.get(&id).map_or_else(|| self.injector.delay(), |reaps| reaps - 1);
            if reaps > 0 {
                delayed.insert(id, reaps);
            }
            reaps == 0
        });
    }

    fn enter_error(&self) -> Option<i32> {
        self.injector.enter_error()
    }

    fn allows_direct(&self, kind: OpKind) -> bool {
        // Only an operation can wait out a latency. And what the kernel has cached differs from run to run.
        // A direct call does not name its path either, at which a fault may be aimed.
        let is_by_path = matches!(kind, OpKind::Open | OpKind::Metadata);
        !(self.injector.slows(kind) || is_by_path || (kind == OpKind::Read && self.is_simulated()))
    }

    fn direct_error(&self, kind: OpKind) -> Option<i32> {
        // A false EAGAIN would make the caller wait for an event that has already come.
        self.injector.error(kind, &[]).filter(|&errno| errno != libc::EAGAIN)
    }

    fn shorten(&self, len: usize) -> usize {
        self.injector.shorten(len)
    }
}

/// A datagram moves by a direct call, which cannot wait, so the poll before it takes its latency.
fn datagram_call_after(entry: &LiveEntry<'_>) -> Option<OpKind> {
    let is_datagram = socket::option(entry.source()?, libc::SOL_SOCKET, libc::SO_TYPE).ok()? == libc::SOCK_DGRAM;
    is_datagram.then_some(if entry.sqe().events() & libc::POLLIN as u32 != 0 { OpKind::Recv } else { OpKind::Send })
}

/// The kind of a call that has this effect.
fn kind_of(effect: &Effect) -> OpKind {
    match effect {
        Effect::Inspect(_) | Effect::InspectFile(_) => OpKind::Metadata,
        Effect::Read(_) => OpKind::Read,
        Effect::Open { .. } => OpKind::Open,
        Effect::Write { .. } | Effect::SetLen { .. } | Effect::Copy { .. } => OpKind::Write,
        Effect::Sync(_) => OpKind::Sync,
        Effect::Create(_) | Effect::Link { .. } | Effect::Rename { .. } | Effect::Remove(_) => OpKind::Path,
        Effect::Close => OpKind::Other,
    }
}

/// The paths that a call acts on, for aiming a fault.
fn paths_of(effect: &Effect) -> Vec<PathBuf> {
    let absolute = |path: &PathBuf| std::path::absolute(path).ok();
    match effect {
        Effect::Inspect(path) | Effect::Open { path, .. } | Effect::Create(path) | Effect::Remove(path) => {
            absolute(path).into_iter().collect()
        }
        Effect::Link { from, to } | Effect::Rename { from, to } | Effect::Copy { from, to } => {
            [from, to].into_iter().filter_map(absolute).collect()
        }
        _ => descriptor_of(effect).and_then(|fd| link_to(fd).read_link().ok()).into_iter().collect(),
    }
}
