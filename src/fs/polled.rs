//! A file's position as poll-style calls, for those who have the file to themselves: other crates' traits, and
//! [`BufWriter`](super::BufWriter).

use super::File;
use crate::io_loop::budget;
use std::io;
use std::task::{Context, Poll, ready};

impl File {
    /// Waits until earlier writes have ended, and returns the failure of one that was accepted.
    pub(super) fn poll_ready_to_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(budget::poll_spend(cx));
        self.cursor.get_mut().poll_begin_write(cx, &self.open)
    }
}

#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod for_traits {
    use super::*;
    use crate::fs::buf_writer::Batch;
    use crate::fs::route::BUFFER_SIZE;
    use std::io::{IoSlice, SeekFrom};

    impl File {
        pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            ready!(budget::poll_spend(cx));
            self.poll_flush_in_turn(cx)
        }

        /// Flushes, and returns the failure that the file has kept, as a close would.
        pub(crate) fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.poll_flush(cx).map(|flushed| flushed.and(self.open.ledger.check()))
        }

        pub(crate) fn poll_fill_buf(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
            let cursor = self.cursor.get_mut();
            ready!(cursor.poll_begin(cx, &self.open))?;
            ready!(cursor.poll_buffer(&self.open, BUFFER_SIZE, |buffer, file| buffer.poll_any(file, cx)))?;
            Poll::Ready(Ok(&cursor.buffer.unread))
        }

        pub(crate) fn discard(&mut self, count: usize) {
            self.cursor.get_mut().consume(&self.open, count);
        }

        /// Copies the first bytes of `slices`, starts to write them, and returns their number.
        pub(crate) fn poll_accept(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
            ready!(self.poll_ready_to_accept(cx))?;
            let len = self.open.len_of_one_write(slices);
            let mut batch = Batch::at_position(&self.open, len);
            slices.iter().for_each(|slice| batch.push(&slice[..slice.len().min(batch.room())]));
            self.open.write_accepted(batch.into());
            Poll::Ready(Ok(len))
        }

        pub(crate) fn poll_seek(&mut self, cx: &mut Context<'_>, to: SeekFrom) -> Poll<io::Result<u64>> {
            ready!(budget::poll_spend(cx));
            self.cursor.get_mut().poll_seek(cx, &self.open, to)
        }

        /// Where the seek goes that tokio's trait has started and not yet completed.
        #[cfg(feature = "tokio")]
        pub(crate) fn started_seek(&mut self) -> &mut Option<SeekFrom> {
            &mut self.started_seek
        }
    }
}
