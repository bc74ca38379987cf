//! [`Handle`], the counted reference to a loop: all that users, and the layers above, may ask of one.

use super::builder::Builder;
use super::cell::{Finish, Runnable, Shared};
use super::deferred::BeforeWait;
use super::handlers::{self, HandlerId, Interest, Ready};
use super::linger::{self, Lingerer};
use super::notes::Origin;
use super::remote::Remote;
use super::report::{LoopError, Reporter};
use super::scheduled::Scheduled;
use super::services::Service;
use super::state::{Core, HasCore, Phase};
use super::stats::Stats;
use super::task_info::TaskInfo;
use super::timers::deadline_after;
use super::{current, wait};
use crate::ring::{Backend, OpId, Ring};
use std::os::fd::AsFd;
use std::panic::Location;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, io};

/// A handle to a loop, for use on the loop's own thread. Cheap to clone.
///
/// It does not keep the loop open: once the loop has closed, tasks and callbacks given to it are dropped at once.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// let task = io_loop.handle().spawn(async { 6 * 7 });
/// assert_eq!(io_loop.run_until_complete(task)?, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handle {
    core: Rc<Core>,
}

impl Handle {
    /// The loop that is running, or closing, on this thread.
    ///
    /// ```
    /// ringloop::run(async {
    ///     ringloop::Handle::current().set_error_handler(|error| eprintln!("unhandled: {error}"));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If there is none.
    #[inline]
    #[track_caller]
    pub fn current() -> Handle {
        match Handle::try_current() {
            Some(handle) => handle,
            None => current::panic_no_loop(),
        }
    }

    /// The loop that is running, or closing, on this thread, if there is one.
    ///
    /// ```
    /// use ringloop::Handle;
    ///
    /// assert!(Handle::try_current().is_none());
    /// assert!(ringloop::run(async { Handle::try_current().is_some() })?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[inline]
    pub fn try_current() -> Option<Handle> {
        current::with(|core| core.cloned()).map(Handle::new)
    }

    /// A handle to this loop for other threads.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let remote = io_loop.handle().remote();
    /// std::thread::spawn(move || remote.stop());
    /// io_loop.run_forever();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn remote(&self) -> Remote {
        Remote::new(self.core.inbox.address())
    }

    /// Ends [`IoLoop::run_forever`](crate::IoLoop::run_forever) after this turn, or its next call if none is running.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.handle().spawn(async { ringloop::Handle::current().stop() });
    /// io_loop.run_forever();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn stop(&self) {
        self.core.request_stop();
    }

    /// Whether the loop is closed, or has begun to close.
    ///
    /// ```
    /// let handle = ringloop::run(async { ringloop::Handle::current() })?;
    /// assert!(handle.is_closed());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn is_closed(&self) -> bool {
        self.core.phase() != Phase::Open
    }

    /// What carries out this loop's operations: [`Backend::IoUring`] or [`Backend::Emulated`].
    ///
    /// ```
    /// let backend = ringloop::IoLoop::new()?.handle().backend();
    /// println!("running on {backend:?}");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn backend(&self) -> Backend {
        self.ring().backend()
    }

    /// The time on this loop's clock. It is the real time unless the loop has
    /// [`virtual_time`](Builder::virtual_time).
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().virtual_time(true).build()?;
    /// let (start, day) = (io_loop.handle().now(), std::time::Duration::from_secs(86_400));
    /// io_loop.run_until_complete(ringloop::time::sleep_until(start + day));
    /// assert_eq!(io_loop.handle().now(), start + day);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[inline]
    pub fn now(&self) -> Instant {
        self.core.now()
    }

    /// Runs `f` in the loop's next turn. Callbacks and tasks run in the order in which they became ready.
    ///
    /// A panic in `f` goes to the error handler. If the loop closes first, `f` is dropped.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.handle().call_soon(|| println!("first"));
    /// io_loop.run_until_complete(async { println!("second") });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn call_soon(&self, f: impl FnOnce() + 'static) -> Scheduled {
        Scheduled::new(self.core.schedule(None, Box::new(f), Location::caller()), &self.core)
    }

    /// Runs `f` once `delay` has passed, counted from this call. Otherwise as [`call_soon`](Handle::call_soon).
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.handle().call_later(std::time::Duration::from_millis(1), || ringloop::Handle::current().stop());
    /// io_loop.run_forever();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn call_later(&self, delay: Duration, f: impl FnOnce() + 'static) -> Scheduled {
        self.call_at(deadline_after(self.now(), delay), f)
    }

    /// Runs `f` once the loop's clock reaches `deadline`. Equal deadlines run in the order of the calls.
    /// Otherwise as [`call_soon`](Handle::call_soon).
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// let deadline = io_loop.handle().now() + std::time::Duration::from_millis(1);
    /// io_loop.handle().call_at(deadline, || println!("time is up"));
    /// io_loop.handle().call_at(deadline, || ringloop::Handle::current().stop());
    /// io_loop.run_forever();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn call_at(&self, deadline: Instant, f: impl FnOnce() + 'static) -> Scheduled {
        Scheduled::new(self.core.schedule(Some(deadline), Box::new(f), Location::caller()), &self.core)
    }

    /// Calls `f` in every turn in which `io` is ready for `interest`, until the handler is removed.
    ///
    /// The loop owns `io` meanwhile; pass an `Rc` to share it. Make it non-blocking, since another reader may get
    /// there first. Errors and hang-ups are always reported. A handler that panics is reported and removed.
    ///
    /// ```
    /// use ringloop::{Handle, Interest, IoLoop};
    /// use std::os::unix::net::UnixDatagram;
    ///
    /// let (io_loop, (ours, theirs)) = (IoLoop::new()?, UnixDatagram::pair()?);
    /// ours.set_nonblocking(true)?;
    /// io_loop.handle().add_handler(ours, Interest::READABLE, |socket, _ready| {
    ///     assert_eq!(socket.recv(&mut [0; 16]).unwrap(), 4);
    ///     Handle::current().stop();
    /// })?;
    /// theirs.send(b"ping")?;
    /// io_loop.run_forever();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the loop is closed.
    #[track_caller]
    pub fn add_handler<T: AsFd + 'static>(
        &self,
        io: T,
        interest: Interest,
        f: impl FnMut(&T, Ready) + 'static,
    ) -> io::Result<HandlerId> {
        handlers::add(&self.core, io, interest, f)
    }

    /// Removes a handler and drops what it owns. Returns false if there is no such handler.
    ///
    /// The handler is never called again. It may remove itself, and is then dropped when it returns.
    ///
    /// ```
    /// let (io_loop, (reader, _writer)) = (ringloop::IoLoop::new()?, std::io::pipe()?);
    /// let id = io_loop.handle().add_handler(reader, ringloop::Interest::READABLE, |_, _| {})?;
    /// assert!(io_loop.handle().remove_handler(id));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn remove_handler(&self, id: HandlerId) -> bool {
        handlers::remove(&self.core, id)
    }

    /// Replaces what happens to failures that nobody is left to receive; by default, a line on stderr.
    ///
    /// Each failure is reported once, and the loop goes on. If `f` panics, both failures go to stderr.
    ///
    /// ```
    /// let (io_loop, (log, lines)) = (ringloop::IoLoop::new()?, std::sync::mpsc::channel());
    /// io_loop.handle().set_error_handler(move |error| log.send(error.to_string()).unwrap());
    /// io_loop.handle().spawn(async { panic!("oops") });
    /// io_loop.run_until_complete(async {});
    /// assert_eq!(lines.recv().unwrap(), "a task panicked: oops");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_error_handler(&self, f: impl Fn(&LoopError) + 'static) {
        self.reporter().set_handler(Rc::new(f));
    }

    /// This loop's counters.
    ///
    /// ```
    /// ringloop::run(async {
    ///     let stats = ringloop::Handle::current().stats();
    ///     println!("{} tasks, {} ready, {} bytes in", stats.tasks(), stats.run_queue_len(), stats.bytes_in());
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        Stats::of(&self.core)
    }

    /// The spawned tasks that have yet to end. In [debug mode](crate::Builder::debug), each says where it was spawned
    /// and what it waits for.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().debug(true).build()?;
    /// io_loop.handle().spawn(ringloop::time::sleep(std::time::Duration::MAX)).set_name("janitor");
    /// io_loop.run_until_complete(async {});
    /// let tasks = io_loop.handle().dump_tasks();
    /// assert!(tasks[0].to_string().starts_with("janitor: waiting for a timer (spawned at "));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn dump_tasks(&self) -> Vec<TaskInfo> {
        self.core.scheduler.map_unfinished(Runnable::info)
    }
}

// For the layers above.
impl Handle {
    #[inline]
    pub(super) fn new(core: Rc<Core>) -> Handle {
        Handle { core }
    }

    /// Whether this is the loop that is running, or closing, on this thread.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        current::is(self.core.id())
    }

    pub(crate) fn settings(&self) -> &Builder {
        &self.core.settings
    }

    pub(crate) fn has_virtual_time(&self) -> bool {
        self.core.settings.virtual_time
    }

    #[inline]
    pub(crate) fn ring(&self) -> &Ring {
        &self.core.ring
    }

    pub(crate) fn reporter(&self) -> Rc<Reporter> {
        self.core.reporter()
    }

    pub(crate) fn report(&self, error: LoopError) {
        self.reporter().report(error);
    }

    /// Schedules `future` as a task that reports its end to `shared`.
    #[inline]
    #[track_caller]
    pub(crate) fn start<S: Finish<F::Output>, F: Future + 'static>(&self, shared: S, future: F) -> Shared<S> {
        self.start_from(Location::caller(), shared, future)
    }

    /// As [`start`](Self::start), for a task that was asked for at `location`.
    #[inline]
    pub(crate) fn start_from<S: Finish<F::Output>, F: Future + 'static>(
        &self,
        location: Origin,
        shared: S,
        future: F,
    ) -> Shared<S> {
        self.core.spawn(location, false, shared, future)
    }

    /// As [`start`](Self::start), for a task that runs in the time that the others leave.
    #[track_caller]
    pub(crate) fn start_in_background<S: Finish<F::Output>, F: Future + 'static>(
        &self,
        shared: S,
        future: F,
    ) -> Shared<S> {
        self.core.spawn(Location::caller(), true, shared, future)
    }

    /// Does `work` once this turn's jobs have all run.
    #[inline]
    pub(crate) fn defer(&self, work: Rc<dyn BeforeWait>) {
        self.core.deferred.push(work);
    }

    /// How many jobs were ready when this turn began.
    #[inline]
    pub(crate) fn jobs_in_turn(&self) -> usize {
        self.core.meter.jobs_in_turn()
    }

    /// Counts a send, and returns how many this turn had before it.
    #[inline]
    pub(crate) fn count_send(&self) -> usize {
        self.core.meter.count_send()
    }

    /// Whether blocking the thread would hold up nothing but the main future.
    pub(crate) fn has_no_other_work(&self) -> bool {
        let stats = self.stats();
        stats.tasks() + stats.timers() + stats.operations_in_flight() + stats.run_queue_len() == 0
    }

    /// Submits what is waiting and reaps what is done, on a loop that is not running.
    pub(crate) fn settle(&self) {
        wait::settle(&self.core);
    }

    /// This loop's `S`, made on first use. A closed loop does not keep it.
    pub(crate) fn service<S: Service>(&self, make: impl FnOnce() -> S) -> Rc<S> {
        self.core.services.get(make)
    }

    /// Cancels an operation that waits on a peer. If no turn is about to reap it, reaps it here, so that its
    /// descriptor closes. The operation's owner is called, and must not be borrowed.
    pub(crate) fn abandon(&self, op: OpId) {
        if self.is_current() { self.ring().cancel(op) } else { self.ring().finish(op) }
    }

    /// Counts those who hold bytes that the kernel has yet to take. The loop's close waits until there is none.
    #[inline]
    pub(crate) fn count_busy_senders(&self, change: isize) {
        self.core.linger.count_busy(change);
    }

    /// Lists a busy sender that waits for room, so that the loop can give up on it. Returns the key to leave with.
    pub(crate) fn join_linger(&self, sender: Rc<dyn Lingerer>) -> usize {
        linger::join(&self.core, sender)
    }

    pub(crate) fn leave_linger(&self, key: usize) {
        linger::leave(&self.core, key);
    }

    /// A sender that has joined has been abandoned.
    pub(crate) fn start_lingering(&self) {
        linger::start_ticking(&self.core);
    }

    /// Makes the loop's close return an error, since bytes for which a call said `Ok` are lost.
    pub(crate) fn fail_close(&self, loss: &LoopError) {
        let kind = loss.io_error().map_or(io::ErrorKind::TimedOut, io::Error::kind);
        self.core.linger.note_loss(io::Error::new(kind, loss.to_string()));
    }

    /// A stream now holds bytes that a close should wait for.
    #[inline]
    pub(crate) fn writer_became_busy(&self) {
        self.core.services.add_busy_writer();
    }

    #[inline]
    pub(crate) fn writer_became_idle(&self) {
        self.core.services.remove_busy_writer();
    }
}

impl HasCore for Handle {
    #[inline]
    fn core(&self) -> &Rc<Core> {
        &self.core
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("id", &self.core.id()).field("phase", &self.core.phase()).finish()
    }
}
