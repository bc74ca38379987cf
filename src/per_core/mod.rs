//! One loop for each core. The kernel spreads connections over the loops, which share nothing but the
//! [channels](Worker::channels) that they ask for.
//!
//! ```no_run
//! use ringloop::per_core::{self, PerCore};
//!
//! let listeners = per_core::Listeners::bind("127.0.0.1:7000", 4)?;
//! PerCore::new(4).run(async |_worker| -> std::io::Result<()> {
//!     let listener = listeners.take()?;
//!     loop {
//!         let (mut stream, _) = listener.accept().await?;
//!         ringloop::spawn(async move { stream.write_all(b"hello\n").await });
//!     }
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod listeners;
mod team;

pub use listeners::Listeners;

use crate::io_loop::{Builder, Remote};
use crate::sync::mpsc::{Receiver, Sender};
use crate::sys::process;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::{fmt, io, panic, thread};
use team::Team;

/// Runs one async function on several loops at once, each on a thread of its own. The first is the caller's.
#[derive(Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct PerCore {
    threads: usize,
    pin: bool,
    builder: Builder,
    team: Arc<Team>,
}

/// One loop for each core that the process may use.
impl Default for PerCore {
    fn default() -> PerCore {
        PerCore::new(thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }
}

impl PerCore {
    /// This many loops. For one on each core, use `PerCore::default()`.
    pub fn new(threads: usize) -> PerCore {
        PerCore { threads, pin: false, builder: Builder::default(), team: Arc::new(Team::new()) }
    }

    /// Pins each loop's thread to one of the cores that the process may use, in turn; off by default.
    ///
    /// A loop's blocking threads inherit its core.
    pub fn pin(mut self, enabled: bool) -> PerCore {
        self.pin = enabled;
        self
    }

    /// The settings of every loop.
    pub fn builder(mut self, builder: Builder) -> PerCore {
        self.builder = builder;
        self
    }

    /// A handle with which any thread can stop all the loops, even before they start.
    pub fn stopper(&self) -> Stopper {
        Stopper { team: self.team.clone() }
    }

    /// Runs `main` on every loop, and blocks until all have closed. No `main` starts until every loop exists.
    ///
    /// Returns each loop's result, by index, or `None` for one that was stopped first.
    ///
    /// # Errors
    ///
    /// The first error of a `main`, or of starting a thread or loop. It stops the other loops. An error in
    /// [closing](crate::IoLoop::close) a loop is returned too, but stops no other.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread. A panic in a `main` stops the other loops and resumes here.
    #[track_caller]
    pub fn run<T, E>(self, main: impl AsyncFn(Worker) -> Result<T, E> + Sync) -> Result<Vec<Option<T>>, E>
    where
        T: Send,
        E: From<io::Error> + Send,
    {
        if self.threads == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the number of threads must be at least 1").into());
        }
        let cores = if self.pin { process::allowed_cores()? } else { Vec::new() };
        let (first_error, location) = (Mutex::new(None), panic::Location::caller());
        let note = |error: E| _ = first_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        let fail = |error: E| {
            note(error);
            self.team.stop();
        };
        let work = |index: usize| {
            let core = index.checked_rem(cores.len()).map(|at| cores[at]);
            let outcome =
                panic::catch_unwind(panic::AssertUnwindSafe(|| self.work(index, core, location, &main, &fail)));
            let (value, closed) = outcome.inspect_err(|_| self.team.stop())?.unwrap_or((None, Ok(())));
            closed.unwrap_or_else(|error| note(error.into()));
            Ok(value)
        };
        let outcomes: Vec<_> = thread::scope(|scope| {
            let start = |index| {
                let thread = thread::Builder::new().name(format!("ringloop-{index}"));
                thread.spawn_scoped(scope, move || work(index)).map_err(|error| fail(error.into())).ok()
            };
            let threads: Vec<_> = (1..self.threads).map_while(start).collect();
            // In a process with one thread, every system call that names a descriptor is cheaper.
            let others = threads.into_iter().map(|thread| thread.join().and_then(|outcome| outcome));
            std::iter::once(work(0)).chain(others).collect()
        });
        if self.pin {
            process::confine_this_thread(&cores).unwrap_or_else(|error| fail(error.into()));
        }
        let results = outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)));
        let results = results.collect();
        first_error.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(results), Err)
    }

    /// Gives the value of `main`, and how the loop closed, if it started.
    fn work<T, E: From<io::Error>>(
        &self,
        index: usize,
        core: Option<usize>,
        location: &'static panic::Location<'static>,
        main: &impl AsyncFn(Worker) -> Result<T, E>,
        fail: &impl Fn(E),
    ) -> Option<(Option<T>, io::Result<()>)> {
        let started =
            core.map_or(Ok(()), |core| process::confine_this_thread(&[core])).and_then(|()| self.builder.build());
        let io_loop = started.map_err(|error| fail(error.into())).ok()?;
        let remotes = self.team.meet(index, io_loop.handle().remote(), self.threads)?;
        let result = io_loop.run_before_close(location, async {
            let mut main = pin!(main(Worker { index, remotes, stopper: self.stopper() }));
            let mut enrolled = false;
            poll_fn(|cx| {
                let stopped = if enrolled { self.team.is_stopped() } else { self.team.enrol(index, cx.waker()) };
                enrolled = true;
                if stopped { Poll::Ready(None) } else { main.as_mut().poll(cx).map(Some) }
            })
            .await
        });
        let value = result.and_then(|result| result.map_err(fail).ok());
        if value.is_some() {
            self.team.leave(index);
        }
        Some((value, io_loop.close_or_hurry(&|| self.team.is_stopped())))
    }
}

/// Stops every loop of a [`PerCore`], from any thread.
#[derive(Clone)]
pub struct Stopper {
    team: Arc<Team>,
}

impl Stopper {
    /// Drops each loop's main future and closes the loop. Queued bytes then get one
    /// [`close_timeout`](Builder::close_timeout) in all, however steadily their peers read.
    pub fn stop_all(&self) {
        self.team.stop();
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopper").field("stopped", &self.team.is_stopped()).finish()
    }
}

/// One loop's view of its [`PerCore`].
#[derive(Clone, Debug)]
pub struct Worker {
    index: usize,
    remotes: Vec<Remote>,
    stopper: Stopper,
}

impl Worker {
    /// This loop's number, from zero.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Every loop's [`Remote`], this one's included, by index.
    pub fn remotes(&self) -> &[Remote] {
        &self.remotes
    }

    /// Says that this worker is ready, and waits until every other one has said so too, or has returned `Ok`. If one
    /// fails first, all are stopped, and the call never returns. Later calls return at once.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The worker counts as ready from the first poll, even if the call is dropped.
    ///
    /// ```
    /// ringloop::per_core::PerCore::new(2).run(async |worker| {
    ///     let _settings = ringloop::fs::read("/proc/self/cmdline").await?;
    ///     worker.ready().await;
    ///     if worker.index() == 0 {
    ///         println!("every worker has started");
    ///     }
    ///     Ok::<_, std::io::Error>(())
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn ready(&self) {
        self.stopper.team.set_ready(self.index);
        self.stopper.team.all_ready().await;
    }

    /// Gives every worker a channel that holds `capacity` items. Returns a sender to each, this one included, by index,
    /// and this one's receiver. They work at once, even if the others have yet to call this.
    ///
    /// Every worker makes the same calls in the same order, and the nth calls belong together. The receiver ends once
    /// every worker has dropped its sender to it, this one too. A worker that returns without calling has dropped all.
    ///
    /// # Panics
    ///
    /// If `capacity` is zero, another worker's call was for another type, or this worker's `main` has returned.
    ///
    /// ```
    /// let heard = ringloop::per_core::PerCore::new(3).run(async |worker| {
    ///     let (workers, mut inbox) = worker.channels(16);
    ///     let next = &workers[(worker.index() + 1) % workers.len()];
    ///     next.send(worker.index()).await.map_err(std::io::Error::other)?;
    ///     Ok::<_, std::io::Error>(inbox.recv().await.unwrap())
    /// })?;
    /// assert_eq!(heard, [Some(2), Some(0), Some(1)]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn channels<T: Send + 'static>(&self, capacity: usize) -> (Vec<Sender<T>>, Receiver<T>) {
        self.stopper.team.channels(self.index, capacity)
    }

    /// As [`Stopper::stop_all`].
    pub fn stop_all(&self) {
        self.stopper.stop_all();
    }
}
