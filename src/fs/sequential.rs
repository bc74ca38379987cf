//! Reading and writing at the file position. These calls run one at a time, in the order of their first poll.

use super::cursor::{Cursor, Fetcher};
use super::descriptor::Kind;
use super::open_file::OpenFile;
use super::route::BUFFER_SIZE;
use super::steps;
use super::transfer::{progress, unexpected_end};
use super::{File, FileBuf};
use crate::buf::Buf;
use crate::io::{ReadBuffer, Search, push_utf8};
use crate::sync::MutexGuard;
use std::future::poll_fn;
use std::io::{self, IoSlice, SeekFrom};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// A write's turn. On a stream, such as a terminal, writes take turns only with each other.
#[expect(dead_code, reason = "held for their destructors")]
enum WriteTurn<'a> {
    WithReads(MutexGuard<'a, Cursor>),
    Apart(MutexGuard<'a, ()>),
}

impl Cursor {
    /// Reads ahead, as many bytes at a time as `lacking` says, until that is none. Gives false at the end.
    async fn fill(&mut self, file: &Rc<OpenFile>, mut lacking: impl FnMut(&[u8]) -> usize) -> io::Result<bool> {
        poll_fn(|cx| self.poll_buffer(file, 0, |buffer, file| buffer.poll_fill(file, cx, &mut lacking))).await
    }

    /// Reads ahead to the end.
    async fn fill_to_end(&mut self, file: &Rc<OpenFile>) -> io::Result<()> {
        file.position.end_reads();
        // Fills the buffer that it has, and then doubles it.
        let lacking =
            |unread: &[u8]| if unread.len() < BUFFER_SIZE / 2 { BUFFER_SIZE - unread.len() } else { unread.len() };
        self.fill(file, lacking).await.map(drop)
    }
}

impl File {
    async fn read_turn(&self) -> io::Result<MutexGuard<'_, Cursor>> {
        let mut cursor = self.cursor.lock().await;
        poll_fn(|cx| cursor.poll_begin(cx, &self.open)).await?;
        Ok(cursor)
    }

    /// Makes one of the buffer's reads, in its turn.
    async fn read_through_buffer<T>(
        &self,
        mut read: impl FnMut(&mut ReadBuffer, &mut Fetcher<'_>, &Context<'_>) -> Poll<T>,
    ) -> io::Result<T> {
        let mut cursor = self.read_turn().await?;
        let output =
            poll_fn(|cx| cursor.poll_buffer(&self.open, BUFFER_SIZE, |buffer, file| read(buffer, file, cx))).await;
        Cursor::end_read(&self.open, 0);
        Ok(output)
    }

    async fn queue_for_write(&self) -> WriteTurn<'_> {
        if self.open.kind().is_stream() {
            WriteTurn::Apart(self.stream_writes.lock().await)
        } else {
            WriteTurn::WithReads(self.cursor.lock().await)
        }
    }

    async fn write_turn(&self) -> io::Result<WriteTurn<'_>> {
        let mut turn = self.queue_for_write().await;
        poll_fn(|cx| match &mut turn {
            WriteTurn::WithReads(cursor) => cursor.poll_begin_write(cx, &self.open),
            WriteTurn::Apart(_) => self.poll_flush_in_turn(cx),
        })
        .await?;
        Ok(turn)
    }

    /// Writes some of `bytes`, for a caller whose turn it is.
    async fn write_in_turn(&self, bytes: &[u8]) -> io::Result<usize> {
        self.open.write_copy(&[IoSlice::new(bytes)], async |copy| self.write_buf_in_turn(copy).await).await
    }

    async fn write_buf_in_turn(&self, bytes: Buf) -> io::Result<usize> {
        self.open.binding.check()?;
        self.open.write_awaited(bytes).result().await
    }

    pub(super) fn poll_flush_in_turn(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.open.binding.poll_check(cx))?;
        let result = ready!(self.open.poll_flush(cx));
        self.open.position.end_reads();
        if self.open.position.is_shared() {
            self.open.position.publish(&self.open.file);
        }
        Poll::Ready(result)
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

    /// Fills `buf`, or fails with `UnexpectedEof`. A run of small reads is served from a buffer.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Neither a dropped call nor a failed one moves the position.
    #[inline]
    pub async fn read_exact(&self, buf: &mut [u8]) -> io::Result<()> {
        if self.cursor.try_lock().is_ok_and(|mut cursor| cursor.read_buffered(&self.open, buf)) {
            return Ok(());
        }
        Box::pin(self.read_exact_in_turn(buf)).await
    }

    async fn read_exact_in_turn(&self, mut buf: &mut [u8]) -> io::Result<()> {
        let (mut cursor, file, len) = (self.read_turn().await?, &self.open, buf.len());
        if len >= BUFFER_SIZE.max(cursor.buffer.unread.len() + 1)
            && file.kind() == Kind::Local
            && !file.traits().is_direct
        {
            cursor.forget();
            self.read_exact_at(buf, file.position.offset()).await?;
            Cursor::end_read(file, len);
            return Ok(());
        }
        let least = Cursor::least_fetched(file);
        if !cursor.fill(file, |unread| if unread.len() < len { least.max(len - unread.len()) } else { 0 }).await? {
            return Err(unexpected_end());
        }
        steps::for_each_step(&cursor.buffer.unread[..len], |step| {
            buf.split_off_mut(..step.len()).expect("the steps add up to its length").copy_from_slice(step);
        })
        .await;
        cursor.consume(file, len);
        Ok(())
    }

    async fn read_delimited(
        &self,
        separator: &[u8],
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        let mut search = Search::new(separator, self.line_limit());
        self.read_through_buffer(|buffer, file, cx| buffer.poll_delimited(file, cx, &mut search, &mut take)).await?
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
        self.read_delimited(b"\n", |bytes| push_utf8(line, bytes)).await
    }

    /// As [`read_line`](Self::read_line), for any bytes up to and including `delimiter`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_until(&self, delimiter: u8, buf: &mut Vec<u8>) -> io::Result<usize> {
        self.read_until_separator(&[delimiter], buf).await
    }

    /// As [`read_until`](Self::read_until), for a separator of several bytes. An empty one is `InvalidInput`.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_until_separator(&self, separator: &[u8], buf: &mut Vec<u8>) -> io::Result<usize> {
        self.read_delimited(separator, |bytes| io::Write::write_all(buf, bytes)).await
    }

    /// Moves past the next `delimiter`, or to the end, and returns how far that was. No limit applies.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have moved part of the way. Calling again finishes the job.
    pub async fn skip_until(&self, delimiter: u8) -> io::Result<usize> {
        let mut skipped = 0;
        self.read_through_buffer(|buffer, file, cx| buffer.poll_skip_until(file, cx, delimiter, &mut skipped)).await?
    }

    /// Appends the rest of the file to `buf`, and returns the number of bytes. If a read fails, `buf` still gets what
    /// came before.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_to_end(&self, buf: &mut Vec<u8>) -> io::Result<usize> {
        let mut cursor = self.read_turn().await?;
        let (result, count) = (cursor.fill_to_end(&self.open).await, cursor.buffer.unread.len());
        if buf.capacity() == 0 {
            *buf = cursor.take_all(&self.open).into();
        } else {
            steps::append(buf, &cursor.buffer.unread).await;
            cursor.consume(&self.open, count);
        }
        result.map(|()| count)
    }

    /// As [`read_to_end`](Self::read_to_end), for text. Fails with `InvalidData` if it is not UTF-8, and then takes
    /// nothing.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn read_to_string(&self, text: &mut String) -> io::Result<usize> {
        let mut cursor = self.read_turn().await?;
        let (result, count) = (cursor.fill_to_end(&self.open).await, cursor.buffer.unread.len());
        let appended = steps::append_text(text, &cursor.buffer.unread).await;
        if appended.is_ok() {
            cursor.consume(&self.open, count);
        }
        result.and(appended).map(|()| count)
    }

    /// Writes some of `bytes`, and returns their number once the kernel has them.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may write any first part of its bytes. The position moves past that part, later calls wait for
    /// it, and its failure goes to the error handler and fails every later sync.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let _turn = self.write_turn().await?;
        self.write_in_turn(bytes).await
    }

    /// Writes all of `bytes`, and returns once the kernel has them. In append mode they go in one write, so those of
    /// other appenders cannot come in between.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let _turn = self.write_turn().await?;
        while !bytes.is_empty() {
            bytes = &bytes[progress(self.write_in_turn(bytes).await)?..];
        }
        Ok(())
    }

    /// As [`write_all`](Self::write_all), with no copy. It gives `buf` back unchanged.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write). A dropped call drops `buf`, once the kernel has let go of it.
    pub async fn write_all_owned<B: FileBuf>(&self, buf: B) -> (io::Result<()>, B) {
        let whole = buf.into_buf();
        let write = async {
            let (_turn, mut rest) = (self.write_turn().await?, whole.clone());
            while !rest.is_empty() {
                rest.advance(progress(self.write_buf_in_turn(rest.clone()).await)?);
            }
            Ok(())
        };
        (write.await, B::from_buf(whole))
    }

    /// Waits for the calls at the file position that came before, dropped writes included. It does not sync.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn flush(&self) -> io::Result<()> {
        let _turn = self.queue_for_write().await;
        poll_fn(|cx| self.poll_flush_in_turn(cx)).await
    }

    /// Moves the position, and returns it.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call does not move the position.
    pub async fn seek(&self, to: SeekFrom) -> io::Result<u64> {
        let mut cursor = self.cursor.lock().await;
        cursor.begin_seek();
        poll_fn(|cx| cursor.poll_seek(cx, &self.open, to)).await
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
