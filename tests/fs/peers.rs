//! A `File` on a pipe, socket or device, and how long accepted bytes wait for whoever is to take them.

use crate::fuse::{self, with_fuse};
use crate::support::*;
use ringloop::fs::{BufWriter, File};
use ringloop::{Handle, IoLoop};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};

fn as_file(fd: impl Into<OwnedFd>) -> File {
    fd.into().into()
}

/// The reading and the writing end of a pipe, and of a socket.
fn channels() -> [(std::fs::File, OwnedFd); 2] {
    let ((reader, writer), (left, right)) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    [(OwnedFd::from(reader).into(), writer.into()), (OwnedFd::from(left).into(), right.into())]
}

#[test]
fn pipes_and_sockets_carry_every_byte_and_keep_their_flags() {
    run(async {
        for (reader, writer) in channels() {
            let (reader, writer, bytes) = (File::from_std(reader), as_file(writer), pattern(3 << 20));
            let mut received = vec![0; bytes.len() - 3];
            ringloop::try_join!(writer.write_all(&bytes), reader.read_exact(&mut received)).unwrap();
            for file in [&reader, &writer] {
                assert!(!rustix::fs::fcntl_getfl(file.as_fd()).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
            }
            writer.close().await.unwrap();
            reader.into_std().await.expect("no more was read than was asked for").read_to_end(&mut received).unwrap();
            assert!(received == bytes);
        }
    });
}

#[test]
fn each_write_stays_one_record() {
    run(async {
        let (ours, peer) = UnixDatagram::pair().unwrap();
        let file = as_file(ours);
        for len in [1, 0, 100_000, 2] {
            assert_eq!(file.write(&pattern(len)).await.unwrap(), len);
            assert_eq!(peer.recv(&mut [0; 200_000]).unwrap(), len);
        }
    });
}

#[test]
fn a_fifo_whose_reader_has_gone_can_be_written_for_the_next() {
    isolated(|| {
        run(async {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("fifo");
            ringloop::fs::fifo::create(&path, 0o600).await.unwrap();
            let (first, writer) = (File::open(&path).await.unwrap(), File::create(&path).await.unwrap());
            first.close().await.unwrap();
            assert_eq!(kind(writer.write_all(b"lost").await), ErrorKind::BrokenPipe);
            let (second, mut word) = (File::open(&path).await.unwrap(), [0; 4]);
            writer.write_all(b"next").await.and(second.read_exact(&mut word).await).unwrap();
            assert_eq!(&word, b"next");
        });
    });
}

#[test]
fn a_dropped_file_gives_up_a_dropped_write_at_once_and_accepted_bytes_after_the_linger_timeout() {
    isolated(|| {
        run_with(IoLoop::builder().linger_timeout(millis(20)), async {
            let (reports, bytes) = (collect_reports(&Handle::current()), pattern(1 << 20));
            for is_accepted in [false, true] {
                for (mut reader, writer) in channels() {
                    let file = as_file(writer);
                    if is_accepted {
                        BufWriter::with_capacity(bytes.len(), file).write_all(&bytes).await.unwrap();
                        until(|| !reports.borrow().is_empty()).await;
                    } else {
                        assert!(ringloop::time::timeout(millis(20), file.write_all(&bytes)).await.is_err());
                        drop(file);
                    }
                    until(|| Handle::current().stats().operations_in_flight() == 0).await;
                    let mut received = Vec::new();
                    reader.read_to_end(&mut received).expect("the file has closed");
                    assert!(received.len() < bytes.len() && bytes.starts_with(&received));
                    let reports = reports.take();
                    assert_eq!(reports.len(), usize::from(is_accepted), "{reports:?}");
                    assert!(reports.iter().all(|report| report.contains("did not take them in the time allowed")));
                }
            }
        });
    });
}

#[test]
fn a_writer_that_is_kept_waits_for_its_reader_without_limit_until_the_loop_closes() {
    let settings = IoLoop::builder().linger_timeout(millis(1)).close_timeout(millis(20));
    for (_stalled, writer) in channels() {
        let io_loop = settings.build().unwrap();
        let (reports, mut writer) =
            (collect_reports(&io_loop.handle()), BufWriter::with_capacity(1 << 20, as_file(writer)));
        with_deadline(|| {
            io_loop.run_until_complete(async {
                writer.write_all(&pattern(1 << 20)).await.unwrap();
                assert!(ringloop::time::timeout(millis(50), writer.flush()).await.is_err());
            });
            assert!(reports.borrow().is_empty());
            assert_eq!(kind(io_loop.close()), ErrorKind::TimedOut);
        });
        drop(writer);
        assert_eq!(reports.take().len(), 1);
    }
}

/// Drops a writer of `len` bytes as its loop closes, and gives what the close says.
fn write_and_close(file: std::fs::File, len: usize) -> std::io::Result<()> {
    let io_loop = IoLoop::builder().close_timeout(millis(10)).build()?;
    collect_reports(&io_loop.handle());
    io_loop.run_until_complete(async { BufWriter::with_capacity(len, file.into()).write_all(&pattern(len)).await })?;
    io_loop.close()
}

#[test]
fn a_loops_close_waits_for_a_slow_server_and_fails_for_one_that_is_stuck() {
    with_fuse(b"", async |fuse| {
        for (len, recovers) in [(1 << 20, true), (100, false)] {
            let file = std::fs::File::options().write(true).open(&fuse.path).unwrap();
            fuse.with(|state| state.stalls = Some(fuse::WRITE));
            let program = std::thread::spawn(move || write_and_close(file, len));
            until(|| fuse.with(|state| state.is_stalled)).await;
            if recovers {
                ringloop::time::sleep(millis(200)).await;
                fuse.with(|state| (state.stalls, state.is_stalled) = (None, false));
                program.join().unwrap().unwrap();
                assert!(fuse.with(|state| state.contents == pattern(len)));
            } else {
                let error = program.join().unwrap().unwrap_err().to_string();
                assert!(error.contains("100 bytes that a file had accepted were not written"), "{error}");
            }
        }
    });
}
