//! A result that is set by hand: asyncio's `Future`, split into the side that sets and the side that waits.

use super::callback_chain::{self, Completed};
use super::{JoinError, Outcome};
use crate::io_loop::{WakerSlot, budget, waiting_for};
use std::fmt;
use std::future::poll_fn;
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
    let shared = Rc::new(Shared { outcome: Outcome::new(), setter: WakerSlot::default(), erase: |shared| shared });
    (Promise { shared: shared.clone() }, LoopFuture { shared })
}

struct Shared<T> {
    outcome: Outcome<T>,
    /// The task that waits in [`Promise::closed`].
    setter: WakerSlot,
    /// Made by [`promise`], the only place that knows `T: 'static`.
    erase: fn(Rc<Shared<T>>) -> Rc<dyn Completed>,
}

impl<T> Completed for Shared<T> {
    fn run_callbacks(&self) {
        self.outcome.run_callbacks();
    }
}

impl<T> Shared<T> {
    #[inline]
    fn finish(self: &Rc<Self>, result: Result<T, JoinError>) {
        if self.outcome.has_callbacks() {
            self.outcome.lend(result);
            callback_chain::run((self.erase)(self.clone()));
        } else {
            self.outcome.finish(result);
        }
    }

    fn cancel(self: &Rc<Self>) -> bool {
        let pending = !self.outcome.is_done();
        if pending {
            self.finish(Err(JoinError::cancelled()));
            self.setter.wake();
        }
        pending
    }
}

/// The side of a [`LoopFuture`] that sets its result. Dropping it cancels the future.
///
/// ```
/// use ringloop::future::promise;
///
/// # ringloop::run(async {
/// let (reply, answer) = promise::<u32>();
/// drop(reply);
/// assert!(answer.await.unwrap_err().is_cancelled());
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
#[must_use = "dropping a Promise cancels its future"]
pub struct Promise<T> {
    shared: Rc<Shared<T>>,
}

impl<T> Promise<T> {
    /// Completes the future, runs its done callbacks and wakes its task. Does nothing if it was cancelled.
    ///
    /// Callbacks may complete further promises, in a chain of any length. From 32 links deep, a link's callbacks run
    /// just after the callback that completed it, instead of inside it.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::future::promise;
    ///
    /// # ringloop::run(async {
    /// let (reply, answer) = promise();
    /// spawn(async { reply.set_result(6 * 7) });
    /// assert_eq!(answer.await?, 42);
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn set_result(self, value: T) {
        if !self.shared.outcome.is_done() {
            self.shared.finish(Ok(value));
        }
    }

    /// Whether nobody waits any more: the future was cancelled, or was dropped and has no done callback.
    ///
    /// ```
    /// use ringloop::future::promise;
    ///
    /// let (reply, answer) = promise::<u32>();
    /// drop(answer);
    /// assert!(reply.is_closed(), "so the work can be skipped");
    /// ```
    pub fn is_closed(&self) -> bool {
        self.shared.outcome.is_unwanted()
    }

    /// Waits until [`is_closed`](Self::is_closed), so that work on an unwanted result can stop.
    ///
    /// ```
    /// use ringloop::spawn;
    /// use ringloop::future::promise;
    /// use ringloop::time::sleep;
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let (mut reply, answer) = promise();
    /// let worker = spawn(async move {
    ///     ringloop::select! {
    ///         () = sleep(Duration::from_secs(60)) => reply.set_result("done"),
    ///         () = reply.closed() => println!("nobody waits any more"),
    ///     }
    /// });
    /// drop(answer);
    /// worker.await?;
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn closed(&mut self) {
        poll_fn(|cx| {
            if self.is_closed() {
                return budget::poll_spend(cx);
            }
            self.shared.setter.register(cx.waker());
            waiting_for("a promise's future to be dropped")
        })
        .await;
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.shared.cancel();
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("done", &self.shared.outcome.is_done()).finish()
    }
}

/// A result that a [`Promise`] will set.
///
/// ```
/// use ringloop::future::promise;
/// use ringloop::time::timeout;
/// use std::time::Duration;
///
/// # ringloop::run(async {
/// let (reply, mut answer) = promise();
/// assert!(timeout(Duration::from_millis(1), &mut answer).await.is_err());
/// reply.set_result(42);
/// assert_eq!(answer.await?, 42);
/// # std::io::Result::Ok(()) }).unwrap().unwrap();
/// ```
///
/// # Cancel safety
///
/// Await it through `&mut` to be able to try again. Dropping it discards the result; done callbacks still run.
pub struct LoopFuture<T> {
    shared: Rc<Shared<T>>,
}

impl<T> LoopFuture<T> {
    /// Whether it has a result or was cancelled.
    ///
    /// ```
    /// use ringloop::future::promise;
    ///
    /// let (reply, answer) = promise();
    /// assert!(!answer.done());
    /// reply.set_result(42);
    /// assert!(answer.done());
    /// ```
    pub fn done(&self) -> bool {
        self.shared.outcome.is_done()
    }

    /// Takes the result without waiting, or returns `None` while there is none. A second call gives
    /// [`JoinError::is_taken`].
    ///
    /// ```
    /// use ringloop::future::promise;
    ///
    /// let (reply, mut answer) = promise();
    /// assert!(answer.result().is_none());
    /// reply.set_result(42);
    /// assert_eq!(answer.result().unwrap().unwrap(), 42);
    /// ```
    pub fn result(&mut self) -> Option<Result<T, JoinError>> {
        self.shared.outcome.take()
    }

    /// Shows `f` the result before anyone can take it. Callbacks run in order; one added later runs at once.
    ///
    /// ```
    /// use ringloop::future::promise;
    ///
    /// let (reply, answer) = promise::<u32>();
    /// answer.add_done_callback(|result| println!("the answer is {result:?}"));
    /// reply.set_result(42);
    /// ```
    pub fn add_done_callback(&self, f: impl FnOnce(&Result<T, JoinError>) + 'static) {
        self.shared.outcome.add_done_callback(Box::new(f));
    }

    /// Completes it as cancelled, so that a later `set_result` does nothing. Returns false if it was already done.
    ///
    /// ```
    /// use ringloop::future::promise;
    ///
    /// let (reply, answer) = promise::<u32>();
    /// assert!(answer.cancel());
    /// assert!(reply.is_closed());
    /// ```
    pub fn cancel(&self) -> bool {
        self.shared.cancel()
    }
}

impl<T> Future for LoopFuture<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.shared.outcome.poll(cx, "a promise")
    }
}

impl<T> Drop for LoopFuture<T> {
    fn drop(&mut self) {
        self.shared.outcome.detach();
        self.shared.setter.wake();
    }
}

impl<T> fmt::Debug for LoopFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoopFuture").field("done", &self.done()).finish()
    }
}
