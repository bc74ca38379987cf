//! What a loop counts about its own turns, and the snapshot of all its counters.

use super::core::Core;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// A loop's counters at one moment. All but [`busy_time`](Stats::busy_time) are always kept, and reading them takes
/// constant time.
///
/// ```
/// ringloop::run(async {
///     let handle = ringloop::Handle::current();
///     let task = ringloop::spawn(async {});
///     assert_eq!(handle.stats().tasks(), 1);
///     task.await.unwrap();
///     assert_eq!(handle.stats().tasks(), 0);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    turns: u64,
    system_calls: u64,
    ring_operations: u64,
    direct_calls: u64,
    bytes_in: u64,
    bytes_out: u64,
    operations_in_flight: usize,
    free_buffers: usize,
    tasks: usize,
    timers: usize,
    run_queue_len: usize,
    busy_time: Option<Duration>,
}

impl Stats {
    pub(super) fn of(core: &Core) -> Stats {
        let ring = core.ring.counts();
        Stats {
            turns: core.meter.turns(),
            system_calls: ring.enters + ring.direct_calls,
            ring_operations: ring.operations,
            direct_calls: ring.direct_calls,
            bytes_in: ring.bytes_in,
            bytes_out: ring.bytes_out,
            operations_in_flight: ring.in_flight.saturating_sub(core.meter.own_operations()),
            free_buffers: ring.free_buffers,
            tasks: core.scheduler.unfinished(),
            timers: core.timers.pending(),
            run_queue_len: core.scheduler.ready() + core.scheduler.ready_in_background() + core.inbox.backlog(),
            busy_time: core.meter.busy_time(),
        }
    }

    /// How many turns the loop has finished. A turn runs what is ready, and then collects completions and timers.
    pub fn turns(&self) -> u64 {
        self.turns
    }

    /// How often the loop has called `io_uring_enter`, or moved bytes or accepted a connection without the ring.
    ///
    /// Calls that only set things up or close them, such as `socket`, `setsockopt` and `close`, are not counted. On
    /// the [fallback](crate::Backend::Emulated), one pass over the queues counts as one.
    pub fn system_calls(&self) -> u64 {
        self.system_calls
    }

    /// How many operations the loop has started in the ring. A multishot one counts once, and a cancel not at all.
    pub fn ring_operations(&self) -> u64 {
        self.ring_operations
    }

    /// How often the loop has tried to move bytes or accept a connection without the ring, `try_` calls included.
    pub fn direct_calls(&self) -> u64 {
        self.direct_calls
    }

    /// How many bytes the loop has taken from sockets, pipes and files.
    pub fn bytes_in(&self) -> u64 {
        self.bytes_in
    }

    /// How many bytes the loop has given to sockets, pipes and files.
    pub fn bytes_out(&self) -> u64 {
        self.bytes_out
    }

    /// How many operations the kernel has yet to finish; zero on a new loop. A cancelled one counts until it is reaped.
    pub fn operations_in_flight(&self) -> usize {
        self.operations_in_flight
    }

    /// How many of the pool's receive buffers no stream or [`Buf`](crate::Buf) holds; zero once the loop has closed.
    pub fn free_buffers(&self) -> usize {
        self.free_buffers
    }

    /// How many spawned tasks have yet to end. The main future is not one of them.
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// How many sleeps, timeouts and delayed callbacks have yet to fire.
    pub fn timers(&self) -> usize {
        self.timers
    }

    /// How many tasks and callbacks are ready and wait to run. That includes background tasks, and closures from
    /// other threads that the loop has collected.
    pub fn run_queue_len(&self) -> usize {
        self.run_queue_len
    }

    /// How much real time the loop has spent running rather than asleep, or `None` without
    /// [`track_busy_time`](crate::Builder::track_busy_time). Its growth per second is the loop's load.
    ///
    /// Time in which a task blocks, or the thread waits for a core, counts as busy, and so does a
    /// [`busy_poll`](crate::Builder::busy_poll).
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let (io_loop, start) = (ringloop::IoLoop::builder().track_busy_time(true).build()?, Instant::now());
    /// io_loop.run_until_complete(ringloop::time::sleep(Duration::from_millis(5)));
    /// let load = io_loop.handle().stats().busy_time().unwrap().div_duration_f64(start.elapsed());
    /// assert!(load < 1.0);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn busy_time(&self) -> Option<Duration> {
        self.busy_time
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    turns: Cell<u64>,
    jobs_in_turn: Cell<usize>,
    sends_in_turn: Cell<usize>,
    /// Operations in flight that the loop started for itself.
    own_operations: Cell<usize>,
    /// Up to `busy_since`. `None` unless the settings ask for it, and then no method reads the clock.
    busy_time: Cell<Option<Duration>>,
    busy_since: Cell<Option<Instant>>,
}

impl Meter {
    pub(super) fn new(tracks_busy_time: bool) -> Meter {
        Meter { busy_time: tracks_busy_time.then_some(Duration::ZERO).into(), ..Meter::default() }
    }

    #[inline]
    pub(super) fn begin_turn(&self, jobs: usize) {
        self.jobs_in_turn.set(jobs);
        self.sends_in_turn.set(0);
    }

    #[inline]
    pub(super) fn count_turn(&self) {
        self.turns.update(|turns| turns + 1);
    }

    pub(super) fn turns(&self) -> u64 {
        self.turns.get()
    }

    /// How many jobs were ready when this turn began.
    #[inline]
    pub(crate) fn jobs_in_turn(&self) -> usize {
        self.jobs_in_turn.get()
    }

    /// Counts a send, and returns how many this turn had before it.
    #[inline]
    pub(crate) fn count_send(&self) -> usize {
        self.sends_in_turn.replace(self.sends_in_turn.get() + 1)
    }

    pub(super) fn own_operations(&self) -> usize {
        self.own_operations.get()
    }

    pub(super) fn add_own_operations(&self, change: isize) {
        self.own_operations.update(|count| count.saturating_add_signed(change));
    }

    #[inline]
    pub(super) fn tracks_busy_time(&self) -> bool {
        self.busy_time.get().is_some()
    }

    /// Notes that the thread begins, or ceases, to work for the loop.
    #[inline]
    pub(super) fn set_busy(&self, is_busy: bool) {
        if self.tracks_busy_time() {
            let now = Instant::now();
            let lately = self.busy_since.replace(is_busy.then_some(now)).map_or(Duration::ZERO, |since| now - since);
            self.busy_time.update(|total| total.map(|total| total + lately));
        }
    }

    pub(super) fn busy_time(&self) -> Option<Duration> {
        Some(self.busy_time.get()? + self.busy_since.get().map_or(Duration::ZERO, |since| since.elapsed()))
    }
}
