//! Running a test once for each of many seeds.

use super::Faults;
use crate::io_loop::{Builder, IoLoop};
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

const SEED_VARIABLE: &str = "RINGLOOP_SEED";

/// Runs a test on a new loop for each seed. The seed draws the order in which ready tasks run, and any faults.
///
/// Plain callbacks keep their order, and so do the waiters of a lock or a queue.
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
    pub fn new() -> Simulation {
        Simulation::default()
    }

    /// The seeds to try, unless `RINGLOOP_SEED` names one.
    pub fn seeds(self, seeds: Range<u64>) -> Simulation {
        Simulation { seeds, ..self }
    }

    /// The faults to inject.
    pub fn faults(self, faults: Faults) -> Simulation {
        Simulation { faults: Some(faults), ..self }
    }

    /// The settings of each loop, in place of the default ones with [`virtual_time`](Builder::virtual_time).
    pub fn builder(self, builder: Builder) -> Simulation {
        Simulation { builder, ..self }
    }

    /// Runs `test` for each seed, and stops at the first failure.
    ///
    /// # Panics
    ///
    /// With the seed in the message, if `test` panics or anything reaches the loop's error handler, unless `test` has
    /// replaced that. Also if a loop cannot start, or `RINGLOOP_SEED` is not a number.
    #[track_caller]
    pub fn run(&self, mut test: impl AsyncFnMut()) {
        assert!(!self.seeds.is_empty(), "a simulation with no seeds would test nothing: pass a range such as 0..100");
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
        (builder.seed, builder.ring.faults) = (Some(seed), self.faults.clone().map(|faults| (faults, seed)));
        let failures = Rc::new(RefCell::new(Vec::new()));
        let run = catch_unwind(AssertUnwindSafe(|| {
            let (io_loop, sink) = (builder.build().unwrap_or_else(|error| panic!("{error}")), failures.clone());
            io_loop.handle().set_error_handler(move |error| sink.borrow_mut().push(error.to_string()));
            io_loop.run_until_complete(test());
        }));
        let mut failures = failures.take();
        failures.extend(run.err().map(|payload| crate::io_loop::LoopError::panic("the test", payload).to_string()));
        (!failures.is_empty()).then(|| failures.join("; "))
    }
}
