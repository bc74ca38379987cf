//! What a call does to the file system.

use std::os::fd::RawFd;
use std::path::PathBuf;

/// What a call acts on, and how. A simulation aims faults by it, and learns what a power cut may undo.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "testing"), allow(dead_code))]
pub(crate) enum Effect {
    /// Lists a directory, or reads or changes metadata that a power cut leaves alone.
    Inspect(PathBuf),
    /// As `Inspect`, for an open file.
    InspectFile(RawFd),
    Read(RawFd),
    Open {
        path: PathBuf,
        flags: libc::c_int,
    },
    /// Without an offset, it writes at the file's position.
    Write {
        fd: RawFd,
        offset: Option<u64>,
        len: u64,
    },
    SetLen {
        fd: RawFd,
        len: u64,
    },
    Sync(RawFd),
    /// Makes something other than a regular file, and perhaps its missing parents.
    Create(PathBuf),
    Link {
        from: PathBuf,
        to: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    /// Removes a name, and perhaps all that is under it.
    Remove(PathBuf),
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Close,
}
