//! An open file: opening, closing, and the calls that act on all of it.

use super::OpenOptions;
use super::cursor::Cursor;
use super::descriptor::{Descriptor, Kind};
use super::open_file::OpenFile;
use super::run::{Answer, IfUnseen, Pending, on_ring, on_thread, start_job, uninterrupted};
use super::write_queue::Loss;
use crate::io_loop::{Handle, LoopBinding};
use crate::ring::Effect;
use crate::ring::ops::{Change, FileChange};
use crate::sync::Mutex;
use crate::sys::file::close;
use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::{fmt, fs, io};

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
    pub(super) open: Rc<OpenFile>,
    /// Its lock is the turn of every call at the position, except for a stream's writes.
    pub(super) cursor: Mutex<Cursor>,
    pub(super) stream_writes: Mutex<()>,
    #[cfg(feature = "tokio")]
    pub(super) started_seek: Option<io::SeekFrom>,
    line_limit: Cell<usize>,
}

impl File {
    /// `flags` are known only of a file that was opened here.
    pub(super) fn new(file: Descriptor, binding: LoopBinding, flags: Option<libc::c_int>) -> File {
        File {
            open: Rc::new(OpenFile::new(file, binding, flags)),
            cursor: Mutex::default(),
            stream_writes: Mutex::default(),
            #[cfg(feature = "tokio")]
            started_seek: None,
            line_limit: DEFAULT_LINE_LIMIT.into(),
        }
    }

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
        File::new(Descriptor::new(file), LoopBinding::default(), None)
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
        if self.open.binding.get().is_some() && self.open.kind().is_stream() {
            let (cursor, binding) = (self.cursor.get_mut(), &self.open.binding);
            cursor.cancel_read();
            poll_fn(|cx| match cursor.poll_read_ended(cx) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => binding.check().map_or_else(|refusal| Poll::Ready(Err(refusal)), |_| Poll::Pending),
            })
            .await?;
            if let count @ 1.. = cursor.buffer.unread.len() {
                let why = format!("`into_std` cannot give back the {count} bytes that were read ahead from a stream");
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
        }
        let ledger = self.open.ledger.clone();
        let (file, loss) = self.into_descriptor().await?;
        loss.map_or(ledger.check(), Loss::tell).map(|()| file.into_std())
    }

    /// Also gives the failure of accepted bytes, if nobody has heard of it.
    async fn into_descriptor(mut self) -> io::Result<(Descriptor, Option<Loss>)> {
        let (file, handle) =
            (self.open.file.clone(), self.open.binding.get().map(|_| self.open.binding.check().cloned()));
        self.open.position.share();
        let loss;
        if let Some(Ok(handle)) = handle {
            poll_fn(|cx| self.open.poll_writes_ended(cx)).await;
            if self.open.kind() == Kind::Foreign {
                poll_fn(|cx| self.cursor.get_mut().poll_read_ended(cx)).await;
            }
            let released = Pending::start(&handle, "a file's dropped calls to end", IfUnseen::Ignore, |answer| {
                self.open.heir.0.set(Some(answer));
                None
            });
            loss = self.open.writes.take_untold();
            drop(self);
            _ = released.await;
        } else {
            // Without its loop, nothing would ever reap what holds the file, or learn how a write has ended.
            if let Some(Err(refusal)) = handle.filter(|_| self.open.ledger.has_work_under_way()) {
                return Err(refusal);
            }
            loss = self.open.writes.take_untold();
            drop(self);
        }
        let file = Arc::try_unwrap(file).or_else(|held| {
            held.note_lent();
            held.try_clone().map(Descriptor::new)
        });
        Ok((file?, loss))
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
    pub async fn close(self) -> io::Result<()> {
        let (handle, ledger) = (self.open.binding.check()?.clone(), self.open.ledger.clone());
        // A file system may start to write a changed file back when it is closed.
        let was_changed = self.open.changes.get() > 0;
        let (file, loss) = self.into_descriptor().await?;
        let (is_quick, file) = (!was_changed && file.closes_at_once(), file.into_std());
        let closed = if is_quick {
            close(file.into())
        } else {
            start_job(&handle, "closing a file", IfUnseen::Report, Effect::Close, || close(file.into())).result().await
        };
        loss.map_or(ledger.check(), Loss::tell).and(closed)
    }

    /// The first step of a call that acts on the whole file: it comes after the bytes that were accepted.
    pub(super) async fn begin(&self) -> io::Result<&Handle> {
        self.begin_at(0).await
    }

    async fn sync(&self, change: Change) -> io::Result<()> {
        let (file, ledger) = (&self.open, &self.open.ledger);
        self.begin().await?;
        ledger.check_after_unwatched().await?;
        let start = |handle: &Handle| {
            let (ticket, file) = (ledger.begin_sync(), file.clone());
            Pending::start(handle, "syncing a file", IfUnseen::Report, |answer: Rc<Answer<()>>| {
                Some(handle.ring().submit(FileChange { fd: file.clone(), change }, move |result| {
                    if let Some(error) = result.as_ref().err().filter(|error| may_have_lost_data(error)) {
                        file.ledger.keep(error);
                    }
                    drop((ticket, file));
                    answer.give(result, ());
                }))
            })
        };
        uninterrupted(start, &file.binding).await?;
        ledger.check_after_syncs().await
    }

    /// Starts a change that is no write, on a thread.
    fn start_change(
        &self,
        handle: &Handle,
        what: &'static str,
        if_unseen: IfUnseen,
        effect: Effect,
        change: impl FnOnce(&fs::File) -> io::Result<()> + Send + 'static,
    ) -> Pending<()> {
        let (open, file) = (self.open.clone(), self.open.file.clone());
        open.note_change();
        Pending::start(handle, what, if_unseen, |answer| {
            on_thread(
                handle,
                Some(effect),
                move || change(&file),
                move |result| {
                    open.note_change();
                    answer.give(result, ());
                },
            );
            None
        })
    }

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
        self.begin().await?;
        let allocate = || FileChange { fd: self.open.clone(), change: Change::Allocate { offset, len } };
        let start =
            |handle: &Handle| on_ring(handle, "allocating space in a file", self.open.keep_if_unseen(), allocate());
        uninterrupted(start, &self.open.binding).await
    }

    /// Cuts the file to `len` bytes, or pads it with zeroes. The position stays.
    ///
    /// # Cancel safety
    ///
    /// A dropped call still takes effect. Its failure goes to the error handler.
    pub async fn set_len(&self, len: u64) -> io::Result<()> {
        self.flush().await?;
        let (handle, effect) = (self.open.binding.check()?, Effect::SetLen { fd: self.open.file.as_raw_fd(), len });
        self.open.file.note_truncation();
        let set_len = move |file: &fs::File| file.set_len(len);
        self.start_change(handle, "setting a file's length", self.open.keep_if_unseen(), effect, set_len).result().await
    }

    /// The file's size, type, permissions and times, as std's type, from a blocking thread. [`stat`](Self::stat) is
    /// faster.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn metadata(&self) -> io::Result<fs::Metadata> {
        let (handle, open, file) = (self.begin().await?, self.open.clone(), self.open.file.clone());
        let effect = Effect::InspectFile(file.as_raw_fd());
        let start = |answer: Rc<Answer<fs::Metadata>>| {
            on_thread(
                handle,
                Some(effect),
                move || file.metadata(),
                move |result| {
                    drop(open);
                    answer.give(result, ());
                },
            );
            None
        };
        Pending::start(handle, "a file's metadata", IfUnseen::Ignore, start).result().await
    }

    /// Changes the file's permissions.
    ///
    /// # Cancel safety
    ///
    /// A dropped call still takes effect. Its failure goes to the error handler.
    pub async fn set_permissions(&self, permissions: fs::Permissions) -> io::Result<()> {
        let (handle, effect) = (self.begin().await?, Effect::InspectFile(self.open.file.as_raw_fd()));
        let set = move |file: &fs::File| file.set_permissions(permissions);
        self.start_change(handle, "setting a file's permissions", IfUnseen::Report, effect, set).result().await
    }

    /// The most bytes that `read_line` and `read_until` accept before the delimiter.
    pub fn line_limit(&self) -> usize {
        self.line_limit.get()
    }

    /// Sets the most bytes that `read_line` and `read_until` accept before the delimiter; 16 MiB by default.
    pub fn set_line_limit(&self, bytes: usize) {
        self.line_limit.set(bytes);
    }
}

/// Whether a sync that failed so has got as far as the device. If not, a later one will give its own answer.
fn may_have_lost_data(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EINTR | libc::EINVAL | libc::EBADF | libc::EOPNOTSUPP))
}

impl Drop for File {
    fn drop(&mut self) {
        if self.open.position.is_shared() {
            self.open.position.publish(&self.open.file);
            self.cursor.get_mut().give_back(&self.open);
        }
        self.open.cancel_awaited_write();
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
        self.open.file.note_lent();
        self.open.position.share();
        self.open.position.publish(&self.open.file);
        if let Ok(mut cursor) = self.cursor.try_lock() {
            cursor.give_back(&self.open);
        }
        self.open.file.as_fd()
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self.open.file, f)
    }
}
