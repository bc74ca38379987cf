//! Running a test once for each of many seeds, and what a test can ask of its run.

use super::faults::Faults;
use super::simulator::Simulator;
use crate::fallback::Fallback;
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
    Handle::try_current()
        .and_then(|handle| Some(Simulator::of(&handle)?.seed))
        .expect("`seed` needs a running `Simulation`")
}

/// Leaves the files as a real disk might after a power cut. Needs the `testing` feature.
///
/// - Each write that no sync covered is kept, lost, or torn at a 512-byte sector, as the seed draws. So is a change of
///   length. Writes that a failed sync covered are lost, even if a later sync succeeded.
/// - A create, rename or removal may be undone, unless its folder was synced afterwards. Syncing a file does not sync
///   its name. A new folder that is lost takes its contents with it.
/// - What was synced is not touched otherwise, nor is a file that the test has not changed through ringloop.
/// - File operations under way fail, and do nothing. Files that were open fail from now on, with
///   [`StaleNetworkFileHandle`](std::io::ErrorKind::StaleNetworkFileHandle), which does not fail the simulation if it
///   reaches the error handler.
///
/// Tasks and sockets go on, so cancel the tasks that stand for the program first. Then open the files again, and check
/// that they hold all that the program had promised.
///
/// ```
/// use ringloop::fs::{self, File};
/// use ringloop::testing::{Simulation, power_cut};
///
/// Simulation::new().seeds(0..20).run(async || {
///     let folder = tempfile::tempdir().unwrap();
///     let log = File::create(folder.path().join("log")).await.unwrap();
///     File::open(&folder).await.unwrap().sync_all().await.unwrap();
///     log.write_all(b"promised").await.unwrap();
///     log.sync_data().await.unwrap();
///     log.write_all(b", and perhaps this").await.unwrap();
///
///     power_cut().await;
///
///     assert!(fs::read(folder.path().join("log")).await.unwrap().starts_with(b"promised"));
/// });
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`], in one that insists on io_uring, or if the files cannot be changed.
///
/// # Cancel safety
///
/// Cancel safe. It does all its work in its first poll.
pub async fn power_cut() {
    let handle = Handle::try_current();
    let Some((handle, turns)) =
        handle.as_ref().and_then(|handle| Some((handle, Simulator::of(handle)?.turns.as_ref()?)))
    else {
        panic!("`power_cut` needs a `Simulation`, and one that does not insist on `Backend::IoUring`")
    };
    let cut = turns.cut_power(&mut handle.ring().fallback::<Fallback>().expect("turns are taken in the fallback"));
    if let Err(error) = cut {
        panic!("cannot simulate a power cut: {error}");
    }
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
        if builder.ring.backend == Backend::Auto {
            builder.ring.backend = Backend::Emulated;
        }
        let failures = Rc::new(RefCell::new(Vec::new()));
        let run = catch_unwind(AssertUnwindSafe(|| {
            let (io_loop, sink) = (builder.build().unwrap_or_else(|error| panic!("{error}")), failures.clone());
            io_loop.handle().set_error_handler(move |error| {
                if !is_from_power_cut(error) {
                    sink.borrow_mut().push(error.to_string());
                }
            });
            Simulator::install(&io_loop.handle(), seed, self.faults.clone().unwrap_or_default());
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
