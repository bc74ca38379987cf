//! Faults that a test asks for, and the draws that decide when each strikes.
//!
//! Every fault is one that a real kernel could cause. A failed operation is never started, so it has done nothing.

use super::OpKind;
use crate::sys::random::Random;

/// Faults to inject, each with a probability from 0 to 1. By default there are none.
///
/// ```
/// use ringloop::testing::{Faults, OpKind};
///
/// let faults = Faults::new().short_io(0.5).delay(0.2).fail(OpKind::Write, libc::ENOSPC, 0.01);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "faults do nothing until they are given to a Simulation"]
pub struct Faults {
    short_io: f64,
    delay: f64,
    empty_pool: f64,
    errors: Vec<(OpKind, i32, f64)>,
    enter_errors: Vec<(i32, f64)>,
}

#[track_caller]
fn checked(probability: f64) -> f64 {
    assert!((0.0..=1.0).contains(&probability), "a fault's probability must be from 0 to 1, not {probability}");
    probability
}

#[track_caller]
fn checked_errno(errno: i32) -> i32 {
    assert!((1..4096).contains(&errno), "a fault's error must be a positive `errno`, such as `libc::EIO`, not {errno}");
    errno
}

/// # Panics
///
/// Each method panics on a probability outside 0 to 1, or an error number that is not positive.
impl Faults {
    /// No faults.
    pub fn new() -> Faults {
        Faults::default()
    }

    /// Some of each fault that a correct program does not notice: short I/O, delays, an empty pool and interrupted
    /// system calls.
    pub fn harmless() -> Faults {
        Faults::new().short_io(0.3).delay(0.2).empty_pool(0.1).fail_enter(libc::EINTR, 0.1)
    }

    /// Makes a read or write of a stream or file move only some of its bytes. Datagrams and `O_DIRECT` are spared.
    #[track_caller]
    pub fn short_io(self, probability: f64) -> Faults {
        Faults { short_io: checked(probability), ..self }
    }

    /// Holds a completion back for a few turns, so that others overtake it.
    #[track_caller]
    pub fn delay(self, probability: f64) -> Faults {
        Faults { delay: checked(probability), ..self }
    }

    /// Makes a receive find the buffer pool empty.
    #[track_caller]
    pub fn empty_pool(self, probability: f64) -> Faults {
        Faults { empty_pool: checked(probability), ..self }
    }

    /// Makes an operation of that kind fail with `errno`, instead of running.
    #[track_caller]
    pub fn fail(mut self, kind: OpKind, errno: i32, probability: f64) -> Faults {
        assert!(kind != OpKind::Other, "the loop's own operations cannot be made to fail");
        self.errors.push((kind, checked_errno(errno), checked(probability)));
        self
    }

    /// Makes `io_uring_enter` fail with `errno`, having submitted nothing. The loop rides out EINTR, EAGAIN, EBUSY
    /// and ENOMEM, and panics on any other.
    #[track_caller]
    pub fn fail_enter(mut self, errno: i32, probability: f64) -> Faults {
        self.enter_errors.push((checked_errno(errno), checked(probability)));
        self
    }
}

/// Each kind of fault draws from a series of its own, so that one that depends on timing does not disturb the rest.
#[derive(Debug)]
pub(super) struct Injector {
    faults: Faults,
    lengths: Random,
    delays: Random,
    enters: Random,
    errors: [Random; OpKind::Metadata as usize + 1],
}

fn strikes(random: &Random, probability: f64) -> bool {
    probability > 0.0 && ((random.next() >> 11) as f64) < probability * (1u64 << 53) as f64
}

impl Injector {
    pub(super) fn new(faults: Faults, seed: u64) -> Injector {
        let seeds = Random::new(seed);
        let series = || Random::new(seeds.next());
        Injector {
            faults,
            lengths: series(),
            delays: series(),
            enters: series(),
            errors: std::array::from_fn(|_| series()),
        }
    }

    pub(super) fn shorten(&self, len: usize) -> usize {
        if len < 2 || !strikes(&self.lengths, self.faults.short_io) {
            return len;
        }
        // As often a few bytes as a few thousand, since a large buffer is seldom filled.
        let limit = (len - 1).min(2 << (self.lengths.next() % u64::from(len.ilog2() + 1)));
        1 + self.lengths.next() as usize % limit
    }

    pub(super) fn error(&self, kind: OpKind) -> Option<i32> {
        let mut errors = self.faults.errors.iter().filter(|fault| fault.0 == kind);
        errors.find(|fault| strikes(&self.errors[kind as usize], fault.2)).map(|fault| fault.1)
    }

    pub(super) fn pool_is_empty(&self) -> bool {
        strikes(&self.lengths, self.faults.empty_pool)
    }

    pub(super) fn enter_error(&self) -> Option<i32> {
        self.faults.enter_errors.iter().find(|fault| strikes(&self.enters, fault.1)).map(|fault| fault.0)
    }

    /// How many reaps a completion sits out.
    pub(super) fn delay(&self) -> u64 {
        if strikes(&self.delays, self.faults.delay) { 1 + self.delays.next() % 4 } else { 0 }
    }

    pub(super) fn touches_receives(&self) -> bool {
        let Faults { short_io, empty_pool, errors, .. } = &self.faults;
        *short_io > 0.0 || *empty_pool > 0.0 || errors.iter().any(|fault| fault.0 == OpKind::Recv)
    }
}
