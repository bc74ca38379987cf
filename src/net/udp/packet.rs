//! What QUIC and its like need around a datagram: segmentation offload, the local address, and congestion marks.

use super::UdpSocket;
use crate::net::options::{example, is_v6, plain_options};
use crate::sys::message::{self, Control};
use crate::sys::socket::{self, RawAddr, option, set_option};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_UDP, c_int};
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const ECN_BITS: u8 = 0b11;

/// How [`UdpSocket::send_msg`] sends. By default it sends one plain datagram to the connected peer.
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
    ///
    /// ```
    /// # ringloop::run(async {
    /// use ringloop::net::SendMeta;
    ///
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.send_msg(b"ping", SendMeta::to(socket.local_addr()?)).await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn to(destination: SocketAddr) -> SendMeta {
        SendMeta { destination: Some(destination), ..SendMeta::default() }
    }

    /// Sends from this one of the host's addresses, such as a request's [`destination`](RecvMeta::destination). For
    /// a broadcast or multicast address, from which nothing can be sent, the kernel chooses one. A link-local address
    /// that several interfaces have needs an [`interface`](Self::interface) too.
    ///
    /// ```
    /// use ringloop::net::{RecvMeta, SendMeta};
    ///
    /// fn reply_to(request: RecvMeta) -> Option<SendMeta> {
    ///     Some(SendMeta::to(request.source()).source(request.destination()?))
    /// }
    /// ```
    pub fn source(self, source: IpAddr) -> SendMeta {
        SendMeta { source: Some(source), ..self }
    }

    /// Sends on the interface with this index, such as a request's [`interface`](RecvMeta::interface). A link-local
    /// address means nothing without one: several interfaces can have the same.
    ///
    /// ```
    /// use ringloop::net::{RecvMeta, SendMeta};
    ///
    /// fn back_the_way_it_came(request: RecvMeta) -> Option<SendMeta> {
    ///     Some(SendMeta::to(request.source()).interface(request.interface()?))
    /// }
    /// ```
    pub fn interface(self, index: u32) -> SendMeta {
        SendMeta { interface: Some(index), ..self }
    }

    /// Has the kernel cut the bytes into at most 64 datagrams of this size, of which the last may be shorter.
    ///
    /// ```
    /// # ringloop::run(async {
    /// use ringloop::net::SendMeta;
    ///
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.send_msg(&[0; 2500], SendMeta::to(socket.local_addr()?).segment_size(1000)).await?;
    /// for len in [1000, 1000, 500] {
    ///     assert_eq!(socket.recv(&mut [0; 1500]).await?, len);
    /// }
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn segment_size(self, bytes: u16) -> SendMeta {
        SendMeta { segment_size: Some(bytes), ..self }
    }

    /// Sets the congestion notification field to the low two bits of `bits`. The rest of the traffic class (the DSCP)
    /// stays the socket's.
    ///
    /// ```
    /// const ECT_0: u8 = 0b10;
    /// let meta = ringloop::net::SendMeta::default().ecn(ECT_0);
    /// ```
    pub fn ecn(self, bits: u8) -> SendMeta {
        SendMeta { ecn: Some(bits & ECN_BITS), ..self }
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
    let connect = |probe: OwnedFd| socket::connect(probe.as_fd(), &SocketAddr::from((ip, 9)).into());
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

fn send(socket: BorrowedFd<'_>, bytes: &[u8], meta: SendMeta) -> io::Result<usize> {
    let to = meta.destination.map(RawAddr::from);
    message::send(socket, &[IoSlice::new(bytes)], to.as_ref(), &meta.control(socket)).or_else(|error| {
        let may_be_the_source = matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENETUNREACH));
        let Some(source) = meta.source.filter(|_| may_be_the_source) else { return Err(error) };
        if is_broadcast(source) {
            send(socket, bytes, SendMeta { source: None, ..meta })
        } else if meta.interface.is_none()
            && let Some(index) = interface_of(source)
        {
            send(socket, bytes, meta.interface(index))
        } else {
            Err(error)
        }
    })
}

/// What [`UdpSocket::recv_msg`] received.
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
    details: Details,
}

#[derive(Clone, Copy, Debug, Default)]
struct Details {
    destination: Option<IpAddr>,
    interface: Option<u32>,
    segment_size: Option<u32>,
    traffic_class: Option<u8>,
}

impl Details {
    fn note(&mut self, level: c_int, kind: c_int, data: &[u8]) {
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

impl RecvMeta {
    /// How many bytes were put in the buffer.
    ///
    /// ```
    /// fn payload(buf: &[u8], got: ringloop::net::RecvMeta) -> &[u8] {
    ///     &buf[..got.len()]
    /// }
    /// ```
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there were none.
    ///
    /// ```
    /// fn is_keepalive(got: ringloop::net::RecvMeta) -> bool {
    ///     got.is_empty() && !got.is_truncated()
    /// }
    /// ```
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The sender.
    ///
    /// ```
    /// fn is_local(got: ringloop::net::RecvMeta) -> bool {
    ///     got.source().ip().is_loopback()
    /// }
    /// ```
    pub fn source(&self) -> SocketAddr {
        self.source
    }

    /// Whether bytes were discarded because the buffer was too small.
    ///
    /// ```
    /// fn whole_payload(buf: &[u8], got: ringloop::net::RecvMeta) -> Option<&[u8]> {
    ///     (!got.is_truncated()).then(|| &buf[..got.len()])
    /// }
    /// ```
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// With [`set_gro`](UdpSocket::set_gro), if the bytes are several datagrams: the size of each but the last.
    ///
    /// ```
    /// fn datagrams(buf: &[u8], got: ringloop::net::RecvMeta) -> impl Iterator<Item = &[u8]> {
    ///     buf[..got.len()].chunks(got.segment_size().unwrap_or(usize::MAX))
    /// }
    /// ```
    pub fn segment_size(&self) -> Option<usize> {
        self.details.segment_size.map(|size| size as usize)
    }

    /// With [`set_packet_info`](UdpSocket::set_packet_info): the address that the datagram was sent to.
    ///
    /// ```
    /// fn was_multicast(got: ringloop::net::RecvMeta) -> bool {
    ///     got.destination().is_some_and(|addr| addr.is_multicast())
    /// }
    /// ```
    pub fn destination(&self) -> Option<IpAddr> {
        self.details.destination
    }

    /// With [`set_packet_info`](UdpSocket::set_packet_info): the index of the interface that it came in on.
    ///
    /// ```
    /// fn came_in_on(trusted: u32, got: ringloop::net::RecvMeta) -> bool {
    ///     got.interface() == Some(trusted)
    /// }
    /// ```
    pub fn interface(&self) -> Option<u32> {
        self.details.interface
    }

    /// How to answer: to the sender. With [`set_packet_info`](UdpSocket::set_packet_info), also from the address that was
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

    /// With [`set_packet_info`](UdpSocket::set_packet_info): its two congestion notification bits.
    ///
    /// ```
    /// fn met_congestion(got: ringloop::net::RecvMeta) -> bool {
    ///     got.ecn() == Some(0b11)
    /// }
    /// ```
    pub fn ecn(&self) -> Option<u8> {
        self.details.traffic_class.map(|class| class & ECN_BITS)
    }
}

impl UdpSocket {
    /// As [`recv_from`](Self::recv_from), with all that the kernel tells about the datagram.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.set_packet_info(true)?;
    /// socket.send_to(b"ping", socket.local_addr()?).await?;
    /// let got = socket.recv_msg(&mut [0; 1500]).await?;
    /// assert_eq!((got.len(), got.destination()), (4, Some([127, 0, 0, 1].into())));
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv_msg(&self, buf: &mut [u8]) -> io::Result<RecvMeta> {
        let mut details = Details::default();
        let message =
            self.datagrams.recv(|next| next.recv_msg(buf, |level, kind, data| details.note(level, kind, data))).await?;
        Ok(RecvMeta { len: message.len, source: message.source.to_inet()?, truncated: message.truncated, details })
    }

    /// As [`send_to`](Self::send_to), in the way that `meta` describes.
    ///
    /// ```
    /// # ringloop::run(async {
    /// use ringloop::net::SendMeta;
    ///
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// assert_eq!(socket.send_msg(b"ping", SendMeta::to(socket.local_addr()?).ecn(2)).await?, 4);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_msg(&self, bytes: &[u8], meta: SendMeta) -> io::Result<usize> {
        self.datagrams.send(|fd| send(fd, bytes, meta)).await
    }

    plain_options! {
        for UdpSocket;
        /// Lets the kernel join datagrams of one sender into one receive of up to 64 KiB. Use only
        /// [`recv_msg`](Self::recv_msg) then, which tells where to cut them.
        set_gro(true), gro: bool = SOL_UDP, UDP_GRO;
    }

    /// Makes [`recv_msg`](Self::recv_msg) tell each datagram's destination, interface and congestion bits.
    #[doc = example!(UdpSocket, "socket.set_packet_info(true)?;")]
    pub fn set_packet_info(&self, enabled: bool) -> io::Result<()> {
        // An IPv6 socket may carry IPv4 too.
        let set = |level, name| set_option(self.as_fd(), level, name, c_int::from(enabled));
        set(IPPROTO_IP, libc::IP_RECVTOS)?;
        if is_v6(self.as_fd())? {
            set(IPPROTO_IPV6, libc::IPV6_RECVPKTINFO).and(set(IPPROTO_IPV6, libc::IPV6_RECVTCLASS))
        } else {
            set(IPPROTO_IP, libc::IP_PKTINFO)
        }
    }

    /// Makes a datagram that is too large for the interface an error, and forbids fragmenting any on the way, for
    /// protocols that find the path's limit themselves.
    #[doc = example!(UdpSocket, "socket.set_dont_fragment(true)?;")]
    pub fn set_dont_fragment(&self, enabled: bool) -> io::Result<()> {
        // The two families number the modes alike.
        let mode = if enabled { libc::IP_PMTUDISC_PROBE } else { libc::IP_PMTUDISC_WANT };
        if is_v6(self.as_fd())? {
            set_option(self.as_fd(), IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, mode)?;
            set_option(self.as_fd(), IPPROTO_IPV6, libc::IPV6_DONTFRAG, c_int::from(enabled))?;
        }
        set_option(self.as_fd(), IPPROTO_IP, libc::IP_MTU_DISCOVER, mode)
    }
}
