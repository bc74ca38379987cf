//! Pipes as streams.

use super::{Descriptor, Reader, Writer, open};
use crate::io_loop::LoopBinding;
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
    Ok((
        open(Descriptor::Pipe(reading), LoopBinding::default()).0,
        open(Descriptor::Pipe(writing), LoopBinding::default()).1,
    ))
}

fn adopt(pipe: OwnedFd, wrong_mode: libc::c_int, end: &str) -> io::Result<(Reader, Writer)> {
    if fd::file_type(pipe.as_fd())? != libc::S_IFIFO || fd::flags(pipe.as_fd())? & libc::O_ACCMODE == wrong_mode {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("this is not the {end} end of a pipe or FIFO"),
        ));
    }
    fd::set_nonblocking(pipe.as_fd(), true)?;
    Ok(open(Descriptor::Pipe(pipe), LoopBinding::default()))
}

/// A blocking duplicate, which is what another program expects.
fn for_child(stream: &impl AsFd) -> io::Result<Stdio> {
    fd::set_nonblocking(stream.as_fd(), false)?;
    Ok(stream.as_fd().try_clone_to_owned()?.into())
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
            0 => for_child(&reader),
            unread => Err(io::Error::other(format!("{unread} bytes were read ahead, and a child would miss them"))),
        }
    }
}

/// For a child's standard output or error. Fails if bytes are queued: flush first.
impl TryFrom<Writer> for Stdio {
    type Error = io::Error;

    fn try_from(writer: Writer) -> io::Result<Stdio> {
        match writer.queued() {
            0 => for_child(&writer),
            queued => Err(io::Error::other(format!("{queued} bytes are queued: flush before handing this to a child"))),
        }
    }
}
