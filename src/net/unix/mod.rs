//! Unix domain sockets.

mod credentials;
pub(super) mod datagram;
pub(super) mod listener;
pub(super) mod stream;

pub use credentials::UCred;
pub use std::os::unix::net::SocketAddr;

/// Gives a Unix socket the methods that all of them have, and the conversion from its twin in std.
macro_rules! unix_socket {
    ($type:ident) => {
        impl $type {
            /// The address that this socket is bound to.
            pub fn local_addr(&self) -> std::io::Result<std::os::unix::net::SocketAddr> {
                $crate::sys::socket::local_addr(std::os::fd::AsFd::as_fd(self))?.to_unix()
            }
        }

        $crate::net::options::socket_options!($type);

        impl TryFrom<std::os::unix::net::$type> for $type {
            type Error = std::io::Error;

            fn try_from(socket: std::os::unix::net::$type) -> std::io::Result<$type> {
                $type::from_std(socket)
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type))
                    .field("addr", &self.local_addr().ok())
                    .field("fd", &std::os::fd::AsRawFd::as_raw_fd(self))
                    .finish()
            }
        }
    };
}

pub(super) use unix_socket;
