//! Level-triggered readiness callbacks on foreign descriptors: `add_handler` and `remove_handler`.
//!
//! Each handler has one poll in the ring or one callback in the run queue, never both. The poll is armed again after
//! every call, which is what makes it level-triggered.

use super::notes::Origin;
use super::remote::Closed;
use super::report::{LoopError, Reporter};
use super::services::Service;
use super::state::{Core, Phase};
use crate::ring::{OpId, Trigger, Watch, Watcher};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::{fmt, io, ops};

/// The events to wait for on a descriptor. Combine them with `|`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Interest(pub(crate) libc::c_short);

impl Interest {
    /// A read would not block.
    pub const READABLE: Interest = Interest(libc::POLLIN);
    /// A write would not block.
    pub const WRITABLE: Interest = Interest(libc::POLLOUT);

    /// Whether this includes [`READABLE`](Self::READABLE).
    pub fn is_readable(self) -> bool {
        self.0 & libc::POLLIN != 0
    }

    /// Whether this includes [`WRITABLE`](Self::WRITABLE).
    pub fn is_writable(self) -> bool {
        self.0 & libc::POLLOUT != 0
    }
}

impl ops::BitOr for Interest {
    type Output = Interest;

    fn bitor(self, other: Interest) -> Interest {
        Interest(self.0 | other.0)
    }
}

impl fmt::Debug for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interest")
            .field("readable", &self.is_readable())
            .field("writable", &self.is_writable())
            .finish()
    }
}

/// Names a handler for [`Handle::remove_handler`](crate::Handle::remove_handler). Dropping it removes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HandlerId {
    loop_id: std::num::NonZeroU32,
    serial: u64,
}

/// What a handler is called with: its id, and the state of its descriptor.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    id: HandlerId,
    events: libc::c_short,
}

impl Ready {
    /// The handler's id, with which it can remove itself.
    pub fn id(&self) -> HandlerId {
        self.id
    }

    /// Whether a read would not block: there is data, an end or an error.
    pub fn is_readable(&self) -> bool {
        self.events & (libc::POLLIN | libc::POLLHUP | libc::POLLERR) != 0
    }

    /// Whether a write would not block: there is room, or it would fail.
    pub fn is_writable(&self) -> bool {
        self.events & (libc::POLLOUT | libc::POLLERR) != 0
    }

    /// Whether the other end has closed.
    pub fn is_hangup(&self) -> bool {
        self.events & (libc::POLLHUP | libc::POLLRDHUP) != 0
    }

    /// Whether the descriptor has an error to report.
    pub fn is_error(&self) -> bool {
        self.events & libc::POLLERR != 0
    }
}

#[derive(Default)]
struct Handlers {
    by_id: RefCell<BTreeMap<HandlerId, Rc<dyn Registered>>>,
    last_serial: Cell<u64>,
}

impl Service for Handlers {}

fn handlers_of(core: &Core) -> Rc<Handlers> {
    core.services.get(Handlers::default)
}

trait Registered {
    fn take_poll(&self) -> Option<OpId>;
}

struct Handler<T, F> {
    io: T,
    /// The number of `io`, read once, because `as_fd` is user code.
    fd: RawFd,
    callback: RefCell<F>,
    interest: Interest,
    id: HandlerId,
    poll: Cell<Option<OpId>>,
    core: Weak<Core>,
    location: Origin,
}

impl<T, F> Registered for Handler<T, F> {
    fn take_poll(&self) -> Option<OpId> {
        self.poll.take()
    }
}

impl<T: AsFd + 'static, F: FnMut(&T, Ready) + 'static> Handler<T, F> {
    fn arm(self: Rc<Self>, core: &Core) {
        let (owner, fd, events) = (self.clone(), self.fd, self.interest.0);
        self.poll.set(Some(core.ring.watch(Watch { owner, fd, events, trigger: Trigger::Level, _holder: None })));
    }

    fn call(self: Rc<Self>, events: io::Result<libc::c_short>) {
        let Some(core) = self.core.upgrade() else { return };
        let call = |events| self.callback.borrow_mut()(&self.io, Ready { id: self.id, events });
        let failure = match events.map(|events| catch_unwind(AssertUnwindSafe(|| call(events)))) {
            Ok(Ok(())) if handlers_of(&core).by_id.borrow().contains_key(&self.id) => return self.arm(&core),
            Ok(Ok(())) => return,
            // Left in place, it would panic again in every turn.
            Ok(Err(payload)) => LoopError::panic("a handler, which has now been removed,", payload),
            Err(error) => LoopError::io(format!("the handler of descriptor {} was removed", self.fd), error),
        };
        remove(&core, self.id);
        core.reporter().report(failure);
    }
}

impl<T: AsFd + 'static, F: FnMut(&T, Ready) + 'static> Watcher for Handler<T, F> {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, _last: bool) {
        self.poll.set(None);
        let Some(core) = self.core.upgrade() else { return };
        // Weak, so that a handler which is removed meanwhile is dropped at once and not called.
        let handler = Rc::downgrade(&self);
        let call = move || _ = handler.upgrade().map(|handler| handler.call(events));
        core.schedule(None, Box::new(call), self.location);
    }
}

#[track_caller]
pub(super) fn add<T: AsFd + 'static>(
    core: &Rc<Core>,
    io: T,
    interest: Interest,
    f: impl FnMut(&T, Ready) + 'static,
) -> io::Result<HandlerId> {
    if core.phase() != Phase::Open {
        return Err(Closed(()).into());
    }
    let (fd, handlers) = (io.as_fd().as_raw_fd(), handlers_of(core));
    handlers.last_serial.update(|serial| serial + 1);
    let id = HandlerId { loop_id: core.id(), serial: handlers.last_serial.get() };
    let (callback, location) = (RefCell::new(f), std::panic::Location::caller());
    let handler =
        Rc::new(Handler { io, fd, callback, interest, id, poll: Cell::new(None), core: Rc::downgrade(core), location });
    handlers.by_id.borrow_mut().insert(id, handler.clone());
    handler.arm(core);
    Ok(id)
}

pub(super) fn remove(core: &Core, id: HandlerId) -> bool {
    let Some(handler) = handlers_of(core).by_id.borrow_mut().remove(&id) else { return false };
    if let Some(poll) = handler.take_poll() {
        core.ring.finish(poll);
    }
    true
}

pub(super) fn remove_all(core: &Core) {
    let ids: Vec<_> = handlers_of(core).by_id.borrow().keys().copied().collect();
    for id in ids {
        Reporter::contain("a handler's destructor", || _ = remove(core, id));
    }
}
