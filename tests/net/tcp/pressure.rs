//! Full queues, an empty pool, signals and floods only slow things down.

use crate::support::*;
use ringloop::net::TcpStream;
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, spawn};
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

async fn pairs(count: usize) -> Vec<(TcpStream, TcpStream)> {
    let mut pairs = Vec::new();
    for _ in 0..count {
        pairs.push(loopback_pair().await);
    }
    pairs
}

#[test]
fn far_more_operations_and_completions_than_the_queues_hold_all_finish() {
    run_with(IoLoop::builder().entries(1).recv_buffers(4, 16), async {
        let exchange = |(number, (mut ours, mut peer)): (usize, (TcpStream, TcpStream))| {
            let message = format!("{number:0>100}");
            peer.queue(message.as_bytes()).unwrap();
            spawn(async move {
                let mut bytes = [0; 100];
                ours.read_exact(&mut bytes).await.unwrap();
                assert_eq!(bytes, message.as_bytes());
                drop(peer);
            })
        };
        for task in pairs(100).await.into_iter().enumerate().map(exchange).collect::<Vec<_>>() {
            task.await.unwrap();
        }
    });
}

#[test]
fn reads_work_while_the_application_holds_every_buffer_it_was_given() {
    run_with(IoLoop::builder().recv_buffers(4, 64), async {
        let (mut ours, mut peer) = loopback_pair().await;
        let mut held = Vec::new();
        for round in 0..40u8 {
            peer.write_all(&[round; 10]).await.unwrap();
            held.push(ours.recv().await.unwrap().unwrap());
        }
        assert!(held.iter().zip(0u8..).all(|(buf, round)| *buf == [round; 10]));

        assert!(poll_once(ours.recv()).await.is_pending());
        let before = Handle::current().stats().turns();
        sleep(Duration::from_millis(20)).await;
        assert!(Handle::current().stats().turns() - before < 10, "an idle socket should not spin");
        drop(held);
        assert_eq!(Handle::current().stats().free_buffers(), 4);
    });
}

#[test]
fn an_idle_connection_holds_no_buffer() {
    run(async {
        let all = Handle::current().stats().free_buffers();
        let mut pairs = pairs(20).await;
        for (ours, peer) in &mut pairs {
            peer.write_all(b"line\n").await.unwrap();
            ours.read_line(&mut String::new()).await.unwrap();
            assert!(poll_once(ours.recv()).await.is_pending());
        }
        turns(2).await;
        assert_eq!(Handle::current().stats().free_buffers(), all);
    });
}

#[test]
fn an_unread_stream_makes_its_sender_wait_and_spares_the_pool() {
    run(async {
        let (mut ours, mut peer) = mixed_pair();
        let all = Handle::current().stats().free_buffers();
        assert!(poll_once(ours.recv()).await.is_pending());
        peer.set_nonblocking(true).unwrap();
        let (block, mut sent, mut refusals) = (pattern(64 << 10), 0, 0);
        while refusals < 50 {
            match peer.write(&block) {
                Ok(count) => (sent, refusals) = (sent + count, 0),
                Err(error) if error.kind() == ErrorKind::WouldBlock => refusals += 1,
                Err(error) => panic!("{error}"),
            }
            assert!(sent < 64 << 20, "the stream goes on taking bytes that nobody reads");
            turns(1).await;
        }
        assert!(all - Handle::current().stats().free_buffers() <= 1);
        drop(peer);
        assert_eq!(ours.read_to_end(&mut Vec::new()).await.unwrap(), sent);
    });
}

#[test]
fn a_stalled_send_gives_its_pool_buffer_back() {
    run(async {
        let ((mut source, mut feeder), (mut stalled, _never_reads)) = (loopback_pair().await, mixed_pair());
        let all = Handle::current().stats().free_buffers();
        stalled.set_send_buffer_size(4096).unwrap();
        while stalled.queued() == 0 {
            feeder.write_all(&[1; 4000]).await.unwrap();
            _ = poll_once(stalled.send(source.recv().await.unwrap().unwrap())).await;
            turns(3).await;
        }
        assert_eq!(Handle::current().stats().free_buffers(), all);
        stalled.set_zero_linger().unwrap();
        collect_reports(&Handle::current());
    });
}

#[test]
fn all_that_a_turn_queues_leaves_in_one_system_call() {
    if skipped_without_io_uring("only a real ring sends to many sockets in one call") {
        return;
    }
    run(async {
        let mut pairs = pairs(10).await;
        let before = Handle::current().stats();
        for (ours, _) in &mut pairs {
            (0..100).for_each(|_| ours.queue(b"0123456789").unwrap());
        }
        turns(1).await;
        assert_eq!(Handle::current().stats().system_calls() - before.system_calls(), 1);
        assert!(pairs.iter().all(|(ours, _)| ours.queued() == 0));
    });
}

#[test]
fn a_storm_of_signals_fails_no_call_and_ends_no_sleep_early() {
    extern "C" fn ignore(_: libc::c_int) {}
    isolated(|| {
        // SAFETY: the handler does nothing, and the thread outlives every signal sent to it.
        let target = unsafe {
            libc::signal(libc::SIGPROF, ignore as extern "C" fn(libc::c_int) as usize);
            libc::pthread_self()
        };
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    // SAFETY: as above.
                    unsafe { libc::pthread_kill(target, libc::SIGPROF) };
                    thread::sleep(Duration::from_micros(100));
                }
            });
            let _stop = OnDrop(|| done.store(true, Ordering::Relaxed));
            run(async {
                let (mut ours, mut peer) = loopback_pair().await;
                let start = std::time::Instant::now();
                let sender = spawn(async move {
                    sleep(Duration::from_millis(20)).await;
                    peer.send(pattern(4 << 20)).await
                });
                let mut all = Vec::new();
                ours.read_to_end(&mut all).await.unwrap();
                assert!(all == pattern(4 << 20) && start.elapsed() >= Duration::from_millis(20));
                sender.await.unwrap().unwrap();
            });
        });
    });
}
