//! A loop's settings.

use super::host::Host;
use super::watchdog::{OnStall, Stall};
use crate::ring::{Backend, RingConfig};
use std::ops::Deref;
use std::os::fd::RawFd;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Makes the host for a loop with these settings, whose ring has this descriptor.
type StartHost = fn(&Builder, RawFd) -> io::Result<Box<dyn Host>>;

#[cfg(feature = "tokio-runtime")]
type ConfigureTokio = dyn Fn(&mut tokio::runtime::Builder) + Send + Sync;

/// A closure among the settings, which leaves them `Clone`, `Debug` and unwind safe.
pub(crate) struct UserFn<F: ?Sized>(AssertUnwindSafe<Arc<F>>);

impl<F: ?Sized> UserFn<F> {
    pub(crate) fn new(f: Arc<F>) -> UserFn<F> {
        UserFn(AssertUnwindSafe(f))
    }
}

impl<F: ?Sized> Clone for UserFn<F> {
    fn clone(&self) -> UserFn<F> {
        UserFn::new(self.0.clone())
    }
}

impl<F: ?Sized> Deref for UserFn<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: ?Sized> fmt::Debug for UserFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Settings for a new [`IoLoop`](crate::IoLoop). The defaults suit most programs.
///
/// ```
/// let io_loop = ringloop::IoLoop::builder().entries(64).recv_buffers(128, 4096).build()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    pub(crate) ring: RingConfig,
    pub(super) close_timeout: Duration,
    pub(super) busy_poll: Duration,
    pub(crate) virtual_time: bool,
    pub(super) track_busy_time: bool,
    pub(crate) start_host: Option<StartHost>,
    #[cfg(feature = "tokio-runtime")]
    pub(crate) tokio_settings: Vec<UserFn<ConfigureTokio>>,
    pub(crate) debug: bool,
    pub(super) slow_job_limit: Duration,
    pub(super) on_stall: Option<OnStall>,
    pub(super) linger_timeout: Duration,
    pub(super) max_blocking_threads: usize,
    pub(super) blocking_keep_alive: Duration,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder {
            ring: RingConfig::default(),
            close_timeout: Duration::from_secs(2),
            busy_poll: Duration::ZERO,
            virtual_time: false,
            track_busy_time: false,
            start_host: None,
            #[cfg(feature = "tokio-runtime")]
            tokio_settings: Vec::new(),
            debug: false,
            slow_job_limit: Duration::from_millis(100),
            on_stall: None,
            linger_timeout: Duration::from_secs(15),
            max_blocking_threads: 64,
            blocking_keep_alive: Duration::from_secs(10),
        }
    }
}

impl Builder {
    /// What carries out the loop's operations; [`Backend::Auto`] by default.
    pub fn backend(mut self, backend: Backend) -> Builder {
        self.ring.backend = backend;
        self
    }

    /// The size of the submission queue, from 1 to 32,768; 256 by default.
    ///
    /// It limits how many operations one system call submits, not how many are in flight.
    pub fn entries(mut self, entries: u32) -> Builder {
        self.ring.entries = entries;
        self
    }

    /// The pool that receives take buffers from: `count` (1 to 32,768) of `size` bytes (1 to 1 GiB) each; 512 of
    /// 32 KiB by default. Only buffers in use take memory, and a pool that is too small only slows things down.
    pub fn recv_buffers(mut self, count: usize, size: usize) -> Builder {
        (self.ring.buffer_count, self.ring.buffer_size) = (count, size);
        self
    }

    /// As [`linger_timeout`](Builder::linger_timeout), once the loop closes; 2 s by default, which a TCP peer outlasts if
    /// it reads 200 KB a second. It is also the total time that running blocking jobs get.
    pub fn close_timeout(mut self, timeout: Duration) -> Builder {
        self.close_timeout = timeout;
        self
    }

    /// How long a stream that was dropped with bytes queued waits, in real time, for a peer that takes none of them;
    /// 15 s by default. Each 16 KiB that the peer takes earns a second back. TCP shows that in steps of about 128 KiB,
    /// so with the default, a peer that reads 20 KB a second gets everything.
    ///
    /// After that the loss goes to the error handler. A TCP peer sees a reset, and any other an ordinary end. Standard
    /// output and error have no limit.
    pub fn linger_timeout(mut self, timeout: Duration) -> Builder {
        self.linger_timeout = timeout;
        self
    }

    /// Spins for up to `time` before each sleep; off by default.
    ///
    /// This saves the cost of waking the thread when the next event comes that soon, and keeps a core busy under
    /// traffic. An idle loop still sleeps.
    pub fn busy_poll(mut self, time: Duration) -> Builder {
        self.busy_poll = time;
        self
    }

    /// Lets a loop with nothing to do wait up to `time` to gather completions, so that it wakes once for all of them;
    /// zero by default. Under moderate load that saves much CPU, for up to `time` more latency at each wait.
    ///
    /// The wait ends early once a few dozen have gathered, or a timer is due. An idle loop is not woken, and what
    /// arrives after the window is served at once. Before Linux 6.12 this does nothing.
    pub fn batch_window(mut self, time: Duration) -> Builder {
        self.ring.batch_window = time;
        self
    }

    /// Keeps [`Stats::busy_time`](crate::Stats::busy_time); off by default. Each sleep then costs two clock readings,
    /// and one more system call if there is something to submit.
    pub fn track_busy_time(mut self, enabled: bool) -> Builder {
        self.track_busy_time = enabled;
        self
    }

    /// Runs the loop on a clock that stands still, and jumps to the next timer when nothing else can run.
    ///
    /// The clock does not jump while a blocking job or a file operation is running, since those end by themselves.
    /// It does jump while operations wait for a peer: a socket, a pipe, a child process, a signal or another thread.
    /// Loopback traffic between tasks of the same loop arrives before a jump, unless TCP itself delays it.
    /// [`close_timeout`](Builder::close_timeout) and [`linger_timeout`](Builder::linger_timeout) stay in real time.
    ///
    /// ```
    /// use ringloop::time::{now, sleep};
    /// use std::time::Duration;
    ///
    /// let io_loop = ringloop::IoLoop::builder().virtual_time(true).build()?;
    /// io_loop.run_until_complete(async {
    ///     let start = now();
    ///     sleep(Duration::from_secs(3600)).await;
    ///     assert_eq!(now() - start, Duration::from_secs(3600));
    /// });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn virtual_time(mut self, enabled: bool) -> Builder {
        self.virtual_time = enabled;
        self
    }

    /// Turns on debug mode, which costs two clock readings for each poll; off by default.
    ///
    /// Each task then remembers where it was spawned, which client it serves and what it waits for, as
    /// [`Handle::dump_tasks`](crate::Handle::dump_tasks) shows. The error handler is told when a task, a callback or
    /// tokio's tasks have held the loop for longer than [`slow_callback_duration`](Builder::slow_callback_duration).
    pub fn debug(mut self, enabled: bool) -> Builder {
        self.debug = enabled;
        self
    }

    /// How long one poll or callback may take, in real time, before debug mode warns of it; 100 ms by default.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let io_loop = ringloop::IoLoop::builder().debug(true).slow_callback_duration(Duration::from_millis(1)).build()?;
    /// // Prints "ringloop: the main future held the loop for 2.1ms: ...".
    /// io_loop.run_until_complete(async { std::thread::sleep(Duration::from_millis(2)) });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn slow_callback_duration(mut self, limit: Duration) -> Builder {
        self.slow_job_limit = limit;
        self
    }

    /// Calls `f` on another thread when the loop has been stuck for `after`, once for each stall, and while it lasts.
    ///
    /// A loop is stuck while one poll or callback holds its thread, or tokio's tasks keep it from running. The [`Stall`]
    /// says which; of a task, it gives the name, the client and where it was spawned, with or without debug mode. A loop
    /// that is only busy, or waits, or is not being run, is not stuck, and neither is one in a stopped process. `after`
    /// is in real time, and at least 1 ms. The call may come an eighth of it late.
    ///
    /// Each loop gets a thread for this, which sleeps while the loop is idle. Each poll and spawn then costs some tens
    /// of nanoseconds more. A panic in `f` goes to the error handler. If `f` blocks, that only delays its next call for
    /// the same loop.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (alert, alerts) = std::sync::mpsc::channel();
    /// let settings = ringloop::IoLoop::builder()
    ///     .on_stall(Duration::from_millis(100), move |stall| _ = alert.send(stall.to_string()));
    /// settings.build()?.run_until_complete(async {
    ///     // This blocks the loop, until it has been found out.
    ///     let task = ringloop::spawn(async move { alerts.recv().unwrap() });
    ///     task.set_name("culprit");
    ///     assert!(task.await.unwrap().contains("by task \"culprit\", spawned at "));
    /// });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn on_stall(mut self, after: Duration, f: impl Fn(&Stall) + Send + Sync + 'static) -> Builder {
        self.on_stall = Some((after, UserFn::new(Arc::new(f))));
        self
    }

    /// The most threads that run this loop's blocking jobs at once, at least 1; 64 by default. Further jobs wait.
    pub fn max_blocking_threads(mut self, count: usize) -> Builder {
        self.max_blocking_threads = count;
        self
    }

    /// How long a blocking thread waits for another job before it exits; 10 s by default.
    pub fn blocking_keep_alive(mut self, time: Duration) -> Builder {
        self.blocking_keep_alive = time;
        self
    }

    /// The most kernel threads that carry out this loop's file operations at once, from 1 to 1,024; 16 by default.
    ///
    /// Buffered writes, syncs, `fs::stat` and changes to folders each take one while they run, so raise it to sync
    /// many files at once. Sockets take none.
    pub fn max_kernel_workers(mut self, count: u32) -> Builder {
        self.ring.kernel_workers = count;
        self
    }

    /// Whether the loop notes where each task comes from, and which job is running.
    pub(super) fn watches_jobs(&self) -> bool {
        self.debug || self.on_stall.is_some()
    }
}
