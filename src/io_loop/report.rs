//! Failures that have no caller left, and their way to the error handler.

use crate::ring::hook::HookSlot;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};
use std::{error, fmt, mem};

/// What a panic carries.
pub(crate) type Payload = Box<dyn Any + Send>;

fn panic_message(payload: &Payload) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("(the panic has no message)")
}

/// What to do about a panic that people meet when they bring a library from tokio.
fn remedy(payload: &Payload) -> Option<&'static str> {
    panic_message(payload).contains("there is no reactor running").then_some(
        "this code needs tokio's runtime: turn on ringloop's feature `tokio-runtime`, and start the loop with \
         `ringloop::compat::run_with_tokio` or `Builder::tokio_runtime(true)`",
    )
}

/// `who` is the subject of "panicked".
fn describe_panic(who: &str, payload: &Payload) -> String {
    let remedy = remedy(payload).map(|remedy| format!("; {remedy}")).unwrap_or_default();
    format!("{who} panicked: {}{remedy}", panic_message(payload))
}

/// For the main future's panic, which resumes in the caller and so has no report to carry the remedy.
pub(super) fn print_remedy(payload: &Payload) {
    remedy(payload).iter().for_each(print);
}

/// A task's panic, on its way to whoever takes it.
pub(crate) struct Panic {
    who: String,
    /// The mutex only makes the payload `Sync`.
    payload: Mutex<Payload>,
}

impl Panic {
    #[cold]
    pub(super) fn new(who: String, payload: Payload) -> Box<Panic> {
        CURRENT.with_borrow(|current| {
            current.as_ref()?.hook.get().map(|hook| hook.on_panic(&describe_panic(&who, &payload)))
        });
        Box::new(Panic { who, payload: Mutex::new(payload) })
    }

    pub(crate) fn into_payload(self) -> Payload {
        self.payload.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn into_report(mut self) -> LoopError {
        LoopError::panic(&mem::take(&mut self.who), self.into_payload())
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let payload = self.payload.lock().unwrap_or_else(PoisonError::into_inner);
        f.write_str(&describe_panic(&self.who, &payload))
    }
}

/// What sort of failure a [`LoopError`] is.
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// io_loop.handle().set_error_handler(|error| match error.kind() {
///     ringloop::LoopErrorKind::SlowJob => eprintln!("warning: {error}"),
///     _ => eprintln!("error: {error}"),
/// });
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LoopErrorKind {
    /// A task, callback, handler, destructor or blocking job panicked, and nobody took the panic.
    Panic,
    /// I/O failed with no caller left to tell.
    Io,
    /// Bytes that a stream had accepted were never sent.
    Unsent,
    /// Blocking jobs, the loop's or tokio's, were still running when the loop closed.
    BlockingJobs,
    /// A task of a [`TaskGroup`](crate::task::TaskGroup) returned an error that nobody took.
    Group,
    /// In [debug mode](crate::Builder::debug), a task, a callback or tokio's tasks held the loop for too long.
    SlowJob,
}

/// A failure that nobody was left to receive. See [`Handle::set_error_handler`](crate::Handle::set_error_handler).
///
/// ```
/// let io_loop = ringloop::IoLoop::new()?;
/// io_loop.handle().set_error_handler(|error: &ringloop::LoopError| eprintln!("unhandled: {error}"));
/// io_loop.handle().call_soon(|| panic!("oops"));
/// io_loop.run_until_complete(async {});
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct LoopError {
    kind: LoopErrorKind,
    message: String,
    cause: Option<io::Error>,
}

impl LoopError {
    pub(crate) fn new(kind: LoopErrorKind, message: impl Into<String>, cause: Option<io::Error>) -> LoopError {
        LoopError { kind, message: message.into(), cause }
    }

    pub(crate) fn io(message: impl Into<String>, cause: io::Error) -> LoopError {
        LoopError::new(LoopErrorKind::Io, message, Some(cause))
    }

    /// `who` is the subject of "panicked".
    pub(crate) fn panic(who: &str, payload: Payload) -> LoopError {
        let error = LoopError::new(LoopErrorKind::Panic, describe_panic(who, &payload), None);
        // The payload's own destructor may panic, with another such payload.
        mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        error
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> LoopErrorKind {
        self.kind
    }

    /// The I/O error behind the failure, if there is one. `Display` includes it.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.cause.as_ref()
    }
}

impl fmt::Display for LoopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl error::Error for LoopError {}

type ErrorHandler = Rc<dyn Fn(&LoopError)>;

/// A loop's error handler. A panic that may yet be taken keeps this, so it can be reported after the loop has closed.
#[derive(Default)]
pub(crate) struct Reporter {
    handler: RefCell<Option<ErrorHandler>>,
    /// Failures that the handler itself causes wait here, so that it is never entered twice.
    waiting: RefCell<VecDeque<LoopError>>,
    reporting: Cell<bool>,
    /// Hears of every panic, whoever takes it.
    pub(super) hook: HookSlot,
}

thread_local! {
    /// Has no destructor, so it is usable while the thread exits.
    static CURRENT: RefCell<ManuallyDrop<Option<Rc<Reporter>>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Sets what [`Reporter::current`] gives, and returns what was there.
pub(super) fn replace_current(reporter: Option<Rc<Reporter>>) -> Option<Rc<Reporter>> {
    CURRENT.with_borrow_mut(|current| mem::replace(&mut **current, reporter))
}

impl Reporter {
    /// The current loop's reporter, or one that prints.
    pub(crate) fn current() -> Rc<Reporter> {
        CURRENT.with_borrow(|current| Option::clone(current)).unwrap_or_default()
    }

    pub(super) fn set_handler(&self, handler: ErrorHandler) {
        self.handler.replace(Some(handler));
    }

    /// Runs user code, and reports a panic in it as one of `who`.
    #[inline]
    pub(crate) fn contain(who: &str, f: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(f)) {
            Reporter::current().report(LoopError::panic(who, payload));
        }
    }

    #[cold]
    pub(crate) fn report(&self, error: LoopError) {
        if let Some(hook) = self.hook.get().filter(|_| error.kind == LoopErrorKind::Panic) {
            hook.on_panic(&error.message);
        }
        self.waiting.borrow_mut().push_back(error);
        if self.reporting.replace(true) {
            return;
        }
        while let Some(error) = { self.waiting.borrow_mut().pop_front() } {
            let Some(handler) = self.handler.borrow().clone() else {
                print(&error);
                continue;
            };
            let error = &error;
            if let Err(payload) = catch_unwind(AssertUnwindSafe(move || handler(error))) {
                print(error);
                print(&LoopError::panic("the error handler", payload));
            }
        }
        self.reporting.set(false);
    }
}

/// A failure on its way to a loop from another thread. It is reported wherever it is dropped, so the report survives a
/// loop that closes before it gets there.
pub(crate) struct ReportOnDrop(pub(crate) Option<LoopError>);

impl Drop for ReportOnDrop {
    fn drop(&mut self) {
        if let Some(error) = self.0.take() {
            Reporter::current().report(error);
        }
    }
}

fn print(error: &impl fmt::Display) {
    // Not `eprintln!`, which panics if stderr is closed.
    _ = writeln!(io::stderr(), "ringloop: {error}");
}
