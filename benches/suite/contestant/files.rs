//! Random 4 KiB reads of a file in which every block starts with its own offset.

use super::{Runtime, join_all};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub const BLOCK: usize = 4096;
const BLOCKS: u64 = 65_536;

/// The file to read. It has no name, so it goes when its process does.
pub struct Scratch(File);

impl Scratch {
    /// Beside this program, because a temporary folder may be in memory. It stays in the page cache.
    pub fn new() -> io::Result<Scratch> {
        let mut file = tempfile::tempfile_in(std::env::current_exe()?.with_file_name(""))?;
        let mut block = [0x5a; BLOCK];
        for index in 0..BLOCKS {
            block[..8].copy_from_slice(&(index * BLOCK as u64).to_le_bytes());
            file.write_all(&block)?;
        }
        file.sync_all()?;
        Ok(Scratch(file))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

/// What all the tasks of a measurement share.
struct Tally {
    warm_up: Duration,
    time: Duration,
    /// Set by the first read, so that opening the files is not timed.
    warm_at: Cell<Option<Instant>>,
    reads: Cell<u64>,
    /// The clock and the count of reads when the warm-up ended, and when the measurement did.
    first: Cell<Option<(Instant, u64)>>,
    last: Cell<Option<(Instant, u64)>>,
}

impl Tally {
    fn look_at_clock(&self) {
        let now = Instant::now();
        let warm_at = self.warm_at.get().unwrap_or(now + self.warm_up);
        self.warm_at.set(Some(warm_at));
        match self.first.get() {
            None if now >= warm_at => self.first.set(Some((now, self.reads.get()))),
            Some((first, _)) if now >= first + self.time => self.last.set(Some((now, self.reads.get()))),
            _ => {}
        }
    }
}

/// One task's share of the reads.
pub struct Reads {
    pub path: PathBuf,
    pub direct: bool,
    random: fastrand::Rng,
    offset: u64,
    tally: Rc<Tally>,
}

impl Reads {
    pub fn open(&self) -> io::Result<File> {
        File::options().read(true).custom_flags(if self.direct { libc::O_DIRECT } else { 0 }).open(&self.path)
    }

    /// Where to read next, until the time is up.
    pub fn next_offset(&mut self) -> Option<u64> {
        self.offset = self.random.u64(..BLOCKS) * BLOCK as u64;
        self.tally.last.get().is_none().then_some(self.offset)
    }

    /// Counts a read, and panics if `block` is not the one asked for.
    pub fn check(&self, block: &[u8]) {
        assert!(block.len() == BLOCK && block[..8] == self.offset.to_le_bytes(), "a read returned the wrong bytes");
        self.tally.reads.update(|reads| reads + 1);
        if self.tally.reads.get().is_multiple_of(64) && self.tally.last.get().is_none() {
            self.tally.look_at_clock();
        }
    }
}

/// A buffer, and a block of it that is aligned for O_DIRECT.
pub fn aligned_block() -> (Vec<u8>, Range<usize>) {
    let buffer = vec![0; 2 * BLOCK];
    let start = buffer.as_ptr().align_offset(BLOCK);
    (buffer, start..start + BLOCK)
}

pub async fn read<R: Runtime>(path: &Path, direct: bool, tasks: u64, time: Duration) -> f64 {
    let (warm_at, reads, first, last) = Default::default();
    let tally = Rc::new(Tally { warm_up: time / 5, time, warm_at, reads, first, last });
    join_all((0..tasks).map(|_| {
        let reads = Reads { path: path.into(), direct, random: fastrand::Rng::new(), offset: 0, tally: tally.clone() };
        R::spawn(async { R::read_blocks(reads).await.expect("cannot read the scratch file") })
    }))
    .await;
    let (first, last) = tally.first.get().zip(tally.last.get()).expect("the readers stopped early");
    (last.0 - first.0).as_nanos() as f64 / (last.1 - first.1) as f64
}
