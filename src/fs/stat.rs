//! Metadata from the ring's `statx`, which std's `Metadata` cannot be made from.

use super::File;
use super::open_file::OpenFile;
use super::run::{IfUnseen, c_path, on_ring, uninterrupted};
use crate::io_loop::{Handle, LoopBinding};
use crate::ring::ops::Examine;
use crate::sys::file::{Statx, Timestamp};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

async fn examine(binding: &LoopBinding, operation: impl Fn() -> Examine<Rc<OpenFile>>) -> io::Result<Stat> {
    let start = |handle: &Handle| on_ring(handle, "a file's metadata", IfUnseen::Ignore, operation());
    uninterrupted(start, binding).await.map(Stat)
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
    examine(&LoopBinding::default(), || Examine::path(path.clone(), true)).await
}

/// As [`stat`], but of a symbolic link itself.
///
/// ```no_run
/// # async fn check() -> std::io::Result<()> {
/// assert!(ringloop::fs::symlink_stat("current").await?.is_symlink());
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn symlink_stat(path: impl AsRef<Path>) -> io::Result<Stat> {
    let path = c_path(path)?;
    examine(&LoopBinding::default(), || Examine::path(path.clone(), false)).await
}

impl File {
    /// The file's size, type, permissions and times.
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
        self.begin().await?;
        examine(&self.open.binding, || Examine::file(self.open.clone())).await
    }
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
pub struct Stat(Statx);

/// Each line is a method, with a sample in which `stat` is a `Stat`.
macro_rules! getters {
    ($($(#[$doc:meta])+ $name:ident($raw:ident) -> $type:ty = $value:expr, $sample:literal;)+) => {$(
        $(#[$doc])+
        ///
        /// ```
        /// # fn sample(stat: ringloop::fs::Stat) -> std::io::Result<()> {
        #[doc = $sample]
        /// # Ok(()) }
        /// ```
        pub fn $name(&self) -> $type {
            let $raw = &self.0;
            $value
        }
    )+};
}

#[expect(clippy::len_without_is_empty, reason = "as std's `Metadata`")]
impl Stat {
    getters! {
        /// The size in bytes.
        len(raw) -> u64 = raw.size, r#"println!("content-length: {}", stat.len());"#;
        /// Whether it is a regular file.
        is_file(raw) -> bool = raw.file_type() == libc::S_IFREG, "let can_be_served = stat.is_file();";
        /// Whether it is a directory.
        is_dir(raw) -> bool = raw.file_type() == libc::S_IFDIR, r#"let suffix = if stat.is_dir() { "/" } else { "" };"#;
        /// Whether it is a symbolic link, as only [`symlink_stat`] can find.
        is_symlink(raw) -> bool = raw.file_type() == libc::S_IFLNK, "let descends = !stat.is_symlink();";
        /// Whether it is a FIFO or a pipe.
        is_fifo(raw) -> bool = raw.file_type() == libc::S_IFIFO, "let has_no_length = stat.is_fifo();";
        /// The permissions.
        permissions(raw) -> Permissions = Permissions::from_mode(raw.mode.into()),
            "let may_write = !stat.permissions().readonly();";
        /// The bits for the type and the permissions, as `st_mode` has them.
        mode(raw) -> u32 = raw.mode.into(), "let is_private = stat.mode() & 0o077 == 0;";
        /// When the contents last changed.
        modified(raw) -> io::Result<SystemTime> = time(raw.modified), "let age = stat.modified()?.elapsed();";
        /// When it was last read, as far as the mount keeps track.
        accessed(raw) -> io::Result<SystemTime> = time(raw.accessed), "let unused_for = stat.accessed()?.elapsed();";
        /// When the contents or the metadata last changed.
        changed(raw) -> io::Result<SystemTime> = time(raw.changed), "let version = (stat.changed()?, stat.len());";
        /// When it was created. Fails with `Unsupported` where the file system does not record that.
        created(raw) -> io::Result<SystemTime> = if raw.mask & Statx::CREATED == 0 {
            Err(io::Error::new(io::ErrorKind::Unsupported, "the file system does not record when a file was created"))
        } else {
            time(raw.created)
        }, "let since = stat.created().or_else(|_| stat.modified())?;";
        /// The number of the device that holds it.
        dev(raw) -> u64 = libc::makedev(raw.device[0], raw.device[1]), "let identity = (stat.dev(), stat.ino());";
        /// The inode number.
        ino(raw) -> u64 = raw.inode, r#"let etag = format!("{:x}-{:x}", stat.ino(), stat.len());"#;
        /// How many names it has.
        nlink(raw) -> u64 = raw.links.into(), "let was_deleted = stat.nlink() == 0;";
        /// The owner's user id.
        uid(raw) -> u32 = raw.uid, "let belongs_to_root = stat.uid() == 0;";
        /// The owner's group id.
        gid(raw) -> u32 = raw.gid, r#"println!("{}:{}", stat.uid(), stat.gid());"#;
        /// The space that it takes, in units of 512 bytes.
        blocks(raw) -> u64 = raw.blocks, "let has_holes = stat.blocks() * 512 < stat.len();";
        /// The size of write that the file system prefers.
        blksize(raw) -> u64 = raw.block_size.into(), "let padded = stat.len().next_multiple_of(stat.blksize());";
        /// What offsets and lengths must be multiples of for `O_DIRECT`, if the file system says.
        direct_alignment(raw) -> Option<usize> = raw.direct_alignment(),
            "let sector = stat.direct_alignment().unwrap_or(ringloop::fs::AlignedBuf::ALIGNMENT);";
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
