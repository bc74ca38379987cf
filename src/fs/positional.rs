//! Reading and writing at an offset. Any number of these may run at once, and none moves the file position.

use super::run::{Answer, Pending};
use super::steps::CHUNK;
use super::transfer::{WriteAt, progress, unexpected_end};
use super::{File, FileBuf};
use crate::buf::{AlignedBuf, Buf, Room, vec_cache};
use crate::io_loop::{Handle, budget};
use crate::sys::transfer::Target;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// The most buffers that the kernel takes in one write.
const MOST_PIECES: usize = libc::UIO_MAXIOV as usize;

impl File {
    /// Spends budget, as what follows may not have to wait.
    #[inline]
    pub(super) async fn begin_at(&self, offset: u64) -> io::Result<&Handle> {
        let begin = |cx: &mut Context<'_>| {
            ready!(budget::poll_spend(cx));
            let handle = ready!(self.open.binding.poll_check(cx))?;
            // The ring would take the largest offset for the file position.
            if offset > i64::MAX as u64 {
                return Poll::Ready(Err(io::Error::from_raw_os_error(libc::EINVAL)));
            }
            self.open.poll_accepted(cx).map_ok(|()| handle)
        };
        poll_fn(begin).await
    }

    /// Appends at most `len` bytes to `into`, which has room for them.
    #[inline]
    async fn read_once_into<R: Room>(
        &self,
        handle: &Handle,
        offset: u64,
        mut into: R,
        len: usize,
    ) -> (io::Result<usize>, R) {
        let cached =
            self.open.read_cached(handle, offset, Target::Room(&mut into, handle.ring().direct_len(len.min(CHUNK))));
        match cached {
            Some(result) => (result, into),
            None if handle.ring().is_closed() => (self.open.binding.check().map(|_| 0), into),
            None => self.open.start_read(Some(offset), into, len).await,
        }
    }

    #[inline]
    async fn read_once_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let (handle, len) = (self.begin_at(offset).await?, buf.len().min(CHUNK));
        let bytes = if let Some(result) =
            self.open.read_cached(handle, offset, Target::Slice(&mut buf[..handle.ring().direct_len(len)]))
        {
            return result;
        } else if self.open.traits().is_direct {
            let (result, bytes) = self.open.start_read(Some(offset), AlignedBuf::with_capacity(len), len).await;
            result.map(|_| Buf::from(bytes))?
        } else {
            let (result, bytes) = self.open.start_read(Some(offset), vec_cache::take(len), len).await;
            result.map(|_| Buf::from(bytes))?
        };
        buf[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    /// Whether a read that has got `count` of the `wanted` bytes so far, `last` of them in the last step, is over.
    #[inline]
    fn is_read_over(&self, wanted: usize, count: usize, last: usize) -> bool {
        // Past a short step, the next one would be misaligned, or might wait for a device.
        let traits = self.open.traits();
        count == wanted || last == 0 || ((traits.is_direct || traits.kind.is_stream()) && !last.is_multiple_of(CHUNK))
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
    #[inline]
    pub async fn read_owned_at<B: FileBuf>(&self, buf: B, offset: u64) -> (io::Result<usize>, B) {
        let len = buf.read_len();
        self.read_owned_len_at(buf, len, offset).await
    }

    /// As [`read_owned_at`](Self::read_owned_at), for at most `len` bytes. A `Vec` grows if it has to.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `len` is over the capacity of an [`AlignedBuf`](super::AlignedBuf), and `OutOfMemory` if a `Vec` cannot grow.
    ///
    /// # Cancel safety
    ///
    /// As for [`read_owned_at`](Self::read_owned_at).
    #[inline]
    pub async fn read_owned_len_at<B: FileBuf>(&self, buf: B, len: usize, offset: u64) -> (io::Result<usize>, B) {
        let mut room = buf.into_room();
        if let Err(error) = B::reserve(&mut room, len) {
            return (Err(error), B::from_room(room));
        }
        let (result, room) = self.fill_room(room, len, offset).await;
        (if room.is_empty() { result.map(|()| 0) } else { Ok(room.len()) }, B::from_room(room))
    }

    /// As [`read_owned_len_at`](Self::read_owned_len_at), but it gets all `len` bytes or fails with `UnexpectedEof`.
    ///
    /// # Cancel safety
    ///
    /// As for [`read_owned_at`](Self::read_owned_at).
    pub async fn read_exact_owned_at<B: FileBuf>(&self, buf: B, len: usize, offset: u64) -> (io::Result<()>, B) {
        let mut room = buf.into_room();
        let mut result = B::reserve(&mut room, len);
        if result.is_ok() {
            (result, room) = self.fill_room(room, len, offset).await;
        }
        (result.and_then(|()| if room.len() == len { Ok(()) } else { Err(unexpected_end()) }), B::from_room(room))
    }

    /// Reads `len` bytes from `offset`, or fewer at the end, into a new [`Buf`], which a stream sends without a copy.
    /// Neither number need be aligned, even in an `O_DIRECT` file.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn read_buf_at(&self, len: usize, offset: u64) -> io::Result<Buf> {
        if !self.open.traits().is_direct {
            let mut vec = vec_cache::take(len.min(CHUNK));
            vec.try_reserve_exact(len)?;
            let (result, vec) = self.fill_room(vec, len, offset).await;
            return result.map(|()| vec.into());
        }
        let sector = self.open.traits().sector;
        let skip = (offset % sector as u64) as usize;
        let room = len.checked_add(skip).and_then(|len| len.checked_next_multiple_of(sector));
        let pages = room.and_then(AlignedBuf::try_with_capacity).ok_or(io::ErrorKind::OutOfMemory)?;
        let capacity = pages.capacity();
        let (result, pages) = self.fill_room(pages, capacity, offset - skip as u64).await;
        let mut bytes = result.map(|()| Buf::from(pages))?;
        bytes.advance(skip.min(bytes.len()));
        bytes.truncate(len);
        Ok(bytes)
    }

    /// Reads into `room`, which is empty, until it has `len` bytes, the file ends, or a read fails.
    #[inline]
    async fn fill_room<R: Room>(&self, mut room: R, len: usize, offset: u64) -> (io::Result<()>, R) {
        loop {
            let (count, last) = (room.len(), self.begin_at(offset + room.len() as u64).await);
            let last = match last {
                Ok(handle) => {
                    let last;
                    (last, room) = self.read_once_into(handle, offset + count as u64, room, len - count).await;
                    last
                }
                Err(error) => Err(error),
            };
            if !last.as_ref().is_ok_and(|&last| !self.is_read_over(len, count + last, last)) {
                return (last.map(drop), room);
            }
        }
    }

    async fn write_once_at(&self, pieces: Vec<Buf>, offset: u64) -> io::Result<usize> {
        let handle = self.begin_at(offset).await?;
        let start = |answer: Rc<Answer<usize>>| {
            self.open.start_write(WriteAt::Offset(offset), pieces, |result| answer.give(result, ()))
        };
        Pending::start(handle, "a file write", self.open.keep_if_unseen(), start).result().await
    }

    async fn write_all_pieces_at(&self, pieces: &[Buf], mut offset: u64) -> io::Result<()> {
        let mut rest: VecDeque<Buf> = pieces.iter().filter(|piece| !piece.is_empty()).cloned().collect();
        if rest.len() > MOST_PIECES && self.open.traits().appends {
            // Only as a copy can they go in one write.
            let slices: Vec<_> = rest.iter().map(|piece| IoSlice::new(piece)).collect();
            return Box::pin(self.write_all_vectored_at(&slices, offset)).await;
        }
        while !rest.is_empty() {
            let mut count =
                progress(self.write_once_at(rest.iter().take(MOST_PIECES).cloned().collect(), offset).await)?;
            offset += count as u64;
            while let Some(first) = rest.front_mut().filter(|_| count > 0) {
                let written = count.min(first.len());
                first.advance(written);
                count -= written;
                if first.is_empty() {
                    rest.pop_front();
                }
            }
        }
        Ok(())
    }

    /// Writes some of `bytes` at `offset`, and returns their number. In append mode they go to the end instead,
    /// in one write.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have written any part of its bytes, or may yet. A failure goes to the error handler, and
    /// fails every later sync.
    pub async fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.write_vectored_at(&[IoSlice::new(bytes)], offset).await
    }

    /// As [`write_at`](Self::write_at), for the bytes of `slices` one after another, in one write.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at).
    pub async fn write_vectored_at(&self, slices: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.open.write_copy(slices, async |copy| self.write_once_at(vec![copy], offset).await).await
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
    pub async fn write_all_owned_at<B: FileBuf>(&self, buf: B, offset: u64) -> (io::Result<()>, B) {
        let whole = [buf.into_buf()];
        let result = self.write_all_pieces_at(&whole, offset).await;
        let [whole] = whole;
        (result, B::from_buf(whole))
    }

    /// Writes all the bytes of `slices`, one after another, at `offset`.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at).
    pub async fn write_all_vectored_at(&self, slices: &[IoSlice<'_>], mut offset: u64) -> io::Result<()> {
        let mut slices: Vec<_> = slices.iter().copied().filter(|slice| !slice.is_empty()).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let count = progress(self.write_vectored_at(rest, offset).await)?;
            IoSlice::advance_slices(&mut rest, count);
            offset += count as u64;
        }
        Ok(())
    }

    /// As [`write_all_vectored_at`](Self::write_all_vectored_at), with no copy. It gives `bufs` back unchanged.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_all_owned_at`](Self::write_all_owned_at).
    pub async fn write_all_vectored_owned_at<B: FileBuf>(&self, bufs: Vec<B>, offset: u64) -> (io::Result<()>, Vec<B>) {
        let pieces: Vec<Buf> = bufs.into_iter().map(B::into_buf).collect();
        let result = self.write_all_pieces_at(&pieces, offset).await;
        (result, pieces.into_iter().map(B::from_buf).collect())
    }
}
