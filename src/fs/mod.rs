//! Files and directories, with std's names and errors.
//!
//! A write that returns `Ok` has reached the kernel: nothing is written behind. What the page cache holds is read in
//! place, and the rest goes through the ring. Calls for which the ring has no operation, or none that gives std's
//! types, run on the loop's blocking threads.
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

mod aligned;
mod cursor;
pub mod fifo;
mod file;
mod open_file;
mod options;
mod paths;
mod positional;
mod read_dir;
mod run;
mod send;
mod sequential;

pub use aligned::{AlignedBuf, FileBuf};
pub use file::File;
pub use options::OpenOptions;
pub use paths::*;
pub use read_dir::{DirEntry, ReadDir, read_dir};
