//! Trying an entry on the loop's thread, with calls that cannot block.

use super::calls::{self, syscall};
use super::sqe::{Sqe, pointer};
use io_uring::types::BufRingEntry;
use io_uring::{opcode, squeue};
use std::ptr::NonNull;
use std::{mem, ptr};

pub(super) const CQE_BUFFER: u32 = 1;
pub(super) const CQE_MORE: u32 = 2;
pub(super) const CQE_SOCK_NONEMPTY: u32 = 4;
pub(super) const CQE_BUFFER_SHIFT: u32 = 16;
/// The size of `io_uring_recvmsg_out`, which starts each buffer of a multishot `recvmsg`.
const MESSAGE_HEADER: usize = 16;

/// What came of one try.
pub(super) enum Tried {
    Done {
        result: i32,
        flags: u32,
    },
    /// A multishot receive has a result, and may go on. If `drained`, another try would probably find nothing.
    Received {
        result: i32,
        flags: u32,
        drained: bool,
    },
    /// It has to wait for its descriptor.
    NotReady,
    /// It needs a call that may block.
    Blocks(Blocking),
}

/// What a call may block on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Blocking {
    /// A file system, which answers by itself.
    OnDisk,
    /// A peer, though the descriptor has just polled as ready. See [`calls::call_if_ready`].
    UnlessReady,
    /// A peer or device, with no way to know beforehand.
    OnPeer,
}

impl Blocking {
    /// Whether a signal may end the call. A change to a file runs to its end, but some files' reads wait for ever.
    pub(super) fn may_interrupt(self, sqe: &Sqe) -> bool {
        self != Blocking::OnDisk || sqe.is_read()
    }

    /// Whether the call waits only if another holder of the descriptor has taken what the poll showed. A terminal's
    /// read also waits by design, for more bytes.
    pub(super) fn waits_only_by_mishap(self, sqe: &Sqe) -> bool {
        self == Blocking::UnlessReady && calls::file_type(sqe.fd) != libc::S_IFCHR
    }

    /// # Safety
    ///
    /// As for [`calls::call`].
    pub(super) unsafe fn call(self, sqe: &Sqe) -> i32 {
        // SAFETY: the caller's promise.
        unsafe { if self == Blocking::UnlessReady { calls::call_if_ready(sqe) } else { calls::call(sqe) } }
    }
}

#[inline]
fn done(result: i32) -> Tried {
    Tried::Done { result, flags: 0 }
}

#[inline]
fn done_unless_empty(sqe: &Sqe, result: i32) -> Tried {
    let may_wait = !(sqe.is_receive() || sqe.is_send()) || sqe.op_flags & libc::MSG_DONTWAIT as u32 == 0;
    if result == -libc::EAGAIN && (may_wait || sqe.is_multishot()) { Tried::NotReady } else { done(result) }
}

/// Tries the entry once. `woken` says that its descriptor has just polled as ready.
///
/// # Safety
///
/// As for [`calls::call`].
#[inline]
pub(super) unsafe fn attempt(sqe: &Sqe, woken: bool, buffers: &mut ProvidedBuffers) -> Tried {
    let is_blocking = || calls::status_flags(sqe.fd) & libc::O_NONBLOCK == 0;
    // SAFETY: the caller's promise, and each call gets the arguments that the kernel would take from this entry.
    unsafe {
        match sqe.opcode {
            _ if sqe.is_receive() => receive(sqe, buffers),
            _ if sqe.is_send() => {
                let flags = sqe.op_flags | (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as u32;
                let result = if sqe.opcode == opcode::Send::CODE {
                    let address_len = if cfg!(target_endian = "big") { sqe.extra >> 16 } else { sqe.extra & 0xffff };
                    syscall!(SYS_sendto, sqe.fd, sqe.addr, sqe.len, flags, sqe.off, address_len)
                } else {
                    syscall!(SYS_sendmsg, sqe.fd, sqe.addr, flags)
                };
                done_unless_empty(sqe, result)
            }
            _ if sqe.is_read() || sqe.is_write() => read_or_write(sqe, woken),
            opcode::Nop::CODE => done(0),
            opcode::Accept::CODE if is_blocking() => Tried::Blocks(Blocking::UnlessReady),
            opcode::Accept::CODE => match calls::call(sqe) {
                result @ 0.. if calls::is_ready(sqe.fd, sqe.events()) => {
                    Tried::Done { result, flags: CQE_SOCK_NONEMPTY }
                }
                result => done_unless_empty(sqe, result),
            },
            // Asking again gives the result of the first call.
            opcode::Connect::CODE => match -calls::in_nonblocking_mode(sqe.fd, || calls::call(sqe)) {
                libc::EINPROGRESS | libc::EALREADY => Tried::NotReady,
                libc::EISCONN if woken => done(0),
                errno => done(-errno),
            },
            opcode::Socket::CODE | opcode::Shutdown::CODE => done(calls::call(sqe)),
            opcode::Splice::CODE => Tried::Blocks(Blocking::OnPeer),
            _ => Tried::Blocks(Blocking::OnDisk),
        }
    }
}

fn once_ready(woken: bool) -> Tried {
    if woken { Tried::Blocks(Blocking::UnlessReady) } else { Tried::NotReady }
}

unsafe fn read_or_write(sqe: &Sqe, woken: bool) -> Tried {
    let kind = calls::file_type(sqe.fd);
    if matches!(kind, libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR) {
        return Tried::Blocks(Blocking::OnDisk);
    }
    let flags = if calls::status_flags(sqe.fd) & libc::O_NONBLOCK == 0 { libc::RWF_NOWAIT } else { 0 };
    // SAFETY: the caller's promise.
    let transfer = || unsafe { calls::transfer(sqe, &sqe.buffers(), flags) };
    let result = if sqe.is_read() { transfer() } else { calls::without_pipe_signal(transfer) };
    match -result {
        // Some devices take writes, though they never poll as writable.
        libc::EOPNOTSUPP if flags != 0 && sqe.is_write() && kind == libc::S_IFCHR && !calls::is_terminal(sqe.fd) => {
            Tried::Blocks(Blocking::OnPeer)
        }
        libc::EOPNOTSUPP if flags != 0 => once_ready(woken),
        _ => done_unless_empty(sqe, result),
    }
}

#[inline]
unsafe fn receive(sqe: &Sqe, buffers: &mut ProvidedBuffers) -> Tried {
    let flags = sqe.op_flags | libc::MSG_DONTWAIT as u32;
    if !sqe.has(squeue::Flags::BUFFER_SELECT) {
        // SAFETY: the caller's promise.
        let result = unsafe {
            if sqe.opcode == opcode::Recv::CODE {
                syscall!(SYS_recvfrom, sqe.fd, sqe.addr, sqe.len, flags, 0, 0)
            } else {
                syscall!(SYS_recvmsg, sqe.fd, sqe.addr, flags)
            }
        };
        return done_unless_empty(sqe, result);
    }
    let Some((id, mut room)) = buffers.first(sqe.buf_group) else { return done(-libc::ENOBUFS) };
    // SAFETY: the caller's promise, and the buffer is ours to fill until a completion names it.
    let (result, payload) = unsafe {
        if sqe.opcode == opcode::Recv::CODE {
            room = at_most(room, sqe.len as usize);
            let result = syscall!(SYS_recvfrom, sqe.fd, room.iov_base.expose_provenance(), room.iov_len, flags, 0, 0);
            (result, result)
        } else if sqe.is_multishot() {
            receive_message_with_header(sqe, room, flags)
        } else {
            let result = receive_message(sqe, room, flags);
            (result, result)
        }
    };
    if result <= 0 {
        return done_unless_empty(sqe, result);
    }
    buffers.take_first(sqe.buf_group);
    let is_full = result as usize >= room.iov_len;
    let flags = CQE_BUFFER | u32::from(id) << CQE_BUFFER_SHIFT | if is_full { CQE_SOCK_NONEMPTY } else { 0 };
    if sqe.is_multishot() && payload > 0 {
        Tried::Received { result, flags, drained: sqe.opcode == opcode::Recv::CODE && !is_full }
    } else {
        Tried::Done { result, flags }
    }
}

/// A `len` of zero means the whole of `room`.
#[inline]
pub(super) fn at_most(room: libc::iovec, len: usize) -> libc::iovec {
    if len == 0 { room } else { libc::iovec { iov_len: room.iov_len.min(len), ..room } }
}

/// Receives into `room`, with the address and control data going where the entry's header says.
unsafe fn receive_message(sqe: &Sqe, room: libc::iovec, flags: u32) -> i32 {
    let header = pointer::<libc::msghdr>(sqe.addr);
    // SAFETY: the entry names a header, and as many vectors as that counts.
    unsafe {
        let asked = *header;
        let mut room = at_most(room, if asked.msg_iovlen == 0 { 0 } else { (*asked.msg_iov).iov_len });
        let mut message = asked;
        (message.msg_iov, message.msg_iovlen) = (&raw mut room, 1);
        let result = syscall!(SYS_recvmsg, sqe.fd, (&raw mut message).expose_provenance(), flags);
        (message.msg_iov, message.msg_iovlen) = (asked.msg_iov, asked.msg_iovlen);
        *header = message;
        result
    }
}

/// Fills `room` with a header, the address, the control data and the payload. Returns the bytes used, and the
/// payload's length.
unsafe fn receive_message_with_header(sqe: &Sqe, room: libc::iovec, flags: u32) -> (i32, i32) {
    // SAFETY: the entry names a header, of which a multishot receive uses only the two lengths.
    let asked = unsafe { *pointer::<libc::msghdr>(sqe.addr) };
    let control_at = MESSAGE_HEADER + asked.msg_namelen as usize;
    #[allow(clippy::unnecessary_cast, reason = "the field's type depends on the C library")]
    let payload_at = control_at + asked.msg_controllen as usize;
    let Some(payload_room) = room.iov_len.checked_sub(payload_at) else { return (-libc::EFAULT, 0) };
    let at = |offset| room.iov_base.wrapping_byte_add(offset);
    let mut payload = libc::iovec { iov_base: at(payload_at), iov_len: payload_room };
    // SAFETY: all zeroes is a valid `msghdr`, and the header and the three parts lie apart within `room`.
    unsafe {
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_name, message.msg_namelen) = (at(MESSAGE_HEADER), asked.msg_namelen);
        (message.msg_control, message.msg_controllen) = (at(control_at), asked.msg_controllen);
        (message.msg_iov, message.msg_iovlen) = (&raw mut payload, 1);
        let len = syscall!(SYS_recvmsg, sqe.fd, (&raw mut message).expose_provenance(), flags);
        if len < 0 {
            return (len, 0);
        }
        let header = [message.msg_namelen, message.msg_controllen as u32, len as u32, message.msg_flags as u32];
        ptr::write_unaligned(room.iov_base.cast(), header);
        ((payload_at + payload_room.min(len as usize)) as i32, len)
    }
}

struct BufferGroup {
    entries: NonNull<BufRingEntry>,
    mask: u16,
    head: u16,
}

/// The kernel's end of the rings of provided buffers: it takes from the head what the pool adds at the tail.
#[derive(Default)]
pub(super) struct ProvidedBuffers {
    /// By their numbers, which are small.
    groups: Vec<Option<BufferGroup>>,
}

impl ProvidedBuffers {
    /// # Safety
    ///
    /// `entries` must be a ring of `count` entries, a power of two, that only this thread writes to, and that stays
    /// mapped while a receive on `group` is in flight.
    pub(super) unsafe fn register(&mut self, entries: NonNull<BufRingEntry>, count: u16, group: u16) {
        self.groups.resize_with(self.groups.len().max(usize::from(group) + 1), || None);
        self.groups[usize::from(group)] = Some(BufferGroup { entries, mask: count - 1, head: 0 });
    }

    /// The next buffer of `group`, with its id. It stays the next until it is taken.
    #[inline]
    pub(super) fn first(&self, group: u16) -> Option<(u16, libc::iovec)> {
        let BufferGroup { entries, mask, head } = self.groups.get(usize::from(group))?.as_ref()?;
        // SAFETY: a receive on the group is in flight, so the ring is mapped, and the index is masked into it.
        let (tail, entry) =
            unsafe { (*BufRingEntry::tail(entries.as_ptr()), entries.add((head & mask).into()).as_ref()) };
        (tail != *head)
            .then(|| (entry.bid(), libc::iovec { iov_base: pointer(entry.addr()), iov_len: entry.len() as _ }))
    }

    #[inline]
    pub(super) fn take_first(&mut self, group: u16) {
        if let Some(group) = &mut self.groups[usize::from(group)] {
            group.head = group.head.wrapping_add(1);
        }
    }
}
