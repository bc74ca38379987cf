//! The two ways in which a file call waits: on the ring, or on a blocking thread.

use crate::io_loop::{Handle, LoopBinding, LoopError, Op};
use crate::ring::Operation;
use crate::task::Task;
use std::ffi::CString;
use std::future::poll_fn;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) fn c_path(path: impl AsRef<Path>) -> io::Result<CString> {
    let nul = |_| io::Error::new(io::ErrorKind::InvalidInput, "file name contained an unexpected NUL byte");
    CString::new(path.as_ref().as_os_str().as_bytes()).map_err(nul)
}

async fn loop_of(binding: &LoopBinding) -> io::Result<&Handle> {
    poll_fn(|cx| binding.poll_check(cx)).await
}

/// `what` names the operation in the task dump, and in the report of a failure that nobody was left to hear of.
pub(super) async fn on_ring<T, O: Operation<Output = io::Result<T>>>(
    binding: &LoopBinding,
    what: &'static str,
    operation: O,
) -> io::Result<T> {
    Op::start(loop_of(binding).await?, what, operation).await
}

/// Runs a job that changes nothing. If the caller leaves, so does a job that has yet to start.
pub(super) async fn look<T: Send + 'static>(
    binding: &LoopBinding,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    loop_of(binding).await?.spawn_blocking(job).cancel_on_drop().await?
}

/// Runs a job that changes something. If the caller leaves, the job goes on, and its failure is reported.
pub(super) async fn change<T: Send + 'static>(
    binding: &LoopBinding,
    what: &'static str,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let handle = loop_of(binding).await?;
    let mut watched = Watched { task: handle.spawn_blocking(job), handle, what };
    (&mut watched.task).await?
}

struct Watched<'a, T: 'static> {
    task: Task<io::Result<T>>,
    handle: &'a Handle,
    what: &'static str,
}

impl<T> Drop for Watched<'_, T> {
    fn drop(&mut self) {
        let (reporter, what) = (self.handle.reporter(), self.what);
        self.task.add_done_callback(move |result| {
            if let Ok(Err(error)) = result {
                let error = io::Error::new(error.kind(), error.to_string());
                reporter.report(LoopError::io(format!("{what} failed after its caller had gone"), error));
            }
        });
    }
}
