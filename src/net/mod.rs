//! Sockets and servers.

mod acceptor;
mod lookup;
mod tcp;

pub use lookup::{ToSocketAddrs, lookup_host};
pub use tcp::{TcpListener, TcpSocket, TcpStream};
