//! Named pipes as byte streams.

use super::OpenOptions;
use super::run::{c_path, change};
use crate::io::{Reader, Writer};
use crate::io_loop::LoopBinding;
use std::io;
use std::path::Path;

/// Creates a FIFO at `path`, with the permissions `mode`, less the umask.
///
/// # Cancel safety
///
/// A dropped call runs to its end. Its failure goes to the error handler.
pub async fn create(path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
    let path = c_path(path)?;
    change(&LoopBinding::default(), "creating a FIFO", move || crate::sys::fd::make_fifo(&path, mode)).await
}

/// Opens a FIFO for reading, at once. The stream ends when a writer has come and the last one has gone.
///
/// # Errors
///
/// `InvalidInput` if `path` is not a FIFO.
///
/// # Cancel safety
///
/// Cancel safe.
pub async fn open_reader(path: impl AsRef<Path>) -> io::Result<Reader> {
    Reader::from_pipe(OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).await?.into_std().await)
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
    Writer::from_pipe(OpenOptions::new().write(true).open(path).await?.into_std().await)
}
