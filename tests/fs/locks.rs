//! Locks on whole files.

use crate::fuse::{self, with_fuse};
use crate::never_waiting::beside_stalled;
use crate::support::*;
use ringloop::fs::{File, TryLockError};
use ringloop::time::{now, sleep, timeout};
use ringloop::{Handle, join};
use std::io::ErrorKind;
use std::path::Path;

/// What another process would find.
pub fn lock_on(path: &Path) -> &'static str {
    let probe = std::fs::File::open(path).unwrap();
    if probe.try_lock().is_ok() {
        "none"
    } else if probe.try_lock_shared().is_ok() {
        "shared"
    } else {
        "exclusive"
    }
}

/// Runs `test` in virtual time, on two handles of one file. It is isolated, as another test's child would hold locks.
fn with_two(test: impl AsyncFnOnce(&Path, File, File)) {
    isolated(|| {
        run_virtual(async {
            let named = tempfile::NamedTempFile::new().unwrap();
            let open = async || File::options().read(true).write(true).open(&named).await.unwrap();
            test(named.path(), open().await, open().await).await;
        });
    });
}

#[test]
fn locks_exclude_convert_and_end_as_in_std() {
    with_two(async |path, first, second| {
        first.unlock().await.and(first.lock_shared().await).unwrap();
        second.try_lock_shared().await.unwrap();
        assert_eq!(lock_on(path), "shared");
        second.unlock().await.and(first.lock().await).and(first.lock().await).unwrap();
        let start = now();
        assert!(matches!(second.try_lock_shared().await, Err(TryLockError::WouldBlock)));
        assert!(now() - start < millis(1000));
        assert_eq!(kind(second.try_lock().await.map_err(Into::into)), ErrorKind::WouldBlock);
        first.lock_shared().await.unwrap();
        let by_std = first.into_std().await.unwrap();
        assert_eq!(lock_on(path), "shared");
        drop(by_std);
        second.try_lock().await.unwrap();
        assert_eq!(lock_on(path), "exclusive");
        drop(second);
        assert_eq!(lock_on(path), "none");
    });
}

#[test]
fn a_try_outlasts_a_holder_that_is_just_dying() {
    with_two(async |_, dying, next| {
        dying.lock().await.unwrap();
        let die = async {
            sleep(millis(200)).await;
            drop(dying);
        };
        join!(next.try_lock(), die).0.unwrap();
    });
}

#[test]
fn a_wait_takes_no_thread_and_a_dropped_one_no_lock() {
    with_two(async |path, holder, waiter| {
        holder.lock().await.unwrap();
        let usage =
            || (std::fs::read_dir("/proc/self/task").unwrap().count(), Handle::current().stats().ring_operations());
        let (before, mut wait) = (usage(), Box::pin(waiter.lock()));
        assert!(timeout(millis(60_000), &mut wait).await.is_err());
        assert!(usage().0 <= before.0 && usage().1 == before.1);
        holder.unlock().await.unwrap();
        drop(wait);
        sleep(millis(1000)).await;
        assert_eq!(lock_on(path), "none");
    });
}

#[test]
fn a_conversion_that_is_dropped_or_refused_keeps_the_shared_lock() {
    with_two(async |path, opened, other| {
        let by_std = std::fs::File::open(path).unwrap();
        opened.lock_shared().await.and(by_std.lock_shared()).unwrap();
        let mut files = vec![opened, File::from_std(by_std)];
        other.lock_shared().await.unwrap();
        for file in &files {
            assert!(timeout(millis(5000), file.lock()).await.is_err());
            assert!(matches!(file.try_lock().await, Err(TryLockError::WouldBlock)));
        }
        drop(other);
        let count_locks = |file: &File| {
            let info = format!("/proc/self/fdinfo/{}", std::os::fd::AsRawFd::as_raw_fd(file));
            std::fs::read_to_string(info).unwrap().matches("READ").count()
        };
        assert_eq!(files.iter().map(count_locks).collect::<Vec<_>>(), [1, 1]);
        files.pop();
        files[0].lock().await.unwrap();
        assert_eq!(lock_on(path), "exclusive");
    });
}

#[test]
fn the_next_holder_reads_all_that_the_last_one_wrote() {
    with_two(async |path, writer, reader| {
        std::fs::write(path, "one\nold\n").unwrap();
        let mut text = String::new();
        reader.read_line(&mut text).await.and(writer.lock().await).unwrap();
        drop(started(writer.write_all(b"one\nnew\n")).await);
        writer.unlock().await.unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"one\nnew\n");
        reader.lock_shared().await.and(reader.read_line(&mut text).await).unwrap();
        assert_eq!(text, "one\nnew\n");
    });
}

#[test]
fn a_servers_answer_holds_up_only_the_caller_and_is_undone_if_that_has_gone() {
    with_fuse(b"", async |fuse| {
        let (file, lock) = (File::open(&fuse.path).await.unwrap(), || fuse.with(|state| state.lock.take()));
        for before in [libc::F_UNLCK, libc::F_RDLCK] {
            if before == libc::F_RDLCK {
                beside_stalled(fuse, fuse::SETLK, file.lock_shared()).await.unwrap();
                assert_eq!(lock(), Some(before));
            }
            beside_stalled(fuse, fuse::SETLK, async { drop(started(file.lock()).await) }).await;
            until(|| lock() == Some(before)).await;
        }
        beside_stalled(fuse, fuse::SETLK, file.try_lock()).await.unwrap();
        assert_eq!(lock(), Some(libc::F_WRLCK));
        beside_stalled(fuse, fuse::SETLK, file.unlock()).await.unwrap();
        assert_eq!(lock(), Some(libc::F_UNLCK));
        fuse.with(|state| state.fails = Some(fuse::SETLK));
        assert!(
            matches!(file.try_lock().await, Err(TryLockError::Error(error)) if error.raw_os_error() == Some(libc::EIO))
        );
    });
}

#[cfg(feature = "testing")]
#[test]
fn in_a_simulation_a_lock_excludes_and_its_history_repeats() {
    let history = || {
        let log = Log::new();
        ringloop::testing::Simulation::new().seeds(0..10).run(async || {
            let counter = tempfile::NamedTempFile::new().unwrap();
            let add_one = async |task| {
                let file = File::options().write(true).open(&counter).await.unwrap();
                file.lock().await.unwrap();
                file.set_len(file.stat().await.unwrap().len() + 1).await.and(file.unlock().await).unwrap();
                log.push(task);
            };
            ringloop::future::gather((0..5).map(add_one)).await;
            assert_eq!(counter.as_file().metadata().unwrap().len(), 5);
        });
        log.take()
    };
    assert_eq!(with_deadline(history), with_deadline(history));
}
