//! The byte-stream engine, on TCP, Unix sockets, pipes and the standard streams.

#[path = "../support/mod.rs"]
mod support;

mod copying;
mod framing;
mod kinds;
mod memory;
#[cfg(feature = "testing")]
mod model;
#[allow(deprecated, reason = "it covers `write`")]
mod reading;
mod resets;
mod routes;
mod sharing;
mod stalling;
mod stdio;
#[allow(deprecated, reason = "it covers `write`")]
mod writing;
