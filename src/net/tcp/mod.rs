//! TCP over IPv4 and IPv6.

mod connect;
mod listener;
mod socket;
mod stream;

pub(crate) use listener::listen_once;
pub use listener::{TcpListener, start_server};
pub use socket::TcpSocket;
pub use stream::TcpStream;
