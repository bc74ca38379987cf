//! Level-triggered readiness callbacks on foreign descriptors: `add_handler` and `remove_handler`.
//!
//! Each handler has one poll in the ring or one callback in the run queue, never both. The poll is armed again after
//! every call, which is what makes it level-triggered.

use super::callback::Origin;
use super::handle::Core;
use super::{Closed, Handle, LoopError, Reporter};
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

/// Names a handler for [`Handle::remove_handler`]. Dropping it removes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HandlerId {
    loop_id: u32,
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
pub(super) struct Handlers {
    by_id: BTreeMap<HandlerId, Rc<dyn Registered>>,
    last_serial: u64,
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
    fn arm(self: Rc<Self>, handle: &Handle) {
        let (owner, fd, events) = (self.clone(), self.fd, self.interest.0);
        self.poll.set(Some(handle.ring().watch(Watch { owner, fd, events, trigger: Trigger::Level, _holder: None })));
    }

    fn call(self: Rc<Self>, handle: &Handle, events: libc::c_short) {
        let ready = Ready { id: self.id, events };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| self.callback.borrow_mut()(&self.io, ready))) {
            // Left in place, it would panic again in every turn.
            handle.remove_handler(self.id);
            handle.report(LoopError::panic("a handler, which has now been removed,", payload));
        } else if handle.core.handlers.borrow().by_id.contains_key(&self.id) {
            self.arm(handle);
        }
    }
}

impl<T: AsFd + 'static, F: FnMut(&T, Ready) + 'static> Watcher for Handler<T, F> {
    fn ready(self: Rc<Self>, events: io::Result<libc::c_short>, _last: bool) {
        self.poll.set(None);
        let Some(handle) = self.core.upgrade().map(|core| Handle { core }) else { return };
        // Weak, so that a handler which is removed meanwhile is dropped at once and not called.
        let handler = Rc::downgrade(&self);
        let scheduler = handle.clone();
        let call = move || match (handler.upgrade(), events) {
            (Some(handler), Ok(events)) => handler.call(&handle, events),
            (Some(handler), Err(error)) => {
                let what = format!("the handler of descriptor {} was removed", handler.fd);
                handle.remove_handler(handler.id);
                handle.report(LoopError::io(what, error));
            }
            (None, _) => {}
        };
        scheduler.schedule(None, Box::new(call), self.location);
    }
}

impl Handle {
    /// Calls `f` in every turn in which `io` is ready for `interest`, until the handler is removed.
    ///
    /// The loop owns `io` meanwhile; pass an `Rc` to share it. Make it non-blocking, since another reader may get
    /// there first. Errors and hang-ups are always reported. A handler that panics is reported and removed.
    ///
    /// # Errors
    ///
    /// If the loop is closed.
    #[track_caller]
    pub fn add_handler<T: AsFd + 'static>(
        &self,
        io: T,
        interest: Interest,
        f: impl FnMut(&T, Ready) + 'static,
    ) -> io::Result<HandlerId> {
        if self.is_closed() {
            return Err(Closed(()).into());
        }
        let fd = io.as_fd().as_raw_fd();
        let mut handlers = self.core.handlers.borrow_mut();
        handlers.last_serial += 1;
        let id = HandlerId { loop_id: self.core.id, serial: handlers.last_serial };
        let (core, location) = (Rc::downgrade(&self.core), std::panic::Location::caller());
        let handler =
            Rc::new(Handler { io, fd, callback: RefCell::new(f), interest, id, poll: Cell::new(None), core, location });
        handlers.by_id.insert(id, handler.clone());
        handler.arm(self);
        Ok(id)
    }

    /// Removes a handler and drops what it owns. Returns false if there is no such handler.
    ///
    /// The handler is never called again. It may remove itself, and is then dropped when it returns.
    pub fn remove_handler(&self, id: HandlerId) -> bool {
        let Some(handler) = self.core.handlers.borrow_mut().by_id.remove(&id) else { return false };
        if let Some(poll) = handler.take_poll() {
            self.ring().finish(poll);
        }
        true
    }

    pub(super) fn remove_all_handlers(&self) {
        let ids: Vec<_> = self.core.handlers.borrow().by_id.keys().copied().collect();
        for id in ids {
            Reporter::contain("a handler's destructor", || _ = self.remove_handler(id));
        }
    }
}
