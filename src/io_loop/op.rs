//! A one-shot ring operation as a future.

use super::{Handle, WakerSlot, waiting_for};
use crate::ring::{OpId, Operation};
use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

struct Answer<T> {
    output: Cell<Option<T>>,
    waker: WakerSlot,
}

/// An operation in flight. Dropping this cancels it, and its output is dropped when it completes.
pub(crate) struct Op<T: Operation> {
    answer: Rc<Answer<T::Output>>,
    handle: Handle,
    id: OpId,
    what: &'static str,
}

impl<T: Operation> Op<T> {
    /// Starts `operation` on a loop that [`Home::check`](super::Home::check) has just returned. `what` names it in
    /// the task dump.
    pub(crate) fn start(handle: &Handle, what: &'static str, operation: T) -> Op<T> {
        let answer = Rc::new(Answer { output: Cell::new(None), waker: WakerSlot::default() });
        let target = answer.clone();
        let id = handle.ring().submit(operation, move |output| {
            target.output.set(Some(output));
            target.waker.wake();
        });
        Op { answer, handle: handle.clone(), id, what }
    }
}

impl<T: Operation> Future for Op<T> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T::Output> {
        if let Some(output) = self.answer.output.take() {
            return Poll::Ready(output);
        }
        self.answer.waker.register(cx.waker());
        waiting_for(self.what)
    }
}

impl<T: Operation> Drop for Op<T> {
    fn drop(&mut self) {
        if T::WAITS_ON_PEER && !self.handle.is_current() {
            // No turn is about to reap it, and its descriptor should close now.
            self.handle.ring().finish(self.id);
        } else {
            self.handle.ring().cancel(self.id);
        }
    }
}
