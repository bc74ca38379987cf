//! hyper's executor and timer, on whichever loop is running when they are used, and two ways to bound a wait.

use crate::io_loop::keep_wait_reason;
use crate::time::{self, Elapsed, Sleep};
use hyper::rt;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// Runs hyper's background work as tasks of the current loop. The futures need not be `Send`.
///
/// ```
/// use ringloop::compat::hyper::Executor;
///
/// let http2 = hyper::server::conn::http2::Builder::new(Executor::new());
/// ```
///
/// # Panics
///
/// If hyper uses it while no loop is running on the thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Executor {
    /// A server's tasks run its service, which is not hyper's code.
    pub(super) runs_handlers: bool,
}

impl Executor {
    /// The executor. It holds nothing, so it can be made anywhere.
    pub fn new() -> Executor {
        Executor::default()
    }
}

impl<F: Future + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        crate::io_loop::Handle::current().spawn_at(None, Background { future, is_hypers: !self.runs_handlers });
    }
}

thread_local! {
    static IS_HYPERS_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the running task is one of hyper's own, such as the one that drives a client's connection.
pub(super) fn is_hypers_task() -> bool {
    IS_HYPERS_TASK.get()
}

pin_project_lite::pin_project! {
    struct Background<F> {
        #[pin]
        future: F,
        is_hypers: bool,
    }
}

impl<F: Future> Future for Background<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        struct Unmark;

        impl Drop for Unmark {
            fn drop(&mut self) {
                IS_HYPERS_TASK.set(false);
            }
        }

        IS_HYPERS_TASK.set(self.is_hypers);
        let _unmark = Unmark;
        self.project().future.poll(cx)
    }
}

/// Runs hyper's timeouts on the current loop's clock, real or virtual.
///
/// ```
/// use ringloop::compat::hyper::Timer;
/// use std::time::Duration;
///
/// let mut http1 = hyper::server::conn::http1::Builder::new();
/// http1.timer(Timer::new()).header_read_timeout(Duration::from_secs(5));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timer;

impl Timer {
    /// The timer. It holds nothing, so it can be made anywhere.
    pub fn new() -> Timer {
        Timer
    }
}

impl rt::Timer for Timer {
    fn sleep(&self, delay: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HypersSleep(time::sleep(delay)))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HypersSleep(time::sleep_until(deadline)))
    }

    fn now(&self) -> Instant {
        time::now()
    }
}

struct HypersSleep(Sleep);

impl Future for HypersSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl rt::Sleep for HypersSleep {}

/// Gives `None` if `signal` ends first. `work` is polled first, so that it takes in what has already arrived.
pub(super) async fn unless<F: Future>(signal: impl Future<Output = ()>, work: F) -> Option<F::Output> {
    let (mut signal, mut work) = (pin!(signal), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => keep_wait_reason(|| signal.as_mut().poll(cx)).map(|()| None),
    })
    .await
}

pub(super) async fn within<F: Future>(limit: Option<Duration>, work: F) -> Result<F::Output, Elapsed> {
    match limit {
        Some(limit) => time::timeout(limit, work).await,
        None => Ok(work.await),
    }
}
