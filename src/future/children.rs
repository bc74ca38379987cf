//! A fixed set of futures that are polled in place, each only when it was woken.
//!
//! 1. Children are polled in the order of their wakes. One poll of the parent goes through one batch of them, so a
//!    child that wakes itself cannot hold the loop.
//! 2. When the budget runs out, the rest of the batch keeps its place for the next turn.
//! 3. A waker points to its [`ChildWaker`] and counts as a reference to the [`WakeList`] that owns that, so a set of
//!    any size makes no allocation for each child.
//! 4. A child is in the queue at most once, and never again after it is retired.
//! 5. The parent's waker is foreign code: it is never cloned, woken or dropped under the lock.

use crate::io_loop::{budget, waiting_for};
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::ControlFlow;
use std::pin::Pin;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

pub(super) struct Children<F> {
    /// Dropped first, so that the futures' destructors cannot wake the parent.
    wakes: WakeSet,
    /// `None` once finished.
    futures: Pin<Box<[Option<F>]>>,
    unfinished: usize,
    not_send: PhantomData<Rc<()>>,
}

impl<F: Future> Children<F> {
    pub(super) fn new(futures: impl IntoIterator<Item: IntoFuture<IntoFuture = F>>) -> Children<F> {
        let futures: Box<[_]> = futures.into_iter().map(|future| Some(future.into_future())).collect();
        let unfinished = futures.len();
        Children { wakes: WakeSet::new(unfinished), futures: Box::into_pin(futures), unfinished, not_send: PhantomData }
    }

    pub(super) fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// Gives each output to `finished`, with its index, until that breaks or no child is left.
    pub(super) fn poll<B>(
        &mut self,
        cx: &Context<'_>,
        mut finished: impl FnMut(usize, F::Output) -> ControlFlow<B>,
    ) -> Poll<Option<B>> {
        self.wakes.fetch();
        while !budget::is_spent() {
            if self.unfinished == 0 {
                budget::charge(1);
                return Poll::Ready(None);
            }
            let Some(index) = self.wakes.pop() else {
                self.wakes.park(cx.waker());
                return waiting_for("one of several futures");
            };
            let Some(output) = self.poll_child(index) else { continue };
            if let ControlFlow::Break(value) = finished(index, output) {
                budget::charge(1);
                return Poll::Ready(Some(value));
            }
        }
        cx.waker().wake_by_ref();
        waiting_for("its next turn")
    }

    fn poll_child(&mut self, index: usize) -> Option<F::Output> {
        // SAFETY: the elements are pinned with their slice: they are reached only here, and dropped in place.
        let mut slot = unsafe { self.futures.as_mut().map_unchecked_mut(|futures| &mut futures[index]) };
        let future = slot.as_mut().as_pin_mut()?;
        let Poll::Ready(output) = self.wakes.poll_child(index, |cx| future.poll(cx)) else { return None };
        self.wakes.retire(index);
        self.unfinished -= 1;
        slot.set(None);
        Some(output)
    }
}

/// One waker for each child, and the queue of the children that were woken.
struct WakeSet {
    list: Arc<WakeList>,
    /// Woken children that have been fetched from the list.
    batch: VecDeque<usize>,
}

impl WakeSet {
    /// A set whose children all start woken, in order.
    fn new(len: usize) -> WakeSet {
        let list = Arc::new_cyclic(|owner| WakeList {
            children: (0..len).map(|_| ChildWaker { owner: owner.as_ptr(), queued: AtomicBool::new(true) }).collect(),
            wakes: Mutex::default(),
        });
        WakeSet { list, batch: (0..len).collect() }
    }

    /// Starts a new batch, of the children woken since the last, unless some of that one are left.
    fn fetch(&mut self) {
        if self.batch.is_empty() {
            mem::swap(&mut self.batch, &mut self.list.wakes().woken);
        }
    }

    /// The next child of this batch.
    #[inline]
    fn pop(&mut self) -> Option<usize> {
        self.batch.pop_front()
    }

    /// Calls `poll` with the waker of a child that was popped.
    #[inline]
    fn poll_child<R>(&self, index: usize, poll: impl FnOnce(&mut Context<'_>) -> R) -> R {
        let child = &self.list.children[index];
        child.queued.swap(false, Ordering::Acquire);
        // SAFETY: the table's functions are thread-safe. This waker has no reference of its own, but it is only lent
        // out, while `self` has one, and is never dropped.
        let waker = ManuallyDrop::new(unsafe { Waker::new(ptr::from_ref(child).cast(), &VTABLE) });
        poll(&mut Context::from_waker(&waker))
    }

    /// Makes later wakes of a child do nothing.
    #[inline]
    fn retire(&self, index: usize) {
        self.list.children[index].queued.store(true, Ordering::Relaxed);
    }

    /// Wakes `parent` as soon as any child is woken, which may be now.
    fn park(&self, parent: &Waker) {
        let mut parent = Some(parent.clone());
        let mut wakes = self.list.wakes();
        if self.batch.is_empty() && wakes.woken.is_empty() {
            mem::swap(&mut wakes.parent, &mut parent);
            drop(wakes);
        } else if let Some(parent) = parent {
            drop(wakes);
            parent.wake();
        }
    }
}

impl Drop for WakeSet {
    fn drop(&mut self) {
        // Wakers that outlive the set must neither wake the parent nor keep it alive.
        let _parent = self.list.wakes().parent.take();
    }
}

struct ChildWaker {
    owner: *const WakeList,
    queued: AtomicBool,
}

// SAFETY: `owner` never changes, and points to the `WakeList` around this child, whose other field is a mutex.
unsafe impl Send for ChildWaker {}
// SAFETY: as above.
unsafe impl Sync for ChildWaker {}

struct WakeList {
    children: Vec<ChildWaker>,
    wakes: Mutex<Wakes>,
}

#[derive(Default)]
struct Wakes {
    woken: VecDeque<usize>,
    parent: Option<Waker>,
}

impl WakeList {
    fn wakes(&self) -> MutexGuard<'_, Wakes> {
        self.wakes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, child: &ChildWaker) {
        // Release, so that the poll which clears the flag sees what came before a wake that found it set.
        if child.queued.swap(true, Ordering::Release) {
            return;
        }
        let index = (ptr::from_ref(child).addr() - self.children.as_ptr().addr()) / size_of::<ChildWaker>();
        let mut wakes = self.wakes();
        wakes.woken.push_back(index);
        let parent = wakes.parent.take();
        drop(wakes);
        if let Some(parent) = parent {
            parent.wake();
        }
    }
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(
    |child| {
        // SAFETY: rule 3: the waker that is being cloned keeps the child and its owner alive.
        unsafe { Arc::increment_strong_count((*child.cast::<ChildWaker>()).owner) };
        RawWaker::new(child, &VTABLE)
    },
    // SAFETY: rule 3: the waker's reference passes to the `Arc`, which outlives the call.
    |child| unsafe { Arc::from_raw((*child.cast::<ChildWaker>()).owner).wake(&*child.cast()) },
    // SAFETY: rule 3: the borrowed waker keeps the child and its owner alive.
    |child| unsafe { (*(*child.cast::<ChildWaker>()).owner).wake(&*child.cast()) },
    // SAFETY: rule 3: this gives up the waker's own reference.
    |child| unsafe { Arc::decrement_strong_count((*child.cast::<ChildWaker>()).owner) },
);
