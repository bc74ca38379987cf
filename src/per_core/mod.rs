//! One loop for each core. The kernel spreads connections over the loops, which share nothing but the
//! [channels](Worker::channels) that they ask for.
//!
//! ```no_run
//! use ringloop::per_core::{self, PerCore};
//!
//! let listeners = per_core::Listeners::bind("127.0.0.1:7000", 4)?;
//! PerCore::new(4).run(async |_worker| -> std::io::Result<()> {
//!     let listener = listeners.take()?;
//!     loop {
//!         let (mut stream, _) = listener.accept().await?;
//!         ringloop::spawn(async move { stream.write_all(b"hello\n").await });
//!     }
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod listeners;
mod team;
mod workers;

pub use listeners::Listeners;
pub use workers::{PerCore, Stopper, Worker};
