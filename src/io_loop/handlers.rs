//! Level-triggered readiness callbacks on foreign descriptors: `add_handler` and `remove_handler`.
//!
//! Each handler has one poll in the ring or one callback in the run queue, never both. The poll is armed again after
//! every call, which is what makes it level-triggered.

use super::core::Handle;
use super::remote::Closed;
use super::report::{LoopError, Reporter};
use super::sched::debug::SpawnedAt;
use super::watch::{Watch, WatchOwner};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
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
///
/// ```
/// use ringloop::{Handle, Interest, IoLoop};
///
/// let (io_loop, (reader, mut writer)) = (IoLoop::new()?, std::io::pipe()?);
/// std::io::Write::write_all(&mut writer, b"x")?;
/// io_loop.handle().add_handler(reader, Interest::READABLE, |_, ready| {
///     assert!(ready.is_readable() && !ready.is_hangup());
///     Handle::current().stop();
/// })?;
/// io_loop.run_forever();
/// # Ok::<(), std::io::Error>(())
/// ```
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

    /// Whether the other end has closed. A half-close counts, but some kernels tell it only to a handler that reads.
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
    by_id: RefCell<BTreeMap<HandlerId, Rc<dyn WatchOwner>>>,
    last_serial: Cell<u64>,
}

struct Handler<T, F> {
    handle: Handle,
    watch: Watch,
    io: T,
    /// The number of `io`, read once, because `as_fd` is user code.
    fd: RawFd,
    callback: RefCell<F>,
    id: HandlerId,
    location: SpawnedAt,
}

impl<T: 'static, F: FnMut(&T, Ready) + 'static> WatchOwner for Handler<T, F> {
    fn handle(&self) -> &Handle {
        &self.handle
    }

    fn raw_fd(&self) -> RawFd {
        self.fd
    }

    fn watch(&self, _: libc::c_short) -> &Watch {
        &self.watch
    }

    fn on_ready(self: Rc<Self>, _: libc::c_short) {
        // Held weakly, so that a handler which is removed while its call is queued is dropped at once and not called.
        let handler = Rc::downgrade(&self);
        let call = move || handler.upgrade().iter().for_each(Handler::call);
        self.handle.core.schedule(None, Box::new(call), self.location);
    }
}

impl<T: 'static, F: FnMut(&T, Ready) + 'static> Handler<T, F> {
    fn call(self: &Rc<Self>) {
        let Some(events) = self.watch.take_answer() else { return };
        let call = |events| self.callback.borrow_mut()(&self.io, Ready { id: self.id, events });
        let failure = match events.map(|events| catch_unwind(AssertUnwindSafe(|| call(events)))) {
            Ok(Ok(())) if self.handle.local(Handlers::default).by_id.borrow().contains_key(&self.id) => {
                return self.watch.wait(self);
            }
            Ok(Ok(())) => return,
            // Left in place, it would panic again in every turn.
            Ok(Err(payload)) => LoopError::panic("a handler, which has now been removed,", payload),
            Err(error) => LoopError::io(format!("the handler of descriptor {} was removed", self.fd), error),
        };
        remove(&self.handle, self.id);
        self.handle.report(failure);
    }
}

#[track_caller]
pub(super) fn add<T: AsFd + 'static, F: FnMut(&T, Ready) + 'static>(
    handle: &Handle,
    io: T,
    interest: Interest,
    f: F,
) -> io::Result<HandlerId> {
    if handle.is_closed() {
        return Err(Closed(()).into());
    }
    let (fd, handlers) = (io.as_fd().as_raw_fd(), handle.local(Handlers::default));
    handlers.last_serial.update(|serial| serial + 1);
    let id = HandlerId { loop_id: handle.core.id(), serial: handlers.last_serial.get() };
    let (watch, callback, location) = (Watch::new(interest.0), RefCell::new(f), std::panic::Location::caller());
    let handler = Rc::new(Handler { handle: handle.clone(), watch, io, fd, callback, id, location });
    handler.watch.wait(&handler);
    handlers.by_id.borrow_mut().insert(id, handler);
    Ok(id)
}

pub(super) fn remove(handle: &Handle, id: HandlerId) -> bool {
    let handler = handle.local(Handlers::default).by_id.borrow_mut().remove(&id);
    handler.inspect(|handler| handler.watch(0).finish(handle)).is_some()
}

pub(super) fn remove_all(handle: &Handle) {
    let ids: Vec<_> = handle.local(Handlers::default).by_id.borrow().keys().copied().collect();
    for id in ids {
        Reporter::contain("a handler's destructor", || _ = remove(handle, id));
    }
}
