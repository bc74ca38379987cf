//! TCP, as Linux shows it to a program.
//!
//! 1. Each direction of a connection is a wire, which keeps its segments in order. While its link is cut, or the far host
//!    has no power, they stay on it. That stands for all of TCP's retransmissions.
//! 2. A sender may be ahead of what it knows the peer to have read by the size of the peer's receive buffer.
//! 3. A connection is forgotten once neither end has an owner, since nothing can see it then.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Gone`, for a server | A request for a listener that has room | `HalfOpen` |
//! | `Connecting`, `HalfOpen` | The peer's answer | `Established` |
//! | Any | A reset, a timeout, a power cut, or a close that cannot be graceful | `Gone` |

use super::links::Links;
use super::socket::{EndId, Ports, Role, Socket, os_error};
use crate::ring::OpKind;
use crate::testing::machine::Machine;
use crate::testing::timeline::Agenda;
use libc::{SOL_SOCKET, c_short};
use slab::Slab;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::time::Duration;

/// A reader tells the sender of its progress in steps of at most this many bytes.
const PROGRESS_STEP: usize = 64 * 1024;
/// These four are Linux's defaults. A request that finds the backlog full is repeated after 1 s, then 2 s, and so on.
const REQUEST_RETRIES: u32 = 7;
const KEEPALIVE_IDLE: Duration = Duration::from_secs(7200);
const PROBE_INTERVAL: Duration = Duration::from_secs(75);
const PROBES: u32 = 9;

#[derive(Clone, Copy, PartialEq)]
enum TcpState {
    Connecting,
    HalfOpen,
    Established,
    Gone,
}

/// How far the end of an end's own bytes has got.
#[derive(Clone, Copy, PartialEq)]
enum Finish {
    Open,
    BehindUnsent,
    Sent,
}

enum Segment {
    /// SYN, with how often it has found the backlog full.
    Request(u32),
    /// SYN-ACK, or the ACK of that.
    Answer,
    Bytes(Vec<u8>),
    /// How many bytes have been read in all.
    Progress(usize),
    Fin,
    Reset,
}

pub(super) enum TcpEvent {
    /// The first segment on this end's wire may be due.
    Wire(EndId),
    Probe(EndId),
}

struct End {
    socket: Rc<Socket>,
    state: TcpState,
    /// A descriptor or a listener has it.
    has_owner: bool,
    /// For a server's end, until the handshake is over.
    listener: Option<Rc<Socket>>,
    unsent: VecDeque<u8>,
    finish: Finish,
    /// What it has sent, with the times of arrival.
    wire: VecDeque<(Duration, Segment)>,
    /// The bytes that it has put on the wire in all, and how many of them it knows to have been read.
    sent: usize,
    known_read: usize,
    received: VecDeque<u8>,
    has_received_fin: bool,
    /// The bytes that have been read from it in all, and how many of them the peer has been told of.
    read: usize,
    told_read: usize,
    last_heard: Duration,
    /// While keepalive probes go unanswered: when the next is due, and how many there have been.
    probing: Option<(Duration, u32)>,
}

impl End {
    fn new(socket: Rc<Socket>, state: TcpState) -> End {
        End {
            socket,
            state,
            has_owner: state != TcpState::Gone,
            listener: None,
            unsent: VecDeque::new(),
            finish: Finish::Open,
            wire: VecDeque::new(),
            sent: 0,
            known_read: 0,
            received: VecDeque::new(),
            has_received_fin: false,
            read: 0,
            told_read: 0,
            last_heard: Duration::ZERO,
            probing: None,
        }
    }

    fn addr(&self) -> SocketAddr {
        self.socket.local.get()
    }

    fn room(&self) -> usize {
        self.socket.send_buffer.get().saturating_sub(self.unsent.len())
    }

    /// The time without a segment after which it probes, if it does.
    fn keepalive(&self) -> Option<Duration> {
        let idle = self.socket.number(libc::IPPROTO_TCP, libc::TCP_KEEPIDLE);
        let is_on = self.state == TcpState::Established && self.socket.is_on(SOL_SOCKET, libc::SO_KEEPALIVE);
        is_on.then(|| idle.map_or(KEEPALIVE_IDLE, |seconds| Duration::from_secs(seconds as u64)))
    }
}

impl EndId {
    fn peer(self) -> EndId {
        EndId(self.0, 1 - self.1)
    }
}

#[derive(Default)]
pub(super) struct Tcp {
    connections: Connections,
    pub(super) agenda: Agenda<TcpEvent>,
}

#[derive(Default)]
struct Connections(Slab<[End; 2]>);

impl Index<EndId> for Connections {
    type Output = End;

    fn index(&self, id: EndId) -> &End {
        &self.0[id.0][id.1]
    }
}

impl IndexMut<EndId> for Connections {
    fn index_mut(&mut self, id: EndId) -> &mut End {
        &mut self.0[id.0][id.1]
    }
}

// What a program asks for.
impl Tcp {
    /// Starts to connect `socket`, which has its addresses.
    pub(super) fn connect(&mut self, links: &Links, socket: &Rc<Socket>, to: SocketAddr, host: &Rc<Machine>) -> EndId {
        let server = Socket::new(links, host.clone(), true, to.is_ipv6());
        server.local.set(to);
        server.peer.set(Some(socket.local.get()));
        let ends = [End::new(socket.clone(), TcpState::Connecting), End::new(server, TcpState::Gone)];
        let id = EndId(self.connections.0.insert(ends), 0);
        self.transmit(links, id, Segment::Request(0), Duration::ZERO);
        id
    }

    pub(super) fn is_connecting(&self, id: EndId) -> bool {
        self.connections[id].state == TcpState::Connecting
    }

    pub(super) fn is_established(&self, id: EndId) -> bool {
        self.connections[id].state == TcpState::Established
    }

    pub(super) fn socket(&self, id: EndId) -> Rc<Socket> {
        self.connections[id].socket.clone()
    }

    /// What it takes leaves after `delay`.
    pub(super) fn send(
        &mut self,
        links: &Links,
        id: EndId,
        slices: &[IoSlice<'_>],
        delay: Duration,
    ) -> io::Result<usize> {
        let window = self.window(id);
        let end = &mut self.connections[id];
        end.socket.take_error()?;
        let room = match (end.state, end.finish) {
            (TcpState::Established, Finish::Open) => window + end.room(),
            _ => return Err(os_error(libc::EPIPE)),
        };
        let mut taken = 0;
        for slice in slices {
            let part = &slice[..slice.len().min(room - taken)];
            end.unsent.extend(part);
            taken += part.len();
        }
        self.flush(links, id, delay);
        if room == 0 { Err(os_error(libc::EAGAIN)) } else { Ok(taken) }
    }

    /// What has arrived comes before an error, and so does the end of the stream.
    pub(super) fn recv(&mut self, links: &Links, id: EndId, most: usize) -> io::Result<Vec<u8>> {
        let end = &mut self.connections[id];
        if end.received.is_empty() && !end.has_received_fin {
            end.socket.take_error()?;
            if end.state != TcpState::Gone {
                return Err(os_error(libc::EAGAIN));
            }
        }
        let bytes = take_front(&mut end.received, most);
        end.read += bytes.len();
        self.tell_progress(links, id);
        Ok(bytes)
    }

    pub(super) fn shutdown_write(&mut self, links: &Links, id: EndId) -> io::Result<()> {
        let end = &mut self.connections[id];
        if end.state != TcpState::Established {
            return Err(os_error(libc::ENOTCONN));
        }
        if end.finish == Finish::Open {
            end.finish = Finish::BehindUnsent;
            self.flush(links, id, Duration::ZERO);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, links: &Links, id: EndId) {
        let end = &self.connections[id];
        if !end.received.is_empty()
            || end.socket.is_on(SOL_SOCKET, libc::SO_LINGER)
            || self.shutdown_write(links, id).is_err()
        {
            self.abort(links, id, libc::ECONNABORTED);
        }
        self.connections[id].has_owner = false;
        self.forget_if_unowned(id);
    }

    /// For the connections of a listener that closes.
    pub(super) fn turn_away(&mut self, links: &Links, id: EndId) {
        self.connections[id].listener = None;
        self.abort(links, id, libc::ECONNABORTED);
        self.close(links, id);
    }

    /// Ends the connection here with `errno`, and at the peer with a reset.
    pub(super) fn abort(&mut self, links: &Links, id: EndId, errno: i32) {
        if self.connections[id].state != TcpState::Gone {
            self.transmit(links, id, Segment::Reset, Duration::ZERO);
            self.fail(id, errno);
        }
    }

    pub(super) fn events(&self, id: EndId) -> c_short {
        let end = &self.connections[id];
        let is_gone = end.state == TcpState::Gone;
        let has_room = end.state == TcpState::Established && end.room() >= end.socket.send_buffer.get() / 3;
        let events = [
            (libc::POLLIN, is_gone || end.has_received_fin || !end.received.is_empty()),
            (libc::POLLOUT, is_gone || has_room || end.finish != Finish::Open),
            (libc::POLLRDHUP, is_gone || end.has_received_fin),
            (libc::POLLHUP, is_gone || (end.has_received_fin && end.finish != Finish::Open)),
        ];
        events.into_iter().filter_map(|(event, holds)| holds.then_some(event)).sum()
    }

    /// The bytes that have yet to reach the peer, and how many more a send would take.
    pub(super) fn untaken_and_room(&self, id: EndId) -> (usize, usize) {
        let (end, peer) = (&self.connections[id], &self.connections[id.peer()]);
        let untaken = end.unsent.len() + end.sent - peer.read - peer.received.len();
        (if end.state == TcpState::Gone { 0 } else { untaken }, self.window(id) + end.room())
    }

    /// A buffer may have changed its size, or keepalive been turned on.
    pub(super) fn on_option_set(&mut self, links: &Links, id: EndId) {
        self.tell_progress(links, id);
        self.flush(links, id.peer(), Duration::ZERO);
        self.start_probing(links, id);
        self.connections[id].socket.wake();
    }
}

// What a test does to the connections.
impl Tcp {
    /// A link or a host's power has changed.
    pub(super) fn on_ways_changed(&mut self, links: &Links) {
        for id in self.ends() {
            let (from, to) = self.way(id);
            // What has been held up has to be sent again.
            if let Some((due, _)) = self.connections[id].wire.front_mut()
                && *due <= links.timeline.now()
                && links.is_open(from, to)
            {
                *due = links.arrival(from, to, Duration::ZERO);
                self.agenda.add(*due, TcpEvent::Wire(id));
            }
            self.start_probing(links, id);
        }
    }

    /// Resets, at both ends and at once, the connections that go from one address to the other.
    pub(super) fn reset_between(&mut self, links: &Links, from: IpAddr, to: IpAddr) {
        for id in self.ends() {
            if !self.connections.0.contains(id.0) || self.connections[id.peer()].state == TcpState::Connecting {
                continue;
            }
            let way = self.way(id);
            if way == (from, to) || (links.host_of(way.0), links.host_of(way.1)) == (from, to) {
                for id in [id, id.peer()] {
                    self.connections[id].wire.clear();
                    self.fail(id, libc::ECONNRESET);
                }
                self.forget_if_unowned(id);
            }
        }
    }

    /// The host forgets its connections, and what it had sent on them.
    pub(super) fn cut_power(&mut self, links: &Links, host: IpAddr) {
        for id in self.ends() {
            if !self.connections.0.contains(id.0) || self.connections[id].socket.machine.ip != host {
                continue;
            }
            self.fail(id, libc::ECONNABORTED);
            self.connections[id].wire.clear();
            self.connections[id].has_owner = false;
            let peer = &self.connections[id.peer()];
            match peer.state {
                TcpState::Connecting if peer.wire.is_empty() => {
                    self.transmit(links, id.peer(), Segment::Request(0), Duration::ZERO);
                }
                TcpState::HalfOpen => self.fail(id.peer(), libc::ETIMEDOUT),
                _ => {}
            }
            self.forget_if_unowned(id);
        }
    }

    fn ends(&self) -> Vec<EndId> {
        self.connections.0.iter().flat_map(|(key, _)| [EndId(key, 0), EndId(key, 1)]).collect()
    }
}

// Segments.
impl Tcp {
    /// From this end to its peer.
    fn way(&self, id: EndId) -> (IpAddr, IpAddr) {
        (self.connections[id].addr().ip(), self.connections[id.peer()].addr().ip())
    }

    /// How many more bytes may go on the wire.
    fn window(&self, id: EndId) -> usize {
        let end = &self.connections[id];
        (end.known_read + self.connections[id.peer()].socket.recv_buffer.get()).saturating_sub(end.sent)
    }

    /// Sends what the window allows.
    fn flush(&mut self, links: &Links, id: EndId, delay: Duration) {
        let window = self.window(id);
        let end = &mut self.connections[id];
        let bytes = take_front(&mut end.unsent, window);
        let sends_fin = end.finish == Finish::BehindUnsent && end.unsent.is_empty() && end.state != TcpState::Gone;
        if !bytes.is_empty() {
            end.sent += bytes.len();
            end.socket.wake();
            self.transmit(links, id, Segment::Bytes(bytes), delay);
        }
        if sends_fin {
            self.connections[id].finish = Finish::Sent;
            self.transmit(links, id, Segment::Fin, delay);
        }
    }

    fn tell_progress(&mut self, links: &Links, id: EndId) {
        let end = &mut self.connections[id];
        let step = PROGRESS_STEP.min(end.socket.recv_buffer.get() / 2);
        if end.read - end.told_read >= step && end.state == TcpState::Established {
            end.told_read = end.read;
            let progress = Segment::Progress(end.read);
            self.transmit(links, id, progress, Duration::ZERO);
        }
    }

    /// Puts `segment` on the wire. The latency of the call that will take it is part of its way.
    fn transmit(&mut self, links: &Links, id: EndId, segment: Segment, mut delay: Duration) {
        let peer = &self.connections[id.peer()];
        let latency_of = |kind| peer.socket.machine.injector.borrow().latency(kind, &[]);
        match segment {
            Segment::Bytes(_) | Segment::Fin => delay += latency_of(OpKind::Recv),
            Segment::Answer if peer.state == TcpState::HalfOpen => delay += latency_of(OpKind::Accept),
            _ => {}
        }
        let (from, to) = self.way(id);
        let wire = &mut self.connections[id].wire;
        let due = links.arrival(from, to, delay).max(wire.back().map_or(Duration::ZERO, |&(due, _)| due));
        wire.push_back((due, segment));
        self.agenda.add(due, TcpEvent::Wire(id));
    }

    pub(super) fn on_due(&mut self, links: &Links, ports: &Ports, event: TcpEvent) {
        let (TcpEvent::Wire(id) | TcpEvent::Probe(id)) = event;
        if !self.connections.0.contains(id.0) {
            return;
        }
        let (now, (from, to)) = (links.timeline.now(), self.way(id));
        match event {
            TcpEvent::Probe(_) => self.probe(links, id),
            TcpEvent::Wire(_) if !links.is_open(from, to) => {}
            TcpEvent::Wire(_) => {
                while self.connections[id].wire.front().is_some_and(|&(due, _)| due <= now)
                    && let Some((_, segment)) = self.connections[id].wire.pop_front()
                {
                    self.receive(links, ports, id.peer(), segment);
                }
            }
        }
        self.forget_if_unowned(id);
    }

    fn receive(&mut self, links: &Links, ports: &Ports, id: EndId, segment: Segment) {
        let end = &mut self.connections[id];
        end.last_heard = links.timeline.now();
        match (end.state, segment) {
            (_, Segment::Request(retries)) => self.on_request(links, ports, id, retries),
            (TcpState::Gone, Segment::Reset) => {}
            (TcpState::Gone, _) => self.transmit(links, id, Segment::Reset, Duration::ZERO),
            (TcpState::Connecting, Segment::Reset) => self.fail(id, libc::ECONNREFUSED),
            (_, Segment::Reset) if end.has_received_fin => self.fail(id, libc::EPIPE),
            (_, Segment::Reset) => self.fail(id, libc::ECONNRESET),
            (_, Segment::Answer) => self.establish(links, id),
            (_, Segment::Bytes(_)) if !end.has_owner => self.abort(links, id, libc::ECONNRESET),
            (_, Segment::Bytes(bytes)) if end.received.is_empty() => {
                end.received = bytes.into();
                end.socket.wake();
            }
            (_, Segment::Bytes(bytes)) => {
                end.received.extend(&bytes);
                end.socket.wake();
            }
            (_, Segment::Fin) => {
                end.has_received_fin = true;
                end.socket.wake();
            }
            (_, Segment::Progress(read)) => {
                end.known_read = read;
                self.flush(links, id, Duration::ZERO);
            }
        }
    }

    fn on_request(&mut self, links: &Links, ports: &Ports, id: EndId, retries: u32) {
        let (from, to) = (self.connections[id.peer()].addr(), self.connections[id].addr());
        let Some(listener) = ports.find(links, true, from, to) else {
            return self.transmit(links, id, Segment::Reset, Duration::ZERO);
        };
        let Role::Listener(backlog) = &mut *listener.role.borrow_mut() else { unreachable!("it was found listening") };
        // As in Linux, there is room for one more than was asked for.
        if backlog.half_open.len() + backlog.ready.len() > backlog.limit {
            return match retries {
                REQUEST_RETRIES => self.fail(id.peer(), libc::ETIMEDOUT),
                _ => self.transmit(links, id.peer(), Segment::Request(retries + 1), Duration::from_secs(1 << retries)),
            };
        }
        backlog.half_open.push(id);
        let end = &mut self.connections[id];
        (end.state, end.has_owner, end.listener) = (TcpState::HalfOpen, true, Some(listener.clone()));
        end.socket.error.set(None);
        end.socket.is_v6.set(listener.is_v6.get());
        for (level, name, value) in &*listener.options.borrow() {
            end.socket.set_option(*level, *name, value);
        }
        self.transmit(links, id, Segment::Answer, Duration::ZERO);
    }

    fn establish(&mut self, links: &Links, id: EndId) {
        self.connections[id].state = TcpState::Established;
        if !self.leave_half_open(id, true) {
            self.connections[id].socket.wake();
            self.transmit(links, id, Segment::Answer, Duration::ZERO);
        }
        self.start_probing(links, id);
    }

    /// Returns false unless this is a server's end in its handshake.
    fn leave_half_open(&mut self, id: EndId, is_ready: bool) -> bool {
        let Some(listener) = self.connections[id].listener.take() else { return false };
        if let Role::Listener(backlog) = &mut *listener.role.borrow_mut() {
            backlog.half_open.retain(|&other| other != id);
            backlog.ready.extend(is_ready.then_some(id));
            listener.wake();
        }
        true
    }

    /// Ends the connection at this end only.
    fn fail(&mut self, id: EndId, errno: i32) {
        if self.leave_half_open(id, false) {
            self.connections[id].has_owner = false;
        }
        let end = &mut self.connections[id];
        if std::mem::replace(&mut end.state, TcpState::Gone) != TcpState::Gone {
            end.unsent.clear();
            end.socket.error.set(Some(errno));
            end.socket.wake();
        }
    }

    fn forget_if_unowned(&mut self, id: EndId) {
        if self.connections.0.get(id.0).is_some_and(|ends| ends.iter().all(|end| !end.has_owner)) {
            self.connections.0.remove(id.0);
        }
    }
}

// Keepalive. Probes that would be answered are left out, since their timers would hide every deadlock.
impl Tcp {
    fn is_open_both_ways(&self, links: &Links, id: EndId) -> bool {
        let (from, to) = self.way(id);
        links.is_open(from, to) && links.is_open(to, from)
    }

    fn would_be_answered(&self, links: &Links, id: EndId) -> bool {
        self.is_open_both_ways(links, id) && self.connections[id.peer()].state != TcpState::Gone
    }

    fn start_probing(&mut self, links: &Links, id: EndId) {
        let end = &self.connections[id];
        if let Some(idle) = end.keepalive().filter(|_| end.probing.is_none() && !self.would_be_answered(links, id)) {
            self.probe_at(id, links.timeline.now().max(end.last_heard + idle), 0);
        }
    }

    fn probe_at(&mut self, id: EndId, time: Duration, sent_before: u32) {
        self.connections[id].probing = Some((time, sent_before));
        self.agenda.add(time, TcpEvent::Probe(id));
    }

    fn probe(&mut self, links: &Links, id: EndId) {
        let (now, end) = (links.timeline.now(), &mut self.connections[id]);
        let Some((_, sent_before)) = end.probing.take_if(|(time, _)| *time <= now) else { return };
        let Some(first_due) = end.keepalive().map(|idle| end.last_heard + idle) else { return };
        if now < first_due || self.would_be_answered(links, id) {
            self.start_probing(links, id);
        } else if self.is_open_both_ways(links, id) {
            self.fail(id, libc::ECONNRESET);
        } else if sent_before == PROBES {
            self.abort(links, id, libc::ETIMEDOUT);
        } else {
            self.probe_at(id, now + PROBE_INTERVAL, sent_before + 1);
        }
    }
}

fn take_front(bytes: &mut VecDeque<u8>, most: usize) -> Vec<u8> {
    if bytes.len() <= most {
        return std::mem::take(bytes).into();
    }
    let (first, second) = bytes.as_slices();
    let front = [&first[..most.min(first.len())], &second[..most.saturating_sub(first.len())]].concat();
    bytes.drain(..most);
    front
}
