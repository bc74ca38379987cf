//! Socket calls that cannot block, and socket addresses in the kernel's form.

use super::check;
use super::network::{self, SocketFd};
use libc::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr, slice};

/// The flags of every socket that this crate creates.
pub(crate) const FLAGS: c_int = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

/// A socket address of any family.
#[derive(Clone)]
pub(crate) struct RawAddr {
    pub(crate) storage: libc::sockaddr_storage,
    pub(crate) len: libc::socklen_t,
}

impl RawAddr {
    /// Room for the kernel to write an address into.
    pub(crate) fn blank() -> RawAddr {
        // SAFETY: the storage is plain bytes.
        RawAddr { storage: unsafe { mem::zeroed() }, len: size_of::<libc::sockaddr_storage>() as _ }
    }

    pub(super) fn holding<T: Copy>(address: T) -> RawAddr {
        const { assert!(size_of::<T>() <= size_of::<libc::sockaddr_storage>()) };
        let mut raw = RawAddr::blank();
        // SAFETY: the storage is large enough, as asserted, and aligned for every address type.
        unsafe { raw.as_mut_ptr().cast::<T>().write(address) };
        raw.len = size_of::<T>() as _;
        raw
    }

    pub(crate) fn family(&self) -> c_int {
        self.storage.ss_family.into()
    }

    pub(crate) fn as_ptr(&self) -> *const libc::sockaddr {
        (&raw const self.storage).cast()
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut libc::sockaddr {
        (&raw mut self.storage).cast()
    }

    #[inline(always)]
    pub(crate) fn to_inet(&self) -> io::Result<SocketAddr> {
        match self.family() {
            libc::AF_INET => {
                // SAFETY: the storage is initialised, and large and aligned enough for every address type.
                let v4 = unsafe { self.as_ptr().cast::<libc::sockaddr_in>().read() };
                Ok((Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr)), u16::from_be(v4.sin_port)).into())
            }
            libc::AF_INET6 => {
                // SAFETY: as above.
                let v6 = unsafe { self.as_ptr().cast::<libc::sockaddr_in6>().read() };
                let ip = Ipv6Addr::from(v6.sin6_addr.s6_addr);
                Ok(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), v6.sin6_flowinfo, v6.sin6_scope_id).into())
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "the socket is neither IPv4 nor IPv6")),
        }
    }
}

impl From<SocketAddr> for RawAddr {
    fn from(addr: SocketAddr) -> RawAddr {
        match addr {
            SocketAddr::V4(v4) => RawAddr::holding(libc::sockaddr_in {
                sin_family: libc::AF_INET as _,
                sin_port: v4.port().to_be(),
                sin_addr: libc::in_addr { s_addr: v4.ip().to_bits().to_be() },
                sin_zero: [0; 8],
            }),
            SocketAddr::V6(v6) => RawAddr::holding(libc::sockaddr_in6 {
                sin6_family: libc::AF_INET6 as _,
                sin6_port: v6.port().to_be(),
                sin6_flowinfo: v6.flowinfo(),
                sin6_addr: libc::in6_addr { s6_addr: v6.ip().octets() },
                sin6_scope_id: v6.scope_id(),
            }),
        }
    }
}

pub(crate) fn open(family: c_int, kind: c_int) -> io::Result<SocketFd> {
    let fd = open_real(family, kind)?;
    if let Some(network) = network::current().filter(|_| family != libc::AF_UNIX) {
        network.adopt(fd.as_fd(), family, kind);
    }
    Ok(fd)
}

/// As [`open`], even in a simulation.
pub(crate) fn open_real(family: c_int, kind: c_int) -> io::Result<SocketFd> {
    // SAFETY: the call takes no pointers, and the descriptor it returns is new.
    Ok(unsafe { OwnedFd::from_raw_fd(check(libc::socket(family, kind | FLAGS, 0))?) }.into())
}

pub(crate) fn bind(fd: BorrowedFd<'_>, addr: &RawAddr) -> io::Result<()> {
    if let Some(network) = network::of(fd) {
        return network.bind(fd.as_raw_fd(), addr.to_inet()?);
    }
    // SAFETY: the kernel refuses a length beyond that of the storage.
    check(unsafe { libc::bind(fd.as_raw_fd(), addr.as_ptr(), addr.len) }).map(drop)
}

/// For datagram and non-blocking Unix sockets, which connect at once or not at all. `WouldBlock` is a full backlog.
pub(crate) fn connect(fd: BorrowedFd<'_>, addr: &RawAddr) -> io::Result<()> {
    if let Some(network) = network::towards(fd.as_raw_fd(), || addr.to_inet().ok()) {
        return network.connect(fd.as_raw_fd(), addr.to_inet()?);
    }
    // SAFETY: the kernel refuses a length beyond that of the storage.
    check(unsafe { libc::connect(fd.as_raw_fd(), addr.as_ptr(), addr.len) }).map(drop)
}

/// The kernel lowers `backlog` to `net.core.somaxconn`.
pub(crate) fn listen(fd: BorrowedFd<'_>, backlog: u32) -> io::Result<()> {
    if let Some(network) = network::of(fd) {
        return network.listen(fd.as_raw_fd(), backlog);
    }
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::listen(fd.as_raw_fd(), backlog.try_into().unwrap_or(c_int::MAX)) }).map(drop)
}

/// The listener must be non-blocking.
pub(crate) fn accept(fd: BorrowedFd<'_>) -> io::Result<(SocketFd, RawAddr)> {
    if let Some(network) = network::of(fd) {
        return network.accept(fd.as_raw_fd()).map(|(accepted, peer)| (accepted, peer.into()));
    }
    let mut peer = RawAddr::blank();
    // SAFETY: the length is that of the storage, and the descriptor returned is new.
    let accepted =
        unsafe { OwnedFd::from_raw_fd(check(libc::accept4(fd.as_raw_fd(), peer.as_mut_ptr(), &mut peer.len, FLAGS))?) };
    Ok((accepted.into(), peer))
}

pub(crate) fn local_addr(fd: BorrowedFd<'_>) -> io::Result<RawAddr> {
    if let Some(network) = network::of(fd) {
        return Ok(network.local_addr(fd.as_raw_fd()).into());
    }
    let mut addr = RawAddr::blank();
    // SAFETY: the length is that of the storage.
    check(unsafe { libc::getsockname(fd.as_raw_fd(), addr.as_mut_ptr(), &mut addr.len) })?;
    Ok(addr)
}

pub(crate) fn peer_addr(fd: BorrowedFd<'_>) -> io::Result<RawAddr> {
    if let Some(network) = network::of(fd) {
        return network.peer_addr(fd.as_raw_fd()).map(RawAddr::from);
    }
    let mut addr = RawAddr::blank();
    // SAFETY: the length is that of the storage.
    check(unsafe { libc::getpeername(fd.as_raw_fd(), addr.as_mut_ptr(), &mut addr.len) })?;
    Ok(addr)
}

pub(crate) fn shutdown_write(fd: BorrowedFd<'_>) -> io::Result<()> {
    if let Some(network) = network::of(fd) {
        return network.shutdown_write(fd.as_raw_fd());
    }
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::shutdown(fd.as_raw_fd(), libc::SHUT_WR) }).map(drop)
}

/// Whether no more bytes will arrive, because the peer has ended or broken the stream. It leaves the error in the socket.
pub(crate) fn has_ended(fd: BorrowedFd<'_>) -> bool {
    if let Some(network) = network::of(fd) {
        return network.events(fd.as_raw_fd()) & libc::POLLRDHUP != 0;
    }
    let mut poll = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the pointer is to the one entry.
    unsafe { libc::poll(&mut poll, 1, 0) };
    poll.revents & libc::POLLRDHUP != 0
}

/// Makes the socket's last close reset the connection, so that the peer cannot mistake a cut for the end.
pub(crate) fn reset_on_close(fd: BorrowedFd<'_>) -> io::Result<()> {
    // The fields of `linger`: it is on, and lasts no time.
    set_option(fd, libc::SOL_SOCKET, libc::SO_LINGER, [1, 0])
}

/// About how many of the bytes that were sent the peer has yet to take: in TCP, to acknowledge.
pub(crate) fn untaken_len(fd: BorrowedFd<'_>) -> Option<usize> {
    if let Some(network) = network::of(fd) {
        return Some(network.queues(fd.as_raw_fd()).untaken);
    }
    let mut len: c_int = 0;
    // SAFETY: the request, which is also called `SIOCOUTQ`, writes one `int`.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCOUTQ, &mut len) }).ok().and(len.try_into().ok())
}

/// How many of them a TCP socket has yet to send for the first time.
#[cfg(feature = "hyper")]
pub(crate) fn unsent_len(fd: BorrowedFd<'_>) -> Option<usize> {
    if network::of(fd).is_some() {
        return untaken_len(fd);
    }
    let mut len: c_int = 0;
    // SAFETY: the request writes one `int`.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::SIOCOUTQNSD as _, &mut len) }).ok().and(len.try_into().ok())
}

/// How many connections wait to be accepted on a TCP listener.
pub(crate) fn backlog_len(listener: BorrowedFd<'_>) -> io::Result<usize> {
    if let Some(network) = network::of(listener) {
        return Ok(network.queues(listener.as_raw_fd()).backlog);
    }
    // A listener gives its backlog as `tcpi_unacked`, which is the seventh word of `tcp_info`.
    first_words::<7>(listener, libc::IPPROTO_TCP, libc::TCP_INFO).map(|info| info[6] as usize)
}

/// How much more the socket's send buffer takes. A datagram is accepted as long as this is not zero.
pub(crate) fn send_room(fd: BorrowedFd<'_>) -> usize {
    if let Some(network) = network::of(fd) {
        return network.queues(fd.as_raw_fd()).room;
    }
    // TCP counts what is in use as queued, and other sockets as allocated.
    let [_, _, allocated, size, _, queued] = first_words(fd, libc::SOL_SOCKET, libc::SO_MEMINFO).unwrap_or([0; 6]);
    size.saturating_sub(allocated.max(queued)) as usize
}

/// The start of an option that is a structure.
fn first_words<const N: usize>(fd: BorrowedFd<'_>, level: c_int, name: c_int) -> io::Result<[u32; N]> {
    let (mut words, mut len) = ([0; N], size_of::<[u32; N]>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `words`.
    check(unsafe { libc::getsockopt(fd.as_raw_fd(), level, name, words.as_mut_ptr().cast(), &mut len) })?;
    Ok(words)
}

/// The type of an option's value.
///
/// # Safety
///
/// It must have no padding.
pub(crate) unsafe trait OptionValue: Copy {}

// SAFETY: a number has no padding.
unsafe impl OptionValue for u8 {}
// SAFETY: as above.
unsafe impl OptionValue for u32 {}
// SAFETY: as above.
unsafe impl OptionValue for c_int {}
// SAFETY: an array adds none.
unsafe impl<T: OptionValue, const N: usize> OptionValue for [T; N] {}
// SAFETY: it is sixteen bytes and a number of four.
unsafe impl OptionValue for libc::ipv6_mreq {}

pub(crate) fn set_option<T: OptionValue>(fd: BorrowedFd<'_>, level: c_int, name: c_int, value: T) -> io::Result<()> {
    // SAFETY: the bytes are those of `value`, and none is padding.
    let value = unsafe { slice::from_raw_parts(ptr::from_ref(&value).cast(), size_of::<T>()) };
    match network::of(fd) {
        Some(network) => network.set_option(fd, level, name, value),
        None => set_real_option(fd, level, name, value),
    }
}

/// As [`set_option`], even in a simulation.
pub(crate) fn set_real_option(fd: BorrowedFd<'_>, level: c_int, name: c_int, value: &[u8]) -> io::Result<()> {
    // SAFETY: the pointer and the length describe `value`.
    check(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, value.as_ptr().cast(), value.len() as _) }).map(drop)
}

/// Reads an option whose value is an `int`.
pub(crate) fn option(fd: BorrowedFd<'_>, level: c_int, name: c_int) -> io::Result<c_int> {
    if let Some(value) = network::of(fd).and_then(|network| network.option(fd.as_raw_fd(), level, name)) {
        return Ok(value);
    }
    let (mut value, mut len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `value`.
    check(unsafe { libc::getsockopt(fd.as_raw_fd(), level, name, (&raw mut value).cast(), &mut len) })?;
    Ok(value)
}
