//! Other threads: [`Remote`], the mailbox through which they reach a loop, and the loop's own blocking threads.

pub(super) mod inbox;
mod mailbox;
pub(super) mod pool;

use super::current;
use super::stats::Stats;
use inbox::Address;
use std::sync::Arc;
// For `mailbox.rs`, which a test gives loom's instead.
use std::sync::{Mutex, MutexGuard, atomic::AtomicU8};
use std::{error, fmt, io};

/// A handle to a loop that any thread may use. It does not keep the loop open.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// let remote = io_loop.handle().remote();
/// std::thread::spawn(move || {
///     remote.call_soon(|| println!("on the loop's thread")).unwrap();
///     remote.stop();
/// });
/// io_loop.run_forever();
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote {
    address: Arc<Address>,
}

impl Remote {
    pub(super) fn new(address: Arc<Address>) -> Remote {
        Remote { address }
    }

    /// Runs `f` on the loop's thread, with the loop current. Closures run in the order in which they were sent.
    ///
    /// A running loop takes on at most 128 in a turn, so a flood holds up neither I/O nor timers. Those that wait take
    /// memory without limit; to slow the sender down instead, use a bounded channel.
    ///
    /// # Errors
    ///
    /// If the loop is closed. A loop that closes before it gets to `f` drops it.
    #[track_caller]
    pub fn call_soon(&self, f: impl FnOnce() + Send + 'static) -> Result<(), Closed> {
        if self.is_closed() {
            return Err(Closed(()));
        }
        self.address.call((Box::new(f), std::panic::Location::caller())).map_err(|_| Closed(()))
    }

    /// Ends [`IoLoop::run_forever`](super::IoLoop::run_forever), after the closures sent before this call have run.
    pub fn stop(&self) {
        _ = self.call_soon(|| current::with(|core| core.expect("its loop runs a closure").request_stop()));
    }

    /// The loop's counters as they are now. This never waits for the loop and never wakes it, so it answers just as
    /// well while the loop is stuck, asleep or between two runs. A closed loop keeps its totals.
    ///
    /// The counters are read one after another, so those of a running loop may be a moment apart.
    ///
    /// ```
    /// ringloop::run(async {
    ///     let remote = ringloop::Handle::current().remote();
    ///     ringloop::spawn(async {});
    ///     // The loop is held up until the thread has its answer.
    ///     let stats = std::thread::spawn(move || remote.stats()).join().unwrap();
    ///     assert_eq!((stats.tasks(), stats.run_queue_len()), (1, 1));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.address.counters.read()
    }

    /// Whether the loop is closed, or has begun to close.
    pub fn is_closed(&self) -> bool {
        self.address.is_closing()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("closed", &self.is_closed()).finish()
    }
}

/// The error for work sent to a loop that is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed(pub(crate) ());

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the loop is closed")
    }
}

impl error::Error for Closed {}

impl From<Closed> for io::Error {
    fn from(closed: Closed) -> io::Error {
        io::Error::other(closed)
    }
}
