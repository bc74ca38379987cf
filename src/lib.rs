//! An async runtime for Linux in which io_uring's completions resolve futures directly, and cancellation loses
//! nothing.
//!
//! It has asyncio's three layers: an [`IoLoop`] waits and dispatches, a [future](future::LoopFuture) is a result that
//! is not there yet, and a [`Task`] drives one coroutine.
//!
//! ```no_run
//! use ringloop::net::TcpListener;
//!
//! fn main() -> std::io::Result<()> {
//!     ringloop::run(async {
//!         let listener = TcpListener::bind("127.0.0.1:7000").await?;
//!         loop {
//!             let Ok((mut stream, _)) = listener.accept().await else { continue };
//!             ringloop::spawn(async move {
//!                 while let Ok(Some(buf)) = stream.recv().await {
//!                     if stream.send(buf).await.is_err() { break }
//!                 }
//!             });
//!         }
//!     })?
//! }
//! ```

mod sys;

mod ring;

mod io_loop;

pub mod future;

pub mod task;

pub mod sync;

pub mod time;

pub mod io;

pub mod net;

pub mod fs;

pub mod process;

pub mod signal;

pub mod per_core;

pub mod compat;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "custom-ops")]
pub mod custom;

pub use future::JoinError;
pub use io_loop::{Builder, Closed, Handle, IoLoop, LoopError, LoopErrorKind, Remote, Scheduled, run};
pub use io_loop::{HandlerId, Interest, Ready, Stats};
pub use ring::Buf;
pub use task::{RemoteTask, Task, spawn};
