//! An open file: opening, closing, and the calls that act on all of it.

use super::OpenOptions;
use super::cursor::Cursor;
use super::open_file::OpenFile;
use super::run::{change, look, on_ring};
use crate::io::retry_while;
use crate::io_loop::LoopBinding;
use crate::ring::ops::{Change, Close, FileChange};
use crate::sync::Mutex;
use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

const DEFAULT_LINE_LIMIT: usize = 16 << 20;

/// An open file. Every method takes `&self`, so any number of tasks may share one.
///
/// The position is kept in the process, and given back to the kernel when the file is dropped or converted; a
/// duplicate of the descriptor does not see it move before then. Dropping the file closes it, and
/// [`close`](Self::close) also tells whether that worked.
pub struct File {
    pub(super) open: OpenFile,
    pub(super) cursor: Mutex<Cursor>,
    line_limit: Cell<usize>,
}

impl File {
    pub(super) fn new(file: fs::File, binding: LoopBinding) -> File {
        File { open: OpenFile::new(file, binding), cursor: Mutex::default(), line_limit: DEFAULT_LINE_LIMIT.into() }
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
    pub fn from_std(file: fs::File) -> File {
        File::new(file, LoopBinding::default())
    }

    /// Waits for what dropped calls left running, and returns the file, at its position. Of a pipe or terminal, bytes
    /// that were read ahead are lost.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the file.
    pub async fn into_std(self) -> fs::File {
        // This fails only without a loop, where no write can still be running.
        _ = self.flush().await;
        let mut shared = Some(self.open.file.clone());
        // Without its loop, nothing would ever reap what holds the file, so a duplicate has to do.
        let duplicate = self.open.binding.check().err().and_then(|_| self.open.file.try_clone().ok());
        drop(self);
        let unwrap = async || match shared.take().map(Arc::try_unwrap).expect("a failed attempt puts it back") {
            Ok(file) => Ok(file),
            Err(file) => {
                shared = Some(file);
                Err(io::Error::from_raw_os_error(libc::EBUSY))
            }
        };
        match duplicate {
            Some(duplicate) => duplicate,
            None => retry_while(libc::EBUSY, unwrap).await.expect("EBUSY is the only error"),
        }
    }

    /// Closes the file, and reports the error that dropping it cannot. Once this returns, nothing of this process
    /// holds the file open through this handle, not even a dropped call.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the file.
    pub async fn close(self) -> io::Result<()> {
        let (binding, file) = (self.open.binding.clone(), self.into_std().await);
        // A kernel worker that closes the last descriptor lets go of the file only after it has answered.
        let _last = file.try_clone();
        on_ring(&binding, "closing a file", Close(file.into())).await
    }

    async fn change(&self, what: &'static str, change: Change) -> io::Result<()> {
        on_ring(&self.open.binding, what, FileChange { fd: self.open.file.clone(), change }).await
    }

    /// Waits until the device has the data and metadata of every write that has returned.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may or may not have synced. Its failure goes to the error handler.
    pub async fn sync_all(&self) -> io::Result<()> {
        self.change("syncing a file", Change::SyncAll).await
    }

    /// As [`sync_all`](Self::sync_all), but for only the metadata that reading the data needs.
    ///
    /// # Cancel safety
    ///
    /// As for [`sync_all`](Self::sync_all).
    pub async fn sync_data(&self) -> io::Result<()> {
        self.change("syncing a file", Change::SyncData).await
    }

    /// Reserves space for `len` bytes from `offset`, and lengthens the file if it ends before them.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may or may not take effect. Its failure goes to the error handler.
    pub async fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        self.change("allocating space in a file", Change::Allocate { offset, len }).await
    }

    /// Cuts the file to `len` bytes, or pads it with zeroes. The position stays.
    ///
    /// # Cancel safety
    ///
    /// A dropped call still takes effect. Its failure goes to the error handler.
    pub async fn set_len(&self, len: u64) -> io::Result<()> {
        self.flush().await?;
        let file = self.open.file.clone();
        self.open.note_change();
        change(&self.open.binding, "setting a file's length", move || file.set_len(len)).await?;
        self.open.note_change();
        Ok(())
    }

    /// The file's size, type, permissions and times.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn metadata(&self) -> io::Result<fs::Metadata> {
        let file = self.open.file.clone();
        look(&self.open.binding, move || file.metadata()).await
    }

    /// Changes the file's permissions.
    ///
    /// # Cancel safety
    ///
    /// A dropped call still takes effect. Its failure goes to the error handler.
    pub async fn set_permissions(&self, permissions: fs::Permissions) -> io::Result<()> {
        let file = self.open.file.clone();
        change(&self.open.binding, "setting a file's permissions", move || file.set_permissions(permissions)).await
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

impl Drop for File {
    fn drop(&mut self) {
        self.cursor.get_mut().release(&self.open);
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

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.open.file.as_fd()
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.open.file.as_raw_fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.open.file.fmt(f)
    }
}
