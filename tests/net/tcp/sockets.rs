//! Addresses, options, halves and conversions.

use crate::support::*;
use ringloop::net::{TcpListener, TcpStream};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

#[test]
fn both_families_connect_and_know_their_addresses() {
    run(async {
        for local in ["127.0.0.1:0", "[::1]:0", "localhost:0"] {
            let listener = TcpListener::bind(local).await.unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (mut server, from) = listener.accept().await.unwrap();
            assert_eq!([from; 2], [client.local_addr().unwrap(), server.peer_addr().unwrap()]);
            assert_eq!(client.peer_addr().unwrap(), listener.local_addr().unwrap());
            client.write_all(b"hello").await.unwrap();
            assert_eq!(server.recv().await.unwrap().unwrap(), b"hello");
        }
    });
}

#[test]
fn failures_keep_their_kinds() {
    run(async {
        let (stream, _peer) = loopback_pair().await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert_eq!(TcpListener::bind(listener.local_addr().unwrap()).await.unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_eq!(TcpListener::bind("no port").await.unwrap_err().kind(), ErrorKind::InvalidInput);
        // A connected socket's port is taken, and nobody listens on it.
        let refused = TcpStream::connect(stream.peer_addr().unwrap()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn options_read_back() {
    run(async {
        let (stream, _peer) = loopback_pair().await;
        for enabled in [false, true] {
            let idle = enabled.then_some(std::time::Duration::from_secs(30));
            stream.set_nodelay(enabled).and_then(|()| stream.set_keepalive(idle)).unwrap();
            assert_eq!((stream.nodelay().unwrap(), stream.keepalive().unwrap()), (enabled, idle));
        }
        stream.set_ttl(42).unwrap();
        assert_eq!(stream.ttl().unwrap(), 42);
    });
}

#[test]
fn every_descriptor_is_close_on_exec() {
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (accepted, connected) = loopback_pair().await;
        for fd in [listener.as_raw_fd(), accepted.as_raw_fd(), connected.as_raw_fd()] {
            // SAFETY: the call takes no pointers.
            assert_eq!(unsafe { libc::fcntl(fd, libc::F_GETFD) }, libc::FD_CLOEXEC);
        }
    });
}

#[test]
fn halves_reunite_only_with_each_other() {
    run(async {
        let (ours, peer) = loopback_pair().await;
        let ((our_reader, our_writer), (peer_reader, peer_writer)) = (ours.into_split(), peer.into_split());
        let (our_reader, peer_writer) = TcpStream::reunite(our_reader, peer_writer).unwrap_err();
        let mut ours = TcpStream::reunite(our_reader, our_writer).unwrap();
        let mut peer = TcpStream::reunite(peer_reader, peer_writer).unwrap();
        ours.write_all(b"whole").await.unwrap();
        assert_eq!(peer.recv().await.unwrap().unwrap(), b"whole");
    });
}

#[test]
fn into_std_flushes_and_hands_back_the_unread_bytes() {
    run(async {
        for turns_before in 0..3 {
            let (mut ours, mut peer) = mixed_pair();
            peer.write_all(b"one\ntwo\n").unwrap();
            ours.read_line(&mut String::new()).await.unwrap();
            peer.write_all(b"three\n").unwrap();
            turns(turns_before).await;
            ours.queue(b"queued").unwrap();

            let (mut ours, mut unread) = ours.into_std().await.unwrap();
            peer.write_all(b"four\n").and_then(|()| peer.shutdown(std::net::Shutdown::Write)).unwrap();
            ours.read_to_end(&mut unread).unwrap();
            assert_eq!(unread, b"two\nthree\nfour\n");
            drop(ours);
            assert_eq!(std::io::read_to_string(peer).unwrap(), "queued");
        }
    });
}

#[test]
fn urgent_data_ends_no_stream_and_holds_up_no_byte() {
    run(async {
        for len in [10, 100_000] {
            let (mut ours, mut peer) = mixed_pair();
            let sender = std::thread::spawn(move || {
                peer.write_all(&pattern(len)).unwrap();
                // SAFETY: the pointer and the length describe the string.
                assert_eq!(unsafe { libc::send(peer.as_raw_fd(), b"!".as_ptr().cast(), 1, libc::MSG_OOB) }, 1);
                peer.write_all(b"after").map(|()| peer)
            });
            let mut bytes = vec![0; len + 5];
            ours.read_exact(&mut bytes).await.unwrap();
            assert!(bytes == [&pattern(len)[..], b"after"].concat());
            sender.join().unwrap().unwrap();
        }
    });
}

#[test]
fn writing_to_a_closed_peer_raises_no_sigpipe() {
    isolated(|| {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        run(async {
            for len in [1, 100_000] {
                let (mut ours, peer) = mixed_pair();
                drop(peer);
                while ours.write_all(&pattern(len)).await.is_ok() {}
            }
        });
    });
}
