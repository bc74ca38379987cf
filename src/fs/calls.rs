//! What all file calls share: how they await an [`Op`], and how they copy much without holding up the loop.

use crate::io::push_utf8;
use crate::io_loop::{Handle, LoopBinding, Op, no_thread};
use crate::ring::{Backend, Effect};
use crate::task::yield_now;
use std::ffi::CString;
use std::future::poll_fn;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The most that one step copies or transfers. It bounds both the memory and how long the loop is held.
pub(super) const STEP: usize = 1 << 20;

pub(super) fn c_path(path: impl AsRef<Path>) -> io::Result<CString> {
    let nul = |_| io::Error::new(io::ErrorKind::InvalidInput, "file name contained an unexpected NUL byte");
    CString::new(path.as_ref().as_os_str().as_bytes()).map_err(nul)
}

pub(super) async fn loop_of(binding: &LoopBinding) -> io::Result<&Handle> {
    poll_fn(|cx| binding.poll_check(cx)).await
}

/// Names the cause if the kernel has cancelled an operation of its own accord, which it does when it has no worker.
pub(super) fn explain(handle: &Handle, error: io::Error) -> io::Error {
    let is_refusal =
        error.raw_os_error() == Some(libc::ECANCELED) && !handle.is_closed() && handle.backend() == Backend::IoUring;
    if is_refusal { no_thread("a kernel worker for a file operation", error) } else { error }
}

/// Awaits the operation that `start` gives, and another for as long as that is interrupted, as a kernel worker is when
/// the process is stopped.
pub(super) async fn uninterrupted<T>(
    binding: &LoopBinding,
    mut start: impl FnMut(&Handle) -> Op<io::Result<T>>,
) -> io::Result<T> {
    loop {
        let handle = loop_of(binding).await?;
        match start(handle).await {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map_err(|error| explain(handle, error)),
        }
    }
}

/// For a change whose caller has left: it is cancelled if that is still possible, and its failure is reported.
pub(super) fn cancel_and_report<T: 'static>(change: Op<io::Result<T>>) {
    change.cancel();
    change.then_report(drop);
}

/// Makes a call that changes nothing, on a thread. If the caller leaves before it has started, it never does.
pub(super) async fn inspect<T: Send + 'static>(
    path: impl AsRef<Path>,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (binding, path) = (LoopBinding::default(), path.as_ref().to_owned());
    let effect = Effect::Inspect(path.clone());
    Op::file_call(loop_of(&binding).await?, "a blocking job", effect, move || call(&path)).await
}

/// The count of a write that has to make progress.
pub(super) fn progress(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::Error::new(io::ErrorKind::WriteZero, "failed to write whole buffer")),
        result => result,
    }
}

pub(super) fn unexpected_end() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "failed to fill whole buffer")
}

/// Gives `bytes` to `take` in pieces, with a yield between each two.
pub(super) async fn for_each_step(bytes: &[u8], mut take: impl FnMut(&[u8])) {
    for (index, step) in bytes.chunks(STEP).enumerate() {
        if index > 0 {
            yield_now().await;
        }
        take(step);
    }
}

/// Undoes what was added to `target` if it is dropped first.
struct Unfinished<'a, T> {
    target: &'a mut T,
    len_before: Option<usize>,
    truncate: fn(&mut T, usize),
}

impl<T> Drop for Unfinished<'_, T> {
    fn drop(&mut self) {
        self.len_before.into_iter().for_each(|len| (self.truncate)(self.target, len));
    }
}

/// Appends all of `bytes`, or none if it is dropped.
pub(super) async fn append_in_steps(vec: &mut Vec<u8>, bytes: &[u8]) {
    vec.reserve(bytes.len());
    let mut copy = Unfinished { len_before: Some(vec.len()), target: vec, truncate: Vec::truncate };
    for_each_step(bytes, |step| copy.target.extend_from_slice(step)).await;
    copy.len_before = None;
}

/// Appends all of `bytes`, or none if it is dropped or they are not UTF-8.
pub(super) async fn append_text_in_steps(text: &mut String, mut bytes: &[u8]) -> io::Result<()> {
    text.reserve(bytes.len());
    let mut copy = Unfinished { len_before: Some(text.len()), target: text, truncate: String::truncate };
    while bytes.len() > STEP {
        let is_inside_character = |&end: &usize| bytes[end] & 0xc0 == 0x80;
        let (step, rest) = bytes.split_at((STEP - 3..=STEP).find(|end| !is_inside_character(end)).unwrap_or(STEP));
        push_utf8(copy.target, step)?;
        bytes = rest;
        yield_now().await;
    }
    push_utf8(copy.target, bytes)?;
    copy.len_before = None;
    Ok(())
}
