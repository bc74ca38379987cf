//! Waits on a socket that polls as ready though a receive finds nothing.

use crate::support::*;
use crate::udp_options::set_option;
use crate::udp_queue::{connected_pair, next};
use ringloop::net::UdpSocket;
use ringloop::time::sleep;
use ringloop::{Handle, spawn};
use std::io::ErrorKind;
use std::rc::Rc;

/// A socket with an error queue that nobody reads, and a peer that can send to it.
async fn always_ready(reads_ahead: bool) -> (Rc<UdpSocket>, UdpSocket) {
    let ((peer, socket), (_, deaf)) = (connected_pair("127.0.0.1").await, connected_pair("127.0.0.1").await);
    deaf.connect(deaf.local_addr().unwrap()).await.unwrap();
    socket.set_read_ahead(reads_ahead).unwrap();
    set_option(&socket, libc::SOL_IP, libc::IP_RECVERR, 1);
    socket.send_to(b"anyone?", deaf.local_addr().unwrap()).await.unwrap();
    assert_eq!(kind(socket.recv(&mut [0]).await), ErrorKind::ConnectionRefused);
    (Rc::new(socket), peer)
}

async fn assert_asleep() {
    let before = Handle::current().stats().turns();
    sleep(millis(30)).await;
    let turns = Handle::current().stats().turns() - before;
    assert!(turns < 20, "with nothing to do, the loop made {turns} turns");
}

async fn next_when_readable(socket: &UdpSocket) -> Vec<u8> {
    loop {
        let mut buf = [0];
        socket.readable().await.unwrap();
        if socket.try_recv_from(&mut buf).is_ok() {
            return buf.to_vec();
        }
    }
}

#[test]
fn an_unread_error_queue_spins_no_wait_and_hides_no_datagram() {
    run(async {
        for (reads_ahead, tries) in [(false, false), (false, true), (true, false), (true, true)] {
            let (socket, peer) = always_ready(reads_ahead).await;
            for number in 0..2 {
                let socket = socket.clone();
                let reader =
                    spawn(async move { if tries { next_when_readable(&socket).await } else { next(&socket).await } });
                assert_asleep().await;
                peer.send(&[number]).await.unwrap();
                assert_eq!(reader.await.unwrap(), [number]);
            }
        }
    });
}

#[test]
fn a_socket_that_was_shut_down_for_reading_spins_no_wait() {
    run(async {
        for reads_ahead in [false, true] {
            let (socket, _peer) = connected_pair("127.0.0.1").await;
            socket.set_read_ahead(reads_ahead).unwrap();
            socket2::SockRef::from(&socket).shutdown(std::net::Shutdown::Read).unwrap();
            let _reader = spawn(async move { while socket.recv(&mut [0]).await.is_ok() {} }).cancel_on_drop();
            assert_asleep().await;
        }
    });
}

#[test]
fn a_try_that_takes_a_datagram_does_not_strand_a_waiting_task() {
    run(async {
        for reads_ahead in [false, true] {
            let (socket, peer) = always_ready(reads_ahead).await;
            let shared = socket.clone();
            let reader = spawn(async move { next(&shared).await });
            assert_asleep().await;
            peer.try_send(&[1]).unwrap();
            while socket.try_recv_from(&mut [0]).is_err() {}
            peer.try_send(&[2]).unwrap();
            assert_eq!(reader.await.unwrap(), [2]);
        }
    });
}
