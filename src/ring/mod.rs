//! The io_uring, and all that is in flight on it.
//!
//! 1. The table owns an operation's memory and descriptor until its final completion is reaped.
//! 2. A cancelled operation is still completed, so a late descriptor closes and a late buffer returns.
//! 3. Completions call their owners, who may call back in, so none runs while anything here is borrowed.
//! 4. If the kernel cannot be shown to have let go, memory is leaked rather than freed.
//!
//! This file has all that the layers above can ask. An operation from [`ops`] goes in through [`Ring::start`], which puts
//! it in the [`table`] and has [`submit`] queue its entry. [`Ring::enter`] hands the [`queues`] to the kernel.
//! [`Ring::reap`] gives each completion to [`complete`], which calls the owner.

mod cancel;
mod complete;
mod counters;
mod entry;
pub(crate) mod hook;
pub(crate) mod ops;
mod parking;
mod pool;
pub(crate) mod queues;
mod registered;
mod set_aside;
mod setup;
mod submit;
mod table;

pub use entry::OpKind;
pub use setup::Backend;

pub(crate) use counters::RingCounters;
pub(crate) use entry::{Cqe, OpId};
pub(crate) use hook::Effect;
pub(crate) use ops::Operation;
pub(crate) use ops::datagrams::DatagramSink;
pub(crate) use ops::stream::{MULTISHOT_CAP, Transfers};
pub(crate) use ops::wait::{FdPoll, PollOwner, Trigger};
pub(crate) use parking::{forget_parked_waker, park, unpark, wake_parked_loop};
pub(crate) use queues::Wait;
pub(crate) use registered::MOST_PER_SLOT;
pub(crate) use setup::{RingConfig, StartFallback};

use crate::buf::{Buf, PoolBlocks};
use crate::sys::message::{ENVELOPE_LEN, Envelope};
use crate::sys::network::{self, SocketFd};
use complete::complete;
use entry::Tag;
use hook::{Hook, HookSlot};
use ops::WithCallback;
use ops::datagrams::ReceiveDatagrams;
use ops::stream::{ReceiveBytes, ReceiveMode, SendBytes};
use pool::DatagramBuffers;
use queues::Behind;
use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;
use std::os::fd::{AsFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};
use submit::OpenRing;
use table::{CancelledBy, Work};

/// How long a close waits for the kernel to give up cancelled operations. Only disk I/O takes any time.
const REAP_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Ring {
    open: RefCell<Option<OpenRing>>,
    backend: Backend,
    capped_multishot: bool,
    /// No stream can have a multishot receive, as this kernel's may miss the end.
    may_miss_end: bool,
    buffer_size: usize,
    /// Set once a close has begun; nothing may be submitted after that.
    closed: Cell<bool>,
    counters: Arc<RingCounters>,
    hook: HookSlot,
}

// Opening, and what it is.
impl Ring {
    pub(crate) fn new(config: &RingConfig, fallback: Option<StartFallback>) -> io::Result<Ring> {
        let setup::Opened { queues, buffers, capped_multishot } = setup::open(config, fallback)?;
        let is_kernel = matches!(queues.behind, Behind::Kernel(_));
        Ok(Ring {
            backend: if is_kernel { Backend::IoUring } else { Backend::Emulated },
            may_miss_end: is_kernel && setup::may_miss_end(capped_multishot),
            counters: queues.counters.clone(),
            open: Some(OpenRing::new(queues, buffers)).into(),
            capped_multishot,
            buffer_size: config.buffer_size,
            closed: false.into(),
            hook: HookSlot::default(),
        })
    }

    #[inline]
    fn open(&self) -> RefMut<'_, OpenRing> {
        RefMut::map(self.open.borrow_mut(), |open| open.as_mut().expect("callers check that the ring is open"))
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.get()
    }

    /// The size of one buffer of the pool.
    #[inline]
    pub(crate) fn buffer_size(&self) -> usize {
        self.buffer_size
    }

    /// Never `Auto`.
    pub(crate) fn backend(&self) -> Backend {
        self.backend
    }

    /// Becomes readable when there are completions to reap, if the ring was opened as `hosted`.
    pub(crate) fn descriptor(&self) -> RawFd {
        self.open().queues.descriptor()
    }

    pub(crate) fn counters(&self) -> &Arc<RingCounters> {
        &self.counters
    }
}

// Starting operations.
impl Ring {
    #[inline]
    fn start(&self, work: Work) -> OpId {
        assert!(!self.is_closed(), "callers check that the ring is open");
        wake_parked_loop();
        let mut open = self.open();
        let (id, slot) = open.table.insert(work);
        if let Some(hook) = self.hook()
            && let Some(entry) = hook::tamper(hook, Tag::Operation(id).user_data(), slot, self.buffer_size)
        {
            open.push(entry, Tag::Operation(id));
            return id;
        }
        let (entry, is_fenced) = (slot.first_entry(), slot.raise_fence());
        open.push_attempt(entry, id, is_fenced);
        id
    }

    /// Starts `operation`. `done` gets its output during a later reap, even after a cancel.
    pub(crate) fn submit<T: Operation>(&self, operation: T, done: impl FnOnce(T::Output) + 'static) -> OpId {
        self.start(Work::Once(Box::new(WithCallback { operation, done }), T::KIND))
    }

    /// Receives from a stream socket into pool buffers: up to a byte cap if the kernel can enforce one, or else once.
    #[inline]
    pub(crate) fn recv(&self, owner: Rc<dyn Transfers>) -> OpId {
        let repeats = self.capped_multishot && !self.may_miss_end;
        self.start_receive(owner, if repeats { ReceiveMode::Multishot } else { ReceiveMode::Once })
    }

    /// Receives from a Unix stream into pool buffers, with the descriptors that come along: once, or if `may_repeat`
    /// and the kernel can, until it is cancelled.
    #[inline]
    pub(crate) fn recv_with_fds(&self, owner: Rc<dyn Transfers>, may_repeat: bool) -> OpId {
        let envelope = self.open().envelopes.pop().unwrap_or_else(Envelope::new);
        // The fallback would make one more call for each message, to find the socket empty.
        let repeats = may_repeat
            && self.backend == Backend::IoUring
            && self.buffer_size >= 4 * ENVELOPE_LEN
            && !self.may_miss_end;
        let mode = if repeats { ReceiveMode::MultishotWithFds(envelope) } else { ReceiveMode::OnceWithFds(envelope) };
        self.start_receive(owner, mode)
    }

    #[inline]
    fn start_receive(&self, owner: Rc<dyn Transfers>, mode: ReceiveMode) -> OpId {
        let needs_end_check = self.capped_multishot && self.backend == Backend::IoUring;
        self.start(Work::Recv(ReceiveBytes { owner, mode, needs_end_check }))
    }

    /// Sends as much of `buf` on a stream socket as there is room for.
    #[inline]
    pub(crate) fn send(&self, owner: Rc<dyn Transfers>, buf: Buf) -> OpId {
        self.start(Work::Send(SendBytes { owner, buf }))
    }

    /// Receives datagrams from a UDP socket until it is cancelled or fails, or the buffers run out. Returns `None` if
    /// this ring cannot have the buffers, or the socket is simulated.
    pub(crate) fn recv_datagrams(&self, socket: Rc<SocketFd>, owner: Rc<dyn DatagramSink>) -> Option<OpId> {
        if network::of(socket.as_fd()).is_some() {
            return None;
        }
        {
            let OpenRing { datagram_buffers, queues, .. } = &mut *self.open();
            datagram_buffers.get_or_insert_with(|| DatagramBuffers::register(queues).ok()).as_ref()?;
        }
        Some(self.start(Work::Datagrams(ReceiveDatagrams::new(socket, owner))))
    }

    /// Starts a poll. Upper layers use `io_loop::Watch`.
    #[inline]
    pub(crate) fn poll(&self, poll: FdPoll) -> OpId {
        self.start(Work::Poll(poll))
    }
}

// Registering memory.
impl Ring {
    /// Gives `addresses` of `blocks` a slot for transfers to name, if the kernel is there and allows it.
    pub(crate) fn register(&self, blocks: &Arc<PoolBlocks>, addresses: Range<usize>) -> Option<u16> {
        let mut open = self.open.borrow_mut();
        let OpenRing { queues, registered, .. } = open.as_mut()?;
        registered.add(&queues.kernel()?, blocks, addresses)
    }

    /// Empties a slot. A transfer that has yet to start would fail if it named that.
    pub(crate) fn unregister(&self, slot: u16) {
        if let Some(OpenRing { queues, registered, .. }) = &mut *self.open.borrow_mut() {
            queues.kernel().inspect(|kernel| registered.remove(kernel, slot));
        }
    }
}

// Entering and reaping.
impl Ring {
    /// Submits everything and waits for a completion. An error means that the ring is broken.
    #[inline]
    pub(crate) fn enter(&self, wait: Wait) -> io::Result<()> {
        let mut open = self.open();
        let wait = if open.has_completions() { Wait::No } else { wait };
        if matches!(wait, Wait::No) && !open.needs_enter() {
            // A hosted ring goes on receiving without any enter.
            open.offer_buffers();
            return Ok(());
        }
        let has_completed = !open.cancels.is_empty() && open.push_cancels()?;
        self.start_trim_timer(&mut open);
        open.enter(if has_completed { Wait::No } else { wait })
    }

    /// Hands every completion to its owner, and returns whether there was one. May be resumed after a panic.
    #[inline]
    pub(crate) fn reap(&self) -> bool {
        if let Some(hook) = self.hook().filter(|hook| hook.delays_completions() && !self.is_closed()) {
            return self.reap_as_told(hook);
        }
        let mut any = false;
        while let Some(cqe) = { self.open().next_completion() } {
            complete(self.open(), &self.counters, cqe);
            any = true;
        }
        any
    }

    /// Handles the completions that the kernel has posted for one operation, ahead of the loop's next reap.
    pub(crate) fn complete_posted(&self, id: OpId) {
        while let Some(cqe) = self.take_completion_of(id) {
            complete(self.open(), &self.counters, cqe);
        }
    }

    fn take_completion_of(&self, id: OpId) -> Option<Cqe> {
        let mut open = self.open.borrow_mut();
        let open = open.as_mut()?;
        open.set_completions_aside();
        open.set_aside.take(id)
    }

    /// Whether a turn may have anything to submit or to reap. Costs no system call.
    ///
    /// Never wait for this to turn false. A kernel worker raises the ring's flag after it queues its completion, so
    /// the flag can go up after that completion was reaped, and then no enter lowers it until the next one.
    #[inline]
    pub(crate) fn may_have_work(&self) -> bool {
        let mut open = self.open();
        open.needs_enter() || open.has_completions()
    }

    /// Whether an entry is yet to be submitted, or a posted completion yet to be reaped.
    pub(crate) fn has_work(&self) -> bool {
        let mut open = self.open();
        open.queues.has_entries() || !open.cancels.is_empty() || open.has_completions()
    }

    /// Whether an operation is in flight that ends without help from a peer, such as a file read.
    pub(crate) fn has_brief_operations(&self) -> bool {
        // In a simulation, one either has its turn coming, which counts as work, or waits for the clock.
        self.open().table.brief > 0 && self.simulator().is_none()
    }

    /// Looks after the pool as an enter does, since a hosted ring goes on receiving without one. Returns false if
    /// there is something to submit or reap first.
    pub(crate) fn is_ready_to_park(&self) -> bool {
        self.open().buffers.refill();
        self.start_trim_timer(&mut self.open());
        !self.has_work()
    }

    #[inline]
    fn start_trim_timer(&self, open: &mut OpenRing) {
        // The real clock has no say in a simulation.
        if self.simulator().is_none() {
            open.start_trim_timer();
        }
    }
}

// Cancelling and closing.
impl Ring {
    /// Asks the kernel to end the operation, if it has not ended yet. It may still succeed.
    pub(crate) fn cancel(&self, id: OpId) {
        if let Some(open) = &mut *self.open.borrow_mut() {
            open.cancel(id, CancelledBy::Owner);
            wake_parked_loop();
        }
    }

    /// Cancels an operation that waits on a peer, and completes it, and no other, before returning.
    pub(crate) fn finish(&self, id: OpId) {
        self.cancel(id);
        let is_live = || self.open.borrow_mut().as_mut().is_some_and(|open| open.table.get(id).is_some());
        while is_live() {
            if let Some(cqe) = self.take_completion_of(id) {
                complete(self.open(), &self.counters, cqe);
                continue;
            }
            let mut open = self.open();
            let waited = open
                .push_cancels()
                .and_then(|has_completed| if has_completed { Ok(()) } else { open.enter(Wait::Forever) });
            // The next turn meets the same error, and says so.
            if waited.is_err() {
                return;
            }
        }
    }

    /// Cancels everything and reaps, through `reap`, until the kernel holds nothing.
    pub(crate) fn close(&self, reap: impl Fn()) -> io::Result<()> {
        self.closed.set(true);
        // No injected failure may hold up the close.
        self.open().queues.hook = HookSlot::default();
        let in_flight = self.open().table.ids();
        in_flight.into_iter().for_each(|id| self.open().cancel(id, CancelledBy::Close));
        let (mut deadline, mut left_before) = (Instant::now(), usize::MAX);
        while let left @ 1.. = { self.open().table.len() } {
            if left < mem::replace(&mut left_before, left) {
                deadline = Instant::now() + REAP_LIMIT;
            } else if Instant::now() >= deadline {
                let why = format!("the kernel has not finished {left} cancelled operations; their memory is leaked");
                return Err(io::Error::new(io::ErrorKind::TimedOut, why));
            }
            self.enter(Wait::AtMost(Duration::from_millis(50)))?;
            reap();
        }
        self.counters.buffers.set(0);
        if let Some(OpenRing { queues, registered, .. }) = &mut self.open.take() {
            queues.kernel().inspect(|kernel| registered.clear(kernel));
        }
        Ok(())
    }
}

// System calls that the layers above make without an operation. They pass through here to be counted, and for the hook.
impl Ring {
    /// Makes `call`, which must not block, and gives the number of bytes that it moved.
    #[inline(always)]
    pub(crate) fn direct(&self, kind: OpKind, call: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        self.direct_with(kind, call, |&count| count)
    }

    /// As [`direct`](Self::direct), for a call that gives something else, from which `bytes_moved` tells that number.
    #[inline(always)]
    pub(crate) fn direct_with<T>(
        &self,
        kind: OpKind,
        call: impl FnOnce() -> io::Result<T>,
        bytes_moved: impl FnOnce(&T) -> usize,
    ) -> io::Result<T> {
        self.counters.direct_calls.add(1);
        let injected = self.hook().and_then(|hook| hook.direct_error(kind));
        let result = injected.map_or_else(call, |errno| Err(io::Error::from_raw_os_error(errno)));
        result.inspect(|output| self.counters.add_bytes(kind, bytes_moved(output)))
    }

    /// How many of `len` bytes a direct read or write should ask for: all of them, unless a test says otherwise.
    #[inline]
    pub(crate) fn direct_len(&self, len: usize) -> usize {
        self.hook().map_or(len, |hook| hook.shorten(len))
    }

    /// Whether a direct call may take the place of an operation of that kind: always, unless a test says otherwise.
    #[inline]
    pub(crate) fn allows_direct(&self, kind: OpKind) -> bool {
        self.hook().is_none_or(|hook| hook.allows_direct(kind))
    }

    /// For bytes that move by neither a completion nor a direct call, as those of a thread's call do.
    #[inline]
    pub(crate) fn count_bytes(&self, kind: OpKind, count: usize) {
        self.counters.add_bytes(kind, count);
    }
}

// The hook.
impl Ring {
    #[inline(always)]
    pub(crate) fn hook(&self) -> Option<&dyn Hook> {
        self.hook.get()
    }

    /// The hook, if it decides when each operation is carried out.
    #[inline(always)]
    pub(crate) fn simulator(&self) -> Option<&dyn Hook> {
        self.hook().filter(|hook| hook.is_simulated())
    }

    /// A reap in which `hook` makes some completions wait.
    #[cold]
    fn reap_as_told(&self, hook: &dyn Hook) -> bool {
        self.open().set_completions_aside();
        if self.open().set_aside.is_empty() {
            return false;
        }
        let mut completed = self.open().set_aside.operations();
        hook.on_reap(&mut completed);
        completed.iter().for_each(|&id| self.complete_posted(id));
        !completed.is_empty()
    }
}

#[allow(dead_code, reason = "only a simulation has a hook to set")]
impl Ring {
    pub(crate) fn set_hook(&self, hook: Rc<dyn Hook>) {
        if hook.is_simulated() {
            self.open().buffers.start_shallow();
        }
        self.hook.set(hook.clone());
        self.open().queues.hook.set(hook);
    }

    /// What is behind the queues, if it is a `T`.
    pub(crate) fn fallback<T: queues::FallbackQueues>(&self) -> Option<RefMut<'_, T>> {
        let behind = RefMut::filter_map(self.open(), |open| match &mut open.queues.behind {
            Behind::Fallback(fallback) => (&mut **fallback as &mut dyn std::any::Any).downcast_mut(),
            Behind::Kernel(_) => None,
        });
        behind.ok()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing the ring's descriptor waits for nothing, so the kernel may still write to what is in flight.
        if let Some(open) = self.open.get_mut().take_if(|open| open.table.len() > 0) {
            mem::forget(open);
        }
    }
}
