//! Which host has an address, and what the way from one address to another does to a packet.

use crate::sys::util::Random;
use crate::testing::faults::{draw_time, strikes};
use crate::testing::machine::{Machine, Power, TEST_IP};
use crate::testing::timeline::Timeline;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

/// One direction, as the test has set it.
#[derive(Default)]
pub(in crate::testing) struct LinkSettings {
    pub(in crate::testing) is_cut: bool,
    pub(in crate::testing) latency: Range<Duration>,
    pub(in crate::testing) loss: f64,
    pub(in crate::testing) duplication: f64,
}

pub(super) struct Links {
    pub(super) timeline: Rc<Timeline>,
    pub(super) random: Random,
    pub(super) machines: BTreeMap<IpAddr, Rc<Machine>>,
    pub(super) settings: BTreeMap<(IpAddr, IpAddr), LinkSettings>,
}

impl Links {
    /// The test has every loopback address that no host has.
    pub(super) fn owner(&self, ip: IpAddr) -> Option<&Rc<Machine>> {
        self.machines.get(&ip).or_else(|| self.machines.get(&TEST_IP).filter(|_| ip.is_loopback()))
    }

    /// The address that names the owner of `ip`.
    pub(super) fn host_of(&self, ip: IpAddr) -> IpAddr {
        self.owner(ip).map_or(ip, |machine| machine.ip)
    }

    /// Those of the two addresses, or else those of their hosts.
    fn between(&self, from: IpAddr, to: IpAddr) -> Option<&LinkSettings> {
        self.settings.get(&(from, to)).or_else(|| self.settings.get(&(self.host_of(from), self.host_of(to))))
    }

    pub(super) fn is_cut(&self, from: IpAddr, to: IpAddr) -> bool {
        self.between(from, to).is_some_and(|link| link.is_cut)
    }

    /// The power of the host at `to`, as a packet from `from` finds it.
    pub(super) fn power(&self, from: IpAddr, to: IpAddr) -> Power {
        match self.owner(to).map(|machine| (machine.ip, machine.power.get())) {
            Some((host, Power::Booting)) if host == self.host_of(from) => Power::On,
            Some((_, power)) => power,
            None => Power::Off,
        }
    }

    /// Whether a packet gets through now.
    pub(super) fn is_open(&self, from: IpAddr, to: IpAddr) -> bool {
        !self.is_cut(from, to) && self.power(from, to) == Power::On
    }

    /// When a packet arrives that leaves after `delay`.
    pub(super) fn arrival(&self, from: IpAddr, to: IpAddr, delay: Duration) -> Duration {
        let latency = self.between(from, to).map_or(Duration::ZERO, |link| draw_time(&self.random, &link.latency));
        self.timeline.now() + delay + latency
    }

    /// How many copies of a datagram get on their way.
    pub(super) fn copies(&self, from: IpAddr, to: IpAddr) -> usize {
        match self.between(from, to) {
            Some(link) if link.is_cut || strikes(&self.random, link.loss) => 0,
            Some(link) if strikes(&self.random, link.duplication) => 2,
            _ => 1,
        }
    }
}
