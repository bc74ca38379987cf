//! Waiting until a direct call on a descriptor can get through, and trying it again.
//!
//! A descriptor can stay ready for a reason that the call cannot use, such as an unread error queue. So after a wake
//! in vain the watch waits for a new event, and no longer for readiness, until a call gets through.

use super::handle::Handle;
use crate::ring::{self, OpId, OpKind, Trigger, Watcher};
use libc::c_short;
use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::task::Poll;

/// Whatever has a [`Watch`]. The poll keeps it, and so its descriptor, alive. It passes each answer to
/// [`Watch::record`].
pub(crate) trait WatchOwner: Watcher + AsFd + 'static {
    /// Only asked for once the owner has a loop.
    fn handle(&self) -> &Handle;
}

/// At most one poll in the ring, and its answer.
pub(crate) struct Watch {
    poll: Cell<Option<OpId>>,
    trigger: Cell<Trigger>,
    interest: c_short,
    /// The events that nobody has taken yet, or a negated error number. Zero is no answer.
    answer: Cell<i32>,
}

impl Watch {
    /// `interest` is in the bits of `poll(2)`. Errors and hang-ups always count.
    pub(crate) fn new(interest: c_short) -> Watch {
        Watch { poll: None.into(), trigger: Trigger::Level.into(), interest, answer: 0.into() }
    }

    /// Makes `call`, which must not block, unless the watch is still waiting. `Pending` means that it is now, and that
    /// the owner will hear when to try again.
    #[inline]
    pub(crate) fn attempt<T>(
        &self,
        owner: &Rc<impl WatchOwner>,
        call: impl FnOnce() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let is_woken = self.take_answer().transpose()?.is_some();
        // A simulated latency can be waited out only in the ring.
        let kind = if self.interest == libc::POLLOUT { OpKind::Send } else { OpKind::Recv };
        if !is_woken && (self.poll.get().is_some() || owner.handle().ring().is_slowed(kind)) {
            self.wait(owner);
            return Poll::Pending;
        }
        match call() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && is_woken => self.arm(owner, Trigger::Edge),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                self.arm(owner, Trigger::Level);
            }
            result => {
                self.stop(owner.handle());
                return Poll::Ready(result);
            }
        }
        Poll::Pending
    }

    /// Starts to wait without a try, for an owner that knows that one would fail.
    #[inline]
    pub(crate) fn wait(&self, owner: &Rc<impl WatchOwner>) {
        if self.poll.get().is_none() {
            self.arm(owner, Trigger::Level);
        }
    }

    /// Whether an [`attempt`](Self::attempt) would only wait.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.poll.get().is_some() && self.answer.get() == 0
    }

    fn arm(&self, owner: &Rc<impl WatchOwner>, trigger: Trigger) {
        let ring = owner.handle().ring();
        if (self.poll.get().is_some() && self.trigger.get() == trigger) || ring.is_closed() {
            return;
        }
        self.stop(owner.handle());
        let (fd, owner) = (owner.as_fd().as_raw_fd(), owner.clone());
        self.poll.set(Some(ring.watch(ring::Watch { owner, fd, events: self.interest, trigger })));
        self.trigger.set(trigger);
    }

    /// Keeps what [`Watcher::ready`] was given.
    pub(crate) fn record(&self, events: io::Result<c_short>, last: bool) {
        if last {
            self.poll.set(None);
        }
        self.answer.update(|earlier| match events {
            Ok(events) => earlier | if earlier < 0 { 0 } else { events.cast_unsigned().into() },
            Err(error) => -error.raw_os_error().unwrap_or(libc::EIO),
        });
    }

    /// The events that have come since the last call, or why the poll failed.
    #[inline]
    pub(crate) fn take_answer(&self) -> Option<io::Result<c_short>> {
        match self.answer.take() {
            0 => None,
            events @ 1.. => Some(Ok(events as c_short)),
            error => Some(Err(io::Error::from_raw_os_error(-error))),
        }
    }

    /// Ends the poll, and forgets its answer.
    #[inline]
    pub(crate) fn stop(&self, handle: &Handle) {
        self.answer.set(0);
        if let Some(poll) = self.poll.take() {
            handle.abandon(poll);
        }
    }
}
