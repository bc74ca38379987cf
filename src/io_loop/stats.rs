//! A loop's counters, and [`Stats`], which is a reading of them.
//!
//! The part of the loop that owns a figure stores it whenever it changes, in memory that other threads can read. So a
//! reading needs no help from the loop, and is current even if that is stuck in the middle of a job.

use crate::ring::RingCounters;
use crate::sys::util::Counter;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A loop's counters, from [`Handle::stats`](crate::Handle::stats) or [`Remote::stats`](crate::Remote::stats). All but
/// [`busy_time`](Stats::busy_time) are always kept, and reading them takes constant time.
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

/// Only the loop's thread changes these.
#[derive(Default)]
pub(super) struct LoopCounters {
    pub(super) turns: Counter,
    /// Those that have yet to end.
    pub(super) tasks: Counter,
    /// Those that have yet to fire.
    pub(super) timers: Counter,
    pub(super) ready: Counter,
    pub(super) ready_in_background: Counter,
    /// Calls from other threads that wait for a place in a turn.
    pub(super) backlog: Counter,
    /// Operations in flight that the loop started for itself.
    pub(super) own_operations: Counter,
    /// Only if the settings ask for it.
    pub(super) busy_clock: Option<BusyClock>,
    ring: Arc<RingCounters>,
}

impl LoopCounters {
    pub(super) fn new(ring: Arc<RingCounters>, tracks_busy_time: bool) -> LoopCounters {
        LoopCounters { ring, busy_clock: tracks_busy_time.then(BusyClock::new), ..LoopCounters::default() }
    }

    pub(super) fn read(&self) -> Stats {
        let (ring, direct_calls) = (&self.ring, self.ring.direct_calls.get());
        Stats {
            turns: self.turns.get(),
            system_calls: ring.enters.get() + direct_calls,
            ring_operations: ring.operations.get(),
            direct_calls,
            bytes_in: ring.bytes_in.get(),
            bytes_out: ring.bytes_out.get(),
            operations_in_flight: ring.in_flight.get().saturating_sub(self.own_operations.get()) as usize,
            free_buffers: ring.free_buffers(),
            tasks: self.tasks.get() as usize,
            timers: self.timers.get() as usize,
            run_queue_len: (self.ready.get() + self.ready_in_background.get() + self.backlog.get()) as usize,
            busy_time: self.busy_clock.as_ref().map(BusyClock::read),
        }
    }
}

/// A stopwatch that one thread starts and stops, and any thread reads.
pub(super) struct BusyClock {
    origin: Instant,
    /// The sum of the times at which it was stopped, less those at which it was started, in nanoseconds. That is its
    /// total while it stands. While it runs it is negative, and adding the present time gives the total.
    sum: AtomicI64,
    /// A reading that races with a start or a stop can be a little off, and must not make the total go back.
    highest_reading: AtomicI64,
}

impl BusyClock {
    fn new() -> BusyClock {
        BusyClock { origin: Instant::now(), sum: AtomicI64::new(0), highest_reading: AtomicI64::new(0) }
    }

    /// Never zero, so that a start always makes the sum negative.
    fn now(&self) -> i64 {
        self.origin.elapsed().as_nanos() as i64 + 1
    }

    pub(super) fn set_running(&self, is_running: bool) {
        let sum = self.sum.load(Relaxed);
        if is_running != (sum < 0) {
            self.sum.store(if is_running { sum - self.now() } else { sum + self.now() }, Relaxed);
        }
    }

    fn read(&self) -> Duration {
        // The clock comes first, so that a reader who is held up in between reads too little rather than too much.
        let (now, sum) = (self.now(), self.sum.load(Relaxed));
        let total = if sum < 0 { sum + now } else { sum };
        Duration::from_nanos(self.highest_reading.fetch_max(total, Relaxed).max(total) as u64)
    }
}
