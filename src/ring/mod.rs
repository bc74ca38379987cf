//! The io_uring and everything that the kernel may touch. No other module names the `io_uring` crate.
//!
//! 1. The table owns an operation's memory and descriptor until its final completion is reaped.
//! 2. A cancelled operation is still completed, so a late descriptor closes and a late buffer returns.
//! 3. Completions call their owners, who may call back in, so none runs while anything here is borrowed.
//! 4. If the kernel cannot be shown to have let go, memory is leaked rather than freed.

mod backend;
mod cancel;
mod complete;
mod counters;
mod datagrams;
mod deliver;
mod direct;
#[cfg(any(feature = "fallback", feature = "testing"))]
mod emulated;
#[cfg(feature = "testing")]
mod faults;
mod hook;
#[cfg(feature = "testing")]
mod inject;
mod operation;
pub(crate) mod ops;
mod parking;
mod pool;
mod queues;
mod set_aside;
mod setup;
mod stream;
mod table;
mod uring;
mod watch;

pub use backend::Backend;
pub(crate) use datagrams::DatagramSink;
#[cfg(feature = "testing")]
pub use faults::Faults;
pub use operation::OpKind;
pub(crate) use operation::Operation;
pub(crate) use ops::effect::Effect;
pub(crate) use parking::{forget_parked_waker, unpark, wake_parked_loop};
pub(crate) use setup::RingConfig;
pub(crate) use stream::Transfers;
pub(crate) use table::OpId;
pub(crate) use watch::{FdPoll, PollOwner, Trigger};

use crate::buf::Buf;
use crate::sys::message::Envelope;
use counters::Counters;
use datagrams::DatagramBuffers;
use hook::Hook;
use io_uring::opcode;
use operation::{WithCallback, Work};
use pool::BufRing;
use queues::Queues;
use set_aside::SetAside;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;
use std::{io, mem};
use stream::{Mode, Receive, Send};
use table::{Table, Tag};

/// How long [`Ring::enter`] may sleep.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    No,
    AtMost(Duration),
    Forever,
    /// As `AtMost`, and within the ring's batch window it waits for many completions rather than one.
    Batch(Duration),
}

/// What the kernel shares with us. Fields drop in order: the ring goes before the memory it names.
struct Open {
    queues: Queues,
    buffers: BufRing,
    /// `None` until a socket reads ahead, and `Some(None)` if they could not be made.
    datagram_buffers: Option<Option<DatagramBuffers>>,
    table: Table,
    set_aside: SetAside,
    /// The operations to cancel with the next enter.
    cancels: Vec<OpId>,
    /// Kept for the next receives on Unix streams.
    #[expect(clippy::vec_box, reason = "each goes to an operation, where it must not move")]
    envelopes: Vec<Box<Envelope>>,
    hook: Hook,
}

pub(crate) struct Ring {
    open: RefCell<Option<Open>>,
    backend: Backend,
    capped_multishot: bool,
    buffer_size: usize,
    /// Set once a close has begun; nothing may be submitted after that.
    closed: Cell<bool>,
    counters: Counters,
    hook: Hook,
}

impl Ring {
    pub(crate) fn new(config: &RingConfig) -> io::Result<Ring> {
        let setup::Opened { mut queues, buffers, capped_multishot } = setup::open(config)?;
        let (hook, backend) = (Hook::new(config), queues.backend());
        queues.hook = hook.clone();
        let open = Open {
            queues,
            buffers,
            datagram_buffers: None,
            table: Table::default(),
            set_aside: SetAside::default(),
            cancels: Vec::new(),
            envelopes: Vec::new(),
            hook: hook.clone(),
        };
        Ok(Ring {
            backend,
            hook,
            open: Some(open).into(),
            capped_multishot,
            buffer_size: config.buffer_size,
            closed: false.into(),
            counters: Counters::default(),
        })
    }

    #[inline]
    fn open(&self) -> RefMut<'_, Open> {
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

    /// Whether an operation is in flight that ends without help from a peer, such as a file read.
    pub(crate) fn has_brief_operations(&self) -> bool {
        // In a simulation, one either has its turn coming, which counts as work, or waits for the clock.
        self.open().table.brief > 0 && !self.is_simulated()
    }

    #[inline]
    fn start(&self, work: Work) -> OpId {
        assert!(!self.is_closed(), "callers check that the ring is open");
        self.counters.operations.update(|count| count + 1);
        wake_parked_loop();
        let mut open = self.open();
        let Open { table, queues, .. } = &mut *open;
        let (id, slot) = table.insert(work);
        slot.polling = matches!(&slot.work, Work::Once(operation) if operation.polls_first());
        if let Some(entry) = self.hook.tamper(id, slot, queues, self.buffer_size) {
            open.push(entry.user_data(Tag::Operation(id).user_data()));
            return id;
        }
        let entry = if slot.polling {
            slot.work.entry_before_retry().expect("it says what to poll for")
        } else {
            slot.work.entry()
        };
        let is_fenced = slot.raise_fence();
        open.push_attempt(entry, id, is_fenced);
        id
    }

    /// Starts `operation`. `done` gets its output during a later reap, even after a cancel.
    pub(crate) fn submit<T: Operation>(&self, operation: T, done: impl FnOnce(T::Output) + 'static) -> OpId {
        self.start(Work::Once(Box::new(WithCallback { operation, done })))
    }

    /// Receives from a stream socket into pool buffers: up to a byte cap if the kernel can enforce one, or else once.
    #[inline]
    pub(crate) fn recv(&self, owner: Rc<dyn Transfers>) -> OpId {
        self.start(Work::Recv(Receive {
            owner,
            mode: if self.capped_multishot { Mode::Multishot } else { Mode::Once },
        }))
    }

    /// Receives once from a Unix stream into a pool buffer, with the descriptors that come along.
    #[inline]
    pub(crate) fn recv_with_fds(&self, owner: Rc<dyn Transfers>) -> OpId {
        let envelope = self.open().envelopes.pop().unwrap_or_else(Envelope::new);
        self.start(Work::Recv(Receive { owner, mode: Mode::WithFds(envelope) }))
    }

    /// Sends as much of `buf` on a stream socket as there is room for.
    #[inline]
    pub(crate) fn send(&self, owner: Rc<dyn Transfers>, buf: Buf) -> OpId {
        self.start(Work::Send(Send { owner, buf }))
    }

    /// Starts a poll. Upper layers use `io_loop::Watch`.
    #[inline]
    pub(crate) fn poll(&self, poll: FdPoll) -> OpId {
        self.start(Work::Poll(poll))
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
        open.enter(wait)
    }

    /// Hands every completion to its owner, and returns whether there was one. May be resumed after a panic.
    #[inline]
    pub(crate) fn reap(&self) -> bool {
        let mut any = false;
        self.hook.count_reap();
        while let Some(cqe) = { self.open().next_completion() } {
            self.complete(cqe);
            any = true;
        }
        any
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

impl Open {
    #[inline]
    fn push(&mut self, entry: io_uring::squeue::Entry) {
        // SAFETY: entries come from `Work`, which the table keeps until the final completion, or name no memory.
        if !unsafe { self.queues.push(entry) } {
            // The entry waits in the backlog. If the ring is broken, the turn's own enter says so.
            _ = self.submit(Wait::No);
        }
    }

    #[inline]
    fn push_attempt(&mut self, entry: io_uring::squeue::Entry, id: OpId, is_fenced: bool) {
        if is_fenced {
            self.push_with_fence(entry, id);
        } else {
            self.push(entry.user_data(Tag::Operation(id).user_data()));
        }
    }

    fn push_with_fence(&mut self, entry: io_uring::squeue::Entry, id: OpId) {
        // A link holds only within one submission.
        if !self.queues.has_room_for(2) {
            _ = self.submit(Wait::No);
        }
        self.push(entry.flags(io_uring::squeue::Flags::IO_HARDLINK).user_data(Tag::Operation(id).user_data()));
        self.push(opcode::Nop::new().build().user_data(Tag::Fence(id).user_data()));
    }

    #[inline]
    fn needs_enter(&mut self) -> bool {
        self.queues.needs_enter() || !self.cancels.is_empty()
    }

    #[inline]
    fn enter(&mut self, wait: Wait) -> io::Result<()> {
        let has_news = !self.cancels.is_empty() && self.push_cancels()?;
        self.start_trim_timer();
        self.submit(if has_news { Wait::No } else { wait })
    }

    /// Enters with the entries that are already queued.
    #[inline]
    fn submit(&mut self, wait: Wait) -> io::Result<()> {
        self.offer_buffers();
        self.queues.enter(wait)
    }

    #[inline]
    fn offer_buffers(&mut self) {
        self.buffers.refill();
        if let Some(Some(buffers)) = &self.datagram_buffers {
            buffers.publish();
        }
    }

    #[inline]
    fn start_trim_timer(&mut self) {
        // The real clock has no say in a simulation.
        if !self.hook.is_simulated() && self.buffers.begin_trim_period() {
            self.push(opcode::Timeout::new(&raw const pool::TRIM_PERIOD).build().user_data(Tag::Trim.user_data()));
        }
    }

    fn on_trim_due(&mut self) {
        self.buffers.end_trim_period();
    }
}
