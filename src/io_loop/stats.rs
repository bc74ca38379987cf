//! A snapshot of a loop's counters.

use super::Handle;

/// A loop's counters at one moment. They are always kept, and reading them takes constant time.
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
}

impl Stats {
    /// How many turns the loop has finished. A turn runs what is ready, and then collects completions and timers.
    pub fn turns(&self) -> u64 {
        self.turns
    }

    /// How often the loop has called `io_uring_enter`, or moved bytes or accepted a connection without the ring.
    ///
    /// Calls that only set things up or close them, such as `socket`, `setsockopt` and `close`, are not counted.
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
}

impl Handle {
    /// This loop's counters.
    pub fn stats(&self) -> Stats {
        let (core, ring) = (&self.core, self.core.ring.counts());
        Stats {
            turns: core.turns.get(),
            system_calls: ring.enters + ring.direct_calls,
            ring_operations: ring.operations,
            direct_calls: ring.direct_calls,
            bytes_in: ring.bytes_in,
            bytes_out: ring.bytes_out,
            // One is the loop's own wait for other threads.
            operations_in_flight: ring.in_flight.saturating_sub(1),
            free_buffers: ring.free_buffers,
            tasks: core.live_tasks.get(),
            timers: core.timers.borrow().pending(),
        }
    }
}
