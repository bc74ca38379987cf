//! The io_uring and everything that the kernel may touch. No other module names the `io_uring` crate.
//!
//! 1. The table owns an operation's memory and descriptor until its final completion is reaped.
//! 2. A cancelled operation is still completed, so a late descriptor closes and a late buffer returns.
//! 3. Completions call their owners, who may call back in, so none runs while anything here is borrowed.
//! 4. If the kernel cannot be shown to have let go, memory is leaked rather than freed.

mod buf;
mod complete;
mod counters;
mod direct;
#[cfg(feature = "testing")]
mod faults;
#[cfg(feature = "testing")]
mod inject;
mod operation;
pub(crate) mod ops;
mod pool;
mod queues;
mod setup;
pub(crate) mod spare;
mod table;

pub use buf::Buf;
#[cfg(feature = "testing")]
pub use faults::Faults;
pub use operation::OpKind;
pub(crate) use operation::{Operation, Transfers, Watcher};
pub(crate) use setup::RingConfig;
pub(crate) use table::OpId;

use counters::Counters;
use io_uring::{opcode, types::CancelBuilder};
use operation::{WithCallback, Work};
use pool::BufRing;
use queues::{Cqe, Queues};
use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, mem};
use table::{FENCE, Fence, Table};

/// How long a close waits for the kernel to give up cancelled operations. Only disk I/O takes any time.
const REAP_LIMIT: Duration = Duration::from_secs(5);

/// How long [`Ring::enter`] may sleep.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    No,
    AtMost(Duration),
    Forever,
}

/// What the kernel shares with us. Fields drop in order: the ring goes before the memory it names.
struct Open {
    queues: Queues,
    buffers: BufRing,
    table: Table,
    /// Completions that [`Ring::finish`] passed over; they come before those still in the queue.
    set_aside: VecDeque<Cqe>,
    /// Completions that a test delays, each with the reaps that it has yet to sit out.
    #[cfg(feature = "testing")]
    held: Vec<(Cqe, u64)>,
}

pub(crate) struct Ring {
    open: RefCell<Option<Open>>,
    capped_multishot: bool,
    buffer_size: usize,
    /// Set once a close has begun; nothing may be submitted after that.
    closed: Cell<bool>,
    counters: Counters,
    #[cfg(feature = "testing")]
    injector: Option<Rc<faults::Injector>>,
}

impl Ring {
    pub(crate) fn new(config: &RingConfig) -> io::Result<Ring> {
        let (mut queues, buffers) = setup::open(config)?;
        let capped_multishot = setup::has_capped_multishot(&mut queues)?;
        #[cfg(feature = "testing")]
        let injector = config.faults.clone().map(|(faults, seed)| Rc::new(faults::Injector::new(faults, seed)));
        #[cfg(feature = "testing")]
        queues.injector.clone_from(&injector);
        let open = Open {
            queues,
            buffers,
            table: Table::default(),
            set_aside: VecDeque::new(),
            #[cfg(feature = "testing")]
            held: Vec::new(),
        };
        Ok(Ring {
            #[cfg(feature = "testing")]
            injector,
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
        self.open().table.brief > 0
    }

    #[inline]
    fn start(&self, work: Work) -> OpId {
        assert!(!self.is_closed(), "callers check that the ring is open");
        self.counters.operations.update(|count| count + 1);
        let mut open = self.open();
        let (id, slot) = open.table.insert(work);
        slot.polling = matches!(&slot.work, Work::Once(operation) if operation.polls_first());
        #[cfg(feature = "testing")]
        if let Some(entry) = self.injector.as_ref().and_then(|injector| injector.tamper(slot, self.buffer_size)) {
            open.push(entry.user_data(id.user_data()));
            return id;
        }
        let entry = if slot.polling {
            slot.work.entry_before_retry().expect("it says what to poll for")
        } else {
            slot.work.entry()
        };
        if matches!(&slot.work, Work::Once(operation) if operation.needs_fence()) {
            slot.fence = Fence::Pending;
            open.push_with_fence(entry, id);
        } else {
            open.push(entry.user_data(id.user_data()));
        }
        id
    }

    /// Starts `operation`. `done` gets its output during a later reap, even after a cancel.
    pub(crate) fn submit<T: Operation>(&self, operation: T, done: impl FnOnce(T::Output) + 'static) -> OpId {
        self.start(Work::Once(Box::new(WithCallback { operation, done })))
    }

    /// Receives from a stream socket into pool buffers: once, or up to a byte cap if `repeat` is set and the
    /// kernel can enforce one.
    #[inline]
    pub(crate) fn recv(&self, owner: Rc<dyn Transfers>, repeat: bool) -> OpId {
        self.start(Work::Recv { owner, multishot: repeat && self.capped_multishot })
    }

    /// Sends some of `buf` on a stream socket. A pool buffer never waits for room: it comes back unsent.
    #[inline]
    pub(crate) fn send(&self, owner: Rc<dyn Transfers>, buf: Buf) -> OpId {
        self.start(Work::Send { owner, buf })
    }

    /// Waits for `poll(2)` events on `fd`, which `owner` keeps open: once, or on every new event if `repeat` is set.
    pub(crate) fn watch(&self, owner: Rc<dyn Watcher>, fd: RawFd, events: libc::c_short, repeat: bool) -> OpId {
        self.start(Work::Watch { owner, fd, events, multishot: repeat })
    }

    /// Asks the kernel to end the operation, if it has not ended yet. It may still succeed.
    pub(crate) fn cancel(&self, id: OpId) {
        if let Some(open) = &mut *self.open.borrow_mut()
            && let Some(slot) = open.table.get(id)
            && !mem::replace(&mut slot.cancelled, true)
        {
            open.push(opcode::AsyncCancel::new(id.user_data()).build());
        }
    }

    /// Cancels an operation that waits on a peer, and completes it, and no other, before returning.
    pub(crate) fn finish(&self, id: OpId) {
        self.cancel(id);
        if self.is_closed()
            && let Some(open) = &mut *self.open.borrow_mut()
        {
            // A close marks every operation as cancelled before it tells the kernel.
            open.push(opcode::AsyncCancel::new(id.user_data()).build());
        }
        let is_live = || self.open.borrow_mut().as_mut().is_some_and(|open| open.table.get(id).is_some());
        while is_live() {
            let cqe = self.open().take_completion_of(id);
            match cqe {
                Some(cqe) => self.complete(cqe),
                // The next turn meets the same error, and says so.
                None if self.open().enter(Wait::Forever).is_err() => return,
                None => {}
            }
        }
    }

    /// Whether a turn may have anything to submit or to reap. Costs no system call.
    ///
    /// Never wait for this to turn false. A kernel worker raises the ring's flag after it queues its completion, so
    /// the flag can go up after that completion was reaped, and then no enter lowers it until the next one.
    #[inline]
    pub(crate) fn may_have_work(&self) -> bool {
        let mut open = self.open();
        open.queues.needs_enter() || open.has_completions()
    }

    /// Whether an entry is yet to be submitted, or a posted completion yet to be reaped.
    pub(crate) fn has_work(&self) -> bool {
        let mut open = self.open();
        open.queues.has_entries() || open.has_completions()
    }

    /// Submits everything and waits for a completion. An error means that the ring is broken.
    #[inline]
    pub(crate) fn enter(&self, wait: Wait) -> io::Result<()> {
        let mut open = self.open();
        let wait = if open.has_completions() { Wait::No } else { wait };
        if matches!(wait, Wait::No) && !open.queues.needs_enter() { Ok(()) } else { open.enter(wait) }
    }

    /// Hands every completion to its owner, and returns whether there was one. May be resumed after a panic.
    #[inline]
    pub(crate) fn reap(&self) -> bool {
        let mut any = false;
        #[cfg(feature = "testing")]
        self.open().release_held(1);
        while let Some(cqe) = { self.open().next_completion() } {
            self.complete(cqe);
            any = true;
        }
        any
    }

    /// Cancels everything and reaps, through `reap`, until the kernel holds nothing.
    pub(crate) fn close(&self, reap: impl Fn()) -> io::Result<()> {
        self.closed.set(true);
        #[cfg(feature = "testing")]
        self.open().queues.injector.take();
        #[cfg(feature = "testing")]
        self.open().release_held(u64::MAX);
        self.open().table.mark_all_cancelled();
        let deadline = Instant::now() + REAP_LIMIT;
        let mut left_before = 0;
        while self.open().table.len() > 0 {
            let left = self.open().table.len();
            let is_draining = left < mem::replace(&mut left_before, left) && self.may_have_work();
            if Instant::now() >= deadline {
                let why = format!("the kernel has not finished {left} cancelled operations; their memory is leaked");
                return Err(io::Error::new(io::ErrorKind::TimedOut, why));
            }
            // Each cancel walks all that is left, so one for each batch of completions would be quadratic.
            if !is_draining {
                self.open().push(opcode::AsyncCancel2::new(CancelBuilder::any()).build());
                self.enter(Wait::No)?;
                reap();
            }
            if self.open().table.len() > 0 {
                self.enter(Wait::AtMost(Duration::from_millis(50)))?;
                reap();
            }
        }
        self.counters.enters_at_close.set(self.counts().enters);
        drop(self.open.take());
        Ok(())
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
            _ = self.enter(Wait::No);
        }
    }

    fn push_with_fence(&mut self, entry: io_uring::squeue::Entry, id: OpId) {
        // A link holds only within one submission.
        if !self.queues.has_room_for(2) {
            _ = self.enter(Wait::No);
        }
        self.push(entry.flags(io_uring::squeue::Flags::IO_HARDLINK).user_data(id.user_data()));
        self.push(opcode::Nop::new().build().user_data(id.user_data() | FENCE));
    }

    #[inline]
    fn enter(&mut self, wait: Wait) -> io::Result<()> {
        self.buffers.refill();
        self.queues.enter(wait)
    }

    #[inline]
    fn has_completions(&mut self) -> bool {
        #[cfg(feature = "testing")]
        if !self.held.is_empty() {
            return true;
        }
        !self.set_aside.is_empty() || self.queues.has_completions()
    }

    #[inline]
    fn next_completion(&mut self) -> Option<Cqe> {
        #[cfg(feature = "testing")]
        while self.queues.injector.is_some() {
            let next = self.set_aside.pop_front().or_else(|| self.queues.pop())?;
            if let Some(cqe) = self.delay(next) {
                return Some(cqe);
            }
        }
        self.set_aside.pop_front().or_else(|| self.queues.pop())
    }

    fn take_completion_of(&mut self, id: OpId) -> Option<Cqe> {
        #[cfg(feature = "testing")]
        self.release_held(u64::MAX);
        // Those without an id answer cancels, and would pile up while the loop is not running.
        self.set_aside.extend(std::iter::from_fn(|| self.queues.pop()).filter(|cqe| cqe.user_data != 0));
        let position = self.set_aside.iter().position(|cqe| cqe.user_data == id.user_data())?;
        self.set_aside.remove(position)
    }
}
