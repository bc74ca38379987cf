//! The one way to wait until a direct call on a descriptor can get through, and to try it again.
//!
//! A descriptor can stay ready for a reason that the call cannot use, such as an unread error queue. So after a wake
//! in vain the watch waits for a new event, and no longer for readiness, until a call gets through.

use super::core::Handle;
use crate::ring::{FdPoll, OpId, OpKind, PollOwner, Trigger};
use libc::c_short;
use std::cell::Cell;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::Poll;

/// Whatever has a [`Watch`] or two, which it tells apart by their interest. A poll keeps it alive.
pub(crate) trait WatchOwner: 'static {
    /// Only asked for once the owner has a loop.
    fn handle(&self) -> &Handle;

    /// The owner keeps it open, or calls [`Watch::finish`] before it closes.
    fn raw_fd(&self) -> RawFd;

    fn watch(&self, interest: c_short) -> &Watch;

    /// The watch has an answer, so it is time to try again. The loop's close gives every watch one.
    fn on_ready(self: Rc<Self>, interest: c_short);
}

impl<T: WatchOwner> PollOwner for T {
    fn ready(self: Rc<Self>, interest: c_short, events: io::Result<c_short>, last: bool) {
        let watch = self.watch(interest);
        if last {
            watch.poll.set(None);
        }
        watch.answer.update(|earlier| match events {
            Ok(events) => earlier | if earlier < 0 { 0 } else { events.cast_unsigned().into() },
            Err(error) => -error.raw_os_error().unwrap_or(libc::EIO),
        });
        self.on_ready(interest);
    }
}

/// What became of the last answer.
#[derive(Clone, Copy, PartialEq)]
enum LastWake {
    Used,
    /// No call has been made since.
    Untried,
    InVain,
}

/// At most one poll in the ring, and its answer.
pub(crate) struct Watch {
    poll: Cell<Option<OpId>>,
    trigger: Cell<Trigger>,
    last_wake: Cell<LastWake>,
    interest: c_short,
    /// The events that nobody has taken yet, or a negated error number. Zero is no answer.
    answer: Cell<i32>,
}

impl Watch {
    /// `interest` is in the bits of `poll(2)`. Errors and hang-ups always count.
    pub(crate) fn new(interest: c_short) -> Watch {
        let (trigger, last_wake) = (Trigger::Level.into(), LastWake::Used.into());
        Watch { poll: None.into(), trigger, last_wake, interest, answer: 0.into() }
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
        let kind = if self.interest == libc::POLLOUT { OpKind::Send } else { OpKind::Recv };
        if is_woken || (!self.is_armed() && owner.handle().ring().allows_direct(kind)) {
            let result = call();
            if self.note(owner.handle(), &result) {
                return Poll::Ready(result);
            }
        }
        self.wait(owner);
        Poll::Pending
    }

    /// Takes note of how a call went, and returns whether it got through.
    #[inline]
    pub(crate) fn note<T>(&self, handle: &Handle, result: &io::Result<T>) -> bool {
        let kind = result.as_ref().err().map(io::Error::kind);
        if self.last_wake.get() != LastWake::Used {
            if kind == Some(io::ErrorKind::WouldBlock) {
                self.last_wake.set(LastWake::InVain);
            } else if self.trigger.get() == Trigger::Edge {
                self.finish(handle);
            } else {
                self.last_wake.set(LastWake::Used);
            }
        }
        !matches!(kind, Some(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted))
    }

    /// Starts to wait, unless that is under way or the loop has closed.
    #[inline]
    pub(crate) fn wait(&self, owner: &Rc<impl WatchOwner>) {
        let (handle, is_in_vain) = (owner.handle(), self.last_wake.get() == LastWake::InVain);
        let trigger = if is_in_vain { Trigger::Edge } else { Trigger::Level };
        if (self.is_armed() && (self.trigger.get() == trigger || !is_in_vain)) || handle.ring().is_closed() {
            return;
        }
        self.poll.take().inspect(|&poll| handle.ring().finish(poll));
        let poll = FdPoll { owner: owner.clone(), fd: owner.raw_fd(), events: self.interest, trigger };
        self.poll.set(Some(handle.ring().poll(poll)));
        self.trigger.set(trigger);
    }

    /// Whether it has a poll in the ring.
    #[inline]
    pub(crate) fn is_armed(&self) -> bool {
        self.poll.get().is_some()
    }

    /// Whether it has neither a poll nor an answer, so that a call would be a guess.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_armed() && self.answer.get() == 0
    }

    /// Whether an [`attempt`](Self::attempt) would only wait.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_armed() && self.answer.get() == 0
    }

    /// The events that have come since the last call, or why the poll failed.
    #[inline]
    pub(crate) fn take_answer(&self) -> Option<io::Result<c_short>> {
        let answer = Some(self.answer.take()).filter(|&answer| answer != 0)?;
        self.last_wake.set(LastWake::Untried);
        Some(if answer > 0 { Ok(answer as c_short) } else { Err(io::Error::from_raw_os_error(-answer)) })
    }

    /// Ends the poll, and forgets what it has said. The kernel lets go of the descriptor by the end of the turn.
    #[inline]
    pub(crate) fn stop(&self, handle: &Handle) {
        self.reset().inspect(|&poll| handle.abandon(poll));
    }

    /// As [`stop`](Self::stop), but the kernel has let go by the time it returns.
    pub(crate) fn finish(&self, handle: &Handle) {
        self.reset().inspect(|&poll| handle.ring().finish(poll));
    }

    #[inline]
    fn reset(&self) -> Option<OpId> {
        self.answer.set(0);
        self.last_wake.set(LastWake::Used);
        self.poll.take()
    }
}
