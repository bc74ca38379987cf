//! Turning what users pass as an address into socket addresses, with name lookups kept off the loop, and binding one.
//!
//! A process that has just died may still hold an address, so `AddrInUse` is believed only once it has lasted.

use crate::io::Backoff;
use crate::io_loop::Handle;
use crate::sys::network::{self, SocketFd};
use crate::sys::socket::{self, RawAddr};
use crate::task::Task;
use std::io;
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::BorrowedFd;

/// Anything that names socket addresses, as [`std::net::ToSocketAddrs`] does, but without blocking the loop.
///
/// It is implemented for the same types: `"127.0.0.1:80"`, `"localhost:80"`, `("localhost", 80)`, a `SocketAddr`,
/// a slice of them, and so on. It is sealed.
pub trait ToSocketAddrs: sealed::Sealed {}

mod sealed {
    use std::net::SocketAddr;

    #[derive(Debug)]
    pub enum Addresses {
        One(SocketAddr),
        Known(Vec<SocketAddr>),
        HostAndPort(String),
        Host(String, u16),
    }

    pub trait Sealed {
        fn addresses(&self) -> Addresses;
    }
}

use sealed::{Addresses, Sealed};

macro_rules! address_types {
    ($($($type:ty),+ => |$this:ident| $addresses:expr;)+) => {$($(
        impl ToSocketAddrs for $type {}

        impl Sealed for $type {
            fn addresses(&self) -> Addresses {
                let $this = self;
                $addresses
            }
        }
    )+)+};
}

address_types! {
    SocketAddr => |addr| Addresses::One(*addr);
    SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) =>
        |addr| SocketAddr::from(*addr).addresses();
    [SocketAddr], Vec<SocketAddr> => |addrs| Addresses::Known(addrs.to_vec());
    str, String => |text| match text.parse::<SocketAddr>() {
        Ok(addr) => addr.addresses(),
        Err(_) => Addresses::HostAndPort(text.to_owned()),
    };
    (&str, u16), (String, u16) => |pair| match pair.0.parse::<IpAddr>() {
        Ok(ip) => (ip, pair.1).addresses(),
        Err(_) => Addresses::Host(pair.0.to_owned(), pair.1),
    };
}

impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn addresses(&self) -> Addresses {
        T::addresses(self)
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
    if let Some((network, (name, port))) = network::current().and_then(|network| Some((network, name_of(host)?))) {
        return network.look_up(&name, port);
    }
    let lookup = match host.addresses() {
        Addresses::One(addr) => return Ok(vec![addr]),
        Addresses::Known(addrs) => return Ok(addrs),
        Addresses::HostAndPort(text) => look_up(text),
        Addresses::Host(host, port) => look_up((host, port)),
    };
    Ok(lookup.cancel_on_drop().await??.collect())
}

fn look_up<H: net::ToSocketAddrs<Iter: Send> + Send + 'static>(host: H) -> Task<io::Result<H::Iter>> {
    Handle::current().spawn_job(None, move || host.to_socket_addrs(), ()).0
}

/// The name that the resolver would be asked for, and the port.
fn name_of(host: &impl ToSocketAddrs) -> Option<(String, u16)> {
    match host.addresses() {
        Addresses::HostAndPort(text) => {
            text.rsplit_once(':').and_then(|(name, port)| Some((name.into(), port.parse().ok()?)))
        }
        Addresses::Host(name, port) => Some((name, port)),
        Addresses::One(_) | Addresses::Known(_) => None,
    }
}

pub(super) fn no_addresses() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any addresses")
}

/// Allocates nothing for an address that needs no lookup.
#[inline]
pub(super) async fn first_addr(host: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    if let Addresses::One(addr) = host.addresses() { Ok(addr) } else { first_working(host, Ok).await }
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

/// As [`first_working`], for `bind`. The addresses share one backoff, however many they are.
pub(super) async fn first_free<T>(
    host: impl ToSocketAddrs,
    mut bind: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let (mut backoff, mut last_error) = (Backoff::outlasting_dead_process(), no_addresses());
    for addr in resolve(&host).await? {
        match backoff.retry_while(libc::EADDRINUSE, async || bind(addr)).await {
            Err(error) => last_error = error,
            bound => return bound,
        }
    }
    Err(last_error)
}

/// `bind(2)`, as patient as a call that is not async can be.
pub(super) fn bind_patiently(socket: BorrowedFd<'_>, addr: &RawAddr) -> io::Result<()> {
    // A socket file stays until it is removed, so waiting for that would be in vain. Nor does a simulation move on meanwhile.
    if addr.to_unix().is_ok_and(|addr| addr.as_pathname().is_some()) || network::of(socket).is_some() {
        return socket::bind(socket, addr);
    }
    Backoff::outlasting_dead_process().retry_blocking_while(libc::EADDRINUSE, || socket::bind(socket, addr))
}

/// A new socket of `addr`'s family.
pub(super) fn open_for(addr: SocketAddr, socket_type: libc::c_int) -> io::Result<SocketFd> {
    socket::open(if addr.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }, socket_type)
}
