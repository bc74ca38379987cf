//! A fixed set of futures that are polled in place, each only when it was woken.
//!
//! 1. Children are polled in the order of their wakes. One poll of the parent goes through one batch of them, so a
//!    child that wakes itself cannot hold the loop.
//! 2. When the budget runs out, the rest of the batch keeps its place for the next turn.

use super::wake_set::WakeSet;
use crate::io_loop::{budget, waiting_for};
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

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
