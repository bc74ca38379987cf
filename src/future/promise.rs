//! A result that is set by hand: asyncio's `Future`, split into the side that sets and the side that waits.

use super::{JoinError, Outcome};
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

/// A [`Promise`] and the [`LoopFuture`] that it resolves. Needs no running loop.
///
/// ```
/// ringloop::run(async {
///     let (promise, future) = ringloop::future::promise();
///     ringloop::Handle::current().call_soon(move || promise.set_result(42));
///     assert_eq!(future.await.unwrap(), 42);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn promise<T: 'static>() -> (Promise<T>, LoopFuture<T>) {
    let outcome = Rc::new(Outcome::new());
    (Promise { outcome: outcome.clone() }, LoopFuture { outcome })
}

/// The side of a [`LoopFuture`] that sets its result. Dropping it cancels the future.
#[must_use = "dropping a Promise cancels its future"]
pub struct Promise<T> {
    outcome: Rc<Outcome<T>>,
}

impl<T> Promise<T> {
    /// Completes the future, runs its done callbacks and wakes its task. Does nothing if it was cancelled.
    pub fn set_result(self, value: T) {
        if !self.outcome.is_done() {
            self.outcome.finish(Ok(value));
        }
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        cancel(&self.outcome);
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("done", &self.outcome.is_done()).finish()
    }
}

fn cancel<T>(outcome: &Outcome<T>) -> bool {
    let pending = !outcome.is_done();
    if pending {
        outcome.finish(Err(JoinError::cancelled()));
    }
    pending
}

/// A result that a [`Promise`] will set.
///
/// # Cancel safety
///
/// Await it through `&mut` to be able to try again. Dropping it discards the result; done callbacks still run.
pub struct LoopFuture<T> {
    outcome: Rc<Outcome<T>>,
}

impl<T> LoopFuture<T> {
    /// Whether it has a result or was cancelled.
    pub fn done(&self) -> bool {
        self.outcome.is_done()
    }

    /// Takes the result without waiting, or returns `None` while there is none. A second call gives
    /// [`JoinError::is_taken`].
    pub fn result(&mut self) -> Option<Result<T, JoinError>> {
        self.outcome.take()
    }

    /// Shows `f` the result before anyone can take it. Callbacks run in order; one added later runs at once.
    pub fn add_done_callback(&self, f: impl FnOnce(&Result<T, JoinError>) + 'static) {
        self.outcome.add_done_callback(Box::new(f));
    }

    /// Completes it as cancelled, so that a later `set_result` does nothing. Returns false if it was already done.
    pub fn cancel(&self) -> bool {
        cancel(&self.outcome)
    }
}

impl<T> Future for LoopFuture<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.outcome.poll(cx, "a promise")
    }
}

impl<T> Drop for LoopFuture<T> {
    fn drop(&mut self) {
        self.outcome.detach();
    }
}

impl<T> fmt::Debug for LoopFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoopFuture").field("done", &self.done()).finish()
    }
}
