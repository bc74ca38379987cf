//! The operation future: one result, which a completion of the ring or a blocking thread resolves.
//!
//! The operation's memory and descriptors belong to the ring's table, or to the thread, and never to the future. So the
//! future can be dropped or forgotten at any time. A stream or a listener does without it, since the results of their
//! operations have to outlive the call that asked.

use super::core::Handle;
use super::remote::pool::{Job, JobError};
use super::report::LoopError;
use super::sched::debug::waiting_for;
use super::sched::waker::WakerSlot;
use crate::ring::hook::InTurn;
use crate::ring::{Effect, OpId, Operation};
use crate::sys::copy_of;
use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

/// An operation under way. Dropping it cancels the operation, unless it has a [hook](Self::if_abandoned).
pub(crate) struct Op<T> {
    slot: Rc<Slot<T>>,
    runner: Runner,
    if_abandoned: Option<IfAbandoned<T>>,
}

type IfAbandoned<T> = Box<dyn FnOnce(Op<T>)>;

#[derive(Clone, Copy)]
enum Runner {
    Ring {
        id: OpId,
        waits_on_peer: bool,
    },
    Thread(Job),
    /// Whoever has the [`Resolver`].
    Other,
}

struct Slot<T> {
    state: RefCell<State<T>>,
    waker: WakerSlot,
    handle: Handle,
    /// Names the operation in the task dump and in reports.
    what: &'static str,
}

enum State<T> {
    Running,
    /// Running, and the result goes to this.
    Detached(Box<dyn FnOnce(T)>),
    Done(T),
    Taken,
}

/// Gives an [`Op`] its result.
pub(crate) struct Resolver<T>(Rc<Slot<T>>);

impl<T> Resolver<T> {
    #[inline]
    pub(crate) fn resolve(self, output: T) {
        match self.0.state.replace(State::Taken) {
            State::Running => {
                self.0.state.replace(State::Done(output));
                self.0.waker.wake();
            }
            State::Detached(done) => done(output),
            State::Done(_) | State::Taken => {}
        }
    }
}

impl<T: 'static> Op<T> {
    /// Submits `operation` to a loop that [`LoopBinding::check`](super::LoopBinding::check) has just returned.
    #[inline]
    pub(crate) fn submit(handle: &Handle, what: &'static str, operation: impl Operation<Output = T>) -> Op<T> {
        let ((mut op, resolver), waits_on_peer) = (Op::unresolved(handle, what), operation.waits_on_peer());
        let id = handle.ring().submit(operation, |output| resolver.resolve(output));
        op.runner = Runner::Ring { id, waits_on_peer };
        op
    }

    /// Runs `work` on a blocking thread, and gives what `finish` makes of that on the loop. Once the ring has closed,
    /// there is no loop left to hold up, and both run before this returns.
    pub(crate) fn on_thread<U: Send + 'static>(
        handle: &Handle,
        what: &'static str,
        work: impl FnOnce() -> U + Send + 'static,
        finish: impl FnOnce(Result<U, JobError>) -> T + 'static,
    ) -> Op<T> {
        let (mut op, resolver) = Op::unresolved(handle, what);
        let done = |result| resolver.resolve(finish(result));
        if handle.ring().is_closed() {
            done(Ok(work()));
        } else {
            op.runner = Runner::Thread(Job::start(&handle.core, work, done));
        }
        op
    }

    /// For a result that takes more than one operation.
    #[inline]
    pub(crate) fn unresolved(handle: &Handle, what: &'static str) -> (Op<T>, Resolver<T>) {
        let (state, waker) = (RefCell::new(State::Running), WakerSlot::default());
        let slot = Rc::new(Slot { state, waker, handle: handle.clone(), what });
        (Op { slot: slot.clone(), runner: Runner::Other, if_abandoned: None }, Resolver(slot))
    }

    /// For a result that takes none.
    pub(crate) fn ready(handle: &Handle, what: &'static str, output: T) -> Op<T> {
        let (op, resolver) = Op::unresolved(handle, what);
        resolver.resolve(output);
        op
    }

    /// If the caller leaves without the result, `hook` gets the operation instead, whether or not that has ended.
    pub(crate) fn if_abandoned(mut self, hook: impl FnOnce(Op<T>) + 'static) -> Op<T> {
        self.if_abandoned = Some(Box::new(hook));
        self
    }

    /// Lets the operation go on with no future, and gives its result to `done`: at once, if it has ended.
    pub(crate) fn then(self, done: impl FnOnce(T) + 'static) {
        match self.slot.state.replace(State::Taken) {
            State::Running => _ = self.slot.state.replace(State::Detached(Box::new(done))),
            State::Done(output) => done(output),
            State::Detached(_) | State::Taken => {}
        }
    }

    /// Has `finish` make the result, as soon as the operation ends and whether or not its caller is still there.
    pub(crate) fn map<U: 'static>(self, finish: impl FnOnce(T) -> U + 'static) -> Op<U> {
        let (mut op, resolver) = Op::unresolved(&self.slot.handle, self.slot.what);
        op.runner = self.runner;
        self.then(|output| resolver.resolve(finish(output)));
        op
    }

    /// The job, if a thread runs it.
    pub(crate) fn job(&self) -> Option<Job> {
        if let Runner::Thread(job) = self.runner { Some(job) } else { None }
    }
}

impl<T> Op<T> {
    /// Asks for the operation to end early. It still has a result, which may be a success.
    pub(crate) fn cancel(&self) {
        let handle = &self.slot.handle;
        match self.runner {
            Runner::Ring { id, waits_on_peer: true } => handle.abandon(id),
            Runner::Ring { id, waits_on_peer: false } => handle.ring().cancel(id),
            Runner::Thread(job) => job.cancel(handle),
            Runner::Other => {}
        }
    }
}

impl<T: Send + 'static> Op<io::Result<T>> {
    /// Makes a system call that may block, on a thread.
    pub(crate) fn blocking(
        handle: &Handle,
        what: &'static str,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Op<io::Result<T>> {
        Op::on_thread(handle, what, call, |result| result?)
    }

    /// As [`blocking`](Self::blocking), for a call on the file system, which ends without help from a peer. Given its
    /// `effect`, a simulation can make it in its turn among the operations.
    pub(crate) fn file_call(
        handle: &Handle,
        what: &'static str,
        effect: Effect,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Op<io::Result<T>> {
        match handle.ring().simulator() {
            Some(hook) if !handle.ring().is_closed() => Op::submit(handle, what, InTurn::new(hook, effect, call)),
            Some(hook) if hook.is_killed() => {
                Op::ready(handle, what, Err(io::ErrorKind::StaleNetworkFileHandle.into()))
            }
            _ => Op::blocking(handle, what, call),
        }
    }

    /// As [`blocking`](Self::blocking), for a destructor's call. A loop that is closing, or simulated, has nothing to be
    /// late for, and makes it before this returns.
    pub(crate) fn clean_up(
        handle: &Handle,
        what: &'static str,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Op<io::Result<T>> {
        if !handle.is_closed() && handle.ring().simulator().is_none() {
            return Op::blocking(handle, what, call);
        }
        Op::ready(handle, what, call())
    }
}

impl<T: 'static> Op<io::Result<T>> {
    /// For an operation that changes something: if its caller leaves, it goes on, and its failure is reported.
    pub(crate) fn report_if_abandoned(self) -> Op<io::Result<T>> {
        self.if_abandoned(|op| op.then_report(drop))
    }

    /// Lets a change go on with no future, and reports its failure. `done` gets that too. To be cancelled is none.
    pub(crate) fn then_report(self, done: impl FnOnce(Option<io::Error>) + 'static) {
        let (handle, what) = (self.slot.handle.clone(), self.slot.what);
        self.then(move |result| match result {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EINTR)) => {
                done(Some(copy_of(&error)));
                handle.report(LoopError::io(format!("{what} failed after its caller had gone"), error));
            }
            _ => done(None),
        });
    }
}

impl<T> Future for Op<T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        if matches!(*self.slot.state.borrow(), State::Running) {
            self.slot.waker.register(cx.waker());
            return waiting_for(self.slot.what);
        }
        let State::Done(output) = self.slot.state.replace(State::Taken) else { panic!("polled after its result") };
        Poll::Ready(output)
    }
}

impl<T> Drop for Op<T> {
    #[inline]
    fn drop(&mut self) {
        if matches!(*self.slot.state.borrow(), State::Taken | State::Detached(_)) {
            return;
        }
        self.slot.waker.clear();
        match self.if_abandoned.take() {
            Some(hook) => hook(Op { slot: self.slot.clone(), runner: self.runner, if_abandoned: None }),
            None => self.cancel(),
        }
    }
}
