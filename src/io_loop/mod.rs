//! The event loop: it runs what is ready, waits on the ring, and dispatches completions and timers.
//!
//! 1. A loop and all that it owns stay on one thread. Other threads reach it only through its inbox.
//! 2. User code (polls, callbacks, wakers, destructors) may call back in, so none runs while anything is borrowed.
//! 3. A panic in user code other than the main future is caught and reported, and the loop goes on.

mod blocks;
pub(crate) mod budget;
mod builder;
mod callback;
mod cell;
mod close;
mod current;
mod fd_watch;
mod handle;
mod handlers;
mod home;
mod inbox;
mod inspect;
mod mailbox;
mod op;
mod remote;
mod report;
mod scheduler;
mod stats;
mod timers;
mod turn;
mod waker;

pub use builder::Builder;
pub use callback::Scheduled;
pub use current::now;
pub use handle::Handle;
pub use handlers::{HandlerId, Interest, Ready};
pub use inspect::{TaskInfo, TaskState};
pub use remote::{Closed, Remote};
pub use report::{LoopError, LoopErrorKind};
pub use stats::Stats;

pub(crate) use cell::{Exit, Finish, Runnable, Shared};
pub(crate) use close::Service;
pub(crate) use current::{is_loop_running, keep_wait_reason, next_rotation, waiting_for};
pub(crate) use fd_watch::FdWatch;
pub(crate) use home::Home;
pub(crate) use op::Op;
pub(crate) use report::{Panic, Payload, Reporter};
pub(crate) use timers::{Alarm, deadline_after};
pub(crate) use turn::BeforeWait;
pub(crate) use waker::{WakeKey, WakerSlot};

use std::pin::pin;
use std::sync::{Mutex, MutexGuard};
use std::task::Poll;
use std::{fmt, io};

/// Runs `main` to its end on a new loop, and closes the loop.
///
/// Tasks that are unfinished by then are dropped; see [`IoLoop::close`].
///
/// ```
/// let answer = ringloop::run(async { ringloop::spawn(async { 6 * 7 }).await })??;
/// assert_eq!(answer, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// If io_uring cannot start, in which case the message names the likely cause and the remedy, or if closing fails.
///
/// # Panics
///
/// If a loop is already running on this thread. A panic in `main` resumes here.
#[track_caller]
pub fn run<F: Future>(main: F) -> io::Result<F::Output> {
    current::assert_none_running();
    let io_loop = IoLoop::new()?;
    let output = io_loop.run_until_complete(main);
    io_loop.close()?;
    Ok(output)
}

/// An event loop on one io_uring. Dropping it closes it.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// let handle = io_loop.handle();
/// handle.call_soon(|| println!("first"));
/// handle.call_later(std::time::Duration::from_millis(1), || ringloop::Handle::current().stop());
/// io_loop.run_forever();
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct IoLoop {
    handle: Handle,
    _spares: crate::ring::spare::Keeper,
}

impl IoLoop {
    /// A loop with default settings.
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`].
    pub fn new() -> io::Result<IoLoop> {
        Builder::default().build()
    }

    /// Settings for a new loop.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs the loop until `future` ends. Unfinished tasks carry on the next time the loop runs.
    ///
    /// [`Handle::stop`] does not end this call.
    ///
    /// # Panics
    ///
    /// If a loop is already running on this thread, or the kernel reports that the ring is broken. A panic in
    /// `future` resumes here, and the loop stays usable.
    #[track_caller]
    pub fn run_until_complete<F: Future>(&self, future: F) -> F::Output {
        current::assert_none_running();
        let _current = current::enter(&self.handle);
        let mut output = None;
        {
            let mut future = pin!(future);
            self.handle.core.run_main(&mut |cx| future.as_mut().poll(cx).map(|value| output = Some(value)));
        }
        self.handle.core.settle();
        output.expect("the loop ran until the future was ready")
    }

    /// Runs the loop until one [`Handle::stop`] or [`Remote::stop`], even one that came before this call.
    ///
    /// The turn in which the stop arrives is finished first.
    ///
    /// # Panics
    ///
    /// If a loop is already running on this thread, or the kernel reports that the ring is broken.
    #[track_caller]
    pub fn run_forever(&self) {
        current::assert_none_running();
        let _current = current::enter(&self.handle);
        self.handle.core.run_until_stopped();
        self.handle.core.settle();
    }

    /// A handle for scheduling work on this loop, from its own thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Closes the loop, as dropping it does, and tells whether that worked.
    ///
    /// Unfinished tasks and callbacks are dropped. Queued bytes and running blocking jobs get
    /// [`close_timeout`](Builder::close_timeout) to finish, and what is left of them goes to the error handler.
    /// Then every operation is cancelled and reaped.
    ///
    /// # Errors
    ///
    /// If the kernel would not give up an operation, as on a dead network mount. Its memory is leaked, never freed
    /// under the kernel.
    pub fn close(self) -> io::Result<()> {
        self.handle.close()
    }
}

impl Drop for IoLoop {
    fn drop(&mut self) {
        let reporter = self.handle.reporter();
        if let Err(error) = self.handle.close() {
            reporter.report(LoopError::io("closing the loop failed", error));
        }
    }
}

impl fmt::Debug for IoLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IoLoop").field(&self.handle).finish()
    }
}

/// Polls the future that `run_until_complete` was given.
type Main<'a> = dyn FnMut(&mut std::task::Context<'_>) -> Poll<()> + 'a;
