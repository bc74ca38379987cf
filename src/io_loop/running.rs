//! [`IoLoop`], which owns a loop, and [`run`].

use super::builder::Builder;
use super::handle::Handle;
use super::host::Host;
use super::job::Main;
use super::report::{self, LoopError};
use super::state::Core;
use super::turn::{RingWaits, Run, collect_mail};
use super::{close, current, guest, open, wait};
use crate::ring::vec_cache;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, ready};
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
    let output = io_loop.run_before_close(main);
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
    core: Rc<Core>,
    host: Option<Box<dyn Host>>,
    _spares: vec_cache::Keeper,
}

impl Builder {
    /// Creates the loop, which belongs to the calling thread.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().debug(true).build()?;
    /// assert_eq!(io_loop.run_until_complete(async { 6 * 7 }), 42);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a setting out of range, or settings that conflict. If io_uring cannot start, the message
    /// names the likely cause and the remedy.
    pub fn build(&self) -> io::Result<IoLoop> {
        let mut io_loop = IoLoop { core: open::open(self)?, host: None, _spares: vec_cache::Keeper::new() };
        io_loop.host = self.start_host.map(|start| start(self, io_loop.core.ring.descriptor())).transpose()?;
        Ok(io_loop)
    }
}

impl IoLoop {
    /// A loop with default settings.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.run_until_complete(async { println!("on the loop") });
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`].
    pub fn new() -> io::Result<IoLoop> {
        Builder::default().build()
    }

    /// Settings for a new loop.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::builder().entries(64).debug(true).build()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
        self.run_future(future, true)
    }

    /// Leaves what is still queued to the close, which returns its failures.
    #[track_caller]
    pub(crate) fn run_before_close<F: Future>(&self, future: F) -> F::Output {
        self.run_future(future, false)
    }

    #[track_caller]
    fn run_future<F: Future>(&self, future: F, settles: bool) -> F::Output {
        current::assert_none_running();
        let _current = current::enter(&self.core);
        let (mut future, mut output) = (pin!(Some(future)), None);
        self.run_main(&mut |cx| {
            output = Some(ready!(future.as_mut().as_pin_mut().expect("it has yet to end").poll(cx)));
            // Its destructors run here, where they still find the host.
            future.set(None);
            Poll::Ready(())
        });
        if settles {
            wait::settle(&self.core);
        }
        output.expect("the loop ran until the future was ready")
    }

    /// Runs the loop until one [`Handle::stop`] or [`Remote::stop`](crate::Remote::stop), even one that came before this call.
    ///
    /// The turn in which the stop arrives is finished first.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.handle().spawn(async {
    ///     ringloop::time::sleep(std::time::Duration::from_millis(1)).await;
    ///     ringloop::Handle::current().stop();
    /// });
    /// io_loop.run_forever();
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If a loop is already running on this thread, or the kernel reports that the ring is broken.
    #[track_caller]
    pub fn run_forever(&self) {
        current::assert_none_running();
        let _current = current::enter(&self.core);
        collect_mail(&self.core, usize::MAX);
        self.drive(Run::new(&mut |_| Poll::Pending, true));
        wait::settle(&self.core);
    }

    fn run_main<'a>(&self, main: &'a mut Main<'a>) {
        // All that was sent before the run comes before the main future.
        collect_mail(&self.core, usize::MAX);
        self.core.scheduler.start_main();
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| self.drive(Run::new(main, false)))) {
            report::print_remedy(&payload);
            resume_unwind(payload);
        }
    }

    fn drive(&self, mut run: Run<'_>) {
        // The time since the last run was not spent on the foreground.
        self.core.share.set_waiting_since(None);
        match &self.host {
            Some(host) => guest::run_as_guest(&self.core, run, &**host),
            None => _ = run.turns(&self.core, &mut RingWaits),
        }
    }

    /// A handle for scheduling work on this loop, from its own thread.
    ///
    /// ```
    /// let io_loop = ringloop::IoLoop::new()?;
    /// io_loop.handle().call_soon(|| println!("once the loop runs"));
    /// io_loop.run_until_complete(async {});
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn handle(&self) -> Handle {
        Handle::new(self.core.clone())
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
        close::close(&self.core, self.host.as_deref(), is_hurried).and(self.core.linger.take_loss())
    }
}

impl Drop for IoLoop {
    fn drop(&mut self) {
        let reporter = self.core.reporter();
        // The error handler has heard of lost bytes already.
        if let Err(error) = close::close(&self.core, self.host.as_deref(), &|| false) {
            reporter.report(LoopError::io("closing the loop failed", error));
        }
    }
}

impl fmt::Debug for IoLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IoLoop").field(&self.handle()).finish()
    }
}
