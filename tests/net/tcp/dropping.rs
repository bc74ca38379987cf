//! Dropping closes: promptly, and never the wrong socket.

use crate::support::*;
use ringloop::net::{TcpListener, TcpStream};
use ringloop::{Handle, IoLoop};
use std::io::{Read, Write};
use std::os::fd::AsFd;

#[test]
fn dropping_a_stream_with_a_parked_read_closes_it() {
    run(async {
        for turns_while_parked in 0..3 {
            let (mut ours, mut peer) = loopback_pair().await;
            assert!(poll_once(ours.recv()).await.is_pending());
            turns(turns_while_parked).await;
            drop(ours);
            assert!(peer.recv().await.unwrap().is_none());
        }
    });
}

#[test]
fn a_stream_dropped_while_the_loop_is_not_running_closes_at_once() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        // A large message makes the stream wait with a poll, and a small one with a receive.
        for len in [1, 100_000] {
            let (mut ours, mut peer) = mixed_pair();
            let sender = std::thread::spawn(move || peer.write_all(&pattern(len)).map(|()| peer));
            io_loop.run_until_complete(async {
                ours.read_exact(&mut vec![0; len]).await.unwrap();
                assert!(poll_once(ours.recv()).await.is_pending());
                ours.queue(b"last words").unwrap();
            });
            drop(ours);
            let mut rest = Vec::new();
            sender.join().unwrap().unwrap().read_to_end(&mut rest).unwrap();
            assert_eq!(rest, b"last words");
        }
    });
}

#[test]
fn a_dropped_listeners_port_can_be_bound_again_at_once() {
    // Another test's child would hold a copy of the listener between its fork and its exec.
    isolated(|| {
        run(async {
            let mut listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let addr = listener.local_addr().unwrap();
            for turns_while_parked in [0, 1, 2, 0] {
                assert!(poll_once(listener.accept()).await.is_pending());
                turns(turns_while_parked).await;
                drop(listener);
                listener = TcpListener::bind(addr).await.unwrap();
            }
        })
    });
}

#[test]
fn a_queued_send_never_lands_on_a_reused_descriptor() {
    run(async {
        let (mut first, mut first_peer) = mixed_pair();
        first.queue(b"for the ").unwrap();
        assert!(poll_once(first.write_all(b"first")).await.is_pending());
        drop(first);
        let (second, mut second_peer) = mixed_pair();
        turns(5).await;
        drop(second);
        assert_eq!(std::io::read_to_string(&mut first_peer).unwrap(), "for the first");
        assert_eq!(std::io::read_to_string(&mut second_peer).unwrap(), "");
    });
}

#[test]
fn dropping_leaves_a_shared_descriptor_working() {
    run(async {
        let (mut ours, mut peer) = mixed_pair();
        let mut twin = std::net::TcpStream::from(ours.as_fd().try_clone_to_owned().unwrap());
        let idle = Handle::current().stats().operations_in_flight();
        assert!(poll_once(ours.recv()).await.is_pending());
        turns(1).await;
        drop(ours);
        until(|| Handle::current().stats().operations_in_flight() == idle).await;

        let mut byte = [0];
        peer.write_all(b"a").and_then(|()| twin.read_exact(&mut byte)).unwrap();
        twin.write_all(&byte).and_then(|()| peer.read_exact(&mut byte)).unwrap();
        assert_eq!(&byte, b"a");
    });
}

#[test]
fn dropped_connects_and_accepts_leak_no_descriptor() {
    isolated(|| {
        run(async {
            let (descriptors, idle) = (open_descriptors(), Handle::current().stats().operations_in_flight());
            for turns_before_the_drop in 0..4 {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let mut connect = Box::pin(TcpStream::connect(listener.local_addr().unwrap()));
                let mut accept = Box::pin(listener.accept());
                _ = (poll_once(&mut connect).await, poll_once(&mut accept).await);
                turns(turns_before_the_drop).await;
            }
            until(|| Handle::current().stats().operations_in_flight() == idle).await;
            assert_eq!(open_descriptors(), descriptors);
        })
    });
}
