//! Running a test once for each of many seeds, and what a test can ask of its run.

use super::faults::Faults;
use super::process::{LoopSettings, Process};
use super::timeline::Timeline;
use super::world::World;
use crate::io_loop::{Builder, IoLoop, SpawnedAt};
use crate::ring::Backend;
use std::ops::Range;
use std::panic::Location;
use std::time::Duration;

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
    World::current().expect("`seed` needs a running `Simulation`").timeline.seed
}

/// A number drawn from the seed. Each host has a series of its own, so one's draws do not change another's.
///
/// ```
/// use ringloop::testing::{Simulation, random};
///
/// let mut drawn = Vec::new();
/// for _ in 0..2 {
///     Simulation::new().seeds(7..8).run(async || drawn.push([random(), random()]));
/// }
/// assert_eq!(drawn[0], drawn[1]);
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`].
#[track_caller]
pub fn random() -> u64 {
    World::current().expect("`random` needs a running `Simulation`").running.borrow().machine.numbers.next()
}

/// What has happened in this run so far, an event on each line: the time in seconds, the host, the operation and its
/// result. It has the last 100,000 events, and its wording may change.
///
/// ```
/// use ringloop::testing::{Simulation, history};
///
/// Simulation::new().keep_history(true).run(async || {
///     ringloop::net::UdpSocket::bind("127.0.0.1:53").await.unwrap();
///     assert!(history().starts_with("   0.000000000 127.0.0.1    bind 127.0.0.1:53"));
/// });
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`] that [keeps its history](Simulation::keep_history).
#[track_caller]
pub fn history() -> String {
    let history = World::current().and_then(|world| world.timeline.history());
    history.expect("`history` needs a running `Simulation` with `keep_history(true)`")
}

/// Leaves the files as a real disk might after a power cut. Needs the `testing` feature.
///
/// - A sync covers what had been written when it began. Of any other write, the seed draws which 512-byte sectors
///   survive, and apart from that, how much of its length. So it does for one whose sync failed, even if a later sync
///   succeeded.
/// - A create, rename or removal may be undone, unless its folder was synced afterwards. Syncing a file does not sync
///   its name. A new folder that is lost takes its contents with it.
/// - What was synced is not touched otherwise, nor is a file that the test has not changed through ringloop.
/// - File operations under way fail, and do nothing. Files that were open fail from now on, with
///   [`StaleNetworkFileHandle`](std::io::ErrorKind::StaleNetworkFileHandle), which does not fail the simulation if it
///   reaches the error handler.
///
/// Tasks and sockets go on, so cancel the tasks that stand for the program first. Then open the files again, and check
/// that they hold all that the program had promised. It concerns only the caller's own disk: to take down a whole host,
/// use [`Host::power_cut`](super::Host::power_cut).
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
    let node = World::current().map(|world| world.running.borrow().clone());
    node.iter().for_each(|node| node.machine.note(format_args!("power cut, for the files alone")));
    match node.and_then(|node| node.process.borrow().as_ref().and_then(Process::cut_power)) {
        Some(Ok(())) => {}
        Some(Err(error)) => panic!("cannot simulate a power cut: {error}"),
        None => panic!("`power_cut` needs a `Simulation`, and one that does not insist on `Backend::IoUring`"),
    }
}

/// Runs a test on a new loop for each seed. Needs the `testing` feature, and no io_uring.
///
/// The seed draws the order in which ready tasks run, the order in which operations are carried out, and any faults.
/// Plain callbacks keep their order, and so do the waiters of a lock or a queue. Files are real. TCP and UDP sockets are
/// simulated, and reach the test's other sockets and its [`host`](super::host)s.
///
/// One seed gives one history for tasks, timers, files, pipes and sockets. Other threads, blocking jobs, child processes,
/// signals and outside peers work, but keep their own time.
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
    time_limit: Option<Duration>,
    has_real_network: bool,
    keeps_history: bool,
    tolerates_panics: bool,
}

impl Default for Simulation {
    fn default() -> Simulation {
        Simulation {
            seeds: 0..100,
            faults: None,
            builder: IoLoop::builder().virtual_time(true),
            time_limit: None,
            has_real_network: false,
            keeps_history: false,
            tolerates_panics: false,
        }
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

    /// The faults to inject, into the test and into each host until it is given its own.
    pub fn faults(self, faults: Faults) -> Simulation {
        Simulation { faults: Some(faults), ..self }
    }

    /// The settings of each loop, in place of the default ones with [`virtual_time`](Builder::virtual_time).
    ///
    /// With [`Backend::IoUring`], the kernel carries out the operations, so their order does not repeat, and there are
    /// no latencies or power cuts. That, or a tokio runtime, also means the [real network](Self::real_network).
    ///
    /// ```
    /// let tiny_buffers = ringloop::IoLoop::builder().virtual_time(true).recv_buffers(4, 16);
    /// let simulation = ringloop::testing::Simulation::new().builder(tiny_buffers);
    /// ```
    pub fn builder(self, builder: Builder) -> Simulation {
        Simulation { builder, ..self }
    }

    /// Fails a run that has not ended after `limit` on the test's clock; by default there is none. Hosts with timers
    /// never deadlock, so this is what ends a cluster's test that waits in vain.
    pub fn time_limit(self, limit: Duration) -> Simulation {
        Simulation { time_limit: Some(limit), ..self }
    }

    /// Gives the test the kernel's sockets and name lookups, for a peer outside it; off by default. Ports and TCP's own
    /// timers then do not repeat, and there are no hosts or links.
    pub fn real_network(self, enabled: bool) -> Simulation {
        Simulation { has_real_network: enabled, ..self }
    }

    /// Records each run's [`history`], and prints that of a run which fails to standard error; off by default, unless
    /// `RINGLOOP_SEED` is set. It slows a run down, and changes nothing in it.
    pub fn keep_history(self, enabled: bool) -> Simulation {
        Simulation { keeps_history: enabled, ..self }
    }

    /// For code that recovers from panics: one that is taken from its task, or goes to an error handler of the code's
    /// own, then does not fail the run. Off by default.
    pub fn tolerate_panics(self, enabled: bool) -> Simulation {
        Simulation { tolerates_panics: enabled, ..self }
    }

    /// Runs `test` for each seed, and stops at the first failure.
    ///
    /// # Panics
    ///
    /// With the seed and what each task was waiting for, as soon as:
    ///
    /// - anything panics, or a host's `main` returns an error;
    /// - a failure reaches a loop's error handler, unless that was replaced, or the failure is a connection's and the
    ///   test has broken a host or a link;
    /// - the [time limit](Self::time_limit) is reached;
    /// - there is a deadlock: no timer, blocking job or real descriptor is awaited, and for two real seconds no other
    ///   thread wakes a task.
    ///
    /// Also if a loop cannot start, or `RINGLOOP_SEED` is not a number.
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
            let timeline = Timeline::new(seed, self.builder.virtual_time, self.keeps_history || chosen.is_some());
            let (settings, faults) = (self.loop_settings(Location::caller()), self.faults.clone().unwrap_or_default());
            let world = World::new(timeline, settings, faults, self.simulates_network(), self.time_limit);
            if let Err(failure) = world.run(async { test().await }) {
                world.timeline.history().inspect(|history| eprint!("The history of seed {seed}:\n{history}"));
                panic!("seed {seed} failed; repeat it with {SEED_VARIABLE}={seed}: {failure}");
            }
        }
    }

    fn simulates_network(&self) -> bool {
        !self.has_real_network && self.builder.ring.backend != Backend::IoUring && self.builder.start_host.is_none()
    }

    fn loop_settings(&self, location: SpawnedAt) -> LoopSettings {
        let mut builder = self.builder.clone();
        if builder.ring.backend == Backend::Auto {
            builder.ring.backend = Backend::Emulated;
        }
        // Debug mode notes what each task waits for. Its warning goes by the real clock.
        if !builder.debug {
            builder = builder.debug(true).slow_callback_duration(Duration::MAX);
        }
        LoopSettings { builder, tolerates_panics: self.tolerates_panics, location }
    }
}
