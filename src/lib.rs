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
//!
//! | Module | What it has |
//! | --- | --- |
//! | [`net`] | TCP, UDP and Unix sockets, servers, and asyncio's protocols |
//! | [`io`] | What all byte streams share; pipes, the standard streams, copying, foreign descriptors |
//! | [`fs`], [`process`], [`signal`] | Files, child processes, signals |
//! | [`task`], [`future`] | Spawning, groups, blocking jobs; promises, `gather`; with [`join!`] and [`select!`] |
//! | [`time`], [`sync`] | Sleeps and timeouts; locks, queues and channels |
//! | [`per_core`] | One loop for each core |
//! | [`compat`] | Other crates' traits, tokio's runtime, and an HTTP server and client |
//! | `testing`, `custom` | Test tools and user-defined operations |
//!
//! Tasks and what they open stay on their loop's thread, so almost nothing here is `Send`. Other threads use a
//! [`Remote`], or the channels in [`sync::mpsc`] and [`sync::oneshot`].
//!
//! Of the Cargo features, only `fallback` is on by default: see [`Backend`]. An item that needs another says so.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!(
    "ringloop is built on io_uring, and needs 64-bit Linux, version 6.1 or later; elsewhere, use a virtual machine"
);

// From the bottom layer up. The conditions keep that error the only one on other systems.
#[cfg(target_os = "linux")]
mod buf;

#[cfg(target_os = "linux")]
mod sys;

#[cfg(target_os = "linux")]
mod ring;

#[cfg(target_os = "linux")]
#[cfg(any(feature = "fallback", feature = "testing"))]
mod fallback;

#[cfg(target_os = "linux")]
mod io_loop;

#[cfg(target_os = "linux")]
pub mod future;

#[cfg(target_os = "linux")]
pub mod sync;

#[cfg(target_os = "linux")]
pub mod task;

#[cfg(target_os = "linux")]
pub mod time;

#[cfg(target_os = "linux")]
pub mod io;

#[cfg(target_os = "linux")]
pub mod net;

#[cfg(target_os = "linux")]
pub mod fs;

#[cfg(target_os = "linux")]
pub mod process;

#[cfg(target_os = "linux")]
pub mod signal;

#[cfg(target_os = "linux")]
pub mod per_core;

#[cfg(target_os = "linux")]
pub mod compat;

#[cfg(target_os = "linux")]
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(target_os = "linux")]
#[cfg(feature = "custom-ops")]
pub mod custom;

#[cfg(target_os = "linux")]
pub use {
    buf::Buf,
    future::JoinError,
    io_loop::{
        Builder, Closed, Handle, HandlerId, Interest, IoLoop, LoopError, LoopErrorKind, Ready, Remote, Scheduled,
        Stall, Stats, run,
    },
    ring::Backend,
    task::{RemoteTask, Task, spawn},
};

/// Compiles and runs the manual's samples. Those that need other crates belong to the package `tests/ecosystem`.
#[cfg(all(doctest, feature = "testing"))]
mod manual {
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/guide/server.md")]
    mod server {}
    #[doc = include_str!("../docs/guide/client.md")]
    mod client {}
    #[doc = include_str!("../docs/guide/cores.md")]
    mod cores {}
    #[doc = include_str!("../docs/guide/storage.md")]
    mod storage {}
    #[doc = include_str!("../docs/guide/udp.md")]
    mod udp {}
    #[doc = include_str!("../docs/porting.md")]
    mod porting {}
    #[doc = include_str!("../docs/cancellation.md")]
    mod cancellation {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/deployment.md")]
    mod deployment {}
}
