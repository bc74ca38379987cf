//! Bytes in one block, first in and first out. An empty queue holds no memory.

use crate::buf::vec_cache;
use std::mem;

/// An empty queue's first block is as large as the last burst was, up to this.
const LARGEST_FIRST_BLOCK: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct ByteQueue {
    block: Vec<u8>,
    /// Those before this have been consumed.
    start: usize,
    first_block: usize,
}

impl ByteQueue {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.block[self.start..]
    }

    /// The block, with room for the caller to add `len` bytes at its end.
    #[inline]
    pub(super) fn append(&mut self, len: usize) -> &mut Vec<u8> {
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
    pub(super) fn consume(&mut self, len: usize) {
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
