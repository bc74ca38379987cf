//! Unix domain sockets.

pub(super) mod datagram;
pub(super) mod listener;
pub(super) mod stream;

pub use std::os::unix::net::SocketAddr;
pub use stream::UCred;
