//! The socket options that the socket types offer, by their place in the kernel.

use crate::sys::socket::{option, set_option};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, SOL_UDP, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub(super) const SEND_BUFFER: Number = Number(SOL_SOCKET, libc::SO_SNDBUF);
pub(super) const RECV_BUFFER: Number = Number(SOL_SOCKET, libc::SO_RCVBUF);
pub(super) const REUSEADDR: Switch = Switch(SOL_SOCKET, libc::SO_REUSEADDR);
pub(super) const REUSEPORT: Switch = Switch(SOL_SOCKET, libc::SO_REUSEPORT);
pub(super) const ONLY_V6: Switch = Switch(IPPROTO_IPV6, libc::IPV6_V6ONLY);
pub(super) const NODELAY: Switch = Switch(IPPROTO_TCP, libc::TCP_NODELAY);
pub(super) const GRO: Switch = Switch(SOL_UDP, libc::UDP_GRO);
pub(super) const BROADCAST: Switch = Switch(SOL_SOCKET, libc::SO_BROADCAST);
pub(super) const MULTICAST_LOOP_V4: Switch = Switch(IPPROTO_IP, libc::IP_MULTICAST_LOOP);
pub(super) const MULTICAST_LOOP_V6: Switch = Switch(IPPROTO_IPV6, libc::IPV6_MULTICAST_LOOP);
pub(super) const MULTICAST_TTL_V4: Number = Number(IPPROTO_IP, libc::IP_MULTICAST_TTL);
pub(super) const MULTICAST_HOPS_V6: Number = Number(IPPROTO_IPV6, libc::IPV6_MULTICAST_HOPS);
pub(super) const MULTICAST_IF_V6: Number = Number(IPPROTO_IPV6, libc::IPV6_MULTICAST_IF);

/// The longest idle time that the kernel accepts.
const MAX_KEEPALIVE_SECS: u64 = 32_767;

/// The level and name of an option that is on or off.
pub(super) struct Switch(c_int, c_int);

impl Switch {
    pub(super) fn set(self, fd: BorrowedFd<'_>, value: bool) -> io::Result<()> {
        set_option(fd, self.0, self.1, c_int::from(value))
    }

    pub(super) fn get(self, fd: BorrowedFd<'_>) -> io::Result<bool> {
        Ok(option(fd, self.0, self.1)? != 0)
    }
}

/// The level and name of an option that is a number.
pub(super) struct Number(c_int, c_int);

impl Number {
    pub(super) fn set(self, fd: BorrowedFd<'_>, value: u32) -> io::Result<()> {
        set_option(fd, self.0, self.1, value)
    }

    pub(super) fn get(self, fd: BorrowedFd<'_>) -> io::Result<u32> {
        option(fd, self.0, self.1).map(c_int::cast_unsigned)
    }
}

pub(super) fn take_error(fd: BorrowedFd<'_>) -> io::Result<Option<io::Error>> {
    let errno = option(fd, SOL_SOCKET, libc::SO_ERROR)?;
    Ok((errno != 0).then(|| io::Error::from_raw_os_error(errno)))
}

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

pub(super) fn is_v6(fd: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(option(fd, SOL_SOCKET, libc::SO_DOMAIN)? == libc::AF_INET6)
}

pub(super) fn set_ttl(fd: BorrowedFd<'_>, hops: u32) -> io::Result<()> {
    if !is_v6(fd)? {
        return set_option(fd, IPPROTO_IP, libc::IP_TTL, hops);
    }
    set_option(fd, IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS, hops)?;
    // An IPv6 socket may carry IPv4 too, which has a limit of its own, and allows no zero.
    set_option(fd, IPPROTO_IP, libc::IP_TTL, hops.max(1))
}

pub(super) fn ttl(fd: BorrowedFd<'_>) -> io::Result<u32> {
    let (level, name) = if is_v6(fd)? { (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS) } else { (IPPROTO_IP, libc::IP_TTL) };
    Ok(option(fd, level, name)?.cast_unsigned())
}

/// The four methods that all eight socket types have alike. `$fd` names the method that gives the descriptor.
macro_rules! buffer_size_methods {
    ($fd:ident) => {
        /// Sets the size of the kernel's send buffer. It doubles the value and keeps it within its limits.
        pub fn set_send_buffer_size(&self, value: u32) -> io::Result<()> {
            options::SEND_BUFFER.set(self.$fd(), value)
        }

        /// The size of the kernel's send buffer.
        pub fn send_buffer_size(&self) -> io::Result<u32> {
            options::SEND_BUFFER.get(self.$fd())
        }

        /// Sets the size of the kernel's receive buffer. It doubles the value and keeps it within its limits.
        pub fn set_recv_buffer_size(&self, value: u32) -> io::Result<()> {
            options::RECV_BUFFER.set(self.$fd(), value)
        }

        /// The size of the kernel's receive buffer.
        pub fn recv_buffer_size(&self) -> io::Result<u32> {
            options::RECV_BUFFER.get(self.$fd())
        }
    };
}

pub(super) use buffer_size_methods;
