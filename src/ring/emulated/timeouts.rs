//! The deadlines of `Timeout` entries, and of calls that are to be interrupted. One timerfd stands for the earliest, so
//! that epoll alone says when to look.

use super::poller::timespec;
use crate::sys::{check, impl_as_fd};
use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

pub(super) struct Timeouts {
    timer: OwnedFd,
    /// With their requests' keys.
    deadlines: BTreeSet<(Instant, usize)>,
}

impl_as_fd!(Timeouts, timer);

impl Timeouts {
    pub(super) fn new() -> io::Result<Timeouts> {
        // SAFETY: the call takes no pointers, and the descriptor it returns is new.
        let timer =
            unsafe { OwnedFd::from_raw_fd(check(libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC))?) };
        Ok(Timeouts { timer, deadlines: BTreeSet::new() })
    }

    pub(super) fn add(&mut self, deadline: Instant, key: usize) {
        self.deadlines.insert((deadline, key));
        self.set_timer();
    }

    pub(super) fn remove(&mut self, deadline: Instant, key: usize) {
        self.deadlines.remove(&(deadline, key));
        self.set_timer();
    }

    /// Removes those whose time has come, and returns their keys.
    pub(super) fn take_due(&mut self) -> Vec<usize> {
        let later = self.deadlines.split_off(&(Instant::now(), usize::MAX));
        let due = std::mem::replace(&mut self.deadlines, later);
        self.set_timer();
        due.into_iter().map(|(_, key)| key).collect()
    }

    fn set_timer(&self) {
        // A time of zero stops the timer.
        let left = |&(deadline, _): &(Instant, _)| (deadline - Instant::now()).max(Duration::from_nanos(1));
        let it_value = timespec(self.deadlines.first().map_or(Duration::ZERO, left));
        let setting = libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value };
        // SAFETY: the pointer is to a valid setting, and the old one is not asked for.
        unsafe { libc::timerfd_settime(self.timer.as_raw_fd(), 0, &setting, ptr::null_mut()) };
    }
}
