//! [`File`] with every public method, and [`OpenOptions`], which opens one.

use super::calls::{cancel_and_report, progress, unexpected_end, uninterrupted};
use super::descriptor::FileFd;
use super::ledger::{Loss, Unfinished};
use super::open_file::{OpenFile, Released};
use super::stat::Stat;
use super::turns::Turns;
use super::{lock, positional, route};
use crate::buf::{Buf, FileBuf};
use crate::io::{Search, WriteStream, push_utf8};
use crate::io_loop::{Handle, LoopBinding, Op};
use crate::ring::Effect;
use crate::ring::ops::{Change, FileChange};
use crate::sys::file::{Lock, close};
use libc::c_int;
use std::cell::Cell;
use std::fs::{self, TryLockError};
use std::future::poll_fn;
use std::io::{self, IoSlice, SeekFrom};
use std::ops::{Bound, RangeBounds};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::rc::Rc;
use std::{fmt, slice};

const DEFAULT_LINE_LIMIT: usize = 16 << 20;

/// An open file. Every method takes `&self`, so any number of tasks may share one.
///
/// **Failures.** A write, truncation or allocation that fails after its caller has gone is kept, and so is a failed
/// sync: every later sync, and [`close`](Self::close), returns that error. Opening the file again forgets the
/// failure but does not mend it: reads may still show bytes that the disk lacks. Write what is needed to a new file.
///
/// **The position** can be shared with duplicates of the descriptor, in this process or a child: writes land where
/// std's would. Reads move it for the duplicates too, except that a long run of small ones is served from a buffer, and
/// shows only at the next other call, such as `flush` or `as_fd`. That buffer may also show others' changes late.
///
/// **A pipe, socket or terminal** is read and written as a stream is, and its flags are left alone. A write need not wait
/// for a read there.
///
/// **Dropping** the file closes it. A close that may have to wait is left to a blocking thread, and its failure goes to
/// the error handler: that of a file which is not local, has no name, or is over 256 KiB and has just been changed.
/// `close` waits for it, and returns the error. Call that before you make a large file executable and run it.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// let file = ringloop::fs::File::create_new("table").await?;
/// file.write_all_at(b"second page", 4096).await?;
/// file.sync_data().await?;
/// file.close().await?;
/// # Ok(()) }
/// ```
pub struct File {
    pub(crate) turns: Turns,
    line_limit: Cell<usize>,
}

impl File {
    // Opening and closing.

    /// Opens a file for reading.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A file that opens for a dropped call is closed.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).open(path).await
    }

    /// Opens a file for writing, and creates or empties it.
    ///
    /// # Cancel safety
    ///
    /// As for [`OpenOptions::open`].
    pub async fn create(path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(true).open(path).await
    }

    /// Creates a file for reading and writing, or fails with `AlreadyExists`.
    ///
    /// # Cancel safety
    ///
    /// As for [`OpenOptions::open`].
    pub async fn create_new(path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create_new(true).open(path).await
    }

    /// The same as [`OpenOptions::new`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Adopts a file, at its position. It belongs to the loop on which it is first used.
    ///
    /// The descriptor may have duplicates, so writes at its position go through a blocking thread, where the kernel
    /// locks the position for them.
    pub fn from_std(file: fs::File) -> File {
        File::new(OpenFile::new(FileFd::new(file), LoopBinding::default(), None))
    }

    /// Waits for what dropped calls left running, and returns the file, at its position and with its lock.
    ///
    /// # Errors
    ///
    /// The failure that the file has [kept](File), which std's file would not know of. `InvalidData` if bytes were read
    /// ahead from a pipe or terminal, which cannot take them back: read those first. The file is then closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the file.
    pub async fn into_std(mut self) -> io::Result<fs::File> {
        let unread = self.settle().await?;
        if unread > 0 && self.open_file().kind().is_stream() {
            let why = format!("`into_std` cannot give back the {unread} bytes that were read ahead from a stream");
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        self.open_file().restore_flags();
        self.turns.share_position();
        let Released { fd, untold, kept } = self.release().await;
        untold.map_or(kept, Loss::tell)?;
        FileFd::take_from(fd).map(FileFd::into_std)
    }

    /// Closes the file, and reports the error that dropping it cannot. Once this returns, nothing of this process
    /// holds the file open through this handle, not even a dropped call. It does not sync.
    ///
    /// # Errors
    ///
    /// Also the failure that the file has [kept](File), once the calls that were dropped have ended.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the file.
    pub async fn close(mut self) -> io::Result<()> {
        let handle = self.open_file().binding.check()?.clone();
        self.settle().await?;
        // A file system may start to write a changed file back when it is closed.
        let was_changed = self.open_file().changes.get() > 0;
        let Released { fd, untold, kept } = self.release().await;
        let fd = FileFd::take_from(fd)?;
        let (is_quick, fd) = (!was_changed && fd.closes_at_once(), fd.into_std().into());
        let closed = if is_quick {
            close(fd)
        } else {
            Op::file_call(&handle, "closing a file", Effect::Close, || close(fd)).report_if_abandoned().await
        };
        untold.map_or(kept, Loss::tell).and(closed)
    }

    // At the position. These run one at a time, in the order of their first poll.

    /// Reads some bytes into `buf`, and returns their number; 0 at the end.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        let mut cursor = self.turns.to_read().await?;
        poll_fn(|cx| cursor.poll_read(cx, buf)).await
    }

    /// Fills `buf`, or fails with `UnexpectedEof`. A run of small reads is served from a buffer.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Neither a dropped call nor a failed one moves the position.
    #[inline]
    pub async fn read_exact(&self, buf: &mut [u8]) -> io::Result<()> {
        if self.turns.try_to_read().is_some_and(|mut cursor| cursor.try_read_exact(buf)) {
            return Ok(());
        }
        Box::pin(async { self.turns.to_read().await?.read_exact(buf).await }).await
    }

    /// Appends the next line, with its `\n`, to `line`, and returns its length in bytes; 0 at the end.
    ///
    /// It reads ahead, so there is no need for a buffered reader, and changes that others make may show late.
    ///
    /// # Errors
    ///
    /// `InvalidData` if the line is not UTF-8 or is over the [limit](Self::set_line_limit). The position stays: get
    /// past the line with [`skip_until`](Self::skip_until).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_line(&self, line: &mut String) -> io::Result<usize> {
        let search = Search::new(b"\n", self.line_limit());
        self.turns.to_read().await?.read_delimited(search, |bytes| push_utf8(line, bytes)).await
    }

    /// As [`read_line`](Self::read_line), for any bytes up to and including `delimiter`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_until(&self, delimiter: u8, buf: &mut Vec<u8>) -> io::Result<usize> {
        self.read_until_separator(&[delimiter], buf).await
    }

    /// As [`read_until`](Self::read_until), for a separator of several bytes. An empty one is `InvalidInput`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_until_separator(&self, separator: &[u8], buf: &mut Vec<u8>) -> io::Result<usize> {
        let search = Search::new(separator, self.line_limit());
        self.turns.to_read().await?.read_delimited(search, |bytes| io::Write::write_all(buf, bytes)).await
    }

    /// Moves past the next `delimiter`, or to the end, and returns how far that was. No limit applies.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have moved part of the way. Calling again finishes the job.
    pub async fn skip_until(&self, delimiter: u8) -> io::Result<usize> {
        self.turns.to_read().await?.skip_until(delimiter).await
    }

    /// Appends the rest of the file to `buf`, and returns the number of bytes. If a read fails, `buf` still gets what
    /// came before.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_to_end(&self, buf: &mut Vec<u8>) -> io::Result<usize> {
        self.turns.to_read().await?.read_to_end(buf).await
    }

    /// As [`read_to_end`](Self::read_to_end), for text. Fails with `InvalidData` if it is not UTF-8, and then takes
    /// nothing.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_to_string(&self, text: &mut String) -> io::Result<usize> {
        self.turns.to_read().await?.read_to_string(text).await
    }

    /// The most bytes that `read_line` and `read_until` accept before the delimiter.
    pub fn line_limit(&self) -> usize {
        self.line_limit.get()
    }

    /// Sets the most bytes that `read_line` and `read_until` accept before the delimiter; 16 MiB by default.
    pub fn set_line_limit(&self, bytes: usize) {
        self.line_limit.set(bytes);
    }

    /// Writes some of `bytes`, and returns their number once the kernel has them.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may write any first part of its bytes. The position moves past that part, later calls wait for
    /// it, and its failure goes to the error handler and fails every later sync.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.turns.to_write().await?.write(bytes).await
    }

    /// Writes all of `bytes`, and returns once the kernel has them. In append mode they go in one write, so those of
    /// other appenders cannot come in between.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let turn = self.turns.to_write().await?;
        while !bytes.is_empty() {
            bytes = &bytes[progress(turn.write(bytes).await)?..];
        }
        Ok(())
    }

    /// As [`write_all`](Self::write_all), with no copy. It gives `buf` back unchanged.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write). A dropped call drops `buf`, once the kernel has let go of it.
    pub async fn write_all_owned<B: FileBuf>(&self, buf: B) -> (io::Result<()>, B) {
        let whole = buf.into_buf();
        let write = async {
            let (turn, mut rest) = (self.turns.to_write().await?, whole.clone());
            while !rest.is_empty() {
                rest.advance(progress(turn.write_owned(rest.clone()).await)?);
            }
            Ok(())
        };
        (write.await, B::from_buf(whole))
    }

    /// Waits for the calls at the file position that came before, dropped writes included. It does not sync.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn flush(&self) -> io::Result<()> {
        self.turns.flush().await
    }

    /// Moves the position, and returns it.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn seek(&self, to: SeekFrom) -> io::Result<u64> {
        self.turns.to_read().await?.seek(to).await
    }

    /// Moves the position to the start.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn rewind(&self) -> io::Result<()> {
        self.seek(SeekFrom::Start(0)).await.map(drop)
    }

    /// The position.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn stream_position(&self) -> io::Result<u64> {
        self.seek(SeekFrom::Current(0)).await
    }

    // At an offset. Any number of these may run at once.

    /// Reads into `buf` from `offset`, and returns the number of bytes. In a regular file that is less than asked for
    /// only at the end, or before an error.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call may have filled part of `buf`.
    #[inline]
    pub async fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        positional::read(self.open_file(), buf, offset).await
    }

    /// Fills `buf` from `offset`, or fails with `UnexpectedEof`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call may have filled part of `buf`.
    pub async fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        positional::read_exact(self.open_file(), buf, offset).await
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
        let (result, room) = positional::fill(self.open_file(), room, len, offset).await;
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
            (result, room) = positional::fill(self.open_file(), room, len, offset).await;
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
        positional::read_buf(self.open_file(), len, offset).await
    }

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
        let range = edge(range.start_bound(), 0, 1, 0)..edge(range.end_bound(), 1, 0, u64::MAX);
        positional::send(self.open_file(), stream.writer(), range).await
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
        positional::write(self.open_file(), slices, offset).await
    }

    /// Writes all of `bytes` at `offset`, and returns once the kernel has them.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at).
    pub async fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        positional::write_all(self.open_file(), &mut [IoSlice::new(bytes)], offset).await
    }

    /// Writes all the bytes of `slices`, one after another, at `offset`.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at).
    pub async fn write_all_vectored_at(&self, slices: &[IoSlice<'_>], offset: u64) -> io::Result<()> {
        positional::write_all(self.open_file(), &mut slices.to_vec(), offset).await
    }

    /// As [`write_all_at`](Self::write_all_at), with no copy. It gives `buf` back unchanged.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_at`](Self::write_at). A dropped call drops `buf`, once the kernel has let go of it.
    pub async fn write_all_owned_at<B: FileBuf>(&self, buf: B, offset: u64) -> (io::Result<()>, B) {
        let whole = buf.into_buf();
        (positional::write_all_owned(self.open_file(), slice::from_ref(&whole), offset).await, B::from_buf(whole))
    }

    /// As [`write_all_vectored_at`](Self::write_all_vectored_at), with no copy. It gives `bufs` back unchanged.
    ///
    /// # Cancel safety
    ///
    /// As for [`write_all_owned_at`](Self::write_all_owned_at).
    pub async fn write_all_vectored_owned_at<B: FileBuf>(&self, bufs: Vec<B>, offset: u64) -> (io::Result<()>, Vec<B>) {
        let pieces: Vec<Buf> = bufs.into_iter().map(B::into_buf).collect();
        let result = positional::write_all_owned(self.open_file(), &pieces, offset).await;
        (result, pieces.into_iter().map(B::from_buf).collect())
    }

    // On the whole file.

    /// Waits until the device has the data and metadata of every write that has returned.
    ///
    /// # Errors
    ///
    /// Once a sync has failed, or a write whose caller had gone, every later sync fails too. The kernel tells of lost
    /// data only once, so trying again would prove nothing.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may or may not have synced. Its failure goes to the error handler, and fails every later sync.
    pub async fn sync_all(&self) -> io::Result<()> {
        self.sync(Change::SyncAll).await
    }

    /// As [`sync_all`](Self::sync_all), but for only the metadata that reading the data needs.
    ///
    /// # Cancel safety
    ///
    /// As for [`sync_all`](Self::sync_all).
    pub async fn sync_data(&self) -> io::Result<()> {
        self.sync(Change::SyncData).await
    }

    /// Reserves space for `len` bytes from `offset`, and lengthens the file if it ends before them.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may or may not take effect. Its failure goes to the error handler.
    pub async fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        let (file, change) = (self.open_file(), Change::Allocate { offset, len });
        file.begin().await?;
        let allocate =
            |handle: &Handle| Op::submit(handle, "allocating space in a file", FileChange { fd: file.clone(), change });
        uninterrupted(&file.binding, |handle| file.cancellable(allocate(handle))).await
    }

    /// Cuts the file to `len` bytes, or pads it with zeroes. The position stays.
    ///
    /// # Cancel safety
    ///
    /// A dropped call still takes effect. Its failure goes to the error handler.
    pub async fn set_len(&self, len: u64) -> io::Result<()> {
        self.flush().await?;
        let file = self.open_file().clone();
        file.fd.note_truncation();
        let effect = Effect::SetLen { fd: file.fd.as_raw_fd(), len };
        let change = file.on_thread("setting a file's length", effect, move |fd| fd.set_len(len));
        file.changed_by(change).if_abandoned(|change| file.adopt(change, drop)).await
    }

    /// The file's size, type, permissions and times. For a local file it is one system call, made in place.
    ///
    /// ```no_run
    /// # async fn footer(file: &ringloop::fs::File) -> std::io::Result<ringloop::Buf> {
    /// let len = file.stat().await?.len();
    /// file.read_buf_at(48, len.saturating_sub(48)).await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn stat(&self) -> io::Result<Stat> {
        route::examine(self.open_file()).await
    }

    /// The file's size, type, permissions and times, as std's type, from a blocking thread. [`stat`](Self::stat) is
    /// faster.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn metadata(&self) -> io::Result<fs::Metadata> {
        let file = self.open_file();
        file.begin().await?;
        file.on_thread("a file's metadata", Effect::InspectFile(file.fd.as_raw_fd()), fs::File::metadata).await
    }

    /// Changes the file's permissions.
    ///
    /// # Cancel safety
    ///
    /// A dropped call still takes effect. Its failure goes to the error handler.
    pub async fn set_permissions(&self, permissions: fs::Permissions) -> io::Result<()> {
        let file = self.open_file();
        file.begin().await?;
        let effect = Effect::InspectFile(file.fd.as_raw_fd());
        let change = file.on_thread("setting a file's permissions", effect, |fd| fd.set_permissions(permissions));
        file.changed_by(change).report_if_abandoned().await
    }

    /// Waits until this is the only open file with a lock, in any process, as [`std::fs::File::lock`] does.
    ///
    /// The lock is advisory, and is shared by the descriptor's duplicates. It lasts until [`unlock`](Self::unlock), or
    /// until they are all closed. Once it is taken, reads show what the last holder wrote.
    ///
    /// The wait takes no thread: it tries again at intervals of up to 50 ms, so waiters are served in no order. A
    /// shared lock that this file has is converted, and is held meanwhile. If two holders may both do that, they must
    /// unlock first, or they wait for each other.
    ///
    /// ```
    /// # async fn example() -> std::io::Result<()> {
    /// let queue = ringloop::fs::File::options().append(true).open("jobs").await?;
    /// queue.lock().await?;
    /// queue.write_all(b"resize 17.png\n").await?;
    /// queue.unlock().await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call leaves the file with the lock that it had before, if any, and takes none later.
    pub async fn lock(&self) -> io::Result<()> {
        lock::wait_for(self.open_file(), Lock::Exclusive).await
    }

    /// As [`lock`](Self::lock), for a lock that any number may hold while nobody has the exclusive one.
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn lock_shared(&self) -> io::Result<()> {
        lock::wait_for(self.open_file(), Lock::Shared).await
    }

    /// As [`lock`](Self::lock), but it gives up after half a second. It waits that long because the kernel frees a
    /// killed process's locks a little late, and a program that is restarted must not take those for a rival's.
    ///
    /// ```
    /// use ringloop::fs::{File, TryLockError};
    ///
    /// # async fn example() -> std::io::Result<()> {
    /// let guard = File::create("store.lock").await?;
    /// match guard.try_lock().await {
    ///     Err(TryLockError::WouldBlock) => eprintln!("the store is in use"),
    ///     taken => taken?,
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn try_lock(&self) -> Result<(), TryLockError> {
        lock::try_for_a_moment(self.open_file(), Lock::Exclusive).await
    }

    /// As [`try_lock`](Self::try_lock), for a [shared](Self::lock_shared) lock.
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn try_lock_shared(&self) -> Result<(), TryLockError> {
        lock::try_for_a_moment(self.open_file(), Lock::Shared).await
    }

    /// Lets go of the file's lock, if it has one, once the writes that have no caller left have ended.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may or may not have let go.
    pub async fn unlock(&self) -> io::Result<()> {
        lock::set(self.open_file(), None).await
    }
}

impl File {
    fn new(file: Rc<OpenFile>) -> File {
        File { turns: Turns::new(file), line_limit: DEFAULT_LINE_LIMIT.into() }
    }

    #[inline]
    fn open_file(&self) -> &Rc<OpenFile> {
        &self.turns.file
    }

    async fn sync(&self, change: Change) -> io::Result<()> {
        let (file, ledger) = (self.open_file(), &self.open_file().ledger);
        file.begin().await?;
        ledger.wait_for(Unfinished::Abandoned).await;
        ledger.check()?;
        let start = |handle: &Handle| {
            let (file, entry) = (file.clone(), ledger.enter(Unfinished::Sync));
            let sync = Op::submit(handle, "syncing a file", FileChange { fd: file.clone(), change });
            sync.map(move |result| {
                if let Some(error) = result.as_ref().err().filter(|error| may_have_lost_data(error)) {
                    file.ledger.keep(error);
                }
                file.ledger.strike(entry);
                result
            })
        };
        uninterrupted(&file.binding, |handle| start(handle).if_abandoned(cancel_and_report)).await?;
        ledger.wait_for(Unfinished::Sync).await;
        ledger.check()
    }

    /// The file's loop, if it has one that is open and may be waited on here.
    fn has_usable_loop(&self) -> bool {
        self.open_file().binding.get().is_some() && self.open_file().binding.check().is_ok()
    }

    /// Waits for what dropped calls have left, and returns how many bytes were read ahead that cannot be given back.
    async fn settle(&mut self) -> io::Result<usize> {
        if self.has_usable_loop() {
            return self.turns.settle().await;
        }
        // Without its loop, nothing would ever learn how a write has ended.
        let unread = self.turns.unread_without_loop();
        if self.open_file().ledger.has_unfinished() || unread.is_none() {
            self.open_file().binding.check()?;
        }
        Ok(unread.unwrap_or(0))
    }

    /// Drops the file, and waits until no operation holds it, if there is a loop to reap them.
    async fn release(self) -> Released {
        if !self.has_usable_loop() {
            return self.open_file().release();
        }
        let released = self.open_file().when_released();
        drop(self);
        released.await
    }
}

/// Whether a sync that failed so has got as far as the device. If not, a later one will give its own answer.
fn may_have_lost_data(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EINTR | libc::EINVAL | libc::EBADF | libc::EOPNOTSUPP))
}

impl Drop for File {
    fn drop(&mut self) {
        if self.open_file().position.is_shared() {
            self.turns.share_position();
        }
        route::end_stream_writes(self.open_file());
    }
}

impl From<fs::File> for File {
    fn from(file: fs::File) -> File {
        File::from_std(file)
    }
}

impl From<OwnedFd> for File {
    fn from(fd: OwnedFd) -> File {
        File::from_std(fd.into())
    }
}

/// The caller may duplicate the descriptor, so the position is [shared](File::from_std) from then on.
impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.open_file().fd.note_lent();
        self.open_file().restore_flags();
        self.turns.share_position();
        self.open_file().fd.as_fd()
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self.open_file().fd, f)
    }
}

/// How to open a file, as with [`std::fs::OpenOptions`]. Every option starts off.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// let log = ringloop::fs::OpenOptions::new().append(true).create(true).mode(0o600).open("audit.log").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
    direct: bool,
    mode: u32,
    custom_flags: c_int,
}

impl OpenOptions {
    /// Options with nothing set.
    pub fn new() -> OpenOptions {
        let [read, write, append, truncate, create, create_new, direct] = [false; 7];
        OpenOptions { read, write, append, truncate, create, create_new, direct, mode: 0o666, custom_flags: 0 }
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut OpenOptions {
        self.read = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut OpenOptions {
        self.write = write;
        self
    }

    /// Allows writing, and makes every write go to the end.
    pub fn append(&mut self, append: bool) -> &mut OpenOptions {
        self.append = append;
        self
    }

    /// Empties the file. Needs `write`.
    pub fn truncate(&mut self, truncate: bool) -> &mut OpenOptions {
        self.truncate = truncate;
        self
    }

    /// Creates the file if it is missing. Needs `write` or `append`.
    pub fn create(&mut self, create: bool) -> &mut OpenOptions {
        self.create = create;
        self
    }

    /// Creates the file, and fails with `AlreadyExists` if anything has its name. Needs `write` or `append`.
    pub fn create_new(&mut self, create_new: bool) -> &mut OpenOptions {
        self.create_new = create_new;
        self
    }

    /// Bypasses the page cache (`O_DIRECT`). Lengths and offsets must then be multiples of the device's block size,
    /// except for reads at the position, [`read_buf_at`](File::read_buf_at), [`send_to`](File::send_to) and a
    /// [`BufWriter`](super::BufWriter). An [`AlignedBuf`](super::AlignedBuf) passed by value is used as it is; a
    /// slice is copied.
    pub fn direct(&mut self, direct: bool) -> &mut OpenOptions {
        self.direct = direct;
        self
    }

    /// The permissions of a new file, before the umask; `0o666` by default.
    pub fn mode(&mut self, mode: u32) -> &mut OpenOptions {
        self.mode = mode;
        self
    }

    /// More flags for `open(2)`. The access mode among them is ignored.
    pub fn custom_flags(&mut self, custom_flags: i32) -> &mut OpenOptions {
        self.custom_flags = custom_flags;
        self
    }

    /// Opens the file at `path`, close-on-exec.
    ///
    /// A FIFO opens for reading at once, and the first read waits for a writer. For writing, this waits for a reader.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have created or emptied the file. It leaves no descriptor open.
    pub async fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        route::open(path.as_ref(), self.flags()?, self.mode).await.map(File::new)
    }

    fn flags(&self) -> io::Result<c_int> {
        let (writes, invalid) =
            (self.write || self.append, |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why)));
        if !writes && (self.truncate || self.create || self.create_new) {
            return invalid("creating or truncating a file requires write or append access");
        }
        if self.append && self.truncate && !self.create_new {
            return invalid("a file cannot be both truncated and appended to");
        }
        let access = match (self.read, writes) {
            (true, false) => libc::O_RDONLY,
            (false, true) => libc::O_WRONLY,
            (true, true) => libc::O_RDWR,
            (false, false) => return invalid("must specify at least one of read, write, or append access"),
        };
        let chosen = [
            (self.append, libc::O_APPEND),
            (self.truncate, libc::O_TRUNC),
            (self.create, libc::O_CREAT),
            (self.create_new, libc::O_CREAT | libc::O_EXCL),
            (self.direct, libc::O_DIRECT),
        ];
        let flags = chosen.into_iter().filter(|&(is_set, _)| is_set).fold(access, |flags, (_, flag)| flags | flag);
        Ok(flags | (self.custom_flags & !libc::O_ACCMODE))
    }
}

impl Default for OpenOptions {
    fn default() -> OpenOptions {
        OpenOptions::new()
    }
}
