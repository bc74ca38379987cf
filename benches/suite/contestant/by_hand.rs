//! The yardstick: io_uring driven by hand, with no futures.
//!
//! It shows what the kernel's work costs, and is no server to copy: it holds any amount for a peer that does not read.

use super::{END_OF_BURST, PUBLISH, Role, SUBSCRIBE};
use crate::suite::Player;
use io_uring::types::{BufRingEntry, Fd, RecvMsgOut};
use io_uring::{IoUring, cqueue, opcode, squeue};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

pub const PLAYER: Player = Player {
    name: "by-hand",
    plays: |role| {
        matches!(role, Role::Echo | Role::UnixEcho | Role::FanOut | Role::Udp | Role::UdpBatched | Role::Ingest)
    },
    play: |role| match role {
        Role::Echo | Role::FanOut => Streams::serve(super::listen()?.as_raw_fd(), matches!(role, Role::FanOut)),
        Role::UnixEcho => Streams::serve(super::listen_unix()?.as_raw_fd(), false),
        _ => serve_datagrams(super::listen_udp()?.as_raw_fd(), matches!(role, Role::Ingest)),
    },
};

const BUFFERS: usize = 1024;
/// The odd size keeps the buffers from all starting in one cache set.
const BUFFER_LEN: usize = super::READ_SIZE + 64;
/// The kernel chooses among this many, those used last, which are likely to be in the cache.
const ON_OFFER: u16 = 64;

#[repr(align(4096))]
struct Entries([BufRingEntry; BUFFERS]);

/// Which operation a completion answers, and on what.
#[derive(Clone, Copy)]
enum Tag {
    Accept,
    Receive(RawFd),
    Send(RawFd),
    /// A datagram that is sent from this buffer.
    Reply(u16),
}

impl Tag {
    fn encode(self) -> u64 {
        match self {
            Tag::Accept => 0,
            Tag::Receive(fd) => (fd as u64) << 2 | 1,
            Tag::Send(fd) => (fd as u64) << 2 | 2,
            Tag::Reply(buffer) => u64::from(buffer) << 2 | 3,
        }
    }

    fn of(completion: &cqueue::Entry) -> Tag {
        let (kind, value) = (completion.user_data() & 3, completion.user_data() >> 2);
        [Tag::Accept, Tag::Receive(value as RawFd), Tag::Send(value as RawFd), Tag::Reply(value as u16)][kind as usize]
    }
}

/// A ring and its receive buffers. Their memory is never freed, so it outlives every operation.
struct Ring {
    uring: IoUring,
    entries: *mut BufRingEntry,
    memory: *mut u8,
    unused: Vec<u16>,
    /// How many buffers have ever been offered to the kernel, and how many it has filled.
    offered: u16,
    filled: u16,
}

impl Ring {
    fn new() -> io::Result<Ring> {
        let uring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().setup_cqsize(16384).build(2048)?;
        // SAFETY: all zeroes is a valid entry.
        let entries = Box::leak(Box::new(unsafe { std::mem::zeroed::<Entries>() })).0.as_mut_ptr();
        // SAFETY: the entries are page-aligned, that many, and never freed.
        unsafe { uring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS as u16, 0, 0) }?;
        let memory = vec![0; BUFFERS * BUFFER_LEN].leak().as_mut_ptr();
        Ok(Ring { uring, entries, memory, unused: (0..BUFFERS as u16).rev().collect(), offered: 0, filled: 0 })
    }

    fn start_of(&self, buffer: u16) -> *mut u8 {
        self.memory.wrapping_add(usize::from(buffer) * BUFFER_LEN)
    }

    /// The buffer that a receive filled, and its bytes, which hold until it goes back to `unused`.
    fn take(&mut self, completion: &cqueue::Entry) -> Option<(u16, &'static mut [u8])> {
        let buffer = cqueue::buffer_select(completion.flags())?;
        self.filled = self.filled.wrapping_add(1);
        // SAFETY: the kernel wrote that many bytes there, and has let go of the buffer.
        Some((buffer, unsafe {
            std::slice::from_raw_parts_mut(self.start_of(buffer), completion.result().max(0) as usize)
        }))
    }

    fn push(&mut self, entry: squeue::Entry, tag: Tag) {
        let entry = entry.user_data(tag.encode());
        // SAFETY: entries name only memory that is never freed.
        while unsafe { self.uring.submission().push(&entry) }.is_err() {
            self.uring.submit().expect("the ring works");
        }
    }

    /// Submits, waits, and replaces `completions` with the new ones.
    fn turn(&mut self, completions: &mut Vec<cqueue::Entry>) -> io::Result<()> {
        while self.offered.wrapping_sub(self.filled) < ON_OFFER
            && let Some(buffer) = self.unused.pop()
        {
            // SAFETY: the index is within the ring, and the kernel is done with that entry.
            let entry = unsafe { &mut *self.entries.add(usize::from(self.offered) % BUFFERS) };
            entry.set_addr(self.start_of(buffer) as u64);
            entry.set_len(BUFFER_LEN as u32);
            entry.set_bid(buffer);
            self.offered = self.offered.wrapping_add(1);
        }
        // SAFETY: every entry before the tail is written.
        unsafe { BufRingEntry::publish_tail(self.entries, self.offered) };
        self.uring.submit_and_wait(1)?;
        completions.clear();
        completions.extend(self.uring.completion());
        Ok(())
    }
}

fn serve_datagrams(socket: RawFd, only_counts: bool) -> io::Result<()> {
    let (mut ring, mut completions, mut count) = (Ring::new()?, Vec::new(), 0u32);
    // SAFETY: all zeroes is a valid header.
    let header: &mut libc::msghdr = Box::leak(Box::new(unsafe { std::mem::zeroed() }));
    header.msg_namelen = size_of::<libc::sockaddr_in>() as _;
    let receive = opcode::RecvMsgMulti::new(Fd(socket), header, 0).build();
    ring.push(receive.clone(), Tag::Receive(socket));
    loop {
        ring.turn(&mut completions)?;
        for completion in &completions {
            if let Tag::Reply(buffer) = Tag::of(completion) {
                ring.unused.push(buffer);
                continue;
            }
            if !cqueue::more(completion.flags()) {
                ring.push(receive.clone(), Tag::Receive(socket));
            }
            let Some((buffer, bytes)) = ring.take(completion) else { continue };
            let datagram = RecvMsgOut::parse(bytes, header).expect("the buffer has room for the header");
            let (sender, mut len) = (datagram.name_data().as_ptr(), datagram.payload_data().len());
            let (is_last, start) = (datagram.payload_data() == END_OF_BURST, bytes.len() - len);
            if only_counts {
                count += 1;
                if !is_last {
                    ring.unused.push(buffer);
                    continue;
                }
                len = size_of::<u32>();
                bytes[start..][..len].copy_from_slice(&std::mem::take(&mut count).to_be_bytes());
            }
            let reply = opcode::Send::new(Fd(socket), bytes[start..].as_ptr(), len as u32);
            ring.push(reply.dest_addr(sender.cast()).dest_addr_len(header.msg_namelen).build(), Tag::Reply(buffer));
        }
    }
}

struct Connection {
    socket: OwnedFd,
    /// The buffers to send from, and their lengths. The first is in flight, alone, so that they cannot swap.
    unsent: VecDeque<(u16, u32)>,
    has_ended: bool,
    is_publisher: bool,
}

struct Streams {
    ring: Ring,
    /// By descriptor number.
    connections: Vec<Option<Connection>>,
    subscribers: Vec<RawFd>,
    /// For each buffer, how many connections have yet to send it.
    senders: Vec<usize>,
}

impl Streams {
    fn serve(listener: RawFd, fans_out: bool) -> io::Result<()> {
        let ring = Ring::new()?;
        let mut server = Streams { ring, connections: Vec::new(), subscribers: Vec::new(), senders: vec![0; BUFFERS] };
        let (accept, mut completions) = (opcode::AcceptMulti::new(Fd(listener)).build(), Vec::new());
        server.ring.push(accept.clone(), Tag::Accept);
        loop {
            server.ring.turn(&mut completions)?;
            for completion in &completions {
                match Tag::of(completion) {
                    Tag::Receive(fd) => server.received(fd, completion, fans_out),
                    Tag::Send(fd) => server.sent(fd),
                    _ => {
                        server.accepted(completion.result());
                        if !cqueue::more(completion.flags()) {
                            server.ring.push(accept.clone(), Tag::Accept);
                        }
                    }
                }
            }
        }
    }

    fn connection(&mut self, fd: RawFd) -> &mut Connection {
        self.connections[fd as usize].as_mut().expect("a connection outlives its operations")
    }

    fn accepted(&mut self, fd: RawFd) {
        let Ok(index) = usize::try_from(fd) else { return };
        self.connections.resize_with(self.connections.len().max(index + 1), || None);
        // SAFETY: the kernel has just made the descriptor.
        let socket = unsafe { OwnedFd::from_raw_fd(fd) };
        self.connections[index] =
            Some(Connection { socket, unsent: VecDeque::new(), has_ended: false, is_publisher: false });
        self.receive(fd);
    }

    fn receive(&mut self, fd: RawFd) {
        self.ring.push(opcode::RecvMulti::new(Fd(fd), 0).build(), Tag::Receive(fd));
    }

    fn received(&mut self, fd: RawFd, completion: &cqueue::Entry, fans_out: bool) {
        if let Some((buffer, bytes)) = self.ring.take(completion) {
            let piece = (buffer, bytes.len() as u32);
            if self.connection(fd).is_publisher {
                (0..self.subscribers.len()).for_each(|index| self.queue(self.subscribers[index], piece));
            } else {
                self.connection(fd).is_publisher = fans_out && bytes == [PUBLISH];
                self.subscribers.extend((fans_out && bytes == [SUBSCRIBE]).then_some(fd));
                self.queue(fd, piece);
            }
        }
        match completion.result() {
            _ if cqueue::more(completion.flags()) => {}
            result if result > 0 || result == -libc::ENOBUFS => self.receive(fd),
            _ => {
                self.subscribers.retain(|&subscriber| subscriber != fd);
                self.connection(fd).has_ended = true;
                self.close_if_done(fd);
            }
        }
    }

    fn queue(&mut self, fd: RawFd, piece: (u16, u32)) {
        self.senders[usize::from(piece.0)] += 1;
        self.connection(fd).unsent.push_back(piece);
        if self.connection(fd).unsent.len() == 1 {
            self.send(fd, piece);
        }
    }

    fn send(&mut self, fd: RawFd, (buffer, len): (u16, u32)) {
        let send = opcode::Send::new(Fd(fd), self.ring.start_of(buffer), len);
        self.ring.push(send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL).build(), Tag::Send(fd));
    }

    fn sent(&mut self, fd: RawFd) {
        let (buffer, _) = self.connection(fd).unsent.pop_front().expect("it was in flight");
        self.senders[usize::from(buffer)] -= 1;
        if self.senders[usize::from(buffer)] == 0 {
            self.ring.unused.push(buffer);
        }
        match self.connection(fd).unsent.front().copied() {
            Some(piece) => self.send(fd, piece),
            None => self.close_if_done(fd),
        }
    }

    fn close_if_done(&mut self, fd: RawFd) {
        self.connections[fd as usize].take_if(|connection| connection.has_ended && connection.unsent.is_empty());
    }
}
