//! The [`Simulator`] of one program on one host: its loop's hook, which answers each question from the seed and the faults.

use super::disk::{describe, paths_of};
use super::machine::Machine;
use super::turns::{KILLED, Life, Plan, Turns, shuffle};
use crate::fallback::seam::{LiveEntry, disconnect, file_type};
use crate::ring::hook::{FileCall, Hook, Starting, Verdict};
use crate::ring::{Effect, OpId, OpKind};
use crate::sys::network;
use crate::sys::util::Random;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

pub(super) struct Simulator {
    machine: Rc<Machine>,
    /// `None` on a real ring, where the kernel decides when each operation is carried out.
    pub(super) turns: Option<Rc<Turns>>,
    tolerates_panics: bool,
    /// Draws the order of tasks, and the loop's other choices.
    choices: Random,
    next_call: Cell<Option<Rc<FileCall>>>,
    /// The operations whose completions are delayed, each with the reaps that it has yet to sit out.
    delayed: RefCell<BTreeMap<OpId, u64>>,
    /// The last enter was made to fail, so it says nothing about what the kernel has.
    pub(super) has_missed_enter: Cell<bool>,
}

impl Simulator {
    pub(super) fn new(machine: Rc<Machine>, turns: Option<Rc<Turns>>, tolerates_panics: bool) -> Simulator {
        Simulator {
            choices: machine.series(),
            machine,
            turns,
            tolerates_panics,
            next_call: Cell::default(),
            delayed: RefCell::default(),
            has_missed_enter: false.into(),
        }
    }

    fn is_simulated_socket(&self, entry: &LiveEntry<'_>) -> bool {
        self.turns.as_ref().is_some_and(|turns| turns.network_of(entry.sqe().fd).is_some())
    }

    /// The kind whose latency an operation waits out, if it does.
    fn slowed_as(&self, kind: OpKind, entry: &LiveEntry<'_>) -> Option<OpKind> {
        let sqe = entry.sqe();
        // A direct call cannot wait, so the poll before it does.
        let kind = match kind {
            OpKind::Other if sqe.is_poll() && sqe.is_sending() => OpKind::Send,
            OpKind::Other if sqe.is_poll() => OpKind::Recv,
            kind => kind,
        };
        let is_slowed = match kind {
            _ if !self.machine.injector.borrow().slows(kind) => false,
            // The network adds these to the way of each message.
            OpKind::Recv | OpKind::Accept if self.is_simulated_socket(entry) => false,
            _ => !sqe.is_poll() || matches!(file_type(sqe.fd), libc::S_IFSOCK | libc::S_IFIFO),
        };
        is_slowed.then_some(kind)
    }

    /// Notes an error that is injected. `EAGAIN` and its like only make the runtime try again.
    fn note_injected(&self, kind: OpKind, effect: Option<&Effect>, errno: i32) {
        let Machine { timeline, disk, .. } = &*self.machine;
        timeline.is_disturbed.update(|was| was || ends_connection(errno));
        if timeline.keeps_history() {
            let what = effect.map(|effect| describe(effect, disk.borrow().folder()));
            let what = what.unwrap_or_else(|| format!("{kind:?}").to_lowercase());
            self.machine.note(format_args!("{what}: {}, injected", io::Error::from_raw_os_error(errno)));
        }
    }
}

impl Hook for Simulator {
    fn is_simulated(&self) -> bool {
        self.turns.is_some()
    }

    fn is_killed(&self) -> bool {
        self.turns.as_ref().is_some_and(|turns| turns.life.get() == Life::Killed)
    }

    fn random(&self) -> u64 {
        self.choices.next()
    }

    fn order_jobs(&self, count: usize, swap: &mut dyn FnMut(usize, usize)) {
        shuffle(&self.choices, count, swap);
    }

    /// As on a real file system, it depends on the name alone.
    fn place_in_listing(&self, name: &OsStr) -> u64 {
        let mix = |hash: u64, &byte: &u8| Random::new(hash ^ u64::from(byte)).next();
        name.as_bytes().iter().fold(Random::new(self.machine.timeline.seed).next(), mix)
    }

    fn expect_call(&self, call: Rc<FileCall>) {
        self.next_call.set(Some(call));
    }

    fn on_start(&self, operation: &Starting<'_>) -> Verdict {
        let (injector, entry) = (self.machine.injector.borrow(), LiveEntry::of(operation));
        let (kind, effect, call) = match self.next_call.take() {
            Some(call) => (kind_of(&call.effect), Some(call.effect.clone()), Some(call)),
            None => (operation.kind(), entry.effect(), None),
        };
        if self.is_killed() && (kind != OpKind::Other || call.is_some()) {
            return Verdict::Fail(KILLED);
        }
        if !self.is_simulated_socket(&entry) && network::towards(entry.sqe().fd, || entry.destination()).is_some() {
            return Verdict::Fail(libc::ENETUNREACH);
        }
        let paths = effect.as_ref().filter(|_| injector.aims_at_paths()).map(paths_of).unwrap_or_default();
        let error = injector.error(kind, &paths);
        error.inspect(|&errno| self.note_injected(kind, effect.as_ref(), errno));
        let mut most = usize::MAX;
        if let Some(turns) = &self.turns {
            let mut disk = self.machine.disk.borrow_mut();
            let latency = self.slowed_as(kind, &entry).map(|kind| injector.latency(kind, &paths)).unwrap_or_default();
            let mut plan = Plan { latency, call: call.filter(|_| error.is_none()), covers: None };
            match (effect, error) {
                (Some(Effect::Sync(fd)), Some(_)) => disk.sync_failed(fd),
                (Some(Effect::Sync(_)), None) => plan.covers = Some(disk.mark()),
                (Some(write @ Effect::Write { .. }), None) => most = disk.part_that_fits(&write).unwrap_or(most),
                _ => {}
            }
            turns.expect(entry.sqe().user_data, plan);
        }
        match (error, kind) {
            (Some(errno), _) => Verdict::Fail(errno),
            (None, OpKind::Recv) if injector.pool_is_empty() => Verdict::Fail(libc::ENOBUFS),
            // Otherwise it is one receive at a time, so that each gets a draw of its own.
            (None, OpKind::Recv) if !injector.touches_receives() => Verdict::Run,
            (None, _) => Verdict::Shorten { most },
        }
    }

    fn delays_completions(&self) -> bool {
        self.machine.injector.borrow().may_delay() && !self.is_killed()
    }

    fn on_reap(&self, completed: &mut Vec<OpId>) {
        let (earlier, mut delayed) = (self.delayed.take(), self.delayed.borrow_mut());
        completed.retain(|&id| {
            let reaps = earlier.get(&id).map_or_else(|| self.machine.injector.borrow().delay(), |reaps| reaps - 1);
            if reaps > 0 {
                delayed.insert(id, reaps);
            }
            reaps == 0
        });
    }

    fn enter_error(&self) -> Option<i32> {
        let error = self.machine.injector.borrow().enter_error().filter(|_| !self.is_killed());
        self.has_missed_enter.set(error.is_some());
        error
    }

    fn allows_direct(&self, kind: OpKind) -> bool {
        // Only an operation can wait out a latency. And what the kernel has cached differs from run to run.
        // A direct call does not name its path either, at which a fault may be aimed.
        let is_by_path = matches!(kind, OpKind::Open | OpKind::Metadata);
        !(self.machine.injector.borrow().slows(kind) || is_by_path || (kind == OpKind::Read && self.is_simulated()))
    }

    fn direct_error(&self, kind: OpKind) -> Option<i32> {
        if self.is_killed() {
            return Some(KILLED);
        }
        // A false EAGAIN would make the caller wait for an event that has already come.
        let error = self.machine.injector.borrow().error(kind, &[]).filter(|&errno| errno != libc::EAGAIN);
        error.inspect(|&errno| self.note_injected(kind, None, errno))
    }

    fn shorten(&self, len: usize) -> usize {
        self.machine.injector.borrow().shorten(len)
    }

    fn on_stream_error(&self, socket: BorrowedFd<'_>, errno: i32) {
        if ends_connection(errno) && self.machine.injector.borrow().has_injected(errno) {
            match self.turns.as_ref().and_then(|turns| turns.network_of(socket.as_raw_fd())) {
                Some(network) => network.abort(socket.as_raw_fd(), errno),
                None => disconnect(socket),
            }
        }
    }

    fn on_panic(&self, what: &str) {
        if self.tolerates_panics || self.is_killed() {
            return;
        }
        // Where the task came from goes last, behind the panic's own message.
        let parts = what.split_once(", panicked: ").and_then(|(who, why)| Some((who.split_once(", ")?, why)));
        match parts {
            Some(((who, origin), why)) => self.machine.fail(format_args!("{who} panicked: {why} ({origin})")),
            None => self.machine.fail(format_args!("{what}")),
        }
    }
}

/// Whether a connection is over once a call on it has given this error.
pub(super) fn ends_connection(errno: i32) -> bool {
    use libc::{ECONNABORTED, ECONNRESET, EHOSTUNREACH, ENETUNREACH, EPIPE, ETIMEDOUT};
    matches!(errno, ECONNABORTED | ECONNRESET | EHOSTUNREACH | ENETUNREACH | EPIPE | ETIMEDOUT)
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
