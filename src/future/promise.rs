//! A result that is set by hand: asyncio's `Future`, split into the side that sets and the side that waits.
//!
//! A done callback that completes another promise runs that promise's callbacks inside itself. So that a chain of them
//! cannot overflow the stack, past a fixed depth they are queued instead, and run as soon as the callbacks at that depth
//! have returned.

use super::outcome::{JoinError, Outcome};
use crate::io_loop::{Reporter, WakerSlot, budget, waiting_for};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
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
    let shared =
        Rc::new(PromiseState { outcome: Outcome::new(), setter: WakerSlot::default(), erase: |shared| shared });
    (Promise { shared: shared.clone() }, LoopFuture { shared })
}

struct PromiseState<T> {
    outcome: Outcome<T>,
    /// The task that waits in [`Promise::closed`].
    setter: WakerSlot,
    /// Made by [`promise`], the only place that knows `T: 'static`.
    erase: fn(Rc<PromiseState<T>>) -> Rc<dyn Completed>,
}

impl<T> Completed for PromiseState<T> {
    fn run_callbacks(&self) {
        self.outcome.run_callbacks();
    }
}

impl<T> PromiseState<T> {
    #[inline]
    fn finish(self: &Rc<Self>, result: Result<T, JoinError>) {
        if self.outcome.has_callbacks() {
            self.outcome.lend(result);
            run_in_chain((self.erase)(self.clone()));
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
#[must_use = "dropping a Promise cancels its future"]
pub struct Promise<T> {
    shared: Rc<PromiseState<T>>,
}

impl<T> Promise<T> {
    /// Completes the future, runs its done callbacks and wakes its task. Does nothing if it was cancelled.
    ///
    /// Callbacks may complete further promises, in a chain of any length. From 32 links deep, a link's callbacks run
    /// just after the callback that completed it, instead of inside it.
    pub fn set_result(self, value: T) {
        if !self.shared.outcome.is_done() {
            self.shared.finish(Ok(value));
        }
    }

    /// Whether nobody waits any more: the future was cancelled, or was dropped and has no done callback.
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
    shared: Rc<PromiseState<T>>,
}

impl<T> LoopFuture<T> {
    /// Whether it has a result or was cancelled.
    pub fn done(&self) -> bool {
        self.shared.outcome.is_done()
    }

    /// Takes the result without waiting, or returns `None` while there is none. A second call gives
    /// [`JoinError::is_taken`].
    pub fn result(&mut self) -> Option<Result<T, JoinError>> {
        self.shared.outcome.take()
    }

    /// Shows `f` the result before anyone can take it. Callbacks run in order; one added later runs at once.
    pub fn add_done_callback(&self, f: impl FnOnce(&Result<T, JoinError>) + 'static) {
        self.shared.outcome.add_done_callback(Box::new(f));
    }

    /// Completes it as cancelled, so that a later `set_result` does nothing. Returns false if it was already done.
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

const MAX_CHAIN_DEPTH: usize = 32;

/// A promise whose result is set, and whose callbacks have yet to see it.
trait Completed {
    fn run_callbacks(&self);
}

// Neither has a destructor, so a promise can be dropped while its thread exits. The queue is freed when it runs empty.
thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static QUEUED: ManuallyDrop<RefCell<VecDeque<Rc<dyn Completed>>>> =
        const { ManuallyDrop::new(RefCell::new(VecDeque::new())) };
}

fn run_in_chain(promise: Rc<dyn Completed>) {
    let depth = DEPTH.get();
    if depth == MAX_CHAIN_DEPTH {
        return QUEUED.with(|queued| queued.borrow_mut().push_back(promise));
    }
    DEPTH.set(depth + 1);
    let mut next = Some(promise);
    while let Some(promise) = next {
        // Callbacks contain their own panics, but waking the promise's task can panic too.
        Reporter::contain("a waker", move || promise.run_callbacks());
        next = QUEUED.with(|queued| queued.borrow_mut().pop_front());
    }
    QUEUED.with(|queued| queued.take());
    DEPTH.set(depth);
}
