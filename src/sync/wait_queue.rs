//! The queue in which tasks wait: first come, first served, and constant time to join or leave.
//!
//! 1. What is waited for stays with its owner, who tells the queue how much there is: the *supply*. Choosing a waiter
//!    only sets part of the supply aside, so a waiter that is dropped has taken nothing.
//! 2. A newcomer gets nothing while anyone waits, and never what is set aside.
//! 3. Wakers may call back in or panic, so none runs while the queue is borrowed, and a panic is only reported.

use crate::io_loop::{Reporter, budget, waiting_for};
use crate::sys::surplus::Surplus;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

/// A supply that lets everyone through.
pub(super) const UNLIMITED: usize = usize::MAX;

struct LinkedWaiter {
    /// `None` once it has been chosen or released, and is no longer linked.
    waker: Option<Waker>,
    want: usize,
    before: Option<usize>,
    after: Option<usize>,
}

#[derive(Default)]
struct Links {
    waiters: Slab<LinkedWaiter>,
    first: Option<usize>,
    last: Option<usize>,
}

impl Links {
    /// Makes `right` follow `left`, where `None` is either end.
    #[inline]
    fn link(&mut self, left: Option<usize>, right: Option<usize>) {
        *left.map_or(&mut self.first, |key| &mut self.waiters[key].after) = right;
        *right.map_or(&mut self.last, |key| &mut self.waiters[key].before) = left;
    }
}

/// One waiter's place in one queue. Its owner must [`leave`](WaitQueue::leave) when dropped.
#[derive(Default)]
pub(super) struct WaitSlot(Option<usize>);

impl WaitSlot {
    #[inline]
    pub(super) fn has_joined(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(Default)]
pub(crate) struct WaitQueue {
    links: RefCell<Links>,
    waiting: Cell<usize>,
    set_aside: Cell<usize>,
    /// Empty; kept for its capacity.
    wakers: Cell<Vec<Waker>>,
    not_send: PhantomData<*const ()>,
}

impl WaitQueue {
    /// How many wait who have been neither chosen nor released.
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting.get()
    }

    /// How much of the supply belongs to chosen waiters.
    #[inline]
    pub(super) fn set_aside(&self) -> usize {
        self.set_aside.get()
    }

    /// How much of `supply` a newcomer may take.
    #[inline]
    pub(super) fn unclaimed(&self, supply: usize) -> usize {
        if self.waiting() == 0 { supply.saturating_sub(self.set_aside()) } else { 0 }
    }

    /// Whether the waiter has been chosen or released.
    #[inline]
    pub(super) fn is_woken(&self, slot: &WaitSlot) -> bool {
        slot.0.is_some_and(|key| self.links.borrow().waiters[key].waker.is_none())
    }

    /// Joins the end of the queue, or keeps its place with a new waker.
    #[inline]
    pub(super) fn enqueue(&self, slot: &mut WaitSlot, want: usize, waker: &Waker) {
        let mut waker = waker.clone();
        let mut links = self.links.borrow_mut();
        let Some(key) = slot.0 else {
            let before = links.last;
            slot.0 = Some(links.waiters.insert(LinkedWaiter { waker: Some(waker), want, before, after: None }));
            links.link(before, slot.0);
            links.last = slot.0;
            return self.waiting.set(self.waiting() + 1);
        };
        if let Some(stored) = &mut links.waiters[key].waker {
            mem::swap(stored, &mut waker);
        }
    }

    /// Gives up the place. Returns how much was set aside for it, which the caller must take or offer to the others.
    #[inline]
    pub(super) fn leave(&self, slot: &mut WaitSlot) -> usize {
        let Some(key) = slot.0.take() else { return 0 };
        let waiter = self.links.borrow_mut().waiters.remove(key);
        self.links.borrow_mut().waiters.release_surplus();
        if waiter.waker.is_none() {
            self.set_aside.set(self.set_aside() - waiter.want);
            return waiter.want;
        }
        self.links.borrow_mut().link(waiter.before, waiter.after);
        self.waiting.set(self.waiting() - 1);
        0
    }

    /// Chooses the first waiter if `supply` has enough left for it, and returns its waker.
    #[inline]
    #[must_use]
    pub(super) fn choose(&self, supply: usize) -> Option<Waker> {
        let links = &mut *self.links.borrow_mut();
        let first = &mut links.waiters[links.first?];
        if first.want > supply.saturating_sub(self.set_aside()) {
            return None;
        }
        self.set_aside.set(self.set_aside() + first.want);
        self.waiting.set(self.waiting() - 1);
        let (waker, after) = (first.waker.take(), first.after);
        links.link(None, after);
        waker
    }

    /// Chooses and wakes waiters for as long as the supply lasts. Call it whenever the supply grows.
    #[inline]
    pub(super) fn serve(&self, supply: impl Fn() -> usize) {
        while self.waiting() > 0
            && let Some(waker) = self.choose(supply())
        {
            wake(waker);
        }
    }

    /// Wakes everyone who waits now, with nothing set aside for them.
    #[inline]
    pub(crate) fn release_all(&self) {
        if self.waiting.replace(0) > 0 {
            self.release_linked();
        }
    }

    fn release_linked(&self) {
        let mut wakers = self.wakers.take();
        let mut links = self.links.borrow_mut();
        links.last = None;
        let mut next = links.first.take();
        while let Some(waiter) = next.map(|key| &mut links.waiters[key]) {
            waiter.want = 0;
            wakers.extend(waiter.waker.take());
            next = waiter.after;
        }
        drop(links);
        wakers.drain(..).for_each(wake);
        wakers.release_surplus();
        self.wakers.set(wakers);
    }

    /// Waits until `want` of the supply is the caller's, who must take it before running any other code. Gives how
    /// much is set aside for others who are ahead of the caller.
    #[inline]
    pub(super) fn claim<S: Fn() -> usize>(&self, want: usize, what: &'static str, supply: S) -> Claim<'_, S> {
        Claim { queue: self, slot: WaitSlot::default(), want, what, supply }
    }

    /// Waits until `is_ready`, which is asked again after each [`release_all`](Self::release_all).
    pub(crate) async fn until(&self, what: &'static str, is_ready: impl Fn() -> bool) {
        let mut wait = WaitGuard::new(self, |_| {});
        poll_fn(|cx| self.poll_until(&mut wait.slot, cx, what, is_ready())).await;
    }

    pub(super) fn poll_until(
        &self,
        slot: &mut WaitSlot,
        cx: &Context<'_>,
        what: &'static str,
        ready: bool,
    ) -> Poll<()> {
        if ready || self.is_woken(slot) {
            self.leave(slot);
        }
        if ready {
            return budget::poll_spend(cx);
        }
        self.enqueue(slot, 1, cx.waker());
        waiting_for(what)
    }
}

#[inline]
pub(super) fn wake(waker: Waker) {
    Reporter::contain("a waker", || waker.wake());
}

/// A place that is given up when dropped, after which `left` is told how much had been set aside for it.
pub(super) struct WaitGuard<'a, F: Fn(usize)> {
    queue: &'a WaitQueue,
    pub(super) slot: WaitSlot,
    left: F,
}

impl<'a, F: Fn(usize)> WaitGuard<'a, F> {
    pub(super) fn new(queue: &'a WaitQueue, left: F) -> WaitGuard<'a, F> {
        WaitGuard { queue, slot: WaitSlot::default(), left }
    }

    /// Waits until chosen or released, and keeps the place.
    pub(super) fn poll_woken(&mut self, cx: &Context<'_>, what: &'static str) -> Poll<()> {
        if self.queue.is_woken(&self.slot) {
            return budget::poll_spend(cx);
        }
        self.queue.enqueue(&mut self.slot, 1, cx.waker());
        waiting_for(what)
    }
}

impl<F: Fn(usize)> Drop for WaitGuard<'_, F> {
    fn drop(&mut self) {
        if self.slot.has_joined() {
            (self.left)(self.queue.leave(&mut self.slot));
        }
    }
}

/// The future of [`WaitQueue::claim`].
pub(super) struct Claim<'a, S: Fn() -> usize> {
    queue: &'a WaitQueue,
    slot: WaitSlot,
    want: usize,
    what: &'static str,
    supply: S,
}

impl<S: Fn() -> usize + Unpin> Future for Claim<'_, S> {
    type Output = usize;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<usize> {
        let Claim { queue, slot, want, what, supply } = self.get_mut();
        if queue.is_woken(slot) {
            ready!(budget::poll_spend(cx));
            queue.leave(slot);
            return Poll::Ready(0);
        }
        let is_free = !slot.has_joined() && *want <= queue.unclaimed(supply());
        if is_free && !budget::is_spent() {
            budget::charge(1);
            return Poll::Ready(queue.set_aside());
        }
        queue.enqueue(slot, *want, cx.waker());
        if !is_free {
            return waiting_for(what);
        }
        // It yields as a chosen waiter, so that nobody overtakes it meanwhile.
        queue.serve(&*supply);
        waiting_for("its next turn")
    }
}

impl<S: Fn() -> usize> Drop for Claim<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if self.slot.has_joined() {
            // Even one that was not chosen may have held up others who want less.
            self.queue.leave(&mut self.slot);
            self.queue.serve(&self.supply);
        }
    }
}
