//! What QUIC and its like need around a datagram: segmentation offload, the local address, and congestion marks.

use crate::sys::message::{self, Control, Message};
use crate::sys::network::SocketFd;
use crate::sys::socket::{self, RawAddr, option};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_UDP, c_int};
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

const ECN_BITS: u8 = 0b11;

/// How [`UdpSocket::send_msg`](super::UdpSocket::send_msg) sends. By default it sends one plain datagram to the connected peer.
///
/// ```
/// # ringloop::run(async {
/// use ringloop::net::SendMeta;
///
/// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
/// socket.send_msg(&[0; 3600], SendMeta::to(socket.local_addr()?).segment_size(1200).ecn(2)).await?;
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "this only describes a send"]
pub struct SendMeta {
    destination: Option<SocketAddr>,
    source: Option<IpAddr>,
    interface: Option<u32>,
    segment_size: Option<u16>,
    ecn: Option<u8>,
}

impl SendMeta {
    /// For a datagram to `destination`.
    pub fn to(destination: SocketAddr) -> SendMeta {
        SendMeta { destination: Some(destination), ..SendMeta::default() }
    }

    /// Sends from this one of the host's addresses, such as a request's [`destination`](RecvMeta::destination). For
    /// a broadcast or multicast address, from which nothing can be sent, the kernel chooses one. A link-local address
    /// that several interfaces have needs an [`interface`](Self::interface) too.
    pub fn source(self, source: IpAddr) -> SendMeta {
        SendMeta { source: Some(source), ..self }
    }

    /// Sends on the interface with this index, such as a request's [`interface`](RecvMeta::interface). A link-local
    /// address means nothing without one: several interfaces can have the same.
    pub fn interface(self, index: u32) -> SendMeta {
        SendMeta { interface: Some(index), ..self }
    }

    /// Has the kernel cut the bytes into at most 64 datagrams of this size, of which the last may be shorter.
    pub fn segment_size(self, bytes: u16) -> SendMeta {
        SendMeta { segment_size: Some(bytes), ..self }
    }

    /// Sets the congestion notification field to the low two bits of `bits`. The rest of the traffic class (the DSCP)
    /// stays the socket's.
    pub fn ecn(self, bits: u8) -> SendMeta {
        SendMeta { ecn: Some(bits & ECN_BITS), ..self }
    }

    /// A direct call. A source that the kernel refuses gets a second try, in a form that it takes.
    pub(super) fn send(self, socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
        let to = self.destination.map(RawAddr::from);
        message::send(socket, &[IoSlice::new(bytes)], to.as_ref(), &self.control(socket)).or_else(|error| {
            let may_be_the_source = matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENETUNREACH));
            let Some(source) = self.source.filter(|_| may_be_the_source) else { return Err(error) };
            if is_broadcast(source) {
                SendMeta { source: None, ..self }.send(socket, bytes)
            } else if self.interface.is_none()
                && let Some(index) = interface_of(source)
            {
                self.interface(index).send(socket, bytes)
            } else {
                Err(error)
            }
        })
    }

    fn control(&self, socket: BorrowedFd<'_>) -> Control {
        let mut control = Control::default();
        if let Some(size) = self.segment_size {
            control.push(SOL_UDP, libc::UDP_SEGMENT, &size.to_ne_bytes());
        }
        if let Some(bits) = self.ecn {
            // The connected peer may be of either family. Each skips the other's messages.
            let is_v4 = self.destination.map(|to| to.ip().to_canonical().is_ipv4());
            for (for_v4, level, name) in [(true, IPPROTO_IP, libc::IP_TOS), (false, IPPROTO_IPV6, libc::IPV6_TCLASS)] {
                // The message replaces the whole byte.
                if is_v4.is_none_or(|is_v4| is_v4 == for_v4)
                    && let Ok(class) = option(socket, level, name)
                {
                    control.push(level, name, &c_int::from(class as u8 & !ECN_BITS | bits).to_ne_bytes());
                }
            }
        }
        let any_source = || {
            let to = self.destination.or_else(|| socket::peer_addr(socket).and_then(|peer| peer.to_inet()).ok())?;
            Some(if to.ip().to_canonical().is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0u8; 16]) })
        };
        let source = self.source.map(|source| source.to_canonical()).filter(|source| !source.is_multicast());
        let interface = self.interface.unwrap_or(0).to_ne_bytes();
        match source.or_else(|| self.interface.and_then(|_| any_source())) {
            Some(IpAddr::V4(v4)) => {
                control.push(IPPROTO_IP, libc::IP_PKTINFO, [interface, v4.octets(), [0; 4]].as_flattened())
            }
            Some(IpAddr::V6(v6)) => {
                control.push(IPPROTO_IPV6, libc::IPV6_PKTINFO, &[&v6.octets()[..], &interface].concat())
            }
            None => {}
        }
        control
    }
}

/// Only the routing table knows a network's broadcast address. It refuses to connect a plain socket to one.
fn is_broadcast(ip: IpAddr) -> bool {
    let IpAddr::V4(ip) = ip.to_canonical() else { return false };
    let connect = |probe: SocketFd| socket::connect(probe.as_fd(), &SocketAddr::from((ip, 9)).into());
    let refusal = || socket::open(libc::AF_INET, libc::SOCK_DGRAM).and_then(connect).err()?.raw_os_error();
    ip.is_broadcast() || refusal() == Some(libc::EACCES)
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

/// The interface that has this IPv6 link-local address, if only one has.
fn interface_of(ip: IpAddr) -> Option<u32> {
    let IpAddr::V6(ip) = Some(ip).filter(|&ip| is_link_local(ip))? else { return None };
    // Each line starts with an address and its interface, in hexadecimal.
    let table = std::fs::read_to_string("/proc/thread-self/net/if_inet6").ok()?;
    let start = format!("{:032x} ", ip.to_bits());
    let mut indices = table.lines().filter_map(|line| line.strip_prefix(&start)?.split(' ').next());
    u32::from_str_radix(indices.next()?, 16).ok().filter(|_| indices.next().is_none())
}

/// What [`UdpSocket::recv_msg`](super::UdpSocket::recv_msg) received.
///
/// ```
/// # ringloop::run(async {
/// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
/// socket.send_to(b"too long", socket.local_addr()?).await?;
/// let got = socket.recv_msg(&mut [0; 3]).await?;
/// assert!(got.len() == 3 && got.is_truncated());
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RecvMeta {
    len: usize,
    source: SocketAddr,
    truncated: bool,
    fields: ControlFields,
}

impl RecvMeta {
    pub(super) fn new(message: &Message, fields: ControlFields) -> io::Result<RecvMeta> {
        Ok(RecvMeta { len: message.len, source: message.source.to_inet()?, truncated: message.truncated, fields })
    }

    /// How many bytes were put in the buffer.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there were none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The sender.
    pub fn source(&self) -> SocketAddr {
        self.source
    }

    /// Whether bytes were discarded because the buffer was too small.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// With [`set_gro`](super::UdpSocket::set_gro), if the bytes are several datagrams: the size of each but the last.
    ///
    /// ```
    /// fn datagrams(buf: &[u8], got: ringloop::net::RecvMeta) -> impl Iterator<Item = &[u8]> {
    ///     buf[..got.len()].chunks(got.segment_size().unwrap_or(usize::MAX))
    /// }
    /// ```
    pub fn segment_size(&self) -> Option<usize> {
        self.fields.segment_size.map(|size| size as usize)
    }

    /// With [`set_packet_info`](super::UdpSocket::set_packet_info): the address that the datagram was sent to.
    pub fn destination(&self) -> Option<IpAddr> {
        self.fields.destination
    }

    /// With [`set_packet_info`](super::UdpSocket::set_packet_info): the index of the interface that it came in on.
    pub fn interface(&self) -> Option<u32> {
        self.fields.interface
    }

    /// With [`set_packet_info`](super::UdpSocket::set_packet_info): its two congestion notification bits.
    pub fn ecn(&self) -> Option<u8> {
        self.fields.traffic_class.map(|class| class & ECN_BITS)
    }

    /// How to answer: to the sender. With [`set_packet_info`](super::UdpSocket::set_packet_info), also from the address that was
    /// asked, and if either of the two is link-local, on the interface that the request came in on.
    ///
    /// ```
    /// async fn echo(socket: &ringloop::net::UdpSocket, buf: &mut [u8]) -> std::io::Result<usize> {
    ///     let request = socket.recv_msg(buf).await?;
    ///     socket.send_msg(&buf[..request.len()], request.reply()).await
    /// }
    /// ```
    pub fn reply(&self) -> SendMeta {
        // Other answers are left to the routing table, which may know a different way back.
        let is_scoped = is_link_local(self.source.ip()) || self.destination().is_some_and(is_link_local);
        let interface = self.interface().filter(|_| is_scoped);
        SendMeta { source: self.destination(), interface, ..SendMeta::to(self.source) }
    }
}

/// What a datagram's control messages have told.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ControlFields {
    destination: Option<IpAddr>,
    interface: Option<u32>,
    segment_size: Option<u32>,
    traffic_class: Option<u8>,
}

impl ControlFields {
    pub(super) fn note(&mut self, level: c_int, kind: c_int, data: &[u8]) {
        let number = |bytes: Option<&[u8; 4]>| bytes.copied().map(u32::from_ne_bytes);
        match (level, kind) {
            (SOL_UDP, libc::UDP_GRO) => self.segment_size = number(data.first_chunk()),
            (IPPROTO_IP, libc::IP_TOS) => self.traffic_class = data.first().copied(),
            (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                self.traffic_class = number(data.first_chunk()).map(|class| class as u8)
            }
            (IPPROTO_IP, libc::IP_PKTINFO) => {
                (self.interface, self.destination) =
                    (number(data.first_chunk()), data.last_chunk::<4>().map(|&ip| ip.into()));
            }
            (IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                (self.destination, self.interface) =
                    (data.first_chunk::<16>().map(|&ip| ip.into()), number(data.last_chunk()));
            }
            _ => {}
        }
    }
}
