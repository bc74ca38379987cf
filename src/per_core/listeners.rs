//! One listening socket, which several loops share and a successor can inherit.

use crate::io::Backoff;
use crate::net::{Sharers, TcpListener, listen_once};
use crate::sys::socket;
use std::io;
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Listeners on one socket, one for each loop to take.
///
/// A new connection goes to a loop that has the fewest open, of those that are accepting. A loop that lets one wait for
/// 10 ms counts as stuck, and gets none until it runs again. A connection counts until its stream closes or leaves the
/// loop. The listeners share the socket's options, its backlog and its blocking mode.
///
/// Once all have been taken, the socket closes with the last of them, whether or not this still exists.
#[derive(Debug)]
pub struct Listeners {
    addr: SocketAddr,
    socket: Weak<OwnedFd>,
    /// What keeps the socket open for each listener that has yet to be taken.
    left: Mutex<Vec<Arc<OwnedFd>>>,
    sharers: Arc<Sharers>,
}

impl Listeners {
    /// Makes `count` listeners on `addr`. Port 0 picks a free port. A name lookup blocks.
    ///
    /// # Errors
    ///
    /// `AddrInUse` if anything listens there already, even with `SO_REUSEPORT`, so that a second copy of a server
    /// cannot take half the traffic unnoticed. It waits as [`TcpSocket::bind`](crate::net::TcpSocket::bind) does for
    /// one that was killed. `InvalidInput` if `count` is zero, or more than the process may have descriptors.
    pub fn bind(addr: impl net::ToSocketAddrs, count: usize) -> io::Result<Listeners> {
        check_count(count)?;
        let mut bound = Err(invalid("could not resolve to any addresses"));
        let mut backoff = Backoff::outlasting_dead_process();
        for addr in addr.to_socket_addrs()? {
            bound = bound.or_else(|_| backoff.retry_blocking_while(libc::EADDRINUSE, || listen_once(addr)));
        }
        Listeners::from_std(bound?.into(), count)
    }

    /// Makes `count` listeners on a socket that listens already, such as one from systemd or from a predecessor.
    ///
    /// Its blocking mode stays as it is, since other processes may share that. Accepting is faster if it is
    /// non-blocking.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is not a listening IP socket, and for a `count` that [`bind`](Self::bind) refuses.
    pub fn from_std(listener: net::TcpListener, count: usize) -> io::Result<Listeners> {
        check_count(count)?;
        let addr = socket::local_addr(listener.as_fd())?.to_inet()?;
        if socket::option(listener.as_fd(), libc::SOL_SOCKET, libc::SO_ACCEPTCONN)? == 0 {
            return Err(invalid("the socket is not listening"));
        }
        let socket = Arc::new(OwnedFd::from(listener));
        let (left, sharers) = (Mutex::new(vec![socket.clone(); count]), Sharers::new(count));
        Ok(Listeners { addr, socket: Arc::downgrade(&socket), left, sharers })
    }

    /// Another descriptor of the socket, to give to a successor. It keeps the port open, and the backlog with it.
    ///
    /// It shares the socket's mode, which is non-blocking after [`bind`](Self::bind), and it is close-on-exec.
    ///
    /// # Errors
    ///
    /// If every listener has been taken and dropped, so that the socket is closed.
    pub fn try_clone_std(&self) -> io::Result<net::TcpListener> {
        let closed = || io::Error::other("the socket has closed, with the last of its listeners");
        Ok(self.socket.upgrade().ok_or_else(closed)?.try_clone()?.into())
    }

    /// The address that they listen on.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Sets `TCP_NODELAY` on the socket, and so on every connection made from now on.
    pub fn set_nodelay(&self, enabled: bool) -> io::Result<()> {
        let Some(fd) = self.socket.upgrade() else { return Ok(()) };
        socket::set_option(fd.as_fd(), libc::IPPROTO_TCP, libc::TCP_NODELAY, i32::from(enabled))
    }

    /// Takes one listener, for the calling thread's loop. It gets connections only while it accepts.
    ///
    /// # Errors
    ///
    /// If all have been taken, or there is no free descriptor.
    pub fn take(&self) -> io::Result<TcpListener> {
        let mut left = self.left.lock().unwrap_or_else(PoisonError::into_inner);
        let socket = left.last().ok_or_else(|| io::Error::other("no listener is left: bind one for each loop"))?;
        let listener = TcpListener::sharing(socket.clone(), self.sharers.clone(), left.len() - 1)?;
        left.pop();
        Ok(listener)
    }
}

fn check_count(count: usize) -> io::Result<()> {
    match count {
        0 => Err(invalid("the number of listeners must be at least 1")),
        _ if count > crate::sys::fd::most_open() => {
            Err(invalid("each listener takes a descriptor: ask for fewer, or raise RLIMIT_NOFILE (ulimit -n)"))
        }
        _ => Ok(()),
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
