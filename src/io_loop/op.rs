//! A one-shot ring operation as a future.

use super::handle::Handle;
use super::report::LoopError;
use super::wait_reason::waiting_for;
use super::waker::WakerSlot;
use crate::ring::{OpId, Operation};
use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

struct Answer<T: Operation> {
    output: Cell<Option<T::Output>>,
    waker: WakerSlot,
    handle: Handle,
    what: &'static str,
}

impl<T: Operation> Drop for Answer<T> {
    fn drop(&mut self) {
        if let Some(error) = self.output.take().and_then(T::failure)
            && !matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EINTR))
        {
            self.handle.report(LoopError::io(format!("{} failed after its caller had gone", self.what), error));
        }
    }
}

/// An operation in flight. Dropping this cancels it; its output is then dropped, or reported if it is a failure.
pub(crate) struct Op<T: Operation> {
    answer: Rc<Answer<T>>,
    id: OpId,
    waits_on_peer: bool,
}

impl<T: Operation> Op<T> {
    /// Starts `operation` on a loop that [`LoopBinding::check`](super::LoopBinding::check) has just returned. `what` names it in
    /// the task dump and in reports.
    pub(crate) fn start(handle: &Handle, what: &'static str, operation: T) -> Op<T> {
        let answer =
            Rc::new(Answer { output: Cell::new(None), waker: WakerSlot::default(), handle: handle.clone(), what });
        let (target, waits_on_peer) = (answer.clone(), operation.waits_on_peer());
        let id = handle.ring().submit(operation, move |output| {
            target.output.set(Some(output));
            target.waker.wake();
        });
        Op { answer, id, waits_on_peer }
    }
}

impl<T: Operation> Future for Op<T> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T::Output> {
        if let Some(output) = self.answer.output.take() {
            return Poll::Ready(output);
        }
        self.answer.waker.register(cx.waker());
        waiting_for(self.answer.what)
    }
}

impl<T: Operation> Drop for Op<T> {
    fn drop(&mut self) {
        let handle = &self.answer.handle;
        if self.waits_on_peer && !handle.is_current() {
            // No turn is about to reap it, and its descriptor should close now.
            handle.ring().finish(self.id);
        } else {
            handle.ring().cancel(self.id);
        }
    }
}
