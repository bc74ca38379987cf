//! When a closed file is really let go of.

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
