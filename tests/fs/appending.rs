//! An append is one write, by whichever way it is made, so that no other appender's bytes come inside it.

use crate::disk::with_disk;
use crate::support::*;
use ringloop::fs::{BufWriter, File};
use std::io::{IoSlice, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

const WAYS: usize = 10;

async fn as_stdout(file: std::fs::File, write: impl Future<Output = std::io::Result<()>>) -> std::io::Result<()> {
    let harness = std::io::stdout().as_fd().try_clone_to_owned()?;
    // The harness says so if a test takes long, and that must not land in the file.
    let _silence = std::io::stdout().lock();
    rustix::stdio::dup2_stdout(file)?;
    let written = write.await;
    rustix::stdio::dup2_stdout(harness).map_err(Into::into).and(written)
}

/// Appends `record` `count` times.
async fn append(way: usize, path: &Path, record: &[u8], count: usize) -> std::io::Result<()> {
    let by_std = || std::fs::File::options().append(true).open(path).unwrap();
    #[allow(unused_mut, reason = "only the traits need it")]
    let mut file = File::options().append(true).open(path).await?;
    let (adopted, mut writer) = (File::from_std(by_std()), BufWriter::new(by_std().into()));
    for _ in 0..count {
        match way {
            0 => file.write_all(record).await,
            1 => file.write_all_owned(record.to_vec()).await.0,
            2 => file.write_all_at(record, 7).await,
            3 => file.write_all_vectored_at(&[IoSlice::new(&record[..9]), IoSlice::new(&record[9..])], 0).await,
            4 => file.write_all_vectored_owned_at(record.chunks(1000).map(Vec::from).collect(), 0).await.0,
            5 => adopted.write_all(record).await,
            6 => writer.write_all(record).await,
            7 => as_stdout(by_std(), async { ringloop::io::stdout().write_all(record).await }).await,
            #[cfg(feature = "tokio")]
            8 => tokio::io::AsyncWriteExt::write_all(&mut file, record).await,
            #[cfg(feature = "tokio")]
            9 => {
                let write = async {
                    let mut stdout = ringloop::io::stdout();
                    tokio::io::AsyncWriteExt::write_all(&mut stdout, record).await.and(stdout.flush().await)
                };
                as_stdout(by_std(), write).await
            }
            _ => Ok(()),
        }?;
    }
    file.close().await.and(writer.close().await)
}

/// Appends `count` records of `len` bytes in each way, beside a thread that appends single zeroes.
fn assert_whole(folder: &Path, len: usize, count: usize) {
    for way in 0..WAYS {
        let (path, is_done, record) = (folder.join("log"), AtomicBool::new(false), vec![1; len]);
        let mut rival = std::fs::File::options().append(true).create_new(true).open(&path).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    rival.write_all(&[0]).unwrap();
                    thread::sleep(std::time::Duration::from_micros(50));
                }
            });
            let _stop = OnDrop(|| is_done.store(true, Relaxed));
            run(append(way, &path, &record, count)).unwrap();
        });
        let stored = std::fs::read(&path).unwrap();
        let mut rest = &stored[..];
        while let Some(start) = rest.iter().position(|&byte| byte != 0) {
            rest = rest[start..].strip_prefix(&record[..]).unwrap_or_else(|| panic!("way {way} tore a record"));
        }
        std::fs::remove_file(path).unwrap();
    }
}

#[test]
fn a_record_larger_than_any_buffer_is_whole() {
    isolated(|| assert_whole(tempfile::tempdir().unwrap().path(), 2_200_001, 3));
}

/// On XFS the kernel would first try it on the loop's thread. That stops short when the disk is behind, and a worker
/// then appends the rest separately. It is too rare to wait for, so this looks at who made the write.
#[test]
fn on_xfs_an_append_is_made_by_a_worker_alone() {
    with_disk("xfs", 512, |disk| {
        let path = disk.root.join("log");
        std::fs::write(&path, "").unwrap();
        let dirtied_here = || {
            let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
            counts.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse::<usize>().ok())
        };
        let Some(before) = dirtied_here() else { return crate::skipped("the kernel counts no thread's writes") };
        for way in 0..WAYS {
            run(append(way, &path, &[1; 100_000], 20)).unwrap();
            assert!(dirtied_here().unwrap() - before < 100_000, "way {way}");
        }
        std::fs::remove_file(path).unwrap();
        assert_whole(&disk.root, 250_001, 20);
    });
}

#[test]
fn an_append_with_an_offset_leaves_the_position() {
    run(async {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file = File::options().append(true).open(&log).await.unwrap();
        file.write_all(b"one").await.and(file.write_all_at(b"two", 1).await).unwrap();
        assert_eq!((std::fs::read(&log).unwrap(), file.stream_position().await.unwrap()), (b"onetwo".into(), 3));
    });
}
