//! Listing a directory, a batch at a time, on a blocking thread.

use super::calls::{inspect, loop_of};
use crate::io_loop::{LoopBinding, Op, budget};
use crate::ring::Effect;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::future::poll_fn;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

const BATCH: usize = 256;

/// Some entries, and the rest of the directory unless it has ended.
type Listed = (VecDeque<io::Result<fs::DirEntry>>, Option<fs::ReadDir>);

fn next_batch(mut dir: fs::ReadDir, most: usize) -> Listed {
    let entries: VecDeque<_> = dir.by_ref().take(most).collect();
    let rest = Some(dir).filter(|_| entries.len() == most);
    (entries, rest)
}

/// The entries of a directory, in no particular order, without `.` and `..`.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// let mut entries = ringloop::fs::read_dir("segments").await?;
/// while let Some(entry) = entries.next_entry().await? {
///     println!("{}", entry.path().display());
/// }
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn read_dir(path: impl AsRef<Path>) -> io::Result<ReadDir> {
    let (path, binding) = (path.as_ref().to_owned(), LoopBinding::default());
    let hook = loop_of(&binding).await?.ring().hook();
    // A simulation needs them all, to put them in an order of its own.
    let most = if hook.is_some() { usize::MAX } else { BATCH };
    let (mut entries, rest) = inspect(&path, move |path| Ok(next_batch(fs::read_dir(path)?, most))).await?;
    if let Some(hook) = hook {
        let place = |entry: &io::Result<fs::DirEntry>| Some(hook.place_in_listing(&entry.as_ref().ok()?.file_name()));
        entries.make_contiguous().sort_by_cached_key(place);
    }
    Ok(ReadDir { path, entries, rest, fetching: None, binding })
}

/// The entries that [`read_dir`] has yet to give.
pub struct ReadDir {
    path: PathBuf,
    entries: VecDeque<io::Result<fs::DirEntry>>,
    rest: Option<fs::ReadDir>,
    fetching: Option<Op<io::Result<Listed>>>,
    binding: LoopBinding,
}

impl ReadDir {
    /// The next entry, or `None` after the last.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. No entry is skipped.
    pub async fn next_entry(&mut self) -> io::Result<Option<DirEntry>> {
        poll_fn(|cx| self.poll_next_entry(cx)).await
    }

    pub(crate) fn poll_next_entry(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<DirEntry>>> {
        let handle = ready!(self.binding.poll_check(cx))?;
        if let Some(dir) = self.rest.take_if(|_| self.entries.is_empty()) {
            let effect = Effect::Inspect(self.path.clone());
            self.fetching = Some(Op::file_call(handle, "a directory's entries", effect, || Ok(next_batch(dir, BATCH))));
        }
        if let Some(fetching) = &mut self.fetching {
            let batch = ready!(Pin::new(fetching).poll(cx));
            self.fetching = None;
            (self.entries, self.rest) = batch?;
        }
        ready!(budget::poll_spend(cx));
        Poll::Ready(self.entries.pop_front().transpose().map(|entry| entry.map(|entry| DirEntry(Arc::new(entry)))))
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadDir").field("path", &self.path).finish_non_exhaustive()
    }
}

/// One entry of a directory.
#[derive(Debug)]
pub struct DirEntry(Arc<fs::DirEntry>);

impl DirEntry {
    /// The path given to [`read_dir`], joined with the entry's name.
    pub fn path(&self) -> PathBuf {
        self.0.path()
    }

    /// The entry's name.
    pub fn file_name(&self) -> OsString {
        self.0.file_name()
    }

    /// The entry's inode number.
    pub fn ino(&self) -> u64 {
        self.0.ino()
    }

    /// The entry's metadata; of a symbolic link, its own.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        let entry = self.0.clone();
        inspect(self.path(), move |_| entry.metadata()).await
    }

    /// The entry's type; of a symbolic link, its own.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn file_type(&self) -> io::Result<FileType> {
        let entry = self.0.clone();
        inspect(self.path(), move |_| entry.file_type()).await
    }
}
