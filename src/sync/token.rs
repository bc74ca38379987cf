//! A request to stop, passed down a tree of tokens.
//!
//! A node keeps its parent alive, so that dropping a token in the middle cuts off nobody below it. Cancelling and
//! dropping use no recursion, whatever the depth.

use super::Event;
use crate::io_loop::keep_wait_reason;
use crate::sys::surplus::Surplus;
use slab::Slab;
use std::cell::RefCell;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::Poll;

#[derive(Default)]
struct Node {
    cancelled: Event,
    children: RefCell<Slab<Weak<Node>>>,
    /// With this node's key among its children.
    parent: Option<(Rc<Node>, usize)>,
}

impl Drop for Node {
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
    node: Rc<Node>,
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
            Node { cancelled: Event::new(), children: RefCell::default(), parent: Some((self.node.clone(), key)) }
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
