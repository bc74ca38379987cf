//! A connection that broke never reads as one that ended, whichever call met the error first.

use crate::support::*;
use ringloop::net::{TcpStream, UnixStream};
use ringloop::{Handle, spawn};
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};

/// Blocks until the kernel has marked the connection as over.
fn wait_for_hangup(stream: &impl AsRawFd) {
    let mut poll = libc::pollfd { fd: stream.as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: the pointer is to the one entry.
    while unsafe { libc::poll(&mut poll, 1, -1) } != 1 {}
}

fn reset(peer: std::net::TcpStream, ours: &TcpStream) {
    socket2::SockRef::from(&peer).set_linger(Some(millis(0))).unwrap();
    drop(peer);
    wait_for_hangup(ours);
}

async fn assert_cut_off_after(stream: &mut TcpStream, expected: &[u8]) {
    let mut bytes = Vec::new();
    assert_eq!((kind(stream.read_to_end(&mut bytes).await), &bytes[..]), (ConnectionReset, expected));
    assert_eq!(kind(stream.recv().await), ConnectionReset, "a second read must not find a clean end");
}

#[test]
fn a_reset_that_a_send_takes_reaches_the_reader_after_the_bytes_before_it() {
    for (len, is_queued, is_receiving) in [(7, true, false), (7, true, true), (7, false, false), (100_000, false, true)]
    {
        run(async {
            let (mut ours, mut peer) = mixed_pair();
            if is_receiving {
                assert!(poll_once(ours.recv()).await.is_pending());
            }
            peer.write_all(b"half").unwrap();
            reset(peer, &ours);
            if is_queued {
                ours.queue(&pattern(len)).unwrap();
                turns(2).await;
            } else {
                ours.write_all(&pattern(len)).await.unwrap_err();
            }
            assert_cut_off_after(&mut ours, b"half").await;
            ours.flush().await.unwrap_err();
        });
    }
}

#[test]
fn a_reset_that_comes_with_the_last_bytes_reaches_a_parked_reader() {
    run(async {
        let (mut ours, mut peer) = mixed_pair();
        assert!(poll_once(ours.recv()).await.is_pending());
        turns(2).await;
        peer.write_all(b"half").unwrap();
        reset(peer, &ours);
        assert_cut_off_after(&mut ours, b"half").await;
    });
}

/// The kernel fills 33 buffers before it begins to listen for news, and the rest afterwards. With fewer bytes, a reset
/// has to come in the moment between those two.
#[test]
fn a_reset_that_came_before_the_receive_began_to_wait_is_seen() {
    run_with(ringloop::IoLoop::builder().recv_buffers(256, 256), async {
        // Each shortage raises how many buffers the kernel is offered.
        for count in [40, 80, 40, 40] {
            let ((mut ours, mut peer), bytes) = (mixed_pair(), pattern(count * 256));
            peer.write_all(&bytes).unwrap();
            reset(peer, &ours);
            assert_cut_off_after(&mut ours, &bytes).await;
        }
    });
}

#[cfg(feature = "testing")]
#[test]
fn an_end_that_overtakes_the_failed_send_waits_for_it() {
    use ringloop::testing::{Faults, Simulation};
    Simulation::new().faults(Faults::new().delay(0.5)).seeds(0..50).run(async || {
        let (mut ours, peer) = mixed_pair();
        reset(peer, &ours);
        ours.queue(b"request").unwrap();
        turns(1).await;
        assert_cut_off_after(&mut ours, b"").await;
        ours.flush().await.unwrap_err();
    });
}

#[test]
fn a_failed_send_after_the_peers_clean_end_leaves_that_end_clean() {
    run(async {
        let (mut ours, mut peer) = mixed_pair();
        peer.write_all(b"whole").unwrap();
        drop(peer);
        ours.write_all(b"unwanted").await.unwrap();
        wait_for_hangup(&ours);
        assert_eq!(kind(ours.write_all(b"more").await), BrokenPipe);
        assert_eq!(ours.read_to_end(&mut Vec::new()).await.unwrap(), 5);
    });
}

/// A stream whose receive has taken a reset from the socket, behind the unread bytes "half".
async fn reset_while_unread() -> TcpStream {
    let (mut ours, mut peer) = mixed_pair();
    peer.write_all(b"half").unwrap();
    ours.peek(&mut [0; 4]).await.unwrap();
    assert!(poll_once(ours.read_exact(&mut [0; 5])).await.is_pending());
    reset(peer, &ours);
    until(|| Handle::current().stats().operations_in_flight() == 0).await;
    ours
}

#[test]
fn a_reset_goes_along_with_hand_over_and_fails_into_std() {
    run(async {
        let rest = async |mut stream: TcpStream| assert_cut_off_after(&mut stream, b"half").await;
        reset_while_unread().await.hand_over(&Handle::current().remote(), rest).await.unwrap().await.unwrap();
        assert_eq!(kind(reset_while_unread().await.into_std().await), ConnectionReset);
    });
}

#[test]
fn a_reset_that_a_copy_meets_reaches_the_reader_of_that_stream() {
    run(async {
        let ((mut from, mut feeder), (mut to, mut peer)) = (loopback_pair().await, loopback_pair().await);
        spawn(async move { while feeder.send(pattern(1 << 20)).await.is_ok() {} });
        spawn(async move {
            peer.read_exact(&mut vec![0; 2 << 20]).await.unwrap();
            peer.abort();
        });
        assert_eq!(kind(ringloop::io::copy(&mut from, &mut to).await), ConnectionReset);
        assert_cut_off_after(&mut to, b"").await;
        collect_reports(&Handle::current());
    });
}

#[test]
fn descriptors_that_into_std_has_to_close_are_reported() {
    run(async {
        let reports = collect_reports(&Handle::current());
        let ((mut ours, mut peer), (mut outlet, inlet)) = (UnixStream::pair().unwrap(), std::io::pipe().unwrap());
        peer.send_with_fds(b"ab", &[inlet.as_fd()]).await.unwrap();
        drop(inlet);
        ours.read_exact(&mut [0]).await.unwrap();
        assert_eq!(ours.into_std().await.unwrap().1, b"b");
        assert!(matches!(&reports.take()[..], [only] if only.contains("descriptors that the peer sent were closed")));
        assert_eq!(outlet.read(&mut [0]).unwrap(), 0);
    });
}
