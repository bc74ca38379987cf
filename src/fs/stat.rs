//! Metadata from the ring's `statx`, which std's `Metadata` cannot be made from.

use super::calls::{c_path, uninterrupted};
use crate::io_loop::{LoopBinding, Op};
use crate::ring::ops::Examine;
use crate::sys::file::{Statx, Timestamp};
use std::fs::Permissions;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

pub(super) async fn examine_on_ring<D: AsFd + 'static>(
    binding: &LoopBinding,
    operation: impl Fn() -> Examine<D>,
) -> io::Result<Stat> {
    uninterrupted(binding, |handle| Op::submit(handle, "a file's metadata", operation())).await.map(Stat)
}

/// The size, type, permissions and times of what `path` leads to. For many files it is several times faster than
/// [`metadata`](super::metadata).
///
/// ```
/// # ringloop::run(async {
/// let stats = ringloop::future::gather(["/", "/dev/null"].map(ringloop::fs::stat)).await;
/// assert!(stats[0].as_ref().is_ok_and(|root| root.is_dir()));
/// # })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn stat(path: impl AsRef<Path>) -> io::Result<Stat> {
    let path = c_path(path)?;
    examine_on_ring(&LoopBinding::default(), || Examine::<OwnedFd>::path(path.clone(), true)).await
}

/// As [`stat`], but of a symbolic link itself.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn symlink_stat(path: impl AsRef<Path>) -> io::Result<Stat> {
    let path = c_path(path)?;
    examine_on_ring(&LoopBinding::default(), || Examine::<OwnedFd>::path(path.clone(), false)).await
}

/// What [`stat`] tells of a file. Its methods have the names of those on std's `Metadata`, `MetadataExt` and `FileType`.
///
/// ```no_run
/// # async fn expire() -> std::io::Result<()> {
/// let segment = ringloop::fs::stat("00000042.log").await?;
/// if segment.is_file() && segment.modified()?.elapsed().is_ok_and(|age| age.as_secs() > 86_400) {
///     ringloop::fs::remove_file("00000042.log").await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Stat(pub(super) Statx);

#[expect(clippy::len_without_is_empty, reason = "as std's `Metadata`")]
impl Stat {
    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.0.size
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.0.file_type() == libc::S_IFREG
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.0.file_type() == libc::S_IFDIR
    }

    /// Whether it is a symbolic link, as only [`symlink_stat`] can find.
    pub fn is_symlink(&self) -> bool {
        self.0.file_type() == libc::S_IFLNK
    }

    /// Whether it is a FIFO or a pipe.
    pub fn is_fifo(&self) -> bool {
        self.0.file_type() == libc::S_IFIFO
    }

    /// The permissions.
    pub fn permissions(&self) -> Permissions {
        Permissions::from_mode(self.0.mode.into())
    }

    /// The bits for the type and the permissions, as `st_mode` has them.
    pub fn mode(&self) -> u32 {
        self.0.mode.into()
    }

    /// When the contents last changed.
    pub fn modified(&self) -> io::Result<SystemTime> {
        time(self.0.modified)
    }

    /// When it was last read, as far as the mount keeps track.
    pub fn accessed(&self) -> io::Result<SystemTime> {
        time(self.0.accessed)
    }

    /// When the contents or the metadata last changed.
    pub fn changed(&self) -> io::Result<SystemTime> {
        time(self.0.changed)
    }

    /// When it was created. Fails with `Unsupported` where the file system does not record that.
    pub fn created(&self) -> io::Result<SystemTime> {
        if self.0.mask & Statx::CREATED == 0 {
            Err(io::Error::new(io::ErrorKind::Unsupported, "the file system does not record when a file was created"))
        } else {
            time(self.0.created)
        }
    }

    /// The number of the device that holds it.
    pub fn dev(&self) -> u64 {
        libc::makedev(self.0.device[0], self.0.device[1])
    }

    /// The inode number.
    pub fn ino(&self) -> u64 {
        self.0.inode
    }

    /// How many names it has.
    pub fn nlink(&self) -> u64 {
        self.0.links.into()
    }

    /// The owner's user id.
    pub fn uid(&self) -> u32 {
        self.0.uid
    }

    /// The owner's group id.
    pub fn gid(&self) -> u32 {
        self.0.gid
    }

    /// The space that it takes, in units of 512 bytes.
    pub fn blocks(&self) -> u64 {
        self.0.blocks
    }

    /// The size of write that the file system prefers.
    pub fn blksize(&self) -> u64 {
        self.0.block_size.into()
    }

    /// What offsets and lengths must be multiples of for `O_DIRECT`, if the file system says.
    pub fn direct_alignment(&self) -> Option<usize> {
        self.0.direct_alignment()
    }
}

fn time(stamp: Timestamp) -> io::Result<SystemTime> {
    let (epoch, seconds) = (SystemTime::UNIX_EPOCH, Duration::from_secs(stamp.seconds.unsigned_abs()));
    if stamp.seconds < 0 { epoch.checked_sub(seconds) } else { epoch.checked_add(seconds) }
        .and_then(|time| time.checked_add(Duration::from_nanos(stamp.nanoseconds.into())))
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "the file's time is out of range"))
}

impl fmt::Debug for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stat")
            .field("len", &self.len())
            .field("mode", &format_args!("{:#o}", self.mode()))
            .field("modified", &self.modified().ok())
            .finish_non_exhaustive()
    }
}
