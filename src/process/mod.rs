//! Child processes, with std's names.
//!
//! A child inherits no descriptor of this crate's, and none is left a zombie: one whose [`Child`] is dropped is reaped
//! when it exits, by one thread that runs while there are such children.
//!
//! ```
//! # ringloop::run(async {
//! let output = ringloop::process::Command::new("echo").arg("hello").output().await?;
//! assert_eq!(output.stdout, b"hello\n");
//! # std::io::Result::Ok(()) })??;
//! # Ok::<(), std::io::Error>(())
//! ```

mod child;
mod command;
mod orphans;

pub use child::{Child, ChildStderr, ChildStdin, ChildStdout};
pub use command::Command;
