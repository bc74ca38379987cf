//! [`BufWriter`]: small records gathered into large writes.

use super::calls::{STEP, append_in_steps, loop_of};
use super::file::File;
use super::open_file::OpenFile;
use super::turns::{Batch, Turns};
use crate::io_loop::budget;
use crate::sys::copy_of;
use crate::task::yield_now;
use std::future::poll_fn;
use std::{fmt, io, mem};

const DEFAULT_CAPACITY: usize = 256 * 1024;

/// Gathers small writes to a [`File`], and fills the next buffer while the kernel writes the last one.
///
/// It writes at the file's position, or at the end in append mode. There a record is never split between two writes,
/// so several appenders do not cut into each other's records, unless the file is `O_DIRECT`.
///
/// An `O_DIRECT` file takes records of any size too. Whole pages are written directly. A flush writes the partial page
/// at the end through the page cache, so the file holds exactly the bytes written, with no padding.
///
/// A failure is returned by a later call, and by every one after that. Dropped with bytes unwritten, it writes them in
/// the background, even while the loop closes, for as long as that makes progress. A failure then goes to the error
/// handler, and fails a close that is under way. Call [`close`](Self::close) to wait for them and get the error yourself.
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
    pub fn new(file: File) -> BufWriter {
        BufWriter::with_capacity(DEFAULT_CAPACITY, file)
    }

    /// A writer whose two buffers each hold `capacity` bytes, or one if that is zero.
    pub fn with_capacity(capacity: usize, file: File) -> BufWriter {
        BufWriter { file: Some(file), batch: Batch::default(), capacity: capacity.max(1), failure: None }
    }

    /// The file, which does not have the bytes that are still in the buffer.
    pub fn get_ref(&self) -> &File {
        self.file.as_ref().expect("it is taken only on the way out")
    }

    fn open_file(&self) -> &OpenFile {
        &self.get_ref().turns.file
    }

    fn turns(&mut self) -> &mut Turns {
        &mut self.file.as_mut().expect("it is taken only on the way out").turns
    }

    /// Adds `bytes` to the buffer. It waits only if that is full and the one before is still being written.
    ///
    /// # Cancel safety
    ///
    /// A dropped call has taken none of its bytes, if they are no more than the capacity. Otherwise it may have taken
    /// a first part.
    #[inline]
    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if (1..=self.batch.room().min(STEP)).contains(&bytes.len()) {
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
        let traits = self.open_file().traits();
        let capacity = if traits.appends && !traits.is_direct { self.capacity.max(bytes.len()) } else { self.capacity };
        for part in bytes.chunks(capacity) {
            if part.len() > self.batch.room() {
                self.start_next_batch(capacity).await?;
            }
            append_in_steps(&mut self.batch.vec, part).await;
        }
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(copy_of(error)))
    }

    /// Waits for the write in flight. After a failure, nothing more may follow the gap.
    async fn wait_for_file(&mut self) -> io::Result<()> {
        self.check()?;
        loop_of(&self.open_file().binding).await?;
        let result = poll_fn(|cx| self.turns().poll_ready_to_accept(cx)).await;
        // A call through `get_ref` may have been the one to hear of the failure.
        result.and_then(|()| self.open_file().ledger.check_no_gap()).inspect_err(|error| {
            (self.failure, self.batch) = (Some(copy_of(error)), Batch::default());
        })
    }

    async fn start_next_batch(&mut self, capacity: usize) -> io::Result<()> {
        self.wait_for_file().await?;
        let next = if self.open_file().traits().is_direct && !self.batch.bytes().is_empty() {
            self.batch.split_off_partial_page(capacity)
        } else {
            Batch::at_position(self.open_file(), capacity)
        };
        let full = mem::replace(&mut self.batch, next);
        if !full.bytes().is_empty() {
            self.turns().accept(full);
            // The kernel gets the write only when this turn ends.
            yield_now().await;
        }
        Ok(())
    }

    /// Waits until the kernel has every byte written so far.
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
        if rest.bytes().is_empty() {
            return;
        }
        let file = self.open_file();
        match file.ledger.check_no_gap() {
            Ok(()) => self.turns().accept(rest),
            Err(error) => file.ledger.lose(file.handle(), rest.bytes().len(), error),
        }
    }

    /// Flushes, and waits until the device has the bytes, as [`File::sync_data`] does.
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
    /// # Cancel safety
    ///
    /// Dropping the call drops the writer.
    pub async fn into_inner(mut self) -> io::Result<File> {
        self.flush().await?;
        Ok(self.file.take().expect("only this takes it"))
    }

    /// Flushes, and closes the file as [`File::close`] does. It does not sync.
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
