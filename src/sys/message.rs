//! Sending and receiving with an address or control messages, one message or many, without blocking.

use super::network;
use super::socket::RawAddr;
use super::transfer::Target;
use super::{check, check_len};
use libc::c_int;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{iter, mem, ptr};

/// The most descriptors that the kernel passes in one message.
pub(crate) const MAX_FDS: usize = 253;
/// A `cmsghdr`: a 64-bit length, a level and a type. Each one starts at a multiple of eight.
const HEADER: usize = 16;
/// Room for that many descriptors, and for whatever else the socket's options ask for. With the header that a
/// multishot receive puts before it, it ends on a cache line.
const CONTROL_ROOM: usize = (MAX_FDS * size_of::<c_int>() + 512).next_multiple_of(64) - 16 + 64;
/// Where the bytes start in a buffer of a multishot receive with an [`Envelope`].
pub(crate) const ENVELOPE_LEN: usize = 16 + CONTROL_ROOM;
/// Carries a descriptor too, on a socket with `SO_PASSPIDFD`.
const SCM_PIDFD: c_int = 4;

/// Control messages to send, in the kernel's form.
#[derive(Default)]
pub(crate) struct Control(pub(crate) Vec<u8>);

impl Control {
    pub(crate) fn push(&mut self, level: c_int, kind: c_int, data: &[u8]) {
        self.0.extend(
            [&(HEADER + data.len()).to_ne_bytes()[..], &level.to_ne_bytes(), &kind.to_ne_bytes(), data].concat(),
        );
        self.0.resize(self.0.len().next_multiple_of(8), 0);
    }

    /// The descriptors must stay open until the message is sent.
    pub(crate) fn passing(fds: &[BorrowedFd<'_>]) -> io::Result<Control> {
        if fds.len() > MAX_FDS {
            let why = format!("a message carries at most {MAX_FDS} descriptors, not {}", fds.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let mut control = Control::default();
        let numbers: Vec<_> = fds.iter().flat_map(|fd| fd.as_raw_fd().to_ne_bytes()).collect();
        control.push(libc::SOL_SOCKET, libc::SCM_RIGHTS, &numbers);
        Ok(control)
    }
}

/// The level, type and data of each control message.
pub(crate) fn parse(mut bytes: &[u8]) -> impl Iterator<Item = (c_int, c_int, &[u8])> {
    iter::from_fn(move || {
        let (len, rest) = bytes.split_first_chunk()?;
        let (level, rest) = rest.split_first_chunk()?;
        let len = usize::from_ne_bytes(*len);
        let message =
            (c_int::from_ne_bytes(*level), c_int::from_ne_bytes(*rest.first_chunk()?), bytes.get(HEADER..len)?);
        bytes = bytes.get(len.next_multiple_of(8)..).unwrap_or_default();
        Some(message)
    })
}

/// Returns the descriptors that a peer passed, and shows `other` the remaining control messages.
///
/// # Safety
///
/// `bytes` must be the control messages that the kernel wrote for one receive, passed here only once.
unsafe fn adopt_fds(bytes: &[u8], mut other: impl FnMut(c_int, c_int, &[u8])) -> Vec<OwnedFd> {
    let mut fds = Vec::new();
    for (level, kind, data) in parse(bytes) {
        let numbers = data.as_chunks().0.iter().map(|&bytes| c_int::from_ne_bytes(bytes)).filter(|&fd| fd >= 0);
        // SAFETY: used only for the two kinds of message in which the kernel names descriptors that it has just made.
        let owned = numbers.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
        match (level, kind) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => fds.extend(owned),
            (libc::SOL_SOCKET, SCM_PIDFD) => owned.for_each(drop),
            _ => other(level, kind, data),
        }
    }
    fds
}

/// The descriptors that came with some bytes.
#[derive(Default)]
pub(crate) struct Passed {
    pub(crate) fds: Vec<OwnedFd>,
    /// The kernel closed others, most likely because this process has no room for them.
    pub(crate) lost: bool,
}

impl Passed {
    /// # Safety
    ///
    /// `buffer` must be what a multishot receive with an [`Envelope`] wrote for one message, passed here only once.
    #[inline]
    pub(crate) unsafe fn in_buffer(buffer: &[u8]) -> Option<Passed> {
        // The lengths of the address, the control messages and the payload, and the flags.
        let (header, control) = buffer.split_first_chunk::<16>()?;
        let word = |index: usize| c_int::from_ne_bytes(header.as_chunks().0[index]);
        // SAFETY: the caller's promise.
        unsafe { Passed::adopt(&control[..word(1) as usize], word(3)) }
    }

    /// # Safety
    ///
    /// As for [`adopt_fds`].
    #[inline]
    unsafe fn adopt(control: &[u8], flags: c_int) -> Option<Passed> {
        let lost = flags & libc::MSG_CTRUNC != 0;
        if control.is_empty() && !lost {
            return None;
        }
        // SAFETY: the caller's promise.
        let fds = unsafe { adopt_fds(control, |_, _, _| {}) };
        (lost || !fds.is_empty()).then_some(Passed { fds, lost })
    }
}

/// The header and the room for control messages of a `recvmsg` in the ring, whose bytes go to a provided buffer.
#[repr(C)]
pub(crate) struct Envelope {
    header: libc::msghdr,
    limit: libc::iovec,
    /// All zeroes between receives.
    room: [u8; CONTROL_ROOM],
}

impl Envelope {
    pub(crate) fn new() -> Box<Envelope> {
        // SAFETY: all zeroes is valid for every field.
        Box::new(unsafe { mem::zeroed() })
    }

    /// The header for a receive of at most `len` bytes, where zero means a whole buffer. It points into `self`.
    #[inline]
    pub(crate) fn prepare(&mut self, len: usize) -> *mut libc::msghdr {
        self.limit.iov_len = len;
        (self.header.msg_iov, self.header.msg_iovlen) = (&raw mut self.limit, (len > 0).into());
        (self.header.msg_control, self.header.msg_controllen) = (self.room.as_mut_ptr().cast(), CONTROL_ROOM as _);
        self.header.msg_flags = 0;
        &raw mut self.header
    }

    /// Empties the room. Call it after every receive, also one that has failed.
    ///
    /// The length in the header is no guide. A try that finds no bytes can still write a control message, as with
    /// `SO_PASSCRED`, and most kernels then put the next try's behind that, and count only those.
    ///
    /// # Safety
    ///
    /// No receive may be using the header from [`prepare`](Self::prepare) any more.
    #[inline]
    pub(crate) unsafe fn take_passed(&mut self) -> Option<Passed> {
        let used = if self.room[..HEADER] == [0; HEADER] { 0 } else { CONTROL_ROOM };
        // SAFETY: the room was all zeroes, which end the messages, and only that one receive has written to it.
        let passed = unsafe { Passed::adopt(&self.room[..used], self.header.msg_flags) };
        if used > 0 {
            self.room.fill(0);
        }
        passed
    }
}

/// What came with the bytes of one receive.
pub(crate) struct Message {
    pub(crate) len: usize,
    pub(crate) source: RawAddr,
    pub(crate) truncated: bool,
    pub(crate) fds: Vec<OwnedFd>,
    /// The kernel closed some descriptors, most likely because this process has no room for them.
    pub(crate) fds_lost: bool,
}

/// Shows `control` the level, type and data of each control message other than descriptors.
pub(crate) fn recv(
    socket: BorrowedFd<'_>,
    into: Target<'_>,
    mut control: impl FnMut(c_int, c_int, &[u8]),
) -> io::Result<Message> {
    if let Some(network) = network::of(socket) {
        let arrival = into.fill_from(&*network, socket, false)?;
        parse(&arrival.control).for_each(|(level, kind, data)| control(level, kind, data));
        let (len, source) = (arrival.bytes.len(), arrival.source.map_or_else(RawAddr::blank, RawAddr::from));
        return Ok(Message { len, source, truncated: arrival.is_truncated, fds: Vec::new(), fds_lost: false });
    }
    let (mut source, mut room) = (RawAddr::blank(), [0u8; CONTROL_ROOM]);
    // SAFETY: all zeroes is a valid, empty header.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_name, header.msg_namelen) = (source.as_mut_ptr().cast(), source.len);
    (header.msg_control, header.msg_controllen) = (room.as_mut_ptr().cast(), CONTROL_ROOM as _);
    // SAFETY: the header describes `source`, `room` and the target's room, of which the kernel fills what it returns.
    let len = unsafe {
        into.fill(|mut data| {
            (header.msg_iov, header.msg_iovlen) = (&raw mut data, 1);
            libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC)
        })
    }?;
    source.len = header.msg_namelen;
    // SAFETY: the kernel has just written these control messages.
    let fds = unsafe { adopt_fds(&room[..header.msg_controllen as _], control) };
    let has = |flag| header.msg_flags & flag != 0;
    Ok(Message { len, source, truncated: has(libc::MSG_TRUNC), fds, fds_lost: has(libc::MSG_CTRUNC) })
}

#[inline]
pub(crate) fn recv_from(
    socket: BorrowedFd<'_>,
    into: &mut [u8],
    flags: c_int,
    source: &mut RawAddr,
) -> io::Result<usize> {
    if let Some(network) = network::of(socket) {
        let arrival = Target::Slice(into).fill_from(&*network, socket, flags & libc::MSG_PEEK != 0)?;
        *source = arrival.source.map_or_else(RawAddr::blank, RawAddr::from);
        return Ok(arrival.bytes.len());
    }
    let (fd, flags) = (socket.as_raw_fd(), flags | libc::MSG_DONTWAIT);
    source.len = size_of_val(&source.storage) as _;
    // SAFETY: the pointers and lengths describe `into` and the storage of `source`.
    check_len(unsafe {
        libc::recvfrom(fd, into.as_mut_ptr().cast(), into.len(), flags, source.as_mut_ptr(), &mut source.len)
    })
}

/// Room for a socket address of IPv4 or IPv6, in the kernel's form.
pub(crate) type InetName = [u8; size_of::<libc::sockaddr_in6>()];

impl From<InetName> for RawAddr {
    #[inline]
    fn from(name: InetName) -> RawAddr {
        RawAddr::holding(name)
    }
}

/// A UDP datagram that has left the kernel already, in the kernel's form.
#[derive(Clone, Copy)]
pub(crate) struct Datagram<'a> {
    pub(crate) source: &'a InetName,
    pub(crate) control: &'a [u8],
    pub(crate) payload: &'a [u8],
}

impl Datagram<'_> {
    /// Copies as much of the payload as fits, and returns how much that was.
    #[inline]
    pub(crate) fn copy_to(self, into: &mut [u8]) -> usize {
        let len = self.payload.len().min(into.len());
        into[..len].copy_from_slice(&self.payload[..len]);
        len
    }

    /// Gives what [`recv`] would have.
    pub(crate) fn recv(self, into: &mut [u8], mut control: impl FnMut(c_int, c_int, &[u8])) -> Message {
        parse(self.control).for_each(|(level, kind, data)| control(level, kind, data));
        let (len, source) = (self.copy_to(into), RawAddr::from(*self.source));
        Message { len, source, truncated: len < self.payload.len(), fds: Vec::new(), fds_lost: false }
    }
}

fn name_of(to: Option<&RawAddr>) -> (*const libc::sockaddr, libc::socklen_t) {
    to.map_or((ptr::null(), 0), |to| (to.as_ptr(), to.len))
}

#[inline]
pub(crate) fn send_to(socket: BorrowedFd<'_>, bytes: &[u8], to: Option<&RawAddr>) -> io::Result<usize> {
    if network::current().is_some() {
        return send(socket, &[IoSlice::new(bytes)], to, &Control::default());
    }
    let ((name, name_len), flags) = (name_of(to), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    // SAFETY: the pointers and lengths describe `bytes` and `to`.
    check_len(unsafe { libc::sendto(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags, name, name_len) })
}

/// Sends at most the first 1,024 slices.
pub(crate) fn send(
    socket: BorrowedFd<'_>,
    slices: &[IoSlice<'_>],
    to: Option<&RawAddr>,
    control: &Control,
) -> io::Result<usize> {
    let destination = || to?.to_inet().ok();
    if let Some(network) = network::towards(socket.as_raw_fd(), destination) {
        return network.send(socket.as_raw_fd(), slices, destination(), &control.0);
    }
    // SAFETY: all zeroes is a valid, empty header.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    let (name, name_len) = name_of(to);
    (header.msg_name, header.msg_namelen) = (name.cast_mut().cast(), name_len);
    (header.msg_iov, header.msg_iovlen) =
        (slices.as_ptr().cast_mut().cast(), slices.len().min(libc::UIO_MAXIOV as usize) as _);
    (header.msg_control, header.msg_controllen) = (control.0.as_ptr().cast_mut().cast(), control.0.len() as _);
    // SAFETY: the header describes the arguments, which the kernel only reads. An `IoSlice` is laid out as an `iovec`.
    check_len(unsafe { libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) })
}

/// The most messages that [`send_many`] takes at once.
pub(crate) const MAX_MESSAGES: usize = 64;

/// One datagram, or several to the same address.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) bytes: &'a [u8],
    /// `None` for the connected peer.
    pub(crate) to: Option<SocketAddr>,
    /// Has the kernel cut the bytes into datagrams of this size.
    pub(crate) segment_size: Option<u16>,
}

#[repr(C)]
struct SegmentSize(libc::cmsghdr, u16);

/// What one message's header points to.
struct Parts {
    data: libc::iovec,
    /// An IPv4 address is shorter.
    name: libc::sockaddr_in6,
    control: SegmentSize,
}

/// Sends the first of `messages`, in order, and returns how many, with their bytes in all. An error is the first
/// message's: the kernel stops at a later one that fails, and does not say why.
pub(crate) fn send_many<'a>(
    socket: BorrowedFd<'_>,
    messages: impl Iterator<Item = Outgoing<'a>>,
) -> io::Result<(usize, usize)> {
    if network::current().is_some() {
        return send_one_by_one(socket, messages);
    }
    let mut parts = [const { mem::MaybeUninit::<Parts>::uninit() }; MAX_MESSAGES];
    let mut headers = [const { mem::MaybeUninit::<libc::mmsghdr>::uninit() }; MAX_MESSAGES];
    let mut count = 0;
    for ((parts, header), message) in parts.iter_mut().zip(&mut headers).zip(messages) {
        // SAFETY: both are C structures, for which all zeroes is valid.
        let (parts, header) = unsafe { (parts.write(mem::zeroed()), &mut header.write(mem::zeroed()).msg_hdr) };
        parts.data = libc::iovec { iov_base: message.bytes.as_ptr().cast_mut().cast(), iov_len: message.bytes.len() };
        (header.msg_iov, header.msg_iovlen) = (&raw mut parts.data, 1);
        if let Some(to) = message.to.map(RawAddr::from) {
            // SAFETY: the storage is initialised, and large and aligned enough for every address type.
            parts.name = unsafe { to.as_ptr().cast::<libc::sockaddr_in6>().read() };
            (header.msg_name, header.msg_namelen) = ((&raw mut parts.name).cast(), to.len);
        }
        if let Some(size) = message.segment_size {
            let SegmentSize(control, value) = &mut parts.control;
            control.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
            (control.cmsg_level, control.cmsg_type, *value) = (libc::SOL_UDP, libc::UDP_SEGMENT, size);
            (header.msg_control, header.msg_controllen) =
                ((&raw mut parts.control).cast(), size_of::<SegmentSize>() as _);
        }
        count += 1;
    }
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the first `count` headers are written, and describe `parts` and slices that outlive the call.
    let sent =
        check(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr().cast(), count, flags as _) })? as usize;
    // SAFETY: the kernel sends no more messages than were written.
    Ok((sent, headers[..sent].iter().map(|header| unsafe { header.assume_init_ref() }.msg_len as usize).sum()))
}

/// As [`send_many`], where a simulation has to see each message.
#[cold]
fn send_one_by_one<'a>(
    socket: BorrowedFd<'_>,
    messages: impl Iterator<Item = Outgoing<'a>>,
) -> io::Result<(usize, usize)> {
    let (mut sent, mut bytes) = (0, 0);
    for message in messages {
        let mut control = Control::default();
        message.segment_size.inspect(|size| control.push(libc::SOL_UDP, libc::UDP_SEGMENT, &size.to_ne_bytes()));
        match send(socket, &[IoSlice::new(message.bytes)], message.to.map(RawAddr::from).as_ref(), &control) {
            Ok(len) => (sent, bytes) = (sent + 1, bytes + len),
            Err(error) if sent == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok((sent, bytes))
}

/// The most that `count` datagrams of `len` bytes in all take of a send buffer. The kernel counts its own structures, for
/// each fragment too, and rounds each block up to a power of two.
pub(crate) fn most_charged_for(count: usize, len: usize) -> usize {
    1536 * count + 3 * len
}
