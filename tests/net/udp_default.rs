//! Which UDP sockets read ahead unasked, and that no other reader of one misses a datagram by it.

use crate::support::*;
use crate::udp_queue::{connected_pair, next};
use ringloop::net::{UdpSocket, UnboundUdpSocket};
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, IoLoop, spawn};
use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

fn send_all(sender: &UdpSocket, numbers: std::ops::Range<u8>) {
    numbers.for_each(|number| _ = sender.try_send(&[number]).unwrap());
}

/// Another reader of the same socket.
fn duplicate(socket: &UdpSocket) -> net::UdpSocket {
    socket.as_fd().try_clone_to_owned().unwrap().into()
}

/// What the kernel has for `socket` now.
fn in_kernel(socket: &net::UdpSocket) -> Vec<u8> {
    socket.set_nonblocking(true).unwrap();
    let mut buf = [0];
    std::iter::from_fn(|| socket.recv(&mut buf).ok().map(|_| buf[0])).collect()
}

/// A pair whose receiver has returned 0, holds 1 and 2, and has a receive in the ring.
async fn holding_two() -> (UdpSocket, UdpSocket) {
    let ((sender, receiver), bytes_in) = (connected_pair("127.0.0.1").await, || Handle::current().stats().bytes_in());
    let goal = bytes_in() + 3;
    send_all(&sender, 0..3);
    assert_eq!(next(&receiver).await, [0]);
    until(|| bytes_in() == goal).await;
    (sender, receiver)
}

#[test]
fn completions_resolve_the_receives_of_a_socket_that_ringloop_bound() {
    run(async {
        let unbound = UnboundUdpSocket::new_v4().unwrap();
        unbound.set_reuseport(true).and(unbound.set_ttl(9)).and(unbound.set_recv_buffer_size(1 << 17)).unwrap();
        for socket in [UdpSocket::bind(any_port()).await.unwrap(), unbound.bind(any_port()).unwrap()] {
            let sender = net::UdpSocket::bind(any_port()).unwrap();
            socket.connect(sender.local_addr().unwrap()).await.unwrap();
            socket.set_broadcast(true).and(socket.set_packet_info(true)).and(socket.set_dont_fragment(true)).unwrap();
            socket.set_send_buffer_size(1 << 16).and(socket.take_error()).and(socket.peer_addr()).unwrap();
            assert!(format!("{socket:?}").contains("fd") && socket.read_ahead());

            let before = Handle::current().stats();
            for number in 0..50 {
                sender.send_to(&[number], socket.local_addr().unwrap()).unwrap();
                assert_eq!(next(&socket).await, [number]);
            }
            let after = Handle::current().stats();
            assert_eq!((after.ring_operations() - before.ring_operations(), after.direct_calls()), (1, 0));
        }
    });
}

#[test]
fn a_socket_that_something_else_may_read_takes_only_what_it_is_asked_for() {
    run(async {
        let std_socket = || net::UdpSocket::bind(any_port()).unwrap();
        let taken = UdpSocket::bind(any_port()).await.unwrap();
        let taken_early = UnboundUdpSocket::new_v4().unwrap();
        let adopted_early = UnboundUdpSocket::from(OwnedFd::from(UnboundUdpSocket::new_v4().unwrap()));
        assert_ne!(taken.as_raw_fd(), taken_early.as_raw_fd());
        for socket in [
            UdpSocket::from_std(std_socket()).unwrap(),
            OwnedFd::from(std_socket()).into(),
            taken,
            taken_early.bind(any_port()).unwrap(),
            adopted_early.bind(any_port()).unwrap(),
        ] {
            let sender = UdpSocket::bind(any_port()).await.unwrap();
            sender.connect(socket.local_addr().unwrap()).await.unwrap();
            send_all(&sender, 0..3);
            assert!(!socket.read_ahead() && next(&socket).await == [0]);
            turns(2).await;
            assert_eq!(in_kernel(&duplicate(&socket)), [1, 2]);

            socket.set_read_ahead(true).unwrap();
            drop(duplicate(&socket));
            assert!(socket.read_ahead(), "what was asked for holds");
        }
    });
}

#[test]
fn taking_the_descriptor_ends_the_receive_in_the_ring_and_its_caller_goes_on() {
    run(async {
        let (sender, receiver) = connected_pair("127.0.0.1").await;
        let receiver = Rc::new(receiver);
        let shared = receiver.clone();
        let waiter = spawn(async move { next(&shared).await });
        turns(2).await;
        let other = duplicate(&receiver);
        assert_eq!(Handle::current().stats().operations_in_flight(), 0);
        send_all(&sender, 0..3);
        assert_eq!((waiter.await.unwrap(), in_kernel(&other)), (vec![0], vec![1, 2]));
    });
}

#[test]
fn what_is_held_when_the_descriptor_is_taken_still_comes_first() {
    run(async {
        let (sender, receiver) = holding_two().await;
        send_all(&sender, 3..5);
        drop(duplicate(&receiver));
        for number in 1..5 {
            receiver.readable().await.unwrap();
            assert_eq!(next(&receiver).await, [number]);
        }
    });
}

#[test]
fn a_look_leaves_its_datagram_for_a_raw_read() {
    for (peeks, has_received) in [(false, false), (false, true), (true, false), (true, true)] {
        run(async {
            let (sender, receiver) = connected_pair("127.0.0.1").await;
            if has_received {
                send_all(&sender, 9..10);
                next(&receiver).await;
            }
            let look = started(async {
                if peeks { receiver.peek_from(&mut [0]).await.map(drop) } else { receiver.readable().await }
            })
            .await;
            send_all(&sender, 0..3);
            look.await.unwrap();
            turns(2).await;
            assert_eq!(in_kernel(&duplicate(&receiver)), [0, 1, 2]);
        });
    }
}

#[test]
fn a_look_beside_a_receive_in_one_task_does_not_spin() {
    run(async {
        let ((_sender, receiver), before) = (connected_pair("127.0.0.1").await, Handle::current().stats().turns());
        let both = async { ringloop::join!(poll_fn(|cx| receiver.poll_recv_from(cx, &mut [0])), receiver.readable()) };
        assert!(timeout(millis(30), both).await.is_err());
        assert!(Handle::current().stats().turns() - before < 20);
    });
}

#[test]
fn a_raw_reader_that_passes_held_datagrams_over_is_told_and_does_not_spin() {
    run(async {
        let (reports, (sender, receiver)) = (collect_reports(&Handle::current()), holding_two().await);
        let other = duplicate(&receiver);
        let reader = spawn(async move {
            loop {
                receiver.readable().await.unwrap();
                if let got @ [_] = &in_kernel(&other)[..] {
                    return (got.to_vec(), next(&receiver).await, next(&receiver).await);
                }
            }
        });
        until(|| reports.borrow().len() == 1).await;
        let before = Handle::current().stats().turns();
        sleep(millis(30)).await;
        assert!(Handle::current().stats().turns() - before < 20);
        send_all(&sender, 3..4);
        assert_eq!(reader.await.unwrap(), (vec![3], vec![1], vec![2]));
        assert!(matches!(&reports.take()[..], [report] if report.contains("2 were held")));
    });
}

#[test]
fn a_drop_tells_of_held_datagrams_only_if_a_duplicate_may_miss_them() {
    run(async {
        let reports = collect_reports(&Handle::current());
        drop(holding_two().await);
        assert_eq!(reports.take(), [""; 0]);

        let (_sender, receiver) = holding_two().await;
        let _successor = duplicate(&receiver);
        drop(receiver);
        assert!(matches!(&reports.take()[..], [report] if report.contains("2 were held")));
    });
}

#[test]
fn into_std_loses_nothing_wherever_the_datagrams_are() {
    for closes in [false, true] {
        let io_loop = IoLoop::new().unwrap();
        let (sender, receiver) = with_deadline(|| io_loop.run_until_complete(holding_two()));
        let sender = sender.into_std().unwrap().0;
        (3..6).for_each(|number| _ = sender.send(&[number]).unwrap());
        let _open = if closes { io_loop.close().map(|()| None).unwrap() } else { Some(io_loop) };
        let (plain, held) = receiver.into_std().unwrap();
        assert!(held.len() >= 2 && held.iter().all(|&(_, from)| from == sender.local_addr().unwrap()));
        let all: Vec<_> = held.iter().map(|(datagram, _)| datagram[0]).chain(in_kernel(&plain)).collect();
        assert_eq!(all, [1, 2, 3, 4, 5]);
    }
}

#[test]
fn sockets_that_share_a_port_get_each_datagram_once_between_them() {
    run(async {
        let bind = |addr| {
            let socket = UnboundUdpSocket::new_v4().unwrap();
            socket.set_reuseport(true).and_then(|()| socket.bind(addr)).unwrap()
        };
        // An address of its own, since another test's socket could share the port too.
        let first = bind(([127, 20, 0, 2], 0).into());
        let addr = first.local_addr().unwrap();
        let (group, mut got, mut buf) = ([first, bind(addr)], Vec::new(), [0]);
        for socket in &group {
            drop(started(socket.recv(&mut buf)).await);
        }
        (0..40).for_each(|number| _ = net::UdpSocket::bind(any_port()).unwrap().send_to(&[number], addr).unwrap());
        until(|| Handle::current().stats().bytes_in() == 40).await;
        for socket in &group {
            got.extend(std::iter::from_fn(|| socket.try_recv_from(&mut buf).ok().map(|_| buf[0])));
            assert_eq!(kind(socket.try_recv_from(&mut buf)), ErrorKind::WouldBlock);
        }
        got.sort_unstable();
        assert_eq!(got, Vec::from_iter(0..40));
    });
}
