//! A meeting point for a fixed number of tasks.

use super::wait_queue::{WaitGuard, WaitQueue};
use crate::io_loop::budget;
use std::fmt;
use std::future::poll_fn;
use std::task::{Poll, ready};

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
