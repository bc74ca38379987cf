use crate::kinds::*;
use crate::support::*;
use ringloop::io::{copy, copy_bidirectional};
use ringloop::{join, spawn};
use std::os::fd::AsRawFd;
use std::task::Poll;

#[test]
fn a_copy_that_is_dropped_in_every_turn_loses_nothing_between_any_two_kinds() {
    for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
        run(async {
            let ((mut source, mut feeder), (sink, mut target)) = (connected(from).await, connected(to).await);
            let sent = pattern(6 << 20);
            feeder.queue(&sent).unwrap();
            drop(feeder);
            // The sink starts late, so that the target's socket fills up in the middle of a splice.
            let received = spawn(async {
                turns(200).await;
                read_all(sink).await
            });
            while !matches!(poll_once(copy(&mut source, &mut target)).await.map(Result::unwrap), Poll::Ready(_)) {
                turns(1).await;
            }
            drop(target);
            assert!(received.await.unwrap() == sent, "{from:?} to {to:?}");
        });
    }
}

#[test]
fn each_direction_passes_its_own_end_on() {
    run(async {
        let ((mut client, mut near), (mut far, mut server)) = (loopback_pair().await, loopback_pair().await);
        let (request, reply) = (pattern(3 << 20), pattern(5 << 20));
        let ask = async {
            client.write_all(&request).await.unwrap();
            client.shutdown().await.unwrap();
            read_all(client.into_split().0).await
        };
        let answer = async {
            let mut received = Vec::new();
            server.read_to_end(&mut received).await.unwrap();
            server.write_all(&reply).await.unwrap();
            drop(server);
            received
        };
        let (counts, answered, asked) = join!(copy_bidirectional(&mut near, &mut far), ask, answer);
        assert!(counts.unwrap() == (3 << 20, 5 << 20) && asked == request && answered == reply);
    });
}

#[test]
fn splicing_to_a_closed_peer_fails_without_sigpipe_and_spoils_no_later_copy() {
    isolated(|| {
        // SAFETY: the default action is valid, and this process runs no other test.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        run(async {
            for breaks in [true, false] {
                let ((mut source, mut feeder), (mut sink, mut target)) =
                    (connected(Kind::Tcp).await, connected(Kind::Unix).await);
                feeder.queue(&pattern(4 << 20)).unwrap();
                drop(started(feeder.shutdown()).await);
                let read = async move {
                    let mut received = vec![0; if breaks { 1 << 20 } else { 4 << 20 }];
                    sink.read_exact(&mut received).await.map(|()| received)
                };
                let (copied, received) = join!(copy(&mut source, &mut target), read);
                assert!(copied.is_err() == breaks && pattern(4 << 20).starts_with(&received.unwrap()));
                feeder.abort();
            }
        });
    });
}

#[test]
fn urgent_data_neither_ends_nor_stalls_a_splice() {
    run(async {
        let ((mut source, mut feeder), (sink, mut target)) = (connected(Kind::Tcp).await, connected(Kind::Tcp).await);
        let (half, received) = (pattern(1 << 20), spawn(read_all(sink)));
        let feed = async {
            feeder.write_all(&half).await.unwrap();
            // SAFETY: the pointer and the length describe one static byte.
            until(|| unsafe { libc::send(feeder.as_raw_fd(), b"!".as_ptr().cast(), 1, libc::MSG_OOB) } == 1).await;
            feeder.write_all(&half).await.unwrap();
            feeder.shutdown().await.unwrap();
        };
        assert_eq!(join!(copy(&mut source, &mut target), feed).0.unwrap(), 2 << 20);
        drop(target);
        assert!(received.await.unwrap() == half.repeat(2));
    });
}
