//! Which way each open, read and write goes: a direct call, the ring, a blocking thread or the engine of streams.
//!
//! | File | Reads | Writes |
//! | --- | --- | --- |
//! | Local | What the page cache holds in place, which saves a turn and a copy; the rest through the ring | Through the ring. At a shared position on a thread, as only `write(2)` locks that |
//! | Foreign | On a thread | On a thread |
//! | Pipe, socket, terminal or device | By a `Reader`, which the cursor has | By a `Writer` |
//!
//! An open or a `stat` in the ring takes a kernel worker, and costs more than all the rest of serving a small file. So a
//! local file is opened for reading in place if the kernel has its path cached, and is examined in place.

use super::calls::{STEP, c_path, explain, loop_of, uninterrupted};
use super::descriptor::{FileFd, FileKind, is_local_file};
use super::open_file::{FileTraits, OpenFile};
use super::pool::registered_slot;
use super::stat::{Stat, examine_on_ring, stat};
use crate::buf::{AlignedBuf, Buf, Room};
use crate::io::Inherited;
use crate::io::{Writer, retry_while};
use crate::io_loop::{Handle, LoopBinding, Op, budget};
use crate::ring::ops::{Access, Examine, Open, Read, Write, WriteVectored};
use crate::ring::{Backend, Effect, OpKind};
use crate::sys::transfer::{self, Target};
use crate::sys::{fd, file};
use libc::c_int;
use std::collections::VecDeque;
use std::ffi::CStr;
use std::future::poll_fn;
use std::io::{self, IoSlice, Seek};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fs, slice};

/// How much is read at a time where the caller has not said, or reads small pieces. It is also what a download
/// holds while its peer is slow.
pub(super) const BUFFER_SIZE: usize = 64 * 1024;
/// The size of each read ahead in an `O_DIRECT` file.
const DIRECT_READ_AHEAD: usize = 256 * 1024;
/// After a direct read has been refused, this many do without that try. Some devices refuse every one.
const DIRECT_READS_AFTER_REFUSAL: u8 = 32;
/// The most that one `sendfile` offers, and what that takes from the task's budget.
const SENDFILE_CHUNK: usize = 256 * 1024;
const SENDFILE_COST: u32 = 64;
/// What an open in place takes from it.
const OPEN_COST: u32 = 4;
/// The most that one write gives a pipe or terminal, and the most once its time is limited. A write that blocks in a
/// kernel worker shows no progress until it ends.
const STREAM_PIECE: usize = 64 * 1024;
const LINGERING_STREAM_PIECE: usize = 16 * 1024;

/// Takes what reading `len` bytes costs from the task's budget, beyond the unit that every call spends.
#[inline]
pub(super) fn charge_for(len: usize) {
    budget::charge((len / 4096) as u32);
}

// Opening and examining.

pub(super) async fn open(path: &Path, flags: c_int, mode: u32) -> io::Result<Rc<OpenFile>> {
    let (binding, c_path) = (LoopBinding::default(), c_path(path)?);
    poll_fn(|cx| budget::poll_spend(cx)).await;
    if let Some(fd) = open_in_place(loop_of(&binding).await?, &c_path, flags)? {
        let file = OpenFile::new(FileFd::new(fd), binding, Some(flags));
        file.has_added_flag.set(true);
        return Ok(file);
    }
    let open = async || uninterrupted(&binding, |handle| start_open(handle, &c_path, flags, mode)).await;
    // What std's open would wait for gives no notice: a FIFO's reader, or the end of another process's lease.
    let fd = match open().await {
        Err(error) if flags & libc::O_NONBLOCK != 0 => Err(error),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Box::pin(retry_while(libc::EAGAIN, open)).await,
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
            let is_fifo = Box::pin(stat(path)).await.is_ok_and(|stat| stat.is_fifo());
            if is_fifo { Box::pin(retry_while(libc::ENXIO, open)).await } else { Err(error) }
        }
        result => result,
    }?;
    Ok(OpenFile::new(fd, binding, Some(flags)))
}

/// Opens `path` with `O_NONBLOCK` added, if that is known not to wait. `None` leaves it to [`start_open`].
fn open_in_place(handle: &Handle, path: &CStr, flags: c_int) -> io::Result<Option<OwnedFd>> {
    // An open for writing makes an overlay copy the whole file first.
    let only_reads = flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) == libc::O_RDONLY;
    if !only_reads || !handle.ring().allows_direct(OpKind::Open) || !is_known_local(path) {
        return Ok(None);
    }
    budget::charge(OPEN_COST);
    // The flag keeps it from waiting for a lease, or for a FIFO that has taken the name meanwhile.
    let open = || match file::open_cached(path, flags | libc::O_NONBLOCK) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    };
    handle.ring().direct_with(OpKind::Open, open, |_| 0)
}

/// Whether the kernel's caches show that `path` leads to a local file or directory, or to nothing. This has to be known
/// before the open, which would ask a server or a driver however well the path is cached.
fn is_known_local(path: &CStr) -> bool {
    match file::open_cached(path, libc::O_PATH) {
        Ok(found) => file::cached_stat(found.as_fd()).is_ok_and(|stat| is_local_file(found.as_fd(), &stat)),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

fn start_open(handle: &Handle, path: &CStr, flags: c_int, mode: u32) -> Op<io::Result<FileFd>> {
    // Without this flag, the open of a FIFO would hold a worker until the other end came.
    let added = if flags & libc::O_PATH != 0 { 0 } else { libc::O_NONBLOCK & !flags };
    let open = Open { path: path.into(), flags: flags | added, mode };
    Op::submit(handle, "a file to open", open).map(move |opened| {
        let fd = FileFd::new(opened?);
        if added == 0 { Ok(fd) } else { file::set_flags(fd.as_fd(), flags).map(|()| fd) }
    })
}

/// The file's metadata, as they are now.
pub(super) async fn examine(file: &Rc<OpenFile>) -> io::Result<Stat> {
    let ring = file.begin().await?.ring();
    if file.fd.may_be_local()
        && ring.allows_direct(OpKind::Metadata)
        && let Some(stat) = ring.direct_with(OpKind::Metadata, || Ok(file.examine().1), |_| 0)?
    {
        return Ok(Stat(stat));
    }
    examine_on_ring(&file.binding, || Examine::file(file.clone())).await
}

// Reading.

/// A read under way. It gives back the room that it fills, even if it fails.
pub(super) type ReadOp<R> = Op<(io::Result<usize>, R)>;

/// Reads what the page cache holds, in place. `None` leaves it to [`start_read`].
#[inline]
pub(super) fn read_cached(file: &OpenFile, offset: u64, mut into: Target<'_>) -> Option<io::Result<usize>> {
    let (FileTraits { kind, is_direct, .. }, ring) = (file.traits(), file.handle().ring());
    if kind != FileKind::Local || is_direct || file.has_no_cached_reads.get() || !ring.allows_direct(OpKind::Read) {
        return None;
    }
    let len = ring.direct_len(into.room().min(STEP));
    let result = ring.direct(OpKind::Read, || transfer::read_cached(file.as_fd(), into.first(len), offset));
    match result.as_ref().map_err(io::Error::raw_os_error) {
        Ok(&count) => charge_for(count),
        Err(Some(libc::EAGAIN | libc::EINTR)) => return None,
        Err(Some(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM)) => {
            file.has_no_cached_reads.set(true);
            return None;
        }
        Err(_) => {}
    }
    Some(result)
}

/// Appends at most `len` bytes to `into`, which has room for them: from `offset`, or else from the kernel's position.
#[inline]
pub(super) fn start_read<R: Room>(file: &Rc<OpenFile>, offset: Option<u64>, into: R, len: usize) -> ReadOp<R> {
    file.restore_flags();
    match offset.filter(|_| file.kind() == FileKind::Local) {
        Some(offset) => read_on_ring(file, access_at(file, offset), into, len),
        None => read_on_thread(file, offset, into, len),
    }
}

/// As [`start_read`], for a caller who waits. A direct read is first tried without the fence, which costs a tenth of it.
#[inline]
pub(super) async fn read_at<R: Room>(
    file: &Rc<OpenFile>,
    offset: u64,
    mut into: R,
    len: usize,
) -> (io::Result<usize>, R) {
    if len <= STEP && tries_direct_read_at_once(file) {
        let result;
        (result, into) = read_on_ring(file, Access::DirectAtOnce(offset), into, len).await;
        match result {
            Err(error) if is_refusal(&error) => file.direct_reads_to_wait.set(DIRECT_READS_AFTER_REFUSAL),
            result => return (result, into),
        }
        if let Err(error) = file.binding.check() {
            return (Err(error), into);
        }
    }
    let (result, into) = start_read(file, Some(offset), into, len).await;
    (result.map_err(|error| explain(file.handle(), error)), into)
}

#[inline]
fn tries_direct_read_at_once(file: &OpenFile) -> bool {
    let FileTraits { kind, is_direct, .. } = file.traits();
    let to_wait = file.direct_reads_to_wait.replace(file.direct_reads_to_wait.get().saturating_sub(1));
    // The fallback has no fence to spare, and only the ring can start a direct read without waiting for its end.
    kind == FileKind::Local && is_direct && to_wait == 0 && file.handle().backend() == Backend::IoUring
}

/// Whether a read with `RWF_NOWAIT` has failed only for that flag.
fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted | io::ErrorKind::Unsupported)
}

#[inline]
fn read_on_ring<R: Room>(file: &Rc<OpenFile>, access: Access, mut into: R, len: usize) -> ReadOp<R> {
    let slot = registered_slot(file.handle(), into.spare());
    Op::submit(file.handle(), "a file read", Read { fd: file.clone(), access, into, len, slot })
}

#[inline]
fn access_at(file: &OpenFile, offset: u64) -> Access {
    if file.traits().is_direct { Access::Direct(offset) } else { Access::Offset(offset) }
}

/// How many of `len` bytes a thread is asked to move. As for a direct call, the ring has the say.
fn len_for_thread(file: &OpenFile, len: usize) -> usize {
    if file.traits().is_direct { len } else { file.handle().ring().direct_len(len) }
}

fn read_on_thread<R: Room>(file: &Rc<OpenFile>, offset: Option<u64>, mut into: R, len: usize) -> ReadOp<R> {
    let (FileTraits { is_direct, sector, .. }, handle) = (file.traits(), file.handle().clone());
    let len = len_for_thread(file, len.min(STEP));
    let read = move |fd: &fs::File| {
        let mut bytes = AlignedBuf::with_capacity(len);
        if is_direct && offset.is_none() {
            return read_sectors_at_position(fd, &mut bytes, sector).map(|skip| (bytes, skip));
        }
        file::read(fd.as_fd(), &mut bytes, offset).map(|_| (bytes, 0))
    };
    file.on_thread("a file read", Effect::Read(file.fd.as_raw_fd()), read).map(move |result| {
        let count = result.map(|(bytes, skip)| {
            into.push_slice(&bytes[skip..]);
            bytes.len() - skip
        });
        (count.inspect(|&count| handle.ring().count_bytes(OpKind::Read, count)), into)
    })
}

/// Reads from the start of the sector that has the kernel's position, and moves that past what was read. Returns how
/// many of the bytes came before it. May block.
fn read_sectors_at_position(mut fd: &fs::File, into: &mut AlignedBuf, sector: usize) -> io::Result<usize> {
    let position = fd.stream_position()?;
    let start = position - position % sector as u64;
    let count = file::read(fd.as_fd(), into, Some(start))?;
    let skip = count.min((position - start) as usize);
    fd.seek_relative((count - skip) as i64).map(|()| skip)
}

/// Reads an `O_DIRECT` file from front to back, at any offset. The kernel does not read ahead in one, so this does.
#[derive(Default)]
pub(super) struct DirectReads {
    /// In the order of their offsets, with no gaps. The first holds the next byte.
    reads: VecDeque<(Range<u64>, ReadOp<AlignedBuf>)>,
    /// A read has come back full, so the caller may well want more.
    has_begun: bool,
}

impl DirectReads {
    /// The next bytes of `wanted`, which starts where the last ones ended; none at the end of the file.
    ///
    /// The first read is of about `len` bytes. From the second on, up to `depth` are in flight.
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        file: &Rc<OpenFile>,
        wanted: Range<u64>,
        len: usize,
        depth: usize,
    ) -> Poll<io::Result<Buf>> {
        let handle = ready!(file.binding.poll_check(cx))?;
        let (len, depth) = if self.has_begun { (len.max(DIRECT_READ_AHEAD), depth) } else { (len, 1) };
        self.start_reads(file, &wanted, len, depth);
        let Some((_, first)) = self.reads.front_mut() else { return Poll::Ready(Ok(Buf::new())) };
        let (result, pages) = ready!(Pin::new(first).poll(cx));
        let (range, _) = self.reads.pop_front().expect("it was just polled");
        if pages.len() < pages.capacity() {
            // This is the end, or an error. A later call asks the file afresh.
            *self = DirectReads::default();
        } else if std::mem::replace(&mut self.has_begun, true) {
            self.start_reads(file, &(range.end..wanted.end), len, depth);
        }
        result.map_err(|error| explain(handle, error))?;
        let mut bytes = Buf::from(pages);
        bytes.truncate(usize::try_from(wanted.end - range.start).unwrap_or(usize::MAX));
        bytes.advance(bytes.len().min((wanted.start - range.start) as usize));
        Poll::Ready(Ok(bytes))
    }

    fn start_reads(&mut self, file: &Rc<OpenFile>, wanted: &Range<u64>, len: usize, depth: usize) {
        /// No read that starts before this ends past the largest offset.
        const LAST_START: u64 = i64::MAX as u64 - STEP as u64;
        let sector = file.traits().sector;
        let mut next = self.reads.back().map_or(wanted.start, |(range, _)| range.end);
        while self.reads.len() < depth && next < wanted.end.min(LAST_START) {
            let start = next - next % sector as u64;
            let len = ((wanted.end.min(next + len as u64) - start) as usize).next_multiple_of(sector).min(STEP);
            next = start + len as u64;
            self.reads.push_back((start..next, start_read(file, Some(start), AlignedBuf::with_capacity(len), len)));
        }
    }
}

/// Sends up to `len` bytes by `sendfile(2)`. `None` leaves the waiting, or the telling of an error, to a read and a send.
///
/// That call saves both copies, but would block the loop on a part that is not cached, so it gets only what is known to
/// be. The ring's splice would hold a kernel worker for each slow peer.
pub(super) fn send_cached(file: &OpenFile, writer: &Writer, offset: u64, len: usize) -> Option<usize> {
    let (FileTraits { kind, is_direct, .. }, ring) = (file.traits(), file.handle().ring());
    let len = len.min(SENDFILE_CHUNK);
    // The socket gets the pages themselves, which a writer may change before they leave.
    let is_settled = file.changes.get() == 0;
    let suits = len > 0 && kind == FileKind::Local && !is_direct && is_settled && ring.allows_direct(OpKind::Read);
    let socket = writer.idle_socket().filter(|_| suits && file::is_in_memory(file.as_fd(), offset, len))?;
    budget::charge(SENDFILE_COST);
    let count = ring.direct(OpKind::Send, || transfer::send_file(file.as_fd(), socket, offset, len));
    let count = count.inspect_err(|error| writer.note_direct_error(error)).ok()?;
    ring.count_bytes(OpKind::Read, count);
    Some(count)
}

// Writing.

/// A write under way, which gives how many bytes it has written.
pub(super) type WriteOp = Op<io::Result<usize>>;

/// Writes some of `bytes`: at `offset`, or else at the kernel's position.
pub(super) fn start_write(file: &Rc<OpenFile>, offset: Option<u64>, bytes: Buf) -> WriteOp {
    if let Some(access) = ring_access(file, offset) {
        let slot = registered_slot(file.handle(), &bytes);
        let write = Write { fd: file.clone(), access, range: 0..bytes.len(), from: bytes, slot };
        return Op::submit(file.handle(), "a file write", write).map(|(result, _)| result);
    }
    match file.kind().for_stream_engine().filter(|_| offset.is_none() && !bytes.is_empty()) {
        Some(_) if file.kind() == FileKind::Device && !file::polls_writable(file.as_fd()) => {
            write_to_device(file, bytes)
        }
        Some(inherited) => write_to_stream(file, inherited, bytes),
        None => write_on_thread(file, offset, slice::from_ref(&bytes), file::write),
    }
}

/// Writes some of `pieces`, in order, at `offset`.
pub(super) fn start_vectored_write(file: &Rc<OpenFile>, offset: u64, pieces: Vec<Buf>) -> WriteOp {
    match (&pieces[..], ring_access(file, Some(offset))) {
        ([only], _) => start_write(file, Some(offset), only.clone()),
        (_, Some(access)) => {
            Op::submit(file.handle(), "a file write", WriteVectored::new(file.clone(), access, pieces))
        }
        (_, None) => write_on_thread(file, Some(offset), &pieces, file::write),
    }
}

/// Writes to an `O_DIRECT` file what is not aligned, by turning that flag off meanwhile.
pub(super) fn start_write_through_cache(file: &Rc<OpenFile>, offset: Option<u64>, bytes: Buf) -> WriteOp {
    write_on_thread(file, offset, &[bytes], |fd, slices, offset| {
        let flags = fd::flags(fd)?;
        file::set_flags(fd, flags & !libc::O_DIRECT)?;
        let written = file::write(fd, slices, offset);
        file::set_flags(fd, flags).and(written)
    })
}

/// How the ring makes a write, if it does. Accepted bytes may have to be written after it has closed.
fn ring_access(file: &OpenFile, offset: Option<u64>) -> Option<Access> {
    let FileTraits { kind, is_direct, appends, .. } = file.traits();
    match offset {
        _ if kind != FileKind::Local || file.handle().ring().is_closed() => None,
        Some(_) if appends && !is_direct => Some(Access::End { moves_position: false }),
        Some(offset) => Some(access_at(file, offset)),
        None => appends.then_some(Access::End { moves_position: true }),
    }
}

fn write_on_thread(
    file: &Rc<OpenFile>,
    offset: Option<u64>,
    pieces: &[Buf],
    write: fn(BorrowedFd<'_>, &[IoSlice<'_>], Option<u64>) -> io::Result<usize>,
) -> WriteOp {
    let mut pieces = pieces.to_vec();
    if let [only] = &mut pieces[..] {
        only.truncate(len_for_thread(file, only.len()));
    }
    let (handle, fd) = (file.handle().clone(), file.fd.clone());
    let effect = Effect::Write { fd: fd.as_raw_fd(), offset, len: pieces.iter().map(|piece| piece.len() as u64).sum() };
    let (loans, lent): (Vec<_>, Vec<_>) = pieces.iter().map(Buf::lend).unzip();
    let call = move || write(fd.as_fd(), &lent.iter().map(|bytes| IoSlice::new(bytes)).collect::<Vec<_>>(), offset);
    let write = match file.kind().for_stream_engine() {
        // It may wait for a peer.
        Some(_) => Op::blocking(&handle, "a file write", call),
        None => Op::file_call(&handle, "a file write", effect, call),
    };
    write.map(move |result| {
        drop(loans);
        result.inspect(|&count| handle.ring().count_bytes(OpKind::Write, count))
    })
}

/// Some devices, such as /dev/kmsg, take writes but never poll as ready, so a stream would wait for ever. One that
/// refuses the write is really full.
fn write_to_device(file: &Rc<OpenFile>, bytes: Buf) -> WriteOp {
    let ((write, resolver), file) = (Op::unresolved(file.handle(), "a file write"), file.clone());
    write_on_thread(&file, None, slice::from_ref(&bytes), file::write).then(move |result| match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            write_to_stream(&file, Inherited::Device, bytes).then(|result| resolver.resolve(result));
        }
        result => resolver.resolve(result),
    });
    write
}

fn write_to_stream(file: &Rc<OpenFile>, inherited: Inherited, mut bytes: Buf) -> WriteOp {
    let (file, handle) = (file.clone(), file.handle());
    if let Some(error) = file.stream_write.failure.take() {
        return Op::ready(handle, "a file write", Err(error));
    }
    let is_file_dropped = file.stream_write.is_file_dropped.get();
    if matches!(file.kind(), FileKind::Pipe | FileKind::Terminal) {
        bytes.truncate(if is_file_dropped || handle.is_closed() { LINGERING_STREAM_PIECE } else { STREAM_PIECE });
    }
    let len = bytes.len();
    let (writer, sent) = Writer::of_file(file.clone(), inherited, file.binding.clone(), bytes);
    if is_file_dropped {
        writer.linger();
    }
    file.stream_write.writer.set(Some(writer));
    sent.map(move |sent| {
        let is_aborted = file.stream_write.writer.take().is_none();
        let Err((unsent, mut error)) = sent else { return Ok(len) };
        if error.raw_os_error() == Some(libc::ECANCELED) {
            error = io::Error::new(io::ErrorKind::TimedOut, "the reader did not take them in the time allowed");
        }
        if unsent == len && !is_aborted {
            return Err(error);
        }
        file.stream_write.failure.set(Some(error));
        Ok(len - unsent)
    })
}

/// For a `File` that is being dropped. Accepted bytes go on for as long as the peer keeps taking them. Any other write
/// that waits for the peer is given up, as it would keep the file open.
pub(super) fn end_stream_writes(file: &OpenFile) {
    file.stream_write.is_file_dropped.set(true);
    match file.stream_write.writer.take() {
        Some(writer) if file.ledger.is_writing_accepted() => {
            writer.linger();
            file.stream_write.writer.set(Some(writer));
        }
        Some(writer) => writer.abort(),
        None => {}
    }
}
