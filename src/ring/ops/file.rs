//! Opening, syncing and examining files, and changing directories.

use super::Operation;
use crate::ring::entry::OpKind;
use crate::sys::file::Statx;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

const WORKING_DIRECTORY: Fd = Fd(libc::AT_FDCWD);

/// A kernel worker runs it. On the loop's thread, even a cached path could lead to a wait for a server.
pub(crate) struct Open {
    pub(crate) path: CString,
    pub(crate) flags: libc::c_int,
    pub(crate) mode: u32,
}

// SAFETY: the entry names only `path`.
unsafe impl Operation for Open {
    type Output = io::Result<OwnedFd>;
    const KIND: OpKind = OpKind::Open;

    fn entry(&mut self) -> squeue::Entry {
        opcode::OpenAt::new(WORKING_DIRECTORY, self.path.as_ptr())
            .flags(self.flags | libc::O_CLOEXEC)
            .mode(self.mode)
            .build()
            .flags(squeue::Flags::ASYNC)
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        // SAFETY: a successful open's result is a new descriptor that nothing else owns.
        Ok(unsafe { OwnedFd::from_raw_fd(result? as RawFd) })
    }
}

/// Something done to an open file that gives no value.
pub(crate) struct FileChange<D> {
    pub(crate) fd: D,
    pub(crate) change: Change,
}

#[derive(Clone, Copy)]
pub(crate) enum Change {
    SyncAll,
    SyncData,
    Allocate { offset: u64, len: u64 },
}

// SAFETY: the entry names only `fd`.
unsafe impl<D: AsFd + 'static> Operation for FileChange<D> {
    type Output = io::Result<()>;
    const KIND: OpKind = OpKind::Sync;

    fn entry(&mut self) -> squeue::Entry {
        let fd = Fd(self.fd.as_fd().as_raw_fd());
        match self.change {
            Change::SyncAll => opcode::Fsync::new(fd).build(),
            Change::SyncData => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
            Change::Allocate { offset, len } => opcode::Fallocate::new(fd, len).offset(offset).build(),
        }
    }

    fn needs_fence(&self) -> bool {
        true
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(drop)
    }
}

/// Reads the metadata of `path`, or of the open file `fd` if the path is empty. A kernel worker runs it.
pub(crate) struct Examine<D> {
    fd: Option<D>,
    path: CString,
    flags: libc::c_int,
    answer: Statx,
}

impl<D> Examine<D> {
    pub(crate) fn path(path: CString, follows_link: bool) -> Examine<D> {
        let flags = if follows_link { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        Examine { fd: None, path, flags, answer: Statx::default() }
    }

    pub(crate) fn file(fd: D) -> Examine<D> {
        Examine { fd: Some(fd), path: CString::default(), flags: libc::AT_EMPTY_PATH, answer: Statx::default() }
    }
}

// SAFETY: the entry names only `fd`, `path` and `answer`, which has the kernel's layout and may hold any bits.
unsafe impl<D: AsFd + 'static> Operation for Examine<D> {
    type Output = io::Result<Statx>;
    const KIND: OpKind = OpKind::Metadata;

    fn entry(&mut self) -> squeue::Entry {
        let start = self.fd.as_ref().map_or(WORKING_DIRECTORY, |fd| Fd(fd.as_fd().as_raw_fd()));
        opcode::Statx::new(start, self.path.as_ptr(), (&raw mut self.answer).cast())
            .flags(self.flags)
            .mask(Statx::WANTED)
            .build()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(|_| self.answer)
    }
}

/// A change to a directory. Where there are two paths, the second is the new one.
#[derive(Clone)]
pub(crate) enum PathChange {
    Rename(CString, CString),
    HardLink(CString, CString),
    Symlink(CString, CString),
    CreateDir(CString, u32),
    RemoveFile(CString),
    RemoveDir(CString),
}

// SAFETY: the entry names only the paths.
unsafe impl Operation for PathChange {
    type Output = io::Result<()>;
    const KIND: OpKind = OpKind::Path;

    fn entry(&mut self) -> squeue::Entry {
        let here = WORKING_DIRECTORY;
        match self {
            PathChange::Rename(old, new) => opcode::RenameAt::new(here, old.as_ptr(), here, new.as_ptr()).build(),
            PathChange::HardLink(old, new) => opcode::LinkAt::new(here, old.as_ptr(), here, new.as_ptr()).build(),
            PathChange::Symlink(old, new) => opcode::SymlinkAt::new(here, old.as_ptr(), new.as_ptr()).build(),
            PathChange::CreateDir(path, mode) => opcode::MkDirAt::new(here, path.as_ptr()).mode(*mode).build(),
            PathChange::RemoveFile(path) => opcode::UnlinkAt::new(here, path.as_ptr()).build(),
            PathChange::RemoveDir(path) => opcode::UnlinkAt::new(here, path.as_ptr()).flags(libc::AT_REMOVEDIR).build(),
        }
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(drop)
    }
}
