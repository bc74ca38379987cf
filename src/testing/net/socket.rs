//! What TCP and UDP share: a socket with its addresses and options, and the ports that sockets are bound to.
//!
//! Addresses are kept in their plain form. An IPv6 socket shows an IPv4 one as mapped only on the way out.

use super::links::Links;
use crate::testing::machine::{Machine, TEST_IP};
use libc::{IPPROTO_IPV6, SOL_SOCKET, c_int};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::RawFd;
use std::rc::Rc;

/// Those of Linux.
const EPHEMERAL_PORTS: Range<u64> = 32_768..61_000;
/// What the seed draws a buffer's size from. It is about what Linux grows them to.
const DEFAULT_SEND_BUFFER: Range<u64> = 512 << 10..1 << 20;
const DEFAULT_RECV_BUFFER: Range<u64> = 1 << 20..2 << 20;
const SMALLEST_BUFFER: usize = 4608;
const LARGEST_BUFFER: usize = 8 << 20;

/// The descriptors of the sockets on which something has happened, for the loop that waits on them.
pub(in crate::testing) type WakeList = Rc<RefCell<Vec<RawFd>>>;

/// One end of a connection: the connection's key, and 0 for the client or 1 for the server.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct EndId(pub(super) usize, pub(super) usize);

pub(super) enum Role {
    /// A TCP socket that neither listens nor connects yet.
    Fresh,
    Listener(Backlog),
    Stream(EndId),
    Datagrams(Inbox),
    /// Its program was killed.
    Dead,
}

pub(super) struct Backlog {
    pub(super) limit: usize,
    /// Those whose handshake has yet to end.
    pub(super) half_open: Vec<EndId>,
    pub(super) ready: VecDeque<EndId>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) packets: VecDeque<Packet>,
    /// What they take of the receive buffer.
    pub(super) charged: usize,
}

/// A datagram.
#[derive(Clone)]
pub(super) struct Packet {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) traffic_class: u8,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Socket {
    pub(super) machine: Rc<Machine>,
    pub(super) is_stream: bool,
    pub(super) is_v6: Cell<bool>,
    pub(super) role: RefCell<Role>,
    /// Its port is zero until it is bound.
    pub(super) local: Cell<SocketAddr>,
    pub(super) peer: Cell<Option<SocketAddr>>,
    /// The next call that can tell of it takes it.
    pub(super) error: Cell<Option<i32>>,
    pub(super) send_buffer: Cell<usize>,
    pub(super) recv_buffer: Cell<usize>,
    /// The level, name and value of each that was set.
    pub(super) options: RefCell<Vec<(c_int, c_int, Vec<u8>)>>,
    pub(super) waiter: Cell<Option<(WakeList, RawFd)>>,
    /// An operation has waited out the latency of the next send.
    pub(super) has_waited_to_send: Cell<bool>,
}

impl Socket {
    pub(super) fn new(links: &Links, machine: Rc<Machine>, is_stream: bool, is_v6: bool) -> Rc<Socket> {
        let draw = |sizes: Range<u64>| (sizes.start + links.random.next() % (sizes.end - sizes.start)) as usize;
        let anywhere: IpAddr = if is_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        Rc::new(Socket {
            machine,
            is_stream,
            is_v6: is_v6.into(),
            role: if is_stream { Role::Fresh } else { Role::Datagrams(Inbox::default()) }.into(),
            local: SocketAddr::new(anywhere, 0).into(),
            peer: None.into(),
            error: None.into(),
            send_buffer: draw(DEFAULT_SEND_BUFFER).into(),
            recv_buffer: draw(DEFAULT_RECV_BUFFER).into(),
            options: RefCell::default(),
            waiter: None.into(),
            has_waited_to_send: false.into(),
        })
    }

    pub(super) fn wake(&self) {
        if let Some((list, fd)) = self.waiter.take() {
            list.borrow_mut().push(fd);
        }
    }

    pub(super) fn take_error(&self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), |errno| Err(os_error(errno)))
    }

    pub(super) fn set_option(&self, level: c_int, name: c_int, value: &[u8]) {
        let mut options = self.options.borrow_mut();
        options.retain(|option| (option.0, option.1) != (level, name));
        options.push((level, name, value.to_vec()));
        let buffer = match (level, name) {
            (SOL_SOCKET, libc::SO_SNDBUF) => &self.send_buffer,
            (SOL_SOCKET, libc::SO_RCVBUF) => &self.recv_buffer,
            _ => return,
        };
        let asked = value.first_chunk().map_or(0, |&bytes| u32::from_ne_bytes(bytes));
        buffer.set((2 * asked as usize).clamp(SMALLEST_BUFFER, LARGEST_BUFFER));
    }

    /// The first `int` of an option, if it was set.
    pub(super) fn number(&self, level: c_int, name: c_int) -> Option<c_int> {
        let options = self.options.borrow();
        let (_, _, value) = options.iter().find(|option| (option.0, option.1) == (level, name))?;
        value.first_chunk().map(|&bytes| c_int::from_ne_bytes(bytes))
    }

    pub(super) fn is_on(&self, level: c_int, name: c_int) -> bool {
        self.number(level, name).is_some_and(|value| value != 0)
    }

    pub(super) fn is_listening(&self) -> bool {
        matches!(*self.role.borrow(), Role::Listener(_))
    }

    /// `addr` in the socket's own family.
    pub(super) fn shown(&self, addr: SocketAddr) -> SocketAddr {
        match addr.ip() {
            IpAddr::V4(ip) if self.is_v6.get() => (ip.to_ipv6_mapped(), addr.port()).into(),
            _ => addr,
        }
    }

    fn speaks(&self, ip: IpAddr) -> bool {
        ip.is_ipv6() == self.is_v6.get() || (self.is_v6.get() && !self.is_on(IPPROTO_IPV6, libc::IPV6_V6ONLY))
    }

    /// Whether it takes what its host gets for `ip`.
    fn covers(&self, ip: IpAddr) -> bool {
        match self.local.get().ip() {
            own @ IpAddr::V4(_) if own.is_unspecified() => ip.is_ipv4(),
            own => own == ip || (own.is_unspecified() && self.speaks(ip)),
        }
    }

    /// The address that a packet for `to` comes from, and the one that it goes to.
    pub(super) fn route(&self, to: SocketAddr) -> io::Result<(IpAddr, SocketAddr)> {
        let (own, ip) = (self.local.get().ip(), to.ip().to_canonical());
        if to.is_ipv6() && !self.is_v6.get() {
            return Err(os_error(libc::EAFNOSUPPORT));
        }
        if ip.is_multicast() || ip == Ipv4Addr::BROADCAST {
            return Err(not_simulated("multicast and broadcast are"));
        }
        let source = match self.machine.ip {
            _ if !own.is_unspecified() => own,
            TEST_IP if ip.is_ipv6() => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        if source.is_ipv6() != ip.is_ipv6() || !self.speaks(ip) {
            return Err(os_error(libc::ENETUNREACH));
        }
        Ok((source, SocketAddr::new(if ip.is_unspecified() { source } else { ip }, to.port())))
    }

    fn port_key(&self, port: u16) -> PortKey {
        (self.machine.ip, self.is_stream, port)
    }
}

/// The host, whether it is TCP's, and the number.
type PortKey = (IpAddr, bool, u16);

/// The sockets that are bound to each port, oldest first. A port is free as soon as they have closed.
#[derive(Default)]
pub(super) struct Ports(BTreeMap<PortKey, Vec<Rc<Socket>>>);

impl Ports {
    pub(super) fn bind(&mut self, links: &Links, socket: &Rc<Socket>, addr: SocketAddr) -> io::Result<()> {
        let (before, ip, host) = (socket.local.get(), addr.ip().to_canonical(), socket.machine.ip);
        if before.port() != 0 || addr.is_ipv6() != socket.is_v6.get() {
            return Err(os_error(if addr.is_ipv6() && !socket.is_v6.get() {
                libc::EAFNOSUPPORT
            } else {
                libc::EINVAL
            }));
        }
        if !ip.is_unspecified() && links.host_of(ip) != host {
            let why = format!("the simulated host {host} does not have the address {ip}");
            return Err(io::Error::new(io::ErrorKind::AddrNotAvailable, why));
        }
        let port = if addr.port() == 0 { self.draw_port(links, socket)? } else { addr.port() };
        socket.local.set(SocketAddr::new(ip, port));
        self.check_free(socket).inspect_err(|_| socket.local.set(before))?;
        self.0.entry(socket.port_key(port)).or_default().push(socket.clone());
        Ok(())
    }

    /// Gives a socket that has no port one from the seed.
    pub(super) fn bind_if_unbound(&mut self, links: &Links, socket: &Rc<Socket>) -> io::Result<()> {
        let local = socket.local.get();
        if local.port() == 0 { self.bind(links, socket, local) } else { Ok(()) }
    }

    fn draw_port(&self, links: &Links, socket: &Socket) -> io::Result<u16> {
        let count = EPHEMERAL_PORTS.end - EPHEMERAL_PORTS.start;
        let first = links.random.next() % count;
        let mut ports = (first..first + count).map(|index| (EPHEMERAL_PORTS.start + index % count) as u16);
        ports.find(|&port| !self.0.contains_key(&socket.port_key(port))).ok_or_else(|| os_error(libc::EADDRINUSE))
    }

    /// Fails if another socket has the address of `socket`, and the two may not share it.
    pub(super) fn check_free(&self, socket: &Rc<Socket>) -> io::Result<()> {
        let is_in_the_way = |other: &Rc<Socket>| {
            let both_have = |name| socket.is_on(SOL_SOCKET, name) && other.is_on(SOL_SOCKET, name);
            let may_share = both_have(libc::SO_REUSEPORT) || (both_have(libc::SO_REUSEADDR) && !other.is_listening());
            let overlaps = socket.covers(other.local.get().ip()) || other.covers(socket.local.get().ip());
            !Rc::ptr_eq(socket, other) && overlaps && !may_share
        };
        let mut others = self.0.get(&socket.port_key(socket.local.get().port())).into_iter().flatten();
        if others.any(is_in_the_way) { Err(os_error(libc::EADDRINUSE)) } else { Ok(()) }
    }

    pub(super) fn release(&mut self, socket: &Rc<Socket>) {
        let key = socket.port_key(socket.local.get().port());
        let Some(bound) = self.0.get_mut(&key) else { return };
        bound.retain(|other| !Rc::ptr_eq(socket, other));
        if bound.is_empty() {
            self.0.remove(&key);
        }
    }

    /// The listener or UDP socket that gets what `from` sends to `to`. Of those that share a port, the sender's decides.
    pub(super) fn find(&self, links: &Links, is_stream: bool, from: SocketAddr, to: SocketAddr) -> Option<Rc<Socket>> {
        let bound = self.0.get(&(links.host_of(to.ip()), is_stream, to.port()))?;
        let takers = bound.iter().filter(|socket| {
            let takes =
                if is_stream { socket.is_listening() } else { socket.peer.get().is_none_or(|peer| peer == from) };
            takes && socket.covers(to.ip())
        });
        let closeness = |socket: &Socket| (socket.peer.get().is_some(), socket.local.get().ip() == to.ip());
        let closest = takers.clone().map(|socket| closeness(socket)).max()?;
        let mut equals = takers.filter(|socket| closeness(socket) == closest);
        equals.nth(usize::from(from.port()) % equals.clone().count()).cloned()
    }
}

pub(super) fn os_error(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

/// `what` is the subject of "not simulated".
pub(super) fn not_simulated(what: &str) -> io::Error {
    let why = format!("{what} not simulated: `Simulation::real_network` gives the kernel's network");
    io::Error::new(io::ErrorKind::Unsupported, why)
}
