use crate::files::cold_file;
use crate::support::*;
use ringloop::fs::File;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::rc::Rc;

#[test]
fn a_range_follows_what_was_queued_cached_or_not() {
    run(async {
        let bytes = pattern(9 << 20);
        let file = File::from_std(cold_file(&bytes));
        let ranges = [
            ((Unbounded, Unbounded), &bytes[..]),
            ((Included(3), Included(5_000_000)), &bytes[3..=5_000_000]),
            ((Included(9_000_000), Excluded(u64::MAX)), &bytes[9_000_000..]),
            ((Included(1 << 40), Unbounded), &[]),
            ((Included(7), Excluded(7)), &[]),
        ];
        for (range, expected) in ranges {
            let ((mut ours, mut peer), mut received) = (loopback_pair().await, Vec::new());
            ours.queue(b"head").unwrap();
            let send = async { Ok((file.send_to(&mut ours, range).await?, ours.shutdown().await?)) };
            let ((count, ()), _) = ringloop::try_join!(send, peer.read_to_end(&mut received)).unwrap();
            assert!(count == expected.len() as u64 && received == [b"head", expected].concat());
        }
    });
}

#[test]
fn slow_downloads_take_no_thread_each_and_a_closed_peer_raises_no_sigpipe() {
    isolated(|| {
        // SAFETY: the default action is valid, and this process runs no other test.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let count = (set_limit(libc::RLIMIT_NOFILE, 2100) as usize - 100) / 2;
        run(async {
            let (file, mut clients, mut downloads) =
                (Rc::new(File::from_std(cold_file(&pattern(4 << 20)))), Vec::new(), Vec::new());
            for _ in 0..count {
                let ((mut ours, peer), file) = (ringloop::net::UnixStream::pair().unwrap(), file.clone());
                ours.set_send_buffer_size(4096).unwrap();
                downloads.push(ringloop::spawn(async move { file.send_to(&mut ours, ..).await }));
                clients.push(peer);
            }
            for client in &mut clients {
                client.read_exact(&mut [0; 10]).await.unwrap();
            }
            assert!(std::fs::read_dir("/proc/self/task").unwrap().count() <= 3 + 32);
            drop(clients);
            assert!(ringloop::future::try_gather(downloads).await.unwrap().iter().all(Result::is_err));
        });
    });
}

#[test]
fn a_blocking_socket_never_blocks_the_loop_and_a_pipe_works_too() {
    run(async {
        let (bytes, mut warm) = (pattern(2 << 20), vec![0; 2 << 20]);
        let file = File::from_std(cold_file(&bytes));
        file.read_exact_at(&mut warm, 0).await.unwrap();
        let adopt = |socket| ringloop::net::UnixStream::from_std(socket).unwrap().into_split();
        let (left, right) = std::os::unix::net::UnixStream::pair().unwrap();
        for (mut reader, mut writer) in [(adopt(left).0, adopt(right).1), ringloop::io::pipe().unwrap()] {
            let mut received = vec![0; bytes.len()];
            ringloop::try_join!(file.send_to(&mut writer, ..), reader.read_exact(&mut received)).unwrap();
            writer.shutdown().await.unwrap();
            assert!(received == bytes && file.send_to(&mut writer, ..).await.is_err());
        }
    });
}

#[test]
fn a_file_that_is_being_written_can_be_overwritten_once_it_is_sent() {
    run(async {
        let (spool, (mut ours, mut peer)) = (File::from_std(tempfile::tempfile().unwrap()), loopback_pair().await);
        for message in [b"one", b"two"] {
            spool.write_all_at(message, 0).await.and(spool.send_to(&mut ours, 0..3).await).unwrap();
        }
        let mut received = [0; 6];
        peer.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"onetwo");
    });
}
