//! hyper's executor and timer, on whichever loop is running when they are used.

use crate::time::{self, Sleep};
use hyper::rt;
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
#[non_exhaustive]
pub struct Executor;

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
        Executor
    }
}

impl<F: Future + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        crate::task::spawn(future);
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
