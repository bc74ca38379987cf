//! What users may ask of a loop through its [`Handle`].

use super::core::{Core, Handle, Phase};
use super::current;
use super::handlers::{self, HandlerId, Interest, Ready};
use super::remote::Remote;
use super::report::LoopError;
use super::sched::Callback;
use super::sched::cell::Runnable;
use super::sched::debug::TaskInfo;
use super::stats::Stats;
use super::timers::deadline_after;
use crate::ring::Backend;
use std::os::fd::AsFd;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

impl Handle {
    /// The loop that is running, or closing, on this thread.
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
    #[inline]
    pub fn try_current() -> Option<Handle> {
        current::with(|core| core.cloned()).map(|core| Handle { core })
    }

    /// A handle to this loop for other threads.
    pub fn remote(&self) -> Remote {
        Remote::new(self.core.inbox.address.clone())
    }

    /// Ends [`IoLoop::run_forever`](crate::IoLoop::run_forever) after this turn, or its next call if none is running.
    pub fn stop(&self) {
        self.core.request_stop();
    }

    /// Whether the loop is closed, or has begun to close.
    pub fn is_closed(&self) -> bool {
        self.core.phase() != Phase::Open
    }

    /// What carries out this loop's operations: [`Backend::IoUring`] or [`Backend::Emulated`].
    pub fn backend(&self) -> Backend {
        self.ring().backend()
    }

    /// The time on this loop's clock. It is the real time unless the loop has
    /// [`virtual_time`](crate::Builder::virtual_time).
    #[inline]
    pub fn now(&self) -> Instant {
        self.core.now()
    }

    /// Runs `f` in the loop's next turn. Callbacks and tasks run in the order in which they became ready.
    ///
    /// A panic in `f` goes to the error handler. If the loop closes first, `f` is dropped.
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
        handlers::add(self, io, interest, f)
    }

    /// Removes a handler and drops what it owns. Returns false if there is no such handler.
    ///
    /// The handler is never called again. It may remove itself, and is then dropped when it returns.
    pub fn remove_handler(&self, id: HandlerId) -> bool {
        handlers::remove(self, id)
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

    /// This loop's counters. Other threads read them through [`Remote::stats`].
    pub fn stats(&self) -> Stats {
        self.core.counters.read()
    }

    /// The spawned tasks that have yet to end. In [debug mode](crate::Builder::debug), each says where it was spawned,
    /// which client it serves, and what it waits for.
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

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("id", &self.core.id()).field("phase", &self.core.phase()).finish()
    }
}

/// A callback that a loop will run. Dropping this cancels nothing.
///
/// ```
/// # use std::time::Duration;
/// ringloop::run(async {
///     let warning = ringloop::Handle::current().call_later(Duration::from_secs(5), || eprintln!("still working"));
///     ringloop::time::sleep(Duration::from_millis(1)).await;
///     warning.cancel();
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Scheduled {
    callback: Rc<Callback>,
    core: Weak<Core>,
}

impl Scheduled {
    fn new(callback: Rc<Callback>, core: &Rc<Core>) -> Scheduled {
        Scheduled { callback, core: Rc::downgrade(core) }
    }

    /// Drops the callback without running it. Does nothing if it has already started.
    pub fn cancel(&self) {
        if let (Some(timer), Some(core)) = (self.callback.timer.take(), self.core.upgrade()) {
            drop(core.timers.remove(timer));
        }
        self.callback.closure.take();
    }
}

impl fmt::Debug for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduled").finish_non_exhaustive()
    }
}
