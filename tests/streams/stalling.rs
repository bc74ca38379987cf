//! Whatever a peer does, it costs no kernel worker and no spin, and holds up no close.

use crate::support::*;
use ringloop::io::AsyncFd;
use ringloop::net::{TcpStream, UnixListener, UnixStream};
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, spawn};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net as unix;

async fn assert_loop_sleeps() {
    turns(5).await;
    let before = Handle::current().stats().turns();
    sleep(millis(50)).await;
    let turns = Handle::current().stats().turns() - before;
    assert!(turns < 100, "with nothing to do, the loop made {turns} turns");
}

/// The kernel's worker threads that serve the calling thread.
fn kernel_workers() -> usize {
    let name = format!("iou-wrk-{}", rustix::thread::gettid().as_raw_nonzero());
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    tasks.flat_map(|task| std::fs::read_to_string(task.path().join("comm"))).filter(|comm| comm.trim() == name).count()
}

/// A stream with 2 MiB queued for a peer that has done `act` and does not read.
async fn stalled_by(act: fn(&std::net::TcpStream)) -> (TcpStream, std::net::TcpStream) {
    let (mut ours, peer) = mixed_pair();
    ours.set_send_buffer_size(16 << 10).unwrap();
    act(&peer);
    ours.queue(&pattern(2 << 20)).unwrap();
    (ours, peer)
}

#[test]
fn peers_that_half_close_or_send_urgent_data_and_do_not_read_cost_nothing() {
    let acts: [fn(&std::net::TcpStream); 2] = [
        |peer| peer.shutdown(Shutdown::Write).unwrap(),
        |peer| _ = socket2::SockRef::from(peer).send_out_of_band(b"!").unwrap(),
    ];
    for act in acts {
        run(async {
            let mut stalled = ringloop::future::gather((0..4).map(|_| stalled_by(act))).await;
            assert_loop_sleeps().await;
            assert_eq!(kernel_workers(), 0);

            let (mut ours, mut peer) = stalled.pop().unwrap();
            let reading = std::thread::spawn(move || {
                let mut bytes = vec![0; 2 << 20];
                peer.read_exact(&mut bytes).map(|()| bytes)
            });
            ours.flush().await.unwrap();
            assert!(reading.join().unwrap().unwrap() == pattern(2 << 20));

            let peers: Vec<_> = stalled.into_iter().map(|(ours, peer)| (ours.abort(), peer).1).collect();
            assert_all_returned(512).await;
            for mut peer in peers {
                assert_eq!(kind(peer.read_to_end(&mut Vec::new())), std::io::ErrorKind::ConnectionReset);
            }
        });
    }
}

#[test]
fn waits_for_room_sleep_although_the_peer_has_half_closed() {
    run(async {
        let (ours, mut peer) = unix::UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let filled: usize = std::iter::from_fn(|| (&ours).write(&[0; 4096]).ok()).sum();
        peer.shutdown(Shutdown::Write).unwrap();
        let (foreign, mut ours) = (AsyncFd::new(ours.try_clone().unwrap()), UnixStream::from_std(ours).unwrap());
        let writable = spawn(async move { foreign.writable().await });
        let sent = spawn(async move { ours.send_with_fds(b"x", &[std::io::stdin().as_fd()]).await });
        assert_loop_sleeps().await;
        assert!(!writable.done() && !sent.done());
        peer.read_exact(&mut vec![0; filled]).unwrap();
        writable.await.unwrap().and(sent.await.unwrap()).unwrap();
    });
}

#[test]
fn an_unread_error_queue_spins_neither_a_direct_read_nor_a_wait_for_room() {
    run_with(IoLoop::builder().recv_buffers(1, 16), async {
        let (mut ours, mut peer) = mixed_pair();
        let stamps = libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
        // SAFETY: the pointer and the length describe `stamps`.
        let status = unsafe {
            libc::setsockopt(ours.as_raw_fd(), libc::SOL_SOCKET, libc::SO_TIMESTAMPING, (&raw const stamps).cast(), 4)
        };
        assert_eq!(status, 0);
        // More than the pool holds, so that the stream reads directly from here on.
        peer.write_all(&[0; 1000]).unwrap();
        ours.read_exact(&mut [0; 1000]).await.unwrap();
        ours.write_all(b"stamped").await.unwrap();
        ours.set_send_buffer_size(4096).unwrap();
        ours.queue(&pattern(2 << 20)).unwrap();
        let reading = spawn(async move { (ours.recv().await, ours.abort()).0 });
        assert_loop_sleeps().await;
        peer.write_all(b"more").unwrap();
        assert_eq!(reading.await.unwrap().unwrap().unwrap(), b"more");
    });
}

/// A cancel misses an accept that is between two tries, as when another acceptor has just taken its connection.
#[test]
fn dropping_a_shared_listener_never_waits_for_a_connection() {
    use std::os::linux::net::SocketAddrExt;
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
    let addr = unix::SocketAddr::from_abstract_name(format!("ringloop-shared-{}", std::process::id())).unwrap();
    let shared = unix::UnixListener::bind_addr(&addr).unwrap();
    shared.set_nonblocking(true).unwrap();
    let (drops, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            run(async {
                while !is_over.load(SeqCst) {
                    let listener = UnixListener::from_std(shared.try_clone().unwrap()).unwrap();
                    _ = poll_once(listener.accept()).await;
                    drop(listener);
                    drops.fetch_add(1, SeqCst);
                    turns(1).await;
                }
            });
        });
        let began = std::time::Instant::now();
        with_deadline(|| {
            while began.elapsed() < millis(1000) {
                drop((unix::UnixStream::connect_addr(&addr), shared.accept()));
                let seen = drops.load(SeqCst);
                while drops.load(SeqCst) < seen + 2 {
                    std::thread::yield_now();
                }
            }
        });
        is_over.store(true, SeqCst);
    });
}

#[test]
fn lingering_streams_share_one_timer_and_each_gets_its_time() {
    run_with(IoLoop::builder().linger_timeout(millis(30)), async {
        let (reports, mut peers) = (collect_reports(&Handle::current()), Vec::new());
        for _ in 0..3 {
            peers.push(stalled_by(|_| {}).await.1);
            turns(5).await;
        }
        // A wait for room each, and the timer.
        assert!(Handle::current().stats().operations_in_flight() <= 4);
        until(|| reports.borrow().len() == 3).await;
        assert!(reports.take().iter().all(|report| report.contains("in the time allowed")));
        assert_all_returned(512).await;
    });
}

#[test]
fn many_parked_reads_end_with_their_loop_and_close_their_sockets() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        let peers = io_loop.run_until_complete(async {
            let pairs = (0..200).map(|_| unix::UnixStream::pair().unwrap());
            let park = |(ours, peer)| (spawn(async { UnixStream::from_std(ours)?.recv().await }), peer).1;
            let peers: Vec<unix::UnixStream> = pairs.map(park).collect();
            until(|| Handle::current().stats().operations_in_flight() == 200).await;
            peers
        });
        io_loop.close().unwrap();
        peers.into_iter().for_each(|mut peer| assert_eq!(peer.read(&mut [0]).unwrap(), 0));
    });
}
