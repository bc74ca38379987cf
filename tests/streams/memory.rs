//! What streams and the pool keep after traffic. Each test has a process of its own, whose size it measures.

use crate::support::*;
use ringloop::Handle;
use std::io::Write;

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn a_few_unread_bytes_hold_neither_a_large_block_nor_a_pool_buffer() {
    run(async {
        for len in [2_000, 100_000] {
            let (mut ours, mut peer) = mixed_pair();
            ours.set_recv_buffer_size(1 << 20).unwrap();
            let writing = std::thread::spawn(move || peer.write_all(&pattern(len + 1)));
            let mut all = vec![0; len + 1];
            while ours.peek(&mut all).await.unwrap() <= len {}
            let last = &raw const ours.fill_buf().await.unwrap()[len];
            ours.read_exact(&mut all[..len]).await.unwrap();
            assert_ne!(ours.fill_buf().await.unwrap().as_ptr(), last, "the byte should have moved out");
            assert_eq!(Handle::current().stats().free_buffers(), 512);
            writing.join().unwrap().unwrap();
        }
    });
}

#[test]
fn the_pool_gives_its_memory_back_after_a_burst() {
    isolated(|| {
        run(async {
            let ((mut ours, mut peer), message) = (mixed_pair(), pattern(11_000));
            let mut held = Vec::with_capacity(1000);
            while Handle::current().stats().free_buffers() > 130 {
                peer.write_all(&message).unwrap();
                held.push(ours.recv().await.unwrap());
            }
            let peak = resident_kib();
            drop(held);
            while resident_kib() > peak - 2000 {
                ringloop::time::sleep(millis(20)).await;
            }
            peer.write_all(&message).unwrap();
            let mut again = vec![0; message.len()];
            ours.read_exact(&mut again).await.unwrap();
            assert_eq!(again, message);
        });
    });
}
