//! A listener for any signal that can be caught.

use crate::io::Readiness;
use crate::io_loop::{Handle, budget};
use crate::sys::signal::{Counts, catch};
use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

/// A signal's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SignalKind(i32);

impl SignalKind {
    /// `SIGALRM`.
    pub const fn alarm() -> SignalKind {
        SignalKind(libc::SIGALRM)
    }

    /// `SIGCHLD`.
    pub const fn child() -> SignalKind {
        SignalKind(libc::SIGCHLD)
    }

    /// `SIGHUP`.
    pub const fn hangup() -> SignalKind {
        SignalKind(libc::SIGHUP)
    }

    /// `SIGINT`.
    pub const fn interrupt() -> SignalKind {
        SignalKind(libc::SIGINT)
    }

    /// `SIGIO`.
    pub const fn io() -> SignalKind {
        SignalKind(libc::SIGIO)
    }

    /// `SIGPIPE`.
    pub const fn pipe() -> SignalKind {
        SignalKind(libc::SIGPIPE)
    }

    /// `SIGQUIT`.
    pub const fn quit() -> SignalKind {
        SignalKind(libc::SIGQUIT)
    }

    /// `SIGTERM`.
    pub const fn terminate() -> SignalKind {
        SignalKind(libc::SIGTERM)
    }

    /// `SIGUSR1`.
    pub const fn user_defined1() -> SignalKind {
        SignalKind(libc::SIGUSR1)
    }

    /// `SIGUSR2`.
    pub const fn user_defined2() -> SignalKind {
        SignalKind(libc::SIGUSR2)
    }

    /// `SIGWINCH`.
    pub const fn window_change() -> SignalKind {
        SignalKind(libc::SIGWINCH)
    }

    /// The signal with this number.
    pub const fn from_raw(number: i32) -> SignalKind {
        SignalKind(number)
    }

    /// The signal's number.
    pub const fn as_raw_value(&self) -> i32 {
        self.0
    }
}

impl From<i32> for SignalKind {
    fn from(number: i32) -> SignalKind {
        SignalKind(number)
    }
}

impl From<SignalKind> for i32 {
    fn from(kind: SignalKind) -> i32 {
        kind.0
    }
}

/// Listens for `kind` from this call on. Every listener, on every loop, sees every signal. Needs no running loop.
///
/// On a loop of a [`PerCore`](crate::per_core::PerCore), the first listener for a kind also hears one that came earlier
/// in the same `run`, so a loop that is slow to start misses none.
///
/// ```no_run
/// use ringloop::signal::unix::{SignalKind, signal};
///
/// # ringloop::run(async {
/// let mut hangups = signal(SignalKind::hangup())?;
/// while hangups.recv().await.is_some() {
///     println!("reading the settings again");
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Errors
///
/// `InvalidInput` for a number that is no signal, for SIGKILL and SIGSTOP, and for the faults SIGSEGV, SIGBUS, SIGILL
/// and SIGFPE.
pub fn signal(kind: SignalKind) -> io::Result<Signal> {
    let run = Handle::try_current().map(|handle| handle.local(RunStart::default));
    let first_in = run.filter(|run| !run.listened_for.borrow().contains(&kind));
    let counts = first_in.as_ref().and_then(|run| run.counts.get().cloned());
    let listener = Signal::since(kind, &counts.unwrap_or_else(Counts::now))?;
    first_in.inspect(|run| _ = run.listened_for.borrow_mut().insert(kind));
    Ok(listener)
}

/// What a loop keeps that was started together with others. One of those may take a signal's default action away, and
/// that signal may come, before this loop listens.
#[derive(Default)]
struct RunStart {
    counts: OnceCell<Counts>,
    listened_for: RefCell<HashSet<SignalKind>>,
}

/// Has the loop's first listener for each signal hear those that came after `counts` was taken.
pub(crate) fn hear_signals_since(handle: &Handle, counts: Counts) {
    handle.local(RunStart::default).counts.get_or_init(|| counts);
}

/// A listener made by [`signal`].
///
/// ```no_run
/// use ringloop::signal::unix::{SignalKind, signal};
///
/// # ringloop::run(async {
/// let (mut hangups, mut terminations) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
/// loop {
///     ringloop::select! {
///         Some(()) = hangups.recv() => println!("reopening the log"),
///         _ = terminations.recv() => break,
///     }
/// }
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
pub struct Signal {
    kind: SignalKind,
    count: &'static AtomicU64,
    seen: u64,
    /// The handler's eventfd is never read, so it soon wakes the watch in vain, which then waits for the next write.
    bell: Readiness,
}

impl Signal {
    /// A listener that hears what came after `counts` was taken.
    pub(crate) fn since(kind: SignalKind, counts: &Counts) -> io::Result<Signal> {
        let (count, bell) = catch(kind.0)?;
        let bell = Readiness::new(bell, libc::POLLIN, Rc::default(), "a signal");
        Ok(Signal { kind, count, seen: counts.of(kind.0), bell })
    }

    /// Waits for the signal. Several that arrive between two calls count as one.
    ///
    /// Returns `None` if the listener cannot wait: its loop has closed, or another is running.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A signal that arrives for a dropped call is returned by the next one.
    pub async fn recv(&mut self) -> Option<()> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// As [`recv`](Self::recv), for hand-written futures.
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        self.poll_arrival(cx).map(Result::ok)
    }

    pub(super) fn poll_arrival(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let (counter, seen) = (self.count, self.seen);
        let news = || Some(counter.load(Ordering::SeqCst)).filter(|&count| count != seen);
        // Whatever the budget: a busy neighbour in the same task must not keep a server from exiting.
        self.seen = ready!(self.bell.poll_beside_line(cx, || match news() {
            Some(count) => Poll::Ready(Ok(count)),
            None => self.bell.poll_call(|| news().ok_or(io::ErrorKind::WouldBlock.into())),
        }))?;
        budget::charge(1);
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.kind.0).finish()
    }
}
