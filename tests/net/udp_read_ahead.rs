//! Reading ahead changes how many system calls are made, and nothing that a caller sees.

use crate::support::*;
use crate::udp_queue::{connected_pair, next};
use ringloop::net::{SendMeta, UdpSocket};
use ringloop::{Handle, IoLoop, spawn};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::Poll;

async fn pair(host: &str) -> (UdpSocket, UdpSocket) {
    let (sender, receiver) = connected_pair(host).await;
    receiver.set_read_ahead(true).unwrap();
    (sender, receiver)
}

fn bytes_in() -> u64 {
    Handle::current().stats().bytes_in()
}

/// Sends each of `numbers` as a datagram, and waits until the receiver has read them all ahead.
async fn fill(sender: &UdpSocket, receiver: &UdpSocket, numbers: std::ops::Range<u8>) {
    let goal = bytes_in() + numbers.len() as u64;
    numbers.for_each(|number| _ = sender.try_send(&[number]).unwrap());
    receiver.readable().await.unwrap();
    until(|| bytes_in() == goal).await;
}

#[test]
fn bursts_come_through_one_ring_operation_and_no_direct_call() {
    run(async {
        let (receiver, sender) = (pair("127.0.0.1").await.1, std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let before = Handle::current().stats();
        for _ in 0..5 {
            (0..50).for_each(|number| _ = sender.send_to(&[number], receiver.local_addr().unwrap()).unwrap());
            for number in 0..50 {
                assert_eq!(next(&receiver).await, [number]);
            }
        }
        let after = Handle::current().stats();
        assert_eq!((after.ring_operations() - before.ring_operations(), after.direct_calls()), (1, 0));
        assert_eq!((after.bytes_in(), after.free_buffers()), (250, before.free_buffers()));
    });
}

#[test]
fn no_datagram_is_cut_whatever_the_pool_and_large_ones_go_direct() {
    run_with(IoLoop::builder().recv_buffers(1, 16), async {
        for (host, largest) in [("127.0.0.1", 65_507), ("::1", 65_527)] {
            let (sender, receiver) = pair(host).await;
            receiver.set_packet_info(true).unwrap();
            // A datagram takes the route that suited the one before it.
            for (len, is_direct) in [(0, false), (1, false), (largest, false), (largest, true), (1, true), (1, false)] {
                sender.send(&pattern(len)).await.unwrap();
                let before = Handle::current().stats().direct_calls();
                assert!(next(&receiver).await == pattern(len));
                assert_eq!(Handle::current().stats().direct_calls() > before, is_direct, "{len} bytes");
                turns(1).await;
                until(|| len < largest || Handle::current().stats().operations_in_flight() == 0).await;
            }
        }
    });
}

#[test]
fn every_way_to_receive_takes_what_was_read_ahead_first() {
    run(async {
        let ((sender, receiver), mut buf) = (pair("127.0.0.1").await, [0]);
        let from = (1, sender.local_addr().unwrap());
        fill(&sender, &receiver, 0..5).await;
        receiver.set_read_ahead(false).unwrap();
        sender.send(&[5]).await.unwrap();

        receiver.readable().await.unwrap();
        assert_eq!((receiver.peek_from(&mut buf).await.unwrap(), buf), (from, [0]));
        assert_eq!((receiver.recv_from(&mut buf).await.unwrap(), buf), (from, [0]));
        assert_eq!((receiver.try_recv_from(&mut buf).unwrap(), buf), (from, [1]));
        assert_eq!((poll_fn(|cx| receiver.poll_recv_from(cx, &mut buf)).await.unwrap(), buf), (from, [2]));
        assert_eq!((receiver.recv_msg(&mut buf).await.unwrap().source(), buf), (from.1, [3]));
        // As in the kernel, a connect keeps what has arrived.
        receiver.connect(receiver.local_addr().unwrap()).await.unwrap();
        assert_eq!([next(&receiver).await, next(&receiver).await], [[4], [5]]);
    });
}

#[test]
fn any_mix_of_calls_drops_and_switches_gives_each_datagram_once_and_in_order() {
    for seed in 0..20 {
        run(async {
            let ((sender, receiver), mut random) = (pair("127.0.0.1").await, fastrand::Rng::with_seed(seed));
            let (mut expected, mut buf) = (VecDeque::new(), vec![0; 20_000]);
            for step in 0..400u32 {
                let received = match random.u8(0..9) {
                    0..3 if expected.len() < 4 => {
                        let mut datagram = step.to_be_bytes().to_vec();
                        datagram.resize(random.choice([0, 4, 4, 4, 1200, 17_000]).unwrap(), 7);
                        sender.try_send(&datagram).unwrap();
                        expected.push_back(datagram);
                        continue;
                    }
                    3 => poll_once(receiver.recv(&mut buf)).await,
                    4 => receiver.try_recv_from(&mut buf).map_or(Poll::Pending, |(len, _)| Poll::Ready(Ok(len))),
                    5 if !expected.is_empty() => Poll::Ready(receiver.recv(&mut buf).await),
                    6 => receiver.set_read_ahead(random.u8(0..4) > 0).map(|()| Poll::Pending).unwrap(),
                    7 => Some(poll_once(receiver.readable()).await).map(|_| Poll::Pending).unwrap(),
                    _ => {
                        turns(1).await;
                        continue;
                    }
                };
                if let Poll::Ready(len) = received {
                    assert!(buf[..len.unwrap()] == expected.pop_front().unwrap(), "seed {seed}, step {step}");
                }
            }
            for datagram in expected {
                assert!(next(&receiver).await == datagram, "seed {seed}");
            }
        });
    }
}

#[test]
fn packet_info_truncation_and_joined_segments_come_through() {
    run(async {
        for host in ["127.0.0.1", "::1"] {
            let ((sender, receiver), mut buf) = (pair(host).await, [0; 4000]);
            receiver.set_packet_info(true).and(receiver.set_gro(true)).unwrap();
            for room in [4000, 10] {
                sender.send_msg(&pattern(2500), SendMeta::default().ecn(2).segment_size(1000)).await.unwrap();
                let got = receiver.recv_msg(&mut buf[..room]).await.unwrap();
                assert_eq!(
                    (got.len(), got.is_truncated(), got.segment_size()),
                    (room.min(2500), room == 10, Some(1000))
                );
                assert_eq!((got.destination(), got.ecn()), (host.parse().ok(), Some(2)));
            }
        }
    });
}

#[test]
fn an_error_overtakes_held_datagrams_as_in_the_kernel_and_comes_once() {
    run(async {
        let (peer, socket) = pair("127.0.0.1").await;
        socket.connect(peer.local_addr().unwrap()).await.unwrap();
        fill(&peer, &socket, 0..2).await;
        // Connected elsewhere, it refuses `socket`.
        peer.connect(peer.local_addr().unwrap()).await.unwrap();
        let refused = async || {
            socket.send(b"anyone?").await.unwrap();
            until(|| Handle::current().stats().operations_in_flight() == 0).await;
        };
        refused().await;
        assert_eq!(kind(socket.recv(&mut [0]).await), ErrorKind::ConnectionRefused);
        assert_eq!([next(&socket).await, next(&socket).await], [[0], [1]]);

        drop(started(socket.recv(&mut [0])).await);
        refused().await;
        assert_eq!(socket.take_error().unwrap().unwrap().kind(), ErrorKind::ConnectionRefused);
        assert_eq!(kind(socket.try_recv_from(&mut [0])), ErrorKind::WouldBlock);
    });
}

/// What each of a seeded series of calls gives, on a socket whose peer refuses all that it sends.
async fn outcomes_beside_refusals(seed: u64, read_ahead: Option<bool>) -> Vec<(u8, Result<usize, ErrorKind>)> {
    let ((peer, socket), mut random) = (connected_pair("127.0.0.1").await, fastrand::Rng::with_seed(seed));
    let (ours, theirs) = (socket.local_addr().unwrap(), peer.local_addr().unwrap());
    read_ahead.inspect(|&enabled| socket.set_read_ahead(enabled).unwrap());
    _ = poll_once(socket.recv(&mut [])).await;
    socket.connect(theirs).await.and(peer.connect(theirs).await).unwrap();
    let (mut outcomes, mut unread, mut buf) = (Vec::new(), 0, vec![0; 20_000]);
    for _ in 0..200 {
        let call = random.u8(0..12);
        let outcome = match call {
            0 | 1 if unread < 4 => {
                unread += 1;
                peer.try_send_to(&buf[..random.choice([1, 2, 3, 17_000]).unwrap()], ours)
            }
            2 => socket.send(b"x").await,
            3 => socket.try_send_to(b"x", theirs),
            4 => socket.queue(b"x").and(socket.flush().await).map(|()| 0),
            5 => socket.take_error().unwrap().map_or(Ok(0), Err),
            6 | 7 if unread > 0 => socket.recv(&mut buf).await.inspect(|_| unread -= 1),
            8 if unread > 0 => socket.peek_from(&mut buf).await.map(|(len, _)| len),
            9 => socket.try_recv_from(&mut buf).map(|(len, _)| len).inspect(|_| unread -= 1),
            _ => {
                // Leaves a receive in the ring, and lets it work.
                _ = poll_once(socket.readable()).await;
                turns(random.usize(0..3)).await;
                continue;
            }
        };
        outcomes.push((call, outcome.map_err(|error| error.kind())));
    }
    outcomes
}

#[test]
fn the_same_call_hears_of_each_refusal_either_way() {
    for seed in 0..30 {
        let plain = run(outcomes_beside_refusals(seed, Some(false)));
        assert!(plain.iter().any(|(_, outcome)| *outcome == Err(ErrorKind::ConnectionRefused)));
        for read_ahead in [Some(true), None] {
            assert_eq!(run(outcomes_beside_refusals(seed, read_ahead)), plain, "seed {seed}");
            // Beside tokio, the kernel also completes receives in the middle of a turn.
            #[cfg(feature = "tokio-runtime")]
            assert_eq!(
                run_with(IoLoop::builder().tokio_runtime(true), outcomes_beside_refusals(seed, read_ahead)),
                plain
            );
        }
    }
}

#[test]
fn while_the_ring_has_no_news_neither_a_refusal_nor_a_datagram_is_asked_for() {
    isolated_on_io_uring(|| {
        run(async {
            let (peer, socket) = pair("127.0.0.1").await;
            socket.connect(peer.local_addr().unwrap()).await.unwrap();
            fill(&peer, &socket, 0..5).await;
            for call in [libc::SYS_getsockopt, libc::SYS_recvfrom] {
                deny_system_call(call, libc::EPERM).unwrap();
            }
            for number in 0..5 {
                socket.send(b"thanks").await.unwrap();
                assert_eq!(next(&socket).await, [number]);
            }
            assert_eq!(kind(socket.try_recv_from(&mut [0])), ErrorKind::WouldBlock);
            assert_eq!(Handle::current().stats().operations_in_flight(), 1);
        });
    });
}

#[test]
fn a_try_finds_the_rest_of_a_burst_that_the_ring_has_taken_in_part() {
    run(async {
        // The kernel pauses a receive after 32 datagrams, and there are 128 buffers.
        for (count, turns_first) in [1, 33, 70, 140].into_iter().flat_map(|count| [(count, 0), (count, 1)]) {
            let ((sender, receiver), mut buf) = (pair("127.0.0.1").await, [0]);
            drop(started(receiver.recv(&mut buf)).await);
            turns(1).await;
            (0..count).for_each(|number| _ = sender.try_send(&[number]).unwrap());
            turns(turns_first).await;
            let got = std::iter::from_fn(|| receiver.try_recv_from(&mut buf).ok().map(|_| buf[0]));
            assert_eq!(Vec::from_iter(got), Vec::from_iter(0..count));
        }
    });
}

#[test]
fn a_socket_that_nobody_reads_holds_a_bounded_amount() {
    run(async {
        let (sender, receiver) = pair("127.0.0.1").await;
        drop(started(receiver.recv(&mut [0])).await);
        for number in 0..1000u32 {
            sender.try_send(&number.to_be_bytes().repeat(250)).unwrap();
            turns(1).await;
        }
        assert!((200_000..400_000).contains(&bytes_in()), "{} bytes were read ahead", bytes_in());
        // What the kernel kept follows without a gap.
        for number in 0..bytes_in() as u32 / 1000 + 20 {
            assert_eq!(next(&receiver).await[..4], number.to_be_bytes());
        }
    });
}

#[test]
fn sockets_that_outnumber_the_buffers_are_all_served() {
    run(async {
        let mut readers = Vec::new();
        for _ in 0..10 {
            let (sender, receiver) = pair("127.0.0.1").await;
            (0..100).for_each(|number| _ = sender.try_send(&[number]).unwrap());
            readers.push(spawn(async move {
                for number in 0..100 {
                    assert_eq!(next(&receiver).await, [number]);
                }
            }));
        }
        ringloop::future::try_gather(readers).await.unwrap();
    });
}

#[test]
fn a_flooded_socket_does_not_starve_another() {
    run(async {
        let mut floods = Vec::new();
        for _ in 0..3 {
            let (flooder, flooded) = pair("127.0.0.1").await;
            let reading = spawn(async move { while flooded.recv(&mut [0]).await.is_ok() {} });
            let flooding = spawn(async move { while flooder.send(b"x").await.is_ok() {} });
            floods.extend([reading.cancel_on_drop(), flooding.cancel_on_drop()]);
        }
        let (sender, receiver) = pair("127.0.0.1").await;
        for number in 0..20 {
            sender.send(&[number]).await.unwrap();
            assert_eq!(next(&receiver).await, [number]);
        }
    });
}

#[test]
fn waiting_tasks_keep_their_order_across_a_switch() {
    run(async {
        for enabled in [true, false] {
            let (sender, receiver) = connected_pair("127.0.0.1").await;
            let receiver = Rc::new(receiver);
            receiver.set_read_ahead(!enabled).unwrap();
            let waiters = [(); 3].map(|()| receiver.clone()).map(|socket| spawn(async move { next(&socket).await }));
            turns(2).await;
            receiver.set_read_ahead(enabled).unwrap();
            (0..3).for_each(|number| _ = sender.try_send(&[number]).unwrap());
            assert_eq!(ringloop::future::try_gather(waiters).await.unwrap(), [[0], [1], [2]]);
        }
    });
}

#[test]
fn a_drop_frees_the_port_at_once_and_into_std_hands_back_what_is_held() {
    isolated(|| {
        run(async {
            let (reports, (sender, receiver)) = (collect_reports(&Handle::current()), pair("127.0.0.1").await);
            let addr = receiver.local_addr().unwrap();
            fill(&sender, &receiver, 0..3).await;
            let (plain, held) = receiver.into_std().unwrap();
            let held: Vec<_> = held.into_iter().map(|(datagram, from)| (datagram.to_vec(), from)).collect();
            assert_eq!(held, [0, 1, 2].map(|number| (vec![number], sender.local_addr().unwrap())));
            sender.send(b"later").await.unwrap();
            assert_eq!(plain.recv(&mut [0; 8]).unwrap(), 5);

            let receiver = UdpSocket::from(OwnedFd::from(plain));
            receiver.set_read_ahead(true).unwrap();
            fill(&sender, &receiver, 0..3).await;
            drop(receiver);
            drop(std::net::UdpSocket::bind(addr).unwrap());
            assert_eq!((reports.take().len(), Handle::current().stats().operations_in_flight()), (0, 0));
        });
    });
}

#[test]
fn into_std_keeps_the_bounds_of_empty_and_joined_datagrams() {
    run(async {
        let (sender, receiver) = pair("::1").await;
        receiver.set_gro(true).unwrap();
        sender.send_msg(&pattern(2500), SendMeta::default().segment_size(1000)).await.unwrap();
        sender.send(b"").await.unwrap();
        receiver.readable().await.unwrap();
        let held: Vec<_> = receiver.into_std().unwrap().1.into_iter().map(|(datagram, _)| datagram.to_vec()).collect();
        assert!(held == pattern(2500).chunks(1000).chain([&[][..]]).collect::<Vec<_>>());
    });
}

#[test]
fn only_an_ip_datagram_socket_reads_ahead() {
    let unix = OwnedFd::from(std::os::unix::net::UnixDatagram::unbound().unwrap());
    for fd in [unix, std::net::TcpListener::bind("127.0.0.1:0").unwrap().into()] {
        assert_eq!(kind(UdpSocket::from(fd).set_read_ahead(true)), ErrorKind::InvalidInput);
    }
}
