//! UDP over IPv4 and IPv6.

mod meta;
mod queue;
mod receive;
mod socket;
mod storage;
mod unbound;

pub use meta::{RecvMeta, SendMeta};
pub use socket::UdpSocket;
pub use unbound::UnboundUdpSocket;
