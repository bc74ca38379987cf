//! The options that every TCP socket has, written once. Connections inherit them from their listener.

use crate::sys::socket::{option, set_option};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// The longest idle time that the kernel accepts.
const MAX_KEEPALIVE_SECS: u64 = 32_767;

pub(super) fn set_keepalive(fd: BorrowedFd<'_>, idle: Option<Duration>) -> io::Result<()> {
    if let Some(idle) = idle {
        set_option(fd, IPPROTO_TCP, libc::TCP_KEEPIDLE, idle.as_secs().clamp(1, MAX_KEEPALIVE_SECS) as c_int)?;
    }
    set_option(fd, SOL_SOCKET, libc::SO_KEEPALIVE, c_int::from(idle.is_some()))
}

pub(super) fn keepalive(fd: BorrowedFd<'_>) -> io::Result<Option<Duration>> {
    let idle = Duration::from_secs(option(fd, IPPROTO_TCP, libc::TCP_KEEPIDLE)? as u64);
    Ok((option(fd, SOL_SOCKET, libc::SO_KEEPALIVE)? != 0).then_some(idle))
}

/// The level and name of the option that limits hops, which differ by family.
pub(super) fn ttl_option(fd: BorrowedFd<'_>) -> io::Result<(c_int, c_int)> {
    let is_v6 = option(fd, SOL_SOCKET, libc::SO_DOMAIN)? == libc::AF_INET6;
    Ok(if is_v6 { (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS) } else { (IPPROTO_IP, libc::IP_TTL) })
}

macro_rules! tcp_options {
    ($type:ty) => {
        const _: () = {
            use std::{io, os::fd::AsFd, time::Duration};
            use $crate::net::tcp::options;
            use $crate::sys::socket::{self, option, set_option};

            impl $type {
                /// The address that the socket is bound to.
                pub fn local_addr(&self) -> io::Result<std::net::SocketAddr> {
                    socket::local_addr(self.as_fd())?.to_inet()
                }

                /// Sets `TCP_NODELAY`, which sends small messages at once instead of gathering them.
                ///
                /// Connections inherit this, like the other options, from their listener.
                pub fn set_nodelay(&self, enabled: bool) -> io::Result<()> {
                    set_option(self.as_fd(), libc::IPPROTO_TCP, libc::TCP_NODELAY, libc::c_int::from(enabled))
                }

                /// Whether `TCP_NODELAY` is set.
                pub fn nodelay(&self) -> io::Result<bool> {
                    Ok(option(self.as_fd(), libc::IPPROTO_TCP, libc::TCP_NODELAY)? != 0)
                }

                /// Probes a connection that has been idle for `idle` (1 s to 9 h, in whole seconds), or never.
                pub fn set_keepalive(&self, idle: Option<Duration>) -> io::Result<()> {
                    options::set_keepalive(self.as_fd(), idle)
                }

                /// The idle time after which a connection is probed, if it is.
                pub fn keepalive(&self) -> io::Result<Option<Duration>> {
                    options::keepalive(self.as_fd())
                }

                /// Sets how many hops outgoing packets may make.
                pub fn set_ttl(&self, hops: u32) -> io::Result<()> {
                    let (level, name) = options::ttl_option(self.as_fd())?;
                    set_option(self.as_fd(), level, name, hops)
                }

                /// How many hops outgoing packets may make.
                pub fn ttl(&self) -> io::Result<u32> {
                    let (level, name) = options::ttl_option(self.as_fd())?;
                    Ok(option(self.as_fd(), level, name)?.cast_unsigned())
                }

                /// Sets `SO_SNDBUF`. The kernel doubles the value and keeps it within the system's limits.
                pub fn set_send_buffer_size(&self, bytes: u32) -> io::Result<()> {
                    set_option(self.as_fd(), libc::SOL_SOCKET, libc::SO_SNDBUF, bytes)
                }

                /// The size of the kernel's send buffer.
                pub fn send_buffer_size(&self) -> io::Result<u32> {
                    Ok(option(self.as_fd(), libc::SOL_SOCKET, libc::SO_SNDBUF)?.cast_unsigned())
                }

                /// Sets `SO_RCVBUF`. The kernel doubles the value and keeps it within the system's limits.
                pub fn set_recv_buffer_size(&self, bytes: u32) -> io::Result<()> {
                    set_option(self.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUF, bytes)
                }

                /// The size of the kernel's receive buffer.
                pub fn recv_buffer_size(&self) -> io::Result<u32> {
                    Ok(option(self.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUF)?.cast_unsigned())
                }

                /// Takes the socket's pending error (`SO_ERROR`), if it has one.
                pub fn take_error(&self) -> io::Result<Option<io::Error>> {
                    let errno = option(self.as_fd(), libc::SOL_SOCKET, libc::SO_ERROR)?;
                    Ok((errno != 0).then(|| io::Error::from_raw_os_error(errno)))
                }
            }
        };
    };
}

pub(super) use tcp_options;
