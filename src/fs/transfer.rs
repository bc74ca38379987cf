//! The single reads and writes that every method is made of, each by the route that suits the file's [`Kind`].

use super::descriptor::{Kind, drop_on_thread};
use super::open_file::{OpenFile, Traits};
use super::route::transfer_cost;
use super::run::{Answer, IfUnseen, Pending, on_thread};
use super::steps::CHUNK;
use crate::buf::{AlignedBuf, Buf, Room, vec_cache};
use crate::io_loop::{Handle, budget};
use crate::ring::ops::{Access, Read, Write, WriteVectored};
use crate::ring::{Effect, OpId, OpKind};
use crate::sys::transfer::{self, Target};
use crate::sys::{fd, file};
use crate::task::yield_now;
use std::io::{self, IoSlice, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

/// Giving a larger block back to the kernel takes a millisecond or more.
const LARGEST_FREED_ON_THE_LOOP: usize = 16 << 20;

/// Where a write goes.
#[derive(Clone, Copy)]
pub(super) enum WriteAt {
    Offset(u64),
    /// The kernel's position, or the next place in a stream.
    Position,
}

/// Reads.
impl OpenFile {
    #[inline]
    fn has_cached_reads(&self, handle: &Handle) -> bool {
        let traits = self.traits();
        traits.kind == Kind::Local
            && !traits.is_direct
            && !self.has_no_cached_reads.get()
            && handle.ring().allows_direct(OpKind::Read)
    }

    /// `None` if a read from the page cache has found nothing there, or cannot be made on this file.
    #[inline]
    pub(super) fn unless_uncached(&self, result: io::Result<usize>) -> Option<io::Result<usize>> {
        match result.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::EAGAIN | libc::EINTR)) => None,
            Err(Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM)) => {
                self.has_no_cached_reads.set(true);
                None
            }
            _ => Some(result),
        }
    }

    /// Reads what the page cache holds, in place. `None` leaves it to [`start_read`](Self::start_read).
    #[inline]
    pub(super) fn read_cached(&self, handle: &Handle, offset: u64, into: Target<'_>) -> Option<io::Result<usize>> {
        if !self.has_cached_reads(handle) {
            return None;
        }
        let result = handle.ring().direct(OpKind::Read, || transfer::read_cached(self.as_fd(), into, offset));
        if let Ok(count) = result {
            budget::charge(transfer_cost(count));
        }
        self.unless_uncached(result)
    }

    #[inline]
    pub(super) fn read_on_ring<R: Room>(self: &Rc<Self>, access: Access, into: R, len: usize) -> Pending<usize, R> {
        let handle = self.handle();
        let start = |answer: Rc<Answer<usize, R>>| {
            Some(handle.ring().submit(Read { fd: self.clone(), access, into, len }, |(result, into)| {
                answer.give(result, into);
            }))
        };
        Pending::start(handle, "a file read", IfUnseen::Ignore, start)
            .waiting_on_peer(matches!(access, Access::Stream | Access::Device))
    }

    /// Appends at most `len` bytes to `into`, which has room for them: from `offset`, or else from the kernel's position.
    #[inline]
    pub(super) fn start_read<R: Room>(self: &Rc<Self>, offset: Option<u64>, into: R, len: usize) -> Pending<usize, R> {
        let access = match (self.kind(), offset) {
            (Kind::Local, Some(offset)) => self.access_at(offset),
            (Kind::Pipe, None) => Access::Stream,
            (Kind::Terminal | Kind::Device, None) => Access::Device,
            _ => return self.read_on_thread(offset, into, len),
        };
        self.read_on_ring(access, into, len)
    }

    #[inline]
    fn access_at(&self, offset: u64) -> Access {
        if self.traits().is_direct { Access::Direct(offset) } else { Access::Offset(offset) }
    }

    /// Lets a test shorten a transfer that does not pass through the ring.
    fn len_for_thread(&self, len: usize) -> usize {
        if self.traits().is_direct { len } else { self.handle().ring().direct_len(len) }
    }

    fn read_on_thread<R: Room>(self: &Rc<Self>, offset: Option<u64>, mut into: R, len: usize) -> Pending<usize, R> {
        let (this, file, len) = (self.clone(), self.file.clone(), self.len_for_thread(len.min(CHUNK)));
        let Traits { is_direct, sector, .. } = self.traits();
        let job = move || {
            let mut bytes = AlignedBuf::with_capacity(len);
            if is_direct && offset.is_none() {
                return read_sectors_at_position(&file, &mut bytes, sector).map(|skip| (bytes, skip));
            }
            file::read(file.as_fd(), &mut bytes, offset).map(|_| (bytes, 0))
        };
        Pending::start(self.handle(), "a file read", IfUnseen::Ignore, |answer| {
            on_thread(self.handle(), Some(Effect::Read(self.file.as_raw_fd())), job, move |result| {
                let result = result.map(|(bytes, skip)| {
                    let bytes = &bytes[skip..];
                    this.handle().ring().count_bytes(OpKind::Read, bytes.len());
                    into.push_slice(bytes);
                    bytes.len()
                });
                answer.give(result, into);
            });
            None
        })
    }
}

/// Reads from the start of the sector that has the kernel's position, and moves that past what was read. Returns how
/// many of the bytes came before it. May block.
fn read_sectors_at_position(mut file: &std::fs::File, into: &mut AlignedBuf, sector: usize) -> io::Result<usize> {
    let position = file.stream_position()?;
    let start = position - position % sector as u64;
    let count = file::read(file.as_fd(), into, Some(start))?;
    let skip = count.min((position - start) as usize);
    file.seek_relative((count - skip) as i64).map(|()| skip)
}

/// Writes.
impl OpenFile {
    /// Writes some of `pieces`, of which there may be several only at an offset. Returns the operation, if it is one.
    pub(super) fn start_write(
        self: &Rc<Self>,
        at: WriteAt,
        pieces: Vec<Buf>,
        done: impl FnOnce(io::Result<usize>) + 'static,
    ) -> Option<OpId> {
        let (traits, is_ring_open) = (self.traits(), !self.handle().ring().is_closed());
        let access = match (traits.kind, at) {
            (Kind::Local, WriteAt::Offset(_)) if is_ring_open && traits.appends && !traits.is_direct => {
                Access::End { moves_position: false }
            }
            (Kind::Local, WriteAt::Offset(offset)) if is_ring_open => self.access_at(offset),
            (Kind::Local, WriteAt::Position) if is_ring_open && traits.appends => Access::End { moves_position: true },
            (Kind::Pipe | Kind::Terminal, WriteAt::Position) => Access::Stream,
            (Kind::Device, WriteAt::Position) if file::polls_writable(self.as_fd()) => Access::Stream,
            // Some devices, such as /dev/kmsg, take writes but never poll as ready. The ring would wait for ever.
            (Kind::Device, WriteAt::Position) => {
                let this = self.clone();
                return self.write_on_thread(at, pieces.clone(), false, move |result| match result {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock && !this.handle().ring().is_closed() => {
                        this.runs_as(this.write_on_ring(Access::Stream, pieces, done));
                    }
                    result => done(result),
                });
            }
            _ => return self.write_on_thread(at, pieces, false, done),
        };
        Some(self.write_on_ring(access, pieces, done))
    }

    /// Notes a write as it starts, and wraps `done` so as to note its end too.
    fn noting_write<F: FnOnce(io::Result<usize>)>(self: &Rc<Self>, done: F) -> impl FnOnce(io::Result<usize>) + use<F> {
        self.note_change();
        let this = self.clone();
        move |result| {
            this.note_change();
            done(result);
        }
    }

    fn write_on_ring(
        self: &Rc<Self>,
        access: Access,
        pieces: Vec<Buf>,
        done: impl FnOnce(io::Result<usize>) + 'static,
    ) -> OpId {
        let (ring, fd, done) = (self.handle().ring(), self.clone(), self.noting_write(done));
        match <[Buf; 1]>::try_from(pieces) {
            Ok([from]) => ring.submit(Write { fd, access, range: 0..from.len(), from }, |(result, from)| {
                drop(from);
                done(result);
            }),
            Err(pieces) => ring.submit(WriteVectored::new(fd, access, pieces), done),
        }
    }

    /// With `through_cache`, it writes to an `O_DIRECT` file what is not aligned, by turning that flag off meanwhile.
    pub(super) fn write_on_thread(
        self: &Rc<Self>,
        at: WriteAt,
        mut pieces: Vec<Buf>,
        through_cache: bool,
        done: impl FnOnce(io::Result<usize>) + 'static,
    ) -> Option<OpId> {
        if let [only] = &mut pieces[..] {
            only.truncate(self.len_for_thread(only.len()));
        }
        let (file, done) = (self.file.clone(), self.noting_write(done));
        let offset = if let WriteAt::Offset(offset) = at { Some(offset) } else { None };
        let (fd, len) = (file.as_raw_fd(), pieces.iter().map(|piece| piece.len() as u64).sum());
        let effect = (self.kind() != Kind::Device).then_some(Effect::Write { fd, offset, len });
        let (loans, lent): (Vec<_>, Vec<_>) = pieces.into_iter().map(|piece| piece.lend()).unzip();
        let job = move || {
            let (fd, slices) = (file.as_fd(), lent.iter().map(|bytes| IoSlice::new(bytes)).collect::<Vec<_>>());
            if !through_cache {
                return file::write(fd, &slices, offset);
            }
            let flags = fd::flags(fd)?;
            file::set_flags(fd, flags & !libc::O_DIRECT)?;
            let written = file::write(fd, &slices, offset);
            file::set_flags(fd, flags).and(written)
        };
        let handle = self.handle().clone();
        on_thread(self.handle(), effect, job, move |result| {
            drop(loans);
            done(result.inspect(|&count| handle.ring().count_bytes(OpKind::Write, count)));
        });
        None
    }

    /// How much of `slices` one write takes. An append takes it all, so that no other appender can come in between.
    pub(super) fn len_of_one_write(&self, slices: &[IoSlice<'_>]) -> usize {
        len_up_to(slices, if self.traits().appends { usize::MAX } else { CHUNK })
    }

    /// A copy of what one write takes of `slices`, which the kernel can write from. A large one is made in steps.
    async fn copy_for_write(&self, slices: &[IoSlice<'_>]) -> io::Result<Buf> {
        let len = self.len_of_one_write(slices);
        if self.traits().is_direct {
            let pages = AlignedBuf::try_with_capacity(len).ok_or(io::ErrorKind::OutOfMemory)?;
            return Ok(Buf::from(gather(slices, len, pages).await));
        }
        Ok(gather(slices, len, vec_cache::take(len)).await.into())
    }

    /// Gives `write` a [copy](Self::copy_for_write) of `slices`, and frees that afterwards.
    pub(super) async fn write_copy(
        &self,
        slices: &[IoSlice<'_>],
        write: impl AsyncFnOnce(Buf) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let copy = self.copy_for_write(slices).await?;
        if copy.len() <= LARGEST_FREED_ON_THE_LOOP {
            return write(copy).await;
        }
        let count = write(copy.clone()).await?;
        drop_on_thread(self.handle(), copy.into_original_aligned().map_err(Buf::into_original_vec));
        Ok(count)
    }
}

/// The length of `slices`, or `most` if that is less. It looks no further than it has to.
fn len_up_to(slices: &[IoSlice<'_>], most: usize) -> usize {
    slices.iter().try_fold(0, |len, slice| slice.len().checked_add(len).filter(|&len| len < most)).unwrap_or(most)
}

async fn gather<R: Room>(slices: &[IoSlice<'_>], len: usize, mut into: R) -> R {
    let mut last_pause = 0;
    for piece in slices.iter().flat_map(|slice| slice.chunks(CHUNK)) {
        if into.len() == len {
            break;
        }
        if into.len() - last_pause >= CHUNK {
            last_pause = into.len();
            yield_now().await;
        }
        into.push_slice(&piece[..piece.len().min(len - into.len())]);
    }
    into
}

/// The count of a write that has to make progress.
pub(super) fn progress(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::Error::new(io::ErrorKind::WriteZero, "failed to write whole buffer")),
        result => result,
    }
}

pub(super) fn unexpected_end() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "failed to fill whole buffer")
}
