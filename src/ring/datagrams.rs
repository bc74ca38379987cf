//! Multishot `recvmsg` on UDP sockets, and the buffers that it fills.
//!
//! 1. The buffers are a group of their own, made on first use. Each has room for the largest datagram, whatever the
//!    size of the streams' pool, and takes memory only as far as it has been filled.
//! 2. A datagram is copied out as its completion is reaped, so no socket ever holds a buffer.
//! 3. The kernel gets buffers back only once a turn, along with any cancels. That bounds what a socket reads ahead.

use super::operation::Work;
use super::queues::{Cqe, Queues};
use super::{OpId, Open, Ring};
use crate::buf::Mapping;
use crate::sys::message::Datagram;
use io_uring::types::{BufRingEntry, Fd};
use io_uring::{cqueue, opcode, squeue};
use std::cell::RefMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::{io, mem, slice};

const GROUP: u16 = 1;
/// A power of two, as the kernel demands.
const BUFFERS: u16 = 128;
/// A buffer starts with the kernel's header, the sender's address and the control messages.
const HEADER_LEN: usize = 16;
const NAME_ROOM: usize = 32;
const CONTROL_ROOM: usize = 400;
/// It is no multiple of the page size, which keeps the buffers from all starting in the same cache set.
const BUFFER_LEN: usize = HEADER_LEN + NAME_ROOM + CONTROL_ROOM + 65_536;

/// The owner of a multishot receive of datagrams.
pub(crate) trait DatagramSink {
    /// Copies a datagram. The ring is borrowed meanwhile, so this must call nothing else.
    fn store(&self, datagram: Datagram<'_>);

    /// Follows each completion. `result` is `Ok` if a datagram was stored. After `last`, the operation is over.
    fn completed(&self, result: io::Result<()>, last: bool);
}

pub(super) struct ReceiveDatagrams {
    owner: Rc<dyn DatagramSink>,
    socket: Rc<OwnedFd>,
    /// Names no memory: it only says how much room the address and the control messages get.
    header: Box<libc::msghdr>,
}

impl ReceiveDatagrams {
    pub(super) fn entry(&self) -> squeue::Entry {
        opcode::RecvMsgMulti::new(Fd(self.socket.as_raw_fd()), &raw const *self.header, GROUP).build()
    }
}

pub(super) struct DatagramBuffers {
    entries: Mapping,
    memory: Mapping,
    /// Where the next entry goes. The kernel sees those before it after [`publish`](Self::publish).
    tail: u16,
}

impl DatagramBuffers {
    fn register(queues: &mut Queues) -> Option<DatagramBuffers> {
        let count = usize::from(BUFFERS);
        let entries = Mapping::new(count * size_of::<BufRingEntry>()).ok()?;
        let mut buffers = DatagramBuffers { entries, memory: Mapping::new(count * BUFFER_LEN).ok()?, tail: 0 };
        (0..BUFFERS).for_each(|id| buffers.offer(id));
        // SAFETY: the entries are page-aligned and that many, and are unmapped only when no receive is in flight.
        unsafe { queues.register_buffers(buffers.entries.at(0).cast(), BUFFERS, GROUP) }.ok()?;
        Some(buffers)
    }

    #[inline]
    fn start_of(&self, id: u16) -> *mut u8 {
        self.memory.at(usize::from(id) * BUFFER_LEN).as_ptr()
    }

    /// The kernel must not have the buffer.
    #[inline]
    fn offer(&mut self, id: u16) {
        // SAFETY: the index is within the ring. It has an entry for each buffer, so while one buffer is not on offer,
        // the kernel is done with the entry at the tail.
        let entry = unsafe { self.entries.at(0).cast::<BufRingEntry>().add(usize::from(self.tail % BUFFERS)).as_mut() };
        entry.set_addr(self.start_of(id) as u64);
        entry.set_len(BUFFER_LEN as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    #[inline]
    pub(super) fn publish(&self) {
        // SAFETY: the ring is registered, and every entry before the tail has been written.
        unsafe { BufRingEntry::publish_tail(self.entries.at(0).cast().as_ptr(), self.tail) };
    }
}

/// The header is four numbers: the lengths of the address, the control messages and the payload, and the flags.
#[inline]
fn parse(buffer: &[u8]) -> Option<Datagram<'_>> {
    let (header, rest) = buffer.split_first_chunk::<HEADER_LEN>()?;
    let (name, rest) = rest.split_first_chunk::<NAME_ROOM>()?;
    let (control, payload) = rest.split_first_chunk::<CONTROL_ROOM>()?;
    let control_len = u32::from_ne_bytes(header.as_chunks().0[1]) as usize;
    Some(Datagram { source: name.first_chunk()?, control: &control[..control_len.min(CONTROL_ROOM)], payload })
}

impl Ring {
    /// Receives datagrams from a UDP socket until it is cancelled or fails, or the buffers run out. Returns `None` if
    /// this ring cannot have the buffers.
    pub(crate) fn recv_datagrams(&self, socket: Rc<OwnedFd>, owner: Rc<dyn DatagramSink>) -> Option<OpId> {
        {
            let Open { datagram_buffers, queues, .. } = &mut *self.open();
            datagram_buffers.get_or_insert_with(|| DatagramBuffers::register(queues)).as_ref()?;
        }
        // SAFETY: all zeroes is a valid, empty header.
        let mut header: Box<libc::msghdr> = Box::new(unsafe { mem::zeroed() });
        (header.msg_namelen, header.msg_controllen) = (NAME_ROOM as _, CONTROL_ROOM as _);
        Some(self.start(Work::Datagrams(ReceiveDatagrams { owner, socket, header })))
    }

    /// `cqe` answers the receive of datagrams `id`, and is passed here only once.
    #[inline]
    pub(super) fn deliver_datagram(&self, mut open: RefMut<'_, Open>, id: OpId, cqe: Cqe) {
        let Open { table, datagram_buffers, .. } = &mut *open;
        let (Some(Work::Datagrams(receive)), Some(Some(buffers))) =
            (table.get(id).map(|slot| &slot.work), datagram_buffers)
        else {
            unreachable!("the caller has checked its kind, and it started after the buffers were made")
        };
        let (owner, mut result) = (receive.owner.clone(), cqe.outcome());
        match (cqueue::buffer_select(cqe.flags), &result) {
            (Some(buffer), &Ok(len)) => {
                assert!(len <= BUFFER_LEN);
                // SAFETY: the bytes lie within the buffer, which the kernel leaves alone until it is offered again.
                let bytes = unsafe { slice::from_raw_parts(buffers.start_of(buffer), len) };
                let datagram = parse(bytes).expect("the kernel always writes the header");
                self.counters.add_bytes(super::OpKind::Recv, datagram.payload.len());
                owner.store(datagram);
                buffers.offer(buffer);
            }
            (Some(buffer), Err(_)) => buffers.offer(buffer),
            (None, _) => result = result.and(Err(io::ErrorKind::WouldBlock.into())),
        }
        let ended = (!cqueue::more(cqe.flags)).then(|| table.remove(id));
        drop(open);
        owner.completed(result.map(drop), ended.is_some());
    }
}
