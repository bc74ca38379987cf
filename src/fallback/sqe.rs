//! A submission queue entry, as the kernel reads it.

use io_uring::{opcode, squeue};
use std::os::fd::RawFd;
use std::{mem, ptr};

const RECVSEND_POLL_FIRST: u16 = 1;
const RECV_MULTISHOT: u16 = 2;
const POLL_ADD_MULTI: u32 = 1;

/// The kernel's `io_uring_sqe`. What a field means depends on the opcode; `io_uring_enter(2)` has the list.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Sqe {
    pub(super) opcode: u8,
    flags: u8,
    ioprio: u16,
    pub(crate) fd: RawFd,
    /// An offset, or a second address.
    pub(super) off: u64,
    pub(super) addr: u64,
    pub(super) len: u32,
    /// The flags of the system call that the entry stands for.
    pub(super) op_flags: u32,
    pub(crate) user_data: u64,
    pub(super) buf_group: u16,
    personality: u16,
    /// A multishot receive's byte cap, a splice's source, the length of a send's address, or a direct descriptor.
    pub(super) extra: u32,
    unused: [u64; 2],
}

impl From<squeue::Entry> for Sqe {
    #[inline]
    fn from(entry: squeue::Entry) -> Sqe {
        // SAFETY: an `Entry` is a `repr(C)` wrapper of the kernel's structure, which starts zeroed and has no padding.
        unsafe { mem::transmute(entry) }
    }
}

impl Sqe {
    #[inline]
    pub(super) fn has(&self, flags: squeue::Flags) -> bool {
        self.flags & flags.bits() != 0
    }

    /// Whether the next entry waits for this one.
    #[inline]
    pub(super) fn is_linked(&self) -> bool {
        self.has(squeue::Flags::IO_LINK | squeue::Flags::IO_HARDLINK)
    }

    #[inline]
    pub(crate) fn is_receive(&self) -> bool {
        matches!(self.opcode, opcode::Recv::CODE | opcode::RecvMsg::CODE)
    }

    #[inline]
    pub(super) fn is_send(&self) -> bool {
        matches!(self.opcode, opcode::Send::CODE | opcode::SendMsg::CODE)
    }

    #[inline]
    pub(crate) fn is_poll(&self) -> bool {
        self.opcode == opcode::PollAdd::CODE
    }

    pub(super) fn is_read(&self) -> bool {
        matches!(self.opcode, opcode::Read::CODE | opcode::Readv::CODE)
    }

    pub(super) fn is_write(&self) -> bool {
        matches!(self.opcode, opcode::Write::CODE | opcode::Writev::CODE)
    }

    #[inline]
    pub(crate) fn is_multishot(&self) -> bool {
        match self.opcode {
            opcode::PollAdd::CODE => self.len & POLL_ADD_MULTI != 0,
            _ => self.is_receive() && self.ioprio & RECV_MULTISHOT != 0,
        }
    }

    /// Whether to wait for the descriptor before the first try.
    #[inline]
    pub(super) fn polls_first(&self) -> bool {
        self.is_poll()
            || (self.is_receive() || self.is_send()) && self.ioprio & (RECVSEND_POLL_FIRST | RECV_MULTISHOT) != 0
    }

    /// The `poll(2)` events that let it go on.
    #[inline]
    pub(crate) fn events(&self) -> u32 {
        match self.opcode {
            opcode::PollAdd::CODE => {
                let asked = if cfg!(target_endian = "big") { self.op_flags >> 16 } else { self.op_flags & 0xffff };
                // The ring reports a half-close without being asked.
                asked | libc::EPOLLRDHUP as u32
            }
            opcode::Connect::CODE => libc::EPOLLOUT as u32,
            _ if self.is_send() || self.is_write() => libc::EPOLLOUT as u32,
            _ => libc::EPOLLIN as u32,
        }
    }

    /// Whether it asks for something that only a real ring has, such as registered descriptors.
    #[inline]
    pub(super) fn needs_real_ring(&self) -> bool {
        let options = match self.opcode {
            opcode::Accept::CODE | opcode::OpenAt::CODE | opcode::Socket::CODE | opcode::Close::CODE => {
                self.extra != 0 || self.ioprio != 0
            }
            opcode::Timeout::CODE => self.off != 0 || self.op_flags != 0,
            _ if self.is_receive() || self.is_send() => self.ioprio & !(RECVSEND_POLL_FIRST | RECV_MULTISHOT) != 0,
            _ => false,
        };
        options
            || self.personality != 0
            || self.has(squeue::Flags::FIXED_FILE | squeue::Flags::IO_DRAIN | squeue::Flags::SKIP_SUCCESS)
            || self.has(squeue::Flags::BUFFER_SELECT) && !self.is_receive()
    }

    /// The buffers of a read or write, vectored or not.
    ///
    /// # Safety
    ///
    /// The entry must be a read or a write that is in flight.
    pub(super) unsafe fn buffers(&self) -> Vec<libc::iovec> {
        if matches!(self.opcode, opcode::Read::CODE | opcode::Write::CODE) {
            return vec![libc::iovec { iov_base: pointer(self.addr), iov_len: self.len as usize }];
        }
        // SAFETY: a vectored entry names `len` vectors, which are valid while it is in flight.
        (0..self.len as usize).map(|index| unsafe { *pointer::<libc::iovec>(self.addr).add(index) }).collect()
    }
}

#[inline]
pub(super) fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}
