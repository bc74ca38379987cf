//! Sending a file to a stream.
//!
//! `sendfile(2)` saves both copies, but would block the loop on a part that is not cached, and the ring's splice would
//! hold a kernel thread for each slow client. So it is used only for what is known to be cached, and the rest is read
//! and sent.

use super::File;
use super::descriptor::Kind;
use super::read_ahead::ReadAhead;
use super::route::{BUFFER_SIZE, DIRECT_READS_PER_DOWNLOAD, SENDFILE_CHUNK, SENDFILE_COST};
use crate::io::{WriteStream, Writer};
use crate::io_loop::budget;
use crate::ring::OpKind;
use crate::sys::{file, transfer};
use std::future::poll_fn;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::os::fd::AsFd;

impl File {
    /// Sends the bytes in `range` to `stream`, after what that has queued, and returns their number once the kernel
    /// has them all. It stops early at the end of the file. The file position stays.
    ///
    /// A file that has been written through this handle is copied, so it may be overwritten once this returns. Of any
    /// other the kernel sends the cached pages themselves, as `sendfile(2)` does: replace that by a rename.
    ///
    /// ```no_run
    /// # async fn download(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
    /// ringloop::fs::File::open("film.mkv").await?.send_to(&mut stream, ..).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// A dropped call has sent some first part of the range.
    pub async fn send_to(
        &self,
        stream: &mut (impl WriteStream + ?Sized),
        range: impl RangeBounds<u64>,
    ) -> io::Result<u64> {
        let edge = |bound: Bound<&u64>, past_included, past_excluded, unbounded| match bound {
            Bound::Included(offset) => offset.saturating_add(past_included),
            Bound::Excluded(offset) => offset.saturating_add(past_excluded),
            Bound::Unbounded => unbounded,
        };
        let (start, end) = (edge(range.start_bound(), 0, 1, 0), edge(range.end_bound(), 1, 0, u64::MAX));
        let (writer, mut offset, mut direct_reads) = (stream.writer(), start, ReadAhead::default());
        loop {
            writer.flush().await?;
            self.begin_at(offset).await?;
            let left = usize::try_from(end.saturating_sub(offset)).unwrap_or(usize::MAX);
            if let Some(count @ 1..) = self.send_cached(writer, offset, left.min(SENDFILE_CHUNK)) {
                offset += count as u64;
                continue;
            }
            let chunk = if self.open.traits().is_direct {
                poll_fn(|cx| {
                    std::task::ready!(self.open.binding.poll_check(cx))?;
                    direct_reads.poll_next(cx, &self.open, offset..end, BUFFER_SIZE, DIRECT_READS_PER_DOWNLOAD)
                })
                .await?
            } else {
                self.read_buf_at(left.min(BUFFER_SIZE), offset).await?
            };
            if chunk.is_empty() {
                return Ok(offset - start);
            }
            offset += chunk.len() as u64;
            writer.commit_buf(chunk)?;
        }
    }

    /// `None` leaves the waiting, or the telling of an error, to a read and a send.
    fn send_cached(&self, writer: &Writer, offset: u64, len: usize) -> Option<usize> {
        let (ring, traits) = (self.open.handle().ring(), self.open.traits());
        // The socket gets the pages themselves, which a writer may change before they leave.
        let is_settled = self.open.changes.get() == 0;
        let suits = len > 0
            && traits.kind == Kind::Local
            && !traits.is_direct
            && is_settled
            && ring.allows_direct(OpKind::Read);
        let socket = writer.idle_socket().filter(|_| suits && file::is_in_memory(self.open.as_fd(), offset, len))?;
        budget::charge(SENDFILE_COST);
        let count = ring.direct(OpKind::Send, || transfer::send_file(self.open.as_fd(), socket, offset, len));
        let count = count.inspect_err(|error| writer.note_direct_error(error)).ok()?;
        ring.count_bytes(OpKind::Read, count);
        Some(count)
    }
}
