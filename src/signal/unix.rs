//! A listener for any signal that can be caught.

use crate::io::Readiness;
use crate::io_loop::budget;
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
    let (count, bell) = crate::sys::signal::catch(kind.0)?;
    let bell = Readiness::new(bell, libc::POLLIN, Rc::default(), "a signal");
    Ok(Signal { kind, count, seen: count.load(Ordering::SeqCst), bell })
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
