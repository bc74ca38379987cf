//! Reading from an entry what it does to the file system.

use super::disk::{metadata_of, path_of};
use super::job::{self, Call};
use crate::ring::emulated::sqe::{Sqe, pointer};
use crate::ring::{Effect, OpKind};
use io_uring::opcode::*;
use io_uring::squeue;
use std::ffi::{CStr, OsStr};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// What `entry` does to the file system, if anything.
///
/// # Safety
///
/// What the entry names must be valid.
pub(in crate::ring) unsafe fn effect_of(entry: squeue::Entry) -> Option<Effect> {
    // SAFETY: the caller's promise.
    unsafe { Sqe::from(entry).effect() }
}

impl Sqe {
    /// # Safety
    ///
    /// What the entry names must be valid.
    pub(super) unsafe fn effect(&self) -> Option<Effect> {
        let Sqe { fd, off, addr, len, op_flags, .. } = *self;
        // SAFETY: the caller's promise, and each field is read as the kernel would read it.
        unsafe {
            Some(match self.opcode {
                job::OPCODE => (*pointer::<Call>(addr)).effect.clone(),
                _ if self.is_read() => Effect::Read(fd),
                _ if self.is_write() => {
                    let len = self.buffers().iter().map(|buffer| buffer.iov_len as u64).sum();
                    Effect::Write { fd, offset: (off != u64::MAX).then_some(off), len }
                }
                OpenAt::CODE => Effect::Open { path: path_at(fd, addr), flags: op_flags as libc::c_int },
                Fsync::CODE => Effect::Sync(fd),
                Ftruncate::CODE => Effect::SetLen { fd, len: off },
                Fallocate::CODE if len == 0 => {
                    Effect::SetLen { fd, len: metadata_of(fd)?.len().max(off.saturating_add(addr)) }
                }
                Fallocate::CODE => Effect::InspectFile(fd),
                Statx::CODE if CStr::from_ptr(pointer(addr)).is_empty() => Effect::InspectFile(fd),
                Statx::CODE => Effect::Inspect(path_at(fd, addr)),
                RenameAt::CODE => Effect::Rename { from: path_at(fd, addr), to: path_at(len as RawFd, off) },
                LinkAt::CODE => Effect::Link { from: path_at(fd, addr), to: path_at(len as RawFd, off) },
                SymlinkAt::CODE => Effect::Create(path_at(fd, off)),
                MkDirAt::CODE => Effect::Create(path_at(fd, addr)),
                UnlinkAt::CODE => Effect::Remove(path_at(fd, addr)),
                _ => return None,
            })
        }
    }
}

unsafe fn path_at(folder: RawFd, address: u64) -> PathBuf {
    // SAFETY: the caller passes the address of an entry's path.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(pointer(address)) }.to_bytes());
    if folder == libc::AT_FDCWD { path.into() } else { path_of(folder).unwrap_or_default().join(path) }
}

impl Effect {
    /// The kind of a job that has this effect.
    pub(in crate::ring) fn kind(&self) -> OpKind {
        match self {
            Effect::Inspect(_) | Effect::InspectFile(_) => OpKind::Metadata,
            Effect::Read(_) => OpKind::Read,
            Effect::Open { .. } => OpKind::Open,
            Effect::Write { .. } | Effect::SetLen { .. } | Effect::Copy { .. } => OpKind::Write,
            Effect::Sync(_) => OpKind::Sync,
            Effect::Create(_) | Effect::Link { .. } | Effect::Rename { .. } | Effect::Remove(_) => OpKind::Path,
            Effect::Close => OpKind::Other,
        }
    }

    /// The paths that it acts on, for aiming a fault.
    pub(in crate::ring) fn paths(&self) -> Vec<PathBuf> {
        let absolute = |path: &PathBuf| std::path::absolute(path).ok();
        match self {
            Effect::Inspect(path) | Effect::Open { path, .. } | Effect::Create(path) | Effect::Remove(path) => {
                absolute(path).into_iter().collect()
            }
            Effect::Link { from, to } | Effect::Rename { from, to } | Effect::Copy { from, to } => {
                [from, to].into_iter().filter_map(absolute).collect()
            }
            _ => self.descriptor().and_then(path_of).into_iter().collect(),
        }
    }

    /// The open file that it acts on.
    pub(super) fn descriptor(&self) -> Option<RawFd> {
        match *self {
            Effect::InspectFile(fd) | Effect::Read(fd) | Effect::Sync(fd) => Some(fd),
            Effect::Write { fd, .. } | Effect::SetLen { fd, .. } => Some(fd),
            _ => None,
        }
    }
}
