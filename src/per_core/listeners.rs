//! Several listeners on one port.

use crate::io::Backoff;
use crate::net::{TcpListener, TcpSocket, listen_once};
use crate::sys::socket;
use std::io;
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

/// Listeners that share a port through `SO_REUSEPORT`, one for each loop to take.
#[derive(Debug)]
pub struct Listeners {
    addr: SocketAddr,
    left: Mutex<Vec<OwnedFd>>,
}

impl Listeners {
    /// Makes `count` listeners on `addr`. Port 0 picks one free port for all of them. A name lookup blocks.
    ///
    /// The kernel gives each listener its share of the connections, so every one must be taken and accepted on.
    ///
    /// # Errors
    ///
    /// `AddrInUse` if anything listens there already, even with `SO_REUSEPORT`, so that a second copy of a server
    /// cannot take half the traffic unnoticed. It waits as [`TcpSocket::bind`] does for one that was killed.
    /// `InvalidInput` if `count` is zero.
    pub fn bind(addr: impl net::ToSocketAddrs, count: usize) -> io::Result<Listeners> {
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the number of listeners must be at least 1"));
        }
        let mut first = Err(io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any addresses"));
        let mut backoff = Backoff::outlasting_dead_process();
        for addr in addr.to_socket_addrs()? {
            first = first.or_else(|_| backoff.retry_blocking_while(libc::EADDRINUSE, || listen_once(addr, false)));
        }
        // The first one claims the port alone, and only then agrees to share it.
        let first = TcpSocket::from(first?);
        first.set_reuseport(count > 1)?;
        let addr = first.local_addr()?;
        let sockets = std::iter::once(Ok(first.into())).chain((1..count).map(|_| listen_once(addr, true)));
        let left = sockets.collect::<io::Result<_>>()?;
        Ok(Listeners { addr, left: Mutex::new(left) })
    }

    /// The address that they listen on.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Sets `TCP_NODELAY` on the listeners that have not been taken, and so on every connection made from now on.
    pub fn set_nodelay(&self, enabled: bool) -> io::Result<()> {
        let set =
            |fd: &OwnedFd| socket::set_option(fd.as_fd(), libc::IPPROTO_TCP, libc::TCP_NODELAY, i32::from(enabled));
        self.left.lock().unwrap_or_else(PoisonError::into_inner).iter().try_for_each(set)
    }

    /// Takes one listener, for the calling thread's loop.
    ///
    /// # Errors
    ///
    /// If all have been taken.
    pub fn take(&self) -> io::Result<TcpListener> {
        let fd = self.left.lock().unwrap_or_else(PoisonError::into_inner).pop();
        TcpListener::from_std(fd.ok_or_else(|| io::Error::other("no listener is left: bind one for each loop"))?.into())
    }
}
