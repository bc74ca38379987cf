//! No sync or close says `Ok` for data that was lost.

use crate::fuse::{self, with_fuse};
use crate::support::*;
use ringloop::Handle;
use ringloop::fs::{BufWriter, File};
use std::io::ErrorKind::{FileTooLarge, InvalidInput, StorageFull};

const LIMIT: usize = 100_000;

/// Runs `test` where no file may grow past `LIMIT`, with a function that opens a new one.
pub fn with_small_disk(test: impl AsyncFnOnce(&dyn Fn() -> std::pin::Pin<Box<dyn Future<Output = File>>>)) {
    isolated(|| {
        // SAFETY: ignoring a signal is valid, and this process runs no other test.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        set_limit(libc::RLIMIT_FSIZE, LIMIT as u64);
        let folder = tempfile::tempdir().unwrap();
        run(test(&|| {
            let path = folder.path().join(fastrand::u64(..).to_string());
            Box::pin(async { File::create_new(path).await.unwrap() })
        }));
    });
}

#[test]
fn a_failure_that_no_caller_saw_fails_every_later_sync_and_the_close() {
    with_small_disk(async |new_file| {
        let (reports, past) = (collect_reports(&Handle::current()), LIMIT as u64);
        for case in 0..5 {
            let file = new_file().await;
            file.seek(std::io::SeekFrom::Start(past)).await.unwrap();
            let call = started(async {
                match case {
                    0 | 1 => file.write_all(b"x").await,
                    2 => file.set_len(past + 1).await,
                    3 => file.write_all_at(b"x", past).await,
                    _ => file.allocate(past, 1).await,
                }
            })
            .await;
            if !matches!(case, 0 | 2) {
                // Dropped with the result in hand, where a cancel cannot forestall it.
                until(|| Handle::current().stats().operations_in_flight() == 0).await;
            }
            drop(call);
            assert_eq!([kind(file.sync_data().await), kind(file.sync_all().await)], [FileTooLarge; 2], "{case}");
            file.flush().await.and(file.write_all_at(b"x", 0).await).unwrap();
            assert_eq!((kind(file.close().await), reports.take().len()), (FileTooLarge, 1), "{case}");
        }
    });
}

#[test]
fn a_failure_that_its_caller_saw_is_not_kept() {
    with_small_disk(async |new_file| {
        let file = new_file().await;
        assert_eq!(kind(file.write_all(&[0; LIMIT + 1]).await), FileTooLarge);
        assert_eq!(file.stream_position().await.unwrap(), LIMIT as u64);
        file.sync_all().await.and(file.close().await).unwrap();

        let null = File::create("/dev/null").await.unwrap();
        assert_eq!(kind(null.sync_all().await), InvalidInput);
        null.close().await.expect("what cannot be synced has lost nothing");
    });
}

#[test]
fn a_close_waits_for_a_dropped_write_and_returns_its_failure() {
    run(async {
        let (reports, full) = (collect_reports(&Handle::current()), File::create("/dev/full").await.unwrap());
        drop(started(full.write_all(b"x")).await);
        assert_eq!((kind(full.close().await), reports.take().len()), (StorageFull, 1));
    });
}

#[test]
fn a_failed_sync_stays_failed_whoever_saw_it() {
    with_fuse(b"", async |fuse| {
        let reports = collect_reports(&Handle::current());
        for is_dropped in [false, true] {
            let file = File::options().write(true).open(&fuse.path).await.unwrap();
            fuse.with(|state| (state.fails, state.stalls) = (Some(fuse::FSYNC), Some(fuse::FSYNC)));
            let first = started(file.sync_data()).await;
            until(|| fuse.with(|state| state.is_stalled)).await;
            let (beside, first) = (started(file.sync_data()).await, Some(first).filter(|_| !is_dropped));
            fuse.with(|state| (state.stalls, state.is_stalled) = (None, false));
            assert!(beside.await.is_err(), "the kernel told the other sync");
            for first in Vec::from_iter(first) {
                assert!(first.await.is_err());
            }
            assert!(file.sync_all().await.is_err() && file.flush().await.is_ok());
            assert_eq!(file.close().await.unwrap_err().raw_os_error(), Some(libc::EIO));
            assert_eq!(reports.take().len(), usize::from(is_dropped));
        }
    });
}

#[cfg(feature = "testing")]
#[test]
fn a_sync_never_says_ok_after_a_dropped_one_has_failed() {
    use ringloop::testing::{Faults, OpKind, Simulation};
    let faults = Faults::new().delay(0.5).fail(OpKind::Sync, libc::EIO, 1.0).only_nth(1);
    Simulation::new().seeds(0..30).faults(faults).run(async || {
        let (reports, file) = (collect_reports(&Handle::current()), File::from_std(tempfile::tempfile().unwrap()));
        drop(started(file.sync_data()).await);
        let is_ok = file.sync_data().await.is_ok();
        assert_eq!(file.close().await.is_ok(), is_ok);
        assert!(!is_ok, "{:?}", reports.take());
    });
}

#[test]
fn a_writer_whose_bytes_were_lost_fails_from_then_on() {
    with_small_disk(async |new_file| {
        let reports = collect_reports(&Handle::current());
        let mut writer = BufWriter::with_capacity(30_000, new_file().await);
        while writer.write_all(&[1; 1000]).await.is_ok() {}
        let results = [writer.write_all(b"x").await, writer.flush().await, writer.sync_data().await];
        assert_eq!(results.map(kind), [FileTooLarge; 3]);
        assert_eq!([kind(writer.get_ref().sync_all().await), kind(writer.close().await)], [FileTooLarge; 2]);
        assert!(reports.borrow().is_empty(), "its caller was told");

        let mut dropped = BufWriter::new(new_file().await);
        dropped.write_all(&[1; LIMIT + 7]).await.unwrap();
        drop(dropped);
        until(|| !reports.borrow().is_empty()).await;
        assert!(reports.take()[0].starts_with("7 bytes that a file had accepted were not written"));
    });
}

#[test]
fn into_std_returns_what_a_close_would() {
    with_small_disk(async |new_file| {
        let (reports, file) = (collect_reports(&Handle::current()), new_file().await);
        file.seek(std::io::SeekFrom::Start(LIMIT as u64)).await.unwrap();
        drop(started(file.write_all(b"x")).await);
        assert_eq!((kind(file.into_std().await), reports.take().len()), (FileTooLarge, 1));
    });
}

#[test]
fn into_std_never_drops_what_was_read_from_a_pipe_in_silence() {
    use std::io::{Read, Write};
    run(async {
        for (sent, is_taken) in [("one\ntwo", true), ("one", true), ("one", false)] {
            let (reader, mut writer) = std::io::pipe().unwrap();
            let (file, mut line) = (File::from(std::os::fd::OwnedFd::from(reader)), String::new());
            drop(started(file.read_line(&mut line)).await);
            if is_taken {
                writer.write_all(sent.as_bytes()).unwrap();
                until(|| Handle::current().stats().operations_in_flight() == 0).await;
                if sent.contains('\n') {
                    file.read_line(&mut line).await.unwrap();
                }
                assert!(file.into_std().await.unwrap_err().to_string().contains("the 3 bytes"));
            } else {
                let (mut by_std, mut got) = (file.into_std().await.unwrap(), [0; 3]);
                writer.write_all(sent.as_bytes()).and(by_std.read_exact(&mut got)).unwrap();
                assert_eq!(got, sent.as_bytes());
            }
        }
    });
}

#[test]
fn a_writers_loss_is_told_once_wherever_its_close_is_dropped() {
    with_small_disk(async |new_file| {
        let reports = collect_reports(&Handle::current());
        for polls in 1.. {
            let mut writer = BufWriter::new(new_file().await);
            writer.write_all(&[1; LIMIT + 7]).await.unwrap();
            let (mut close, mut left) = (Box::pin(writer.close()), polls);
            // Each poll but the first follows a wake, so this stops at every await in turn.
            let closed = std::future::poll_fn(|cx| {
                left -= 1;
                match close.as_mut().poll(cx) {
                    std::task::Poll::Pending if left > 0 => std::task::Poll::Pending,
                    polled => std::task::Poll::Ready(polled),
                }
            });
            if let std::task::Poll::Ready(closed) = closed.await {
                return assert_eq!((kind(closed), reports.take().len(), polls > 2), (FileTooLarge, 0, true));
            }
            drop(close);
            until(|| !reports.borrow().is_empty()).await;
            assert_eq!(reports.take().len(), 1);
        }
    });
}

#[test]
fn a_dropped_writer_puts_nothing_after_a_gap() {
    with_fuse(b"", async |fuse| {
        let reports = collect_reports(&Handle::current());
        let mut writer = BufWriter::with_capacity(4, File::options().write(true).open(&fuse.path).await.unwrap());
        fuse.with(|state| state.fails = Some(fuse::WRITE));
        writer.write_all(b"lost").await.and(writer.write_all(b"end").await).unwrap();
        writer.get_ref().stat().await.unwrap_err();
        drop(writer);
        until(|| !reports.borrow().is_empty()).await;
        assert!(reports.take()[0].starts_with("3 bytes") && fuse.with(|state| state.contents.is_empty()));
    });
}

#[test]
fn the_failed_close_of_a_dropped_file_is_reported() {
    with_fuse(b"", async |fuse| {
        let reports = collect_reports(&Handle::current());
        let file = File::options().write(true).open(&fuse.path).await.unwrap();
        file.write_all(b"over the quota").await.unwrap();
        fuse.with(|state| state.fails = Some(fuse::FLUSH));
        drop(file);
        until(|| !reports.borrow().is_empty()).await;
        assert!(reports.take()[0].contains("closing a file that was dropped"));
    });
}

#[test]
fn sync_dir_takes_only_a_directory() {
    run(async {
        let file = tempfile::NamedTempFile::new().unwrap();
        for folder in [file.path(), std::path::Path::new("bare name")].map(|path| path.parent().unwrap()) {
            ringloop::fs::sync_dir(folder).await.unwrap();
        }
        assert_eq!(kind(ringloop::fs::sync_dir(&file).await), std::io::ErrorKind::NotADirectory);
    });
}

/// Recovers a log whose last sync failed, adds a record, and returns what a power cut leaves for each seed.
#[cfg(feature = "testing")]
fn logs_after_recovery(recover: impl AsyncFn(&std::path::Path) -> std::io::Result<File>) -> Vec<Vec<u8>> {
    use ringloop::testing::{Faults, OpKind, Simulation, power_cut};
    let (faults, mut logs) =
        (Faults::new().fail(OpKind::Sync, libc::EIO, 1.0).only_path("wal").only_nth(2), Vec::new());
    Simulation::new().seeds(0..20).faults(faults).run(async || {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("wal")).await.unwrap();
        ringloop::fs::sync_dir(&folder).await.and(log.write_all(b"1").await).and(log.sync_data().await).unwrap();
        log.write_all(b"2").await.unwrap();
        log.sync_data().await.unwrap_err();
        let log = recover(folder.path()).await.unwrap();
        log.write_all(b"3").await.and(log.sync_data().await).unwrap();
        power_cut().await;
        logs.push(std::fs::read(folder.path().join("wal")).unwrap());
    });
    logs
}

/// The recipe of the manual's "After a failed sync".
#[cfg(feature = "testing")]
#[test]
fn after_a_failed_sync_a_copy_keeps_what_was_recovered_and_reopening_does_not() {
    let copied = logs_after_recovery(async |folder| {
        let (records, log) =
            (ringloop::fs::read(folder.join("wal")).await?, File::create(folder.join("wal.draft")).await?);
        log.write_all(&records).await.and(log.sync_all().await)?;
        ringloop::fs::rename(folder.join("wal.draft"), folder.join("wal")).await?;
        ringloop::fs::sync_dir(folder).await.map(|()| log)
    });
    assert_eq!(copied, [b"123"; 20]);
    let reopened = logs_after_recovery(async |folder| {
        let (mut records, log) = (Vec::new(), File::options().read(true).write(true).open(folder.join("wal")).await?);
        log.read_to_end(&mut records).await.and(log.sync_all().await)?;
        assert_eq!(records, b"12");
        Ok(log)
    });
    assert!(reopened.iter().any(|log| log == b"1\x003"));
    assert!(reopened.iter().all(|log| log == b"1\x003" || log == b"123"));
}

#[test]
fn a_loops_close_fails_if_it_cannot_write_what_a_dropped_writer_held() {
    let (_stalled, pipe) = std::io::pipe().unwrap();
    for file in [std::fs::File::create("/dev/full").unwrap(), std::os::fd::OwnedFd::from(pipe).into()] {
        let io_loop = ringloop::IoLoop::builder().close_timeout(millis(20)).build().unwrap();
        let reports = collect_reports(&io_loop.handle());
        with_deadline(|| {
            io_loop.run_until_complete(async { BufWriter::new(file.into()).write_all(&[1; 200_000]).await }).unwrap();
            let error = io_loop.close().unwrap_err().to_string();
            assert!(error.contains("bytes that a file had accepted were not written"), "{error}");
        });
        assert_eq!(reports.take().len(), 1);
    }
}

#[test]
fn run_fails_if_a_server_refuses_a_file_that_its_close_drops() {
    with_fuse(b"", async |fuse| {
        let file = std::fs::File::options().write(true).open(&fuse.path).unwrap();
        fuse.with(|state| state.fails = Some(fuse::FLUSH));
        let program = std::thread::spawn(|| {
            ringloop::run(async {
                collect_reports(&Handle::current());
                ringloop::spawn(hold::<()>(File::from_std(file)));
            })
        });
        assert!(program.join().unwrap().unwrap_err().to_string().contains("closing a file that was dropped"));
    });
}

#[test]
fn a_loops_close_waits_for_a_pipe_whose_reader_keeps_reading() {
    use std::io::Read;
    let ((mut reader, pipe), bytes) = (std::io::pipe().unwrap(), pattern(250_000));
    // The reader takes longer than the default `close_timeout` in all.
    let slow = std::thread::spawn(move || {
        let mut got = Vec::new();
        while (&mut reader).take(4096).read_to_end(&mut got).unwrap() > 0 {
            std::thread::sleep(millis(if got.len() < 190_000 { 55 } else { 0 }));
        }
        got
    });
    run(async { BufWriter::new(std::os::fd::OwnedFd::from(pipe).into()).write_all(&bytes).await }).unwrap();
    assert!(slow.join().unwrap() == bytes);
}
