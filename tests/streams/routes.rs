//! Each route of a stream is taken, as the loop's counters show.

use crate::kinds::*;
use crate::support::*;
use ringloop::net::{TcpListener, TcpStream, UnixStream};
use ringloop::{Handle, Stats, spawn};
use std::io::{Read, Write};

const LARGE: usize = 64 * 1024;

fn stats() -> Stats {
    Handle::current().stats()
}

/// How many ring operations and direct calls `work` takes.
async fn routes_of(work: impl Future) -> (u64, u64) {
    let before = stats();
    work.await;
    (stats().ring_operations() - before.ring_operations(), stats().direct_calls() - before.direct_calls())
}

/// Makes the rest of this turn one of several jobs.
async fn in_company() {
    spawn(async {});
    turns(1).await;
}

#[test]
fn small_messages_on_sockets_go_through_the_ring_both_ways() {
    for kind in [Kind::Tcp, Kind::Unix] {
        run(async {
            let (mut reader, mut writer) = connected(kind).await;
            let before = stats();
            for _ in 0..10 {
                in_company().await;
                assert_eq!(routes_of(writer.write_all(b"ping")).await, (1, 0), "{kind:?}");
                assert_eq!(routes_of(reader.recv()).await.1, 0, "{kind:?}");
            }
            assert_eq!((stats().bytes_in() - before.bytes_in(), stats().bytes_out() - before.bytes_out()), (40, 40));
        });
    }
}

#[test]
fn a_lone_send_and_a_large_slice_are_direct() {
    run(async {
        let (mut ours, _peer) = UnixStream::pair().unwrap();
        turns(1).await;
        assert_eq!(routes_of(ours.send("alone in its turn")).await, (0, 1));
        in_company().await;
        assert_eq!(routes_of(ours.write_all(&[0; LARGE])).await, (0, 1));
    });
}

#[test]
fn a_task_that_writes_again_and_again_sends_directly_until_it_reads() {
    run(async {
        let (mut ours, mut peer) = UnixStream::pair().unwrap();
        in_company().await;
        assert_eq!(routes_of(ours.write_all(b"one")).await, (1, 0));
        in_company().await;
        assert_eq!(routes_of(ours.write_all(b"two")).await, (0, 1));
        assert_eq!(routes_of(ours.send("three")).await, (0, 1));
        peer.recv().await.unwrap();
        in_company().await;
        assert_eq!(routes_of(ours.write_all(b"four")).await, (1, 0));
    });
}

#[test]
fn a_medium_message_goes_straight_to_a_slice_and_through_the_ring_to_a_buffer() {
    for by_slice in [true, false] {
        run(async {
            let ((mut ours, mut peer), mut place, mut direct_reads) = (mixed_pair(), vec![0; LARGE], 0);
            // A multishot receive first runs to its cap.
            for _ in 0..20 {
                let mut read = Box::pin(async {
                    if by_slice {
                        ours.read(&mut place).await.unwrap()
                    } else {
                        ours.recv().await.unwrap().unwrap().len()
                    }
                });
                assert!(poll_once(&mut read).await.is_pending());
                peer.write_all(&[0; 16_000]).unwrap();
                direct_reads = routes_of(async { assert_eq!(read.await, 16_000) }).await.1;
            }
            assert_eq!(direct_reads, u64::from(by_slice));
        });
    }
}

#[test]
fn a_unix_stream_of_plain_bytes_has_one_receive_for_many_messages() {
    if ((6, 17)..(7, 0)).contains(&linux_version()) {
        return say_skipped("this kernel's multishot receive can miss the end of a Unix stream");
    }
    if skipped_without_io_uring("the fallback gains nothing by it") {
        return;
    }
    run(async {
        let (ours, mut peer) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut ours = UnixStream::from_std(ours).unwrap();
        let mut exchange = async |ours: &mut UnixStream| {
            for _ in 0..20 {
                peer.write_all(b"ping").unwrap();
                assert_eq!(&*ours.recv().await.unwrap().unwrap(), b"ping");
            }
        };
        exchange(&mut ours).await;
        assert_eq!(routes_of(exchange(&mut ours)).await, (0, 0));
        assert_eq!(stats().bytes_in(), 160);
        assert!(poll_once(ours.recv_with_fds(&mut [0])).await.is_pending());
        assert!(routes_of(exchange(&mut ours)).await.0 >= 19, "one that expects descriptors has one for each");
    });
}

#[test]
fn a_large_message_takes_one_direct_read_and_no_empty_one() {
    run(async {
        let (mut ours, mut peer) = mixed_pair();
        let (message, mut place) = (pattern(40_000), vec![0; LARGE]);
        let mut exchange = async |ours: &mut TcpStream| {
            assert!(poll_once(ours.read(&mut place)).await.is_pending());
            peer.write_all(&message).unwrap();
            let mut len = 0;
            while len < message.len() {
                len += ours.read(&mut place[len..]).await.unwrap();
            }
            assert_eq!(place[..len], message);
        };
        // A multishot receive first runs to its cap.
        for _ in 0..8 {
            exchange(&mut ours).await;
        }
        for _ in 0..10 {
            assert_eq!(routes_of(exchange(&mut ours)).await.1, 1);
        }
    });
}

#[cfg(feature = "tokio")]
#[test]
fn a_large_read_through_a_trait_fills_the_callers_buffer() {
    use tokio::io::AsyncReadExt;
    run(async {
        let (mut reader, mut writer) = connected(Kind::Pipe).await;
        writer.write_all(&pattern(LARGE)).await.unwrap();
        let mut place = Vec::with_capacity(LARGE / 4);
        assert_eq!(reader.read_buf(&mut place).await.unwrap(), LARGE / 4);
        assert_eq!(place, pattern(LARGE)[..LARGE / 4]);
        assert_eq!(stats().bytes_in(), LARGE as u64 / 4, "the rest should still be in the kernel");
    });
}

#[test]
fn a_message_through_a_pipe_takes_one_write_and_one_read() {
    run(async {
        let (mut reader, mut writer) = connected(Kind::Pipe).await;
        for _ in 0..10 {
            let exchange = async { writer.write_all(b"ping").await.and(reader.recv().await).unwrap() };
            assert_eq!(routes_of(exchange).await, (1, 2));
        }
    });
}

#[test]
fn a_copy_between_sockets_is_spliced_through_one_pipe() {
    let pipes = || {
        let targets = std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry.unwrap().path().read_link());
        targets.filter(|target| target.to_string_lossy().starts_with("pipe:")).count()
    };
    isolated(|| {
        run(async {
            let ((mut from, mut feeder), (mut to, mut drain)) = (loopback_pair().await, loopback_pair().await);
            spawn(async move { feeder.send(pattern(4 << 20)).await });
            let drained = spawn(async move { drain.read_exact(&mut vec![0; 4 << 20]).await });
            let before = pipes();
            assert_eq!(ringloop::io::copy(&mut from, &mut to).await.unwrap(), 4 << 20);
            drained.await.unwrap().unwrap();
            assert_eq!(pipes() - before, 2);
        });
    });
}

#[test]
fn a_burst_of_connections_is_accepted_directly() {
    if linux_version() < (6, 10) {
        return say_skipped("before Linux 6.10, an accept does not tell that more are waiting");
    }
    if skipped_without_io_uring("only the kernel's ring tells that more connections are waiting") {
        return;
    }
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _clients = [(); 10].map(|()| std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let accept_all = async {
            for _ in 0..10 {
                listener.accept().await.unwrap();
            }
        };
        assert_eq!(routes_of(accept_all).await, (1, 9));
    });
}

#[test]
fn buffers_that_wait_for_room_leave_together() {
    run(async {
        let (ours, mut peer) = std::os::unix::net::UnixStream::pair().unwrap();
        let (mut ours, mut sent) = (UnixStream::from_std(ours).unwrap(), 0);
        while ours.queued() == 0 {
            _ = poll_once(ours.write_all(&[0; 16_384])).await;
            sent += 16_384;
        }
        peer.read_exact(&mut vec![0; sent - ours.queued()]).unwrap();
        for _ in 0..5 {
            assert!(poll_once(ours.send(vec![1; 16_384])).await.is_pending());
        }
        assert_eq!(routes_of(ours.flush()).await, (0, 1));
    });
}
