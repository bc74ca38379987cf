//! The two ways to wait for another thread: as a task, and as a plain thread.

use crate::io_loop::{budget, is_loop_running, waiting_for};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

/// Runs `poll`, unless the task has to yield first, and charges the task for a result.
#[inline]
pub(crate) fn poll_fairly<T>(cx: &Context<'_>, what: &'static str, poll: impl FnOnce(&Waker) -> Poll<T>) -> Poll<T> {
    if budget::is_spent() {
        std::task::ready!(budget::poll_spend(cx));
    }
    let Poll::Ready(output) = poll(cx.waker()) else { return waiting_for(what) };
    budget::charge(1);
    Poll::Ready(output)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Parks the thread until `future` ends.
#[track_caller]
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    assert!(
        !is_loop_running(),
        "a blocking call would freeze this thread's loop: `.await` the async form instead, or move the call into \
         `spawn_blocking`"
    );
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
