//! What the halves of a TCP connection can ask of their socket.

use crate::io::{Reader, Writer};
use crate::sys::socket;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

macro_rules! tcp_half {
    ($type:ty) => {
        /// For a half of a [`TcpStream`](crate::net::TcpStream). On any other stream, these fail.
        ///
        /// ```
        /// # fn greet(stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let (reader, writer) = stream.into_split();
        /// writer.set_nodelay(true)?;
        /// println!("{} has connected to {}", reader.peer_addr()?, reader.local_addr()?);
        /// # Ok(()) }
        /// ```
        impl $type {
            /// The peer's address.
            pub fn peer_addr(&self) -> io::Result<SocketAddr> {
                socket::peer_addr(self.as_fd())?.to_inet()
            }

            /// The address of this end.
            pub fn local_addr(&self) -> io::Result<SocketAddr> {
                socket::local_addr(self.as_fd())?.to_inet()
            }

            /// As [`TcpStream::set_nodelay`](crate::net::TcpStream::set_nodelay).
            pub fn set_nodelay(&self, value: bool) -> io::Result<()> {
                socket::set_option(self.as_fd(), libc::IPPROTO_TCP, libc::TCP_NODELAY, u32::from(value))
            }
        }
    };
}

tcp_half!(Reader);
tcp_half!(Writer);
