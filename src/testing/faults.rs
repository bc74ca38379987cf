//! Faults that a test asks for, and the draws that decide when each strikes.
//!
//! Every fault is one that a real kernel could cause. A failed operation is never started, so it has done nothing.

use crate::io_loop::FOREVER;
use crate::ring::OpKind;
use crate::sys::util::Random;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Faults to inject, each with a probability from 0 to 1. By default there are none.
///
/// ```
/// use ringloop::testing::{Faults, OpKind};
///
/// let faults = Faults::new().short_io(0.5).delay(0.2).fail(OpKind::Write, libc::ENOSPC, 0.01);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "faults do nothing until they are given to a Simulation or a Host"]
pub struct Faults {
    short_io: f64,
    delay: f64,
    empty_pool: f64,
    rules: Vec<Rule>,
    enter_errors: Vec<(i32, f64)>,
}

/// A fault that is aimed at one kind of operation.
#[derive(Clone, Debug)]
struct Rule {
    kind: OpKind,
    mishap: Mishap,
    path: Option<PathBuf>,
    nth: Option<u64>,
}

#[derive(Clone, Debug)]
enum Mishap {
    Fail { errno: i32, probability: f64 },
    Take(Range<Duration>),
}

#[track_caller]
pub(super) fn checked(probability: f64) -> f64 {
    assert!((0.0..=1.0).contains(&probability), "a fault's probability must be from 0 to 1, not {probability}");
    probability
}

#[track_caller]
pub(super) fn checked_range(range: Range<Duration>) -> Range<Duration> {
    assert!(range.start <= range.end, "a latency's range must not end before it starts, as {range:?} does");
    range.start.min(FOREVER)..range.end.min(FOREVER)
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
    ///
    /// ```
    /// use ringloop::testing::{Faults, Simulation};
    ///
    /// let faults = Faults::harmless();
    /// Simulation::new().seeds(0..5).faults(faults).run(async || {
    ///     let file = tempfile::NamedTempFile::new().unwrap();
    ///     ringloop::fs::write(&file, "all of it").await.unwrap();
    ///     assert_eq!(ringloop::fs::read(&file).await.unwrap(), b"all of it");
    /// });
    /// ```
    pub fn harmless() -> Faults {
        Faults::new().short_io(0.3).delay(0.2).empty_pool(0.1).fail_enter(libc::EINTR, 0.1)
    }

    /// Makes a read or write of a stream or file move only some of its bytes. Datagrams and `O_DIRECT` are spared.
    ///
    /// ```
    /// use ringloop::testing::{Faults, Simulation};
    ///
    /// let faults = Faults::new().short_io(1.0);
    /// Simulation::new().seeds(0..5).faults(faults).run(async || {
    ///     let file = ringloop::fs::File::from_std(tempfile::tempfile().unwrap());
    ///     assert!(file.write(b"hello").await.unwrap() < 5);
    /// });
    /// ```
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

    /// Makes an operation of that kind fail with `errno`, instead of running. On a stream, an error that ends a
    /// connection, such as `ECONNRESET`, resets it for the peer too.
    ///
    /// ```
    /// use ringloop::testing::{Faults, OpKind, Simulation};
    ///
    /// let faults = Faults::new().fail(OpKind::Write, libc::ENOSPC, 1.0);
    /// Simulation::new().seeds(0..5).faults(faults).run(async || {
    ///     let file = tempfile::NamedTempFile::new().unwrap();
    ///     let error = ringloop::fs::write(&file, "text").await.unwrap_err();
    ///     assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    /// });
    /// ```
    #[track_caller]
    pub fn fail(self, kind: OpKind, errno: i32, probability: f64) -> Faults {
        self.with_rule(kind, Mishap::Fail { errno: checked_errno(errno), probability: checked(probability) })
    }

    /// Makes each operation of that kind take a time drawn from `range`, on the loop's clock. A range such as
    /// `time..time` gives exactly that time.
    ///
    /// An operation has no effect until its time is over. That of a receive or an accept counts from when each message
    /// or connection arrives. What a simulated socket sends by a call that cannot wait spends the time on its way.
    ///
    /// ```
    /// use ringloop::testing::{Faults, OpKind, Simulation};
    /// use std::time::Duration;
    ///
    /// let faults = Faults::new().latency(OpKind::Sync, Duration::from_secs(5)..Duration::from_secs(9));
    /// Simulation::new().seeds(0..5).faults(faults).run(async || {
    ///     let file = ringloop::fs::File::from_std(tempfile::tempfile().unwrap());
    ///     assert!(ringloop::time::timeout(Duration::from_secs(1), file.sync_all()).await.is_err());
    /// });
    /// ```
    ///
    /// # Panics
    ///
    /// If the range ends before it starts.
    #[track_caller]
    pub fn latency(self, kind: OpKind, range: Range<Duration>) -> Faults {
        self.with_rule(kind, Mishap::Take(checked_range(range)))
    }

    /// Narrows the latest [`fail`](Self::fail) or [`latency`](Self::latency) to one file, or to a folder and all that
    /// is in it. A relative `path` matches in any folder, so a test need not know where its files will be.
    ///
    /// ```
    /// use ringloop::testing::{Faults, OpKind, Simulation};
    ///
    /// let faults = Faults::new().fail(OpKind::Write, libc::EIO, 1.0).only_path("wal");
    /// Simulation::new().seeds(0..5).faults(faults).run(async || {
    ///     let folder = tempfile::tempdir().unwrap();
    ///     assert!(ringloop::fs::write(folder.path().join("index"), "text").await.is_ok());
    ///     assert!(ringloop::fs::write(folder.path().join("wal"), "text").await.is_err());
    /// });
    /// ```
    ///
    /// # Panics
    ///
    /// If there is no such fault, or `path` is empty.
    #[track_caller]
    pub fn only_path(mut self, path: impl AsRef<Path>) -> Faults {
        let path: PathBuf = path.as_ref().components().filter(|part| part.as_os_str() != ".").collect();
        assert!(!path.as_os_str().is_empty(), "`only_path` needs the name of a file or folder");
        self.latest_rule("only_path").path = Some(path);
        self
    }

    /// Narrows the latest [`fail`](Self::fail) or [`latency`](Self::latency) to the `nth` operation that it would
    /// apply to, counting from 1 for each seed.
    ///
    /// ```
    /// use ringloop::testing::{Faults, OpKind, Simulation};
    ///
    /// let faults = Faults::new().fail(OpKind::Sync, libc::EIO, 1.0).only_nth(2);
    /// Simulation::new().seeds(0..5).faults(faults).run(async || {
    ///     let file = ringloop::fs::File::from_std(tempfile::tempfile().unwrap());
    ///     assert!(file.sync_data().await.is_ok());
    ///     assert!(file.sync_data().await.is_err());
    /// });
    /// ```
    ///
    /// # Panics
    ///
    /// If there is no such fault, or `nth` is zero.
    #[track_caller]
    pub fn only_nth(mut self, nth: u64) -> Faults {
        assert!(nth > 0, "`only_nth` counts from 1");
        self.latest_rule("only_nth").nth = Some(nth);
        self
    }

    /// Makes `io_uring_enter` fail with `errno`, having submitted nothing. The loop rides out EINTR, EAGAIN, EBUSY
    /// and ENOMEM, and panics on any other.
    #[track_caller]
    pub fn fail_enter(mut self, errno: i32, probability: f64) -> Faults {
        self.enter_errors.push((checked_errno(errno), checked(probability)));
        self
    }

    pub(super) fn has_latency(&self) -> bool {
        self.rules.iter().any(Rule::is_latency)
    }

    #[track_caller]
    fn with_rule(mut self, kind: OpKind, mishap: Mishap) -> Faults {
        assert!(kind != OpKind::Other, "the loop's own operations cannot be made to fail, or slowed");
        self.rules.push(Rule { kind, mishap, path: None, nth: None });
        self
    }

    #[track_caller]
    fn latest_rule(&mut self, caller: &str) -> &mut Rule {
        let Some(rule) = self.rules.last_mut() else {
            panic!("`{caller}` narrows a fault: call `fail` or `latency` first")
        };
        rule
    }
}

impl Rule {
    fn is_latency(&self) -> bool {
        matches!(self.mishap, Mishap::Take(_))
    }

    fn covers(&self, paths: &[PathBuf]) -> bool {
        let Some(aim) = &self.path else { return true };
        // An open file's path has no symbolic links in it.
        let resolved = aim.is_absolute().then(|| aim.canonicalize().ok()).flatten();
        let is_aim = |path: &Path| path.ends_with(aim) || Some(path) == resolved.as_deref();
        paths.iter().flat_map(|path| path.ancestors()).any(is_aim)
    }
}

/// Each kind of fault draws from a series of its own, so that one that depends on timing does not disturb the rest.
#[derive(Debug)]
pub(super) struct Injector {
    faults: Faults,
    lengths: Random,
    delays: Random,
    enters: Random,
    /// For each rule: its series, and how many operations it has applied to.
    rules: Vec<(Random, Cell<u64>)>,
    stream_errors: RefCell<BTreeSet<i32>>,
}

pub(super) fn strikes(random: &Random, probability: f64) -> bool {
    probability > 0.0 && ((random.next() >> 11) as f64) < probability * (1u64 << 53) as f64
}

pub(super) fn draw_time(random: &Random, range: &Range<Duration>) -> Duration {
    let width = (range.end - range.start).as_nanos() as u64;
    range.start + Duration::from_nanos(random.next().checked_rem(width).unwrap_or(0))
}

impl Injector {
    pub(super) fn new(faults: Faults, seed: u64) -> Injector {
        let seeds = Random::new(seed);
        let series = || Random::new(seeds.next());
        let (lengths, delays, enters) = (series(), series(), series());
        let rules = faults.rules.iter().map(|_| (series(), Cell::new(0))).collect();
        Injector { faults, lengths, delays, enters, rules, stream_errors: RefCell::default() }
    }

    pub(super) fn shorten(&self, len: usize) -> usize {
        if len < 2 || !strikes(&self.lengths, self.faults.short_io) {
            return len;
        }
        // As often a few bytes as a few thousand, since a large buffer is seldom filled.
        let limit = (len - 1).min(2 << (self.lengths.next() % u64::from(len.ilog2() + 1)));
        1 + self.lengths.next() as usize % limit
    }

    /// Counts an operation of that kind, on those paths, and returns the failures or the latencies that apply to it.
    fn applying(&self, latencies: bool, kind: OpKind, paths: &[PathBuf]) -> impl Iterator<Item = (&Mishap, &Random)> {
        self.faults.rules.iter().zip(&self.rules).filter_map(move |(rule, (random, count))| {
            let applies = rule.is_latency() == latencies && rule.kind == kind && rule.covers(paths);
            count.set(count.get() + u64::from(applies));
            (applies && rule.nth.is_none_or(|nth| nth == count.get())).then_some((&rule.mishap, random))
        })
    }

    pub(super) fn error(&self, kind: OpKind, paths: &[PathBuf]) -> Option<i32> {
        // Every rule sees the operation, even after one has struck.
        let error = self.applying(false, kind, paths).fold(None, |error, (mishap, random)| match *mishap {
            Mishap::Fail { errno, probability } if strikes(random, probability) => error.or(Some(errno)),
            _ => error,
        });
        self.stream_errors.borrow_mut().extend(error.filter(|_| matches!(kind, OpKind::Recv | OpKind::Send)));
        error
    }

    pub(super) fn latency(&self, kind: OpKind, paths: &[PathBuf]) -> Duration {
        self.applying(true, kind, paths).fold(Duration::ZERO, |total, (mishap, random)| match mishap {
            Mishap::Take(range) => total + draw_time(random, range),
            Mishap::Fail { .. } => total,
        })
    }

    /// Whether a send or a receive has been made to fail in this way.
    pub(super) fn has_injected(&self, errno: i32) -> bool {
        self.stream_errors.borrow().contains(&errno)
    }

    pub(super) fn aims_at_paths(&self) -> bool {
        self.faults.rules.iter().any(|rule| rule.path.is_some())
    }

    pub(super) fn slows(&self, kind: OpKind) -> bool {
        self.faults.rules.iter().any(|rule| rule.kind == kind && rule.is_latency())
    }

    pub(super) fn pool_is_empty(&self) -> bool {
        strikes(&self.lengths, self.faults.empty_pool)
    }

    pub(super) fn enter_error(&self) -> Option<i32> {
        self.faults.enter_errors.iter().find(|fault| strikes(&self.enters, fault.1)).map(|fault| fault.0)
    }

    pub(super) fn may_delay(&self) -> bool {
        self.faults.delay > 0.0
    }

    /// How many reaps a completion sits out.
    pub(super) fn delay(&self) -> u64 {
        if strikes(&self.delays, self.faults.delay) { 1 + self.delays.next() % 4 } else { 0 }
    }

    pub(super) fn touches_receives(&self) -> bool {
        let Faults { short_io, empty_pool, rules, .. } = &self.faults;
        *short_io > 0.0 || *empty_pool > 0.0 || rules.iter().any(|rule| rule.kind == OpKind::Recv)
    }
}
