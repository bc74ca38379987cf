//! TCP over IPv4 and IPv6.

mod eyeballs;
mod halves;
mod listener;
mod socket;
mod stream;

pub use listener::{TcpListener, start_server};
pub use socket::TcpSocket;
pub use stream::TcpStream;
