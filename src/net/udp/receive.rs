//! Receiving a UDP socket's datagrams: ahead of the calls that ask for them, many for one system call, or else directly.
//!
//! 1. A datagram that was read ahead belongs to the socket, so a dropped call loses none.
//! 2. Nobody receives directly unless the ring is `Idle` and nothing is held, so datagrams keep their order.
//! 3. The kernel gives a socket's pending error, such as a refusal, to the next send or receive, ahead of any datagram.
//!    A receive in the ring takes it as well, so every such call asks here first.
//! 4. Nothing can be put back into the kernel. So unless the user has asked, a socket reads ahead only while no other
//!    reader is possible, and only for a call that takes a datagram: one that just looks may be followed by a raw read.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle` | A caller finds nothing held, and the socket reads ahead | `Running` |
//! | `Running` | A large datagram, or enough are held | `Cancelled` |
//! | `Running`, `Cancelled` | The last completion | `Idle` |

use super::meta::{ControlFields, RecvMeta};
use super::storage::HeldDatagrams;
use crate::buf::Buf;
use crate::io_loop::{Handle, LoopError, budget};
use crate::net::datagram::DatagramSocket;
use crate::net::options;
use crate::ring::{DatagramSink, OpId};
use crate::sys::message::{Datagram, Message};
use crate::sys::socket::{self, RawAddr};
use libc::c_int;
use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// From this size, the second copy that reading ahead makes costs more than the system call that it saves.
const LARGE: usize = 16 * 1024;

/// A socket stops reading ahead once it holds this much.
const MOST_HELD: usize = 256 * 1024;

/// When `readable` has told of a held datagram this often and no call has taken one, the caller reads the descriptor.
const MOST_UNHEEDED: u8 = 100;

/// Whether a socket reads ahead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadAheadMode {
    /// It does, as it was made here and nothing else has its descriptor.
    ByDefault,
    /// It did by default, until the descriptor was taken.
    DescriptorTaken,
    On,
    Off,
}

#[derive(Clone, Copy)]
enum RingReceive {
    Idle,
    Running(OpId),
    Cancelled(OpId),
}

pub(super) struct UdpReceiver {
    pub(super) socket: DatagramSocket,
    mode: Cell<ReadAheadMode>,
    in_ring: Cell<RingReceive>,
    /// The last datagram was large, or the last receive in the ring has brought none, as when other sockets had taken
    /// every buffer, and another could end in the same way for ever. Or a call has looked at the next, by rule 4.
    next_is_direct: Cell<bool>,
    held: RefCell<HeldDatagrams>,
    /// Counts towards [`MOST_UNHEEDED`].
    unheeded: Cell<u8>,
    /// The number of the socket's pending error, once that has left the kernel.
    error: Cell<Option<i32>>,
    /// `None` until someone asks.
    is_connected: Cell<Option<bool>>,
    /// The kernel may have got an error since it was last seen to have none. A refusal by this host comes during a send.
    may_be_refused: Cell<bool>,
}

impl UdpReceiver {
    pub(super) fn new(socket: DatagramSocket, mode: ReadAheadMode) -> Rc<UdpReceiver> {
        Rc::new(UdpReceiver {
            socket,
            mode: mode.into(),
            in_ring: RingReceive::Idle.into(),
            next_is_direct: false.into(),
            held: RefCell::default(),
            unheeded: 0.into(),
            error: None.into(),
            is_connected: None.into(),
            may_be_refused: false.into(),
        })
    }

    /// A short cut past [`next`](Self::next), if a datagram is held and no other call is ahead. Returning through that
    /// future costs more than taking a small datagram does.
    #[inline]
    pub(super) fn may_take_at_once(&self) -> bool {
        self.has_result() && self.socket.reading.may_skip_line()
    }

    /// Waits in line for a datagram or an error. `take` is [`take_from`](Self::take_from) or its like.
    #[inline]
    pub(super) fn next<T>(
        self: &Rc<Self>,
        mut take: impl FnMut() -> io::Result<T>,
    ) -> impl Future<Output = io::Result<T>> {
        self.socket.reading.in_line(move || self.poll_take(&mut take))
    }

    pub(super) fn poll_next<T>(
        self: &Rc<Self>,
        cx: &Context<'_>,
        take: impl FnOnce() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        ready!(budget::poll_spend(cx));
        self.socket.reading.poll_beside_line(cx, || self.poll_take(take))
    }

    #[inline]
    fn poll_take<T>(self: &Rc<Self>, take: impl FnOnce() -> io::Result<T>) -> Poll<io::Result<T>> {
        if self.has_result() {
            Poll::Ready(take())
        } else if self.leaves_next_to_ring() {
            Poll::Pending
        } else {
            self.socket.reading.poll_call(take)
        }
    }

    pub(super) fn try_next<T>(&self, take: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !self.has_result() {
            if self.is_kernel_empty() {
                return Err(io::Error::from_raw_os_error(libc::EAGAIN));
            }
            // The ring may have taken a datagram that it has yet to hand over, which comes before those in the socket.
            self.stop();
        }
        if self.has_result() { take() } else { self.socket.reading.tried(take()) }
    }

    /// As [`next`](Self::next), for a `peek` that leaves the datagram where it is.
    pub(super) async fn peek<T>(self: &Rc<Self>, mut peek: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let step = || {
            self.leave_next_in_kernel();
            self.poll_take(&mut peek)
        };
        self.socket.reading.in_line(step).await
    }

    pub(super) async fn readable(self: &Rc<Self>) -> io::Result<()> {
        let step = || {
            self.leave_next_in_kernel();
            if self.has_result() && !self.is_passed_over() {
                Poll::Ready(Ok(()))
            } else if self.leaves_next_to_ring() {
                Poll::Pending
            } else {
                self.socket.reading.poll_ready()
            }
        };
        self.socket.reading.in_line(step).await
    }

    /// Rule 4, for a call that just looks.
    fn leave_next_in_kernel(&self) {
        if self.mode.get() == ReadAheadMode::ByDefault && !self.has_result() {
            self.stop();
            self.next_is_direct.set(true);
        }
    }

    /// Whether what is held goes unread because the descriptor is read instead. Telling of it would spin that reader.
    fn is_passed_over(&self) -> bool {
        if self.mode.get() != ReadAheadMode::DescriptorTaken {
            return false;
        }
        let unheeded = self.unheeded.replace(self.unheeded.get().saturating_add(1));
        if unheeded == MOST_UNHEEDED {
            self.report_unseen("a UDP socket's descriptor is read past datagrams that were read ahead");
        }
        unheeded >= MOST_UNHEEDED
    }

    fn report_unseen(&self, what: &'static str) {
        let count = self.held.borrow().count();
        if count > 0 {
            let why = format!(
                "{count} were held when the descriptor was taken: take it, or call `set_read_ahead(false)`, before the \
                 first receive"
            );
            self.handle().report(LoopError::io(what, io::Error::other(why)));
        }
    }

    /// As [`DatagramSocket::recv_from`], from what is held if there is any.
    #[inline(always)]
    pub(super) fn take_from<A>(
        &self,
        buf: &mut [u8],
        flags: c_int,
        parse: impl Fn(&RawAddr) -> io::Result<A>,
    ) -> io::Result<(usize, A)> {
        let consume = flags & libc::MSG_PEEK == 0;
        if self.has_result() {
            let (len, source) = self.read_held(consume, |datagram| (datagram.copy_to(buf), *datagram.source))?;
            return Ok((len, parse(&source.into())?));
        }
        let (len, source) = self.socket.recv_from(buf, flags, parse)?;
        if consume {
            self.note_size(len);
        }
        Ok((len, source))
    }

    /// As [`DatagramSocket::recv_msg`], from what is held if there is any.
    pub(super) fn take_msg(&self, buf: &mut [u8], control: impl FnMut(c_int, c_int, &[u8])) -> io::Result<Message> {
        if self.has_result() {
            return self.read_held(true, |datagram| datagram.recv(buf, control));
        }
        self.socket.recv_msg(buf, control).inspect(|message| self.note_size(message.len))
    }

    /// Whether a datagram or an error is held.
    #[inline]
    fn has_result(&self) -> bool {
        self.held.borrow().count() > 0 || self.error.get().is_some()
    }

    /// Shows the oldest datagram to `read`, and removes it if `consume`.
    #[inline(always)]
    fn read_held<T>(&self, consume: bool, read: impl FnOnce(Datagram<'_>) -> T) -> io::Result<T> {
        self.unheeded.set(0);
        if self.error.get().is_some() || (self.may_be_refused.take() && self.is_connected() && !self.is_kernel_empty())
        {
            self.take_error()?.map_or(Ok(()), Err)?;
        }
        let mut held = self.held.borrow_mut();
        let output = held.first().map(read).ok_or(io::ErrorKind::WouldBlock)?;
        if consume {
            held.remove_first();
        }
        Ok(output)
    }

    #[inline]
    fn note_size(&self, len: usize) {
        self.next_is_direct.set(len >= LARGE);
    }

    /// Whether the ring is to bring the next datagram, for which this starts it if need be. If the socket reads ahead, nothing
    /// may be held, and the loop must be open.
    #[inline]
    fn leaves_next_to_ring(self: &Rc<Self>) -> bool {
        if self.receive_id().is_none() && self.reads_ahead() && !self.next_is_direct.get() {
            self.start();
        }
        self.receive_id().is_some()
    }

    fn start(self: &Rc<Self>) {
        if let Some(receive) = self.handle().ring().recv_datagrams(self.socket.fd.clone(), self.clone()) {
            self.in_ring.set(RingReceive::Running(receive));
            self.next_is_direct.set(true);
            self.socket.reading.stop_watching();
        }
    }

    /// Whether the kernel is known, with no system call, to have neither a datagram nor an error for the socket. Either
    /// would have woken the receive, which gives the ring work at once.
    #[inline]
    fn is_kernel_empty(&self) -> bool {
        matches!(self.in_ring.get(), RingReceive::Running(_)) && !self.handle().ring().may_have_work()
    }

    /// Ends the receive in the ring before it returns. What that still brings is held.
    fn stop(&self) {
        self.receive_id().inspect(|&receive| self.handle().ring().finish(receive));
    }

    #[inline]
    fn receive_id(&self) -> Option<OpId> {
        match self.in_ring.get() {
            RingReceive::Idle => None,
            RingReceive::Running(receive) | RingReceive::Cancelled(receive) => Some(receive),
        }
    }

    #[inline]
    fn handle(&self) -> &Handle {
        self.socket.binding.get().expect("a socket that has read ahead has a loop")
    }

    #[inline]
    pub(super) fn reads_ahead(&self) -> bool {
        matches!(self.mode.get(), ReadAheadMode::ByDefault | ReadAheadMode::On)
    }

    pub(super) fn set_read_ahead(&self, enabled: bool) {
        if enabled {
            self.mode.set(ReadAheadMode::On);
            self.next_is_direct.set(false);
        } else {
            self.mode.set(ReadAheadMode::Off);
            self.stop();
        }
    }

    /// From now on something else may read the socket, or connect it.
    pub(super) fn on_descriptor_taken(&self) {
        self.is_connected.set(None);
        if self.mode.get() == ReadAheadMode::ByDefault {
            self.mode.set(ReadAheadMode::DescriptorTaken);
            self.stop();
        }
    }

    /// What is held goes, as what the kernel holds does. But the kernel would have kept it for a duplicate.
    pub(super) fn on_socket_dropped(&self) {
        self.stop();
        if self.mode.get() == ReadAheadMode::DescriptorTaken {
            self.report_unseen("a UDP socket was dropped with datagrams that a duplicate of it cannot get");
        }
    }

    /// Stops, and gives up all that is held. An error cannot go back into the socket, so the error handler gets it.
    pub(super) fn take_all(&self) -> io::Result<Vec<(Buf, SocketAddr)>> {
        self.stop();
        if let Some(error) = self.error.take().map(io::Error::from_raw_os_error) {
            self.handle().report(LoopError::io("a UDP socket went to std with an error that it had read ahead", error));
        }
        let (mut held, mut all) = (self.held.take(), Vec::new());
        while let Some(datagram) = held.first() {
            let mut fields = ControlFields::default();
            let message = datagram.recv(&mut [], |level, kind, data| fields.note(level, kind, data));
            let meta = RecvMeta::new(&message, fields)?;
            let with_sender = |bytes| (Buf::copy_from_slice(bytes), meta.source());
            match meta.segment_size() {
                // Only this control message tells where the kernel has joined them.
                Some(size) => all.extend(datagram.payload.chunks(size).map(with_sender)),
                None => all.push(with_sender(datagram.payload)),
            }
            held.remove_first();
        }
        Ok(all)
    }

    pub(super) fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        self.is_connected.set(None);
        socket::connect(self.socket.as_fd(), &peer.into())
    }

    /// Only a connected UDP socket hears of refusals.
    #[inline]
    pub(super) fn is_connected(&self) -> bool {
        let ask_kernel = || socket::peer_addr(self.socket.as_fd()).is_ok_and(|peer| peer.to_inet().is_ok());
        let is_connected = self.is_connected.get().unwrap_or_else(ask_kernel);
        self.is_connected.set(Some(is_connected));
        is_connected
    }

    /// Fails if the ring has taken the error that the send would have met.
    #[inline]
    pub(super) fn before_send(&self) -> io::Result<()> {
        if self.receive_id().is_some() && self.is_connected() {
            self.catch_up();
        }
        if self.error.get().is_some() {
            self.take_error()?.map_or(Ok(()), Err)?;
        }
        self.may_be_refused.set(true);
        Ok(())
    }

    /// The socket's pending error, wherever that is. As in the kernel, a newer one replaces an older.
    pub(super) fn take_error(&self) -> io::Result<Option<io::Error>> {
        let newer = options::take_error(self.socket.as_fd())?;
        self.catch_up();
        self.may_be_refused.set(false);
        Ok(newer.or(self.error.take().map(io::Error::from_raw_os_error)))
    }

    /// The ring may have completions that the loop has yet to reap.
    fn catch_up(&self) {
        self.receive_id().inspect(|&receive| self.handle().ring().complete_posted(receive));
    }
}

impl DatagramSink for UdpReceiver {
    #[inline]
    fn store(&self, datagram: Datagram<'_>) {
        self.note_size(datagram.payload.len());
        self.held.borrow_mut().push(datagram);
    }

    #[inline]
    fn completed(&self, result: io::Result<()>, last: bool) {
        // A receive that goes on meets any error by itself.
        self.may_be_refused.set(last);
        match result.err().and_then(|error| error.raw_os_error()) {
            None | Some(libc::ECANCELED | libc::ENOBUFS | libc::EAGAIN | libc::EINTR) => {}
            errno => self.error.set(errno),
        }
        match self.in_ring.get() {
            _ if last => self.in_ring.set(RingReceive::Idle),
            RingReceive::Running(receive) if self.next_is_direct.get() || self.held.borrow().bytes() >= MOST_HELD => {
                self.in_ring.set(RingReceive::Cancelled(receive));
                self.handle().ring().cancel(receive);
            }
            _ => {}
        }
        self.socket.reading.wake();
    }
}
