//! Reading and writing at the file position. These calls run one at a time, in the order of their first poll.

use super::File;
use super::cursor::Cursor;
use super::open_file::{CHUNK, OpenFile, progress, unexpected_end};
use crate::io::push_utf8;
use crate::io_loop::Handle;
use crate::sync::MutexGuard;
use crate::sys::find_byte;
use std::future::poll_fn;
use std::io::{self, SeekFrom};
use std::task::{Context, Poll, ready};

/// How much is read at a time where the caller has not said.
const READ_AHEAD: usize = 64 * 1024;

impl Cursor {
    fn poll_read(&mut self, cx: &mut Context<'_>, file: &OpenFile, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let handle = ready!(self.poll_begin(cx, file))?;
        if let Some(result) = self.read_in_place(handle, file, into) {
            return Poll::Ready(result);
        }
        if self.ahead.is_empty() && !into.is_empty() {
            ready!(self.poll_more(cx, file, into.len()))?;
        }
        let count = into.len().min(self.ahead.len());
        into[..count].copy_from_slice(&self.ahead[..count]);
        self.consume(count);
        Poll::Ready(Ok(count))
    }

    /// Reads ahead, as many bytes at a time as `lacking` says, until that is none. Gives false at the end.
    async fn fill(&mut self, file: &OpenFile, mut lacking: impl FnMut(&[u8]) -> usize) -> io::Result<bool> {
        while let most @ 1.. = lacking(&self.ahead) {
            if poll_fn(|cx| self.poll_more(cx, file, most)).await? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn write(&mut self, handle: &Handle, file: &OpenFile, bytes: &[u8]) -> io::Result<usize> {
        // One system call for a whole record, so that those of other appenders cannot come in between.
        let len = if file.traits().appends { bytes.len() } else { bytes.len().min(CHUNK) };
        file.binding.check()?;
        self.start_write(handle, file, file.copy_of(&bytes[..len]))?;
        poll_fn(|cx| self.poll_written(cx, file)).await
    }
}

impl File {
    async fn turn(&self) -> io::Result<(MutexGuard<'_, Cursor>, &Handle)> {
        let mut cursor = self.cursor.lock().await;
        let handle = poll_fn(|cx| cursor.poll_begin(cx, &self.open)).await?;
        Ok((cursor, handle))
    }

    /// Reads some bytes into `buf`, and returns their number; 0 at the end.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        let mut cursor = self.cursor.lock().await;
        poll_fn(|cx| cursor.poll_read(cx, &self.open, buf)).await
    }

    /// Fills `buf`, or fails with `UnexpectedEof`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Neither a dropped call nor a failed one moves the position.
    pub async fn read_exact(&self, buf: &mut [u8]) -> io::Result<()> {
        let (mut cursor, _) = self.turn().await?;
        if !cursor.fill(&self.open, |ahead| buf.len().saturating_sub(ahead.len())).await? {
            return Err(unexpected_end());
        }
        buf.copy_from_slice(&cursor.ahead[..buf.len()]);
        cursor.consume(buf.len());
        Ok(())
    }

    async fn read_delimited(&self, delimiter: u8, take: impl FnOnce(&[u8]) -> io::Result<()>) -> io::Result<usize> {
        let ((mut cursor, _), limit, mut searched) = (self.turn().await?, self.line_limit(), 0);
        let lacking = |ahead: &[u8]| {
            let position = find_byte(delimiter, &ahead[searched..]);
            searched = position.map_or(ahead.len(), |position| searched + position);
            if position.is_some() || searched > limit { 0 } else { READ_AHEAD }
        };
        let found = cursor.fill(&self.open, lacking).await?;
        if searched > limit {
            return Err(crate::io::line_too_long(limit));
        }
        let len = searched + usize::from(found);
        take(&cursor.ahead[..len])?;
        cursor.consume(len);
        Ok(len)
    }

    /// Appends the next line, with its `\n`, to `line`, and returns its length in bytes; 0 at the end.
    ///
    /// It reads ahead, so there is no need for a buffered reader, and changes that others make may show late.
    ///
    /// # Errors
    ///
    /// `InvalidData` if the line is not UTF-8 or is over the [limit](Self::set_line_limit). The position stays: get
    /// past the line with [`skip_until`](Self::skip_until).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_line(&self, line: &mut String) -> io::Result<usize> {
        self.read_delimited(b'\n', |bytes| push_utf8(line, bytes)).await
    }

    /// As [`read_line`](Self::read_line), for any bytes up to and including `delimiter`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_until(&self, delimiter: u8, buf: &mut Vec<u8>) -> io::Result<usize> {
        self.read_delimited(delimiter, |bytes| io::Write::write_all(buf, bytes)).await
    }

    /// Moves past the next `delimiter`, or to the end, and returns how far that was. No limit applies.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have moved part of the way. Calling again finishes the job.
    pub async fn skip_until(&self, delimiter: u8) -> io::Result<usize> {
        let ((mut cursor, _), mut skipped) = (self.turn().await?, 0);
        while cursor.fill(&self.open, |ahead| if ahead.is_empty() { READ_AHEAD } else { 0 }).await? {
            let position = find_byte(delimiter, &cursor.ahead);
            let count = position.map_or(cursor.ahead.len(), |position| position + 1);
            cursor.consume(count);
            skipped += count;
            if position.is_some() {
                break;
            }
        }
        Ok(skipped)
    }

    async fn turn_with_the_rest(&self) -> io::Result<MutexGuard<'_, Cursor>> {
        let (mut cursor, _) = self.turn().await?;
        // A multiple of any block size, for `O_DIRECT`.
        cursor.fill(&self.open, |ahead| ahead.len().next_multiple_of(READ_AHEAD).max(READ_AHEAD)).await?;
        Ok(cursor)
    }

    /// Appends the rest of the file to `buf`, and returns the number of bytes.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Neither a dropped call nor a failed one moves the position.
    pub async fn read_to_end(&self, buf: &mut Vec<u8>) -> io::Result<usize> {
        let rest = self.turn_with_the_rest().await?.take_all();
        let count = rest.len();
        if buf.capacity() == 0 {
            *buf = rest.into()
        } else {
            buf.extend_from_slice(&rest)
        }
        Ok(count)
    }

    /// As [`read_to_end`](Self::read_to_end), for text. Fails with `InvalidData` if it is not UTF-8.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Neither a dropped call nor a failed one moves the position.
    pub async fn read_to_string(&self, text: &mut String) -> io::Result<usize> {
        let mut cursor = self.turn_with_the_rest().await?;
        push_utf8(text, &cursor.ahead)?;
        Ok(cursor.take_all().len())
    }

    /// Writes some of `bytes`, and returns their number once the kernel has them.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may write any first part of its bytes. The position moves past that part, later calls wait for
    /// it, and its failure goes to the error handler.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let (mut cursor, handle) = self.turn().await?;
        cursor.write(handle, &self.open, bytes).await
    }

    /// Writes all of `bytes`, and returns once the kernel has them.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let (mut cursor, handle) = self.turn().await?;
        while !bytes.is_empty() {
            bytes = &bytes[progress(cursor.write(handle, &self.open, bytes).await)?..];
        }
        Ok(())
    }

    /// Waits for the calls at the file position that came before, dropped writes included. Nothing is buffered.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn flush(&self) -> io::Result<()> {
        self.turn().await.map(drop)
    }

    /// Moves the position, and returns it.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn seek(&self, to: SeekFrom) -> io::Result<u64> {
        self.turn().await?.0.seek(&self.open, to)
    }

    /// Moves the position to the start.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn rewind(&self) -> io::Result<()> {
        self.seek(SeekFrom::Start(0)).await.map(drop)
    }

    /// The position.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn stream_position(&self) -> io::Result<u64> {
        self.seek(SeekFrom::Current(0)).await
    }
}

/// For the adapters' read traits, which have the file to themselves.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
impl File {
    pub(crate) fn poll_fill_buf(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let cursor = self.cursor.get_mut();
        ready!(cursor.poll_begin(cx, &self.open))?;
        if cursor.ahead.is_empty() {
            ready!(cursor.poll_more(cx, &self.open, READ_AHEAD))?;
        }
        Poll::Ready(Ok(&cursor.ahead))
    }

    pub(crate) fn discard(&mut self, count: usize) {
        self.cursor.get_mut().consume(count);
    }
}
