//! The two ways in which a file call waits, on the ring or on a blocking thread, and the future that both answer.

use super::ledger::{Ledger, Ticket};
use crate::io_loop::{Handle, LoopBinding, LoopError, Op, WakerSlot, no_thread, waiting_for};
use crate::ring::{Backend, Effect, OpId, Operation};
use std::cell::Cell;
use std::ffi::CString;
use std::future::poll_fn;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

pub(super) fn c_path(path: impl AsRef<Path>) -> io::Result<CString> {
    let nul = |_| io::Error::new(io::ErrorKind::InvalidInput, "file name contained an unexpected NUL byte");
    CString::new(path.as_ref().as_os_str().as_bytes()).map_err(nul)
}

pub(super) async fn loop_of(binding: &LoopBinding) -> io::Result<&Handle> {
    poll_fn(|cx| binding.poll_check(cx)).await
}

/// An error that says the same, for a failure that is told more than once.
pub(super) fn copy_of(error: &io::Error) -> io::Error {
    error.raw_os_error().map_or_else(|| io::Error::new(error.kind(), error.to_string()), io::Error::from_raw_os_error)
}

/// Names the cause if the kernel has cancelled an operation of its own accord, which it does when it has no worker.
pub(super) fn explain(handle: &Handle, error: io::Error) -> io::Error {
    let is_refusal =
        error.raw_os_error() == Some(libc::ECANCELED) && !handle.is_closed() && handle.backend() == Backend::IoUring;
    if is_refusal { no_thread("a kernel worker for a file operation", error) } else { error }
}

/// What becomes of a failure that no caller takes.
pub(super) enum IfUnseen {
    /// The call changes nothing.
    Ignore,
    /// It goes to the error handler.
    Report,
    /// It goes to the error handler, and fails the file's later syncs, which wait for the call.
    Keep(Rc<Ledger>),
}

/// Where a call's result waits for its caller, with the buffer `B` that comes back even on failure.
pub(super) struct Answer<T, B = ()> {
    output: Cell<Option<(io::Result<T>, B)>>,
    waker: WakerSlot,
    handle: Handle,
    /// Names the call in the task dump and in reports.
    what: &'static str,
    if_unseen: IfUnseen,
    was_cancelled: Cell<bool>,
    /// Makes syncs wait, from when the caller leaves until the result is known.
    ticket: Cell<Option<Ticket>>,
}

impl<T, B> Answer<T, B> {
    /// We are about to cancel the call, so `ECANCELED` will be no failure.
    pub(super) fn expect_cancellation(&self) {
        self.was_cancelled.set(true);
    }

    pub(super) fn give(self: Rc<Self>, result: io::Result<T>, buffer: B) {
        let result =
            if self.was_cancelled.get() { result } else { result.map_err(|error| explain(&self.handle, error)) };
        self.output.set(Some((result, buffer)));
        self.waker.wake();
    }
}

impl<T, B> Drop for Answer<T, B> {
    fn drop(&mut self) {
        if let Some((Err(error), _)) = self.output.take()
            && !matches!(self.if_unseen, IfUnseen::Ignore)
            && !matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EINTR))
        {
            if let IfUnseen::Keep(ledger) = &self.if_unseen {
                ledger.keep(&error);
            }
            self.handle.report(LoopError::io(format!("{} failed after its caller had gone", self.what), error));
        }
    }
}

/// A call under way.
pub(super) struct Pending<T, B = ()> {
    answer: Rc<Answer<T, B>>,
    /// The operation that a drop cancels, and whether it waits on a peer.
    operation: Option<(OpId, bool)>,
}

impl<T, B> Pending<T, B> {
    /// `start` must see to it that the answer is given, and returns the operation to cancel if the caller leaves.
    #[inline]
    pub(super) fn start(
        handle: &Handle,
        what: &'static str,
        if_unseen: IfUnseen,
        start: impl FnOnce(Rc<Answer<T, B>>) -> Option<OpId>,
    ) -> Pending<T, B> {
        let answer = Rc::new(Answer {
            output: Cell::new(None),
            waker: WakerSlot::default(),
            handle: handle.clone(),
            what,
            if_unseen,
            was_cancelled: Cell::new(false),
            ticket: Cell::new(None),
        });
        Pending { operation: start(answer.clone()).map(|id| (id, false)), answer }
    }

    pub(super) fn waiting_on_peer(mut self, waits: bool) -> Pending<T, B> {
        self.operation = self.operation.map(|(id, _)| (id, waits));
        self
    }

    /// Asks the kernel to end the operation, whose answer still comes.
    pub(super) fn cancel(&self) {
        if let Some((id, _)) = self.operation.filter(|_| Rc::strong_count(&self.answer) > 1) {
            self.answer.expect_cancellation();
            self.answer.handle.ring().cancel(id);
        }
    }

    #[inline]
    pub(super) fn poll_output(&self, cx: &Context<'_>) -> Poll<(io::Result<T>, B)> {
        if let Some(output) = self.answer.output.take() {
            return Poll::Ready(output);
        }
        self.answer.waker.register(cx.waker());
        waiting_for(self.answer.what)
    }

    pub(super) async fn result(self) -> io::Result<T> {
        self.await.0
    }
}

impl<T, B> Future for Pending<T, B> {
    type Output = (io::Result<T>, B);

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_output(cx)
    }
}

impl<T, B> Drop for Pending<T, B> {
    #[inline]
    fn drop(&mut self) {
        let (answer, is_running) = (&self.answer, Rc::strong_count(&self.answer) > 1);
        if !is_running {
            return;
        }
        answer.waker.clear();
        if let IfUnseen::Keep(ledger) = &answer.if_unseen {
            answer.ticket.set(Some(ledger.begin_unwatched()));
        }
        if let Some((id, waits_on_peer)) = self.operation {
            answer.expect_cancellation();
            if waits_on_peer {
                LoopBinding::from(answer.handle.clone()).abandon(id)
            } else {
                answer.handle.ring().cancel(id)
            }
        }
    }
}

/// Repeats a call for as long as it is interrupted, as a kernel worker is when the process is stopped.
pub(super) async fn uninterrupted<T>(
    mut start: impl FnMut(&Handle) -> Pending<T>,
    binding: &LoopBinding,
) -> io::Result<T> {
    loop {
        match start(loop_of(binding).await?).result().await {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Starts one operation of the ring.
pub(super) fn on_ring<T: 'static>(
    handle: &Handle,
    what: &'static str,
    if_unseen: IfUnseen,
    operation: impl Operation<Output = io::Result<T>>,
) -> Pending<T> {
    Pending::start(handle, what, if_unseen, |answer| {
        Some(handle.ring().submit(operation, |result| answer.give(result, ())))
    })
}

/// The one way by which `fs` gives a job to a thread. `done` runs on the loop afterwards, whoever has left by then.
/// A call that may wait on a peer has no `effect`.
pub(super) fn on_thread<T: Send + 'static>(
    handle: &Handle,
    effect: Option<Effect>,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
    done: impl FnOnce(io::Result<T>) + 'static,
) {
    match effect {
        Some(effect) => Op::file_call(handle, "a blocking job", effect, job).then(done),
        None => Op::blocking(handle, "a blocking job", job).then(done),
    }
}

/// Starts a job that goes on if its caller leaves.
pub(super) fn start_job<T: Send + 'static>(
    handle: &Handle,
    what: &'static str,
    if_unseen: IfUnseen,
    effect: Effect,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Pending<T> {
    Pending::start(handle, what, if_unseen, |answer| {
        on_thread(handle, Some(effect), job, |result| answer.give(result, ()));
        None
    })
}

/// Runs a job that changes nothing. If the caller leaves, a job that has yet to start never does.
pub(super) async fn look<T: Send + 'static>(
    binding: &LoopBinding,
    effect: Effect,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let caller = Arc::new(());
    let watched = Arc::downgrade(&caller);
    let job = move || if watched.strong_count() > 0 { job() } else { Err(io::ErrorKind::Interrupted.into()) };
    start_job(loop_of(binding).await?, "a blocking job", IfUnseen::Ignore, effect, job).result().await
}

/// Runs a job that changes something by its path. If the caller leaves, the job goes on, and its failure is reported.
pub(super) async fn change<T: Send + 'static>(
    what: &'static str,
    effect: Effect,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let handle = loop_of(&LoopBinding::default()).await?.clone();
    let (op, resolver) = Op::unresolved(&handle, what);
    on_thread(&handle, Some(effect), job, |result| resolver.resolve(result));
    op.report_if_abandoned().await
}
