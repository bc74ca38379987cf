//! Standard input, output and error, whether each is a terminal, a pipe or a file. Their flags are never changed.

use super::{Descriptor, Reader, Writer, open, read_stream, write_stream};
use crate::io_loop::LoopBinding;
use crate::sys::{fd, impl_as_fd};
use std::sync::{Mutex, PoisonError};

/// What dropped handles had read from standard input and not given out.
static UNREAD: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// A handle to standard input. A read that is pending delays neither the loop's close nor the process's exit.
///
/// It reads ahead. What it holds when it is dropped goes to the next handle made, so use one at a time, and do not
/// mix it with [`std::io::stdin`].
pub fn stdin() -> Stdin {
    let (mut reader, _) = open(Descriptor::Standard(fd::standard(0)), LoopBinding::default());
    reader.unread(std::mem::take(&mut *UNREAD.lock().unwrap_or_else(PoisonError::into_inner)));
    Stdin { reader }
}

fn output(number: u8) -> Writer {
    let stream = fd::standard(number);
    let is_file = fd::file_type(stream).is_ok_and(|kind| kind == libc::S_IFREG);
    open(if is_file { Descriptor::StandardFile(stream) } else { Descriptor::Standard(stream) }, LoopBinding::default())
        .1
}

/// A handle to standard output, with a queue of its own. `shutdown` ends only this handle.
///
/// It does not share the buffer of [`println!`]. A terminal or pipe that takes no more holds up only the writer; a
/// regular file is written in place, so that lines from several handles and processes never overwrite each other.
pub fn stdout() -> Stdout {
    Stdout { writer: output(1) }
}

/// As [`stdout`], for standard error.
pub fn stderr() -> Stderr {
    Stderr { writer: output(2) }
}

/// The handle that [`stdin`] returns.
#[derive(Debug)]
pub struct Stdin {
    reader: Reader,
}

impl Drop for Stdin {
    fn drop(&mut self) {
        let unread = self.reader.stop_and_take_unread();
        UNREAD.lock().unwrap_or_else(PoisonError::into_inner).extend(unread);
    }
}

/// The handle that [`stdout`] returns.
#[derive(Debug)]
pub struct Stdout {
    writer: Writer,
}

/// The handle that [`stderr`] returns.
#[derive(Debug)]
pub struct Stderr {
    writer: Writer,
}

read_stream!(Stdin, reader);
write_stream!(Stdout, writer);
write_stream!(Stderr, writer);
impl_as_fd!(Stdin, reader);
impl_as_fd!(Stdout, writer);
impl_as_fd!(Stderr, writer);
