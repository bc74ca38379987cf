//! The queues of a real io_uring, and the one place that calls `io_uring_enter`. `Queues` describes the methods.

use super::Wait;
use super::queues::{BATCH, Cqe};
use io_uring::types::{BufRingEntry, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, squeue};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::Duration;

/// Longer waits are cut to this, because the kernel's seconds are signed.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

pub(super) struct Uring {
    uring: IoUring,
    /// Entries that found the submission queue full, oldest first.
    backlog: VecDeque<squeue::Entry>,
    wait_flags: EnterFlags,
    /// Zero if the kernel has no minimum wait, as before Linux 6.12.
    batch_window: Duration,
}

impl Uring {
    pub(super) fn new(uring: IoUring, batch_window: Duration) -> Uring {
        // Without the flag, an idle loop shows as iowait in system monitors.
        let wait_flags =
            if uring.params().is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let batch_window = if uring.params().is_feature_min_timeout() { batch_window } else { Duration::ZERO };
        Uring { uring, backlog: VecDeque::new(), wait_flags, batch_window }
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.uring.as_raw_fd()
    }

    /// # Safety
    ///
    /// As for [`Queues::register_buffers`](super::queues::Queues::register_buffers).
    pub(super) unsafe fn register_buffers(
        &mut self,
        entries: NonNull<BufRingEntry>,
        count: u16,
        group: u16,
    ) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.uring.submitter().register_buf_ring_with_flags(entries.as_ptr() as u64, count, group, 0) }
    }

    /// # Safety
    ///
    /// As for [`Queues::push`](super::queues::Queues::push).
    #[inline]
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry) -> bool {
        // SAFETY: the caller's promise.
        if self.backlog.is_empty() && unsafe { self.uring.submission().push(&entry) }.is_ok() {
            return true;
        }
        self.backlog.push_back(entry);
        false
    }

    pub(super) fn has_room_for(&mut self, count: usize) -> bool {
        let queue = self.uring.submission();
        self.backlog.is_empty() && queue.capacity() - queue.len() >= count
    }

    #[inline]
    pub(super) fn needs_enter(&mut self) -> bool {
        let queue = self.uring.submission();
        !queue.is_empty() || queue.taskrun() || queue.cq_overflow() || !self.backlog.is_empty()
    }

    pub(super) fn has_entries(&mut self) -> bool {
        !self.uring.submission().is_empty() || !self.backlog.is_empty()
    }

    #[inline]
    pub(super) fn has_completions(&mut self) -> bool {
        !self.uring.completion().is_empty()
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Cqe> {
        let cqe = self.uring.completion().next()?;
        Some(Cqe { user_data: cqe.user_data(), result: cqe.result(), flags: cqe.flags() })
    }

    /// Moves what it can from the backlog to the submission queue, and returns whether any is left.
    #[inline]
    pub(super) fn has_backlog(&mut self) -> bool {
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
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<usize> {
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
