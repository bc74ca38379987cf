//! TCP listeners and streams, and the ring under pressure.

#[path = "../support/mod.rs"]
mod support;

mod accepting;
mod dropping;
mod pressure;
mod restarting;
mod sockets;
