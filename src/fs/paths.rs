//! The calls that take a path, each as its namesake in [`std::fs`].

use super::File;
use super::run::{IfUnseen, c_path, change, look, on_ring, uninterrupted};
use super::steps::CHUNK;
use crate::io_loop::{Handle, LoopBinding};
use crate::ring::Effect;
use crate::ring::ops::PathChange;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::path::{Path, PathBuf};

/// The whole of a file.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// let image = ringloop::fs::read("logo.png").await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).await?.read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// The whole of a file, as text. Fails with `InvalidData` if it is not UTF-8.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// for line in ringloop::fs::read_to_string("/etc/hosts").await?.lines() {
///     println!("{line}");
/// }
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = read(&path).await?;
    let is_large = bytes.len() > CHUNK;
    let decode =
        || String::from_utf8(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.utf8_error()));
    if is_large { look(&LoopBinding::default(), Effect::Inspect(path.as_ref().into()), decode).await } else { decode() }
}

/// Creates or replaces a file with `contents`. Once this returns, the file is closed.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// ringloop::fs::write("server.pid", std::process::id().to_string()).await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// A dropped call may leave the file empty or partly written. To avoid that, write another file and [`rename`] it.
pub async fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let file = File::create(path).await?;
    let written = file.write_all(contents.as_ref()).await;
    written.and(file.close().await)
}

/// Waits until the device has the names in a directory. A file that was created, renamed or removed is sure to stay so
/// after a power cut only then. An empty path, which is the `parent` of a bare name, is the working directory.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// ringloop::fs::rename("data/settings.draft", "data/settings").await?;
/// ringloop::fs::sync_dir("data").await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// `NotADirectory` if `path` is something else. After a failure, a second call that succeeds proves nothing.
///
/// # Cancel safety
///
/// A dropped call may or may not have synced. Its failure goes to the error handler.
pub async fn sync_dir(path: impl AsRef<Path>) -> io::Result<()> {
    let path = Path::new(".").join(path);
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).await?.sync_all().await
}

/// Each of these is one operation of the ring.
macro_rules! ring_changes {
    ($($(#[$doc:meta])+ $name:ident($($path:ident),+) => $change:ident $(+ $mode:literal)?;)+) => {$(
        $(#[$doc])+
        ///
        /// # Cancel safety
        ///
        /// A dropped call may or may not take effect. Its failure goes to the error handler.
        pub async fn $name($($path: impl AsRef<Path>),+) -> io::Result<()> {
            let what = concat!("`fs::", stringify!($name), "`");
            let change = PathChange::$change($(c_path($path)?),+ $(, $mode)?);
            let start = |handle: &Handle| on_ring(handle, what, IfUnseen::Report, change.clone());
            uninterrupted(start, &LoopBinding::default()).await
        }
    )+};
}

ring_changes! {
    /// Renames a file or directory, and replaces any file at `to`.
    ///
    /// ```
    /// # async fn example() -> std::io::Result<()> {
    /// ringloop::fs::write("index.tmp", "<h1>Hello</h1>").await?;
    /// ringloop::fs::rename("index.tmp", "index.html").await?;
    /// # Ok(()) }
    /// ```
    rename(from, to) => Rename;
    /// Makes `link` another name for the file at `original`.
    hard_link(original, link) => HardLink;
    /// Makes `link` a symbolic link to `original`.
    symlink(original, link) => Symlink;
    /// Creates a directory, whose parent must exist.
    create_dir(path) => CreateDir + 0o777;
    /// Removes a file or a symbolic link.
    remove_file(path) => RemoveFile;
    /// Removes an empty directory.
    remove_dir(path) => RemoveDir;
}

/// Each of these runs std's function on a blocking thread.
macro_rules! blocking_changes {
    ($($(#[$doc:meta])+ $name:ident($($path:ident),+ $(; $value:ident: $type:ty)?) -> $output:ty = $effect:expr;)+) => {$(
        $(#[$doc])+
        ///
        /// # Cancel safety
        ///
        /// A dropped call runs to its end. Its failure goes to the error handler.
        pub async fn $name($($path: impl AsRef<Path>),+ $(, $value: $type)?) -> io::Result<$output> {
            $(let $path = $path.as_ref().to_owned();)+
            let what = concat!("`fs::", stringify!($name), "`");
            change(what, ($effect)($($path.clone()),+), move || fs::$name($($path),+ $(, $value)?)).await
        }
    )+};
}

blocking_changes! {
    /// Copies a file's contents and permissions, inside the kernel where it can, and returns the number of bytes.
    copy(from, to) -> u64 = |from, to| Effect::Copy { from, to };
    /// Creates a directory and any of its parents that are missing.
    create_dir_all(path) -> () = Effect::Create;
    /// Removes a directory and all that it holds, without following symbolic links.
    remove_dir_all(path) -> () = Effect::Remove;
    /// Changes the permissions of a file or directory.
    set_permissions(path; permissions: Permissions) -> () = Effect::Inspect;
}

macro_rules! blocking_looks {
    ($($(#[$doc:meta])+ $name:ident = $std:ident -> $output:ty;)+) => {$(
        $(#[$doc])+
        ///
        /// # Cancel safety
        ///
        /// Cancel safe.
        pub async fn $name(path: impl AsRef<Path>) -> io::Result<$output> {
            let path = path.as_ref().to_owned();
            look(&LoopBinding::default(), Effect::Inspect(path.clone()), move || fs::$std(path)).await
        }
    )+};
}

blocking_looks! {
    /// The size, type, permissions and times of what `path` leads to, as std's type, from a blocking thread.
    /// [`stat`](super::stat) is faster.
    metadata = metadata -> Metadata;
    /// As [`metadata`], but of a symbolic link itself.
    symlink_metadata = symlink_metadata -> Metadata;
    /// Where a symbolic link points.
    read_link = read_link -> PathBuf;
    /// The absolute path, with no symbolic links, of what `path` leads to.
    canonicalize = canonicalize -> PathBuf;
    /// Whether `path` leads to anything.
    try_exists = exists -> bool;
}
