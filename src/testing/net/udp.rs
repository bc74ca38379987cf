//! UDP. Each datagram travels alone, so a range of latencies reorders them.

use super::links::Links;
use super::socket::{Packet, Ports, Role, Socket, os_error};
use crate::ring::OpKind;
use crate::sys::message::{self, Control};
use crate::sys::network::Arrival;
use crate::testing::machine::Power;
use crate::testing::timeline::Agenda;
use libc::{IPPROTO_IP, IPPROTO_IPV6, c_int, c_short};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const LARGEST_OVER_V4: usize = 65_507;
const LARGEST_OVER_V6: usize = 65_527;
const MOST_SEGMENTS: usize = 64;
/// What a datagram takes of a receive buffer besides its bytes.
const OVERHEAD: usize = 64;
/// The index of every host's one interface.
const INTERFACE: u32 = 1;

pub(super) enum InFlight {
    Datagram(Packet),
    /// The news that nothing is bound at `from`, for the sender at `to`.
    Refusal {
        from: SocketAddr,
        to: SocketAddr,
    },
}

#[derive(Default)]
pub(super) struct Udp {
    pub(super) agenda: Agenda<InFlight>,
    /// What has reached hosts that are booting.
    early: Vec<Packet>,
}

impl Udp {
    /// `bytes` leave after `delay`.
    pub(super) fn send(
        &mut self,
        links: &Links,
        socket: &Socket,
        (bytes, control): (&[u8], &[u8]),
        to: Option<SocketAddr>,
        delay: Duration,
    ) -> io::Result<usize> {
        let (mut source, to) = socket.route(to.or(socket.peer.get()).ok_or_else(|| os_error(libc::EDESTADDRREQ))?)?;
        let (mut segment_size, mut traffic_class) = (bytes.len(), 0);
        for (level, kind, data) in message::parse(control) {
            match (level, kind, data) {
                (libc::SOL_UDP, libc::UDP_SEGMENT, &[a, b]) if [a, b] != [0; 2] => {
                    segment_size = u16::from_ne_bytes([a, b]).into();
                }
                (IPPROTO_IP, libc::IP_TOS, &[a, b, c, d]) | (IPPROTO_IPV6, libc::IPV6_TCLASS, &[a, b, c, d]) => {
                    traffic_class = c_int::from_ne_bytes([a, b, c, d]) as u8;
                }
                _ => source = chosen_source(level, kind, data).unwrap_or(source),
            }
        }
        if bytes.len() > if to.is_ipv4() { LARGEST_OVER_V4 } else { LARGEST_OVER_V6 } {
            return Err(os_error(libc::EMSGSIZE));
        }
        if to.port() == 0 || bytes.len() > MOST_SEGMENTS * segment_size || links.host_of(source) != socket.machine.ip {
            return Err(os_error(libc::EINVAL));
        }
        socket.take_error()?;
        let from = SocketAddr::new(source, socket.local.get().port());
        for bytes in bytes.chunks(segment_size.max(1)).chain(bytes.is_empty().then_some(bytes)) {
            self.launch(links, Packet { from, to, traffic_class, bytes: bytes.to_vec() }, delay);
        }
        Ok(bytes.len())
    }

    fn launch(&mut self, links: &Links, packet: Packet, delay: Duration) {
        let (from, to) = (packet.from.ip(), packet.to.ip());
        let Some(receiver) = links.owner(to) else { return note_loss(links, &packet, "no host has that address") };
        let copies = links.copies(from, to);
        if copies == 0 {
            note_loss(links, &packet, "lost on the link");
        }
        for packet in std::iter::repeat_n(packet, copies) {
            let delay = delay + receiver.injector.borrow().latency(OpKind::Recv, &[]);
            self.agenda.add(links.arrival(from, to, delay), InFlight::Datagram(packet));
        }
    }

    pub(super) fn on_due(&mut self, links: &Links, ports: &Ports, due: InFlight) {
        match due {
            InFlight::Datagram(packet) => self.deliver(links, ports, packet),
            InFlight::Refusal { from, to } => {
                let sender = ports.find(links, false, from, to).filter(|_| links.is_open(from.ip(), to.ip()));
                // Only a connected socket hears of it.
                if let Some(sender) = sender.filter(|sender| sender.peer.get().is_some()) {
                    sender.error.set(Some(libc::ECONNREFUSED));
                    sender.wake();
                }
            }
        }
    }

    fn deliver(&mut self, links: &Links, ports: &Ports, packet: Packet) {
        let (from, to) = (packet.from, packet.to);
        match links.power(from.ip(), to.ip()) {
            _ if links.is_cut(from.ip(), to.ip()) => return note_loss(links, &packet, "lost on the link"),
            Power::Off => return note_loss(links, &packet, "the host has no power"),
            Power::Booting => return self.early.push(packet),
            Power::On => {}
        }
        let Some(socket) = ports.find(links, false, from, to) else {
            note_loss(links, &packet, "nothing is bound there");
            self.agenda
                .add(links.arrival(to.ip(), from.ip(), Duration::ZERO), InFlight::Refusal { from: to, to: from });
            return;
        };
        match &mut *socket.role.borrow_mut() {
            Role::Datagrams(inbox) if inbox.charged < socket.recv_buffer.get() => {
                inbox.charged += OVERHEAD + packet.bytes.len();
                inbox.packets.push_back(packet);
                socket.wake();
            }
            _ => note_loss(links, &packet, "the receive buffer is full"),
        }
    }

    /// A host is no longer booting.
    pub(super) fn retry_early(&mut self, links: &Links, ports: &Ports) {
        std::mem::take(&mut self.early).into_iter().for_each(|packet| self.deliver(links, ports, packet));
    }
}

fn note_loss(links: &Links, Packet { from, to, bytes, .. }: &Packet, why: &str) {
    links
        .timeline
        .note(links.host_of(from.ip()), format_args!("datagram {from} > {to} of {} bytes: {why}", bytes.len()));
}

/// The address to send from, if that is what this control message gives.
fn chosen_source(level: c_int, kind: c_int, data: &[u8]) -> Option<IpAddr> {
    let source = match (level, kind) {
        (IPPROTO_IP, libc::IP_PKTINFO) => IpAddr::from(*data.as_chunks::<4>().0.get(1)?),
        (IPPROTO_IPV6, libc::IPV6_PKTINFO) => IpAddr::from(*data.first_chunk::<16>()?),
        _ => return None,
    };
    Some(source).filter(|source| !source.is_unspecified())
}

pub(super) fn recv(socket: &Socket, most: usize, is_peek: bool) -> io::Result<Arrival> {
    socket.take_error()?;
    let Role::Datagrams(inbox) = &mut *socket.role.borrow_mut() else { return Err(os_error(libc::ENOTCONN)) };
    let next = if is_peek { inbox.packets.front().cloned() } else { inbox.packets.pop_front() };
    let mut packet = next.ok_or_else(|| os_error(libc::EAGAIN))?;
    if !is_peek {
        inbox.charged -= OVERHEAD + packet.bytes.len();
    }
    let (is_truncated, control) = (packet.bytes.len() > most, control_for(socket, &packet).0);
    packet.bytes.truncate(most);
    Ok(Arrival { bytes: packet.bytes, source: Some(socket.shown(packet.from)), is_truncated, control })
}

/// The control messages that the socket's options ask for.
fn control_for(socket: &Socket, packet: &Packet) -> Control {
    let (mut control, interface) = (Control::default(), INTERFACE.to_ne_bytes());
    match socket.shown(packet.to).ip() {
        IpAddr::V4(ip) if socket.is_on(IPPROTO_IP, libc::IP_PKTINFO) => {
            control.push(IPPROTO_IP, libc::IP_PKTINFO, [interface, ip.octets(), ip.octets()].as_flattened());
        }
        IpAddr::V6(ip) if socket.is_on(IPPROTO_IPV6, libc::IPV6_RECVPKTINFO) => {
            control.push(IPPROTO_IPV6, libc::IPV6_PKTINFO, &[&ip.octets()[..], &interface].concat());
        }
        _ => {}
    }
    if packet.to.is_ipv4() && socket.is_on(IPPROTO_IP, libc::IP_RECVTOS) {
        control.push(IPPROTO_IP, libc::IP_TOS, &[packet.traffic_class]);
    } else if packet.to.is_ipv6() && socket.is_on(IPPROTO_IPV6, libc::IPV6_RECVTCLASS) {
        control.push(IPPROTO_IPV6, libc::IPV6_TCLASS, &c_int::from(packet.traffic_class).to_ne_bytes());
    }
    control
}

/// A datagram leaves at once, so there is always room.
pub(super) fn events(has_datagram: bool) -> c_short {
    libc::POLLOUT | if has_datagram { libc::POLLIN } else { 0 }
}
