//! Datagrams that wait to be sent, and how they are grouped into messages for the kernel.

use super::byte_queue::ByteQueue;
use crate::sys::batch::Outgoing;
use std::collections::VecDeque;
use std::iter;
use std::net::SocketAddr;

/// The most datagrams, and the most bytes, that every kernel cuts out of one message, over IPv4 and IPv6 alike.
const MAX_SEGMENTS: usize = 64;
const MAX_SEGMENTED_BYTES: usize = 65_000;
/// What a datagram counts for at least against the queue's limits, so that empty ones are bounded too.
const LEAST_WEIGHT: usize = 32;
/// An empty queue keeps room for at most this many entries.
const KEPT_ENTRIES: usize = 64;

#[derive(Clone, Copy)]
struct Entry {
    to: Option<SocketAddr>,
    len: usize,
}

#[derive(Default)]
pub(super) struct Unsent {
    entries: VecDeque<Entry>,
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
        self.entries.push_back(Entry { to, len: bytes.len() });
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
            let &Entry { to, len: size } = entries.next()?;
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
