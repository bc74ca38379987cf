//! The calls that take a path, each as its namesake in [`std::fs`].

use super::calls::{STEP, c_path, cancel_and_report, inspect, loop_of, uninterrupted};
use super::file::File;
use crate::io_loop::{LoopBinding, Op};
use crate::ring::Effect;
use crate::ring::ops::PathChange;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::path::{Path, PathBuf};

/// The whole of a file.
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
/// # Cancel safety
///
/// Cancel safe.
pub async fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = read(&path).await?;
    let is_large = bytes.len() > STEP;
    let decode =
        || String::from_utf8(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.utf8_error()));
    if is_large { inspect(path, |_| decode()).await } else { decode() }
}

/// Creates or replaces a file with `contents`. Once this returns, the file is closed.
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

/// Renames a file or directory, and replaces any file at `to`.
///
/// # Cancel safety
///
/// A dropped call may or may not take effect. Its failure goes to the error handler.
pub async fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    change_on_ring("`fs::rename`", PathChange::Rename(c_path(from)?, c_path(to)?)).await
}

/// Makes `link` another name for the file at `original`.
///
/// # Cancel safety
///
/// A dropped call may or may not take effect. Its failure goes to the error handler.
pub async fn hard_link(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    change_on_ring("`fs::hard_link`", PathChange::HardLink(c_path(original)?, c_path(link)?)).await
}

/// Makes `link` a symbolic link to `original`.
///
/// # Cancel safety
///
/// A dropped call may or may not take effect. Its failure goes to the error handler.
pub async fn symlink(original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    change_on_ring("`fs::symlink`", PathChange::Symlink(c_path(original)?, c_path(link)?)).await
}

/// Creates a directory, whose parent must exist.
///
/// # Cancel safety
///
/// A dropped call may or may not take effect. Its failure goes to the error handler.
pub async fn create_dir(path: impl AsRef<Path>) -> io::Result<()> {
    change_on_ring("`fs::create_dir`", PathChange::CreateDir(c_path(path)?, 0o777)).await
}

/// Removes a file or a symbolic link.
///
/// # Cancel safety
///
/// A dropped call may or may not take effect. Its failure goes to the error handler.
pub async fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    change_on_ring("`fs::remove_file`", PathChange::RemoveFile(c_path(path)?)).await
}

/// Removes an empty directory.
///
/// # Cancel safety
///
/// A dropped call may or may not take effect. Its failure goes to the error handler.
pub async fn remove_dir(path: impl AsRef<Path>) -> io::Result<()> {
    change_on_ring("`fs::remove_dir`", PathChange::RemoveDir(c_path(path)?)).await
}

/// Copies a file's contents and permissions, inside the kernel where it can, and returns the number of bytes.
///
/// # Cancel safety
///
/// A dropped call runs to its end. Its failure goes to the error handler.
pub async fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<u64> {
    let (from, to) = (from.as_ref().to_owned(), to.as_ref().to_owned());
    change_on_thread("`fs::copy`", Effect::Copy { from: from.clone(), to: to.clone() }, || fs::copy(from, to)).await
}

/// Creates a directory and any of its parents that are missing.
///
/// # Cancel safety
///
/// A dropped call runs to its end. Its failure goes to the error handler.
pub async fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    let path = path.as_ref().to_owned();
    change_on_thread("`fs::create_dir_all`", Effect::Create(path.clone()), || fs::create_dir_all(path)).await
}

/// Removes a directory and all that it holds, without following symbolic links.
///
/// # Cancel safety
///
/// A dropped call runs to its end. Its failure goes to the error handler.
pub async fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    let path = path.as_ref().to_owned();
    change_on_thread("`fs::remove_dir_all`", Effect::Remove(path.clone()), || fs::remove_dir_all(path)).await
}

/// Changes the permissions of a file or directory.
///
/// # Cancel safety
///
/// A dropped call runs to its end. Its failure goes to the error handler.
pub async fn set_permissions(path: impl AsRef<Path>, permissions: Permissions) -> io::Result<()> {
    let path = path.as_ref().to_owned();
    change_on_thread("`fs::set_permissions`", Effect::Inspect(path.clone()), || fs::set_permissions(path, permissions))
        .await
}

/// The size, type, permissions and times of what `path` leads to, as std's type, from a blocking thread.
/// [`stat`](super::stat) is faster.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    inspect(path, |path| fs::metadata(path)).await
}

/// As [`metadata`], but of a symbolic link itself.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn symlink_metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    inspect(path, |path| fs::symlink_metadata(path)).await
}

/// Where a symbolic link points.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn read_link(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    inspect(path, |path| fs::read_link(path)).await
}

/// The absolute path, with no symbolic links, of what `path` leads to.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    inspect(path, |path| fs::canonicalize(path)).await
}

/// Whether `path` leads to anything.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn try_exists(path: impl AsRef<Path>) -> io::Result<bool> {
    inspect(path, |path| fs::exists(path)).await
}

async fn change_on_ring(what: &'static str, change: PathChange) -> io::Result<()> {
    let binding = LoopBinding::default();
    uninterrupted(&binding, |handle| Op::submit(handle, what, change.clone()).if_abandoned(cancel_and_report)).await
}

/// For a change that the ring has no operation for.
pub(super) async fn change_on_thread<T: Send + 'static>(
    what: &'static str,
    effect: Effect,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    Op::file_call(loop_of(&LoopBinding::default()).await?, what, effect, call).report_if_abandoned().await
}
