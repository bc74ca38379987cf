//! Reading and writing at an offset. Any number of these may run at once, and none moves the file position.

use super::open_file::{CHUNK, bytes_read, progress, unexpected_end};
use super::{File, FileBuf};
use crate::io_loop::{Handle, budget};
use crate::ring::ops::Place;
use crate::sys::transfer::Target;
use std::future::poll_fn;
use std::io;
use std::task::ready;

impl File {
    /// Spends budget, as what follows may not have to wait.
    #[inline]
    async fn begin_at(&self, offset: u64) -> io::Result<(&Handle, Place)> {
        let begin = |cx: &mut std::task::Context<'_>| {
            ready!(budget::poll_spend(cx));
            self.open.binding.poll_check(cx)
        };
        Ok((poll_fn(begin).await?, self.open.place_at(offset)?))
    }

    #[inline]
    async fn read_once_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let (handle, place) = self.begin_at(offset).await?;
        let len = buf.len().min(CHUNK);
        let asked = handle.ring().direct_len(len);
        if let Some(result) = self.open.read_cached(handle, place, Target::Slice(&mut buf[..asked])) {
            return result;
        }
        let bytes = bytes_read(self.open.start_read(handle, place, len).await)?;
        buf[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    /// Whether a read that has got `count` of the `wanted` bytes so far, `last` of them in the last step, is over.
    #[inline]
    fn is_read_over(&self, wanted: usize, count: usize, last: usize) -> bool {
        // Past a short step, the next one would be misaligned, or might wait for a device.
        let traits = self.open.traits();
        count == wanted || last == 0 || ((traits.is_direct || traits.is_stream) && last < CHUNK)
    }

    /// Reads into `buf` from `offset`, and returns the number of bytes. In a regular file that is less than asked for
    /// only at the end, or before an error.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call may have filled part of `buf`.
    #[inline]
    pub async fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut count = 0;
        loop {
            let last = match self.read_once_at(&mut buf[count..], offset + count as u64).await {
                Err(_) if count > 0 => 0,
                result => result?,
            };
            count += last;
            if self.is_read_over(buf.len(), count, last) {
                return Ok(count);
            }
        }
    }

    /// Fills `buf` from `offset`, or fails with `UnexpectedEof`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call may have filled part of `buf`.
    pub async fn read_exact_at(&self, mut buf: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buf.is_empty() {
            match self.read_once_at(buf, offset).await? {
                0 => return Err(unexpected_end()),
                count => (buf, offset) = (&mut buf[count..], offset + count as u64),
            }
        }
        Ok(())
    }

    /// As [`read_at`](Self::read_at), with no copy. It replaces the contents of `buf`, up to its capacity.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call drops `buf`, once the kernel has let go of it.
    pub async fn read_owned_at<B: FileBuf>(&self, buf: B, offset: u64) -> (io::Result<usize>, B) {
        let ((mut vec, room), mut count) = (buf.into_room(), 0);
        let result = loop {
            let last = match self.begin_at(offset + count as u64).await {
                Ok((handle, place)) => {
                    let asked = handle.ring().direct_len((room - count).min(CHUNK));
                    if let Some(result) = self.open.read_cached(handle, place, Target::Spare(&mut vec, asked)) {
                        result
                    } else {
                        let result;
                        (result, vec) = self.open.start_read_into(handle, place, vec, room - count).await;
                        result
                    }
                }
                Err(error) => Err(error),
            };
            match last {
                Ok(last) if !self.is_read_over(room, count + last, last) => count += last,
                Err(error) if count == 0 => break Err(error),
                last => break Ok(count + last.unwrap_or(0)),
            }
        };
        (result, B::from_room(vec, room))
    }

    /// Writes some of `bytes` at `offset`, and returns their number. In append mode they go to the end instead.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have written any part of its bytes, or may yet. A failure goes to the error handler.
    pub async fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        let (handle, place) = self.begin_at(offset).await?;
        let copy = self.open.copy_of(&bytes[..bytes.len().min(CHUNK)]);
        let (result, _) = self.open.start_write(handle, place, copy, 0).await;
        self.open.note_change();
        result
    }

    /// Writes all of `bytes` at `offset`, and returns once the kernel has them.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at).
    pub async fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let count = progress(self.write_at(bytes, offset).await)?;
            (bytes, offset) = (&bytes[count..], offset + count as u64);
        }
        Ok(())
    }

    /// As [`write_all_at`](Self::write_all_at), with no copy. It gives `buf` back unchanged.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at). A dropped call drops `buf`, once the kernel has let go of it.
    pub async fn write_all_owned_at<B: FileBuf>(&self, mut buf: B, offset: u64) -> (io::Result<()>, B) {
        let mut written = 0;
        while written < buf.as_ref().len() {
            let (handle, place) = match self.begin_at(offset + written as u64).await {
                Ok(begun) => begun,
                Err(error) => return (Err(error), buf),
            };
            let result;
            (result, buf) = self.open.start_write(handle, place, buf, written).await;
            self.open.note_change();
            match progress(result) {
                Ok(count) => written += count,
                Err(error) => return (Err(error), buf),
            }
        }
        (Ok(()), buf)
    }
}
