//! The writes at a file's position: one at a time, in order, whatever becomes of their callers.
//!
//! 1. A write is either *awaited*, and gives its count to a caller, or *accepted*: its caller has been told that all
//!    of it will be written, by a [`BufWriter`](super::BufWriter) or through another crate's trait.
//! 2. Accepted bytes are written to the end, even after the file is dropped and while the loop closes. That waits for
//!    a local disk without limit, and for the reader of a pipe as for any peer.
//! 3. If that fails, the next call gets the error, or else the error handler does, and no later sync says `Ok`. Nor
//!    does the loop's close, if it is under way.

use super::descriptor::Kind;
use super::ledger::Ticket;
use super::open_file::OpenFile;
use super::run::{Answer, Pending, copy_of, explain};
use super::transfer::{WriteAt, progress};
use crate::buf::{Buf, PAGE};
use crate::io_loop::linger::{self, Lingerer};
use crate::io_loop::{Handle, LoopError};
use crate::ring::OpId;
use crate::sys::fd;
use crate::sys::file::cached_stat;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll};

enum Caller {
    Awaits(Rc<Answer<usize>>),
    /// The ticket makes syncs wait.
    WasToldOk(#[expect(dead_code, reason = "held for its destructor")] Ticket),
}

struct Queued {
    bytes: Buf,
    caller: Caller,
    /// The file is `O_DIRECT`, and has refused these bytes as not aligned.
    needs_cache: bool,
}

#[derive(Default)]
pub(super) struct WriteQueue {
    /// The first one is in flight.
    queued: RefCell<VecDeque<Queued>>,
    operation: Cell<Option<OpId>>,
    /// The loop's close waits for `operation`.
    delays_close: Cell<bool>,
    /// Joined if the close may give up on it.
    lingering: linger::Place,
    /// Accepted bytes are queued, or have failed and nobody has been told.
    owes_news: Cell<bool>,
    /// The first failure of accepted bytes.
    loss: OnceCell<io::Error>,
    untold: Cell<Option<Loss>>,
}

/// Accepted bytes that were not written. Unless a caller is told, dropping this tells the error handler.
pub(super) struct Loss {
    handle: Handle,
    error: Option<io::Error>,
    bytes: usize,
}

impl Loss {
    pub(super) fn tell(mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            let message = format!("{} bytes that a file had accepted were not written", self.bytes);
            linger::report_loss(&self.handle, LoopError::io(message, error), self.handle.is_closed());
        }
    }
}

impl WriteQueue {
    pub(super) fn take_untold(&self) -> Option<Loss> {
        self.untold.take()
    }
}

impl OpenFile {
    /// Waits until nothing is queued.
    pub(super) fn poll_writes_ended(&self, cx: &Context<'_>) -> Poll<()> {
        if self.writes.queued.borrow().is_empty() {
            Poll::Ready(())
        } else {
            self.ledger.wait(cx, "an earlier file write")
        }
    }

    /// Waits until nothing is queued, and returns the failure of accepted bytes if nobody has heard of it.
    pub(super) fn poll_flush(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        std::task::ready!(self.poll_writes_ended(cx));
        self.writes.owes_news.set(false);
        Poll::Ready(self.writes.untold.take().map_or(Ok(()), Loss::tell))
    }

    /// As [`poll_flush`](Self::poll_flush), for calls that need not wait for a write unless it was accepted.
    #[inline]
    pub(super) fn poll_accepted(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        if self.writes.owes_news.get() { self.poll_flush(cx) } else { Poll::Ready(Ok(())) }
    }

    pub(super) fn check_nothing_accepted_was_lost(&self) -> io::Result<()> {
        self.writes.loss.get().map_or(Ok(()), |error| Err(copy_of(error)))
    }

    /// Writes some of `bytes`.
    pub(super) fn write_awaited(self: &Rc<Self>, bytes: Buf) -> Pending<usize> {
        Pending::start(self.handle(), "a file write", self.keep_if_unseen(), |answer| {
            self.enqueue(bytes, Caller::Awaits(answer));
            None
        })
    }

    /// Writes all of `bytes`. For `O_DIRECT`, their address should be as far into a page as their place in the file.
    pub(super) fn write_accepted(self: &Rc<Self>, bytes: Buf) {
        if let Some(mut loss) = self.writes.untold.take() {
            // They would follow a gap.
            loss.bytes += bytes.len();
            self.writes.untold.set(Some(loss));
        } else if !bytes.is_empty() {
            self.writes.owes_news.set(true);
            self.enqueue(bytes, Caller::WasToldOk(self.ledger.begin_unwatched()));
        }
    }

    /// Notes that `bytes` which were accepted will never be written, for the next call to hear of.
    pub(super) fn lose(&self, bytes: usize, error: io::Error) {
        let mut loss = self.writes.untold.take().unwrap_or_else(|| Loss {
            handle: self.handle().clone(),
            error: Some(error),
            bytes: 0,
        });
        loss.bytes += bytes;
        self.writes.untold.set(Some(loss));
        self.writes.owes_news.set(true);
    }

    /// How far into a page the next write would start, with nothing queued. A wrong answer only costs speed.
    pub(super) fn offset_in_page(&self) -> usize {
        let traits = self.traits();
        let offset = if traits.appends {
            cached_stat(self.as_fd()).map_or(0, |stat| stat.size)
        } else if traits.kind == Kind::Local && !self.position.is_shared() {
            self.position.offset()
        } else {
            self.position.publish(&self.file);
            (&**self.file).stream_position().unwrap_or(0)
        };
        (offset % PAGE as u64) as usize
    }

    fn enqueue(self: &Rc<Self>, bytes: Buf, caller: Caller) {
        self.position.end_reads();
        self.writes.queued.borrow_mut().push_back(Queued { bytes, caller, needs_cache: false });
        if self.writes.queued.borrow().len() == 1 {
            self.write_next();
        }
    }

    fn write_next(self: &Rc<Self>) {
        let (traits, writes) = (self.traits(), &self.writes);
        let next = writes
            .queued
            .borrow()
            .front()
            .map(|next| (next.bytes.clone(), matches!(next.caller, Caller::WasToldOk(_)), next.needs_cache));
        let Some((mut bytes, is_accepted, mut through_cache)) = next else { return self.ledger.wake_all() };
        if is_accepted && traits.is_direct && !through_cache {
            // Whole pages go directly, and the odd bytes before and after them through the page cache.
            let (head, whole_pages) = (bytes.as_ptr().addr().wrapping_neg() % PAGE, bytes.len() / PAGE * PAGE);
            through_cache = head > 0 || whole_pages == 0;
            let has_whole_page = bytes.len() >= head + PAGE;
            bytes.truncate(if !has_whole_page {
                bytes.len()
            } else if head > 0 {
                head
            } else {
                whole_pages
            });
        }
        let (at, claimed) = if traits.kind == Kind::Local && !self.position.is_shared() {
            // The position moves now, so that it is right if the descriptor is shared while the write is in flight.
            let offset = self.position.offset();
            self.position.advance(bytes.len());
            (WriteAt::Offset(offset), bytes.len())
        } else {
            self.position.publish(&self.file);
            (WriteAt::Position, 0)
        };
        let this = self.clone();
        let done = move |result: io::Result<usize>| {
            this.position.retreat(claimed.saturating_sub(*result.as_ref().unwrap_or(&0)));
            this.on_written(result, through_cache);
        };
        let operation = if traits.kind.is_stream() && self.handle().ring().is_closed() {
            return done(Err(io::Error::from_raw_os_error(libc::ECANCELED)));
        } else if through_cache {
            self.write_on_thread(at, vec![bytes], true, done)
        } else {
            self.start_write(at, vec![bytes], done)
        };
        if let Some(operation) = operation {
            self.runs_as(operation);
        }
    }

    /// Names the operation that now carries out the first write.
    pub(super) fn runs_as(self: &Rc<Self>, operation: OpId) {
        let (writes, handle) = (&self.writes, self.handle());
        writes.operation.set(Some(operation));
        if writes.queued.borrow().front().is_some_and(|first| matches!(first.caller, Caller::WasToldOk(_))) {
            writes.delays_close.set(true);
            linger::count_busy(handle, 1);
            if self.kind().is_stream() {
                writes.lingering.join(handle, self.clone());
            }
        }
    }

    fn on_written(self: &Rc<Self>, result: io::Result<usize>, was_through_cache: bool) {
        let writes = &self.writes;
        writes.operation.set(None);
        if writes.delays_close.take() {
            linger::count_busy(self.handle(), -1);
            writes.lingering.leave(self.handle());
        }
        let mut first = writes.queued.borrow_mut().pop_front().expect("a write stays queued while it is in flight");
        if let Caller::Awaits(answer) = first.caller {
            drop(first.bytes);
            self.write_next();
            return answer.give(result, ());
        }
        match progress(result) {
            Ok(count) => first.bytes.advance(count),
            Err(error)
                if error.raw_os_error() == Some(libc::EINVAL) && self.traits().is_direct && !was_through_cache =>
            {
                first.needs_cache = true;
            }
            Err(error) => {
                let error = explain(self.handle(), error);
                self.ledger.keep(&error);
                writes.loss.get_or_init(|| copy_of(&error));
                let mut rest = writes.queued.take();
                let lost = first.bytes.len() + rest.iter().map(|later| later.bytes.len()).sum::<usize>();
                self.lose(lost, error);
                first.bytes = Buf::new();
                rest.retain(|later| matches!(later.caller, Caller::Awaits(_)));
                writes.queued.replace(rest);
            }
        }
        if !first.bytes.is_empty() {
            writes.queued.borrow_mut().push_front(first);
        }
        self.write_next();
    }

    /// For a file that is being dropped: a write that waits on a peer would keep it open.
    pub(super) fn cancel_awaited_write(&self) {
        let queued = self.writes.queued.borrow();
        if let (Some(operation), Some(Caller::Awaits(answer))) =
            (self.writes.operation.get(), queued.front().map(|first| &first.caller))
            && self.kind().is_stream()
        {
            answer.expect_cancellation();
            drop(queued);
            self.binding.abandon(operation);
        }
    }
}

impl Lingerer for OpenFile {
    fn is_abandoned(&self) -> bool {
        false
    }

    fn owed(&self) -> Option<usize> {
        let in_pipe = fd::unread_len(self.as_fd()).filter(|_| self.kind() == Kind::Pipe).unwrap_or(0);
        Some(in_pipe + self.writes.queued.borrow().iter().map(|write| write.bytes.len()).sum::<usize>())
    }

    fn give_up(self: Rc<Self>) {
        self.writes.operation.get().into_iter().for_each(|operation| self.handle().ring().cancel(operation));
    }
}
