//! Submitting io_uring operations that this crate does not wrap. Needs the `custom-ops` feature.
//!
//! The loop owns an operation until the kernel has finished with it, whatever happens to its future.
//!
//! ```
//! use ringloop::custom::uring::{opcode, squeue, types::Fd};
//! use ringloop::custom::{Operation, submit};
//! use std::{fs::File, io, os::fd::AsRawFd};
//!
//! struct WillNeed(File);
//!
//! // SAFETY: the entry names only the descriptor, which `self` keeps open, and completes once.
//! unsafe impl Operation for WillNeed {
//!     type Output = io::Result<File>;
//!
//!     fn entry(&mut self) -> squeue::Entry {
//!         opcode::Fadvise::new(Fd(self.0.as_raw_fd()), 0, libc::POSIX_FADV_WILLNEED).build()
//!     }
//!
//!     unsafe fn complete(self, result: io::Result<usize>, _flags: u32) -> io::Result<File> {
//!         result.map(|_| self.0)
//!     }
//! }
//!
//! let file = ringloop::run(submit(WillNeed(tempfile::tempfile()?)))??;
//! # Ok::<(), io::Error>(())
//! ```

pub use crate::ring::ops::custom::{Operation, uring};

use crate::io_loop::{LoopBinding, Op};
use crate::ring::ops::custom::Custom;
use std::future::poll_fn;

/// Submits `operation` to the current loop, and waits for its output. Virtual time does not stand still for it.
///
/// With no loop to submit it to, it is completed with an error.
///
/// # Cancel safety
///
/// Dropping the call asks the kernel to cancel the operation. It is still completed, and its output dropped.
pub async fn submit<T: Operation>(operation: T) -> T::Output {
    let binding = LoopBinding::default();
    match poll_fn(|cx| binding.poll_check(cx)).await {
        Ok(handle) => Op::submit(handle, "a custom operation", Custom::new(operation)).await,
        // SAFETY: the result is an error.
        Err(error) => unsafe { operation.complete(Err(error), 0) },
    }
}
