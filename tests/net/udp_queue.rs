//! The queue of datagrams to send.

use crate::support::*;
use crate::udp_options::set_option;
use ringloop::net::{UdpSocket, UnixDatagram};
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::Duration;

const TOO_LARGE: &[u8] = &[0; 70_000];

pub async fn connected_pair(host: &str) -> (UdpSocket, UdpSocket) {
    let (left, right) = (UdpSocket::bind((host, 0)).await.unwrap(), UdpSocket::bind((host, 0)).await.unwrap());
    left.connect(right.local_addr().unwrap()).await.unwrap();
    (left, right)
}

pub async fn next(socket: &UdpSocket) -> Vec<u8> {
    let mut buf = vec![0; 65_536];
    let len = socket.recv(&mut buf).await.unwrap();
    buf[..len].to_vec()
}

/// UDP over loopback never runs out of room, so a Unix socket stands in for a slow link.
fn slow_link() -> (UdpSocket, UnixDatagram) {
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    ours.set_send_buffer_size(4096).unwrap();
    (OwnedFd::from(ours.into_std().unwrap()).into(), theirs)
}

#[test]
fn a_turns_datagrams_leave_in_one_call_whole_and_in_order() {
    run(async {
        for host in ["127.0.0.1", "::1"] {
            let ((sender, first), second) = (connected_pair(host).await, UdpSocket::bind((host, 0)).await.unwrap());
            let (sizes, before) = ([100, 100, 40, 40, 100, 0, 0, 1, 30_000, 30_000, 7], Handle::current().stats());
            let datagram = |index: usize| vec![index as u8; sizes[index]];
            for index in 0..sizes.len() {
                sender.queue(&datagram(index)).unwrap();
                if index % 4 == 3 {
                    sender.queue_to(&[index as u8], second.local_addr().unwrap()).unwrap();
                }
            }
            let queued = sender.queued() as u64;
            sender.flush().await.unwrap();
            let after = Handle::current().stats();
            assert_eq!(
                (after.direct_calls() - before.direct_calls(), after.bytes_out() - before.bytes_out()),
                (1, queued)
            );
            for index in 0..sizes.len() {
                assert!(next(&first).await == datagram(index), "datagram {index}");
            }
            assert_eq!([next(&second).await, next(&second).await], [[3], [7]]);
        }
    });
}

#[test]
fn neighbours_are_segmented_by_the_kernel_or_sent_singly_if_it_refuses() {
    run(async {
        let (sender, receiver) = connected_pair("127.0.0.1").await;
        receiver.set_gro(true).unwrap();
        (0..3).for_each(|_| sender.queue(&[1; 100]).unwrap());
        let joined = receiver.recv_msg(&mut [0; 1000]).await.unwrap();
        assert_eq!((joined.len(), joined.segment_size()), (300, Some(100)));

        // Segmentation needs checksums.
        set_option(&sender, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1);
        (0..3).for_each(|number| sender.queue(&[number; 100]).unwrap());
        sender.flush().await.unwrap();
        for number in 0..3 {
            assert_eq!(next(&receiver).await, [number; 100]);
        }
    });
}

#[test]
fn a_failure_stops_no_other_datagram_and_the_next_flush_returns_it_once() {
    run(async {
        let (sender, receiver) = connected_pair("127.0.0.1").await;
        [b"a", TOO_LARGE, b"b"].into_iter().for_each(|bytes| sender.queue(bytes).unwrap());
        sender.queue_to(b"no such port", ([127, 0, 0, 1], 0).into()).unwrap();
        sender.queue(b"c").unwrap();
        sender.drain().await.unwrap();
        assert_eq!([next(&receiver).await, next(&receiver).await, next(&receiver).await], [b"a", b"b", b"c"]);
        assert_eq!(sender.flush().await.unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        sender.flush().await.unwrap();
    });
}

#[test]
fn the_refusal_of_an_earlier_datagram_does_not_lose_a_later_one() {
    run(async {
        let (sender, deaf) = connected_pair("127.0.0.1").await;
        deaf.connect(deaf.local_addr().unwrap()).await.unwrap();
        sender.send(b"refused").await.unwrap();
        sender.readable().await.unwrap();
        deaf.connect(sender.local_addr().unwrap()).await.unwrap();
        sender.queue(b"heard").unwrap();
        assert_eq!(kind(sender.flush().await), ErrorKind::ConnectionRefused);
        assert_eq!(next(&deaf).await, b"heard");
    });
}

#[test]
fn a_refusal_that_the_middle_of_a_batch_meets_is_told_and_loses_nothing() {
    run(async {
        for host in ["127.0.0.1", "::1"] {
            let ((sender, deaf), (_, other)) = (connected_pair(host).await, connected_pair(host).await);
            deaf.connect(deaf.local_addr().unwrap()).await.unwrap();
            let to = other.local_addr().unwrap();
            for refused_at in 0..3 {
                for number in 0..3 {
                    (number == refused_at).then(|| sender.queue(b"refused").unwrap());
                    sender.queue_to(&pattern(number + 1), to).unwrap();
                }
                assert_eq!(kind(sender.flush().await), ErrorKind::ConnectionRefused);
                for number in 0..3 {
                    assert_eq!(next(&other).await, pattern(number + 1));
                }
                assert!(sender.flush().await.is_ok() && sender.take_error().unwrap().is_none());
            }
        }
    });
}

#[test]
fn a_full_send_buffer_is_not_taken_for_a_refusal() {
    on_private_network(&["tc qdisc add dev lo root tbf rate 80mbit burst 2000 limit 10mb"], || {
        run(async {
            let (sender, _receiver) = connected_pair("127.0.0.1").await;
            sender.set_send_buffer_size(20_000).unwrap();
            (0..3000).for_each(|number| sender.queue(&pattern(1 + number % 1000)).unwrap());
            sender.flush().await.unwrap();
        });
    });
}

#[test]
fn failures_that_no_flush_takes_reach_the_handler_sparingly() {
    run_virtual(async {
        let (reports, (sender, _receiver)) = (collect_reports(&Handle::current()), connected_pair("127.0.0.1").await);
        for _ in 0..100 {
            sender.queue(TOO_LARGE).unwrap();
            sleep(millis(110)).await;
        }
        assert_eq!(reports.borrow().len(), 3, "after about 1, 3 and 7 seconds");
        sleep(Duration::from_secs(60)).await;
        let count = |report: &String| report.split(' ').find_map(|word| word.parse::<usize>().ok()).unwrap();
        assert_eq!(reports.take().iter().map(count).sum::<usize>(), 100);
        assert!(sender.flush().await.is_err());

        sender.queue(TOO_LARGE).unwrap();
        drop(sender);
        assert_eq!((reports.take().len(), Handle::current().stats().timers()), (1, 0));
    });
}

#[test]
fn other_sends_a_connect_and_a_drop_let_the_queue_leave_first() {
    isolated(|| {
        run(async {
            let ((sender, receiver), (_, other)) =
                (connected_pair("127.0.0.1").await, connected_pair("127.0.0.1").await);
            let (addr, to) = (sender.local_addr().unwrap(), receiver.local_addr().unwrap());
            sender.queue(&[0]).and(sender.send(&[1]).await).unwrap();
            sender.queue(&[2]).and(sender.try_send_to(&[3], to)).unwrap();
            sender.queue(&[4]).and(std::future::poll_fn(|cx| sender.poll_send_to(cx, &[5], to)).await).unwrap();
            sender.queue(&[6]).and(sender.connect(other.local_addr().unwrap()).await).unwrap();
            sender.queue_to(&[7], to).unwrap();
            drop(sender);
            drop(std::net::UdpSocket::bind(addr).unwrap());
            for number in 0..8 {
                assert_eq!(next(&receiver).await, [number]);
            }
        });
    });
}

#[test]
fn a_slow_link_makes_drain_wait_and_loses_nothing() {
    run(async {
        let (sender, receiver) = slow_link();
        sender.set_high_water(1000);
        let sending = async {
            for number in 0..200 {
                sender.queue(&[number; 100]).unwrap();
                sender.drain().await.unwrap();
                assert!(sender.queued() <= 1000);
            }
            sender.send(&[200]).await.unwrap();
        };
        let receiving = async {
            let mut buf = [0];
            for number in 0..=200 {
                assert_eq!(receiver.recv(&mut buf).await.map(|_| buf).unwrap(), [number]);
                turns(1).await;
            }
        };
        ringloop::join!(sending, receiving);
    });
}

#[test]
fn the_queue_is_bounded_even_for_empty_datagrams_and_its_loss_is_reported() {
    run_with(IoLoop::builder().linger_timeout(millis(10)), async {
        let (reports, (sender, _receiver)) = (collect_reports(&Handle::current()), slow_link());
        sender.set_queue_limit(10_000);
        let refusal = (0..1000).find_map(|_| sender.queue(b"").err()).unwrap();
        assert_eq!(refusal.kind(), ErrorKind::QuotaExceeded);
        drop(started(sender.flush()).await);
        turns(2).await;
        assert_eq!(kind(sender.try_send(b"")), ErrorKind::WouldBlock);
        drop(sender);
        until(|| Handle::current().stats().operations_in_flight() == 0).await;
        assert!(matches!(&reports.take()[..], [report] if report.contains("are lost")));
    });
}

/// The ways in which a socket with a queue can end. It gives what is to outlive the loop.
const ENDINGS: [fn(UdpSocket) -> Box<dyn std::any::Any>; 4] = [
    |socket| Box::new(Some(socket).is_some()),
    |socket| Box::new(socket.into_std().unwrap()),
    |socket| Box::new(ringloop::spawn(hold::<()>(socket))),
    |socket| Box::new(socket),
];

#[test]
fn a_queue_outlasts_its_socket_and_the_loop_s_close_waits_for_it() {
    for (end, turns_first) in ENDINGS.into_iter().flat_map(|end| [(end, 0), (end, 2)]) {
        let (sender, receiver) = slow_link();
        let ((start, started), receiver) = (std::sync::mpsc::channel(), receiver.into_std().unwrap());
        let reader = std::thread::spawn(move || {
            started.recv().unwrap();
            let mut buf = [0];
            (0..200).for_each(|number| assert_eq!(receiver.recv(&mut buf).map(|_| buf).unwrap(), [number]));
        });
        let _kept = run_with(IoLoop::builder().close_timeout(DEADLINE), async {
            (0..200).for_each(|number| sender.queue(&[number; 100]).unwrap());
            turns(turns_first).await;
            (end(sender), start.send(()))
        });
        with_deadline(|| reader.join().unwrap());
    }
}

#[test]
fn a_close_that_gives_up_on_a_queue_fails() {
    for end in ENDINGS {
        let (io_loop, (sender, _deaf)) = (IoLoop::builder().close_timeout(millis(10)).build().unwrap(), slow_link());
        let reports = collect_reports(&io_loop.handle());
        let _kept = io_loop.run_until_complete(async {
            (0..200).for_each(|_| sender.queue(b"x").unwrap());
            end(sender)
        });
        assert!(with_deadline(|| io_loop.close()).unwrap_err().to_string().contains("datagrams are lost"));
        assert_eq!(reports.take().len(), 1);
    }
}

#[test]
fn a_dropped_socket_frees_its_port_once_a_slow_network_has_taken_the_queue() {
    on_private_network(&["tc qdisc add dev lo root tbf rate 8mbit burst 2000 limit 10mb"], || {
        run(async {
            let (sender, receiver) = connected_pair("127.0.0.1").await;
            let addr = sender.local_addr().unwrap();
            sender.set_send_buffer_size(4096).unwrap();
            (0..40).for_each(|number| sender.queue(&pattern(1000 + number)).unwrap());
            drop(sender);
            for number in 0..40 {
                assert_eq!(next(&receiver).await.len(), 1000 + number);
            }
            drop(std::net::UdpSocket::bind(addr).unwrap());
        });
    });
}

#[test]
fn a_long_queue_is_sent_over_several_turns() {
    run(async {
        let (sender, _receiver) = connected_pair("127.0.0.1").await;
        (0..3000).for_each(|_| sender.queue(b"x").unwrap());
        until(|| sender.queued() < 3000).await;
        assert!(sender.queued() > 0);
        sender.flush().await.unwrap();
        assert_eq!(Handle::current().stats().bytes_out(), 3000);
    });
}
