//! Which transfers of a stream go through the ring and which are direct calls, with every threshold and cost.
//!
//! The ring is the default, because one `io_uring_enter` serves a whole turn. A direct call cannot block, and is made
//! for one of the reasons given here. Nothing in this file keeps a clock or touches the kernel.

/// What a stream's descriptor is.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum StreamKind {
    Tcp,
    Unix,
    /// A Unix socket that keeps message boundaries. A pool buffer would cut a large packet, so it is read directly.
    Packets,
    /// Non-blocking. It is read directly, so that nothing leaves it unless a caller is there to take it, and
    /// written directly, because a write in the ring raises SIGPIPE.
    Pipe,
    /// A standard stream. Its flags are not ours to change, and other programs may use it next.
    Standard(Inherited),
    /// What a `File` is open on, if that is no regular file. Its flags are not ours to change either.
    OfFile(Inherited),
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Inherited {
    Socket,
    Pipe,
    /// A terminal, or anything else that may block although it has polled as ready.
    Device,
    File,
}

impl StreamKind {
    /// Whether it is a socket that this process may shut down or reset.
    #[inline]
    pub(in crate::io) fn is_own_socket(self) -> bool {
        matches!(self, StreamKind::Tcp | StreamKind::Unix | StreamKind::Packets)
    }
}

/// How busy the loop is.
#[derive(Clone, Copy)]
pub(in crate::io) struct Load {
    /// How many jobs the turn began with, which is about how many streams it serves.
    pub(in crate::io) jobs: usize,
    /// The size of one buffer of the pool.
    pub(in crate::io) buffer_size: usize,
    /// A simulation gives sockets a latency, which only an operation in the ring can wait out.
    pub(in crate::io) needs_ring: bool,
}

/// From this size on, a copy costs more than a system call. So a slice is sent or filled in place, and an owned
/// buffer is queued as it is.
pub(in crate::io) const WORTH_A_CALL: usize = 12 * 1024;
/// From this size on, a message is received and sent directly.
const LARGE_MESSAGE: usize = 32 * 1024 - 64;
/// A buffer that clones share is queued as it is from this size on.
const WORTH_SHARING: usize = 1024;

/// What a direct transfer of [`WORTH_A_CALL`] or more takes from the task's budget of 128, for each 256 KiB.
const LARGE_TRANSFER_COST: u32 = 32;
/// What a splice takes, beyond the cost of its read.
pub(in crate::io) const SPLICE_COST: u32 = 8;

/// The most that one direct read takes for the stream's own buffer. With its padding, a block is a power of two.
const LARGE_READ: usize = 128 * 1024 - 64;
/// More than the largest packet that a Unix socket sends with default settings.
const PACKET_READ: usize = 256 * 1024 - 64;
/// The most that one read of standard input takes.
pub(in crate::io) const STANDARD_READ: usize = 64 * 1024;
/// After a large message, this many small ones in a row lead back to the ring.
const SMALL_READS_BEFORE_RING: u8 = 4;
/// A Unix stream that has had this many receives, and no sign of descriptors, is taken to carry only bytes.
const RECEIVES_WITHOUT_FDS: u8 = 16;

/// The most that one splice takes, which bounds what can end up in the writer's queue.
pub(in crate::io) const SPLICE_CHUNK: usize = 128 * 1024;
/// The most that one gathered write queues. With the high-water mark, it bounds the queue.
pub(in crate::io) const MOST_PER_WRITE: usize = 256 * 1024;
/// The most that one direct send offers, so that a peer which reads fast cannot keep the loop in the call.
pub(in crate::io) const MOST_PER_SEND: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(in crate::io) enum ReadRoute {
    /// A receive into a buffer of the pool.
    Ring,
    /// A poll, and then a read straight into the final place, which is still in cache when the reader gets to it.
    Direct,
    /// A read in the ring that starts only when a caller is there and bytes are too, so that one which has timed out
    /// takes nothing from the next program.
    RingWhenReady,
}

/// What a stream remembers of its last reads, from which the next one's route follows.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub(in crate::io) struct ReadHistory {
    direct_reads_left: u8,
    /// How many receives it has had, up to [`RECEIVES_WITHOUT_FDS`].
    receives: u8,
    carries_fds: bool,
}

impl ReadHistory {
    #[inline]
    pub(in crate::io) fn route(self, kind: StreamKind) -> ReadRoute {
        match kind {
            StreamKind::Tcp | StreamKind::Unix if self.direct_reads_left == 0 => ReadRoute::Ring,
            StreamKind::Standard(_) | StreamKind::OfFile(_) => ReadRoute::RingWhenReady,
            _ => ReadRoute::Direct,
        }
    }

    /// After the ring has brought `len` bytes. One that fills its buffer may be part of a message of any size.
    #[inline]
    pub(in crate::io) fn after_receive(self, len: usize, load: Load) -> ReadHistory {
        let history = ReadHistory { receives: RECEIVES_WITHOUT_FDS.min(self.receives + 1), ..self };
        if !is_large(len, load) || load.needs_ring {
            return history;
        }
        ReadHistory { direct_reads_left: SMALL_READS_BEFORE_RING, ..history }
    }

    /// After [`WORTH_A_CALL`] or more were copied to the caller's slice, which a direct read would have filled.
    pub(in crate::io) fn after_large_copy(self, load: Load) -> ReadHistory {
        if load.needs_ring { self } else { ReadHistory { direct_reads_left: SMALL_READS_BEFORE_RING, ..self } }
    }

    pub(in crate::io) fn with_fds(self) -> ReadHistory {
        ReadHistory { carries_fds: true, ..self }
    }

    /// Whether a Unix stream may have one receive for many messages. The kernel cannot stop that at a descriptor, so a
    /// burst of them would be in the process before any reader had asked.
    #[inline]
    pub(in crate::io) fn expects_no_fds(self) -> bool {
        self.receives == RECEIVES_WITHOUT_FDS && !self.carries_fds
    }

    /// After the ring found no buffer, or would not wait.
    pub(in crate::io) fn after_refusal(self) -> ReadHistory {
        ReadHistory { direct_reads_left: self.direct_reads_left.max(1), ..self }
    }

    /// After a direct read has brought `len` bytes, which with `in_place` went to the caller's slice.
    #[inline]
    pub(in crate::io) fn after_direct_read(self, len: usize, in_place: bool, load: Load) -> ReadHistory {
        let stays = is_large(len, load) || (in_place && len >= WORTH_A_CALL);
        let direct_reads_left = if stays { SMALL_READS_BEFORE_RING } else { self.direct_reads_left.saturating_sub(1) };
        ReadHistory { direct_reads_left, ..self }
    }

    /// Whether the next bytes are likely to be enough for a splice to pay. One small read may be a large message's tail.
    #[inline]
    pub(in crate::io) fn favours_splice(self, kind: StreamKind) -> bool {
        kind == StreamKind::Tcp && self.direct_reads_left >= SMALL_READS_BEFORE_RING - 1
    }
}

/// Whether a message that the runtime's buffers hold goes by direct calls. The ring saves two calls for each, but holds
/// all of a turn's messages at once, where direct calls reuse one buffer that stays in cache.
#[inline]
fn is_large(len: usize, load: Load) -> bool {
    len >= LARGE_MESSAGE.min(load.buffer_size)
}

/// How much a direct read into the stream's own buffer asks for.
#[inline]
pub(in crate::io) fn read_room(kind: StreamKind) -> usize {
    if kind == StreamKind::Packets { PACKET_READ } else { LARGE_READ }
}

/// Whether a direct read fills the caller's `len` bytes instead of the stream's own buffer.
#[inline]
pub(in crate::io) fn reads_in_place(kind: StreamKind, len: usize) -> bool {
    len >= if kind == StreamKind::Packets { PACKET_READ } else { WORTH_A_CALL }
}

/// What a direct transfer of `len` bytes takes from the task's budget, beyond the unit that every call spends.
#[inline]
pub(in crate::io) fn direct_cost(len: usize) -> u32 {
    if len < WORTH_A_CALL { 0 } else { LARGE_TRANSFER_COST * (len.min(MOST_PER_SEND) / MOST_PER_WRITE).max(1) as u32 }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(in crate::io) enum SendRoute {
    /// A send that does not wait for room.
    Ring,
    Direct,
    /// A write on a kernel worker, where it cannot block the loop, and a broken pipe's signal reaches nobody.
    Worker,
    /// A write on a blocking thread, because the ring does not lock a file's position, which other processes share.
    Thread,
}

/// The bytes that are about to be sent.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(in crate::io) enum ToSend {
    /// A call has just brought a slice, which the ring could take only as a copy.
    Slice,
    /// A call has just brought a buffer.
    Buffer,
    /// They were queued, in this many pieces.
    Queued(usize),
    /// The peer has made room for what was queued.
    QueuedWithRoom,
}

/// `is_repeat` is whether this stream had the last write, with no read since. `is_first_send` tells whether the turn has
/// sent nothing yet. It is asked only where that matters.
#[inline]
pub(in crate::io) fn send_route(
    kind: StreamKind,
    what: ToSend,
    len: usize,
    is_repeat: bool,
    load: Load,
    is_first_send: impl FnOnce() -> bool,
) -> SendRoute {
    let is_direct = match (kind, what) {
        (StreamKind::Standard(Inherited::File), _) => return SendRoute::Thread,
        (StreamKind::Standard(Inherited::Pipe | Inherited::Device), _) => return SendRoute::Worker,
        (StreamKind::OfFile(Inherited::Pipe | Inherited::Device), _) => return SendRoute::Worker,
        (StreamKind::Pipe, _) => true,
        _ if load.needs_ring => false,
        (_, ToSend::QueuedWithRoom) => true,
        // One call takes many pieces, where the ring would take one in each turn.
        (_, ToSend::Queued(pieces)) => pieces > 1,
        // A task that writes again and again would wait a turn for each.
        _ if is_repeat => true,
        // The ring would have nothing to batch a lone job's first send with.
        _ if load.jobs == 1 && is_first_send() => true,
        (_, ToSend::Slice) => len >= WORTH_A_CALL,
        (_, ToSend::Buffer) => len >= WORTH_A_CALL && is_large(len, load),
    };
    if is_direct { SendRoute::Direct } else { SendRoute::Ring }
}

/// Whether `write_some` or a write trait queues its `len` bytes, to leave with the rest of the turn's. Otherwise it is a
/// direct call, since only that can return a count that the kernel has taken, and take nothing if it is dropped.
#[inline]
pub(in crate::io) fn gathers_write(kind: StreamKind, is_asked: bool, len: usize) -> bool {
    // A call on a standard stream could block.
    matches!(kind, StreamKind::Standard(_)) || (is_asked && len < 16 * 1024)
}

/// Whether a buffer that has to wait behind other bytes is copied to their end, so that they leave in one send.
#[inline]
pub(in crate::io) fn copies_into_queue(len: usize, is_shared: bool) -> bool {
    len < if is_shared { WORTH_SHARING } else { WORTH_A_CALL }
}

/// Whether `len` unread bytes should move out of the `block` that holds them, so that a few tie up little memory.
#[inline]
pub(in crate::io) fn leaves_block(len: usize, block: usize) -> bool {
    block > 4096 && len < block / 8
}

#[cfg(test)]
mod tests;
