//! Multishot `recvmsg` on UDP sockets, and how the kernel lays each datagram out in its buffer.

use crate::ring::entry::DATAGRAM_GROUP;
use crate::sys::message::Datagram;
use crate::sys::network::SocketFd;
use io_uring::{opcode, squeue, types::Fd};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::{io, mem};

const HEADER_LEN: usize = 16;
const NAME_ROOM: usize = 32;
const CONTROL_ROOM: usize = 400;
/// A buffer starts with the kernel's header, the sender's address and the control messages.
pub(in crate::ring) const PAYLOAD_OFFSET: usize = HEADER_LEN + NAME_ROOM + CONTROL_ROOM;

/// The owner of a multishot receive of datagrams.
pub(crate) trait DatagramSink {
    /// Copies a datagram. The ring is borrowed meanwhile, so this must call nothing else.
    fn store(&self, datagram: Datagram<'_>);

    /// Follows each completion. `result` is `Ok` if a datagram was stored. After `last`, the operation is over.
    fn completed(&self, result: io::Result<()>, last: bool);
}

pub(in crate::ring) struct ReceiveDatagrams {
    pub(in crate::ring) owner: Rc<dyn DatagramSink>,
    socket: Rc<SocketFd>,
    /// Names no memory: it only says how much room the address and the control messages get.
    header: Box<libc::msghdr>,
}

impl ReceiveDatagrams {
    pub(in crate::ring) fn new(socket: Rc<SocketFd>, owner: Rc<dyn DatagramSink>) -> ReceiveDatagrams {
        // SAFETY: all zeroes is a valid, empty header.
        let mut header: Box<libc::msghdr> = Box::new(unsafe { mem::zeroed() });
        (header.msg_namelen, header.msg_controllen) = (NAME_ROOM as _, CONTROL_ROOM as _);
        ReceiveDatagrams { owner, socket, header }
    }

    pub(in crate::ring) fn entry(&self) -> squeue::Entry {
        opcode::RecvMsgMulti::new(Fd(self.socket.as_raw_fd()), &raw const *self.header, DATAGRAM_GROUP).build()
    }
}

/// The header is four numbers: the lengths of the address, the control messages and the payload, and the flags.
#[inline]
pub(in crate::ring) fn parse(buffer: &[u8]) -> Option<Datagram<'_>> {
    let (header, rest) = buffer.split_first_chunk::<HEADER_LEN>()?;
    let (name, rest) = rest.split_first_chunk::<NAME_ROOM>()?;
    let (control, payload) = rest.split_first_chunk::<CONTROL_ROOM>()?;
    let control_len = u32::from_ne_bytes(header.as_chunks().0[1]) as usize;
    Some(Datagram { source: name.first_chunk()?, control: &control[..control_len.min(CONTROL_ROOM)], payload })
}
