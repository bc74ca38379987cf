//! The life of a loop: [`IoLoop`] opens it, runs it and closes it, and [`run`] does all three.

use super::builder::Builder;
use super::core::{Core, Handle, Phase};
use super::host::{self, Host};
use super::linger::Linger;
use super::remote::pool::Jobs;
use super::report::{self, LoopError, Reporter};
use super::sched::debug::SpawnedAt;
use super::timers::deadline_after;
use super::turn::{Main, RingWaits, Run, begin_turn, collect_mail, fire, run_next_job};
use super::watchdog::Watchdog;
use super::{current, handlers, wait};
use crate::buf::vec_cache;
use crate::ring::{FdPoll, PollOwner, Ring, StartFallback, Trigger, Wait};
use libc::c_short;
use std::cell::RefCell;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Instant;
use std::{fmt, io};

#[cfg(any(feature = "fallback", feature = "testing"))]
const FALLBACK: Option<StartFallback> = Some(crate::fallback::start);
#[cfg(not(any(feature = "fallback", feature = "testing")))]
const FALLBACK: Option<StartFallback> = None;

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
/// If io_uring cannot start, in which case the message names the likely cause and the remedy, or if closing fails,
/// as it does when it has to give up on queued bytes.
///
/// # Panics
///
/// If a loop is already running on this thread. A panic in `main` resumes here.
#[track_caller]
pub fn run<F: Future>(main: F) -> io::Result<F::Output> {
    run_with(&Builder::default(), main)
}

/// As [`run`], with these settings.
#[track_caller]
pub(crate) fn run_with<F: Future>(settings: &Builder, main: F) -> io::Result<F::Output> {
    current::assert_none_running();
    let io_loop = settings.build()?;
    let output = io_loop.run_before_close(Location::caller(), main);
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
    host: Option<Box<dyn Host>>,
    watchdog: RefCell<Option<Watchdog>>,
    _spares: vec_cache::Keeper,
}

impl Builder {
    /// Creates the loop, which belongs to the calling thread.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a setting out of range, or settings that conflict. If io_uring cannot start, the message
    /// names the likely cause and the remedy.
    pub fn build(&self) -> io::Result<IoLoop> {
        let mut io_loop =
            IoLoop { handle: open(self)?, host: None, watchdog: None.into(), _spares: vec_cache::Keeper::new() };
        let core = &io_loop.handle.core;
        io_loop.host = self.start_host.map(|start| start(self, core.ring.descriptor())).transpose()?;
        if let Some(host) = &io_loop.host {
            core.local(|| host.thread_context());
        }
        if let Some(pulse) = core.meter.pulse.clone() {
            io_loop.watchdog.replace(Some(Watchdog::start(self, pulse, core.inbox.address.clone())?));
        }
        Ok(io_loop)
    }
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
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let task = io_loop.handle().spawn(async { 6 });
    /// let six = io_loop.run_until_complete(task)?;
    /// assert_eq!(io_loop.run_until_complete(async { six * 7 }), 42);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If a loop is already running on this thread, or the kernel reports that the ring is broken. A panic in
    /// `future` resumes here, and the loop stays usable.
    #[track_caller]
    pub fn run_until_complete<F: Future>(&self, future: F) -> F::Output {
        self.run_future(future, Location::caller(), true)
    }

    /// Leaves what is still queued to the close, which returns its failures. `location` is the user's line.
    #[track_caller]
    pub(crate) fn run_before_close<F: Future>(&self, location: SpawnedAt, future: F) -> F::Output {
        self.run_future(future, location, false)
    }

    #[track_caller]
    fn run_future<F: Future>(&self, future: F, location: SpawnedAt, settles: bool) -> F::Output {
        current::assert_none_running();
        self.handle.core.run_at.set(Some(location));
        let _current = current::enter(&self.handle.core);
        let (mut future, mut output) = (pin!(Some(future)), None);
        self.run_main(&mut |cx| {
            output = Some(ready!(future.as_mut().as_pin_mut().expect("it has yet to end").poll(cx)));
            // Its destructors run here, where they still find the host.
            future.set(None);
            Poll::Ready(())
        });
        if settles {
            self.handle.settle();
        }
        output.expect("the loop ran until the future was ready")
    }

    /// Runs the loop until one [`Handle::stop`] or [`Remote::stop`](crate::Remote::stop), even one that came before this call.
    ///
    /// The turn in which the stop arrives is finished first.
    ///
    /// # Panics
    ///
    /// If a loop is already running on this thread, or the kernel reports that the ring is broken.
    #[track_caller]
    pub fn run_forever(&self) {
        current::assert_none_running();
        self.handle.core.run_at.set(Some(Location::caller()));
        let _current = current::enter(&self.handle.core);
        collect_mail(&self.handle.core, usize::MAX);
        self.drive(Run::new(&mut |_| Poll::Pending, true));
        self.handle.settle();
    }

    fn run_main<'a>(&self, main: &'a mut Main<'a>) {
        // All that was sent before the run comes before the main future.
        collect_mail(&self.handle.core, usize::MAX);
        self.handle.core.scheduler.start_main();
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| self.drive(Run::new(main, false)))) {
            report::print_remedy(&payload);
            resume_unwind(payload);
        }
    }

    fn drive(&self, mut run: Run<'_>) {
        // The time since the last run was not spent on the foreground.
        self.handle.core.share.set_waiting_since(None);
        match &self.host {
            Some(host) => host::run_as_guest(&self.handle.core, run, &**host),
            None => _ = run.turns(&self.handle.core, &mut RingWaits, &|| ()),
        }
    }

    /// A handle for scheduling work on this loop, from its own thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Closes the loop, as dropping it does, and tells whether that worked.
    ///
    /// Unfinished tasks and callbacks are dropped. Queued bytes are sent for as long as their peers keep taking them,
    /// and running blocking jobs get [`close_timeout`](Builder::close_timeout) to finish. What is left of either goes
    /// to the error handler. Then every operation is cancelled and reaped.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let mut task = io_loop.handle().spawn(std::future::pending::<()>());
    /// io_loop.close()?;
    /// assert!(task.result().unwrap().unwrap_err().is_cancelled());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - If bytes for which a call said `Ok` could not be sent, unless to a connection that a listener accepted: a
    ///   client does not decide how a server exits.
    /// - If the kernel would not give up an operation, as on a dead network mount. Its memory is leaked, never freed
    ///   under the kernel.
    pub fn close(self) -> io::Result<()> {
        self.close_or_hurry(&|| false)
    }

    /// As [`close`](Self::close), but once `is_hurried` says so, it waits only one `close_timeout` more.
    pub(crate) fn close_or_hurry(self, is_hurried: &dyn Fn() -> bool) -> io::Result<()> {
        self.close_once(is_hurried)?.map_or(Ok(()), Err)
    }

    /// Gives the loss of bytes that the close is to return, if there was one. Does nothing the second time.
    fn close_once(&self, is_hurried: &dyn Fn() -> bool) -> io::Result<Option<io::Error>> {
        if self.handle.is_closed() {
            return Ok(None);
        }
        // The close waits for threads and the kernel, which is no stall.
        drop(self.watchdog.take());
        let (_current, mut result) = (current::enter(&self.handle.core), Ok(None));
        let mut close = || result = close(&self.handle, self.host.as_deref(), is_hurried);
        match &self.host {
            Some(host) => host.enter(&mut close),
            None => close(),
        }
        result
    }
}

impl Drop for IoLoop {
    fn drop(&mut self) {
        let reporter = self.handle.reporter();
        // The error handler has heard of lost bytes already.
        if let Err(error) = self.close_once(&|| false) {
            reporter.report(LoopError::io("closing the loop failed", error));
        }
    }
}

impl fmt::Debug for IoLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IoLoop").field(&self.handle()).finish()
    }
}

fn open(settings: &Builder) -> io::Result<Handle> {
    if settings.max_blocking_threads == 0 {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "max_blocking_threads must be at least 1"));
    }
    let ring = Ring::new(&settings.ring, FALLBACK)?;
    let eventfd = crate::sys::eventfd().map_err(|error| {
        let why = format!("cannot create the loop's eventfd: {error}: raise RLIMIT_NOFILE (ulimit -n)");
        io::Error::new(error.kind(), why)
    })?;
    let eventfd = Arc::new(File::from(eventfd));
    let handle = Handle { core: Rc::new(Core::new(settings.clone(), ring, eventfd.clone())) };
    handle.core.counters.own_operations.add(1);
    Rc::new(WakePoll { handle: handle.clone(), eventfd }).start();
    Ok(handle)
}

/// The poll through which other threads end the loop's wait; the turn then finds the mail. An edge-triggered poll fires
/// on every write to an eventfd, so the counter is never read.
struct WakePoll {
    handle: Handle,
    eventfd: Arc<File>,
}

impl WakePoll {
    fn start(self: Rc<Self>) {
        let poll =
            FdPoll { fd: self.eventfd.as_raw_fd(), owner: self.clone(), events: libc::POLLIN, trigger: Trigger::Edge };
        self.handle.ring().poll(poll);
    }
}

impl PollOwner for WakePoll {
    fn ready(self: Rc<Self>, _: c_short, events: io::Result<c_short>, last: bool) {
        match events {
            // Somebody closed the descriptor behind our back; trying again would spin.
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => {
                self.handle.report(LoopError::io("other threads can no longer wake the loop", error));
            }
            // The kernel ends the poll if the completion queue overflows.
            _ if last && !self.handle.ring().is_closed() => self.start(),
            _ => {}
        }
    }
}

/// Closes the current loop, and gives the first loss of bytes that fails the close.
fn close(handle: &Handle, host: Option<&dyn Host>, is_hurried: &dyn Fn() -> bool) -> io::Result<Option<io::Error>> {
    let core = &*handle.core;
    core.set_phase(Phase::Closing);
    core.inbox.begin_close();
    let linger = Linger::begin_close(handle);
    handlers::remove_all(handle);
    core.scheduler.cancel_all();
    drop_jobs(core);
    // Each runtime's tasks may hold the other's sockets. So ours are dropped while the host still works, and the
    // host's while the ring can still send what they had queued.
    if let Some(host) = host {
        Reporter::contain("a destructor", || host.shut_down(core.settings.close_timeout));
        drop_jobs(core);
    }
    let finished = finish_work(core, is_hurried);
    let reaped = core.ring.close(|| _ = wait::reap(core));
    core.inbox.close(core.id());
    drop_jobs(core);
    Jobs::close(core);
    drop_jobs(core);

    core.set_phase(Phase::Closed);
    for local in core.take_locals() {
        Reporter::contain("a destructor", || drop(local));
    }
    Reporter::contain("a destructor", || drop(core.scheduler.take_all()));
    // The handler may hold a `Handle`, and so keep the loop's memory alive.
    report::replace_current(None);
    Reporter::contain("the error handler's destructor", || drop(core.take_reporter()));
    finished.and(reaped).map(|()| linger.loss.take())
}

/// Drops tasks and callbacks until their destructors stop making new ones.
fn drop_jobs(core: &Core) {
    collect_mail(core, usize::MAX);
    loop {
        while core.scheduler.ready() > 0 {
            for _ in 0..begin_turn(core) {
                _ = run_next_job(core, &mut |_| Poll::Pending);
            }
        }
        let Some(action) = core.timers.pop_any() else { return core.run_deferred() };
        fire(core, action);
    }
}

/// Waits for queued bytes for as long as `linger` allows, and for blocking jobs until `close_timeout`.
fn finish_work(core: &Core, is_hurried: &dyn Fn() -> bool) -> io::Result<()> {
    let one_timeout = || deadline_after(Instant::now(), core.settings.close_timeout);
    let (jobs_deadline, mut senders_deadline) = (one_timeout(), None);
    loop {
        if senders_deadline.is_none() && is_hurried() {
            senders_deadline = Some(one_timeout());
        }
        let now = Instant::now();
        let wait = match senders_deadline {
            None if core.busy_senders.get() > 0 => Wait::Forever,
            Some(deadline) if core.busy_senders.get() > 0 && now < deadline => Wait::AtMost(deadline - now),
            _ if Jobs::is_any_running(core) && now < jobs_deadline => Wait::AtMost(jobs_deadline - now),
            _ => return Ok(()),
        };
        wait::sleep(core, wait)?;
        drop_jobs(core);
    }
}
