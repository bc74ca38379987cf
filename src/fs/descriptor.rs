//! A file's descriptor: what kind of thing it is open on, and how to close it without holding up the loop.

use crate::io::Inherited;
use crate::io_loop::{Handle, LoopError, Op, Reporter, linger};
use crate::sys::fd;
use crate::sys::file::{Statx, cached_stat, close, listed_lock};
use std::fs;
use std::io::{self, IsTerminal, Seek};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

/// Starting to write this much back takes a close about a tenth of a millisecond.
const MOST_WRITTEN_BACK_ON_THE_LOOP: u64 = 256 * 1024;
/// By default the kernel writes a change back by itself after half a minute.
const LONGEST_UNWRITTEN: Duration = Duration::from_secs(120);

/// Decides the route of each call. The ring first tries a transfer on the loop's thread, and trusts a poll to say when
/// to try again, so it gets only the kinds for which both are known to be safe.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileKind {
    /// On a local file system, or a block device. It goes through the ring, at explicit offsets.
    Local,
    /// Any other file that can seek: on FUSE or NFS, say, or in `/proc`. Threads make std's calls on it.
    Foreign,
    /// As `Foreign`, but it cannot seek.
    ForeignStream,
    /// A pipe or FIFO, or something like an eventfd. This and the rest are served by the engine of streams.
    Pipe,
    Socket,
    Terminal,
    /// Any other character device.
    Device,
}

impl FileKind {
    fn of(mut file: &fs::File, stat: Option<&Statx>) -> FileKind {
        // If that has failed, so will the read or write, with the same error.
        let Some(stat) = stat else { return FileKind::Foreign };
        match stat.file_type() {
            _ if is_local_file(file.as_fd(), stat) => FileKind::Local,
            libc::S_IFBLK => FileKind::Local,
            libc::S_IFREG | libc::S_IFDIR if file.stream_position().is_ok() => FileKind::Foreign,
            libc::S_IFREG | libc::S_IFDIR => FileKind::ForeignStream,
            libc::S_IFCHR if file.is_terminal() => FileKind::Terminal,
            libc::S_IFCHR => FileKind::Device,
            libc::S_IFSOCK => FileKind::Socket,
            _ => FileKind::Pipe,
        }
    }

    /// Whether its bytes can be read only once, and have nothing to do with those written.
    #[inline]
    pub(super) fn is_stream(self) -> bool {
        !matches!(self, FileKind::Local | FileKind::Foreign)
    }

    /// Whether any call on it may wait for a server.
    pub(super) fn is_foreign(self) -> bool {
        matches!(self, FileKind::Foreign | FileKind::ForeignStream)
    }

    /// What the engine of streams takes it for, if that serves it.
    #[inline]
    pub(super) fn for_stream_engine(self) -> Option<Inherited> {
        match self {
            FileKind::Local | FileKind::Foreign | FileKind::ForeignStream => None,
            FileKind::Pipe => Some(Inherited::Pipe),
            FileKind::Socket => Some(Inherited::Socket),
            FileKind::Terminal | FileKind::Device => Some(Inherited::Device),
        }
    }
}

pub(super) fn is_local_file(fd: BorrowedFd<'_>, stat: &Statx) -> bool {
    matches!(stat.file_type(), libc::S_IFREG | libc::S_IFDIR) && stat.is_local(fd)
}

/// An open file that, if dropped on a running loop, leaves a close that may wait to a thread.
pub(super) struct FileFd {
    file: Option<fs::File>,
    kind: OnceLock<FileKind>,
    /// Other code has had the descriptor, so it may have duplicates, or a lock that was not taken here.
    is_lent: AtomicBool,
    /// It was truncated through this descriptor, or may have been before that was adopted.
    was_truncated: AtomicBool,
    is_close_quick: AtomicBool,
}

impl FileFd {
    pub(super) fn new(file: impl Into<fs::File>) -> FileFd {
        FileFd {
            file: Some(file.into()),
            kind: OnceLock::new(),
            is_lent: false.into(),
            was_truncated: false.into(),
            is_close_quick: false.into(),
        }
    }

    /// Takes it from its last holder. If an operation that no loop will reap has it too, this is a duplicate.
    pub(super) fn take_from(fd: Arc<FileFd>) -> io::Result<FileFd> {
        Arc::try_unwrap(fd).or_else(|held| {
            held.note_lent();
            held.try_clone().map(FileFd::new)
        })
    }

    pub(super) fn into_std(mut self) -> fs::File {
        self.file.take().expect("only this and the destructor take it")
    }

    /// Its kind, and its metadata if it is local. Only the first call asks the kernel about any other.
    pub(super) fn examine(&self) -> (FileKind, Option<Statx>) {
        let stat = self.may_be_local().then(|| cached_stat(self.as_fd()).ok()).flatten();
        let kind = *self.kind.get_or_init(|| FileKind::of(self, stat.as_ref()));
        (kind, stat.filter(|_| kind == FileKind::Local))
    }

    pub(super) fn known_kind(&self) -> Option<FileKind> {
        self.kind.get().copied()
    }

    pub(super) fn may_be_local(&self) -> bool {
        self.known_kind().is_none_or(|kind| kind == FileKind::Local)
    }

    /// For a file that is about to be closed, and that has just been seen to [be small](is_small_and_named).
    pub(super) fn note_quick_close(&self) {
        self.is_close_quick.store(true, Relaxed);
    }

    pub(super) fn is_lent(&self) -> bool {
        self.is_lent.load(Relaxed)
    }

    pub(super) fn note_lent(&self) {
        self.is_lent.store(true, Relaxed);
    }

    pub(super) fn note_truncation(&self) {
        self.was_truncated.store(true, Relaxed);
    }

    /// Whether a close is known not to wait. One may for a server, for a device to drain, to free a deleted file, or
    /// to write back a rewritten one.
    pub(super) fn closes_at_once(&self) -> bool {
        if self.is_close_quick.load(Relaxed) {
            return true;
        }
        // A cluster file system may wait even to say what it remembers.
        !self.kind.get().is_some_and(|kind| kind.is_foreign())
            && cached_stat(self.as_fd()).is_ok_and(|stat| match stat.file_type() {
                libc::S_IFREG => {
                    stat.is_local(self.as_fd())
                        && stat.links > 0
                        && (!may_be_written_back(&stat) || self.is_awaited(&stat))
                }
                libc::S_IFDIR => stat.is_local(self.as_fd()) && stat.links > 0,
                file_type => !matches!(file_type, libc::S_IFCHR | libc::S_IFBLK),
            })
    }

    /// Whether a late close would make the program's next step fail: running the file, or locking it again.
    fn is_awaited(&self, stat: &Statx) -> bool {
        let is_program = stat.mode & 0o111 != 0 && is_open_for_writing(self);
        is_program || (self.is_lent() && !self.was_truncated.load(Relaxed) && listed_lock(self.as_fd()).is_some())
    }
}

/// Whether a local file's close would have nothing to free, and little to write back.
pub(super) fn is_small_and_named(stat: &Statx) -> bool {
    stat.file_type() == libc::S_IFREG && stat.links > 0 && stat.size <= MOST_WRITTEN_BACK_ON_THE_LOOP
}

/// ext4, XFS and Btrfs start to write a file back inside the first close after it was truncated, whichever descriptor
/// did that. Nothing tells of it, so this goes by whether there can be much to write.
fn may_be_written_back(stat: &Statx) -> bool {
    let changed = || SystemTime::UNIX_EPOCH + Duration::from_secs(stat.changed.seconds.try_into().unwrap_or(0));
    stat.size > MOST_WRITTEN_BACK_ON_THE_LOOP && !changed().elapsed().is_ok_and(|age| age > LONGEST_UNWRITTEN)
}

fn is_open_for_writing(file: &fs::File) -> bool {
    fd::flags(file.as_fd()).is_ok_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
}

impl Deref for FileFd {
    type Target = fs::File;

    #[inline]
    fn deref(&self) -> &fs::File {
        self.file.as_ref().expect("it is taken only on the way out")
    }
}

impl Drop for FileFd {
    fn drop(&mut self) {
        let may_wait = self.file.is_some() && !self.closes_at_once();
        let Some(file) = self.file.take().filter(|_| may_wait) else { return };
        if self.kind.get() == Some(&FileKind::Local) && !self.is_lent() {
            // No duplicate shares its lock, so that need not wait for the close.
            _ = file.unlock();
        }
        // A server may refuse what was written only now.
        let close = move || if is_open_for_writing(&file) { close(file.into()) } else { Ok(()) };
        match Handle::try_current() {
            Some(handle) => {
                Op::clean_up(&handle, "closing a file", || Ok(close())).then(|ran| _ = ran.map(report_failed_close))
            }
            None => report_failed_close(close()),
        }
    }
}

fn report_failed_close(closed: io::Result<()>) {
    if let Err(error) = closed {
        let loss = LoopError::io("closing a file that was dropped failed", error);
        match Handle::try_current() {
            Some(handle) => linger::report_loss(&handle, loss, handle.is_winding_down()),
            None => Reporter::current().report(loss),
        }
    }
}
