//! The byte-stream engine, on TCP, Unix sockets, pipes and the standard streams.

#[path = "../support/mod.rs"]
mod support;

mod copying;
mod ending;
mod framing;
mod kinds;
mod memory;
#[cfg(feature = "testing")]
mod model;
mod reading;
mod resets;
mod routes;
mod sharing;
mod stalling;
mod stdio;
mod writing;
