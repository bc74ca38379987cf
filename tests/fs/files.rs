use crate::support::*;
use ringloop::fs::{self, AlignedBuf, File};
use ringloop::{Handle, join};
use std::io::ErrorKind::{InvalidData, InvalidInput, NotSeekable, StorageFull, UnexpectedEof};
use std::io::{Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

/// A file with these bytes, positioned at the start, and out of the page cache where the file system allows that.
pub fn cold_file(bytes: &[u8]) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).and(file.sync_all()).and(file.rewind()).unwrap();
    // SAFETY: the call takes no pointers.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    file
}

/// Linux 6.1 refuses each try on the loop's thread if the folder is on a device such as dm-crypt, md or zram.
#[test]
fn a_regular_file_in_nonblocking_mode_is_read_and_written() {
    run(async {
        let file = cold_file(&[1; 8192]);
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }, 0);
        let file = File::from_std(file);
        file.write_all_at(&[2; 4096], 8192).await.unwrap();
        let (count, bytes) = file.read_owned_at(Vec::with_capacity(20_000), 0).await;
        assert!(count.unwrap() == 12_288 && bytes == [&[1; 8192][..], &[2; 4096]].concat());
    });
}

#[test]
fn positional_reads_are_full_until_the_end_cached_or_not() {
    run(async {
        let (bytes, mut buf) = (pattern(3 << 20), vec![0; 4 << 20]);
        let file = File::from_std(cold_file(&bytes));
        assert_eq!(file.read_at(&mut buf[..10], 5).await.unwrap(), 10);
        for _ in 0..2 {
            assert_eq!(file.read_at(&mut buf, 1).await.unwrap(), bytes.len() - 1);
            assert!(buf[..bytes.len() - 1] == bytes[1..]);
        }
        let (count, owned) = file.read_owned_at(Vec::with_capacity(4 << 20), 7).await;
        assert!(count.unwrap() == owned.len() && owned == bytes[7..]);
        assert_eq!((file.read_at(&mut buf, 1 << 40).await.unwrap(), file.read_at(&mut [], 0).await.unwrap()), (0, 0));
        assert_eq!(kind(file.read_exact_at(&mut buf, 0).await), UnexpectedEof);
        assert_eq!(
            [kind(file.read_at(&mut buf, u64::MAX).await), kind(file.write_at(b"x", u64::MAX).await)],
            [InvalidInput; 2]
        );
        assert_eq!(file.stream_position().await.unwrap(), 0);
    });
}

#[test]
fn a_write_that_returns_has_reached_the_kernel_even_past_four_gibibytes() {
    run(async {
        let (outside, bytes) = (tempfile::tempfile().unwrap(), pattern(3 << 20));
        let (file, mut seen) = (File::from_std(outside.try_clone().unwrap()), vec![0; bytes.len()]);
        file.write_all_at(&bytes, 5 << 30).await.unwrap();
        assert!(outside.read_exact_at(&mut seen, 5 << 30).is_ok() && seen == bytes);
        let (result, bytes) = file.write_all_owned_at(bytes, 1).await;
        assert!(result.and(outside.read_exact_at(&mut seen, 1)).is_ok() && seen == bytes);

        file.set_len(10)
            .await
            .and(file.allocate(0, 4096).await)
            .and(file.sync_data().await)
            .and(file.sync_all().await)
            .unwrap();
        assert_eq!(file.metadata().await.unwrap().len(), 4096);
        file.close().await.unwrap();
    });
}

#[test]
fn reads_writes_and_seeks_share_one_position_which_std_gets_back() {
    run(async {
        let mut original = cold_file(b"skip one\ntwo\n\xff\nlong line\nend");
        original.seek(SeekFrom::Start(5)).unwrap();
        let (file, mut text, mut word) = (File::from_std(original), String::new(), [0; 2]);
        file.read_line(&mut text).await.unwrap();
        file.write_all(b"T").await.unwrap();
        file.read_exact(&mut word).await.unwrap();
        assert_eq!((text.as_str(), &word, file.seek(SeekFrom::Current(-3)).await.unwrap()), ("one\n", b"wo", 9));
        file.read_line(&mut text).await.unwrap();
        assert_eq!((kind(file.read_line(&mut text).await), file.skip_until(b'\n').await.unwrap()), (InvalidData, 2));
        file.set_line_limit(8);
        assert_eq!((kind(file.read_line(&mut text).await), file.skip_until(b'\n').await.unwrap()), (InvalidData, 10));
        assert_eq!(kind(file.read_exact(&mut [0; 4]).await), UnexpectedEof);
        file.write_all_at(b"E", 25).await.unwrap();
        assert_eq!((file.read(&mut word).await.unwrap(), &word, text.as_str()), (2, b"En", "one\nTwo\n"));
        assert_eq!(kind(file.seek(SeekFrom::Current(-99)).await), InvalidInput);
        assert_eq!(std::io::read_to_string(file.into_std().await.unwrap()).unwrap(), "d");
    });
}

#[test]
fn calls_at_the_position_run_in_order_and_dropped_ones_keep_it_right() {
    run(async {
        let (file, mut first, mut second) = (File::from_std(cold_file(&pattern(1 << 20))), [0; 9000], [0; 9000]);
        if poll_once(file.read_to_end(&mut Vec::new())).await.is_ready() {
            file.rewind().await.unwrap();
        }
        let (one, two) = join!(file.read_exact(&mut first), file.read_exact(&mut second));
        assert!(one.and(two).is_ok() && [first, second].concat() == pattern(18_000));

        let (file, mut text) = (File::from_std(tempfile::tempfile().unwrap()), String::new());
        drop(started(file.write_all(b"dropped ")).await);
        ringloop::try_join!(file.write_all(b"one "), file.write_all(b"two")).unwrap();
        file.rewind().await.and(file.read_to_string(&mut text).await).unwrap();
        assert_eq!(text, "dropped one two");
    });
}

#[test]
fn appending_goes_to_the_end_whoever_else_writes() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let open = async || File::options().append(true).create(true).open(&path).await.unwrap();
        let (left, right) = (open().await, open().await);
        left.write_all(b"a").await.and(right.write_all(b"b").await).and(left.write_all(b"c").await).unwrap();
        assert_eq!((fs::read(&path).await.unwrap(), left.stream_position().await.unwrap()), (b"abc".to_vec(), 3));
    });
}

#[test]
fn a_full_disk_is_an_error_and_is_reported_once_if_the_caller_has_gone() {
    run(async {
        let reports = collect_reports(&Handle::current());
        assert_eq!(kind(fs::write("/dev/full", "x").await), StorageFull);
        for calls_again in [true, false] {
            let full = File::create("/dev/full").await.unwrap();
            drop(started(full.write_all(b"x")).await);
            until(|| Handle::current().stats().operations_in_flight() == 0).await;
            assert!(!calls_again || full.flush().await.is_ok());
            drop(full);
            let reports = reports.take();
            assert!(reports.len() == 1 && reports[0].contains("No space left"), "{reports:?}");
        }
    });
}

#[test]
fn direct_io_works_with_aligned_buffers_and_slices_and_answers_as_std_does() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("direct");
        let opened = File::options().read(true).write(true).create(true).direct(true).open(&path).await;
        let by_std =
            std::os::unix::fs::OpenOptionsExt::custom_flags(std::fs::File::options().read(true), libc::O_DIRECT)
                .open(&path);
        let (Ok(file), Ok(by_std)) = (&opened, &by_std) else {
            // Before Linux 6.6, tmpfs has no O_DIRECT.
            return assert_eq!(kind(opened), kind(by_std));
        };
        let bytes = pattern(16_384);
        let (result, buf) = file.write_all_owned_at(AlignedBuf::from(&bytes[..8192]), 0).await;
        result.and(file.write_all_at(&bytes[8192..], 8192).await).unwrap();
        let (count, mut buf) = file.read_owned_at(buf, 12_288).await;
        assert!(count.unwrap() == 4096 && *buf == bytes[12_288..] && buf.as_ptr().addr() % AlignedBuf::ALIGNMENT == 0);
        let (mut unaligned, mut all) = (vec![0; 4097], Vec::new());
        file.read_exact_at(&mut unaligned[1..], 4096).await.and(file.read_to_end(&mut all).await).unwrap();
        assert!(unaligned[1..] == bytes[4096..8192] && all == bytes);
        for (len, offset) in [(100, 0), (4096, 1)] {
            let expected = by_std.read_at(&mut buf[..len], offset).map_err(|error| error.kind());
            assert_eq!(file.read_at(&mut buf[..len], offset).await.map_err(|error| error.kind()), expected);
        }
    });
}

#[test]
fn a_fifo_waits_for_its_other_end_as_a_file_and_as_a_stream() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fifo");
        fs::fifo::create(&path, 0o600).await.unwrap();
        let bytes = pattern(200_000);
        let late = async |delay| ringloop::time::sleep(millis(delay)).await;
        for (reader_delay, writer_delay) in [(0, 10), (10, 0)] {
            let read = async {
                late(reader_delay).await;
                fs::read(&path).await
            };
            let write = async {
                late(writer_delay).await;
                fs::write(&path, &bytes).await
            };
            assert!(ringloop::try_join!(read, write).unwrap().0 == bytes);
        }
        let mut reader = fs::fifo::open_reader(&path).await.unwrap();
        assert!(ringloop::time::timeout(millis(5), reader.recv()).await.is_err(), "no writer yet is not the end");
        assert_eq!(kind(File::open(&path).await.unwrap().read_at(&mut [0], 0).await), NotSeekable);
        fs::fifo::open_writer(&path).await.unwrap().send("hi").await.unwrap();
        assert_eq!(reader.read_to_end(&mut Vec::new()).await.unwrap(), 2);
    });
}

#[test]
fn a_script_can_be_run_as_soon_as_it_is_written() {
    isolated(|| {
        run(async {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("script");
            drop(File::options().write(true).create(true).mode(0o755).open(&path).await.unwrap());
            for round in 0..150 {
                if round % 2 == 0 {
                    fs::write(&path, "#!/bin/sh\n").await.unwrap();
                } else {
                    let file = File::options().write(true).open(&path).await.unwrap();
                    drop(started(file.write_all_at(b"#!/bin/sh\n", 0)).await);
                    drop(started(file.metadata()).await);
                    file.close().await.unwrap();
                }
                assert!(std::process::Command::new(&path).status().unwrap().success());
            }
        });
    });
}

#[test]
fn dropped_opens_leak_no_descriptor() {
    isolated(|| {
        run(async {
            let (file, before) = (tempfile::NamedTempFile::new().unwrap(), open_descriptors());
            for round in 0..100 {
                // One for reading would be made in place, and could not be dropped part-way.
                let open = started(async { File::options().write(true).open(file.path()).await }).await;
                turns(round % 3).await;
                drop(open);
            }
            assert_all_returned(512).await;
            assert_eq!(open_descriptors(), before);
        });
    });
}
