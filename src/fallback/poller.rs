//! Waiting for descriptors and deadlines, in one epoll.
//!
//! Nothing tells the poller of a close, so no registration may be live once a descriptor's last waiter has gone. Epoll
//! takes one registration for each descriptor, whose mode is the strongest that any of its waiters needs.

use super::calls::{result_of, syscall};
use crate::sys::{check, impl_as_fd};
use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

const EVENTS_PER_WAIT: usize = 256;
/// Reported whether or not they were asked for.
const ALWAYS: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EpollMode {
    /// One event, after which the registration is inert, and costs no call to remove.
    #[default]
    Once,
    /// An event at every wait for as long as the descriptor is ready.
    Level,
    /// An event whenever something new happens.
    Edge,
}

#[derive(Clone, Copy)]
pub(super) struct EpollWaiter {
    pub(super) key: usize,
    pub(super) events: u32,
    pub(super) mode: EpollMode,
}

impl EpollWaiter {
    /// Those of `events` that concern it.
    #[inline]
    pub(super) fn hears(&self, events: u32) -> u32 {
        events & (self.events | ALWAYS)
    }
}

#[derive(Default)]
struct Registration {
    /// Oldest first.
    waiters: Vec<EpollWaiter>,
    /// What epoll will report.
    armed: Option<(u32, EpollMode)>,
    /// Epoll has a registration, perhaps inert, unless the descriptor has been closed since.
    is_known: bool,
}

pub(super) struct Poller {
    epoll: OwnedFd,
    /// By their numbers.
    descriptors: Vec<Registration>,
    events: Vec<libc::epoll_event>,
    /// `epoll_pwait2` has not been refused. Without it, waits are rounded up to a millisecond.
    has_fine_timeouts: bool,
}

impl Poller {
    pub(super) fn new() -> io::Result<Poller> {
        // SAFETY: the call takes no pointers, and the descriptor it returns is new.
        let epoll = unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
        let events = vec![libc::epoll_event { events: 0, u64: 0 }; EVENTS_PER_WAIT];
        Ok(Poller { epoll, descriptors: Vec::new(), events, has_fine_timeouts: true })
    }

    /// Reports each signal of an eventfd or timerfd that lives as long as the poller, and is never read.
    pub(super) fn listen_to(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        match self.control(libc::EPOLL_CTL_ADD, fd.as_raw_fd(), (libc::EPOLLIN | libc::EPOLLET) as u32) {
            0 => Ok(()),
            result => Err(io::Error::from_raw_os_error(-result)),
        }
    }

    /// Adds a waiter, who is told even if `fd` is ready already. Fails with a negated `errno`, which is EPERM for a
    /// descriptor that cannot be polled.
    pub(super) fn add(&mut self, fd: RawFd, waiter: EpollWaiter) -> Result<(), i32> {
        let index = usize::try_from(fd).map_err(|_| -libc::EBADF)?;
        let (armed, is_known) =
            self.descriptors.get(index).map_or((None, false), |known| (known.armed, known.is_known));
        let (events, mode) = armed.unwrap_or_default();
        let wanted = (events | waiter.events, mode.max(waiter.mode));
        if armed != Some(wanted) || wanted.1 == EpollMode::Edge {
            self.arm(fd, wanted, is_known)?;
        }
        self.descriptors[index].waiters.reserve_exact(usize::from(armed.is_none()));
        self.descriptors[index].waiters.push(waiter);
        Ok(())
    }

    pub(super) fn remove(&mut self, fd: RawFd, key: usize) {
        let mut waiters = self.take_waiters(fd);
        waiters.retain(|waiter| waiter.key != key);
        self.put_back(fd, waiters, false);
    }

    /// Lends out the waiters of `fd`, until [`put_back`](Self::put_back).
    #[inline]
    pub(super) fn take_waiters(&mut self, fd: RawFd) -> Vec<EpollWaiter> {
        mem::take(&mut self.descriptors[fd as usize].waiters)
    }

    /// Takes back those who still wait. `look_again` asks for an event if `fd` is still ready, whatever the mode.
    #[inline]
    pub(super) fn put_back(&mut self, fd: RawFd, waiters: Vec<EpollWaiter>, look_again: bool) {
        let wanted = waiters.iter().map(|waiter| (waiter.events, waiter.mode));
        let wanted = wanted.reduce(|all, one| (all.0 | one.0, all.1.max(one.1)));
        let descriptor = &mut self.descriptors[fd as usize];
        descriptor.waiters = waiters;
        match wanted {
            _ if wanted == descriptor.armed && !(look_again && matches!(wanted, Some((_, EpollMode::Edge)))) => {}
            // Changing a registration allocates nothing, so it cannot fail.
            Some(wanted) => _ = self.arm(fd, wanted, true),
            None => {
                (descriptor.armed, descriptor.is_known) = (None, false);
                self.control(libc::EPOLL_CTL_DEL, fd, 0);
            }
        }
    }

    fn arm(&mut self, fd: RawFd, (events, mode): (u32, EpollMode), is_known: bool) -> Result<(), i32> {
        let flag = match mode {
            EpollMode::Once => libc::EPOLLONESHOT,
            EpollMode::Level => 0,
            EpollMode::Edge => libc::EPOLLET,
        };
        let control = |operation| self.control(operation, fd, events | flag as u32);
        let result = match -control(if is_known { libc::EPOLL_CTL_MOD } else { libc::EPOLL_CTL_ADD }) {
            libc::ENOENT => control(libc::EPOLL_CTL_ADD),
            libc::EEXIST => control(libc::EPOLL_CTL_MOD),
            errno => -errno,
        };
        if result < 0 {
            return Err(result);
        }
        self.descriptors.resize_with(self.descriptors.len().max(fd as usize + 1), Registration::default);
        let descriptor = &mut self.descriptors[fd as usize];
        (descriptor.armed, descriptor.is_known) = (Some((events, mode)), true);
        Ok(())
    }

    fn control(&self, operation: libc::c_int, fd: RawFd, events: u32) -> i32 {
        let mut event = libc::epoll_event { events, u64: fd as u64 };
        // SAFETY: the pointer is to one event.
        result_of(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), operation, fd, &mut event) }.into())
    }

    /// Waits for at most `timeout`, and adds the descriptors that are ready, with their events, to `ready`.
    #[inline]
    pub(super) fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<(RawFd, u32)>) -> io::Result<()> {
        let (epoll, events) = (self.epoll.as_raw_fd(), self.events.as_mut_ptr());
        // SAFETY: `events` has room for that many, and the time outlives the call.
        let result = unsafe {
            match timeout {
                Some(time) if self.has_fine_timeouts && !time.is_zero() => {
                    let time = timespec(time);
                    let (events, time) = (events.expose_provenance(), ptr::from_ref(&time).expose_provenance());
                    let result = syscall!(SYS_epoll_pwait2, epoll, events, EVENTS_PER_WAIT, time, 0, 0);
                    if matches!(-result, libc::ENOSYS | libc::EPERM) {
                        self.has_fine_timeouts = false;
                        return self.wait(timeout, ready);
                    }
                    result
                }
                _ => {
                    let millis = timeout.map_or(-1, |time| time.as_nanos().div_ceil(1_000_000).min(1 << 30) as i32);
                    result_of(libc::epoll_wait(epoll, events, EVENTS_PER_WAIT as i32, millis).into())
                }
            }
        };
        let count = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
        for event in &self.events[..count] {
            if let Some(descriptor) = self.descriptors.get_mut(event.u64 as usize) {
                descriptor.armed.take_if(|armed| armed.1 == EpollMode::Once);
            }
            ready.push((event.u64 as RawFd, event.events));
        }
        Ok(())
    }
}

impl_as_fd!(Poller, epoll);

fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs().min(u32::MAX.into()) as _, tv_nsec: time.subsec_nanos().into() }
}

/// The deadlines of `Timeout` entries, and of calls that are to be interrupted. One timerfd stands for the earliest, so
/// that epoll alone says when to look.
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
        let due = mem::replace(&mut self.deadlines, later);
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
