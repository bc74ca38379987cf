//! Turning what users pass as an address into socket addresses, with name lookups kept off the loop.

use crate::task::spawn_blocking;
use std::io;
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

/// Anything that names socket addresses, as [`std::net::ToSocketAddrs`] does, but without blocking the loop.
///
/// It is implemented for the same types: `"127.0.0.1:80"`, `"localhost:80"`, `("localhost", 80)`, a `SocketAddr`,
/// a slice of them, and so on. It is sealed.
pub trait ToSocketAddrs: sealed::Sealed {}

mod sealed {
    use std::net::SocketAddr;

    #[derive(Debug)]
    pub enum Target {
        One(SocketAddr),
        Known(Vec<SocketAddr>),
        HostAndPort(String),
        Host(String, u16),
    }

    pub trait Sealed {
        fn target(&self) -> Target;
    }
}

use sealed::{Sealed, Target};

macro_rules! address_types {
    ($($($type:ty),+ => |$this:ident| $target:expr;)+) => {$($(
        impl ToSocketAddrs for $type {}

        impl Sealed for $type {
            fn target(&self) -> Target {
                let $this = self;
                $target
            }
        }
    )+)+};
}

address_types! {
    SocketAddr => |addr| Target::One(*addr);
    SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) =>
        |addr| SocketAddr::from(*addr).target();
    [SocketAddr], Vec<SocketAddr> => |addrs| Target::Known(addrs.to_vec());
    str, String => |text| match text.parse::<SocketAddr>() {
        Ok(addr) => addr.target(),
        Err(_) => Target::HostAndPort(text.to_owned()),
    };
    (&str, u16), (String, u16) => |pair| match pair.0.parse::<IpAddr>() {
        Ok(ip) => (ip, pair.1).target(),
        Err(_) => Target::Host(pair.0.to_owned(), pair.1),
    };
}

impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn target(&self) -> Target {
        T::target(self)
    }
}

/// The addresses that `host` names. A name is looked up by the system's resolver, on a blocking thread.
///
/// # Errors
///
/// As for [`std::net::ToSocketAddrs`].
///
/// # Cancel safety
///
/// Cancel safe. A lookup that has started runs on, and its answer is discarded.
pub async fn lookup_host(host: impl ToSocketAddrs) -> io::Result<impl ExactSizeIterator<Item = SocketAddr>> {
    resolve(&host).await.map(Vec::into_iter)
}

pub(super) async fn resolve(host: &impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    let lookup = match host.target() {
        Target::One(addr) => return Ok(vec![addr]),
        Target::Known(addrs) => return Ok(addrs),
        Target::HostAndPort(text) => spawn_blocking(move || net::ToSocketAddrs::to_socket_addrs(&text)),
        Target::Host(host, port) => spawn_blocking(move || net::ToSocketAddrs::to_socket_addrs(&(host, port))),
    };
    Ok(lookup.cancel_on_drop().await??.collect())
}

pub(super) fn no_addresses() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any addresses")
}

/// Allocates nothing for an address that needs no lookup.
#[inline]
pub(super) async fn first_addr(host: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    if let Target::One(addr) = host.target() { Ok(addr) } else { first_working(host, Ok).await }
}

/// Tries `attempt` on each address in turn, and returns the first success or the last error.
pub(super) async fn first_working<T>(
    host: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut result = Err(no_addresses());
    for addr in resolve(&host).await? {
        result = result.or_else(|_| attempt(addr));
    }
    result
}
