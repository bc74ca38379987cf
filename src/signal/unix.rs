//! A listener for any signal that can be caught.

use crate::io::Readiness;
use crate::io_loop::budget;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

/// A signal's number.
///
/// ```
/// use ringloop::signal::unix::{SignalKind, signal};
///
/// # ringloop::run(async {
/// let reloads = signal(SignalKind::hangup())?;
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SignalKind(i32);

macro_rules! kinds {
    ($($name:ident = $number:ident),+ $(,)?) => {$(
        #[doc = concat!("`", stringify!($number), "`.")]
        pub const fn $name() -> SignalKind {
            SignalKind(libc::$number)
        }
    )+};
}

impl SignalKind {
    kinds! {
        alarm = SIGALRM,
        child = SIGCHLD,
        hangup = SIGHUP,
        interrupt = SIGINT,
        io = SIGIO,
        pipe = SIGPIPE,
        quit = SIGQUIT,
        terminate = SIGTERM,
        user_defined1 = SIGUSR1,
        user_defined2 = SIGUSR2,
        window_change = SIGWINCH,
    }

    /// The signal with this number.
    ///
    /// ```
    /// use ringloop::signal::unix::{SignalKind, signal};
    ///
    /// # ringloop::run(async {
    /// let resumptions = signal(SignalKind::from_raw(libc::SIGCONT))?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub const fn from_raw(number: i32) -> SignalKind {
        SignalKind(number)
    }

    /// The signal's number.
    ///
    /// ```
    /// use ringloop::signal::unix::SignalKind;
    ///
    /// assert_eq!(SignalKind::terminate().as_raw_value(), 15);
    /// ```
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
    /// ```no_run
    /// use ringloop::Handle;
    /// use ringloop::signal::unix::{SignalKind, signal};
    ///
    /// # ringloop::run(async {
    /// signal(SignalKind::user_defined1())?.recv().await;
    /// println!("{:#?}", Handle::current().dump_tasks());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A signal that arrives for a dropped call is returned by the next one.
    pub async fn recv(&mut self) -> Option<()> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// As [`recv`](Self::recv), for hand-written futures.
    ///
    /// ```no_run
    /// use ringloop::signal::unix::{SignalKind, signal};
    /// use std::future::poll_fn;
    ///
    /// # ringloop::run(async {
    /// let mut resizes = signal(SignalKind::window_change())?;
    /// poll_fn(|cx| resizes.poll_recv(cx)).await;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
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
