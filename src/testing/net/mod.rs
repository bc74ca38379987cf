//! The simulated network, which takes the place of the kernel's for a run's IP sockets. Nothing here sends a real packet.
//!
//! 1. What is due is delivered before a call returns, so with no latency it behaves as loopback does.
//! 2. No order depends on a descriptor's number.

mod links;
mod socket;
mod tcp;
mod udp;

pub(super) use links::LinkSettings;
pub(super) use socket::WakeList;

use super::machine::{Machine, Power};
use crate::ring::OpKind;
use crate::sys::network::{Arrival, Network, SocketFd, SocketQueues};
use crate::sys::socket::{open_real, set_real_option, shutdown_write};
use crate::sys::util::Random;
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, c_int, c_short};
use links::Links;
use socket::{Backlog, EndId, Ports, Role, Socket, not_simulated, os_error};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::time::Duration;
use tcp::Tcp;
use udp::Udp;

/// The default of `net.core.somaxconn`.
const LARGEST_BACKLOG: u32 = 4096;

/// A socket, with a number that tells its age.
type Numbered = (u64, Rc<Socket>);

pub(super) struct SimulatedNetwork {
    stack: RefCell<Stack>,
    /// By their descriptors.
    sockets: RefCell<Vec<Option<Numbered>>>,
    last_number: Cell<u64>,
    /// The host whose program is running, which gets the sockets that are opened.
    pub(super) running: RefCell<Rc<Machine>>,
}

/// All hosts' sides of the network.
struct Stack {
    links: Links,
    ports: Ports,
    tcp: Tcp,
    udp: Udp,
}

impl Stack {
    /// Returns whether anything was due.
    fn deliver_due(&mut self) -> bool {
        let (Stack { links, ports, tcp, udp }, mut any) = (self, false);
        let now = links.timeline.now();
        while let Some(event) = tcp.agenda.pop_due(now) {
            tcp.on_due(links, ports, event);
            any = true;
        }
        while let Some(event) = udp.agenda.pop_due(now) {
            udp.on_due(links, ports, event);
            any = true;
        }
        any
    }

    fn close(&mut self, socket: &Rc<Socket>) {
        self.ports.release(socket);
        match socket.role.replace(Role::Dead) {
            Role::Stream(id) => self.tcp.close(&self.links, id),
            Role::Listener(Backlog { half_open, ready, .. }) => {
                ready.into_iter().chain(half_open).for_each(|id| self.tcp.turn_away(&self.links, id));
            }
            Role::Fresh | Role::Datagrams(_) | Role::Dead => {}
        }
    }

    /// Gives `socket` its addresses, and starts the handshake if it is TCP's.
    fn connect(&mut self, socket: &Rc<Socket>, to: SocketAddr) -> io::Result<()> {
        let (source, to) = socket.route(to)?;
        let host = self.links.owner(to.ip()).filter(|_| socket.is_stream);
        if socket.is_stream && host.is_none() {
            return Err(os_error(libc::EHOSTUNREACH));
        }
        self.ports.bind_if_unbound(&self.links, socket).map_err(|_| os_error(libc::EADDRNOTAVAIL))?;
        socket.local.update(|local| SocketAddr::new(source, local.port()));
        socket.peer.set(Some(to));
        if let Some(host) = host {
            socket.role.replace(Role::Stream(self.tcp.connect(&self.links, socket, to, host)));
        }
        Ok(())
    }
}

// What the rest of the simulation asks for.
impl SimulatedNetwork {
    pub(super) fn new(test: &Rc<Machine>, random: Random) -> SimulatedNetwork {
        let machines = BTreeMap::from([(test.ip, test.clone())]);
        let links = Links { timeline: test.timeline.clone(), random, machines, settings: BTreeMap::new() };
        SimulatedNetwork {
            stack: Stack { links, ports: Ports::default(), tcp: Tcp::default(), udp: Udp::default() }.into(),
            sockets: RefCell::default(),
            last_number: 0.into(),
            running: test.clone().into(),
        }
    }

    pub(super) fn add_machine(&self, machine: &Rc<Machine>) {
        self.stack.borrow_mut().links.machines.insert(machine.ip, machine.clone());
    }

    /// Returns whether anything was due.
    pub(super) fn deliver_due(&self) -> bool {
        self.stack.borrow_mut().deliver_due()
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        let stack = self.stack.borrow();
        stack.tcp.agenda.next_time().into_iter().chain(stack.udp.agenda.next_time()).min()
    }

    pub(super) fn change_link(&self, from: IpAddr, to: IpAddr, change: impl FnOnce(&mut LinkSettings)) {
        self.act(|stack| {
            let link = stack.links.settings.entry((from, to)).or_default();
            let was_cut = link.is_cut;
            change(link);
            if link.is_cut != was_cut {
                stack.tcp.on_ways_changed(&stack.links);
            }
        });
    }

    pub(super) fn reset_connections(&self, from: IpAddr, to: IpAddr) {
        self.act(|stack| stack.tcp.reset_between(&stack.links, from, to));
    }

    /// Without power, a host forgets its sockets, and tells nobody.
    pub(super) fn set_power(&self, machine: &Machine, power: Power) {
        self.act(|Stack { links, ports, tcp, udp }| {
            machine.power.set(power);
            if power == Power::Off {
                tcp.cut_power(links, machine.ip);
                for socket in self.sockets_of(machine) {
                    ports.release(&socket);
                    socket.role.replace(Role::Dead);
                }
            }
            udp.retry_early(links, ports);
            tcp.on_ways_changed(links);
        });
    }

    /// Does what the kernel does when a program dies.
    pub(super) fn close_sockets_of(&self, machine: &Machine) {
        self.act(|stack| self.sockets_of(machine).iter().for_each(|socket| stack.close(socket)));
    }

    /// Ends the connection of `fd` with `errno`, and resets it for the peer.
    pub(super) fn abort(&self, fd: RawFd, errno: i32) {
        if let Some(id) = end_of(&self.socket(fd)) {
            self.act(|stack| stack.tcp.abort(&stack.links, id, errno));
        }
    }

    /// Has `fd` put on `list` when something next happens on it.
    pub(super) fn wake_on_change(&self, fd: RawFd, list: &WakeList) {
        self.socket(fd).waiter.set(Some((list.clone(), fd)));
    }

    /// An operation has waited out the latency of the next send on `fd`.
    pub(super) fn note_wait_to_send(&self, fd: RawFd) {
        self.socket(fd).has_waited_to_send.set(true);
    }

    fn act<T>(&self, act: impl FnOnce(&mut Stack) -> T) -> T {
        let mut stack = self.stack.borrow_mut();
        let output = act(&mut stack);
        stack.deliver_due();
        output
    }

    fn find(&self, fd: RawFd) -> Option<Rc<Socket>> {
        self.sockets.borrow().get(usize::try_from(fd).ok()?)?.as_ref().map(|(_, socket)| socket.clone())
    }

    fn socket(&self, fd: RawFd) -> Rc<Socket> {
        self.find(fd).expect("callers check that the socket is simulated")
    }

    /// For a call that a real socket may make too, which then comes here only to be refused.
    fn sender(&self, fd: RawFd) -> io::Result<Rc<Socket>> {
        self.find(fd).ok_or_else(|| os_error(libc::ENETUNREACH))
    }

    /// Oldest first.
    fn sockets_of(&self, machine: &Machine) -> Vec<Rc<Socket>> {
        let all = self.sockets.borrow();
        let by_age: BTreeMap<_, _> =
            all.iter().flatten().filter(|(_, socket)| socket.machine.ip == machine.ip).cloned().collect();
        by_age.into_values().collect()
    }

    fn register(&self, fd: BorrowedFd<'_>, socket: Rc<Socket>) {
        let (mut sockets, index) = (self.sockets.borrow_mut(), fd.as_raw_fd() as usize);
        let len = sockets.len().max(index + 1);
        sockets.resize(len, None);
        self.last_number.update(|number| number + 1);
        sockets[index] = Some((self.last_number.get(), socket));
    }
}

impl Network for SimulatedNetwork {
    fn adopt(&self, fd: BorrowedFd<'_>, family: c_int, kind: c_int) {
        let is_stream = kind == libc::SOCK_STREAM;
        if !is_stream {
            // A send on the descriptor itself then fails. The call says ENOTCONN, and works all the same.
            _ = shutdown_write(fd);
        }
        let machine = self.running.borrow().clone();
        self.register(fd, Socket::new(&self.stack.borrow().links, machine, is_stream, family == libc::AF_INET6));
    }

    fn has(&self, fd: RawFd) -> bool {
        usize::try_from(fd).is_ok_and(|index| self.sockets.borrow().get(index).is_some_and(Option::is_some))
    }

    fn close(&self, fd: RawFd) {
        let Some((_, socket)) = self.sockets.borrow_mut().get_mut(fd as usize).and_then(Option::take) else { return };
        if !matches!(*socket.role.borrow(), Role::Dead) {
            socket.machine.note(format_args!("close {}", Ends(&socket, None)));
        }
        self.act(|stack| stack.close(&socket));
    }

    fn bind(&self, fd: RawFd, addr: SocketAddr) -> io::Result<()> {
        let socket = self.socket(fd);
        let result = self.act(|stack| stack.ports.bind(&stack.links, &socket, addr));
        let bound = result.as_ref().map(|()| socket.local.get());
        note(&socket, format_args!("bind {addr}"), bound);
        result
    }

    fn listen(&self, fd: RawFd, backlog: u32) -> io::Result<()> {
        let socket = self.socket(fd);
        self.act(|Stack { links, ports, .. }| ports.bind_if_unbound(links, &socket).and(ports.check_free(&socket)))?;
        let limit = backlog.min(LARGEST_BACKLOG) as usize;
        match &mut *socket.role.borrow_mut() {
            role @ Role::Fresh => {
                *role = Role::Listener(Backlog { limit, half_open: Vec::new(), ready: VecDeque::new() })
            }
            _ => return Err(os_error(libc::EINVAL)),
        }
        Ok(())
    }

    fn accept(&self, fd: RawFd) -> io::Result<(SocketFd, SocketAddr)> {
        let listener = self.socket(fd);
        let Role::Listener(backlog) = &mut *listener.role.borrow_mut() else { return Err(os_error(libc::EINVAL)) };
        let &id = backlog.ready.front().ok_or_else(|| os_error(libc::EAGAIN))?;
        let socket = self.stack.borrow().tcp.socket(id);
        let fd = open_real(if socket.is_v6.get() { libc::AF_INET6 } else { libc::AF_INET }, libc::SOCK_STREAM)?;
        for (level, name, value) in &*socket.options.borrow() {
            set_real_option(fd.as_fd(), *level, *name, value)?;
        }
        backlog.ready.pop_front();
        socket.role.replace(Role::Stream(id));
        socket.machine.note(format_args!("accept {}", Ends(&socket, None)));
        let peer = socket.shown(socket.peer.get().expect("a connection has a peer"));
        self.register(fd.as_fd(), socket);
        Ok((fd, peer))
    }

    fn connect(&self, fd: RawFd, to: SocketAddr) -> io::Result<()> {
        let socket = self.sender(fd)?;
        let started = match *socket.role.borrow() {
            Role::Fresh | Role::Datagrams(_) => None,
            Role::Stream(_) => Some(Ok(())),
            Role::Listener(_) | Role::Dead => Some(Err(os_error(libc::EINVAL))),
        };
        let result =
            started.unwrap_or_else(|| self.act(|stack| stack.connect(&socket, to))).and_then(|()| {
                match end_of(&socket) {
                    Some(id) if self.stack.borrow().tcp.is_connecting(id) => Err(os_error(libc::EAGAIN)),
                    Some(_) => socket.take_error(),
                    None => Ok(()),
                }
            });
        note(&socket, format_args!("connect {}", Ends(&socket, Some(to))), result.as_ref().map(|()| "done"));
        result
    }

    fn send(&self, fd: RawFd, slices: &[IoSlice<'_>], to: Option<SocketAddr>, control: &[u8]) -> io::Result<usize> {
        let socket = self.sender(fd)?;
        // A call that cannot wait has its latency on the way instead.
        let has_waited = socket.has_waited_to_send.take();
        let delay =
            if has_waited { Duration::ZERO } else { socket.machine.injector.borrow().latency(OpKind::Send, &[]) };
        self.act(|Stack { links, tcp, udp, .. }| {
            let result = match *socket.role.borrow() {
                Role::Stream(id) => tcp.send(links, id, slices, delay),
                Role::Datagrams(_) => {
                    let bytes = slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
                    udp.send(links, &socket, (&bytes, control), to, delay)
                }
                _ => Err(os_error(libc::EPIPE)),
            };
            note(&socket, format_args!("send {}", Ends(&socket, to)), result.as_ref());
            result
        })
    }

    fn recv(&self, fd: RawFd, most: usize, is_peek: bool) -> io::Result<Arrival> {
        let socket = self.socket(fd);
        let result = match end_of(&socket) {
            Some(id) => self
                .act(|stack| stack.tcp.recv(&stack.links, id, most))
                .map(|bytes| Arrival { bytes, ..Arrival::default() }),
            None => udp::recv(&socket, most, is_peek),
        };
        let source = result.as_ref().ok().and_then(|arrival| arrival.source);
        note(
            &socket,
            format_args!("recv {}", Ends(&socket, source)),
            result.as_ref().map(|arrival| arrival.bytes.len()),
        );
        result
    }

    fn shutdown_write(&self, fd: RawFd) -> io::Result<()> {
        let socket = self.socket(fd);
        let id = end_of(&socket).ok_or_else(|| os_error(libc::ENOTCONN))?;
        let result = self.act(|stack| stack.tcp.shutdown_write(&stack.links, id));
        note(&socket, format_args!("shutdown {}", Ends(&socket, None)), result.as_ref().map(|()| "done"));
        result
    }

    fn events(&self, fd: RawFd) -> c_short {
        let socket = self.socket(fd);
        let events = match &*socket.role.borrow() {
            Role::Stream(id) => self.stack.borrow().tcp.events(*id),
            Role::Datagrams(inbox) => udp::events(!inbox.packets.is_empty()),
            Role::Listener(backlog) if backlog.ready.is_empty() => 0,
            Role::Listener(_) => libc::POLLIN,
            Role::Fresh | Role::Dead => libc::POLLOUT | libc::POLLHUP,
        };
        events | socket.error.get().map_or(0, |_| libc::POLLERR)
    }

    fn local_addr(&self, fd: RawFd) -> SocketAddr {
        let socket = self.socket(fd);
        socket.shown(socket.local.get())
    }

    fn peer_addr(&self, fd: RawFd) -> io::Result<SocketAddr> {
        let socket = self.socket(fd);
        let is_connected =
            !socket.is_stream || end_of(&socket).is_some_and(|id| self.stack.borrow().tcp.is_established(id));
        let peer = socket.peer.get().filter(|_| is_connected);
        peer.map(|peer| socket.shown(peer)).ok_or_else(|| os_error(libc::ENOTCONN))
    }

    fn queues(&self, fd: RawFd) -> SocketQueues {
        let socket = self.socket(fd);
        match &*socket.role.borrow() {
            Role::Stream(id) => {
                let (untaken, room) = self.stack.borrow().tcp.untaken_and_room(*id);
                SocketQueues { untaken, room, backlog: 0 }
            }
            Role::Listener(backlog) => SocketQueues { backlog: backlog.ready.len(), ..SocketQueues::default() },
            _ => SocketQueues { room: socket.send_buffer.get(), ..SocketQueues::default() },
        }
    }

    fn set_option(&self, fd: BorrowedFd<'_>, level: c_int, name: c_int, value: &[u8]) -> io::Result<()> {
        // The kernel would tell the real network of it.
        if let (IPPROTO_IP, libc::IP_ADD_MEMBERSHIP) | (IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP) = (level, name) {
            return Err(not_simulated("multicast is"));
        }
        set_real_option(fd, level, name, value)?;
        let socket = self.socket(fd.as_raw_fd());
        socket.set_option(level, name, value);
        if let Some(id) = end_of(&socket) {
            self.act(|stack| stack.tcp.on_option_set(&stack.links, id));
        }
        Ok(())
    }

    fn option(&self, fd: RawFd, level: c_int, name: c_int) -> Option<c_int> {
        let socket = self.socket(fd);
        match (level, name) {
            (SOL_SOCKET, libc::SO_ERROR) => Some(socket.error.take().unwrap_or(0)),
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => Some(socket.is_listening().into()),
            (SOL_SOCKET, libc::SO_SNDBUF) => Some(socket.send_buffer.get() as c_int),
            (SOL_SOCKET, libc::SO_RCVBUF) => Some(socket.recv_buffer.get() as c_int),
            _ => None,
        }
    }

    fn look_up(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        if !name.strip_suffix('.').unwrap_or(name).eq_ignore_ascii_case("localhost") {
            return Err(not_simulated(&format!("{name:?} is no IP address, and names other than \"localhost\" are")));
        }
        Ok(vec![SocketAddr::new(self.running.borrow().ip, port)])
    }
}

fn end_of(socket: &Socket) -> Option<EndId> {
    if let Role::Stream(id) = *socket.role.borrow() { Some(id) } else { None }
}

/// Adds a call to the history, unless it has to wait.
fn note(socket: &Socket, call: fmt::Arguments<'_>, result: Result<impl fmt::Display, &io::Error>) {
    match result {
        Ok(output) => socket.machine.note(format_args!("{call}: {output}")),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        Err(error) => socket.machine.note(format_args!("{call}: {error}")),
    }
}

/// Shows a socket's own port, and this peer or else its own.
struct Ends<'a>(&'a Socket, Option<SocketAddr>);

impl fmt::Display for Ends<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} :{}", if self.0.is_stream { "tcp" } else { "udp" }, self.0.local.get().port())?;
        self.1.or(self.0.peer.get()).iter().try_for_each(|peer| write!(f, " with {peer}"))
    }
}
