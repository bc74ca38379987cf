//! TCP over IPv4 and IPv6.

mod eyeballs;
mod halves;
mod listener;
mod socket;
mod stream;

pub use listener::TcpListener;
pub use socket::TcpSocket;
pub use stream::TcpStream;
