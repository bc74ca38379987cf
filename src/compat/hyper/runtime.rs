//! hyper's executor and timer, on whichever loop is running when they are used.

use crate::time::{self, Sleep};
use hyper::rt;
use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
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
    ///
    /// ```
    /// use hyper_util::client::legacy::Client;
    /// use ringloop::compat::hyper::{Connector, Executor};
    ///
    /// let client = Client::builder(Executor::new()).build::<_, String>(Connector::new());
    /// ```
    pub fn new() -> Executor {
        Executor::default()
    }
}

impl<F: Future + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        crate::task::spawn(Background { future, is_hypers: !self.runs_handlers });
    }
}

thread_local! {
    static IS_HYPERS_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the running task is one of hyper's own, such as the one that drives a client's connection.
pub(super) fn is_hypers_task() -> bool {
    IS_HYPERS_TASK.get()
}

struct Background<F> {
    future: F,
    is_hypers: bool,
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
        // SAFETY: `future` is pinned whenever `self` is, and nothing moves it out.
        unsafe { self.map_unchecked_mut(|task| &mut task.future) }.poll(cx)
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
    ///
    /// ```
    /// use hyper_util::client::legacy::Client;
    /// use ringloop::compat::hyper::{Executor, Timer};
    /// use std::time::Duration;
    ///
    /// let mut client = Client::builder(Executor::new());
    /// client.pool_timer(Timer::new()).pool_idle_timeout(Duration::from_secs(30));
    /// ```
    pub fn new() -> Timer {
        Timer
    }
}

impl rt::Timer for Timer {
    fn sleep(&self, delay: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Postponable { sleep: time::sleep(delay), postponed_to: None })
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Postponable { sleep: time::sleep_until(deadline), postponed_to: None })
    }

    fn now(&self) -> Instant {
        time::now()
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Postponable>() {
            Some(ours) => ours.get_mut().reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

/// hyper moves its header timeout on for every request. This only notes that, and acts when the old deadline comes.
struct Postponable {
    sleep: Sleep,
    postponed_to: Option<Instant>,
}

impl Postponable {
    fn reset(&mut self, deadline: Instant) {
        self.postponed_to = (deadline > self.sleep.deadline()).then_some(deadline);
        if self.postponed_to.is_none() {
            self.sleep.reset(deadline);
        }
    }
}

impl Future for Postponable {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(Pin::new(&mut self.sleep).poll(cx));
            let Some(deadline) = self.postponed_to.take() else { return Poll::Ready(()) };
            self.sleep = time::sleep_until(deadline);
        }
    }
}

impl rt::Sleep for Postponable {}
