//! Sending a file to a stream.
//!
//! `sendfile(2)` saves both copies, but would block the loop on a part that is not cached, and the ring's splice would
//! hold a kernel thread for each slow client. So it is used only for what is known to be cached, and the rest is read
//! and sent.

use super::{AlignedBuf, File};
use crate::io::{WriteStream, Writer};
use crate::io_loop::budget;
use crate::ring::{Buf, OpKind, spare};
use crate::sys::{fd, transfer};
use std::io;
use std::ops::{Bound, RangeBounds};
use std::os::fd::AsFd;

/// What a download holds while its client is slow.
const COPIED_CHUNK: usize = 64 * 1024;
const CACHED_CHUNK: usize = 256 * 1024;
const CACHED_CHUNK_COST: u32 = 64;

impl File {
    /// Sends the bytes in `range` to `stream`, after what that has queued, and returns their number once the kernel
    /// has them all. It stops early at the end of the file. The file position stays.
    ///
    /// The kernel may read the file after this returns, so a later change to it may reach the peer.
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
        let (writer, mut offset) = (stream.writer(), start);
        loop {
            writer.flush().await?;
            let left = usize::try_from(end.saturating_sub(offset)).unwrap_or(usize::MAX);
            offset += match self.send_cached(writer, offset, left.min(CACHED_CHUNK)) {
                Some(count @ 1..) => count as u64,
                _ => match self.read_chunk(offset, left.min(COPIED_CHUNK)).await? {
                    chunk if chunk.is_empty() => return Ok(offset - start),
                    chunk => {
                        let len = chunk.len() as u64;
                        writer.commit_buf(chunk).map(|()| len)?
                    }
                },
            };
        }
    }

    /// `None` leaves the waiting, or the telling of an error, to a read and a send.
    fn send_cached(&self, writer: &Writer, offset: u64, len: usize) -> Option<usize> {
        let (handle, traits) = (self.open.binding.check().ok()?, self.open.traits());
        let socket = writer.idle_socket().filter(|_| len > 0 && !traits.is_direct && !traits.is_stream)?;
        budget::charge(CACHED_CHUNK_COST);
        let send = || transfer::send_file(self.as_fd(), socket, offset, len);
        fd::is_cached(self.as_fd(), offset, len).then(|| handle.ring().direct(OpKind::Send, send).ok())?
    }

    async fn read_chunk(&self, offset: u64, len: usize) -> io::Result<Buf> {
        if self.open.traits().is_direct {
            let skip = (offset % AlignedBuf::ALIGNMENT as u64) as usize;
            let (result, blocks) =
                self.read_owned_at(AlignedBuf::with_capacity(COPIED_CHUNK), offset - skip as u64).await;
            let wanted = blocks.get(skip..result?).unwrap_or_default();
            return Ok(Buf::copy_from_slice(&wanted[..wanted.len().min(len)]));
        }
        let (result, mut bytes) = self.read_owned_at(spare::take(len), offset).await;
        bytes.truncate(result?.min(len));
        Ok(bytes.into())
    }
}
