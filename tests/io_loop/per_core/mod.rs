//! A service on several loops: sharing a socket, pinning, shutting down and restarting.

mod handing_over;
mod pinning;
#[cfg(all(feature = "hyper", feature = "tokio-runtime"))]
mod restarts;
mod shutdown;
mod spreading;
