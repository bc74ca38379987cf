//! Options that must hold for both families, and what `Stats` sees of datagram sockets.

use crate::support::*;
use ringloop::Handle;
use ringloop::net::{SendMeta, UdpSocket, UnixDatagram};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

pub fn set_option(socket: &impl AsRawFd, level: i32, name: i32, value: i32) {
    // SAFETY: the pointer and the length describe `value`.
    assert_eq!(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), 4) }, 0);
}

/// A socket on `host` that is told one field of each datagram's header.
fn observer(host: &str, level: i32, name: i32) -> std::net::UdpSocket {
    let socket = std::net::UdpSocket::bind((host, 0)).unwrap();
    set_option(&socket, level, name, 1);
    socket
}

/// That field of the next datagram.
fn observed(socket: &std::net::UdpSocket) -> u8 {
    // SAFETY: the header describes `room`, into which the kernel has written a control message if there is a first one.
    unsafe {
        let (mut room, mut header): ([u64; 16], libc::msghdr) = std::mem::zeroed();
        (header.msg_control, header.msg_controllen) = (room.as_mut_ptr().cast(), size_of_val(&room) as _);
        assert!(libc::recvmsg(socket.as_raw_fd(), &mut header, 0) >= 0);
        *libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&header).as_ref().unwrap())
    }
}

fn mapped(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), port).into()
}

#[test]
fn the_hop_limit_of_a_dual_stack_socket_covers_ipv4() {
    run(async {
        let (peer, socket) = (observer("127.0.0.1", libc::SOL_IP, libc::IP_RECVTTL), UdpSocket::bind(mapped(0)).await);
        let socket = socket.unwrap();
        socket.set_ttl(0).and(socket.set_ttl(7)).unwrap();
        socket.send_to(b"x", mapped(peer.local_addr().unwrap().port())).await.unwrap();
        assert_eq!((observed(&peer), socket.ttl().unwrap()), (7, 7));
    });
}

#[test]
fn a_congestion_mark_keeps_the_rest_of_the_traffic_class() {
    run(async {
        let v4 = (libc::SOL_IP, libc::IP_TOS, libc::IP_RECVTOS);
        let v6 = (libc::SOL_IPV6, libc::IPV6_TCLASS, libc::IPV6_RECVTCLASS);
        for (ours, theirs, (level, class, tell)) in
            [("127.0.0.1", "127.0.0.1", v4), ("::1", "::1", v6), ("::ffff:127.0.0.1", "127.0.0.1", v4)]
        {
            let (peer, socket) = (observer(theirs, level, tell), UdpSocket::bind((ours, 0)).await.unwrap());
            let to = SocketAddr::new(ours.parse().unwrap(), peer.local_addr().unwrap().port());
            set_option(&socket, level, class, 0xb8);
            socket.send_msg(b"x", SendMeta::to(to).ecn(2)).await.unwrap();
            socket.connect(to).await.unwrap();
            socket.send_msg(b"x", SendMeta::default().ecn(1)).await.unwrap();
            assert_eq!([observed(&peer), observed(&peer)], [0xba, 0xb9], "from {ours}");
        }
    });
}

#[test]
fn a_broadcast_or_multicast_request_is_answered_from_its_destination() {
    run(async {
        let (here, group) = (Ipv4Addr::LOCALHOST, Ipv4Addr::new(239, 7, 7, 8));
        let client = UdpSocket::bind((here, 0)).await.unwrap();
        client.set_multicast_if_v4(here).and(client.set_multicast_ttl_v4(0)).and(client.set_broadcast(true)).unwrap();
        for target in [Ipv4Addr::new(127, 255, 255, 255), group] {
            let server = UdpSocket::bind((target, 0)).await.unwrap();
            server.set_packet_info(true).and(server.join_multicast_v4(group, here)).unwrap();
            client.send_to(b"?", server.local_addr().unwrap()).await.unwrap();
            let request = server.recv_msg(&mut [0; 8]).await.unwrap();
            assert_eq!(request.destination(), Some(target.into()));
            server.send_msg(b"!", SendMeta::to(request.source()).source(target.into())).await.unwrap();
            assert_eq!(client.recv_from(&mut [0; 8]).await.unwrap().1.ip(), here);
        }
    });
}

#[test]
fn a_request_to_a_link_local_address_is_answered_from_it() {
    let addresses = ["ip addr add fe80::1/64 dev lo", "ip addr add fe80::2/64 dev lo", "ip addr add fd00::3/64 dev lo"];
    on_private_network(&addresses, || {
        run(async {
            let server = UdpSocket::bind("[::]:0").await.unwrap();
            server.set_packet_info(true).unwrap();
            let asked: SocketAddr = format!("[fe80::1%1]:{}", server.local_addr().unwrap().port()).parse().unwrap();
            for client in ["[fe80::2%1]:0", "[fd00::3]:0"] {
                // An address takes a moment to become usable.
                until(|| [client, "[fe80::1%1]:0"].iter().all(|addr| std::net::UdpSocket::bind(addr).is_ok())).await;
                let client = UdpSocket::bind(client).await.unwrap();
                client.send_to(b"?", asked).await.unwrap();
                let request = server.recv_msg(&mut [0; 8]).await.unwrap();
                let by_hand = SendMeta::to(request.source()).source(request.destination().unwrap());
                for reply in [request.reply(), by_hand.interface(1), by_hand] {
                    server.send_msg(b"!", reply).await.unwrap();
                    assert_eq!(client.recv_from(&mut [0; 8]).await.unwrap().1, asked);
                }
            }
        });
    });
}

#[test]
fn a_send_takes_the_interface_that_it_names() {
    run(async {
        for (ours, theirs) in [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")] {
            let (socket, peer) =
                (UdpSocket::bind((ours, 0)).await.unwrap(), UdpSocket::bind((theirs, 0)).await.unwrap());
            let to = SocketAddr::new(ours.parse().unwrap(), peer.local_addr().unwrap().port());
            socket.connect(to).await.unwrap();
            for meta in [SendMeta::to(to), SendMeta::default()] {
                assert!(socket.send_msg(b"no such interface", meta.interface(1 << 30)).await.is_err(), "from {ours}");
                socket.send_msg(b"loopback", meta.interface(1)).await.unwrap();
                assert_eq!(peer.recv(&mut [0; 32]).await.unwrap(), 8);
            }
        }
    });
}

#[test]
fn direct_calls_and_their_bytes_are_counted() {
    run(async {
        let (left, right) = std::os::unix::net::UnixDatagram::pair().unwrap();
        let [left, right] = [left, right].map(|socket| UnixDatagram::from(OwnedFd::from(socket)));
        left.try_send(b"abc").unwrap();
        left.send(b"de").await.unwrap();
        right.peek_from(&mut [0; 8]).await.unwrap();
        right.try_recv_from(&mut [0; 8]).unwrap();
        right.recv(&mut [0; 8]).await.unwrap();
        assert!(right.try_recv_from(&mut [0; 8]).is_err());
        let stats = Handle::current().stats();
        assert_eq!((stats.direct_calls(), stats.bytes_out(), stats.bytes_in()), (6, 5, 5));
    });
}
