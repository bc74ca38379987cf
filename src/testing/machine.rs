//! What a host keeps from one run of its program to the next: its address, power, disk, clock and faults.

use super::disk::Disk;
use super::faults::{Faults, Injector};
use super::timeline::Timeline;
use crate::sys::util::Random;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

/// The address of the test itself.
pub(super) const TEST_IP: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const BILLION: u128 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Power {
    Off,
    /// Its program has just started. What others send waits, so that a test need not race with a server's `bind`.
    Booting,
    On,
}

pub(super) struct Machine {
    pub(super) ip: IpAddr,
    pub(super) timeline: Rc<Timeline>,
    pub(super) power: Cell<Power>,
    pub(super) disk: RefCell<Disk>,
    pub(super) injector: RefCell<Injector>,
    /// For `testing::random`.
    pub(super) numbers: Random,
    clock: Cell<HostClock>,
    seeds: Random,
}

/// It showed `reading` at the time `since`, and goes on by `rate` nanoseconds in each second.
#[derive(Clone, Copy)]
struct HostClock {
    since: Duration,
    reading: Duration,
    rate: u128,
}

impl Machine {
    pub(super) fn new(
        ip: IpAddr,
        folder: Option<PathBuf>,
        timeline: Rc<Timeline>,
        seed: u64,
        faults: Faults,
    ) -> Machine {
        let seeds = Random::new(seed);
        Machine {
            ip,
            timeline,
            power: Power::On.into(),
            disk: Disk::new(Random::new(seeds.next()), folder).into(),
            injector: Injector::new(faults, seeds.next()).into(),
            numbers: Random::new(seeds.next()),
            clock: HostClock { since: Duration::ZERO, reading: Duration::ZERO, rate: BILLION }.into(),
            seeds,
        }
    }

    /// A new series of draws. Each part has its own, so that it does not disturb the others.
    pub(super) fn series(&self) -> Random {
        Random::new(self.seeds.next())
    }

    pub(super) fn set_faults(&self, faults: Faults) {
        self.injector.replace(Injector::new(faults, self.seeds.next()));
    }

    pub(super) fn note(&self, event: fmt::Arguments<'_>) {
        self.timeline.note(self.ip, event);
    }

    /// Ends the run, for something that happened here.
    pub(super) fn fail(&self, why: fmt::Arguments<'_>) {
        self.timeline.fail(if self.ip == TEST_IP { why.to_string() } else { format!("on {}, {why}", self.ip) });
    }

    /// What its clock shows now.
    pub(super) fn reading(&self) -> Duration {
        let HostClock { since, reading, rate } = self.clock.get();
        reading + scale(self.timeline.now() - since, rate, BILLION, u128::div_euclid)
    }

    /// The first time at which its clock shows `wanted`.
    pub(super) fn time_of(&self, wanted: Duration) -> Duration {
        let HostClock { since, reading, rate } = self.clock.get();
        since + scale(wanted.saturating_sub(reading), BILLION, rate, u128::div_ceil)
    }

    pub(super) fn set_clock_rate(&self, rate: f64) {
        let rate = (rate * BILLION as f64).round() as u128;
        self.clock.set(HostClock { since: self.timeline.now(), reading: self.reading(), rate });
    }
}

/// In whole numbers, so that the two directions agree to the nanosecond.
#[inline]
fn scale(time: Duration, times: u128, over: u128, divide: fn(u128, u128) -> u128) -> Duration {
    if times == over {
        return time;
    }
    let nanoseconds = divide(time.as_nanos() * times, over);
    Duration::new((nanoseconds / BILLION) as u64, (nanoseconds % BILLION) as u32)
}
