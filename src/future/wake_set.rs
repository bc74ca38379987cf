//! One waker for each child of a combinator, and the queue of the children that were woken.
//!
//! 1. A waker points to its child's [`Node`] and counts as a reference to the [`Shared`] that owns the node, so a set
//!    of any size makes no allocation for each child.
//! 2. A child is in the queue at most once, and never again after it is retired.
//! 3. The parent's waker is foreign code: it is never cloned, woken or dropped under the lock.

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

struct Node {
    owner: *const Shared,
    queued: AtomicBool,
}

// SAFETY: `owner` never changes, and points to the `Shared` around this node, whose other field is a mutex.
unsafe impl Send for Node {}
// SAFETY: as above.
unsafe impl Sync for Node {}

struct Shared {
    nodes: Vec<Node>,
    mail: Mutex<Mail>,
}

#[derive(Default)]
struct Mail {
    woken: VecDeque<usize>,
    parent: Option<Waker>,
}

impl Shared {
    fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, node: &Node) {
        // Release, so that the poll which clears the flag sees what came before a wake that found it set.
        if node.queued.swap(true, Ordering::Release) {
            return;
        }
        let index = (ptr::from_ref(node).addr() - self.nodes.as_ptr().addr()) / size_of::<Node>();
        let mut mail = self.mail();
        mail.woken.push_back(index);
        let parent = mail.parent.take();
        drop(mail);
        if let Some(parent) = parent {
            parent.wake();
        }
    }
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(
    |node| {
        // SAFETY: rule 1: the waker that is being cloned keeps the node and its owner alive.
        unsafe { Arc::increment_strong_count((*node.cast::<Node>()).owner) };
        RawWaker::new(node, &VTABLE)
    },
    // SAFETY: rule 1: the waker's reference passes to the `Arc`, which outlives the call.
    |node| unsafe { Arc::from_raw((*node.cast::<Node>()).owner).wake(&*node.cast()) },
    // SAFETY: rule 1: the borrowed waker keeps the node and its owner alive.
    |node| unsafe { (*(*node.cast::<Node>()).owner).wake(&*node.cast()) },
    // SAFETY: rule 1: this gives up the waker's own reference.
    |node| unsafe { Arc::decrement_strong_count((*node.cast::<Node>()).owner) },
);

pub(super) struct WakeSet {
    shared: Arc<Shared>,
    /// Woken children that have been fetched from the mail.
    batch: VecDeque<usize>,
}

impl WakeSet {
    /// A set whose children all start woken, in order.
    pub(super) fn new(len: usize) -> WakeSet {
        let shared = Arc::new_cyclic(|owner| Shared {
            nodes: (0..len).map(|_| Node { owner: owner.as_ptr(), queued: AtomicBool::new(true) }).collect(),
            mail: Mutex::default(),
        });
        WakeSet { shared, batch: (0..len).collect() }
    }

    /// Starts a new batch, of the children woken since the last, unless some of that one are left.
    pub(super) fn fetch(&mut self) {
        if self.batch.is_empty() {
            mem::swap(&mut self.batch, &mut self.shared.mail().woken);
        }
    }

    /// The next child of this batch.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<usize> {
        self.batch.pop_front()
    }

    /// Calls `poll` with the waker of a child that was popped.
    #[inline]
    pub(super) fn poll_child<R>(&self, index: usize, poll: impl FnOnce(&mut Context<'_>) -> R) -> R {
        let node = &self.shared.nodes[index];
        node.queued.swap(false, Ordering::Acquire);
        // SAFETY: the table's functions are thread-safe. This waker has no reference of its own, but it is only lent
        // out, while `self` has one, and is never dropped.
        let waker = ManuallyDrop::new(unsafe { Waker::new(ptr::from_ref(node).cast(), &VTABLE) });
        poll(&mut Context::from_waker(&waker))
    }

    /// Makes later wakes of a child do nothing.
    #[inline]
    pub(super) fn retire(&self, index: usize) {
        self.shared.nodes[index].queued.store(true, Ordering::Relaxed);
    }

    /// Wakes `parent` as soon as any child is woken, which may be now.
    pub(super) fn park(&self, parent: &Waker) {
        let mut parent = Some(parent.clone());
        let mut mail = self.shared.mail();
        if self.batch.is_empty() && mail.woken.is_empty() {
            mem::swap(&mut mail.parent, &mut parent);
            drop(mail);
        } else if let Some(parent) = parent {
            drop(mail);
            parent.wake();
        }
    }
}

impl Drop for WakeSet {
    fn drop(&mut self) {
        // Wakers that outlive the set must neither wake the parent nor keep it alive.
        let _parent = self.shared.mail().parent.take();
    }
}
