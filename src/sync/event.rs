//! Waits that end for everyone at once: for a flag, for a request to stop, and for a number of tasks to meet.

use super::wait_queue::{UNLIMITED, WaitGuard, WaitQueue};
use crate::io_loop::{budget, keep_wait_reason};
use crate::sys::surplus::Surplus;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Poll, ready};

/// A flag that tasks can wait for. It stays set until it is cleared.
///
/// ```
/// use ringloop::sync::Event;
/// use std::rc::Rc;
///
/// ringloop::run(async {
///     let ready = Rc::new(Event::new());
///     let shared = ready.clone();
///     ringloop::spawn(async move { shared.set() });
///     ready.wait().await;
///     assert!(ready.is_set());
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
pub struct Event {
    is_set: Cell<bool>,
    queue: WaitQueue,
}

impl Event {
    /// An event that is not set.
    pub fn new() -> Event {
        Event::default()
    }

    /// Whether it is set.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.get()
    }

    /// Sets it, and wakes all who wait, in order. They go on even if it is cleared before they run.
    #[inline]
    pub fn set(&self) {
        self.is_set.set(true);
        self.queue.release_all();
    }

    /// Makes later calls of [`wait`](Self::wait) wait for the next [`set`](Self::set).
    #[inline]
    pub fn clear(&self) {
        self.is_set.set(false);
    }

    /// Waits until it is set. The wait begins at the first poll.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting takes nothing from the event.
    #[inline]
    pub async fn wait(&self) {
        self.queue.claim(1, "an event", || if self.is_set() { UNLIMITED } else { 0 }).await;
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("is_set", &self.is_set()).field("waiting", &self.queue.waiting()).finish()
    }
}

/// One token of a tree. It keeps its parent alive, so that dropping a token in the middle cuts off nobody below it.
/// Cancelling and dropping use no recursion, whatever the depth.
#[derive(Default)]
struct TokenNode {
    cancelled: Event,
    children: RefCell<Slab<Weak<TokenNode>>>,
    /// With this node's key among its children.
    parent: Option<(Rc<TokenNode>, usize)>,
}

impl Drop for TokenNode {
    fn drop(&mut self) {
        let mut above = self.parent.take();
        while let Some((parent, key)) = above {
            parent.children.borrow_mut().remove(key);
            parent.children.borrow_mut().release_surplus();
            above = Rc::into_inner(parent).and_then(|mut parent| parent.parent.take());
        }
    }
}

/// Asks tasks to stop, and lets each choose where. Clones are the same token.
///
/// ```
/// use ringloop::sync::CancellationToken;
///
/// ringloop::run(async {
///     let shutdown = CancellationToken::new();
///     let token = shutdown.child_token();
///     let worker = ringloop::spawn(async move {
///         token.run_until_cancelled(std::future::pending::<()>()).await;
///         "cleaned up"
///     });
///     shutdown.cancel();
///     assert_eq!(worker.await.unwrap(), "cleaned up");
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct CancellationToken {
    node: Rc<TokenNode>,
}

impl CancellationToken {
    /// A token that is not cancelled.
    pub fn new() -> CancellationToken {
        CancellationToken::default()
    }

    /// A token that is cancelled when this one is, and that can also be cancelled alone.
    pub fn child_token(&self) -> CancellationToken {
        let node = Rc::new_cyclic(|child| {
            let key = self.node.children.borrow_mut().insert(child.clone());
            TokenNode { cancelled: Event::new(), children: RefCell::default(), parent: Some((self.node.clone(), key)) }
        });
        if self.is_cancelled() {
            node.cancelled.set();
        }
        CancellationToken { node }
    }

    /// Cancels this token and all below it, for good.
    pub fn cancel(&self) {
        let mut left = vec![self.node.clone()];
        while let Some(node) = left.pop() {
            if !node.cancelled.is_set() {
                left.extend(node.children.borrow().iter().rev().filter_map(|(_, child)| child.upgrade()));
                node.cancelled.set();
            }
        }
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.node.cancelled.is_set()
    }

    /// Waits until it is cancelled.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn cancelled(&self) {
        self.node.cancelled.wait().await;
    }

    /// Waits for `future`, or drops it and returns `None` once the token is cancelled, however busy the future is.
    ///
    /// The future does not start if the token is cancelled already. After that, its output wins over a cancel that comes
    /// together with it.
    ///
    /// # Cancel safety
    ///
    /// As safe as `future`.
    pub async fn run_until_cancelled<F: IntoFuture>(&self, future: F) -> Option<F::Output> {
        if self.is_cancelled() {
            // Spends budget, so that a loop around this call still yields.
            self.cancelled().await;
            return None;
        }
        let (mut future, mut cancelled) = (pin!(future.into_future()), pin!(self.cancelled()));
        poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            // The future may have left no budget with which to ask.
            Poll::Pending if self.is_cancelled() => Poll::Ready(None),
            Poll::Pending => keep_wait_reason(|| cancelled.as_mut().poll(cx)).map(|()| None),
        })
        .await
    }
}

impl fmt::Debug for CancellationToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancellationToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

/// Holds tasks until a set number have arrived, lets them all go, and starts over.
///
/// ```
/// use ringloop::sync::Barrier;
/// use std::rc::Rc;
///
/// ringloop::run(async {
///     let barrier = Rc::new(Barrier::new(2));
///     let shared = barrier.clone();
///     let other = ringloop::spawn(async move { shared.wait().await });
///     assert_ne!(barrier.wait().await.is_leader(), other.await.unwrap().is_leader());
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Barrier {
    parties: usize,
    queue: WaitQueue,
}

impl Barrier {
    /// A barrier that opens for every `parties` tasks. Zero counts as one, as in std and tokio.
    pub fn new(parties: usize) -> Barrier {
        Barrier { parties: parties.max(1), queue: WaitQueue::default() }
    }

    /// Waits until enough tasks are waiting. The last to arrive is the round's leader.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A call that is dropped before the barrier opens no longer counts as having arrived.
    pub async fn wait(&self) -> BarrierWaitResult {
        let mut wait = WaitGuard::new(&self.queue, |_| {});
        poll_fn(|cx| {
            let is_leader = !wait.slot.has_joined() && self.queue.waiting() + 1 == self.parties;
            if is_leader {
                ready!(budget::poll_spend(cx));
                self.queue.release_all();
            } else {
                ready!(wait.poll_woken(cx, "a barrier"));
            }
            Poll::Ready(BarrierWaitResult { is_leader })
        })
        .await
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").field("parties", &self.parties).field("waiting", &self.queue.waiting()).finish()
    }
}

/// What [`Barrier::wait`] returns.
#[derive(Clone, Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for exactly one task of each round.
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}
