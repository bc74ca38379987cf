//! When a closed file is really let go of.

use crate::locks::lock_on;
use crate::support::*;
use ringloop::fs;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const ROUNDS: usize = 2_000;

/// Runs `test` on a path that is free. It is isolated, as another test's child would hold its descriptors.
fn with_free_path(test: impl AsyncFnOnce(&Path)) {
    isolated(|| run(test(&tempfile::tempdir().unwrap().path().join("file"))));
}

fn open_at_once(fifo: &Path, for_writing: bool) -> std::io::Result<std::fs::File> {
    std::fs::File::options().read(!for_writing).write(for_writing).custom_flags(libc::O_NONBLOCK).open(fifo)
}

#[test]
fn a_fifo_that_was_read_whole_has_no_reader_left_to_mislead_the_next_writer() {
    with_free_path(async |path| {
        fs::fifo::create(path, 0o600).await.unwrap();
        for round in 0..ROUNDS {
            let write = async {
                loop {
                    match open_at_once(path, true) {
                        Ok(mut writer) => break writer.write_all(b"hi"),
                        Err(_) => turns(1).await,
                    }
                }
            };
            assert_eq!(ringloop::try_join!(fs::read(path), write).unwrap().0, b"hi");
            let refusal = open_at_once(path, true).err().and_then(|error| error.raw_os_error());
            assert_eq!(refusal, Some(libc::ENXIO), "round {round}");
        }
    });
}

#[test]
fn a_fifo_that_was_written_whole_has_no_writer_left() {
    with_free_path(async |path| {
        fs::fifo::create(path, 0o600).await.unwrap();
        let mut reader = open_at_once(path, false).unwrap();
        for round in 0..ROUNDS {
            fs::write(path, "hi").await.unwrap();
            assert_eq!(reader.read_to_end(&mut Vec::new()).ok(), Some(2), "round {round}");
        }
    });
}

#[test]
fn a_dropped_file_frees_its_lock_after_a_direct_read() {
    with_free_path(async |path| {
        let other = std::fs::File::create(path).unwrap();
        let try_lock = |file: &dyn AsFd| rustix::fs::flock(file, rustix::fs::FlockOperation::NonBlockingLockExclusive);
        for round in 0..ROUNDS {
            // A dirty page sends the read to a kernel worker.
            other.write_all_at(&[1; 4096], 0).unwrap();
            let Some(file) = crate::records::open(path, true, false).await else { return };
            try_lock(&file).unwrap();
            assert_eq!(file.read_at(&mut [0; 4096], 0).await.unwrap(), 4096);
            drop(file);
            assert_eq!(try_lock(&other), Ok(()), "round {round}");
            rustix::fs::flock(&other, rustix::fs::FlockOperation::Unlock).unwrap();
        }
    });
}

/// Runs `test` while the loop's only blocking thread is busy, and then waits for the closes that were left to it.
async fn without_threads(test: impl AsyncFnOnce()) {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let only_thread = ringloop::task::spawn_blocking(move || released.recv());
    test().await;
    drop((release, only_thread));
    ringloop::task::spawn_blocking(|| ()).await.unwrap();
}

/// Whether dropping `file` closes it before that returns. Nothing else may be under way.
async fn closes_in_place(file: impl Sized, then: impl FnOnce()) -> bool {
    let (before, mut is_closed) = (open_descriptors(), false);
    without_threads(async || {
        drop(file);
        is_closed = open_descriptors() < before;
        then();
    })
    .await;
    assert_eq!(open_descriptors(), before - 1);
    is_closed
}

fn with_one_thread(test: impl AsyncFnOnce(&Path)) {
    let settings = || ringloop::IoLoop::builder().max_blocking_threads(1);
    isolated(|| run_with(settings(), test(&tempfile::tempdir().unwrap().path().join("file"))));
}

#[test]
fn a_large_rewritten_file_is_closed_on_a_thread_however_it_was_emptied() {
    with_one_thread(async |path| {
        for way in 0..5 {
            std::fs::write(path, "old").unwrap();
            let file = match way {
                0 => fs::File::create(path).await.unwrap(),
                1 => fs::File::from_std(std::fs::File::create(path).unwrap()),
                _ => fs::File::options().write(true).open(path).await.unwrap(),
            };
            match way {
                2 => file.set_len(0).await.unwrap(),
                3 => rustix::fs::ftruncate(&file, 0).unwrap(),
                4 => drop(std::fs::File::create(path).unwrap()),
                _ => {}
            }
            file.write_all(&pattern(1 << 20)).await.unwrap();
            assert!(!closes_in_place(fs::File::open(path).await.unwrap(), || ()).await, "a reader, in way {way}");
            assert!(!closes_in_place(file, || ()).await, "way {way}");
        }
    });
}

#[test]
fn a_close_on_a_thread_frees_the_files_own_lock_at_once_and_leaves_a_duplicates() {
    with_one_thread(async |path| {
        for has_duplicate in [false, true] {
            let file = fs::File::create(path).await.unwrap();
            file.lock().await.and(file.write_all(&pattern(1 << 20)).await).unwrap();
            let duplicate = has_duplicate.then(|| file.as_fd().try_clone_to_owned().unwrap());
            let expected = if has_duplicate { "exclusive" } else { "none" };
            assert!(!closes_in_place(file, || assert_eq!(lock_on(path), expected)).await);
            assert_eq!(lock_on(path), expected);
            drop(duplicate);
        }
    });
}

#[test]
fn a_small_file_a_program_and_a_file_locked_from_outside_are_closed_in_place() {
    with_one_thread(async |path| {
        for (len, mode, is_locked) in [(1000, 0o644, false), (1 << 20, 0o755, false), (1 << 20, 0o644, true)] {
            let file = fs::File::options().write(true).create_new(true).mode(mode).open(path).await.unwrap();
            file.write_all(&pattern(len)).await.unwrap();
            if is_locked {
                rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive).unwrap();
            }
            assert!(closes_in_place(file, || ()).await, "{len} bytes, mode {mode:o}");
            std::fs::remove_file(path).unwrap();
        }
    });
}
