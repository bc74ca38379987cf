//! The submission and completion queues, and the one place that calls `io_uring_enter`.

use super::Wait;
use super::hook::Hook;
use io_uring::types::{BufRingEntry, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, squeue};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::Duration;

/// Longer waits are cut to this, because the kernel's seconds are signed.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);
/// A batch is whole with this many completions besides those of the entries that go with the enter. More would
/// outrun the receive buffers that the pool offers at first.
const BATCH: u32 = 32;

/// One completion, copied out of the queue.
#[derive(Clone, Copy)]
pub(super) struct Cqe {
    pub(super) user_data: u64,
    pub(super) result: i32,
    pub(super) flags: u32,
}

pub(super) struct Queues {
    uring: IoUring,
    /// Entries that found the submission queue full, oldest first.
    backlog: VecDeque<squeue::Entry>,
    wait_flags: EnterFlags,
    /// Zero if the kernel has no minimum wait, as before Linux 6.12.
    batch_window: Duration,
    pub(super) enters: u64,
    pub(super) hook: Hook,
}

impl Queues {
    pub(super) fn new(uring: IoUring, batch_window: Duration) -> Queues {
        // Without the flag, an idle loop shows as iowait in system monitors.
        let wait_flags =
            if uring.params().is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let batch_window = if uring.params().is_feature_min_timeout() { batch_window } else { Duration::ZERO };
        Queues { uring, backlog: VecDeque::new(), wait_flags, batch_window, enters: 0, hook: Hook::default() }
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.uring.as_raw_fd()
    }

    /// Registers a ring of `count` provided buffers.
    ///
    /// # Safety
    ///
    /// The entries must be page-aligned and that many, and stay mapped until no receive on `group` is in flight.
    pub(super) unsafe fn register_buffers(
        &mut self,
        entries: NonNull<BufRingEntry>,
        count: u16,
        group: u16,
    ) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.uring.submitter().register_buf_ring_with_flags(entries.as_ptr() as u64, count, group, 0) }
    }

    /// Queues `entry`, and returns false if it had to go to the backlog.
    ///
    /// # Safety
    ///
    /// The memory and descriptors that the entry names must stay valid until its final completion.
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

    /// Whether there are entries to submit, or may be completions that only an enter will post.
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

    /// Submits what it can and waits. Passing errors count as success: the caller looks at the queue and the clock.
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<()> {
        while !self.backlog.is_empty() {
            self.move_backlog();
            if !self.backlog.is_empty() && self.enter_once(Wait::No)? == 0 {
                return Ok(());
            }
        }
        self.enter_once(wait).map(drop)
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
    fn enter_once(&mut self, wait: Wait) -> io::Result<usize> {
        self.enters += 1;
        if let Some(errno) = self.hook.enter_error() {
            return self.ride_out(io::Error::from_raw_os_error(errno), wait);
        }
        let queued = self.uring.submission().len() as u32;
        // Under DEFER_TASKRUN nothing completes without GETEVENTS.
        let flags = self.wait_flags | EnterFlags::GETEVENTS;
        let submitter = self.uring.submitter();
        // SAFETY: the argument matches the flags and outlives the call.
        let result = unsafe {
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
