//! Sockets and servers.

mod acceptor;
mod address;
mod datagram;
mod options;
mod protocol;
mod server;
mod tcp;
mod udp;
pub mod unix;

pub(crate) use acceptor::Acceptor;
pub use address::{ToSocketAddrs, lookup_host};
pub use protocol::{Protocol, Transport, create_connection, create_server, create_unix_connection, create_unix_server};
#[cfg(feature = "hyper")]
pub(crate) use server::ConnectionSource;
pub use server::{Server, start_server, start_unix_server};
pub use tcp::{TcpListener, TcpSocket, TcpStream};
pub use udp::{RecvMeta, SendMeta, UdpSocket, UnboundUdpSocket};
pub use unix::{datagram::UnixDatagram, listener::UnixListener, stream::UnixStream};
