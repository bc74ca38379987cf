//! Opening, syncing and closing files, and changing directories.

use crate::ring::{OpKind, Operation};
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

const WORKING_DIRECTORY: Fd = Fd(libc::AT_FDCWD);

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

    fn failure(result: Self::Output) -> Option<io::Error> {
        result.err()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(drop)
    }
}

/// Closes a descriptor, and tells how that went. The kernel runs it on a worker if it has anything to flush.
pub(crate) struct Close(pub(crate) OwnedFd);

// SAFETY: the entry names only the descriptor, which `complete` gives up unless the kernel never got to it.
unsafe impl Operation for Close {
    type Output = io::Result<()>;
    const KIND: OpKind = OpKind::Other;

    fn entry(&mut self) -> squeue::Entry {
        opcode::Close::new(Fd(self.0.as_raw_fd())).build()
    }

    fn failure(result: Self::Output) -> Option<io::Error> {
        result.err()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        // Any other error comes after the number has been freed, and perhaps reused.
        if !result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ECANCELED)) {
            _ = self.0.into_raw_fd();
        }
        result.map(drop)
    }
}

/// A change to a directory. Where there are two paths, the second is the new one.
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

    fn failure(result: Self::Output) -> Option<io::Error> {
        result.err()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        result.map(drop)
    }
}
