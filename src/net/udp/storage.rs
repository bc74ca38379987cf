//! Datagrams that wait in memory, to be received or to be sent. They are packed end to end, so a small one takes little
//! memory, and an empty store holds no block.

use crate::buf::vec_cache;
use crate::sys::message::{Datagram, InetName, Outgoing};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::{iter, mem};

/// An empty queue's first block is as large as the last burst was, up to this.
const LARGEST_FIRST_BLOCK: usize = 256 * 1024;

/// Bytes in one block, first in and first out.
#[derive(Default)]
struct ByteQueue {
    block: Vec<u8>,
    /// Those before this have been consumed.
    start: usize,
    first_block: usize,
}

impl ByteQueue {
    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.block[self.start..]
    }

    /// The block, with room for the caller to add `len` bytes at its end.
    #[inline]
    fn append(&mut self, len: usize) -> &mut Vec<u8> {
        if self.block.capacity() - self.block.len() < len {
            self.move_to_new_block(len);
        }
        &mut self.block
    }

    fn move_to_new_block(&mut self, room: usize) {
        let mut block = vec_cache::take((2 * self.bytes().len() + room).max(self.first_block));
        block.extend_from_slice(self.bytes());
        self.start = 0;
        vec_cache::give(mem::replace(&mut self.block, block));
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start == self.block.len() {
            self.release_block();
        }
    }

    fn release_block(&mut self) {
        self.first_block = mem::take(&mut self.start).min(LARGEST_FIRST_BLOCK);
        vec_cache::give(mem::take(&mut self.block));
    }
}

/// A record is the length of the control messages, that of the payload, the source, and then those two.
const HEADER: usize = 2 * size_of::<u32>() + size_of::<InetName>();

/// Datagrams that were read ahead and wait for a caller.
#[derive(Default)]
pub(super) struct HeldDatagrams {
    records: ByteQueue,
    count: usize,
}

impl HeldDatagrams {
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.records.bytes().len()
    }

    #[inline]
    pub(super) fn push(&mut self, Datagram { source, control, payload }: Datagram<'_>) {
        let record = self.records.append(HEADER + control.len() + payload.len());
        record.extend_from_slice(&(control.len() as u32).to_ne_bytes());
        record.extend_from_slice(&(payload.len() as u32).to_ne_bytes());
        record.extend_from_slice(source);
        if !control.is_empty() {
            record.extend_from_slice(control);
        }
        record.extend_from_slice(payload);
        self.count += 1;
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<Datagram<'_>> {
        let (control_len, rest) = self.records.bytes().split_first_chunk()?;
        let (payload_len, rest) = rest.split_first_chunk()?;
        let (source, rest) = rest.split_first_chunk()?;
        let (control, rest) = rest.split_at(u32::from_ne_bytes(*control_len) as usize);
        Some(Datagram { source, control, payload: &rest[..u32::from_ne_bytes(*payload_len) as usize] })
    }

    #[inline(always)]
    pub(super) fn remove_first(&mut self) {
        if let Some(Datagram { control, payload, .. }) = self.first() {
            self.records.consume(HEADER + control.len() + payload.len());
            self.count -= 1;
        }
    }
}

/// The most datagrams, and the most bytes, that every kernel cuts out of one message, over IPv4 and IPv6 alike.
const MAX_SEGMENTS: usize = 64;
const MAX_SEGMENTED_BYTES: usize = 65_000;
/// What a datagram counts for at least against the queue's limits, so that empty ones are bounded too.
const LEAST_WEIGHT: usize = 32;
/// An empty queue keeps room for at most this many entries.
const KEPT_ENTRIES: usize = 64;

#[derive(Clone, Copy)]
struct UnsentEntry {
    to: Option<SocketAddr>,
    len: usize,
}

/// Datagrams that wait to be sent, and how they are grouped into messages for the kernel.
#[derive(Default)]
pub(super) struct Unsent {
    entries: VecDeque<UnsentEntry>,
    /// The datagrams' bytes, end to end.
    payloads: ByteQueue,
    /// How many datagrams have ever left the queue.
    removed: u64,
}

impl Unsent {
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.payloads.bytes().len()
    }

    /// The size that the queue's limits apply to.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.bytes().max(self.count() * LEAST_WEIGHT)
    }

    pub(super) fn removed(&self) -> u64 {
        self.removed
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8], to: Option<SocketAddr>) {
        self.payloads.append(bytes.len()).extend_from_slice(bytes);
        self.entries.push_back(UnsentEntry { to, len: bytes.len() });
    }

    /// Removes the first `count` datagrams.
    pub(super) fn remove(&mut self, count: usize) {
        let len = self.entries.drain(..count).map(|entry| entry.len).sum();
        self.payloads.consume(len);
        self.removed += count as u64;
        if self.entries.is_empty() {
            self.entries.shrink_to(KEPT_ENTRIES);
        }
    }

    /// The messages that carry the datagrams, each with how many it carries. If `may_join`, neighbours with one address
    /// and one size make one message, which a shorter datagram may end.
    pub(super) fn messages(&self, may_join: bool) -> impl Iterator<Item = (Outgoing<'_>, usize)> {
        let (mut entries, mut rest) = (self.entries.iter().peekable(), self.payloads.bytes());
        iter::from_fn(move || {
            let &UnsentEntry { to, len: size } = entries.next()?;
            let (mut count, mut len) = (1, size);
            while may_join
                && count < MAX_SEGMENTS
                && len == count * size
                && let Some(next) = entries.next_if(|next| {
                    (1..=size).contains(&next.len) && next.to == to && len + next.len <= MAX_SEGMENTED_BYTES
                })
            {
                (count, len) = (count + 1, len + next.len);
            }
            let bytes = rest.split_off(..len)?;
            Some((Outgoing { bytes, to, segment_size: (count > 1).then_some(size as u16) }, count))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_join_only_where_the_kernel_would_cut_them_apart_again() {
        let counts = |datagrams: &[(u16, usize)], may_join| {
            let mut unsent = Unsent::default();
            datagrams.iter().for_each(|&(port, len)| unsent.push(&vec![0; len], Some(([127, 0, 0, 1], port).into())));
            unsent.messages(may_join).map(|(_, count)| count).collect::<Vec<_>>()
        };
        assert_eq!(counts(&[(1, 10), (1, 10), (2, 10), (1, 10)], true), [2, 1, 1]);
        assert_eq!(counts(&[(1, 10), (1, 5), (1, 5), (1, 10)], true), [2, 1, 1]);
        assert_eq!(counts(&[(1, 10), (1, 0), (1, 0)], true), [1, 1, 1]);
        assert_eq!(counts(&[(1, 10); 65], true), [64, 1]);
        assert_eq!(counts(&[(1, 30_000); 3], true), [2, 1]);
        assert_eq!(counts(&[(1, 70_000), (1, 1)], true), [1, 1]);
        assert_eq!(counts(&[(1, 10); 2], false), [1, 1]);
    }
}
