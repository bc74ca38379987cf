//! Sending many datagrams with one system call, without blocking.

use super::check;
use super::socket::RawAddr;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem};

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

/// How much more the socket's send buffer takes. A datagram is accepted as long as this is not zero.
pub(crate) fn send_room(socket: BorrowedFd<'_>) -> usize {
    /// The first four numbers of `SO_MEMINFO`: the use and the size of the receive buffer, and those of the send buffer.
    type Memory = [u32; 4];
    let (mut memory, mut len): (Memory, _) = ([0; 4], size_of::<Memory>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `memory`, which a failure leaves as it is.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, (&raw mut memory).cast(), &mut len)
    };
    memory[3].saturating_sub(memory[2]) as usize
}

/// The most that `count` datagrams of `len` bytes in all take of a send buffer. The kernel counts its own structures, for
/// each fragment too, and rounds each block up to a power of two.
pub(crate) fn most_charged_for(count: usize, len: usize) -> usize {
    1536 * count + 3 * len
}
