//! Bytes in one block, first in and first out. An empty queue holds no memory.

use crate::ring::spare;
use std::mem;

/// The first block has room for a burst of small datagrams.
const FIRST_BLOCK: usize = 8 * 1024;

#[derive(Default)]
pub(super) struct ByteQueue {
    block: Vec<u8>,
    /// Those before this have been consumed.
    start: usize,
}

impl ByteQueue {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.block[self.start..]
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        if self.block.capacity() - self.block.len() < bytes.len() {
            self.move_to_new_block(bytes.len());
        }
        self.block.extend_from_slice(bytes);
    }

    fn move_to_new_block(&mut self, room: usize) {
        let mut block = spare::take((2 * self.bytes().len() + room).max(FIRST_BLOCK));
        block.extend_from_slice(self.bytes());
        spare::give(mem::replace(self, ByteQueue { block, start: 0 }).block);
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start == self.block.len() {
            spare::give(mem::take(self).block);
        }
    }
}
