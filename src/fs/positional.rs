//! Reading and writing at an offset. Any number of these may run at once, and none moves the file position.

use super::calls::{STEP, explain, progress, unexpected_end};
use super::open_file::OpenFile;
use super::route::{self, BUFFER_SIZE, DirectReads, WriteOp};
use crate::buf::{AlignedBuf, Buf, Room, vec_cache};
use crate::io::Writer;
use crate::io_loop::Op;
use crate::sys::transfer::Target;
use crate::task::yield_now;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::rc::Rc;

/// The most buffers that the kernel takes in one write.
const MOST_PIECES: usize = libc::UIO_MAXIOV as usize;
/// How many reads of an `O_DIRECT` file are in flight for one download.
const DIRECT_READS_PER_DOWNLOAD: usize = 2;
/// Giving a larger block back to the kernel takes a millisecond or more.
const LARGEST_FREED_ON_THE_LOOP: usize = 16 << 20;

#[inline]
async fn begin_at(file: &OpenFile, offset: u64) -> io::Result<()> {
    file.begin().await?;
    // The ring would take the largest offset for the file position.
    if offset > i64::MAX as u64 { Err(io::Error::from_raw_os_error(libc::EINVAL)) } else { Ok(()) }
}

// Reading.

#[inline]
async fn read_some(file: &Rc<OpenFile>, into: &mut [u8], offset: u64) -> io::Result<usize> {
    begin_at(file, offset).await?;
    if let Some(result) = route::read_cached(file, offset, Target::Slice(into)) {
        return result;
    }
    let len = into.len().min(STEP);
    let bytes = if file.traits().is_direct {
        let (result, bytes) = route::read_at(file, offset, AlignedBuf::with_capacity(len), len).await;
        result.map(|_| Buf::from(bytes))?
    } else {
        let (result, bytes) = route::read_at(file, offset, vec_cache::take(len), len).await;
        result.map(|_| Buf::from(bytes))?
    };
    into[..bytes.len()].copy_from_slice(&bytes);
    Ok(bytes.len())
}

/// Whether a read that has got `count` of the `wanted` bytes so far, `last` of them in the last step, is over.
#[inline]
fn is_read_over(file: &OpenFile, wanted: usize, count: usize, last: usize) -> bool {
    // Past a short step, the next one would be misaligned, or might wait for a device.
    let traits = file.traits();
    count == wanted || last == 0 || ((traits.is_direct || traits.kind.is_stream()) && !last.is_multiple_of(STEP))
}

#[inline]
pub(super) async fn read(file: &Rc<OpenFile>, into: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut count = 0;
    loop {
        let last = match read_some(file, &mut into[count..], offset + count as u64).await {
            Err(_) if count > 0 => 0,
            result => result?,
        };
        count += last;
        if is_read_over(file, into.len(), count, last) {
            return Ok(count);
        }
    }
}

#[inline]
pub(super) async fn read_exact(file: &Rc<OpenFile>, mut into: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !into.is_empty() {
        match read_some(file, into, offset).await? {
            0 => return Err(unexpected_end()),
            count => (into, offset) = (&mut into[count..], offset + count as u64),
        }
    }
    Ok(())
}

/// Reads into `room`, which is empty, until it has `len` bytes, the file ends, or a read fails.
#[inline]
pub(super) async fn fill<R: Room>(file: &Rc<OpenFile>, mut room: R, len: usize, offset: u64) -> (io::Result<()>, R) {
    loop {
        let (lacking, offset) = (len - room.len(), offset + room.len() as u64);
        if let Err(error) = begin_at(file, offset).await {
            return (Err(error), room);
        }
        let last;
        (last, room) = match route::read_cached(file, offset, Target::Room(&mut room, lacking)) {
            Some(last) => (last, room),
            None => route::read_at(file, offset, room, lacking).await,
        };
        if !last.as_ref().is_ok_and(|&last| !is_read_over(file, len, room.len(), last)) {
            return (last.map(drop), room);
        }
    }
}

/// Reads `len` bytes, or fewer at the end, whatever their alignment.
pub(super) async fn read_buf(file: &Rc<OpenFile>, len: usize, offset: u64) -> io::Result<Buf> {
    if !file.traits().is_direct {
        let mut vec = vec_cache::take(len.min(STEP));
        vec.try_reserve_exact(len)?;
        let (result, vec) = fill(file, vec, len, offset).await;
        return result.map(|()| vec.into());
    }
    let sector = file.traits().sector;
    let skip = (offset % sector as u64) as usize;
    let room = len.checked_add(skip).and_then(|len| len.checked_next_multiple_of(sector));
    let pages = room.and_then(AlignedBuf::try_with_capacity).ok_or(io::ErrorKind::OutOfMemory)?;
    let capacity = pages.capacity();
    let (result, pages) = fill(file, pages, capacity, offset - skip as u64).await;
    let mut bytes = result.map(|()| Buf::from(pages))?;
    bytes.advance(skip.min(bytes.len()));
    bytes.truncate(len);
    Ok(bytes)
}

/// Sends `range`, as far as the file goes, and returns how many bytes that was.
pub(super) async fn send(file: &Rc<OpenFile>, writer: &mut Writer, range: Range<u64>) -> io::Result<u64> {
    let (mut offset, mut direct_reads) = (range.start, DirectReads::default());
    loop {
        writer.flush().await?;
        begin_at(file, offset).await?;
        let left = usize::try_from(range.end.saturating_sub(offset)).unwrap_or(usize::MAX);
        if let Some(count @ 1..) = route::send_cached(file, writer, offset, left) {
            offset += count as u64;
            continue;
        }
        let chunk = if file.traits().is_direct {
            poll_fn(|cx| direct_reads.poll_next(cx, file, offset..range.end, BUFFER_SIZE, DIRECT_READS_PER_DOWNLOAD))
                .await?
        } else {
            read_buf(file, left.min(BUFFER_SIZE), offset).await?
        };
        if chunk.is_empty() {
            return Ok(offset - range.start);
        }
        offset += chunk.len() as u64;
        writer.commit_buf(chunk)?;
    }
}

// Writing.

async fn write_once(file: &Rc<OpenFile>, offset: u64, start: impl FnOnce() -> WriteOp) -> io::Result<usize> {
    begin_at(file, offset).await?;
    file.cancellable(file.changed_by(start())).await.map_err(|error| explain(file.handle(), error))
}

/// Writes some of `slices`, from a copy.
pub(super) async fn write(file: &Rc<OpenFile>, slices: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    with_copy(file, slices, async |copy| {
        write_once(file, offset, || route::start_write(file, Some(offset), copy)).await
    })
    .await
}

/// Writes all of `slices`, from copies.
pub(super) async fn write_all(file: &Rc<OpenFile>, mut slices: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<()> {
    // Passes over the empty ones.
    IoSlice::advance_slices(&mut slices, 0);
    while !slices.is_empty() {
        let count = progress(write(file, slices, offset).await)?;
        IoSlice::advance_slices(&mut slices, count);
        offset += count as u64;
    }
    Ok(())
}

/// Writes all of `pieces`, with no copy. Once it returns, they have no clones.
pub(super) async fn write_all_owned(file: &Rc<OpenFile>, pieces: &[Buf], mut offset: u64) -> io::Result<()> {
    let mut rest: VecDeque<Buf> = pieces.iter().filter(|piece| !piece.is_empty()).cloned().collect();
    if rest.len() > MOST_PIECES && file.traits().appends {
        // Only as a copy can they go in one write.
        let mut slices: Vec<_> = rest.iter().map(|piece| IoSlice::new(piece)).collect();
        return Box::pin(write_all(file, &mut slices, offset)).await;
    }
    while !rest.is_empty() {
        let start = || route::start_vectored_write(file, offset, rest.iter().take(MOST_PIECES).cloned().collect());
        let mut count = progress(write_once(file, offset, start).await)?;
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

/// How much of `slices` one write takes. An append takes it all, so that no other appender can come in between.
pub(super) fn len_of_one_write(file: &OpenFile, slices: &[IoSlice<'_>]) -> usize {
    let most = if file.traits().appends { usize::MAX } else { STEP };
    slices.iter().try_fold(0, |len, slice| slice.len().checked_add(len).filter(|&len| len < most)).unwrap_or(most)
}

/// Gives `write` a copy of what one write takes of `slices`, since the kernel may outlast a borrow. A large one is
/// made in steps, and freed on a thread.
pub(super) async fn with_copy(
    file: &OpenFile,
    slices: &[IoSlice<'_>],
    write: impl AsyncFnOnce(Buf) -> io::Result<usize>,
) -> io::Result<usize> {
    let len = len_of_one_write(file, slices);
    let copy: Buf = if file.traits().is_direct {
        gather(slices, len, AlignedBuf::try_with_capacity(len).ok_or(io::ErrorKind::OutOfMemory)?).await.into()
    } else {
        gather(slices, len, vec_cache::take(len)).await.into()
    };
    if len <= LARGEST_FREED_ON_THE_LOOP {
        return write(copy).await;
    }
    let count = write(copy.clone()).await?;
    let memory = copy.into_original_aligned().map_err(Buf::into_original_vec);
    let free = move || {
        drop(memory);
        Ok(())
    };
    Op::clean_up(file.handle(), "a blocking job", free).then(drop);
    Ok(count)
}

async fn gather<R: Room>(slices: &[IoSlice<'_>], len: usize, mut into: R) -> R {
    let mut last_pause = 0;
    for piece in slices.iter().flat_map(|slice| slice.chunks(STEP)) {
        if into.len() == len {
            break;
        }
        if into.len() - last_pause >= STEP {
            last_pause = into.len();
            yield_now().await;
        }
        into.push_slice(&piece[..piece.len().min(len - into.len())]);
    }
    into
}
