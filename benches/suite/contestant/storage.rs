//! What a storage engine does with files, apart from random reads: small records, metadata, and many small files.

use super::{Role, TIME, nanos_each};
use crate::suite::Player;
use ringloop::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// The blocking calls of std, with its buffers.
pub const STD: Player = Player {
    name: "std",
    plays: |role| matches!(role, Role::Storage { work: Work::WriteRecords | Work::ReadRecords }),
    play: |role| match role {
        Role::Storage { work } => ringloop::run(measure::<Std>(work))?,
        _ => Err(io::Error::other("this player has no such role")),
    },
};

const RECORD: usize = 100;
const RECORDS: usize = 200_000;
const SMALL_FILE: usize = 1000;
const SMALL_FILES: usize = 1024;
const AT_ONCE: usize = 64;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    /// Nanoseconds per 100 B record written to a new file through a buffer, and flushed at the end
    WriteRecords,
    /// Nanoseconds per 100 B record read from a cached file by `read_exact`
    ReadRecords,
    /// Nanoseconds for the metadata of a file, 64 at a time
    Metadata,
    /// Nanoseconds to open, read and close a cached file of 1,000 B, one at a time
    SmallFile,
    /// The same, 64 at a time
    SmallFiles,
}

fn record(number: usize) -> [u8; RECORD] {
    let mut record = [0x5a; RECORD];
    record[..8].copy_from_slice(&(number as u64).to_le_bytes());
    record
}

fn check(read: &[u8; RECORD], number: usize) {
    assert!(read[..8] == (number as u64).to_le_bytes(), "a read returned the wrong record");
}

/// Each item is that library's ordinary way.
pub trait Files: 'static {
    /// Appends `RECORDS` records.
    async fn write_records(path: &Path) -> io::Result<()>;
    async fn read_records(path: &Path) -> io::Result<()>;
    async fn len(path: &Path) -> io::Result<u64>;
    async fn read(path: &Path) -> io::Result<Vec<u8>>;
    /// Spawns at once; the result joins.
    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future;
}

pub struct Ringloop;

impl Files for Ringloop {
    async fn write_records(path: &Path) -> io::Result<()> {
        let mut file = fs::BufWriter::new(fs::File::create_new(path).await?);
        for number in 0..RECORDS {
            file.write_all(&record(number)).await?;
        }
        file.close().await
    }

    async fn read_records(path: &Path) -> io::Result<()> {
        let (file, mut read) = (fs::File::open(path).await?, [0; RECORD]);
        for number in 0..RECORDS {
            file.read_exact(&mut read).await?;
            check(&read, number);
        }
        Ok(())
    }

    async fn len(path: &Path) -> io::Result<u64> {
        Ok(fs::stat(path).await?.len())
    }

    async fn read(path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path).await
    }

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        ringloop::spawn(task)
    }
}

pub struct Tokio;

impl Files for Tokio {
    async fn write_records(path: &Path) -> io::Result<()> {
        use tokio::io::AsyncWriteExt;
        let mut file = tokio::io::BufWriter::new(tokio::fs::File::create_new(path).await?);
        for number in 0..RECORDS {
            file.write_all(&record(number)).await?;
        }
        file.flush().await
    }

    async fn read_records(path: &Path) -> io::Result<()> {
        use tokio::io::AsyncReadExt;
        let (mut file, mut read) = (tokio::io::BufReader::new(tokio::fs::File::open(path).await?), [0; RECORD]);
        for number in 0..RECORDS {
            file.read_exact(&mut read).await?;
            check(&read, number);
        }
        Ok(())
    }

    async fn len(path: &Path) -> io::Result<u64> {
        Ok(tokio::fs::metadata(path).await?.len())
    }

    async fn read(path: &Path) -> io::Result<Vec<u8>> {
        tokio::fs::read(path).await
    }

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        tokio::task::spawn_local(task)
    }
}

/// Nothing here waits, so the loop that drives it costs nothing.
struct Std;

impl Files for Std {
    async fn write_records(path: &Path) -> io::Result<()> {
        let mut file = io::BufWriter::new(std::fs::File::create_new(path)?);
        (0..RECORDS).try_for_each(|number| file.write_all(&record(number)))?;
        file.flush()
    }

    async fn read_records(path: &Path) -> io::Result<()> {
        let (mut file, mut read) = (io::BufReader::new(std::fs::File::open(path)?), [0; RECORD]);
        (0..RECORDS).try_for_each(|number| file.read_exact(&mut read).map(|()| check(&read, number)))
    }

    async fn len(path: &Path) -> io::Result<u64> {
        Ok(std::fs::metadata(path)?.len())
    }

    async fn read(path: &Path) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future {
        task
    }
}

/// Prints the figure.
pub async fn measure<F: Files>(work: Work) -> io::Result<()> {
    // Beside this program, because a temporary folder may be in memory.
    let folder = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
    let records = folder.path().join("records");
    let figure = match work {
        Work::WriteRecords => write_records::<F>(&records).await?,
        Work::ReadRecords => {
            Std::write_records(&records).await?;
            nanos_each(TIME, async || F::read_records(&records).await.map(|()| RECORDS).expect("cannot read")).await
        }
        Work::Metadata => visit::<F>(folder.path(), AT_ONCE, async |path| Ok(F::len(path).await? as usize)).await?,
        Work::SmallFile => visit::<F>(folder.path(), 1, async |path| Ok(F::read(path).await?.len())).await?,
        Work::SmallFiles => visit::<F>(folder.path(), AT_ONCE, async |path| Ok(F::read(path).await?.len())).await?,
    };
    println!("{figure:.2}");
    Ok(())
}

/// The median of several files. Checking and removing each is not timed.
async fn write_records<F: Files>(path: &Path) -> io::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..9 {
        let start = std::time::Instant::now();
        F::write_records(path).await?;
        times.push(start.elapsed());
        assert_eq!(std::fs::File::open(path)?.seek(io::SeekFrom::End(0))?, (RECORDS * RECORD) as u64);
        Std::read_records(path).await.and_then(|()| std::fs::remove_file(path))?;
    }
    times.sort();
    Ok(times[times.len() / 2].as_nanos() as f64 / RECORDS as f64)
}

/// Has `tasks` tasks share a folder of small files, and find the length of each by `len_of`.
async fn visit<F: Files>(
    folder: &Path,
    tasks: usize,
    len_of: impl AsyncFn(&Path) -> io::Result<usize> + Copy + 'static,
) -> io::Result<f64> {
    let paths: std::rc::Rc<[PathBuf]> = (0..SMALL_FILES).map(|number| folder.join(number.to_string())).collect();
    paths.iter().try_for_each(|path| std::fs::write(path, [0x5a; SMALL_FILE]))?;
    let visited = std::rc::Rc::new(std::cell::Cell::new(0));
    let visit_all = async || {
        let share = |first| {
            let (paths, visited) = (paths.clone(), visited.clone());
            F::spawn(async move {
                for path in paths.iter().skip(first).step_by(tasks) {
                    assert_eq!(len_of(path).await.expect("cannot reach a small file"), SMALL_FILE);
                    visited.update(|count| count + 1);
                }
            })
        };
        super::join_all((0..tasks).map(share)).await;
        assert_eq!(visited.take(), SMALL_FILES, "a task failed");
        SMALL_FILES
    };
    Ok(nanos_each(TIME, visit_all).await)
}
