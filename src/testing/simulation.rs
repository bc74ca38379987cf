//! Running a test once for each of many seeds.

use super::Faults;
use crate::io_loop::{Builder, Handle, IoLoop, LoopError};
use crate::ring::Backend;
use std::cell::RefCell;
use std::io::ErrorKind;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

const SEED_VARIABLE: &str = "RINGLOOP_SEED";

/// The seed of the simulation's current run, for a test that draws its own workload. Needs the `testing` feature.
///
/// ```
/// use ringloop::testing::{Simulation, seed};
///
/// let mut seen = Vec::new();
/// Simulation::new().seeds(5..8).run(async || seen.push(seed()));
/// assert_eq!(seen, [5, 6, 7]);
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`].
#[track_caller]
pub fn seed() -> u64 {
    Handle::try_current().and_then(|handle| handle.settings().ring.seed).expect("`seed` needs a running `Simulation`")
}

/// Runs a test on a new loop for each seed. Needs the `testing` feature, and no io_uring.
///
/// The seed draws the order in which ready tasks run, the order in which operations are carried out, one at a time on
/// real files and sockets, and any faults. Plain callbacks keep their order, and so do the waiters of a lock or a queue.
///
/// One seed gives one history for tasks, timers, files, pipes, and sockets whose two ends are in the test and whose
/// messages fit the kernel's buffers. Other threads, blocking jobs, name lookups, child processes, signals and outside
/// peers work, but keep their own time.
///
/// ```
/// use ringloop::testing::{Faults, Simulation};
///
/// Simulation::new().seeds(0..20).faults(Faults::harmless()).run(async || {
///     let (mut reader, mut writer) = ringloop::io::pipe().unwrap();
///     writer.write_all(b"hello").await.unwrap();
///     let mut word = [0; 5];
///     reader.read_exact(&mut word).await.unwrap();
///     assert_eq!(&word, b"hello");
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use = "a simulation does nothing until `run` is called"]
pub struct Simulation {
    seeds: Range<u64>,
    faults: Option<Faults>,
    builder: Builder,
}

impl Default for Simulation {
    fn default() -> Simulation {
        Simulation { seeds: 0..100, faults: None, builder: IoLoop::builder().virtual_time(true) }
    }
}

impl Simulation {
    /// The seeds from 0 to 99, with no faults, in virtual time.
    ///
    /// ```
    /// ringloop::testing::Simulation::new().run(async || {
    ///     ringloop::time::sleep(std::time::Duration::from_secs(3600)).await;
    /// });
    /// ```
    pub fn new() -> Simulation {
        Simulation::default()
    }

    /// The seeds to try, unless `RINGLOOP_SEED` names one.
    ///
    /// ```
    /// let thorough = ringloop::testing::Simulation::new().seeds(0..10_000);
    /// ```
    pub fn seeds(self, seeds: Range<u64>) -> Simulation {
        Simulation { seeds, ..self }
    }

    /// The faults to inject.
    ///
    /// ```
    /// use ringloop::testing::{Faults, Simulation};
    ///
    /// let rough = Simulation::new().faults(Faults::harmless());
    /// ```
    pub fn faults(self, faults: Faults) -> Simulation {
        Simulation { faults: Some(faults), ..self }
    }

    /// The settings of each loop, in place of the default ones with [`virtual_time`](Builder::virtual_time).
    ///
    /// With [`Backend::IoUring`], the kernel carries out the operations, so their order does not repeat, and there are
    /// no latencies or power cuts.
    ///
    /// ```
    /// let tiny_buffers = ringloop::IoLoop::builder().virtual_time(true).recv_buffers(4, 16);
    /// let simulation = ringloop::testing::Simulation::new().builder(tiny_buffers);
    /// ```
    pub fn builder(self, builder: Builder) -> Simulation {
        Simulation { builder, ..self }
    }

    /// Runs `test` for each seed, and stops at the first failure.
    ///
    /// ```
    /// let mut runs = 0;
    /// ringloop::testing::Simulation::new().seeds(0..10).run(async || runs += 1);
    /// assert_eq!(runs, 10);
    /// ```
    ///
    /// # Panics
    ///
    /// With the seed in the message, if `test` panics or anything reaches the loop's error handler, unless `test` has
    /// replaced that. Also if a loop cannot start, or `RINGLOOP_SEED` is not a number.
    #[track_caller]
    pub fn run(&self, mut test: impl AsyncFnMut()) {
        assert!(!self.seeds.is_empty(), "a simulation with no seeds would test nothing: pass a range such as 0..100");
        assert!(
            self.builder.ring.backend != Backend::IoUring || !self.faults.as_ref().is_some_and(Faults::has_latency),
            "`Faults::latency` does not work with `Backend::IoUring`"
        );
        let chosen = std::env::var_os(SEED_VARIABLE).map(|text| {
            let seed = text.to_str().and_then(|text| text.trim().parse::<u64>().ok());
            seed.unwrap_or_else(|| panic!("{SEED_VARIABLE} must be a whole number, not {text:?}"))
        });
        for seed in chosen.map_or(self.seeds.start..=self.seeds.end - 1, |seed| seed..=seed) {
            if let Some(failure) = self.run_once(seed, &mut test) {
                panic!("seed {seed} failed; repeat it with {SEED_VARIABLE}={seed}: {failure}");
            }
        }
    }

    fn run_once(&self, seed: u64, test: &mut impl AsyncFnMut()) -> Option<String> {
        let mut builder = self.builder.clone();
        (builder.ring.seed, builder.ring.faults) = (Some(seed), self.faults.clone());
        let failures = Rc::new(RefCell::new(Vec::new()));
        let run = catch_unwind(AssertUnwindSafe(|| {
            let (io_loop, sink) = (builder.build().unwrap_or_else(|error| panic!("{error}")), failures.clone());
            io_loop.handle().set_error_handler(move |error| {
                if !is_from_power_cut(error) {
                    sink.borrow_mut().push(error.to_string());
                }
            });
            lend_clock(io_loop.handle());
            io_loop.run_until_complete(test());
        }));
        let mut failures = failures.take();
        failures.extend(run.err().map(|payload| LoopError::panic("the test", payload).to_string()));
        (!failures.is_empty()).then(|| failures.join("; "))
    }
}

/// A program that has lost its power reports nothing.
fn is_from_power_cut(error: &LoopError) -> bool {
    error.io_error().is_some_and(|error| error.kind() == ErrorKind::StaleNetworkFileHandle)
}

/// Lets the ring time its latencies by the loop's timers.
fn lend_clock(handle: Handle) {
    handle.clone().ring().set_timer(Box::new(move |time, latency| {
        if !handle.is_closed() {
            handle.call_later(time, move || drop(latency));
        }
    }));
}
