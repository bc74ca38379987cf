//! Files and directories, with std's names and errors.
//!
//! A write that returns `Ok` has reached the kernel: only a [`BufWriter`], or a write through another crate's trait, is
//! written behind. A sync that returns `Ok` means that nothing was lost; see [`File`].
//!
//! The loop never waits for a file. What the page cache holds of a local file is read in place, and the rest goes
//! through the ring. Files on other file systems, such as FUSE, NFS and GFS2, and calls for which the ring has no
//! operation, use the loop's blocking threads.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("greeting");
//! # ringloop::run(async {
//! ringloop::fs::write(&path, "hello").await?;
//! assert_eq!(ringloop::fs::read_to_string(&path).await?, "hello");
//! # std::io::Result::Ok(()) })??;
//! # Ok::<(), std::io::Error>(())
//! ```

// A call enters at `file.rs`, waits for its turn in `turns.rs` if it uses the position, and is sent on its way by
// `route.rs`, which gives an `Op` to await. `ledger.rs` has what becomes of a failure whose caller has gone.

mod buf_writer;
mod calls;
mod cursor;
mod descriptor;
pub mod fifo;
mod file;
mod ledger;
mod lock;
mod open_file;
mod paths;
mod pool;
mod positional;
mod read_dir;
mod route;
mod stat;
mod turns;

pub use crate::buf::{AlignedBuf, FileBuf};
pub use buf_writer::BufWriter;
pub use file::{File, OpenOptions};
pub use paths::*;
pub use pool::BufferPool;
pub use read_dir::{DirEntry, ReadDir, read_dir};
pub use stat::{Stat, stat, symlink_stat};
pub use std::fs::TryLockError;
