//! Sockets and servers.

mod acceptor;
mod lookup;
mod server;
mod tcp;
pub mod unix;

pub use lookup::{ToSocketAddrs, lookup_host};
pub use server::{Server, start_server};
pub use tcp::{TcpListener, TcpSocket, TcpStream};
pub use unix::{listener::UnixListener, stream::UnixStream};
