//! A UDP socket's queue of datagrams to send: all that a turn queues leaves at its end, in order.
//!
//! It uses `sendmmsg`, as the ring cannot keep sends in order without letting one failure cancel the rest.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle` | A datagram is queued | `AtEndOfTurn` |
//! | `AtEndOfTurn` | Everything was sent | `Idle` |
//! | `AtEndOfTurn` | The kernel is full, or a turn's share was sent | `WhenWritable` |
//! | `WhenWritable` | There is room | `AtEndOfTurn` |
//! | Any | The loop gives up on the queue, after a drop or in its close | `Idle` |

use super::failures::Failures;
use super::read_ahead::ReadAhead;
use super::unsent::Unsent;
use crate::io_loop::linger::{self, Lingerer};
use crate::io_loop::{BeforeWait, Handle, LoopError, LoopErrorKind, Watch, WatchOwner};
use crate::ring::OpKind;
use crate::sync::Event;
use crate::sys::batch::{MAX_MESSAGES, most_charged_for, send_many, send_room};
use crate::sys::socket::{option, untaken_len};
use std::cell::{Cell, LazyCell, RefCell};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::{Rc, Weak};
use std::{io, mem};

/// A long queue is sent in steps of about this many datagrams, with a turn of the loop in between.
const SENT_PER_TURN: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Sending {
    Idle,
    AtEndOfTurn,
    WhenWritable,
}

/// How the last try of the queue's first datagram went.
#[derive(Clone, Copy, PartialEq)]
enum Failed {
    With(Option<i32>),
    /// In the middle of a connected socket's batch, where the kernel does not say why.
    Silently,
}

pub(super) struct SendQueue {
    /// Weak, so that dropping the socket closes it although the loop still holds the queue.
    socket: Weak<OwnedFd>,
    /// Keeps a dropped socket open until the queue has left.
    dropped_socket: RefCell<Option<Rc<OwnedFd>>>,
    /// From the first wait for room until the queue is empty.
    place: linger::Place,
    handle: Handle,
    /// It may have the error that a send has to meet.
    read_ahead: Rc<ReadAhead>,
    unsent: RefCell<Unsent>,
    state: Cell<Sending>,
    room: Watch,
    failures: Rc<Failures>,
    /// Raised for a moment whenever datagrams have left.
    progress: Event,
    /// The kernel can cut a message into datagrams, and the socket has no segment size of its own.
    can_segment: bool,
}

impl SendQueue {
    pub(super) fn new(socket: &Rc<OwnedFd>, handle: &Handle, read_ahead: Rc<ReadAhead>) -> Rc<SendQueue> {
        Rc::new(SendQueue {
            room: Watch::new(libc::POLLOUT),
            socket: Rc::downgrade(socket),
            dropped_socket: None.into(),
            place: linger::Place::default(),
            handle: handle.clone(),
            read_ahead,
            unsent: RefCell::default(),
            state: Sending::Idle.into(),
            failures: Rc::default(),
            progress: Event::new(),
            can_segment: matches!(option(socket.as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT), Ok(0)),
        })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.unsent.borrow().count() == 0
    }

    pub(super) fn bytes(&self) -> usize {
        self.unsent.borrow().bytes()
    }

    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.unsent.borrow().weight()
    }

    /// The loop must be open.
    #[inline]
    pub(super) fn push(self: &Rc<Self>, bytes: &[u8], to: Option<SocketAddr>) {
        self.unsent.borrow_mut().push(bytes, to);
        if let Sending::Idle = self.state.get() {
            linger::count_busy(&self.handle, 1);
            self.send_at_end_of_turn();
        }
    }

    fn send_at_end_of_turn(self: &Rc<Self>) {
        self.state.set(Sending::AtEndOfTurn);
        self.handle.defer(self.clone());
    }

    /// Waits until no more than `weight` is queued, or until what is queued now has left, whatever others add.
    pub(super) async fn wait_until_at_most(&self, weight: usize) {
        let removed = || self.unsent.borrow().removed();
        let goal = removed() + self.unsent.borrow().count() as u64;
        while self.weight() > weight && removed() < goal {
            self.progress.wait().await;
        }
    }

    /// The first failure since the last call.
    pub(super) fn take_failure(&self) -> io::Result<()> {
        self.failures.take()
    }

    /// Sends a turn's share without waiting for the end of the turn.
    pub(super) fn send_early(&self) {
        self.send(SENT_PER_TURN);
    }

    /// Sends all that the kernel takes at once, and leaves the rest to the loop.
    pub(super) fn on_socket_dropped(&self) {
        self.send(u64::MAX);
        self.dropped_socket.replace(self.socket.upgrade());
        if self.is_empty() || self.handle.ring().is_closed() {
            self.stop();
        } else {
            self.place.on_abandoned(&self.handle);
        }
    }

    /// Becomes idle, and reports what is still queued as lost.
    fn stop(&self) {
        let lost = self.unsent.borrow().count();
        if lost > 0 {
            self.unsent.borrow_mut().remove(lost);
            let what = format!("a socket had no room to send its queue in the time allowed: {lost} datagrams are lost");
            linger::report_loss(
                &self.handle,
                LoopError::new(LoopErrorKind::Unsent, what, None),
                self.handle.is_closed(),
            );
        }
        self.room.finish(&self.handle);
        if self.state.replace(Sending::Idle) != Sending::Idle {
            linger::count_busy(&self.handle, -1);
        }
        self.place.leave(&self.handle);
        // No flush is coming.
        if self.dropped_socket.take().is_some() || self.handle.is_closed() {
            self.failures.report(&self.handle);
        }
    }

    /// Sends until about `most` datagrams have left, the queue is empty or the kernel is full. Returns whether it was.
    fn send(&self, most: u64) -> bool {
        let Some(socket) = self.socket.upgrade() else { return false };
        let mut unsent = self.unsent.borrow_mut();
        let (start, mut may_join, mut is_full) = (unsent.removed(), self.can_segment, false);
        let mut last_try = None;
        while !is_full && unsent.count() > 0 {
            // A silent failure is settled even when the share has been sent, by its message alone.
            let messages = match unsent.removed() - start < most {
                true => MAX_MESSAGES,
                false if last_try == Some(Failed::Silently) => 1,
                false => break,
            };
            let error = match self.send_batch(socket.as_fd(), &mut unsent, may_join, messages) {
                Ok(failed) => {
                    // It had failed for no fault of its own: it met the socket's pending error, and used that up.
                    if mem::replace(&mut last_try, failed) == Some(Failed::Silently) {
                        self.failures.add(&self.handle, &io::Error::from_raw_os_error(libc::ECONNREFUSED));
                    }
                    continue;
                }
                Err(error) => error,
            };
            let was_joined = unsent.messages(may_join).next().is_some_and(|(_, count)| count > 1);
            match (error.raw_os_error(), last_try.take()) {
                (Some(libc::EAGAIN), _) => is_full = true,
                (Some(libc::EINTR), _) => break,
                // The segments are too large for the path, or its device cannot take them. Singly they may pass.
                (Some(libc::EINVAL | libc::EMSGSIZE | libc::EIO), _) if was_joined => may_join = false,
                (errno, Some(Failed::With(earlier))) => {
                    if errno != earlier {
                        self.failures.add(&self.handle, &error);
                    }
                    unsent.remove(1);
                }
                // The error may be the news of an earlier datagram's fate, which is no reason to lose this one.
                (errno, _) => {
                    self.failures.add(&self.handle, &error);
                    last_try = Some(Failed::With(errno));
                }
            }
        }
        if unsent.removed() > start {
            drop(unsent);
            self.progress.set();
            self.progress.clear();
        }
        is_full
    }

    /// Sends a batch of at most `most` messages, and removes what it sent.
    ///
    /// A batch that ends early may have used up a connected socket's pending error. So that a lack of room cannot be
    /// mistaken for that, such a socket's batches hold only what is sure to fit.
    fn send_batch(
        &self,
        socket: BorrowedFd<'_>,
        unsent: &mut Unsent,
        may_join: bool,
        most: usize,
    ) -> io::Result<Option<Failed>> {
        let (ring, mut counts, is_connected) = (self.handle.ring(), [0; MAX_MESSAGES], self.read_ahead.is_connected());
        let room = LazyCell::new(|| if is_connected { send_room(socket) } else { usize::MAX });
        let (mut total, mut charged) = (0, 0);
        let messages =
            counts[..most].iter_mut().zip(unsent.messages(may_join)).map_while(|(slot, (message, count))| {
                total += count as u64;
                (total <= SENT_PER_TURN && (charged == 0 || charged < *room)).then(|| {
                    (*slot, charged) = (count, charged + most_charged_for(count, message.bytes.len()));
                    message
                })
            });
        let sent = self.read_ahead.send(socket, || {
            ring.direct_with(OpKind::Send, || send_many(socket, messages), |&(_, bytes)| bytes).map(|(sent, _)| sent)
        })?;
        unsent.remove(counts[..sent].iter().sum());
        let ended_early = counts.get(sent).is_some_and(|&count| count > 0);
        Ok((ended_early && is_connected).then_some(Failed::Silently))
    }
}

impl BeforeWait for SendQueue {
    fn before_wait(self: Rc<Self>) {
        self.room.take_answer();
        let is_full = self.send(SENT_PER_TURN);
        self.room.note(&self.handle, &if is_full { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) });
        if self.is_empty() || self.handle.ring().is_closed() {
            return self.stop();
        }
        self.state.set(Sending::WhenWritable);
        self.place.join(&self.handle, self.clone());
        self.room.wait(&self);
    }
}

impl WatchOwner for SendQueue {
    fn handle(&self) -> &Handle {
        &self.handle
    }

    fn raw_fd(&self) -> RawFd {
        self.socket.upgrade().expect("a socket stays open while it has a queue").as_raw_fd()
    }

    fn watch(&self, _: libc::c_short) -> &Watch {
        &self.room
    }

    fn on_ready(self: Rc<Self>, _: libc::c_short) {
        if self.state.get() == Sending::WhenWritable {
            self.send_at_end_of_turn();
        }
    }
}

impl Lingerer for SendQueue {
    fn is_abandoned(&self) -> bool {
        self.dropped_socket.borrow().is_some()
    }

    /// In the units of the send buffer, since the kernel tells no others.
    fn owed(&self) -> Option<usize> {
        let (unsent, in_kernel) = (self.unsent.borrow(), self.socket.upgrade().and_then(|fd| untaken_len(fd.as_fd())));
        Some(most_charged_for(unsent.count(), unsent.bytes()) + in_kernel.unwrap_or(0))
    }

    fn give_up(self: Rc<Self>) {
        self.stop();
    }
}
