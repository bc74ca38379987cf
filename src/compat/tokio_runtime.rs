//! A current-thread tokio runtime as a loop's host: tokio's epoll watches the ring, and the loop is one of its tasks.
//!
//! As a task, rather than the future of `block_on`, the loop alternates with tokio's other tasks without an
//! `epoll_wait` in between.

use crate::io_loop::{Builder, Guest, Host, LoopError, LoopErrorKind, Reporter, Step, ThreadContext, UserFn};
use crate::io_loop::{deadline_after, host_has_woken, host_will_sleep, run_with};
use crate::sys::process;
use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::pin::{Pin, pin};
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::runtime::{Handle, Runtime, RuntimeFlavor};
use tokio::task::{AbortHandle, coop};

/// However short `close_timeout` is, tokio's blocking threads get this long, so that an idle one is not taken for a job.
const TIME_TO_EXIT: Duration = Duration::from_millis(100);

/// As [`run`](crate::run), on a loop that has a [tokio runtime](Builder::tokio_runtime) of its own. Libraries that
/// need tokio's timers, sockets or `spawn` then work unchanged. Needs the feature `tokio-runtime`.
///
/// ```
/// use std::time::Duration;
///
/// let answer = ringloop::compat::run_with_tokio(async {
///     let theirs = tokio::spawn(async {
///         tokio::time::sleep(Duration::from_millis(1)).await;
///         6
///     });
///     let ours = ringloop::spawn(async { 7 });
///     theirs.await.unwrap() * ours.await.unwrap()
/// })?;
/// assert_eq!(answer, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// If either runtime cannot start, or closing fails.
///
/// # Panics
///
/// If a loop or a tokio runtime is already running on this thread, as under `#[tokio::main]`. A panic in `main`
/// resumes here.
#[track_caller]
pub fn run_with_tokio<F: Future>(main: F) -> io::Result<F::Output> {
    run_with(&Builder::default().tokio_runtime(true), main)
}

impl Builder {
    /// Gives the loop a current-thread tokio runtime of its own, on the same thread; off by default. Needs the feature
    /// `tokio-runtime`.
    ///
    /// Tasks of either runtime may then use the other's timers, channels and sockets, and neither starves the other.
    /// Each of the loop's tasks has a tokio budget of its own, background tasks give way to both kinds, and the loop's
    /// blocking jobs find the runtime too. tokio's tasks run only while the loop does, and are dropped when it closes.
    ///
    /// - A panic in a tokio task is tokio's affair: it goes to the `JoinHandle`, and never to the loop's error handler.
    /// - As on any current-thread runtime, `block_in_place` and a nested `block_on` panic.
    /// - Closing waits up to [`close_timeout`](Builder::close_timeout) for tokio's blocking jobs, and as long again for
    ///   the loop's own work. Jobs that are left go to the error handler. As in tokio's `shutdown_timeout`, its tasks are
    ///   dropped only after that wait, so a job should not wait for one of them to be dropped.
    /// - [`build`](Builder::build) refuses this together with [`virtual_time`](Builder::virtual_time) or
    ///   [`batch_window`](Builder::batch_window), since it is tokio that does the waiting.
    ///
    /// ```
    /// use ringloop::{IoLoop, per_core::PerCore};
    ///
    /// PerCore::new(2).builder(IoLoop::builder().tokio_runtime(true)).run(async |worker| {
    ///     let index = worker.index();
    ///     tokio::spawn(async move { println!("on core {index}") }).await?;
    ///     Ok::<(), std::io::Error>(())
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn tokio_runtime(mut self, enabled: bool) -> Builder {
        self.ring.hosted = enabled;
        self.start_host = enabled.then_some(TokioHost::start);
        self
    }

    /// Turns on [`tokio_runtime`](Builder::tokio_runtime), and lets `f` change tokio's builder, which has all its drivers
    /// enabled. Needs the feature `tokio-runtime`.
    ///
    /// `f` is called for each loop that is built, after the closures of earlier calls. ringloop sets `on_thread_park`
    /// and `on_thread_unpark` last, since it needs them, so yours are never called. [`build`](Builder::build) refuses a
    /// runtime that is not current-thread. An `on_thread_start` of yours replaces ringloop's, which frees tokio's blocking
    /// threads from the core of a [pinned](crate::per_core::PerCore::pin) loop.
    ///
    /// ```
    /// let settings = ringloop::IoLoop::builder().configure_tokio(|tokio| {
    ///     tokio.max_blocking_threads(8).thread_name("database");
    /// });
    /// let job = async { tokio::task::spawn_blocking(std::thread::current).await };
    /// assert_eq!(settings.build()?.run_until_complete(job)?.name(), Some("database"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn configure_tokio(mut self, f: impl Fn(&mut tokio::runtime::Builder) + Send + Sync + 'static) -> Builder {
        self.tokio_settings.push(UserFn::new(Arc::new(f)));
        self.tokio_runtime(true)
    }
}

struct TokioHost {
    handle: Handle,
    /// `None` after the shutdown.
    running: RefCell<Option<Running>>,
    /// Whether tokio can wait on the thread that closes the loop. It refuses within another runtime, and does not wait
    /// at all once its thread-locals have been destroyed.
    can_wait_here: Cell<bool>,
}

struct Running {
    ring: AsyncFd<RawFd>,
    runtime: Runtime,
}

impl TokioHost {
    fn start(settings: &Builder, ring: RawFd) -> io::Result<Box<dyn Host>> {
        let conflicts = [
            (settings.virtual_time, "virtual_time: tokio's timers and sockets run on the real clock"),
            (!settings.ring.batch_window.is_zero(), "batch_window: tokio does the waiting, and has no such window"),
        ];
        if let Some((_, why)) = conflicts.iter().find(|(is_set, _)| *is_set) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("tokio_runtime cannot go with {why}")));
        }
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("cannot start tokio's runtime: {error}"));
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().on_thread_start(process::lifting_inherited_pin());
        settings.tokio_settings.iter().for_each(|configure| configure(&mut builder));
        builder.enable_io().on_thread_park(host_will_sleep).on_thread_unpark(host_has_woken);
        let runtime = builder.build().map_err(explain)?;
        let handle = runtime.handle().clone();
        if handle.runtime_flavor() != RuntimeFlavor::CurrentThread {
            runtime.shutdown_background();
            let why = "configure_tokio must leave the runtime current-thread: for more cores, use `PerCore`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let _context = handle.enter();
        // Its successor is too new to require. The descriptor stays open until after `shut_down`, as both demand.
        #[allow(deprecated)]
        match AsyncFd::with_interest(ring, Interest::READABLE) {
            Ok(ring) => {
                let running = RefCell::new(Some(Running { ring, runtime }));
                Ok(Box::new(TokioHost { handle: handle.clone(), running, can_wait_here: true.into() }))
            }
            Err(error) => {
                runtime.shutdown_background();
                Err(explain(error))
            }
        }
    }
}

impl Host for TokioHost {
    fn run(&self, guest: &mut Guest<'_, '_>) {
        let running = self.running.borrow();
        let Running { ring, runtime } = running.as_ref().expect("a closed loop cannot be run");
        let mut poll = |cx: &mut Context<'_>| poll_guest(guest, ring, cx);
        // SAFETY: this only erases the lifetime; see `LoopTask` for why the closure outlives every use.
        let poll =
            unsafe { std::mem::transmute::<NonNull<PollFn<'_>>, NonNull<PollFn<'static>>>(NonNull::from(&mut poll)) };
        let task = runtime.spawn(LoopTask(poll));
        let _abort = AbortOnDrop(task.abort_handle());
        if let Err(error) = runtime.block_on(task) {
            std::panic::resume_unwind(error.into_panic());
        }
    }

    fn enter(&self, f: &mut dyn FnMut()) {
        let outer = Handle::try_current().err();
        self.can_wait_here.set(outer.as_ref().is_some_and(|error| error.is_missing_context()));
        // A loop that is kept in a thread-local may outlast tokio's, and entering would then panic.
        let _context = outer.is_none_or(|error| error.is_missing_context()).then(|| self.handle.enter());
        f();
    }

    fn shut_down(&self, timeout: Duration) {
        let Some(Running { ring, runtime }) = self.running.take() else { return };
        drop(ring);
        let start = Instant::now();
        let deadline = deadline_after(start, timeout.max(TIME_TO_EXIT));
        let shut_down = move || runtime.shutdown_timeout(deadline - start);
        if self.can_wait_here.get() {
            shut_down();
        } else {
            // What a task holds in a `SendWrapper` comes back to this thread by mail.
            _ = thread::spawn(shut_down).join();
        }
        // tokio tells in no other way that it gave up.
        if Instant::now() >= deadline {
            let message = "tokio's blocking jobs were still running when the loop closed";
            Reporter::current().report(LoopError::new(LoopErrorKind::BlockingJobs, message, None));
        }
    }

    fn budget_spender(&self) -> fn() -> bool {
        || coop::has_budget_remaining() && lend_budget().map(|loan| loan.made_progress()).is_ready()
    }

    fn thread_context(&self) -> ThreadContext {
        let handle = self.handle.clone();
        Arc::new(move |work| {
            let _context = handle.enter();
            work();
        })
    }
}

/// Takes one unit of the running task's budget. Dropping the result puts the budget back to what it was, which erases
/// all that was spent meanwhile. So each of the loop's jobs starts with the whole budget of the loop's task, less one.
#[inline]
fn lend_budget() -> Poll<coop::RestoreOnPending> {
    coop::poll_proceed(&mut Context::from_waker(Waker::noop()))
}

fn poll_guest(guest: &mut Guest<'_, '_>, ring: &AsyncFd<RawFd>, cx: &mut Context<'_>) -> Poll<()> {
    match guest.poll(cx.waker(), lend_budget) {
        Step::Done => return Poll::Ready(()),
        Step::Idle => {
            // What tokio has heard so far is from before this poll, and so has been reaped.
            while let Poll::Ready(readiness) = ring.poll_read_ready(cx) {
                readiness.expect("the runtime is running").clear_ready();
            }
        }
        Step::AfterTasks => cx.waker().wake_by_ref(),
        // This yield, unlike a plain wake, lasts until tokio has polled its driver.
        Step::AfterEvents => _ = pin!(tokio::task::yield_now()).poll(cx),
    }
    Poll::Pending
}

type PollFn<'a> = dyn FnMut(&mut Context<'_>) -> Poll<()> + 'a;

/// Points to a closure on the stack of [`TokioHost::run`]. tokio polls it only within that call's `block_on`: by the
/// time the call returns or unwinds, the task has ended or been aborted. Dropping it touches nothing.
struct LoopTask(NonNull<PollFn<'static>>);

// SAFETY: the runtime was checked to be current-thread, so it polls its tasks only in `Runtime::block_on`. Its
// `TokioHost`, the only caller of that, never leaves the loop's thread.
unsafe impl Send for LoopTask {}

impl Future for LoopTask {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // SAFETY: the closure is alive, as said above, and this is the only pointer to it.
        unsafe { self.0.as_mut()(cx) }
    }
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
