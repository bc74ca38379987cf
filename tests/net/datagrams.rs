use crate::support::*;
use ringloop::net::{SendMeta, UdpSocket, UnboundUdpSocket};
use ringloop::time::timeout;
use ringloop::{IoLoop, spawn};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

async fn pair(host: &str) -> (UdpSocket, UdpSocket) {
    let (left, right) = (UdpSocket::bind((host, 0)).await.unwrap(), UdpSocket::bind((host, 0)).await.unwrap());
    left.connect(right.local_addr().unwrap()).await.unwrap();
    (left, right)
}

#[test]
fn empty_and_large_datagrams_arrive_whole_whatever_the_pool() {
    run_with(IoLoop::builder().recv_buffers(1, 16), async {
        for (host, reads_ahead) in [("127.0.0.1", false), ("::1", false), ("127.0.0.1", true), ("::1", true)] {
            let ((left, right), mut buf) = (pair(host).await, vec![0; 65_536]);
            right.set_read_ahead(reads_ahead).unwrap();
            for len in [0, 1, 65_507] {
                drop(started(right.recv(&mut buf)).await);
                assert_eq!(left.send(&pattern(len)).await.unwrap(), len);
                assert_eq!(right.peek_from(&mut buf).await.unwrap(), (len, left.local_addr().unwrap()));
                assert_eq!(right.recv_from(&mut buf).await.unwrap(), (len, left.local_addr().unwrap()));
                assert!(buf[..len] == pattern(len));
            }
            assert_eq!(left.send(&[0; 70_000]).await.unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        }
    });
}

#[test]
fn short_timeouts_and_single_polls_lose_no_datagram() {
    run(async {
        let ((left, right), mut buf) = (pair("127.0.0.1").await, [0]);
        for number in 0..=255 {
            if number == 128 {
                right.set_read_ahead(false).unwrap();
            }
            assert!(timeout(millis(0), right.recv(&mut buf)).await.is_err());
            left.send(&[number]).await.unwrap();
            while poll_once(right.recv(&mut buf)).await.is_pending() {
                turns(1).await;
            }
            assert_eq!(buf, [number]);
        }
    });
}

#[test]
fn waiting_tasks_are_served_in_order_and_a_cancelled_one_passes_its_turn_on() {
    run(async {
        let (left, right) = pair("127.0.0.1").await;
        let right = Rc::new(right);
        let mut waiters = Vec::from([(); 4].map(|()| {
            let (right, mut buf) = (right.clone(), [0]);
            spawn(async move { right.recv(&mut buf).await.map(|_| buf[0]).unwrap() })
        }));
        turns(2).await;
        (1..=3).for_each(|number| _ = left.try_send(&[number]).unwrap());
        waiters.remove(0).cancel();
        assert_eq!(ringloop::future::try_gather(waiters).await.unwrap(), [1, 2, 3]);
    });
}

#[test]
fn a_dropped_socket_frees_its_port_at_once_and_its_peer_is_told() {
    isolated(|| {
        run(async {
            let (left, right) = pair("127.0.0.1").await;
            let addr = right.local_addr().unwrap();
            drop(started(right.readable()).await);
            turns(1).await;
            drop(right);
            let again = std::net::UdpSocket::bind(addr).unwrap();
            // Connected elsewhere, it keeps the port from other tests and still refuses `left`.
            again.connect(addr).unwrap();
            left.send(b"anyone?").await.unwrap();
            assert_eq!(kind(left.recv(&mut [0]).await), ErrorKind::ConnectionRefused);
            assert_eq!(kind(left.send_to(b"", "no port").await), ErrorKind::InvalidInput);
        });
    });
}

#[test]
fn segments_packet_info_and_congestion_bits_come_through() {
    run(async {
        for host in ["127.0.0.1", "::1"] {
            let ((left, right), mut buf, ip) = (pair(host).await, vec![0; 65_536], host.parse::<IpAddr>().unwrap());
            right.set_read_ahead(false).unwrap();
            right.set_packet_info(true).and(left.set_dont_fragment(true)).unwrap();
            let meta = SendMeta::to(right.local_addr().unwrap()).source(ip).ecn(2).segment_size(1000);
            left.send_msg(&pattern(2500), meta).await.unwrap();
            for (room, len) in [(2000, 1000), (10, 10), (2000, 500)] {
                let got = right.recv_msg(&mut buf[..room]).await.unwrap();
                assert_eq!(
                    (got.len(), got.is_truncated(), got.source()),
                    (len, room == 10, left.local_addr().unwrap())
                );
                assert_eq!(
                    (got.destination(), got.interface(), got.ecn(), got.segment_size()),
                    (Some(ip), Some(1), Some(2), None)
                );
            }
            right.set_gro(true).unwrap();
            left.send_msg(&pattern(2500), meta).await.unwrap();
            let got = right.recv_msg(&mut buf).await.unwrap();
            assert!(got.segment_size() == Some(1000) && buf[..got.len()] == pattern(2500));
        }
    });
}

#[test]
fn multicast_and_broadcast_reach_sockets_that_share_a_port() {
    run(async {
        let (group, here, mut buf) = (Ipv4Addr::new(239, 7, 7, 7), Ipv4Addr::LOCALHOST, [0; 8]);
        let sender = UdpSocket::bind((here, 0)).await.unwrap();
        sender.set_multicast_if_v4(here).and(sender.set_multicast_ttl_v4(0)).and(sender.set_broadcast(true)).unwrap();
        for target in [group, Ipv4Addr::new(127, 255, 255, 255)] {
            let bind = |port| {
                let socket = UnboundUdpSocket::new_v4().unwrap();
                socket.set_reuseaddr(true).and_then(|()| socket.bind((target, port).into())).unwrap()
            };
            let first = bind(0);
            let addr = first.local_addr().unwrap();
            let members = [first, bind(addr.port())];
            members.iter().for_each(|member| member.join_multicast_v4(group, here).unwrap());
            sender.send_to(b"all", addr).await.unwrap();
            for member in members {
                assert_eq!(member.recv(&mut buf).await.unwrap(), 3);
                member.leave_multicast_v4(group, here).unwrap();
            }
        }
        assert!(sender.broadcast().unwrap() && sender.multicast_ttl_v4().unwrap() == 0);
    });
}

#[test]
fn a_foreign_descriptor_is_level_triggered_and_comes_back_unwatched() {
    use std::io::{Read, Write};
    run(async {
        let (ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let ours = ringloop::io::AsyncFd::new(ours);
        drop(started(ours.readable()).await);
        theirs.write_all(b"ab").unwrap();
        for _ in 0..2 {
            ours.readable().await.unwrap();
            assert_eq!(ours.read_with(|mut socket| socket.read(&mut [0])).await.unwrap(), 1);
        }
        while ours.get_ref().write(&[0; 4096]).is_ok() {}
        let writing = started(ours.write_with(|mut socket| socket.write(b"!"))).await;
        theirs.set_nonblocking(true).unwrap();
        while theirs.read(&mut [0; 4096]).is_ok() {}
        writing.await.unwrap();
        drop(started(ours.readable()).await);
        drop(ours.into_inner());
        assert_eq!(std::io::read_to_string(theirs).unwrap(), "!");
    });
}

#[test]
fn a_socket_fails_on_another_loop_and_after_its_own_has_closed() {
    let own = IoLoop::new().unwrap();
    let (socket, _peer) = own.run_until_complete(pair("127.0.0.1"));
    assert!(run(socket.send(b"x")).unwrap_err().to_string().contains("another loop"));
    own.run_until_complete(socket.send(b"x")).unwrap();
    drop(own);
    assert!(run(socket.recv(&mut [0])).unwrap_err().to_string().contains("closed"));
}
