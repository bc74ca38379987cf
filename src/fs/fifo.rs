//! Named pipes as byte streams.

use super::calls::c_path;
use super::descriptor::FileKind;
use super::file::{File, OpenOptions};
use super::paths::change_on_thread;
use crate::io::{Reader, Writer};
use crate::ring::Effect;
use std::io;
use std::path::Path;

/// Creates a FIFO at `path`, with the permissions `mode`, less the umask.
///
/// # Cancel safety
///
/// A dropped call runs to its end. Its failure goes to the error handler.
pub async fn create(path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
    let (effect, path) = (Effect::Create(path.as_ref().into()), c_path(path)?);
    change_on_thread("creating a FIFO", effect, move || crate::sys::fd::make_fifo(&path, mode)).await
}

/// Opens a FIFO for reading, at once. The stream ends when a writer has come and the last one has gone.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// ringloop::fs::fifo::create("commands", 0o600).await?;
/// let mut command = String::new();
/// ringloop::fs::fifo::open_reader("commands").await?.read_line(&mut command).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// `InvalidInput` if `path` is not a FIFO.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn open_reader(path: impl AsRef<Path>) -> io::Result<Reader> {
    Reader::from_pipe(into_pipe(OpenOptions::new().read(true).open(path).await?).await?)
}

/// Waits until a FIFO has a reader, looking at intervals of up to 50 ms, and opens it for writing.
///
/// # Errors
///
/// `InvalidInput` if `path` is not a FIFO.
///
/// # Cancel safety
///
/// A dropped call may have opened and closed the FIFO, which its reader takes for the end.
pub async fn open_writer(path: impl AsRef<Path>) -> io::Result<Writer> {
    Writer::from_pipe(into_pipe(OpenOptions::new().write(true).open(path).await?).await?)
}

/// Anything else is refused while it is still a `File`, whose drop cannot hold up the loop.
async fn into_pipe(file: File) -> io::Result<std::fs::File> {
    if file.turns.file.kind() != FileKind::Pipe {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the file is not a FIFO"));
    }
    file.into_std().await
}
