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
