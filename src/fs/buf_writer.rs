//! [`BufWriter`]: small records gathered into large writes.

use super::File;
use super::open_file::OpenFile;
use super::run::copy_of;
use super::steps::{self, CHUNK};
use crate::buf::{Buf, PAGE, vec_cache};
use crate::io_loop::budget;
use crate::task::yield_now;
use std::future::poll_fn;
use std::{fmt, io, mem};

const DEFAULT_CAPACITY: usize = 256 * 1024;

/// The bytes of one write. For `O_DIRECT`, each is as far into a page of memory as it will be into one of the file.
#[derive(Default)]
pub(super) struct Batch {
    /// Padding up to `start`, and then the bytes. It has capacity up to `limit`, so it never moves.
    vec: Vec<u8>,
    start: usize,
    limit: usize,
}

impl Batch {
    /// For the next write at the position of a file that has nothing queued.
    pub(super) fn at_position(file: &OpenFile, capacity: usize) -> Batch {
        if file.traits().is_direct {
            return Batch::aligned(file.offset_in_page(), capacity);
        }
        Batch { vec: vec_cache::take(capacity), start: 0, limit: capacity }
    }

    fn aligned(offset_in_page: usize, capacity: usize) -> Batch {
        let vec = vec_cache::take_aligned(capacity, PAGE, offset_in_page);
        let start = vec.len();
        Batch { vec, start, limit: start + capacity }
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        self.limit - self.vec.len()
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.vec.extend_from_slice(bytes);
    }

    fn bytes(&self) -> &[u8] {
        &self.vec[self.start..]
    }

    /// Moves the bytes after the last page boundary to a new batch, which has room for `room` more.
    fn split_off_partial_page(&mut self, room: usize) -> Batch {
        let len = (self.vec.as_ptr_range().end.addr() % PAGE).min(self.bytes().len());
        let partial = &self.vec[self.vec.len() - len..];
        let mut next = Batch::aligned(partial.as_ptr().addr() % PAGE, room.saturating_add(len));
        next.push(partial);
        self.vec.truncate(self.vec.len() - len);
        next
    }
}

impl From<Batch> for Buf {
    fn from(batch: Batch) -> Buf {
        let mut bytes = Buf::from(batch.vec);
        bytes.advance(batch.start);
        bytes
    }
}

/// Gathers small writes to a [`File`], and fills the next buffer while the kernel writes the last one.
///
/// It writes at the file's position, or at the end in append mode. There a record is never split between two writes,
/// so several appenders do not cut into each other's records, unless the file is `O_DIRECT`.
///
/// An `O_DIRECT` file takes records of any size too. Whole pages are written directly. A flush writes the partial page
/// at the end through the page cache, so the file holds exactly the bytes written, with no padding.
///
/// A failure is returned by a later call, and by every one after that. Dropped with bytes unwritten, it writes them in
/// the background, even while the loop closes, and a failure then goes to the error handler, and fails a close
/// that is under way. Call [`close`](Self::close) to wait for them and get the error yourself.
///
/// ```
/// use ringloop::fs::{BufWriter, File};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("events");
/// # ringloop::run(async {
/// let mut log = BufWriter::new(File::create(&path).await?);
/// for number in 0..1000 {
///     log.write_all(format!("event {number}\n").as_bytes()).await?;
/// }
/// log.sync_data().await?;
/// log.close().await
/// # })??;
/// # assert_eq!(std::fs::read_to_string(&path)?.lines().count(), 1000);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct BufWriter {
    /// `None` only on the way out of `into_inner`.
    file: Option<File>,
    /// Has no room until the first write, after a flush, and after a failure.
    batch: Batch,
    capacity: usize,
    failure: Option<io::Error>,
}

impl BufWriter {
    /// A writer with two buffers of 256 KiB, which it takes only while it has bytes to hold.
    ///
    /// ```no_run
    /// # use ringloop::fs::{BufWriter, File};
    /// # async fn open() -> std::io::Result<()> {
    /// let log = BufWriter::new(File::options().append(true).create(true).open("access.log").await?);
    /// # Ok(()) }
    /// ```
    pub fn new(file: File) -> BufWriter {
        BufWriter::with_capacity(DEFAULT_CAPACITY, file)
    }

    /// A writer whose two buffers each hold `capacity` bytes, or one if that is zero.
    ///
    /// ```no_run
    /// # use ringloop::fs::{BufWriter, File};
    /// # async fn open() -> std::io::Result<()> {
    /// let file = File::options().write(true).create(true).direct(true).open("000042.sst").await?;
    /// let table = BufWriter::with_capacity(4 << 20, file);
    /// # Ok(()) }
    /// ```
    pub fn with_capacity(capacity: usize, file: File) -> BufWriter {
        BufWriter { file: Some(file), batch: Batch::default(), capacity: capacity.max(1), failure: None }
    }

    /// The file, which does not have the bytes that are still in the buffer.
    ///
    /// ```no_run
    /// # async fn size(log: &mut ringloop::fs::BufWriter) -> std::io::Result<u64> {
    /// log.flush().await?;
    /// Ok(log.get_ref().stat().await?.len())
    /// # }
    /// ```
    pub fn get_ref(&self) -> &File {
        self.file.as_ref().expect("it is taken only on the way out")
    }

    fn file(&mut self) -> &mut File {
        self.file.as_mut().expect("it is taken only on the way out")
    }

    /// Adds `bytes` to the buffer. It waits only if that is full and the one before is still being written.
    ///
    /// ```no_run
    /// # async fn append(log: &mut ringloop::fs::BufWriter, record: &[u8]) -> std::io::Result<()> {
    /// log.write_all(&(record.len() as u32).to_le_bytes()).await?;
    /// log.write_all(record).await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// A dropped call has taken none of its bytes, if they are no more than the capacity. Otherwise it may have taken
    /// a first part.
    #[inline]
    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if (1..=self.batch.room().min(CHUNK)).contains(&bytes.len()) {
            self.batch.push(bytes);
            return Ok(());
        }
        Box::pin(self.write_with_waits(bytes)).await
    }

    async fn write_with_waits(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            poll_fn(|cx| budget::poll_spend(cx)).await;
            return self.check();
        }
        let traits = self.get_ref().open.traits();
        let capacity = if traits.appends && !traits.is_direct { self.capacity.max(bytes.len()) } else { self.capacity };
        for part in bytes.chunks(capacity) {
            if part.len() > self.batch.room() {
                self.start_next_batch(capacity).await?;
            }
            steps::append(&mut self.batch.vec, part).await;
        }
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(copy_of(error)))
    }

    /// Waits for the write in flight. After a failure, nothing more may follow the gap.
    async fn wait_for_file(&mut self) -> io::Result<()> {
        self.check()?;
        poll_fn(|cx| self.get_ref().open.binding.poll_check(cx).map_ok(drop)).await?;
        let result = poll_fn(|cx| self.file().poll_ready_to_accept(cx)).await;
        // A call through `get_ref` may have been the one to hear of the failure.
        result.and_then(|()| self.get_ref().open.check_nothing_accepted_was_lost()).inspect_err(|error| {
            (self.failure, self.batch) = (Some(copy_of(error)), Batch::default());
        })
    }

    async fn start_next_batch(&mut self, capacity: usize) -> io::Result<()> {
        self.wait_for_file().await?;
        let file = self.get_ref().open.clone();
        let next = if file.traits().is_direct && !self.batch.bytes().is_empty() {
            self.batch.split_off_partial_page(capacity)
        } else {
            Batch::at_position(&file, capacity)
        };
        let full = mem::replace(&mut self.batch, next);
        if !full.bytes().is_empty() {
            file.write_accepted(full.into());
            // The kernel gets the write only when this turn ends.
            yield_now().await;
        }
        Ok(())
    }

    /// Waits until the kernel has every byte written so far.
    ///
    /// ```no_run
    /// # async fn publish(log: &mut ringloop::fs::BufWriter) -> std::io::Result<()> {
    /// log.write_all(b"ready\n").await?;
    /// log.flush().await // `tail -f` shows it now.
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The bytes are still written, once.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.wait_for_file().await?;
        self.write_rest();
        self.wait_for_file().await
    }

    fn write_rest(&mut self) {
        let rest = mem::take(&mut self.batch);
        if let Some(file) = &self.file
            && !rest.bytes().is_empty()
        {
            match file.open.check_nothing_accepted_was_lost() {
                Ok(()) => file.open.write_accepted(rest.into()),
                // They would follow a gap.
                Err(error) => file.open.lose(rest.bytes().len(), error),
            }
        }
    }

    /// Flushes, and waits until the device has the bytes, as [`File::sync_data`] does.
    ///
    /// ```no_run
    /// # async fn commit(log: &mut ringloop::fs::BufWriter) -> std::io::Result<()> {
    /// log.write_all(b"COMMIT 7\n").await?;
    /// log.sync_data().await // It now survives a power cut.
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`flush`](Self::flush) and [`File::sync_data`].
    pub async fn sync_data(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.get_ref().sync_data().await
    }

    /// Flushes, and returns the file, positioned after the last byte.
    ///
    /// ```no_run
    /// # async fn seal(table: ringloop::fs::BufWriter, checksum: u32) -> std::io::Result<()> {
    /// let file = table.into_inner().await?;
    /// file.write_all_at(&checksum.to_le_bytes(), 0).await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the writer.
    pub async fn into_inner(mut self) -> io::Result<File> {
        self.flush().await?;
        Ok(self.file.take().expect("only this takes it"))
    }

    /// Flushes, and closes the file as [`File::close`] does. It does not sync.
    ///
    /// ```no_run
    /// # async fn finish(report: ringloop::fs::BufWriter) -> std::io::Result<()> {
    /// report.close().await?;
    /// ringloop::fs::rename("report.tmp", "report.csv").await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the writer.
    pub async fn close(mut self) -> io::Result<()> {
        // The file keeps any failure until its close returns, so a drop in between loses none.
        self.write_rest();
        self.file.take().expect("only this takes it").close().await
    }
}

impl Drop for BufWriter {
    fn drop(&mut self) {
        self.write_rest();
    }
}

impl fmt::Debug for BufWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufWriter").field("file", self.get_ref()).field("buffered", &self.batch.bytes().len()).finish()
    }
}
