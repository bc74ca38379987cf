//! When a closed file is really let go of. Each test is isolated, as another's child would hold its descriptors.

use crate::support::*;
use ringloop::fs;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const ROUNDS: usize = 2_000;

fn open_at_once(fifo: &Path, for_writing: bool) -> std::io::Result<std::fs::File> {
    std::fs::File::options().read(!for_writing).write(for_writing).custom_flags(libc::O_NONBLOCK).open(fifo)
}

#[test]
fn a_fifo_that_was_read_whole_has_no_reader_left_to_mislead_the_next_writer() {
    isolated(|| {
        run(async {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("fifo");
            fs::fifo::create(&path, 0o600).await.unwrap();
            for round in 0..ROUNDS {
                let write = async {
                    loop {
                        match open_at_once(&path, true) {
                            Ok(mut writer) => break writer.write_all(b"hi"),
                            Err(_) => turns(1).await,
                        }
                    }
                };
                assert_eq!(ringloop::try_join!(fs::read(&path), write).unwrap().0, b"hi");
                let refusal = open_at_once(&path, true).err().and_then(|error| error.raw_os_error());
                assert_eq!(refusal, Some(libc::ENXIO), "round {round}");
            }
        });
    });
}

#[test]
fn a_fifo_that_was_written_whole_has_no_writer_left() {
    isolated(|| {
        run(async {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("fifo");
            fs::fifo::create(&path, 0o600).await.unwrap();
            let mut reader = open_at_once(&path, false).unwrap();
            for round in 0..ROUNDS {
                fs::write(&path, "hi").await.unwrap();
                assert_eq!(reader.read_to_end(&mut Vec::new()).ok(), Some(2), "round {round}");
            }
        });
    });
}
