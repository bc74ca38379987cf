//! Tools for testing code that runs on ringloop. Needs the `testing` feature.
//!
//! - A [`Simulation`] runs a test many times in virtual time, each with tasks and I/O in an order drawn from a seed.
//! - Its sockets are simulated, so it can hold a cluster: each [`host`] runs a program, which the test can crash, and
//!   each [`link`] can be cut or slowed.
//! - [`Faults`] add short I/O, delays, latency and errors, drawn from the same seed.
//! - [`power_cut`] loses what a disk might: the writes and renames that were not synced.
//! - [`check_cancellation`] drops a future at each of its awaits in turn.
//!
//! A failure prints its seed. Setting the environment variable `RINGLOOP_SEED` to it repeats that run, and
//! prints its [`history`].
//!
//! ```
//! use ringloop::testing::{Faults, Simulation};
//!
//! Simulation::new().seeds(0..10).faults(Faults::harmless()).run(async || {
//!     let (mut client, mut server) = ringloop::net::UnixStream::pair().unwrap();
//!     client.write_all(b"PING\n").await.unwrap();
//!     let mut line = String::new();
//!     server.read_line(&mut line).await.unwrap();
//!     assert_eq!(line, "PING\n");
//! });
//! ```

mod cancellation;
mod cluster;
mod disk;
mod faults;
mod machine;
mod net;
mod process;
mod simulation;
mod simulator;
mod timeline;
mod turns;
mod world;

pub use crate::ring::OpKind;
pub use cancellation::{Interruption, check_cancellation};
pub use cluster::{Host, Link, host, link};
pub use faults::Faults;
pub use simulation::{Simulation, history, power_cut, random, seed};
