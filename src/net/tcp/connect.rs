//! Connecting to an address, or to the first of several that answers: "happy eyeballs", RFC 8305.

use crate::io::Origin;
use crate::io_loop::{LoopBinding, Op};
use crate::net::lookup::{no_addresses, open_for};
use crate::ring::ops::Connect;
use crate::sys::{network::SocketFd, socket};
use crate::time::{Sleep, sleep};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

/// How long an attempt has to itself before the next one starts beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub(super) async fn connect(socket: SocketFd, addr: SocketAddr) -> io::Result<(SocketFd, Origin)> {
    let binding = LoopBinding::default();
    let fd = Op::submit(binding.check()?, "a connection to be made", Connect { socket, to: addr.into() }).await?;
    Ok((fd, Origin { binding, client: None }))
}

async fn attempt(addr: SocketAddr, from: Option<IpAddr>) -> io::Result<(SocketFd, Origin)> {
    let socket = open_for(addr, libc::SOCK_STREAM)?;
    if let Some(ip) = from {
        // The port is then chosen by the connect, which can share it with connections to other peers.
        socket::set_option(socket.as_fd(), libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)?;
        socket::bind(socket.as_fd(), &SocketAddr::new(ip, 0).into())?;
    }
    connect(socket, addr).await
}

/// The families in turn, starting with that of the first address.
fn interleave(addrs: Vec<SocketAddr>) -> VecDeque<SocketAddr> {
    let (preferred, mut seen) = (addrs.first().map(SocketAddr::is_ipv6), [0; 2]);
    let rank = |addr: SocketAddr| {
        let family = usize::from(Some(addr.is_ipv6()) != preferred);
        seen[family] += 1;
        ((seen[family], family), addr)
    };
    let mut ranked: Vec<_> = addrs.into_iter().map(rank).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, addr)| addr).collect()
}

/// Returns the first connection made, and closes the others, or else the error that came last.
pub(super) async fn connect_to_any(mut addrs: Vec<SocketAddr>, from: Option<IpAddr>) -> io::Result<(SocketFd, Origin)> {
    if let (Some(ip), [_, ..]) = (from, &addrs[..]) {
        addrs.retain(|addr| addr.is_ipv6() == ip.is_ipv6());
        if addrs.is_empty() {
            let why = format!("the host has no address that can be reached from {ip}");
            return Err(io::Error::new(io::ErrorKind::AddrNotAvailable, why));
        }
    }
    if let [only] = addrs[..] {
        return attempt(only, from).await;
    }
    let (mut left, mut attempts, mut last_error) = (interleave(addrs), Vec::new(), None);
    let mut head_start: Option<Sleep> = None;
    poll_fn(|cx| {
        loop {
            let mut index = 0;
            while let Some(running) = attempts.get_mut(index) {
                match Future::poll(Pin::as_mut(running), cx) {
                    Poll::Ready(Ok(connection)) => return Poll::Ready(Ok(connection)),
                    Poll::Ready(Err(error)) => {
                        (last_error, head_start) = (Some(error), None);
                        drop(attempts.remove(index));
                    }
                    Poll::Pending => index += 1,
                }
            }
            if !left.is_empty() && head_start.as_mut().is_some_and(|delay| Pin::new(delay).poll(cx).is_pending()) {
                return Poll::Pending;
            }
            match left.pop_front() {
                Some(addr) => attempts.push(Box::pin(attempt(addr, from))),
                None if attempts.is_empty() => return Poll::Ready(Err(last_error.take().unwrap_or_else(no_addresses))),
                None => return Poll::Pending,
            }
            head_start = Some(sleep(ATTEMPT_DELAY));
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    #[test]
    fn families_take_turns_and_keep_their_own_order() {
        let addrs = ["[::1]:3", "[::1]:2", "[::1]:1", "127.0.0.1:5", "127.0.0.1:4"].map(|text| text.parse().unwrap());
        let ports: Vec<_> = super::interleave(addrs.to_vec()).iter().map(|addr| addr.port()).collect();
        assert_eq!(ports, [3, 5, 2, 4, 1]);
    }
}
