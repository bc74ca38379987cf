//! TCP listeners and streams, and the ring under pressure.

mod accepting;
mod dropping;
mod pressure;
mod restarting;
mod sockets;
