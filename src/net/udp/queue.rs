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

use super::receive::UdpReceiver;
use super::storage::Unsent;
use crate::io_loop::linger::{self, Lingerer};
use crate::io_loop::{BeforeWait, Handle, LoopError, LoopErrorKind, Scheduled, Watch, WatchOwner};
use crate::ring::OpKind;
use crate::sync::Event;
use crate::sys::message::{MAX_MESSAGES, most_charged_for, send_many};
use crate::sys::socket::{option, send_room, untaken_len};
use std::cell::{Cell, LazyCell, RefCell};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::{Rc, Weak};
use std::time::Duration;
use std::{io, mem};

/// A long queue is sent in steps of about this many datagrams, with a turn of the loop in between.
const SENT_PER_TURN: u64 = 1024;
/// How long after a failure the error handler hears of it: at first, and at most.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum QueueState {
    Idle,
    AtEndOfTurn,
    WhenWritable,
}

/// How the last try of the queue's first datagram went.
#[derive(Clone, Copy, PartialEq)]
enum FailedTry {
    With(Option<i32>),
    /// In the middle of a connected socket's batch, where the kernel does not say why.
    Silently,
}

pub(super) struct DatagramQueue {
    /// It has the socket, and may have the error that a send has to meet. Weak, so that dropping the socket closes it
    /// although the loop still holds the queue.
    receiver: Weak<UdpReceiver>,
    /// Keeps a dropped socket open until the queue has left.
    dropped_socket: RefCell<Option<Rc<UdpReceiver>>>,
    /// From the first wait for room until the queue is empty.
    place: linger::Place,
    handle: Handle,
    unsent: RefCell<Unsent>,
    state: Cell<QueueState>,
    room: Watch,
    failures: Rc<Failures>,
    /// Raised for a moment whenever datagrams have left.
    progress: Event,
    /// The kernel can cut a message into datagrams, and the socket has no segment size of its own.
    can_segment: bool,
}

impl DatagramQueue {
    pub(super) fn new(receiver: &Rc<UdpReceiver>, handle: &Handle) -> Rc<DatagramQueue> {
        Rc::new(DatagramQueue {
            room: Watch::new(libc::POLLOUT),
            receiver: Rc::downgrade(receiver),
            dropped_socket: None.into(),
            place: linger::Place::default(),
            handle: handle.clone(),
            unsent: RefCell::default(),
            state: QueueState::Idle.into(),
            failures: Rc::default(),
            progress: Event::new(),
            can_segment: matches!(option(receiver.socket.as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT), Ok(0)),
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
        if let QueueState::Idle = self.state.get() {
            linger::count_busy(&self.handle, 1);
            self.send_at_end_of_turn();
        }
    }

    fn send_at_end_of_turn(self: &Rc<Self>) {
        self.state.set(QueueState::AtEndOfTurn);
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
        self.dropped_socket.replace(self.receiver.upgrade());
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
                self.handle.is_winding_down(),
            );
        }
        self.room.finish(&self.handle);
        if self.state.replace(QueueState::Idle) != QueueState::Idle {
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
        let Some(receiver) = self.receiver.upgrade() else { return false };
        let mut unsent = self.unsent.borrow_mut();
        let (start, mut may_join, mut is_full) = (unsent.removed(), self.can_segment, false);
        let mut last_try = None;
        while !is_full && unsent.count() > 0 {
            // A silent failure is settled even when the share has been sent, by its message alone.
            let messages = match unsent.removed() - start < most {
                true => MAX_MESSAGES,
                false if last_try == Some(FailedTry::Silently) => 1,
                false => break,
            };
            let error = match self.send_batch(&receiver, &mut unsent, may_join, messages) {
                Ok(failed) => {
                    // It had failed for no fault of its own: it met the socket's pending error, and used that up.
                    if mem::replace(&mut last_try, failed) == Some(FailedTry::Silently) {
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
                (errno, Some(FailedTry::With(earlier))) => {
                    if errno != earlier {
                        self.failures.add(&self.handle, &error);
                    }
                    unsent.remove(1);
                }
                // The error may be the news of an earlier datagram's fate, which is no reason to lose this one.
                (errno, _) => {
                    self.failures.add(&self.handle, &error);
                    last_try = Some(FailedTry::With(errno));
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
        receiver: &UdpReceiver,
        unsent: &mut Unsent,
        may_join: bool,
        most: usize,
    ) -> io::Result<Option<FailedTry>> {
        receiver.before_send()?;
        let (socket, is_connected) = (receiver.socket.as_fd(), receiver.is_connected());
        let (ring, mut counts) = (self.handle.ring(), [0; MAX_MESSAGES]);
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
        let (sent, _) = ring.direct_with(OpKind::Send, || send_many(socket, messages), |&(_, bytes)| bytes)?;
        unsent.remove(counts[..sent].iter().sum());
        let ended_early = counts.get(sent).is_some_and(|&count| count > 0);
        Ok((ended_early && is_connected).then_some(FailedTry::Silently))
    }
}

impl BeforeWait for DatagramQueue {
    fn before_wait(self: Rc<Self>) {
        self.room.take_answer();
        let is_full = self.send(SENT_PER_TURN);
        self.room.note(&self.handle, &if is_full { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) });
        if self.is_empty() || self.handle.ring().is_closed() {
            return self.stop();
        }
        self.state.set(QueueState::WhenWritable);
        self.place.join(&self.handle, self.clone());
        self.room.wait(&self);
    }
}

impl WatchOwner for DatagramQueue {
    fn handle(&self) -> &Handle {
        &self.handle
    }

    fn raw_fd(&self) -> RawFd {
        self.receiver.upgrade().expect("a socket stays open while it has a queue").socket.fd.as_raw_fd()
    }

    fn watch(&self, _: libc::c_short) -> &Watch {
        &self.room
    }

    fn on_ready(self: Rc<Self>, _: libc::c_short) {
        if self.state.get() == QueueState::WhenWritable {
            self.send_at_end_of_turn();
        }
    }
}

impl Lingerer for DatagramQueue {
    fn is_abandoned(&self) -> bool {
        self.dropped_socket.borrow().is_some()
    }

    /// In the units of the send buffer, since the kernel tells no others.
    fn owed(&self) -> Option<usize> {
        let unsent = self.unsent.borrow();
        let in_kernel = self.receiver.upgrade().and_then(|receiver| untaken_len(receiver.socket.as_fd()));
        Some(most_charged_for(unsent.count(), unsent.bytes()) + in_kernel.unwrap_or(0))
    }

    fn give_up(self: Rc<Self>) {
        self.stop();
    }
}

/// The failures of queued datagrams, which have no caller at the moment when they happen.
///
/// The first is kept for the next flush. If none comes soon, the error handler is told as well, in one report for all
/// that failed meanwhile. Reports come further and further apart, so a peer that provokes failures cannot flood a log.
#[derive(Default)]
struct Failures {
    /// The first error number since the last flush.
    for_flush: Cell<Option<i32>>,
    /// How many failures neither a flush nor the handler has heard of, and the first one's error number.
    untold: Cell<Option<(usize, i32)>>,
    timer: Cell<Option<Scheduled>>,
    last_delay: Cell<Duration>,
}

impl Failures {
    #[cold]
    fn add(self: &Rc<Self>, handle: &Handle, error: &io::Error) {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        self.for_flush.update(|first| first.or(Some(errno)));
        let (count, first) = self.untold.get().unwrap_or((0, errno));
        self.untold.set(Some((count + 1, first)));
        if count == 0 {
            let (failures, delay) = (self.clone(), (self.last_delay.get() * 2).clamp(FIRST_DELAY, LONGEST_DELAY));
            self.timer.set(Some(handle.call_later(delay, move || {
                failures.last_delay.set(delay);
                failures.report(&Handle::current());
            })));
        }
    }

    fn take_untold(&self) -> Option<(usize, i32)> {
        self.timer.take().inspect(|timer| timer.cancel());
        self.untold.take()
    }

    /// What a flush returns.
    fn take(&self) -> io::Result<()> {
        self.take_untold();
        self.for_flush.take().map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    /// Tells the error handler now of what nobody has heard of.
    fn report(&self, handle: &Handle) {
        if let Some((count, errno)) = self.take_untold() {
            let what = match count {
                1 => "sending a queued datagram failed".into(),
                _ => format!("sending queued datagrams failed {count} times, at first with"),
            };
            handle.report(LoopError::new(LoopErrorKind::Unsent, what, Some(io::Error::from_raw_os_error(errno))));
        }
    }
}
