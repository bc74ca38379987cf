//! The bytes that a stream has accepted and not yet handed to a send, in order.

use super::route;
use crate::buf::Buf;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

/// The most pieces that one direct send takes.
const MOST_PIECES: usize = 256;

/// It holds no pool buffer, since it may have to wait for a slow peer.
#[derive(Default)]
pub(super) struct SendQueue {
    /// Buffers that come before `tail`. None is empty, and neither is the list.
    #[expect(clippy::box_collection, reason = "most streams never have any, and pay for one word")]
    earlier: Option<Box<VecDeque<Buf>>>,
    /// The newest bytes. Small writes gather here, so that they leave in one send.
    tail: Buf,
}

impl SendQueue {
    #[inline]
    pub(super) fn pieces(&self) -> usize {
        self.earlier.as_ref().map_or(0, |earlier| earlier.len()) + usize::from(!self.tail.is_empty())
    }

    #[inline]
    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
    }

    pub(super) fn push_buf(&mut self, mut buf: Buf) {
        if route::copies_into_queue(buf.len(), buf.is_shared()) {
            return self.push_bytes(&buf);
        }
        buf.leave_pool();
        let pieces = [mem::take(&mut self.tail), buf].into_iter().filter(|piece| !piece.is_empty());
        self.earlier.get_or_insert_default().extend(pieces);
    }

    /// Puts back what a send left of the first piece.
    pub(super) fn push_front(&mut self, mut rest: Buf) {
        rest.leave_pool();
        self.earlier.get_or_insert_default().push_front(rest);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Buf {
        let Some(earlier) = &mut self.earlier else { return mem::take(&mut self.tail) };
        let first = earlier.pop_front().expect("the list is not empty");
        if earlier.is_empty() {
            self.earlier = None;
        }
        first
    }

    pub(super) fn slices(&self) -> Vec<IoSlice<'_>> {
        let pieces = self.earlier.iter().flat_map(|earlier| earlier.iter()).chain([&self.tail]);
        pieces.filter(|piece| !piece.is_empty()).take(MOST_PIECES).map(|piece| IoSlice::new(piece)).collect()
    }

    /// Drops the first `count` bytes.
    pub(super) fn advance(&mut self, mut count: usize) {
        while count > 0 {
            let first = self.earlier.as_mut().and_then(|earlier| earlier.front_mut()).unwrap_or(&mut self.tail);
            if count < first.len() {
                return first.advance(count);
            }
            count -= self.pop().len();
        }
    }
}
