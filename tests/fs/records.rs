//! Small records, written through a `BufWriter` and read through the file's buffer, with and without `O_DIRECT`.

use crate::support::*;
use ringloop::Handle;
use ringloop::fs::{BufWriter, File};
use std::io::SeekFrom;
use std::path::Path;

/// `None` where the file system has no `O_DIRECT`, as tmpfs has not before Linux 6.6.
pub async fn open(path: impl AsRef<Path>, direct: bool, append: bool) -> Option<File> {
    match File::options().read(true).write(true).append(append).direct(direct).open(path).await {
        Err(error) if direct && error.kind() == std::io::ErrorKind::InvalidInput => {
            crate::skipped("this file system has no O_DIRECT");
            None
        }
        opened => Some(opened.unwrap()),
    }
}

fn calls() -> u64 {
    let stats = Handle::current().stats();
    stats.ring_operations() + stats.direct_calls()
}

#[test]
fn a_flush_leaves_exactly_the_bytes_written_wherever_the_writer_starts() {
    for seed in 0..24 {
        let (mut random, path) = (fastrand::Rng::with_seed(seed), tempfile::NamedTempFile::new().unwrap());
        let (direct, append, is_adopted) = (seed & 1 == 1, seed & 2 == 2, seed & 4 == 4);
        let (mut model, source) = (vec![7; random.usize(..30_000)], pattern(100_000));
        std::fs::write(&path, &model).unwrap();
        run(async {
            let Some(mut file) = open(&path, direct, append).await else { return };
            let mut at = if append { model.len() } else { random.usize(..=model.len()) };
            file.seek(SeekFrom::Start(at as u64)).await.unwrap();
            if is_adopted {
                file = File::from_std(file.into_std().await.unwrap());
            }
            let mut writer = BufWriter::with_capacity([3000, 4096, 50_000][seed as usize / 8], file);
            for step in 0..60 {
                let len = random.usize(..if step % 10 == 5 { 70_000 } else { 700 });
                let record = &source[step..][..len];
                writer.write_all(record).await.unwrap();
                model.resize(model.len().max(at + len), 0);
                model[at..at + len].copy_from_slice(record);
                at += len;
                if random.u8(..15) == 0 {
                    writer.flush().await.unwrap();
                    assert!(std::fs::read(&path).unwrap() == model, "seed {seed}, step {step}");
                }
            }
            let file = writer.into_inner().await.unwrap();
            assert_eq!(file.stream_position().await.unwrap(), at as u64, "seed {seed}");
            assert!(std::fs::read(&path).unwrap() == model, "seed {seed}");
            // SAFETY: the call takes no pointers.
            let flags = unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&file), libc::F_GETFL) };
            assert_eq!(flags & libc::O_DIRECT != 0, direct);
        });
    }
}

#[test]
fn a_write_is_in_flight_while_the_next_buffer_fills_and_whole_pages_go_through_the_ring() {
    run(async {
        for direct in [false, true] {
            let path = tempfile::NamedTempFile::new().unwrap();
            let Some(file) = open(&path, direct, false).await else { continue };
            let (mut writer, before) = (BufWriter::with_capacity(64 << 10, file), calls());
            for record in pattern(70_000).chunks(100) {
                writer.write_all(record).await.unwrap();
            }
            // The loop makes no turn here, so the kernel must have the write already.
            while std::fs::metadata(&path).unwrap().len() < 60_000 && has_io_uring() {
                std::thread::yield_now();
            }
            for record in pattern(700_000).chunks(100) {
                writer.write_all(record).await.unwrap();
            }
            writer.sync_data().await.unwrap();
            assert!((12..=15).contains(&(calls() - before)), "{} operations", calls() - before);
        }
    });
}

#[test]
fn a_dropped_write_takes_all_of_a_record_or_none() {
    run(async {
        let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(50_000));
        let mut writer = BufWriter::with_capacity(1000, File::create(&path).await.unwrap());
        for record in bytes.chunks(300) {
            while poll_once(writer.write_all(record)).await.map(Result::unwrap).is_pending() {
                turns(1).await;
            }
        }
        while poll_once(writer.flush()).await.map(Result::unwrap).is_pending() {
            turns(1).await;
        }
        assert!(std::fs::read(&path).unwrap() == bytes);
    });
}

#[test]
fn a_dropped_writer_writes_the_rest_even_as_the_loop_closes_or_after() {
    for case in 0..8 {
        let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(25_000));
        let outlives_loop = run(async {
            let mut file = open(&path, case & 1 == 1, false).await?;
            if case & 2 == 2 {
                file = File::from_std(file.into_std().await.unwrap());
            }
            let mut writer = BufWriter::with_capacity(10_000, file);
            writer.write_all(&bytes).await.unwrap();
            Some(Some(writer).filter(|_| case & 4 == 4))
        });
        if outlives_loop.map(drop).is_some() {
            assert!(std::fs::read(&path).unwrap() == bytes, "{case}");
        }
    }
}

#[test]
fn small_reads_come_from_a_buffer_and_direct_ones_are_read_ahead() {
    run(async {
        let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(3_000_050));
        std::fs::write(&path, &bytes).unwrap();
        for direct in [false, true] {
            let Some(file) = open(&path, direct, false).await else { continue };
            let (mut record, before, mut most_in_flight) = ([0; 100], calls(), 0);
            file.seek(SeekFrom::Start(7)).await.unwrap();
            for expected in bytes[7..].chunks_exact(100) {
                file.read_exact(&mut record).await.unwrap();
                assert_eq!(record, expected);
                most_in_flight = most_in_flight.max(Handle::current().stats().operations_in_flight());
            }
            assert!(calls() - before < 150, "{} reads for 30,000 records", calls() - before);
            assert!(!direct || most_in_flight > 0, "nothing was read ahead");
            assert_eq!(kind(file.read_exact(&mut record).await), std::io::ErrorKind::UnexpectedEof);

            std::io::Write::write_all(&mut std::fs::File::options().append(true).open(&path).unwrap(), &[9; 57])
                .unwrap();
            file.read_exact(&mut record).await.expect("the end is not remembered");
            assert_eq!(record[42..44], [bytes[bytes.len() - 1], 9]);
            file.set_len(bytes.len() as u64).await.unwrap();
        }
    });
}

#[test]
fn a_direct_file_is_sent_from_any_offset() {
    run(async {
        let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(1_500_001));
        std::fs::write(&path, &bytes).unwrap();
        let Some(file) = open(&path, true, false).await else { return };
        for range in [0..u64::MAX, 5..6, 4095..1_000_001, 1_500_000..1_600_000, 1_500_009..1_600_000, 9..9] {
            let ((mut ours, mut peer), mut received) = (loopback_pair().await, Vec::new());
            let send = async { Ok((file.send_to(&mut ours, range.clone()).await?, ours.shutdown().await?)) };
            ringloop::try_join!(send, peer.read_to_end(&mut received)).unwrap();
            let [start, end] = [range.start, range.end].map(|edge| edge.min(bytes.len() as u64) as usize);
            assert!(received == bytes[start..end], "{range:?}");
            assert!(file.read_buf_at(end - start, range.start).await.unwrap() == received, "{range:?}");
        }
    });
}

#[test]
fn many_tasks_read_cached_bytes_in_place() {
    run(async {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, pattern(64)).unwrap();
        let (file, stats) = (std::rc::Rc::new(File::open(&path).await.unwrap()), || Handle::current().stats());
        let before = stats().ring_operations();
        file.read_exact_at(&mut [0], 0).await.unwrap();
        if stats().ring_operations() > before {
            return crate::skipped("this file system cannot read without waiting");
        }
        let read = |offset| {
            let (file, mut byte) = (file.clone(), [0]);
            ringloop::spawn(async move { file.read_exact_at(&mut byte, offset).await.map(|()| byte[0]).unwrap() })
        };
        assert_eq!(ringloop::future::try_gather((0..64).map(read)).await.unwrap(), pattern(64));
        assert_eq!(stats().ring_operations(), before);
    });
}

#[test]
fn a_separator_of_several_bytes_is_found_across_two_reads() {
    run(async {
        let first = [&[b'a'; 65_535][..], b"\r\n"].concat();
        let (file, mut read) = (File::from_std(crate::files::cold_file(&[&first[..], b"rest"].concat())), Vec::new());
        file.read_until_separator(b"\r\n", &mut read).await.unwrap();
        assert!(read == first && file.stream_position().await.unwrap() == 65_537);
        assert_eq!((file.skip_until(b's').await.unwrap(), file.stream_position().await.unwrap()), (3, 65_540));
    });
}

#[test]
fn a_cached_file_is_sent_without_being_read() {
    run(async {
        let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(4096));
        std::fs::write(&path, &bytes).unwrap();
        let (file, (mut ours, mut peer)) = (File::open(&path).await.unwrap(), loopback_pair().await);
        // SAFETY: with no descriptor, `cachestat` fails before it looks at the null pointers.
        unsafe { libc::syscall(451, -1, 0, 0, 0) };
        if std::io::Error::last_os_error().raw_os_error() != Some(libc::EBADF) {
            return crate::skipped("the kernel cannot tell what is cached");
        }
        // The peer gets the page itself, so it sees a change that is made after the send.
        file.send_to(&mut ours, ..4096).await.unwrap();
        std::os::unix::fs::FileExt::write_all_at(path.as_file(), b"late", 0).unwrap();
        assert_eq!(peer.recv().await.unwrap().unwrap()[..4], *b"late");
    });
}
