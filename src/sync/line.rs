//! The line in which tasks wait: first come, first served, and constant time to join or leave.
//!
//! 1. What is waited for stays with its owner, who tells the line how much there is: the *supply*. Choosing a waiter
//!    only sets part of the supply aside, so a waiter that is dropped has taken nothing.
//! 2. A newcomer gets nothing while anyone is in line, and never what is set aside.
//! 3. Wakers may call back in or panic, so none runs while the line is borrowed, and a panic is only reported.

use crate::io_loop::{Reporter, budget, waiting_for};
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

/// A supply that lets everyone through.
pub(super) const PLENTY: usize = usize::MAX;

struct Waiter {
    /// `None` once it has been chosen or released, and is no longer linked.
    waker: Option<Waker>,
    want: usize,
    before: Option<usize>,
    after: Option<usize>,
}

#[derive(Default)]
struct Links {
    waiters: Slab<Waiter>,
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

/// One waiter's place in one line. Its owner must [`leave`](Line::leave) when dropped.
#[derive(Default)]
pub(super) struct Place(Option<usize>);

impl Place {
    #[inline]
    pub(super) fn has_joined(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(Default)]
pub(super) struct Line {
    links: RefCell<Links>,
    waiting: Cell<usize>,
    set_aside: Cell<usize>,
    /// Empty; kept for its capacity.
    wakers: Cell<Vec<Waker>>,
    not_send: PhantomData<*const ()>,
}

impl Line {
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
    pub(super) fn spare(&self, supply: usize) -> usize {
        if self.waiting() == 0 { supply.saturating_sub(self.set_aside()) } else { 0 }
    }

    /// Whether the waiter has been chosen or released.
    #[inline]
    pub(super) fn is_called(&self, place: &Place) -> bool {
        place.0.is_some_and(|key| self.links.borrow().waiters[key].waker.is_none())
    }

    /// Joins the end of the line, or keeps its place with a new waker.
    #[inline]
    pub(super) fn stand(&self, place: &mut Place, want: usize, waker: &Waker) {
        let mut waker = waker.clone();
        let mut links = self.links.borrow_mut();
        let Some(key) = place.0 else {
            let before = links.last;
            place.0 = Some(links.waiters.insert(Waiter { waker: Some(waker), want, before, after: None }));
            links.link(before, place.0);
            links.last = place.0;
            return self.waiting.set(self.waiting() + 1);
        };
        if let Some(stored) = &mut links.waiters[key].waker {
            mem::swap(stored, &mut waker);
        }
    }

    /// Gives up the place. Returns how much was set aside for it, which the caller must take or offer to the others.
    #[inline]
    pub(super) fn leave(&self, place: &mut Place) -> usize {
        let Some(key) = place.0.take() else { return 0 };
        let waiter = self.links.borrow_mut().waiters.remove(key);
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
    pub(super) fn release_all(&self) {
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
        self.wakers.set(wakers);
    }

    /// Waits until `want` of the supply is the caller's, who must take it before running any other code. Gives how
    /// much is set aside for others who are ahead of the caller.
    #[inline]
    pub(super) fn turn<S: Fn() -> usize>(&self, want: usize, what: &'static str, supply: S) -> Turn<'_, S> {
        Turn { line: self, place: Place::default(), want, what, supply }
    }

    /// Waits until `is_ready`, which is asked again after each [`release_all`](Self::release_all).
    pub(super) async fn until(&self, what: &'static str, is_ready: impl Fn() -> bool) {
        let mut visit = Visit::new(self, |_| {});
        poll_fn(|cx| self.poll_until(&mut visit.place, cx, what, is_ready())).await;
    }

    pub(super) fn poll_until(&self, place: &mut Place, cx: &Context<'_>, what: &'static str, ready: bool) -> Poll<()> {
        if ready || self.is_called(place) {
            self.leave(place);
        }
        if ready {
            return budget::poll_spend(cx);
        }
        self.stand(place, 1, cx.waker());
        waiting_for(what)
    }
}

#[inline]
pub(super) fn wake(waker: Waker) {
    Reporter::contain("a waker", || waker.wake());
}

/// A place that is given up when dropped, after which `left` is told how much had been set aside for it.
pub(super) struct Visit<'a, F: Fn(usize)> {
    line: &'a Line,
    pub(super) place: Place,
    left: F,
}

impl<'a, F: Fn(usize)> Visit<'a, F> {
    pub(super) fn new(line: &'a Line, left: F) -> Visit<'a, F> {
        Visit { line, place: Place::default(), left }
    }

    /// Stands in line until chosen or released, and keeps the place.
    pub(super) fn poll_called(&mut self, cx: &Context<'_>, what: &'static str) -> Poll<()> {
        if self.line.is_called(&self.place) {
            return budget::poll_spend(cx);
        }
        self.line.stand(&mut self.place, 1, cx.waker());
        waiting_for(what)
    }
}

impl<F: Fn(usize)> Drop for Visit<'_, F> {
    fn drop(&mut self) {
        if self.place.has_joined() {
            (self.left)(self.line.leave(&mut self.place));
        }
    }
}

/// The future of [`Line::turn`].
pub(super) struct Turn<'a, S: Fn() -> usize> {
    line: &'a Line,
    place: Place,
    want: usize,
    what: &'static str,
    supply: S,
}

impl<S: Fn() -> usize + Unpin> Future for Turn<'_, S> {
    type Output = usize;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<usize> {
        let Turn { line, place, want, what, supply } = self.get_mut();
        if line.is_called(place) {
            ready!(budget::poll_spend(cx));
            line.leave(place);
            return Poll::Ready(0);
        }
        let is_free = !place.has_joined() && *want <= line.spare(supply());
        if is_free && !budget::is_spent() {
            budget::charge(1);
            return Poll::Ready(line.set_aside());
        }
        line.stand(place, *want, cx.waker());
        if !is_free {
            return waiting_for(what);
        }
        // It yields as a chosen waiter, so that nobody overtakes it meanwhile.
        line.serve(&*supply);
        waiting_for("its next turn")
    }
}

impl<S: Fn() -> usize> Drop for Turn<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if self.place.has_joined() {
            // Even one that was not chosen may have held up others who want less.
            self.line.leave(&mut self.place);
            self.line.serve(&self.supply);
        }
    }
}
