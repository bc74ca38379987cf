//! Socket options, each written once for all the types that have it. Connections inherit them from their listener.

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

/// The text of a doc example in which `$line`s use `socket`, a `$type`.
macro_rules! example {
    ($type:ty, $($line:expr),+) => {
        concat!(
            "\n```\nfn configure(socket: &ringloop::net::", stringify!($type), ") -> std::io::Result<()> {\n",
            $("    ", $line, "\n",)+
            "    Ok(())\n}\n```"
        )
    };
}

/// A setter and a getter for each option whose value is a `bool` or a `u32`. `$usual` is a value for the examples.
macro_rules! plain_options {
    (for $type:ty; $($(#[$doc:meta])+ $set:ident($usual:expr), $get:ident: $value:ident = $level:ident, $name:ident;)+) => {$(
        $(#[$doc])+
        #[doc = $crate::net::options::example!($type, concat!("socket.", stringify!($set($usual)), "?;"))]
        pub fn $set(&self, value: $value) -> std::io::Result<()> {
            $crate::sys::socket::set_option(std::os::fd::AsFd::as_fd(self), libc::$level, libc::$name, u32::from(value))
        }

        #[doc = concat!("The value of `", stringify!($name), "`; see")]
        #[doc = concat!("[`", stringify!($set), "`](Self::", stringify!($set), ").")]
        #[doc = $crate::net::options::example!(
            $type,
            concat!("println!(\"", stringify!($name), " is {}\", socket.", stringify!($get), "()?);")
        )]
        pub fn $get(&self) -> std::io::Result<$value> {
            let raw = $crate::sys::socket::option(std::os::fd::AsFd::as_fd(self), libc::$level, libc::$name)?;
            Ok($crate::net::options::plain_options!(@from $value, raw))
        }
    )+};
    (@from bool, $raw:ident) => { $raw != 0 };
    (@from u32, $raw:ident) => { $raw.cast_unsigned() };
}

/// The options of every socket. `$taken_error` gives a pending error that has left the kernel already.
macro_rules! socket_options {
    ($type:ty $(, $taken_error:expr)?) => {
        impl $type {
            $crate::net::options::plain_options! {
                for $type;
                /// Sets the size of the kernel's send buffer. It doubles the value and keeps it within its limits.
                set_send_buffer_size(1 << 20), send_buffer_size: u32 = SOL_SOCKET, SO_SNDBUF;
                /// Sets the size of the kernel's receive buffer. It doubles the value and keeps it within its limits.
                set_recv_buffer_size(1 << 20), recv_buffer_size: u32 = SOL_SOCKET, SO_RCVBUF;
            }

            /// Takes the socket's pending error (`SO_ERROR`), if it has one.
            #[doc = $crate::net::options::example!(
                $type,
                "if let Some(error) = socket.take_error()? {",
                r#"    eprintln!("the socket had failed: {error}");"#,
                "}"
            )]
            pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
                $(if let Some(error) = $taken_error(self) {
                    return Ok(Some(error));
                })?
                let errno =
                    $crate::sys::socket::option(std::os::fd::AsFd::as_fd(self), libc::SOL_SOCKET, libc::SO_ERROR)?;
                Ok((errno != 0).then(|| std::io::Error::from_raw_os_error(errno)))
            }
        }
    };
}

/// The options of every IPv4 or IPv6 socket.
macro_rules! ip_options {
    ($type:ty $(, $taken_error:expr)?) => {
        $crate::net::options::socket_options!($type $(, $taken_error)?);

        impl $type {
            /// The address that the socket is bound to.
            #[doc = $crate::net::options::example!($type, r#"println!("bound to {}", socket.local_addr()?);"#)]
            pub fn local_addr(&self) -> std::io::Result<std::net::SocketAddr> {
                $crate::sys::socket::local_addr(std::os::fd::AsFd::as_fd(self))?.to_inet()
            }

            /// Sets how many hops outgoing packets may make, over IPv4 and IPv6 alike.
            #[doc = $crate::net::options::example!($type, "socket.set_ttl(1)?; // Stay on this network.")]
            pub fn set_ttl(&self, hops: u32) -> std::io::Result<()> {
                $crate::net::options::set_ttl(std::os::fd::AsFd::as_fd(self), hops)
            }

            /// How many hops outgoing packets may make.
            #[doc = $crate::net::options::example!($type, r#"println!("at most {} hops", socket.ttl()?);"#)]
            pub fn ttl(&self) -> std::io::Result<u32> {
                $crate::net::options::ttl(std::os::fd::AsFd::as_fd(self))
            }
        }
    };
}

/// The options of every TCP socket.
macro_rules! tcp_options {
    ($type:ty) => {
        $crate::net::options::ip_options!($type);

        impl $type {
            $crate::net::options::plain_options! {
                for $type;
                /// Sends small messages at once instead of gathering them. Connections inherit this, like the other
                /// options, from their listener.
                set_nodelay(true), nodelay: bool = IPPROTO_TCP, TCP_NODELAY;
            }

            /// Probes a connection that has been idle for `idle` (1 s to 9 h, in whole seconds), or never.
            ///
            /// ```
            #[doc = concat!("fn configure(socket: &ringloop::net::", stringify!($type), ") -> std::io::Result<()> {")]
            ///     socket.set_keepalive(Some(std::time::Duration::from_secs(60)))
            /// }
            /// ```
            pub fn set_keepalive(&self, idle: Option<std::time::Duration>) -> std::io::Result<()> {
                $crate::net::options::set_keepalive(std::os::fd::AsFd::as_fd(self), idle)
            }

            /// The idle time after which a connection is probed, if it is.
            #[doc = $crate::net::options::example!($type, r#"println!("probed after {:?}", socket.keepalive()?);"#)]
            pub fn keepalive(&self) -> std::io::Result<Option<std::time::Duration>> {
                $crate::net::options::keepalive(std::os::fd::AsFd::as_fd(self))
            }
        }
    };
}

/// What a socket that has yet to be bound has: its constructors, and the options that only count before `bind`.
macro_rules! unbound_socket {
    ($type:ident, $kind:ident) => {
        impl $type {
            /// A new IPv4 socket.
            ///
            /// ```
            #[doc = concat!("let socket = ringloop::net::", stringify!($type), "::new_v4()?;")]
            /// socket.set_reuseaddr(true)?;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub fn new_v4() -> std::io::Result<$type> {
                $crate::sys::socket::open(libc::AF_INET, libc::$kind).map($type::from)
            }

            /// A new IPv6 socket.
            ///
            /// ```
            #[doc = concat!("let socket = ringloop::net::", stringify!($type), "::new_v6()?;")]
            /// socket.set_only_v6(true)?;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub fn new_v6() -> std::io::Result<$type> {
                $crate::sys::socket::open(libc::AF_INET6, libc::$kind).map($type::from)
            }

            pub(crate) fn for_addr(addr: std::net::SocketAddr) -> std::io::Result<$type> {
                if addr.is_ipv4() { $type::new_v4() } else { $type::new_v6() }
            }

            $crate::net::options::plain_options! {
                for $type;
                /// Lets TCP bind a port that closed connections still occupy, and UDP one that others have bound.
                set_reuseaddr(true), reuseaddr: bool = SOL_SOCKET, SO_REUSEADDR;
                /// Lets several sockets share a port, and the traffic to it.
                set_reuseport(true), reuseport: bool = SOL_SOCKET, SO_REUSEPORT;
                /// Keeps an IPv6 socket from taking IPv4 traffic too.
                set_only_v6(true), only_v6: bool = IPPROTO_IPV6, IPV6_V6ONLY;
            }
        }

        $crate::sys::impl_as_fd!($type, fd);

        /// Adopts a socket that was made elsewhere.
        impl From<std::os::fd::OwnedFd> for $type {
            fn from(fd: std::os::fd::OwnedFd) -> $type {
                $type { fd, not_send: std::marker::PhantomData }
            }
        }

        impl From<$type> for std::os::fd::OwnedFd {
            fn from(socket: $type) -> std::os::fd::OwnedFd {
                socket.fd
            }
        }
    };
}

pub(super) use {example, ip_options, plain_options, socket_options, tcp_options, unbound_socket};
