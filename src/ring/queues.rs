//! The submission and completion queues, and the one place that calls `io_uring_enter`.
//!
//! Nothing above this file knows whether the kernel or the fallback is on their other side.

use super::counters::RingCounters;
use super::entry::Cqe;
use super::hook::{Hook, HookSlot};
use io_uring::types::{BufRingEntry, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, Submitter, squeue};
use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// A batch is whole with this many completions besides those of the entries that go with the enter. More would
/// outrun the receive buffers that the pool offers at first.
pub(crate) const BATCH: u32 = 32;
/// Longer waits are cut to this, because the kernel's seconds are signed.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

/// How long an enter may sleep.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    No,
    AtMost(Duration),
    Forever,
    /// As `AtMost`, and within the ring's batch window it waits for many completions rather than one.
    Batch(Duration),
}

/// What takes the entries where the kernel will not. It has room for any number, and needs an enter to find anything.
/// [`Queues`] describes the methods.
///
/// # Safety
///
/// It must treat each entry as the kernel would, and use nothing that one names after its final completion.
pub(crate) unsafe trait FallbackQueues: Any {
    fn descriptor(&self) -> RawFd;

    /// # Safety
    ///
    /// As for [`Queues::register_buffers`].
    unsafe fn register_buffers(&mut self, entries: NonNull<BufRingEntry>, count: u16, group: u16);

    /// # Safety
    ///
    /// As for [`Queues::push`].
    unsafe fn push(&mut self, entry: squeue::Entry);

    fn has_entries(&self) -> bool;
    fn has_completions(&self) -> bool;
    fn pop(&mut self) -> Option<Cqe>;

    /// Returns how many entries it took.
    fn enter(&mut self, wait: Wait) -> io::Result<usize>;
}

#[allow(clippy::large_enum_variant, reason = "there is one for each loop, and the kernel is the usual one")]
pub(super) enum Behind {
    Kernel(Kernel),
    Fallback(Box<dyn FallbackQueues>),
}

pub(super) struct Queues {
    pub(super) behind: Behind,
    pub(super) counters: Arc<RingCounters>,
    pub(super) hook: HookSlot,
}

impl Queues {
    pub(super) fn new(behind: Behind) -> Queues {
        Queues { behind, counters: Arc::default(), hook: HookSlot::default() }
    }

    /// Becomes readable when there is something to reap, or for an enter to find.
    pub(super) fn descriptor(&self) -> RawFd {
        match &self.behind {
            Behind::Kernel(kernel) => kernel.uring.as_raw_fd(),
            Behind::Fallback(fallback) => fallback.descriptor(),
        }
    }

    /// For registering memory, which only the kernel has a use for.
    pub(super) fn kernel(&self) -> Option<Submitter<'_>> {
        let Behind::Kernel(kernel) = &self.behind else { return None };
        Some(kernel.uring.submitter())
    }

    /// Lets receives on `group` take their buffers from `entries`.
    ///
    /// # Safety
    ///
    /// `entries` must be a page-aligned ring of `count` entries, a power of two, that only this thread writes to, and
    /// that stays mapped while a receive on `group` is in flight.
    pub(super) unsafe fn register_buffers(
        &mut self,
        entries: NonNull<BufRingEntry>,
        count: u16,
        group: u16,
    ) -> io::Result<()> {
        match &mut self.behind {
            // SAFETY: the caller's promise.
            Behind::Kernel(kernel) => unsafe {
                kernel.uring.submitter().register_buf_ring_with_flags(entries.as_ptr() as u64, count, group, 0)?
            },
            // SAFETY: the caller's promise.
            Behind::Fallback(fallback) => unsafe { fallback.register_buffers(entries, count, group) },
        }
        Ok(())
    }

    /// Queues `entry`, and returns false if it had to go to the backlog.
    ///
    /// # Safety
    ///
    /// The memory and descriptors that the entry names must stay valid until its final completion.
    #[inline]
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry) -> bool {
        match &mut self.behind {
            Behind::Kernel(Kernel { uring, backlog, .. }) => {
                // SAFETY: the caller's promise.
                if !backlog.is_empty() || unsafe { uring.submission().push(&entry) }.is_err() {
                    backlog.push_back(entry);
                    return false;
                }
            }
            // SAFETY: the caller's promise.
            Behind::Fallback(fallback) => unsafe { fallback.push(entry) },
        }
        true
    }

    pub(super) fn has_room_for(&mut self, count: usize) -> bool {
        let Behind::Kernel(kernel) = &mut self.behind else { return true };
        let queue = kernel.uring.submission();
        kernel.backlog.is_empty() && queue.capacity() - queue.len() >= count
    }

    /// Whether there are entries to submit, or may be completions that only an enter will post.
    #[inline]
    pub(super) fn needs_enter(&mut self) -> bool {
        let Behind::Kernel(kernel) = &mut self.behind else { return true };
        let queue = kernel.uring.submission();
        !queue.is_empty() || queue.taskrun() || queue.cq_overflow() || !kernel.backlog.is_empty()
    }

    /// Whether an enter has work to do, even if nothing has happened outside.
    pub(super) fn has_entries(&mut self) -> bool {
        match &mut self.behind {
            Behind::Kernel(kernel) => !kernel.uring.submission().is_empty() || !kernel.backlog.is_empty(),
            Behind::Fallback(fallback) => fallback.has_entries(),
        }
    }

    #[inline]
    pub(super) fn has_completions(&mut self) -> bool {
        match &mut self.behind {
            Behind::Kernel(kernel) => !kernel.uring.completion().is_empty(),
            Behind::Fallback(fallback) => fallback.has_completions(),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Cqe> {
        // Unwrapped in each branch, the completion stays in registers.
        let (user_data, result, flags) = match &mut self.behind {
            Behind::Kernel(kernel) => {
                kernel.uring.completion().next().map(|cqe| (cqe.user_data(), cqe.result(), cqe.flags()))?
            }
            Behind::Fallback(fallback) => fallback.pop().map(|cqe| (cqe.user_data, cqe.result, cqe.flags))?,
        };
        Some(Cqe { user_data, result, flags })
    }

    /// Submits what it can and waits. Passing errors count as success: the caller looks at the queue and the clock.
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<()> {
        while let Behind::Kernel(kernel) = &mut self.behind
            && kernel.has_backlog()
        {
            if self.enter_once(Wait::No)? == 0 {
                return Ok(());
            }
        }
        self.enter_once(wait).map(drop)
    }

    /// Returns how many entries were taken.
    #[inline]
    fn enter_once(&mut self, wait: Wait) -> io::Result<usize> {
        self.counters.enters.add(1);
        let result = match (self.hook.get().and_then(Hook::enter_error), &mut self.behind) {
            (Some(errno), _) => Err(io::Error::from_raw_os_error(errno)),
            (None, Behind::Kernel(kernel)) => kernel.enter(wait),
            (None, Behind::Fallback(fallback)) => fallback.enter(wait),
        };
        result.or_else(|error| self.ride_out(error, wait))
    }

    /// Gives zero for an error that will pass.
    fn ride_out(&mut self, error: io::Error, wait: Wait) -> io::Result<usize> {
        match error.raw_os_error() {
            Some(libc::ETIME | libc::EINTR) => Ok(0),
            Some(libc::EAGAIN | libc::EBUSY | libc::ENOMEM) => {
                // The kernel is short of memory. With nothing to reap, an immediate retry would only spin.
                if !matches!(wait, Wait::No) && !self.has_completions() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Ok(0)
            }
            _ => Err(error),
        }
    }
}

/// A real io_uring.
pub(super) struct Kernel {
    uring: IoUring,
    /// Entries that found the submission queue full, oldest first.
    backlog: VecDeque<squeue::Entry>,
    wait_flags: EnterFlags,
    /// Zero if the kernel has no minimum wait, as before Linux 6.12.
    batch_window: Duration,
}

impl Kernel {
    pub(super) fn new(uring: IoUring, batch_window: Duration) -> Kernel {
        // Without the flag, an idle loop shows as iowait in system monitors.
        let wait_flags =
            if uring.params().is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let batch_window = if uring.params().is_feature_min_timeout() { batch_window } else { Duration::ZERO };
        Kernel { uring, backlog: VecDeque::new(), wait_flags, batch_window }
    }

    /// Moves what it can from the backlog to the submission queue, and returns whether any is left.
    #[inline]
    fn has_backlog(&mut self) -> bool {
        if !self.backlog.is_empty() {
            self.move_backlog();
        }
        !self.backlog.is_empty()
    }

    #[cold]
    fn move_backlog(&mut self) {
        let mut queue = self.uring.submission();
        // SAFETY: the promise made to `push` still holds, as the entry has not completed.
        while self.backlog.front().is_some_and(|entry| unsafe { queue.push(entry) }.is_ok()) {
            self.backlog.pop_front();
        }
    }

    /// Returns how many entries the kernel took.
    #[inline]
    fn enter(&mut self, wait: Wait) -> io::Result<usize> {
        let queued = self.uring.submission().len() as u32;
        // Under DEFER_TASKRUN nothing completes without GETEVENTS.
        let flags = self.wait_flags | EnterFlags::GETEVENTS;
        let submitter = self.uring.submitter();
        // SAFETY: the argument matches the flags and outlives the call.
        unsafe {
            match wait {
                Wait::No => submitter.enter::<libc::sigset_t>(queued, 0, flags.bits(), None),
                Wait::Forever => submitter.enter::<libc::sigset_t>(queued, 1, flags.bits(), None),
                Wait::AtMost(time) | Wait::Batch(time) => {
                    // After the window, the kernel settles for one completion, but only if there is also a timeout.
                    let window =
                        if matches!(wait, Wait::Batch(_)) { self.batch_window.min(time) } else { Duration::ZERO };
                    let window_us = u32::try_from(window.as_micros()).unwrap_or(u32::MAX);
                    let wanted = if window_us == 0 { 1 } else { queued + BATCH };
                    let time = Timespec::from(time.min(LONGEST_WAIT));
                    let args = SubmitArgs::new().min_wait_usec(window_us).timespec(&time);
                    submitter.enter(queued, wanted, (flags | EnterFlags::EXT_ARG).bits(), Some(&args))
                }
            }
        }
    }
}
