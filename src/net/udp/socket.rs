//! Every public method of a UDP socket, and the order of its sends: what is queued leaves before any other.

use super::meta::{ControlFields, RecvMeta, SendMeta};
use super::queue::DatagramQueue;
use super::receive::{ReadAheadMode, UdpReceiver};
use crate::buf::Buf;
use crate::io::Readiness;
use crate::io_loop::{LoopBinding, budget};
use crate::net::datagram::{DatagramSocket, into_blocking};
use crate::net::lookup::{ToSocketAddrs, first_addr, first_free, first_working, open_for};
use crate::net::options::{self, is_v6};
use crate::sys::message::send_to;
use crate::sys::network::SocketFd;
use crate::sys::socket::{self, RawAddr, set_option};
use libc::{IPPROTO_IP, IPPROTO_IPV6, c_int};
use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

/// A UDP socket. Any number of tasks may send and receive on it, and its port is free as soon as it is dropped and
/// its queue has left.
///
/// It [reads ahead](Self::set_read_ahead), many datagrams for one system call. [`queue_to`](Self::queue_to) does the
/// same for sends.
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
    shared: SharedWithLoop,
    high_water: Cell<usize>,
    queue_limit: Cell<usize>,
}

/// Both may outlive the socket, so they have to be told when the socket is dropped.
struct SharedWithLoop {
    receiver: Rc<UdpReceiver>,
    /// Made when the first datagram is queued.
    queue: OnceCell<Rc<DatagramQueue>>,
}

impl Drop for SharedWithLoop {
    fn drop(&mut self) {
        self.receiver.on_socket_dropped();
        self.queue.get().inspect(|queue| queue.on_socket_dropped());
    }
}

impl UdpSocket {
    /// Binds to the first of `addr`'s addresses that works. Port 0 picks a free port. For options that must be set
    /// first, use [`UnboundUdpSocket`](super::UnboundUdpSocket).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It waits only to look up a name.
    pub async fn bind(addr: impl ToSocketAddrs) -> io::Result<UdpSocket> {
        let bind = |addr| {
            let fd = open_for(addr, libc::SOCK_DGRAM)?;
            socket::bind(fd.as_fd(), &addr.into()).map(|()| fd)
        };
        let socket = UdpSocket::new(first_free(addr, bind).await?, ReadAheadMode::ByDefault);
        socket.binding().check()?;
        Ok(socket)
    }

    /// Makes the first of `addr`'s addresses that works the one peer for [`send`](Self::send) and all receiving.
    /// Datagrams that have arrived already are still delivered, whoever sent them and whether or not they were read
    /// ahead.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. It waits only to look up a name.
    pub async fn connect(&self, addr: impl ToSocketAddrs) -> io::Result<()> {
        self.send_queued_first().await?;
        first_working(addr, |addr| self.receiver().connect(addr)).await
    }

    /// Waits for a datagram, copies it to `buf`, and returns its length and its sender. What does not fit
    /// in `buf` is discarded. Waiting tasks are served in order.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A datagram that arrives for a dropped call goes to the next one.
    #[inline]
    pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        if self.receiver().may_take_at_once() {
            return self.receiver().take_from(buf, 0, RawAddr::to_inet);
        }
        self.receiver().next(|| self.receiver().take_from(buf, 0, RawAddr::to_inet)).await
    }

    /// As [`recv_from`](Self::recv_from), without the sender.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    #[inline]
    pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        if self.receiver().may_take_at_once() {
            return Ok(self.receiver().take_from(buf, 0, |_| Ok(()))?.0);
        }
        Ok(self.receiver().next(|| self.receiver().take_from(buf, 0, |_| Ok(()))).await?.0)
    }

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
        let mut fields = ControlFields::default();
        let take = || self.receiver().take_msg(buf, |level, kind, data| fields.note(level, kind, data));
        RecvMeta::new(&self.receiver().next(take).await?, fields)
    }

    /// As [`recv_from`](Self::recv_from), but leaves the datagram for the next call.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receiver().peek(|| self.receiver().take_from(buf, libc::MSG_PEEK, RawAddr::to_inet)).await
    }

    /// As [`recv_from`](Self::recv_from), but fails with `WouldBlock` instead of waiting.
    pub fn try_recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receiver().try_next(|| self.receiver().take_from(buf, 0, RawAddr::to_inet))
    }

    /// As [`recv_from`](Self::recv_from), for one hand-written future at a time.
    pub fn poll_recv_from(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<(usize, SocketAddr)>> {
        self.receiver().poll_next(cx, || self.receiver().take_from(buf, 0, RawAddr::to_inet))
    }

    /// Waits until there is a datagram or an error to receive, unless something else takes it first.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn readable(&self) -> io::Result<()> {
        self.receiver().readable().await
    }

    /// Sets whether the socket receives datagrams before they are asked for, many for one system call. A datagram that was
    /// read ahead has left the kernel, where another process or a call on the descriptor would look for it.
    ///
    /// So by default only a socket that this crate made and bound reads ahead, and only until its descriptor is taken
    /// (`as_fd`, `as_raw_fd`). By default, [`readable`](Self::readable) and [`peek_from`](Self::peek_from) also leave
    /// what they wait for in the kernel. Turn it on for a socket that you adopted or set a raw option on, if nothing else
    /// reads it.
    ///
    /// Every method gives the same datagrams and errors in the same order either way. The socket stops reading ahead
    /// once it holds 256 KiB, after which the kernel's buffer fills as usual, and an idle one holds nothing. Turning it
    /// off loses nothing, and [`into_std`](Self::into_std) hands back what is held.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the descriptor that was adopted is not a datagram socket of IPv4 or IPv6.
    pub fn set_read_ahead(&self, enabled: bool) -> io::Result<()> {
        if enabled {
            self.local_addr()?;
            if socket::option(self.fd(), libc::SOL_SOCKET, libc::SO_TYPE)? != libc::SOCK_DGRAM {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "only a datagram socket can read ahead"));
            }
        }
        self.receiver().set_read_ahead(enabled);
        Ok(())
    }

    /// Whether the socket [reads ahead](Self::set_read_ahead).
    pub fn read_ahead(&self) -> bool {
        self.receiver().reads_ahead()
    }

    /// Sends `bytes` as one datagram to the first of `addr`'s addresses, and returns their number. Waiting tasks are
    /// served in order.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_to(&self, bytes: &[u8], addr: impl ToSocketAddrs) -> io::Result<usize> {
        let to = RawAddr::from(first_addr(addr).await?);
        self.send_by(|fd| send_to(fd, bytes, Some(&to))).await
    }

    /// Sends `bytes` as one datagram to the connected peer, and returns their number.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.send_by(|fd| send_to(fd, bytes, None)).await
    }

    /// As [`send_to`](Self::send_to), in the way that `meta` describes.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has sent nothing.
    pub async fn send_msg(&self, bytes: &[u8], meta: SendMeta) -> io::Result<usize> {
        self.send_by(|fd| meta.send(fd, bytes)).await
    }

    /// As [`send_to`](Self::send_to), but fails with `WouldBlock` instead of waiting.
    pub fn try_send_to(&self, bytes: &[u8], addr: SocketAddr) -> io::Result<usize> {
        self.try_send_queued()?;
        self.writing().tried(self.send_now(|fd| send_to(fd, bytes, Some(&addr.into()))))
    }

    /// As [`send`](Self::send), but fails with `WouldBlock` instead of waiting.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.try_send_queued()?;
        self.writing().tried(self.send_now(|fd| send_to(fd, bytes, None)))
    }

    /// As [`send_to`](Self::send_to), for one hand-written future at a time.
    pub fn poll_send_to(&self, cx: &mut Context<'_>, bytes: &[u8], addr: SocketAddr) -> Poll<io::Result<usize>> {
        ready!(budget::poll_spend(cx));
        let send = || self.try_send_queued().and_then(|()| self.send_now(|fd| send_to(fd, bytes, Some(&addr.into()))));
        self.writing().poll_beside_line(cx, || self.writing().poll_call(send))
    }

    /// Waits until the kernel calls the socket writable. That takes half of the send buffer, which is more room
    /// than one datagram needs. So try to send first, and wait only after `WouldBlock`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn writable(&self) -> io::Result<()> {
        self.send_queued_first().await?;
        self.writing().ready().await
    }

    /// Adds a datagram for `addr` to the socket's queue, and returns at once. All that a turn queues leaves together at
    /// its end, in order, and neighbours with one address and size cross the network stack as one packet (GSO). Call
    /// [`drain`](Self::drain) now and then, so that a slow network slows you down.
    ///
    /// A datagram that fails, such as one that is too large, does not stop the others. The next
    /// [`flush`](Self::flush) returns its error; if none comes within a second, the loop's error handler hears of it
    /// too, and of later ones at growing intervals.
    ///
    /// The other ways to send, and [`connect`](Self::connect), let the queue leave first. After a drop or
    /// [`into_std`](Self::into_std), the loop goes on sending what the kernel had no room for, as it does for a stream.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// let collector = socket.local_addr()?;
    /// for metric in ["hits:1|c", "time:4|ms"] {
    ///     socket.queue_to(metric.as_bytes(), collector)?;
    /// }
    /// socket.flush().await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `QuotaExceeded`, taking nothing, if the queue is already over its [limit](Self::set_queue_limit).
    #[inline]
    pub fn queue_to(&self, bytes: &[u8], addr: SocketAddr) -> io::Result<()> {
        self.enqueue(bytes, Some(addr))
    }

    /// As [`queue_to`](Self::queue_to), for the connected peer.
    #[inline]
    pub fn queue(&self, bytes: &[u8]) -> io::Result<()> {
        self.enqueue(bytes, None)
    }

    /// Waits until the queue is no longer over its [high-water mark](Self::set_high_water). It does not return a
    /// datagram's failure, so one bad address cannot end a server's loop.
    ///
    /// ```no_run
    /// # ringloop::run(async {
    /// let (socket, mut buf) = (ringloop::net::UdpSocket::bind("127.0.0.1:7000").await?, [0; 1500]);
    /// loop {
    ///     let (len, sender) = socket.recv_from(&mut buf).await?;
    ///     socket.queue_to(&buf[..len], sender)?;
    ///     socket.drain().await?;
    /// }
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    #[inline]
    pub async fn drain(&self) -> io::Result<()> {
        self.wait_for_queue(self.high_water.get().min(self.queue_limit.get())).await
    }

    /// Waits until the kernel has taken or refused every datagram that was queued before this call.
    ///
    /// # Errors
    ///
    /// The first failure of a queued datagram since the last flush, whichever task queued it. That includes a
    /// connected peer's refusal which a queued datagram met; one that comes later goes to the next call of any kind.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The datagrams are still sent, and a failure is kept for the next call.
    pub async fn flush(&self) -> io::Result<()> {
        self.wait_for_queue(0).await?;
        self.shared.queue.get().map_or(Ok(()), |queue| queue.take_failure())
    }

    /// How many queued bytes the kernel has yet to take.
    pub fn queued(&self) -> usize {
        self.shared.queue.get().map_or(0, |queue| queue.bytes())
    }

    /// Sets the queue size above which [`drain`](Self::drain) waits; 64 KiB by default.
    pub fn set_high_water(&self, bytes: usize) {
        self.high_water.set(bytes);
    }

    /// Sets the queue size above which [`queue_to`](Self::queue_to) refuses; 8 MiB by default. For both limits, the size
    /// is at least 32 bytes for each datagram.
    pub fn set_queue_limit(&self, bytes: usize) {
        self.queue_limit.set(bytes);
    }

    /// Adopts a socket, blocking or not. It belongs to the loop on which it first waits. It does not
    /// [read ahead](Self::set_read_ahead) unless it is told to.
    pub fn from_std(socket: net::UdpSocket) -> io::Result<UdpSocket> {
        Ok(OwnedFd::from(socket).into())
    }

    /// Returns the socket, in blocking mode, and the datagrams that were [read ahead](Self::set_read_ahead), with their
    /// senders. They are in order, and come before those that are still in the socket.
    ///
    /// They have no [`RecvMeta`], so those that [GRO](Self::set_gro) had joined are cut apart again. An error that was
    /// read ahead, such as a refusal, goes to the loop's error handler.
    ///
    /// ```
    /// fn go_on_blocking(socket: ringloop::net::UdpSocket, mut handle: impl FnMut(&[u8])) -> std::io::Result<()> {
    ///     let ((socket, read_ahead), mut buf) = (socket.into_std()?, [0; 1500]);
    ///     read_ahead.iter().for_each(|(datagram, _sender)| handle(datagram));
    ///     loop {
    ///         let len = socket.recv(&mut buf)?;
    ///         handle(&buf[..len]);
    ///     }
    /// }
    /// ```
    pub fn into_std(self) -> io::Result<(net::UdpSocket, Vec<(Buf, SocketAddr)>)> {
        let (held, fd) = (self.receiver().take_all()?, self.receiver().socket.fd.clone());
        drop(self);
        Ok((into_blocking(fd)?.into(), held))
    }

    /// The address that the socket is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::local_addr(self.fd())?.to_inet()
    }

    /// The address that the socket is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket::peer_addr(self.fd())?.to_inet()
    }

    /// Lets the kernel join datagrams of one sender into one receive of up to 64 KiB. Use only
    /// [`recv_msg`](Self::recv_msg) then, which tells where to cut them.
    pub fn set_gro(&self, value: bool) -> io::Result<()> {
        options::GRO.set(self.fd(), value)
    }

    /// Whether the kernel may join datagrams (`UDP_GRO`).
    pub fn gro(&self) -> io::Result<bool> {
        options::GRO.get(self.fd())
    }

    /// Makes [`recv_msg`](Self::recv_msg) tell each datagram's destination, interface and congestion bits. Set it before
    /// the first receive: datagrams that were read ahead already have none.
    pub fn set_packet_info(&self, enabled: bool) -> io::Result<()> {
        // An IPv6 socket may carry IPv4 too.
        let set = |level, name| set_option(self.fd(), level, name, c_int::from(enabled));
        set(IPPROTO_IP, libc::IP_RECVTOS)?;
        if is_v6(self.fd())? {
            set(IPPROTO_IPV6, libc::IPV6_RECVPKTINFO).and(set(IPPROTO_IPV6, libc::IPV6_RECVTCLASS))
        } else {
            set(IPPROTO_IP, libc::IP_PKTINFO)
        }
    }

    /// Makes a datagram that is too large for the interface an error, and forbids fragmenting any on the way, for
    /// protocols that find the path's limit themselves.
    pub fn set_dont_fragment(&self, enabled: bool) -> io::Result<()> {
        // The two families number the modes alike.
        let mode = if enabled { libc::IP_PMTUDISC_PROBE } else { libc::IP_PMTUDISC_WANT };
        if is_v6(self.fd())? {
            set_option(self.fd(), IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, mode)?;
            set_option(self.fd(), IPPROTO_IPV6, libc::IPV6_DONTFRAG, c_int::from(enabled))?;
        }
        set_option(self.fd(), IPPROTO_IP, libc::IP_MTU_DISCOVER, mode)
    }

    /// Allows sending to a broadcast address.
    pub fn set_broadcast(&self, value: bool) -> io::Result<()> {
        options::BROADCAST.set(self.fd(), value)
    }

    /// The value of `SO_BROADCAST`.
    pub fn broadcast(&self) -> io::Result<bool> {
        options::BROADCAST.get(self.fd())
    }

    /// Delivers outgoing IPv4 multicast to this host too.
    pub fn set_multicast_loop_v4(&self, value: bool) -> io::Result<()> {
        options::MULTICAST_LOOP_V4.set(self.fd(), value)
    }

    /// The value of `IP_MULTICAST_LOOP`.
    pub fn multicast_loop_v4(&self) -> io::Result<bool> {
        options::MULTICAST_LOOP_V4.get(self.fd())
    }

    /// Delivers outgoing IPv6 multicast to this host too.
    pub fn set_multicast_loop_v6(&self, value: bool) -> io::Result<()> {
        options::MULTICAST_LOOP_V6.set(self.fd(), value)
    }

    /// The value of `IPV6_MULTICAST_LOOP`.
    pub fn multicast_loop_v6(&self) -> io::Result<bool> {
        options::MULTICAST_LOOP_V6.get(self.fd())
    }

    /// Sets how many hops outgoing IPv4 multicast may make.
    pub fn set_multicast_ttl_v4(&self, value: u32) -> io::Result<()> {
        options::MULTICAST_TTL_V4.set(self.fd(), value)
    }

    /// How many hops outgoing IPv4 multicast may make.
    pub fn multicast_ttl_v4(&self) -> io::Result<u32> {
        options::MULTICAST_TTL_V4.get(self.fd())
    }

    /// Sets how many hops outgoing IPv6 multicast may make.
    pub fn set_multicast_hops_v6(&self, value: u32) -> io::Result<()> {
        options::MULTICAST_HOPS_V6.set(self.fd(), value)
    }

    /// How many hops outgoing IPv6 multicast may make.
    pub fn multicast_hops_v6(&self) -> io::Result<u32> {
        options::MULTICAST_HOPS_V6.get(self.fd())
    }

    /// Sets the index of the interface that IPv6 multicast is sent from; 0 lets the kernel choose.
    pub fn set_multicast_if_v6(&self, value: u32) -> io::Result<()> {
        options::MULTICAST_IF_V6.set(self.fd(), value)
    }

    /// The index of the interface that IPv6 multicast is sent from.
    pub fn multicast_if_v6(&self) -> io::Result<u32> {
        options::MULTICAST_IF_V6.get(self.fd())
    }

    /// Sends IPv4 multicast from the interface with this address.
    pub fn set_multicast_if_v4(&self, interface: Ipv4Addr) -> io::Result<()> {
        set_option(self.fd(), IPPROTO_IP, libc::IP_MULTICAST_IF, interface.octets())
    }

    /// Joins `group` on the interface with that address; `UNSPECIFIED` lets the kernel choose.
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        set_option(self.fd(), IPPROTO_IP, libc::IP_ADD_MEMBERSHIP, [group.octets(), interface.octets()])
    }

    /// Undoes [`join_multicast_v4`](Self::join_multicast_v4).
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        set_option(self.fd(), IPPROTO_IP, libc::IP_DROP_MEMBERSHIP, [group.octets(), interface.octets()])
    }

    /// Joins `group` on the interface with that index; 0 lets the kernel choose.
    pub fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        set_option(self.fd(), IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP, membership(group, interface))
    }

    /// Undoes [`join_multicast_v6`](Self::join_multicast_v6).
    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        set_option(self.fd(), IPPROTO_IPV6, libc::IPV6_DROP_MEMBERSHIP, membership(group, interface))
    }

    /// Sets how many hops outgoing packets may make, over IPv4 and IPv6 alike.
    pub fn set_ttl(&self, hops: u32) -> io::Result<()> {
        options::set_ttl(self.fd(), hops)
    }

    /// How many hops outgoing packets may make.
    pub fn ttl(&self) -> io::Result<u32> {
        options::ttl(self.fd())
    }

    options::buffer_size_methods!(fd);

    /// Takes the socket's pending error (`SO_ERROR`), if it has one.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.receiver().take_error()
    }
}

impl UdpSocket {
    pub(super) fn new(fd: SocketFd, mode: ReadAheadMode) -> UdpSocket {
        UdpSocket {
            shared: SharedWithLoop {
                receiver: UdpReceiver::new(DatagramSocket::new(fd), mode),
                queue: OnceCell::new(),
            },
            high_water: Cell::new(64 * 1024),
            queue_limit: Cell::new(8 << 20),
        }
    }

    #[inline]
    fn receiver(&self) -> &Rc<UdpReceiver> {
        &self.shared.receiver
    }

    /// For this type's own calls, which unlike `as_fd` leave it reading ahead.
    #[inline]
    fn fd(&self) -> BorrowedFd<'_> {
        self.receiver().socket.as_fd()
    }

    #[inline]
    fn binding(&self) -> &LoopBinding {
        &self.receiver().socket.binding
    }

    #[inline]
    fn writing(&self) -> &Readiness {
        &self.receiver().socket.writing
    }

    /// `call` is a direct call that sends, and returns how many bytes.
    #[inline]
    async fn send_by(&self, mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>) -> io::Result<usize> {
        if self.busy_queue().is_some() {
            self.send_queued_first().await?;
        }
        self.writing().call(|| self.send_now(&mut call)).await
    }

    #[inline]
    fn send_now(&self, call: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>) -> io::Result<usize> {
        self.receiver().before_send()?;
        self.receiver().socket.send(call)
    }

    #[inline]
    fn busy_queue(&self) -> Option<&Rc<DatagramQueue>> {
        self.shared.queue.get().filter(|queue| !queue.is_empty())
    }

    /// Fails with `WouldBlock` unless all that is queued leaves now.
    fn try_send_queued(&self) -> io::Result<()> {
        self.busy_queue().inspect(|queue| queue.send_early());
        self.busy_queue().map_or(Ok(()), |_| Err(io::ErrorKind::WouldBlock.into()))
    }

    /// Lets what is queued leave before what the caller does next.
    async fn send_queued_first(&self) -> io::Result<()> {
        if let Some(queue) = self.busy_queue() {
            poll_fn(|cx| self.binding().poll_check(cx)).await?;
            queue.send_early();
            queue.wait_until_at_most(0).await;
        }
        Ok(())
    }

    #[inline]
    fn enqueue(&self, bytes: &[u8], to: Option<SocketAddr>) -> io::Result<()> {
        let handle = self.binding().check()?;
        let queue = self.shared.queue.get_or_init(|| DatagramQueue::new(self.receiver(), handle));
        if queue.weight() > self.queue_limit.get() {
            let why = "the socket's queue of datagrams is over its limit: call `drain` between them";
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        }
        queue.push(bytes, to);
        Ok(())
    }

    #[inline]
    async fn wait_for_queue(&self, weight: usize) -> io::Result<()> {
        poll_fn(|cx| budget::poll_spend(cx)).await;
        self.binding().check()?;
        if let Some(queue) = self.shared.queue.get().filter(|queue| queue.weight() > weight) {
            queue.wait_until_at_most(weight).await;
        }
        Ok(())
    }
}

fn membership(group: &Ipv6Addr, interface: u32) -> libc::ipv6_mreq {
    libc::ipv6_mreq { ipv6mr_multiaddr: libc::in6_addr { s6_addr: group.octets() }, ipv6mr_interface: interface }
}

/// Ends [reading ahead](UdpSocket::set_read_ahead), unless that was asked for. Take the descriptor before the first
/// receive if it is to be read: datagrams that are held by then come only from the socket's own methods.
impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receiver().on_descriptor_taken();
        self.fd()
    }
}

/// As for [`AsFd`].
impl AsRawFd for UdpSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// As [`UdpSocket::from_std`].
impl From<OwnedFd> for UdpSocket {
    fn from(fd: OwnedFd) -> UdpSocket {
        UdpSocket::new(fd.into(), ReadAheadMode::Off)
    }
}

impl TryFrom<net::UdpSocket> for UdpSocket {
    type Error = io::Error;

    fn try_from(socket: net::UdpSocket) -> io::Result<UdpSocket> {
        UdpSocket::from_std(socket)
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UdpSocket").field("addr", &self.local_addr().ok()).field("fd", &self.fd().as_raw_fd()).finish()
    }
}
