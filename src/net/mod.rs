//! Sockets and servers.

mod acceptor;
mod backlog;
mod datagram;
mod lookup;
mod options;
mod protocol;
mod server;
mod tcp;
mod udp;
pub mod unix;

pub(crate) use backlog::Sharers;
pub use lookup::{ToSocketAddrs, lookup_host};
pub use protocol::{Protocol, Transport, create_connection, create_server, create_unix_connection, create_unix_server};
pub use server::Server;
pub(crate) use tcp::listen_once;
pub use tcp::{TcpListener, TcpSocket, TcpStream, start_server};
pub use udp::{RecvMeta, SendMeta, UdpSocket, UnboundUdpSocket};
pub use unix::{
    datagram::UnixDatagram,
    listener::{UnixListener, start_unix_server},
    stream::UnixStream,
};
#[cfg(feature = "hyper")]
pub(crate) use {acceptor::Acceptor, server::ConnectionSource};
