//! The byte-stream engine, on TCP, Unix sockets, pipes and the standard streams.

#[path = "../support/mod.rs"]
mod support;

mod copying;
mod kinds;
#[cfg(feature = "testing")]
mod model;
mod reading;
mod stdio;
mod writing;
