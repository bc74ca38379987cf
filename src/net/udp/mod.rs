//! UDP over IPv4 and IPv6.

mod packet;
mod queue;

pub use packet::{RecvMeta, SendMeta};

use super::address::{ToSocketAddrs, first_addr, first_working};
use super::datagram::{Datagrams, datagram_methods};
use super::options::{example, ip_options, plain_options, unbound_socket};
use crate::sys::message::send_to;
use crate::sys::socket::{self, RawAddr, set_option};
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::task::{Context, Poll};
use std::{fmt, io};

/// A UDP socket. Any number of tasks may send and receive on it, and its port is free as soon as it is dropped and
/// its queue has left.
///
/// For many datagrams, use [`set_read_ahead`](Self::set_read_ahead) and [`queue_to`](Self::queue_to).
///
/// ```
/// use ringloop::net::UdpSocket;
///
/// # ringloop::run(async {
/// let socket = UdpSocket::bind("127.0.0.1:0").await?;
/// socket.send_to(b"hello", socket.local_addr()?).await?;
/// let mut buf = [0; 1500];
/// let (len, _sender) = socket.recv_from(&mut buf).await?;
/// assert_eq!(&buf[..len], b"hello");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct UdpSocket {
    datagrams: Datagrams,
}

impl UdpSocket {
    /// Binds to the first of `addr`'s addresses that works. Port 0 picks a free port. For options that must be set
    /// first, use [`UnboundUdpSocket`].
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// println!("the kernel chose port {}", socket.local_addr()?.port());
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It waits only to look up a name.
    pub async fn bind(addr: impl ToSocketAddrs) -> io::Result<UdpSocket> {
        let bind = |addr| {
            let fd = OwnedFd::from(UnboundUdpSocket::for_addr(addr)?);
            socket::bind(fd.as_fd(), &addr.into()).map(|()| UdpSocket::from(fd))
        };
        let socket = crate::net::address::first_free(addr, bind).await?;
        socket.datagrams.bind_to_loop().map(|()| socket)
    }

    /// Makes the first of `addr`'s addresses that works the one peer for [`send`](Self::send) and all receiving.
    /// Datagrams that have arrived already are still delivered, whoever sent them and whether or not they were read
    /// ahead.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.connect(socket.local_addr()?).await?;
    /// socket.send(b"to myself").await?;
    /// assert_eq!(socket.recv(&mut [0; 1500]).await?, 9);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It waits only to look up a name.
    pub async fn connect(&self, addr: impl ToSocketAddrs) -> io::Result<()> {
        self.datagrams.send_queued_first().await?;
        first_working(addr, |addr| self.datagrams.connect(addr)).await
    }

    /// Sends `bytes` as one datagram to the first of `addr`'s addresses, and returns their number. Waiting tasks are
    /// served in order.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// assert_eq!(socket.send_to(b"ping", socket.local_addr()?).await?, 4);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_to(&self, bytes: &[u8], addr: impl ToSocketAddrs) -> io::Result<usize> {
        let to = RawAddr::from(first_addr(addr).await?);
        self.datagrams.send(|fd| send_to(fd, bytes, Some(&to))).await
    }

    /// As [`send_to`](Self::send_to), but fails with `WouldBlock` instead of waiting.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// if socket.try_send_to(b"hits:1|c", socket.local_addr()?).is_err() {
    ///     println!("a metric was dropped");
    /// }
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn try_send_to(&self, bytes: &[u8], addr: SocketAddr) -> io::Result<usize> {
        self.datagrams.try_send(|fd| send_to(fd, bytes, Some(&addr.into())))
    }

    /// As [`send_to`](Self::send_to), for one hand-written future at a time.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// let addr = socket.local_addr()?;
    /// std::future::poll_fn(|cx| socket.poll_send_to(cx, b"ping", addr)).await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn poll_send_to(&self, cx: &mut Context<'_>, bytes: &[u8], addr: SocketAddr) -> Poll<io::Result<usize>> {
        self.datagrams.poll_send(cx, |fd| send_to(fd, bytes, Some(&addr.into())))
    }

    /// Lets the socket receive datagrams before they are asked for, many for one system call; off by default. Turn it on
    /// unless something else reads the same socket, such as another process or a call on its descriptor.
    ///
    /// Every method gives the same datagrams and errors in the same order either way. The socket stops reading ahead
    /// once it holds 256 KiB, after which the kernel's buffer fills as usual, and an idle one holds nothing. Turning it
    /// off loses nothing, but [`into_std`](Self::into_std) has to drop what is held.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.set_read_ahead(true)?;
    /// for _ in 0..20 {
    ///     socket.queue_to(b"hits:1|c", socket.local_addr()?)?;
    /// }
    /// for _ in 0..20 {
    ///     assert_eq!(socket.recv(&mut [0; 1500]).await?, 8);
    /// }
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the descriptor that was adopted is not a datagram socket of IPv4 or IPv6.
    pub fn set_read_ahead(&self, enabled: bool) -> io::Result<()> {
        if enabled {
            self.local_addr()?;
            if socket::option(self.as_fd(), libc::SOL_SOCKET, libc::SO_TYPE)? != libc::SOCK_DGRAM {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "only a datagram socket can read ahead"));
            }
        }
        self.datagrams.set_read_ahead(enabled);
        Ok(())
    }

    /// Whether the socket [reads ahead](Self::set_read_ahead).
    ///
    /// ```
    /// let socket = ringloop::net::UdpSocket::from_std(std::net::UdpSocket::bind("127.0.0.1:0")?)?;
    /// assert!(!socket.read_ahead());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn read_ahead(&self) -> bool {
        self.datagrams.reads_ahead()
    }

    plain_options! {
        for UdpSocket;
        /// Allows sending to a broadcast address.
        set_broadcast(true), broadcast: bool = SOL_SOCKET, SO_BROADCAST;
        /// Delivers outgoing IPv4 multicast to this host too.
        set_multicast_loop_v4(false), multicast_loop_v4: bool = IPPROTO_IP, IP_MULTICAST_LOOP;
        /// Delivers outgoing IPv6 multicast to this host too.
        set_multicast_loop_v6(false), multicast_loop_v6: bool = IPPROTO_IPV6, IPV6_MULTICAST_LOOP;
        /// Sets how many hops outgoing IPv4 multicast may make.
        set_multicast_ttl_v4(4), multicast_ttl_v4: u32 = IPPROTO_IP, IP_MULTICAST_TTL;
        /// Sets how many hops outgoing IPv6 multicast may make.
        set_multicast_hops_v6(4), multicast_hops_v6: u32 = IPPROTO_IPV6, IPV6_MULTICAST_HOPS;
        /// Sends IPv6 multicast from the interface with this index; 0 lets the kernel choose.
        set_multicast_if_v6(2), multicast_if_v6: u32 = IPPROTO_IPV6, IPV6_MULTICAST_IF;
    }

    /// Sends IPv4 multicast from the interface with this address.
    #[doc = example!(UdpSocket, "socket.set_multicast_if_v4([192, 168, 1, 20].into())?;")]
    pub fn set_multicast_if_v4(&self, interface: Ipv4Addr) -> io::Result<()> {
        set_option(self.as_fd(), libc::IPPROTO_IP, libc::IP_MULTICAST_IF, interface.octets())
    }

    /// Joins `group` on the interface with that address; `UNSPECIFIED` lets the kernel choose.
    #[doc = example!(UdpSocket, "socket.join_multicast_v4([224, 0, 0, 251].into(), std::net::Ipv4Addr::UNSPECIFIED)?;")]
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        set_option(self.as_fd(), libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP, [group.octets(), interface.octets()])
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    #[doc = example!(
        UdpSocket,
        "socket.leave_multicast_v4([224, 0, 0, 251].into(), std::net::Ipv4Addr::UNSPECIFIED)?;"
    )]
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        set_option(self.as_fd(), libc::IPPROTO_IP, libc::IP_DROP_MEMBERSHIP, [group.octets(), interface.octets()])
    }

    /// Joins `group` on the interface with that index; 0 lets the kernel choose.
    #[doc = example!(UdpSocket, r#"socket.join_multicast_v6(&"ff02::fb".parse().unwrap(), 0)?;"#)]
    pub fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        set_option(self.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP, membership(group, interface))
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    #[doc = example!(UdpSocket, r#"socket.leave_multicast_v6(&"ff02::fb".parse().unwrap(), 0)?;"#)]
    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        set_option(self.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_DROP_MEMBERSHIP, membership(group, interface))
    }
}

fn membership(group: &Ipv6Addr, interface: u32) -> libc::ipv6_mreq {
    libc::ipv6_mreq { ipv6mr_multiaddr: libc::in6_addr { s6_addr: group.octets() }, ipv6mr_interface: interface }
}

datagram_methods!(
    UdpSocket,
    net::UdpSocket,
    SocketAddr,
    to_inet,
    r#"let ours = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
let theirs = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
theirs.connect(ours.local_addr()?).await?;"#,
    r#"std::net::UdpSocket::bind("127.0.0.1:0")"#
);
ip_options!(UdpSocket, |socket: &UdpSocket| socket.datagrams.take_error_read_ahead());

impl TryFrom<net::UdpSocket> for UdpSocket {
    type Error = io::Error;

    fn try_from(socket: net::UdpSocket) -> io::Result<UdpSocket> {
        UdpSocket::from_std(socket)
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpSocket").field("addr", &self.local_addr().ok()).field("fd", &self.as_raw_fd()).finish()
    }
}

/// A UDP socket on which to set options before it is bound, as [`TcpSocket`](super::TcpSocket) is for TCP.
///
/// ```
/// let socket = ringloop::net::UnboundUdpSocket::new_v4()?;
/// socket.set_reuseport(true)?; // Each core binds a socket of its own.
/// let socket = socket.bind(([127, 0, 0, 1], 0).into())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct UnboundUdpSocket {
    fd: OwnedFd,
    not_send: std::marker::PhantomData<*const ()>,
}

impl UnboundUdpSocket {
    /// Gives the socket its local address.
    ///
    /// ```
    /// let socket = ringloop::net::UnboundUdpSocket::new_v4()?.bind(([127, 0, 0, 1], 0).into())?;
    /// assert_ne!(socket.local_addr()?.port(), 0);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn bind(self, addr: SocketAddr) -> io::Result<UdpSocket> {
        crate::net::address::bind_patiently(self.as_fd(), &addr.into())?;
        Ok(UdpSocket { datagrams: Datagrams::new(self.fd) })
    }
}

unbound_socket!(UnboundUdpSocket, SOCK_DGRAM);
ip_options!(UnboundUdpSocket);
