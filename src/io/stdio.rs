//! Standard input, output and error, whether each is a terminal, a pipe or a file. Their flags are never changed.

use super::halves::halves_of;
use super::stream::Stream;
use super::{Reader, Writer, read_stream, write_stream};
use crate::sys::impl_as_fd;
use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::sync::{Mutex, PoisonError};

/// What dropped handles had read from standard input and not given out.
static UNREAD: Mutex<Vec<u8>> = Mutex::new(Vec::new());

thread_local! {
    /// The streams of the last handles to standard output and error that this thread dropped with bytes queued.
    static STILL_SENDING: [Cell<Weak<Stream>>; 2] = const { [Cell::new(Weak::new()), Cell::new(Weak::new())] };
}

/// A handle to standard input. A read that is pending delays neither the loop's close nor the process's exit.
///
/// It reads ahead. What it holds when it is dropped goes to the next handle made, so use one at a time, and do not
/// mix it with [`std::io::stdin`]. It takes bytes only while a read waits for them, so after a timeout a child gets
/// what is typed next. A terminal can be read again after Ctrl-D.
///
/// ```no_run
/// # ringloop::run(async {
/// let mut name = String::new();
/// ringloop::io::stdin().read_line(&mut name).await?;
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn stdin() -> Stdin {
    let (mut reader, _) = halves_of(Stream::standard(0));
    reader.unread(std::mem::take(&mut *UNREAD.lock().unwrap_or_else(PoisonError::into_inner)));
    Stdin { reader }
}

/// A handle to standard output, with a queue of its own. `shutdown` ends only this handle.
///
/// `write_some` and other crates' traits gather their bytes, as tokio's do. The loop's close waits for those for as
/// long as the reader takes, and fails if any were lost.
///
/// It does not share the buffer of [`println!`]. A terminal or pipe that takes no more holds up only the writer; a
/// regular file is written on a blocking thread, so that lines from several processes never overwrite each other.
///
/// ```
/// ringloop::run(async { ringloop::io::stdout().write_all(b"ready\n").await })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn stdout() -> Stdout {
    Stdout { writer: output(1) }
}

/// As [`stdout`], for standard error.
///
/// ```
/// ringloop::run(async { ringloop::io::stderr().send(format!("{} jobs are left\n", 3)).await })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn stderr() -> Stderr {
    Stderr { writer: output(2) }
}

/// Goes on with the queue of a handle that was dropped, so that one handle after another keeps the order.
fn output(number: u8) -> Writer {
    let dropped = STILL_SENDING.try_with(|streams| streams[usize::from(number) - 1].take().upgrade());
    let resumed = dropped.ok().flatten().filter(|stream| stream.resume());
    Writer { stream: resumed.unwrap_or_else(|| Stream::standard(number)) }
}

fn leave_for_the_next(number: u8, writer: &Writer) {
    if writer.queued() > 0 {
        _ = STILL_SENDING.try_with(|streams| streams[usize::from(number) - 1].set(Rc::downgrade(&writer.stream)));
    }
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

impl Drop for Stdout {
    fn drop(&mut self) {
        leave_for_the_next(1, &self.writer);
    }
}

impl Drop for Stderr {
    fn drop(&mut self) {
        leave_for_the_next(2, &self.writer);
    }
}

read_stream!(Stdin, reader);
write_stream!(Stdout, writer);
write_stream!(Stderr, writer);
impl_as_fd!(Stdin, reader);
impl_as_fd!(Stdout, writer);
impl_as_fd!(Stderr, writer);
