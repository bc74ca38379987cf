//! One loop for each core. [`Listeners`] spreads connections over the loops, which share nothing else but the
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

use crate::io_loop::{Builder, IoLoop, Remote, SpawnedAt};
use crate::signal::{interrupt_or_terminate, unix::hear_signals_since};
use crate::sync::mpsc::{Receiver, Sender};
use crate::sys::process;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::{fmt, io, panic, thread};
use team::{Latch, Team};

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
        PerCore { threads, pin: false, builder: Builder::default(), team: Arc::default() }
    }

    /// Pins each loop's thread to one of the cores that the process may use, in turn; off by default.
    ///
    /// The threads and children that ringloop starts for a loop may use all those cores, and so may tokio's blocking
    /// threads. The kernel's workers may use all but the loop's own. A thread or child that you start by other means
    /// inherits the loop's core, unless you start it inside [`spawn_blocking`](crate::task::spawn_blocking).
    pub fn pin(mut self, enabled: bool) -> PerCore {
        self.pin = enabled;
        self
    }

    /// The settings of every loop.
    pub fn builder(mut self, builder: Builder) -> PerCore {
        self.builder = builder;
        self
    }

    /// A handle with which any thread can stop or shut down all the loops, even before they start.
    pub fn stopper(&self) -> Stopper {
        Stopper { team: self.team.clone() }
    }

    /// Runs `main` on every loop, and blocks until all have closed. No `main` starts until every loop exists.
    ///
    /// Returns each loop's result, by index, or `None` for one that was stopped first.
    ///
    /// When a `main` fails or panics, the loops that have called [`Worker::shutdown_signal`] get that signal, and 30
    /// seconds to finish. The others are stopped at once.
    ///
    /// # Errors
    ///
    /// The first error of a `main`, or of starting a thread or loop. An error in [closing](crate::IoLoop::close) a loop
    /// is returned too, but ends no other.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread. A panic in a `main` resumes here, once the other loops have ended.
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
        self.team.signals_at_start();
        let run = Run { settings: &self, cores, location: panic::Location::caller(), first_error: Mutex::new(None) };
        let outcomes: Vec<_> = thread::scope(|scope| {
            let start = |index| {
                let (thread, run, main) = (thread::Builder::new().name(format!("ringloop-{index}")), &run, &main);
                thread.spawn_scoped(scope, move || run.work(index, main)).map_err(|error| run.fail(index, error.into()))
            };
            let threads: Vec<_> = (1..self.threads).map_while(|index| start(index).ok()).collect();
            // In a process with one thread, every system call that names a descriptor is cheaper.
            let others = threads.into_iter().map(|thread| thread.join().and_then(|outcome| outcome));
            std::iter::once(run.work(0, &main)).chain(others).collect()
        });
        process::unpin().unwrap_or_else(|error| run.note(error.into()));
        let results = outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)));
        let results = results.collect();
        run.first_error.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(results), Err)
    }
}

/// One call of [`PerCore::run`], as its threads see it.
struct Run<'a, E> {
    settings: &'a PerCore,
    /// Empty unless the loops are pinned.
    cores: Vec<usize>,
    location: SpawnedAt,
    first_error: Mutex<Option<E>>,
}

impl<E: From<io::Error>> Run<'_, E> {
    fn note(&self, error: E) {
        self.first_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
    }

    fn fail(&self, index: usize, error: E) {
        self.note(error);
        self.settings.team.fail(index);
    }

    /// A panic is a failure of the loop.
    fn catch<T>(&self, index: usize, step: impl FnOnce() -> T) -> thread::Result<T> {
        panic::catch_unwind(panic::AssertUnwindSafe(step)).inspect_err(|_| self.settings.team.fail(index))
    }

    /// The life of one loop. Gives the value of `main`, if it had one.
    fn work<T>(&self, index: usize, main: &impl AsyncFn(Worker) -> Result<T, E>) -> thread::Result<Option<T>> {
        let team = &self.settings.team;
        let started = self.catch(index, || self.start(index).map_err(|error| self.fail(index, error.into())))?;
        let Ok(io_loop) = started else { return Ok(None) };
        let Some((remotes, stop)) = team.meet(index, io_loop.handle().remote(), self.settings.threads) else {
            return Ok(None);
        };
        let worker = Worker { index, remotes, stopper: self.settings.stopper() };
        let outcome = self.catch(index, || {
            let result = io_loop.run_before_close(self.location, unless_stopped(&stop, async { main(worker).await }));
            result?.map_err(|error| self.fail(index, error)).inspect(|_| team.leave(index)).ok()
        });
        team.close_channels(index);
        let closed = self.catch(index, || io_loop.close_or_hurry(&|| stop.is_set() || team.is_grace_over()));
        let value = outcome?;
        closed?.unwrap_or_else(|error| self.note(error.into()));
        Ok(value)
    }

    fn start(&self, index: usize) -> io::Result<IoLoop> {
        if let Some(at) = index.checked_rem(self.cores.len()) {
            process::pin(self.cores[at], &self.cores)?;
        }
        let io_loop = self.settings.builder.build()?;
        hear_signals_since(&io_loop.handle(), self.settings.team.signals_at_start().clone());
        Ok(io_loop)
    }
}

async fn unless_stopped<T>(stop: &Latch, main: impl Future<Output = T>) -> Option<T> {
    let (mut stopped, mut main) = (pin!(stop.wait()), pin!(main));
    // One poll has the latch wake this task. From then on a look at its flag is enough.
    poll_fn(|cx| Poll::Ready(_ = stopped.as_mut().poll(cx))).await;
    poll_fn(|cx| if stop.is_set() { Poll::Ready(None) } else { main.as_mut().poll(cx).map(Some) }).await
}

/// Stops or shuts down every loop of a [`PerCore`], from any thread.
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

    /// Ends every [`Worker::shutdown_signal`], also those that are yet to be asked for. It stops no loop, and sets no
    /// limit on how long they take.
    pub fn shut_down(&self) {
        self.team.shutdown.set();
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
    /// fails first, this worker is stopped, and the call never returns. Later calls return at once.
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
        self.stopper.team.ready(self.index).await;
    }

    /// Ends at SIGINT or SIGTERM, at [`Stopper::shut_down`], or when another loop has failed; at once if that is past.
    ///
    /// The loop listens from this call on, whether or not the future is polled or kept: the two signals no longer end
    /// the process, and when another loop fails, this one gets 30 seconds to finish before it is stopped. The future is
    /// `Send`, and there may be any number of them.
    ///
    /// ```no_run
    /// use ringloop::per_core::{Listeners, PerCore};
    ///
    /// let listeners = Listeners::bind("127.0.0.1:7000", 4)?;
    /// PerCore::new(4).run(async |worker| {
    ///     let server = listeners.take()?.serve(async |mut stream, _| stream.write_all(b"hello\n").await)?;
    ///     worker.shutdown_signal().await;
    ///     server.close();
    ///     server.wait_closed().await;
    ///     std::io::Result::Ok(())
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A later call ends for the same cause.
    #[track_caller]
    pub fn shutdown_signal(&self) -> impl Future<Output = ()> + use<> {
        let team = self.stopper.team.clone();
        // This installs the handlers now, and is the loop's first listener. The task reports a failure to listen.
        drop(interrupt_or_terminate());
        if team.listen(self.index) {
            let team = team.clone();
            drop(self.remotes[self.index].spawn(|| team.watch_for_the_end()));
        }
        async move {
            team.check_signals();
            team.shutdown.wait().await;
        }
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
