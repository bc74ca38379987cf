//! Pipes as streams.

use super::stream::route::StreamKind;
use super::stream::{Origin, Stream};
use super::{Reader, Writer, open};
use crate::sys::fd;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;

/// An anonymous pipe. The reader sees the end once the writer has been dropped or shut down.
///
/// Writing after the reader has gone fails with `BrokenPipe`, and raises no SIGPIPE.
///
/// ```
/// # ringloop::run(async {
/// let (mut reader, mut writer) = ringloop::io::pipe()?;
/// writer.write_all(b"hello").await?;
/// assert_eq!(reader.recv().await?.unwrap(), b"hello");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn pipe() -> io::Result<(Reader, Writer)> {
    let (reading, writing) = fd::pipe()?;
    Ok((halves(reading).0, halves(writing).1))
}

fn halves(pipe: OwnedFd) -> (Reader, Writer) {
    open(StreamKind::Pipe, pipe, Origin::default())
}

fn adopt(pipe: OwnedFd, wrong_mode: libc::c_int, end: &str) -> io::Result<(Reader, Writer)> {
    if fd::file_type(pipe.as_fd())? != libc::S_IFIFO || fd::flags(pipe.as_fd())? & libc::O_ACCMODE == wrong_mode {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("this is not the {end} end of a pipe or FIFO"),
        ));
    }
    fd::set_nonblocking(pipe.as_fd(), true)?;
    Ok(halves(pipe))
}

/// A blocking descriptor, which is what another program expects.
fn for_child(stream: &Stream) -> io::Result<Stdio> {
    // Duplicates share the flag, but a pipe that is opened anew has its own. That takes `/proc`.
    let reopened = if stream.kind == StreamKind::Pipe { fd::reopen(stream.as_fd()).ok() } else { None };
    let stream = reopened.map_or_else(|| stream.as_fd().try_clone_to_owned(), Ok)?;
    fd::set_nonblocking(stream.as_fd(), false)?;
    Ok(stream.into())
}

impl Reader {
    /// Adopts the reading end of a pipe or FIFO, and makes it non-blocking, which its duplicates share.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for any other descriptor.
    pub fn from_pipe(pipe: impl Into<OwnedFd>) -> io::Result<Reader> {
        Ok(adopt(pipe.into(), libc::O_WRONLY, "reading")?.0)
    }
}

impl Writer {
    /// As [`Reader::from_pipe`], for the writing end.
    pub fn from_pipe(pipe: impl Into<OwnedFd>) -> io::Result<Writer> {
        Ok(adopt(pipe.into(), libc::O_RDONLY, "writing")?.1)
    }
}

/// For a child's standard input. Fails if the reader holds unread bytes, which the child would miss.
impl TryFrom<Reader> for Stdio {
    type Error = io::Error;

    fn try_from(mut reader: Reader) -> io::Result<Stdio> {
        match reader.stop_and_take_unread().len() {
            0 => for_child(&reader.stream),
            unread => Err(io::Error::other(format!("{unread} bytes were read ahead, and a child would miss them"))),
        }
    }
}

/// For a child's standard output or error. Fails if it was shut down, or if bytes are queued: flush first.
impl TryFrom<Writer> for Stdio {
    type Error = io::Error;

    fn try_from(writer: Writer) -> io::Result<Stdio> {
        match writer.queued() {
            _ if writer.stream.is_shut_down() => {
                Err(io::Error::new(io::ErrorKind::BrokenPipe, "this writer was shut down, so a child could not write"))
            }
            0 => for_child(&writer.stream).inspect(|_| writer.forget()),
            queued => Err(io::Error::other(format!("{queued} bytes are queued: flush before handing this to a child"))),
        }
    }
}
