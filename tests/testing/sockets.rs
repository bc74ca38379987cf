//! Simulated sockets do what the kernel's do, and say what they cannot.

use crate::hosts::{HOUR, ip, settle, simulate};
use crate::support::*;
use ringloop::net::*;
use ringloop::testing::Simulation;
use ringloop::time::{now, sleep, timeout};
use ringloop::{Handle, spawn};
use std::collections::HashSet;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

/// Runs `scenario` on the kernel's loopback and on the simulated one, and expects it to see the same.
#[track_caller]
fn as_in_the_kernel<T: PartialEq + Debug>(scenario: impl AsyncFn() -> T) {
    let [mut real, mut simulated] = [None, None];
    with_deadline(|| {
        Simulation::new().seeds(0..1).real_network(true).run(async || real = Some(scenario().await));
        Simulation::new().seeds(0..1).run(async || simulated = Some(scenario().await));
    });
    assert_eq!(simulated, real);
}

fn outcome<T>(result: io::Result<T>) -> Result<T, Option<i32>> {
    result.map_err(|error| error.raw_os_error())
}

async fn next(stream: &mut TcpStream) -> Result<Option<Vec<u8>>, Option<i32>> {
    outcome(stream.recv().await).map(|bytes| bytes.map(|bytes| bytes.to_vec()))
}

#[test]
fn connections_end_as_in_the_kernel() {
    let endings: [fn(TcpStream); 3] = [drop, TcpStream::abort, |stream| stream.set_zero_linger().unwrap()];
    for (ending, leaves_unread) in endings.into_iter().flat_map(|ending| [(ending, false), (ending, true)]) {
        as_in_the_kernel(async || {
            let (mut ours, mut theirs) = loopback_pair().await;
            ours.write_all(if leaves_unread { b"?" } else { b"" }).await.and(theirs.write_all(b"last").await).unwrap();
            ending(theirs);
            settle().await;
            let reads = [next(&mut ours).await, next(&mut ours).await];
            let writes = [outcome(ours.write_all(b"x").await), outcome(ours.write_all(b"x").await)];
            (reads, writes, outcome(ours.peer_addr().map(drop)))
        });
    }
    as_in_the_kernel(async || {
        let (mut ours, mut theirs) = loopback_pair().await;
        ours.shutdown().await.and(theirs.write_all(b"answer").await).unwrap();
        [next(&mut theirs).await, next(&mut ours).await]
    });
    as_in_the_kernel(async || {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut never_accepted = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        drop(listener);
        next(&mut never_accepted).await
    });
}

#[test]
fn ports_are_shared_and_refused_as_in_the_kernel() {
    let addresses = ["127.0.0.1", "127.0.0.2", "0.0.0.0"].map(|ip| ip.parse::<Ipv4Addr>().unwrap());
    for (reuses_address, reuses_port, listens) in (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0)) {
        as_in_the_kernel(async || {
            // With other work on the loop, a bind does not wait for a dead process to let go.
            let _busy = spawn(sleep(HOUR));
            let open = || {
                let socket = TcpSocket::new_v4().unwrap();
                socket.set_reuseaddr(reuses_address).and(socket.set_reuseport(reuses_port)).map(|()| socket).unwrap()
            };
            [addresses[1], addresses[2]].map(|second| {
                let first = open();
                first.bind((addresses[1], 0).into()).unwrap();
                let port = first.local_addr().unwrap().port();
                let _first = if listens { Ok(first.listen(1).unwrap()) } else { Err(first) };
                outcome(open().bind((second, port).into()))
            })
        });
    }
    as_in_the_kernel(async || {
        let (holder, twice) = (TcpSocket::new_v4().unwrap(), SocketAddr::from((addresses[0], 0)));
        holder.bind(twice).unwrap();
        (outcome(holder.bind(twice)), outcome(TcpStream::connect(holder.local_addr().unwrap()).await.map(drop)))
    });
}

#[test]
fn options_and_addresses_are_as_in_the_kernel() {
    as_in_the_kernel(async || {
        let listener = TcpListener::bind("127.0.0.2:0").await.unwrap();
        listener.set_nodelay(true).and(listener.set_ttl(7)).and(listener.set_recv_buffer_size(30_000)).unwrap();
        listener.set_keepalive(Some(Duration::from_secs(9))).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (server, peer) = listener.accept().await.unwrap();
        assert!(peer == client.local_addr().unwrap() && peer == server.peer_addr().unwrap());
        assert_eq!(server.local_addr().unwrap(), client.peer_addr().unwrap());
        let inherited = (server.nodelay(), server.ttl(), server.recv_buffer_size(), server.keepalive());
        let (reader, writer) = server.into_split();
        let is_reunited = TcpStream::reunite(reader, writer).is_ok();
        format!("{:?}", (peer.ip(), inherited, is_reunited, client.nodelay(), client.set_ttl(300), client.take_error()))
    });
}

#[test]
fn datagrams_are_as_in_the_kernel() {
    as_in_the_kernel(async || {
        let (near, far) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), UdpSocket::bind("0.0.0.0:0").await.unwrap());
        let (to, mut room) = (SocketAddr::from(([127, 0, 0, 5], far.local_addr().unwrap().port())), [0; 4]);
        far.set_packet_info(true).unwrap();
        let too_large = outcome(near.send_to(&vec![0; 65_508], to).await);
        near.send_msg(b"longer", SendMeta::to(to).ecn(2)).await.unwrap();
        near.send_msg(b"abcde", SendMeta::to(to).segment_size(2)).await.and(near.send_to(b"", to).await).unwrap();
        let (peeked, mut seen) = (far.peek_from(&mut room).await.unwrap().0, Vec::new());
        for _ in 0..5 {
            let meta = far.recv_msg(&mut room).await.unwrap();
            seen.push((room[..meta.len()].to_vec(), meta.is_truncated(), meta.destination(), meta.ecn()));
            far.send_msg(b"!", meta.reply()).await.unwrap();
        }
        assert_eq!(near.recv_from(&mut room).await.unwrap().1, to);
        (too_large, peeked, seen, outcome(far.try_recv_from(&mut room).map(drop)), outcome(near.send(b"").await))
    });
    as_in_the_kernel(async || {
        let [ours, peer, stranger] =
            ringloop::future::gather([(); 3].map(|()| UdpSocket::bind("127.0.0.3:0"))).await.try_into().unwrap();
        let (ours, peer, stranger) = (ours.unwrap(), peer.unwrap(), stranger.unwrap());
        ours.connect(peer.local_addr().unwrap()).await.unwrap();
        stranger.send_to(b"x", ours.local_addr().unwrap()).await.unwrap();
        let from_stranger = outcome(ours.try_recv_from(&mut [0]).map(drop));
        // A child that another test is starting could keep it open, but it takes nothing from us once it is connected.
        peer.connect(stranger.local_addr().unwrap()).await.unwrap();
        (
            from_stranger,
            outcome(ours.send(b"x").await),
            outcome(ours.recv(&mut [0]).await),
            outcome(ours.send(b"x").await),
        )
    });
}

#[test]
fn ports_and_buffer_sizes_come_from_the_seed() {
    let drawn = || {
        let mut drawn = Vec::new();
        simulate(async || {
            let (stream, _) = loopback_pair().await;
            drawn.push((stream.local_addr().unwrap(), stream.peer_addr().unwrap(), stream.recv_buffer_size().unwrap()));
        });
        drawn
    };
    let first = drawn();
    assert!(first == drawn() && HashSet::<_>::from_iter(&first).len() == first.len());
}

#[test]
fn a_full_window_stops_the_sender_and_a_full_buffer_drops_datagrams() {
    simulate(async || {
        let (mut ours, mut theirs) = loopback_pair().await;
        ours.set_send_buffer_size(5000).and(theirs.set_recv_buffer_size(20_000)).unwrap();
        let (mut taken, start) = (0, now());
        while let Ok(count) = timeout(millis(1), ours.write_some(&[0; 1000])).await {
            taken += count.unwrap();
        }
        assert_eq!(taken, 2 * 25_000);
        let (bytes, mut read) = (vec![0; 1 << 20], vec![0; taken + (1 << 20)]);
        ringloop::try_join!(ours.write_all(&bytes), theirs.read_exact(&mut read)).unwrap();
        assert_eq!(now() - start, millis(1));

        let udp = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        udp.set_recv_buffer_size(5000).unwrap();
        (0..50).for_each(|_| _ = udp.try_send_to(&[0; 1000], udp.local_addr().unwrap()).unwrap());
        assert_eq!(std::iter::from_fn(|| udp.try_recv_from(&mut [0]).ok()).count(), 10);
    });
}

#[test]
fn a_connect_to_a_full_backlog_tries_again_on_the_virtual_clock_and_gives_up_as_linux_does() {
    simulate(async || {
        let (listener, start) = (TcpSocket::new_v4().unwrap().listen(1).unwrap(), now());
        let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port()));
        let _waiting = [connect().await.unwrap(), connect().await.unwrap()];
        let late = spawn(connect());
        sleep(Duration::from_secs(2)).await;
        let _accepted = (listener.accept().await.unwrap(), late.await.unwrap().unwrap());
        assert_eq!((now() - start).as_secs(), 3);
        assert_eq!((kind(connect().await), (now() - start).as_secs()), (ErrorKind::TimedOut, 3 + 127));
    });
}

#[test]
fn a_dropped_stream_lingers_in_virtual_time() {
    for is_read in [false, true] {
        simulate(async || {
            let ((mut ours, mut theirs), reports) = (loopback_pair().await, collect_reports(&Handle::current()));
            ours.set_send_buffer_size(5000).and(theirs.set_recv_buffer_size(50_000)).unwrap();
            ours.queue(&vec![0; 1_000_000]).unwrap();
            drop(ours);
            let (mut total, mut room) = (0, vec![0; 25_000]);
            let end = loop {
                sleep(Duration::from_secs(if is_read { 1 } else { 20 })).await;
                match theirs.read(&mut room).await {
                    Ok(count @ 1..) => total += count,
                    end => break end.map_err(|error| error.kind()),
                }
            };
            let expected = if is_read { (Ok(0), true, 0) } else { (Err(ErrorKind::ConnectionReset), false, 1) };
            assert_eq!((end, total == 1_000_000, reports.take().len()), expected);
        });
    }
}

#[test]
fn what_cannot_be_simulated_says_so() {
    simulate(async || {
        let udp = UdpSocket::bind("0.0.0.0:0").await.unwrap();
        let (stream, other) = loopback_pair().await;
        let errors = [
            udp.join_multicast_v4(Ipv4Addr::new(239, 0, 0, 1), Ipv4Addr::LOCALHOST).unwrap_err(),
            udp.send_to(b"", "239.0.0.1:1").await.unwrap_err(),
            udp.send_to(b"", "255.255.255.255:1").await.unwrap_err(),
            udp.into_std().unwrap_err(),
            stream.into_std().await.unwrap_err(),
            other.hand_over(&Handle::current().remote(), async |_| ()).await.unwrap_err(),
            TcpListener::bind("127.0.0.1:0").await.unwrap().into_std().await.unwrap_err(),
            ringloop::per_core::Listeners::bind("127.0.0.1:0", 1).unwrap_err(),
            lookup_host("peer.invalid:1").await.err().unwrap(),
        ];
        for error in errors {
            assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("real_network"), "{error}");
        }
    });
}

/// The thread has a network of its own with nothing but loopback, so a guard that failed would still send nothing.
#[test]
fn no_real_packet_goes_towards_a_hosts_address() {
    on_private_network(&["ip address add 10.0.0.1/32 dev lo"], || {
        let (tcp, udp) =
            (std::net::TcpListener::bind((ip(1), 0)).unwrap(), std::net::UdpSocket::bind((ip(1), 0)).unwrap());
        let (tcp_addr, udp_addr) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
        simulate(async || {
            let adopted = UdpSocket::from_std(std::net::UdpSocket::bind("0.0.0.0:0").unwrap()).unwrap();
            let unconnected = TcpSocket::from(std::os::fd::OwnedFd::from(TcpSocket::new_v4().unwrap()));
            let refusals = [
                kind(adopted.send_to(b"x", udp_addr).await),
                kind(adopted.queue_to(b"x", udp_addr).and(adopted.flush().await)),
                kind(adopted.connect(udp_addr).await),
                kind(unconnected.connect(tcp_addr).await),
            ];
            assert_eq!(refusals, [ErrorKind::NetworkUnreachable; 4]);
            let simulated = UdpSocket::bind("0.0.0.0:0").await.unwrap();
            simulated.send_to(b"x", udp_addr).await.unwrap();
            assert!(socket2::SockRef::from(&simulated.as_fd()).send_to(b"x", &udp_addr.into()).is_err());
            assert_eq!(kind(TcpStream::connect(tcp_addr).await), ErrorKind::HostUnreachable);
        });
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        assert_eq!([kind(tcp.accept()), kind(udp.recv(&mut [0]))], [ErrorKind::WouldBlock; 2]);
    });
}
