//! What all of one run shares: the time, what has happened so far, and whether it has failed.

use crate::io_loop::WakerSlot;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

/// A history keeps this many of the latest events.
const MOST_EVENTS: usize = 100_000;

pub(super) struct Timeline {
    pub(super) seed: u64,
    pub(super) start: Instant,
    /// The time since the start, unless that is the real time.
    virtual_now: Cell<Option<Duration>>,
    history: Option<RefCell<VecDeque<String>>>,
    failure: OnceCell<String>,
    /// Is woken by the failure.
    pub(super) waker: WakerSlot,
    /// The test has broken a host or a link, so connections are expected to fail.
    pub(super) is_disturbed: Cell<bool>,
    /// How many file operations have been carried out since this was last taken.
    pub(super) file_operations: Cell<u64>,
    /// The host that last opened a file under each number.
    pub(super) openers: RefCell<BTreeMap<RawFd, IpAddr>>,
}

impl Timeline {
    pub(super) fn new(seed: u64, is_virtual: bool, keeps_history: bool) -> Timeline {
        Timeline {
            seed,
            start: Instant::now(),
            virtual_now: is_virtual.then_some(Duration::ZERO).into(),
            history: keeps_history.then(RefCell::default),
            failure: OnceCell::new(),
            waker: WakerSlot::default(),
            is_disturbed: false.into(),
            file_operations: 0.into(),
            openers: RefCell::default(),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.virtual_now.get().unwrap_or_else(|| self.start.elapsed())
    }

    pub(super) fn is_virtual(&self) -> bool {
        self.virtual_now.get().is_some()
    }

    pub(super) fn jump_to(&self, time: Duration) {
        self.virtual_now.update(|now| now.map(|now| now.max(time)));
    }

    pub(super) fn keeps_history(&self) -> bool {
        self.history.is_some()
    }

    /// Adds an event to the history. It must say nothing that differs between two runs of one seed.
    pub(super) fn note(&self, host: IpAddr, event: fmt::Arguments<'_>) {
        // What follows a failure is only the cleaning up.
        let Some(history) = self.history.as_ref().filter(|_| self.failure().is_none()) else { return };
        let (now, mut history) = (self.now(), history.borrow_mut());
        if history.len() == MOST_EVENTS {
            history.pop_front();
        }
        history.push_back(format!("{:>4}.{:09} {host:<12} {event}\n", now.as_secs(), now.subsec_nanos()));
    }

    pub(super) fn history(&self) -> Option<String> {
        self.history.as_ref().map(|history| history.borrow().iter().map(String::as_str).collect())
    }

    /// Ends the run. Only the first failure counts, since later ones mostly follow from it.
    pub(super) fn fail(&self, why: String) {
        self.failure.get_or_init(|| why);
        self.waker.wake();
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}

/// A place in an [`Agenda`]: the time, and a number that keeps those of one time in order.
pub(super) type Appointment = (Duration, u64);

/// Things that are to happen, each at its time.
pub(super) struct Agenda<T> {
    items: BTreeMap<Appointment, T>,
    last_number: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Agenda<T> {
        Agenda { items: BTreeMap::new(), last_number: 0 }
    }
}

impl<T> Agenda<T> {
    pub(super) fn add(&mut self, time: Duration, item: T) -> Appointment {
        self.last_number += 1;
        self.items.insert((time, self.last_number), item);
        (time, self.last_number)
    }

    pub(super) fn remove(&mut self, appointment: Appointment) {
        self.items.remove(&appointment);
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        self.items.first_key_value().map(|(&(time, _), _)| time)
    }

    pub(super) fn pop_due(&mut self, now: Duration) -> Option<T> {
        self.items.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
