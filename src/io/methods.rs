//! The public methods of every byte stream, written once. They expand as inherent methods and as trait methods.

macro_rules! read_methods {
    ($($visibility:ident)?) => {
        /// Waits for the next bytes and returns them without a copy, or `None` at the end.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// while let Some(buf) = stream.recv().await? {
        ///     stream.send(buf).await?;
        /// }
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. Bytes that arrive for a dropped call are returned by the next read.
        $($visibility)? async fn recv(&mut self) -> std::io::Result<Option<$crate::ring::Buf>> {
            std::future::poll_fn(move |cx| $crate::io::HasReader::reader(self).poll_recv(cx)).await
        }

        /// Waits for the next bytes, copies as many as fit into `buf`, and returns their number; 0 at the end.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut buf = [0; 4096];
        /// while let len @ 1.. = stream.read(&mut buf).await? {
        ///     stream.write_all(&buf[..len]).await?;
        /// }
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. Bytes that arrive for a dropped call are returned by the next read.
        $($visibility)? async fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
            std::future::poll_fn(move |cx| $crate::io::HasReader::reader(self).poll_read(cx, buf)).await
        }

        /// As [`read`](Self::read), but leaves the bytes for the next read. It waits only for the first byte, and a
        /// later call shows those that have come since.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut first = [0];
        /// let is_tls = stream.peek(&mut first).await? == 1 && first == [0x16];
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// Cancel safe.
        $($visibility)? async fn peek(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
            std::future::poll_fn(move |cx| $crate::io::HasReader::reader(self).poll_peek(cx, buf)).await
        }

        /// Fills `buf`, which may be of any size.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut length = [0; 2];
        /// stream.read_exact(&mut length).await?;
        /// let mut body = vec![0; u16::from_be_bytes(length).into()];
        /// stream.read_exact(&mut body).await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// `UnexpectedEof` if the stream ends first. After any error, the bytes that did arrive can still be read.
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. It consumes all or nothing.
        $($visibility)? async fn read_exact(&mut self, buf: &mut [u8]) -> std::io::Result<()> {
            std::future::poll_fn(move |cx| $crate::io::HasReader::reader(self).poll_read_exact(cx, buf)).await
        }

        /// Appends the next line, with its `\n`, to `line`, and returns its length in bytes; 0 at the end.
        ///
        /// The last line may lack the `\n`.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut line = String::new();
        /// while stream.read_line(&mut line).await? > 0 {
        ///     println!("{}", line.trim_end());
        ///     line.clear();
        /// }
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// `InvalidData` if the line is not UTF-8 or is over the [limit](Self::set_line_limit). Nothing is consumed:
        /// get past the line with [`skip_until`](Self::skip_until).
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. It consumes all or nothing.
        $($visibility)? async fn read_line(&mut self, line: &mut String) -> std::io::Result<usize> {
            let reader = $crate::io::HasReader::reader(self);
            let mut search = $crate::io::Search::new(b"\n", reader.limit_of_lines());
            std::future::poll_fn(move |cx| {
                reader.poll_delimited(cx, &mut search, |bytes| $crate::io::push_utf8(line, bytes))
            })
            .await
        }

        /// Appends the bytes up to and including `delimiter`, or up to the end, to `buf`, and returns their number.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut name = Vec::new();
        /// stream.read_until(0, &mut name).await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// `InvalidData` if they are over the [limit](Self::set_line_limit). Nothing is consumed: get past them with
        /// [`skip_until`](Self::skip_until).
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. It consumes all or nothing.
        $($visibility)? async fn read_until(&mut self, delimiter: u8, buf: &mut Vec<u8>) -> std::io::Result<usize> {
            self.read_until_separator(&[delimiter], buf).await
        }

        /// As [`read_until`](Self::read_until), for a separator of several bytes, such as `b"\r\n\r\n"`.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut head = Vec::new();
        /// stream.read_until_separator(b"\r\n\r\n", &mut head).await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// As for [`read_until`](Self::read_until), and `InvalidInput` if `separator` is empty.
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. It consumes all or nothing.
        $($visibility)? async fn read_until_separator(
            &mut self,
            separator: &[u8],
            buf: &mut Vec<u8>,
        ) -> std::io::Result<usize> {
            let reader = $crate::io::HasReader::reader(self);
            let mut search = $crate::io::Search::new(separator, reader.limit_of_lines());
            std::future::poll_fn(move |cx| {
                reader.poll_delimited(cx, &mut search, |bytes| std::io::Write::write_all(buf, bytes))
            })
            .await
        }

        /// Discards the bytes up to and including `delimiter`, or up to the end, and returns their number.
        ///
        /// It holds none of them, so no limit applies.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// if stream.read_line(&mut String::new()).await.is_err() {
        ///     stream.skip_until(b'\n').await?;
        ///     stream.write_all(b"bad line\n").await?;
        /// }
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// A dropped call may have discarded some bytes before the delimiter. Calling again finishes the job.
        $($visibility)? async fn skip_until(&mut self, delimiter: u8) -> std::io::Result<usize> {
            let (reader, mut skipped) = ($crate::io::HasReader::reader(self), 0);
            std::future::poll_fn(move |cx| reader.poll_skip_until(cx, delimiter, &mut skipped)).await
        }

        /// Appends everything up to the end of the stream to `buf`, and returns the number of bytes.
        ///
        /// There is no limit, so use it only where the sender is trusted. After an error, `buf` has what came before.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut answer = Vec::new();
        /// stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        /// stream.read_to_end(&mut answer).await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. A dropped call leaves `buf` alone, and its bytes go to the next read.
        $($visibility)? async fn read_to_end(&mut self, buf: &mut Vec<u8>) -> std::io::Result<usize> {
            std::future::poll_fn(move |cx| $crate::io::HasReader::reader(self).poll_read_to_end(cx, buf)).await
        }

        /// As [`read_to_end`](Self::read_to_end), for text.
        ///
        /// # Errors
        ///
        /// `InvalidData` if the bytes are not UTF-8. After any error, nothing is consumed.
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. It consumes all or nothing.
        $($visibility)? async fn read_to_string(&mut self, text: &mut String) -> std::io::Result<usize> {
            std::future::poll_fn(move |cx| $crate::io::HasReader::reader(self).poll_read_to_string(cx, text)).await
        }

        /// Waits for at least one byte, and shows the unread bytes in place. An empty slice means the end.
        ///
        /// Follow it with [`consume`](Self::consume).
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let spaces = stream.fill_buf().await?.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        /// stream.consume(spaces);
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// Cancel safe.
        $($visibility)? async fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
            let reader = $crate::io::HasReader::reader(self);
            std::future::poll_fn(|cx| reader.poll_fill_buf(cx).map_ok(drop)).await?;
            Ok(reader.buffered())
        }

        /// Drops the first `count` of the bytes that [`fill_buf`](Self::fill_buf) showed.
        $($visibility)? fn consume(&mut self, count: usize) {
            $crate::io::HasReader::reader(self).discard(count);
        }

        /// Puts `bytes` back, so that the next read returns them first.
        $($visibility)? fn unread(&mut self, bytes: impl Into<$crate::ring::Buf>) {
            $crate::io::HasReader::reader(self).prepend(bytes.into());
        }

        /// The most bytes that `read_line` and `read_until` accept before the delimiter.
        $($visibility)? fn line_limit(&self) -> usize {
            $crate::io::HasReader::reader_ref(self).limit_of_lines()
        }

        /// Sets the most bytes that `read_line` and `read_until` accept before the delimiter; 128 KiB by default.
        $($visibility)? fn set_line_limit(&mut self, bytes: usize) {
            $crate::io::HasReader::reader(self).limit_lines(bytes);
        }
    };
}

macro_rules! write_methods {
    ($($visibility:ident)?) => {
        /// Sends `buf` without copying it, and returns once the kernel has all of it.
        ///
        /// It takes a [`Buf`](crate::Buf), a `Vec<u8>`, a `String` or a static slice.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let report = format!("hello, {}\n", stream.peer_addr()?);
        /// stream.send(report).await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// As for [`queue`](Self::queue).
        ///
        /// # Cancel safety
        ///
        /// The first poll commits the whole message. If the call is dropped after that, the message is still sent,
        /// in order, and [`flush`](Self::flush) waits for it.
        $($visibility)? async fn send(&mut self, buf: impl Into<$crate::ring::Buf>) -> std::io::Result<()> {
            let writer = $crate::io::HasWriter::writer(self);
            let mut refusal = writer.commit_buf(buf.into()).err();
            std::future::poll_fn(move |cx| writer.poll_committed(cx, &mut refusal)).await
        }

        /// Sends `bytes`, and returns once the kernel has all of them.
        ///
        /// What the kernel does not take at once is copied, in one step that holds up the loop. For a message of many
        /// megabytes, use [`send`](Self::send), which copies nothing.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// use ringloop::time::timeout;
        ///
        /// if timeout(std::time::Duration::from_secs(5), stream.write_all(b"hello\n")).await.is_err() {
        ///     // It is on its way, so wait for it rather than write it again.
        ///     stream.flush().await?;
        /// }
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// As for [`queue`](Self::queue).
        ///
        /// # Cancel safety
        ///
        /// The first poll commits the whole message. If the call is dropped after that, the message is still sent,
        /// in order, and [`flush`](Self::flush) waits for it.
        $($visibility)? async fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
            let writer = $crate::io::HasWriter::writer(self);
            let mut refusal = writer.commit_bytes(bytes).err();
            std::future::poll_fn(move |cx| writer.poll_committed(cx, &mut refusal)).await
        }

        #[deprecated(
            note = "unlike tokio's, a dropped `write` still sends its whole message, so a retry after a timeout \
                    sends it twice; use `write_some` for tokio's rule, or `write_all`"
        )]
        /// As [`write_all`](Self::write_all), in std's shape. It is never short: the count is always the length.
        ///
        /// # Cancel safety
        ///
        /// As for [`write_all`](Self::write_all).
        $($visibility)? async fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.write_all(bytes).await.map(|()| bytes.len())
        }

        /// Waits for room in the queue, takes some of `bytes`, and returns how many. It is tokio's `write`.
        ///
        /// It queues at most 256 KiB, which leave by the end of the turn, as the peer has room.
        /// [`flush`](Self::flush) waits for that.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// let mut rest = &b"hello\n"[..];
        /// while !rest.is_empty() {
        ///     rest = &rest[stream.write_some(rest).await?..];
        /// }
        /// stream.flush().await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// Once a send has failed, every later call gives that error.
        ///
        /// # Cancel safety
        ///
        /// Cancel safe. A dropped call has written nothing.
        $($visibility)? async fn write_some(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            let writer = $crate::io::HasWriter::writer(self);
            std::future::poll_fn(move |cx| writer.poll_write_some(cx, &[std::io::IoSlice::new(bytes)])).await
        }

        /// As [`write_all`](Self::write_all), for one message in several pieces. Returns its whole length.
        ///
        /// # Cancel safety
        ///
        /// As for [`write_all`](Self::write_all), and unlike tokio's: do not repeat it after a timeout.
        $($visibility)? async fn write_vectored(&mut self, pieces: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
            let writer = $crate::io::HasWriter::writer(self);
            let committed = writer.commit_slices(pieces);
            let (len, mut refusal) = committed.map_or_else(|error| (0, Some(error)), |len| (len, None));
            std::future::poll_fn(move |cx| writer.poll_committed(cx, &mut refusal)).await.map(|()| len)
        }

        /// Adds `bytes` to the queue and returns at once, as asyncio's `write` does. All that a turn queues leaves
        /// in one send. Call [`drain`](Self::drain) now and then, so that a slow peer slows you down.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// for number in 0..1_000_000 {
        ///     stream.queue(format!("{number}\n").as_bytes())?;
        ///     stream.drain().await?;
        /// }
        /// stream.flush().await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Errors
        ///
        /// `QuotaExceeded`, taking nothing, if the queue is already over its [limit](Self::set_queue_limit). Once a
        /// send has failed, every later call gives that error.
        #[inline]
        $($visibility)? fn queue(&mut self, bytes: &[u8]) -> std::io::Result<()> {
            $crate::io::HasWriter::writer(self).commit_later(bytes)
        }

        /// Waits until the queue is no longer over its [high-water mark](Self::set_high_water).
        ///
        /// # Cancel safety
        ///
        /// Cancel safe.
        $($visibility)? async fn drain(&mut self) -> std::io::Result<()> {
            std::future::poll_fn(move |cx| $crate::io::HasWriter::writer(self).poll_drain(cx)).await
        }

        /// Waits until the kernel has every queued byte.
        ///
        /// # Cancel safety
        ///
        /// Cancel safe.
        $($visibility)? async fn flush(&mut self) -> std::io::Result<()> {
            std::future::poll_fn(move |cx| $crate::io::HasWriter::writer(self).poll_flush(cx)).await
        }

        /// Flushes, and then half-closes: the peer reads the end, and later writes fail with `BrokenPipe`.
        ///
        /// ```
        /// # async fn example(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
        /// stream.write_all(b"the whole request").await?;
        /// stream.shutdown().await?;
        /// let answer = stream.recv().await?;
        /// # Ok(()) }
        /// ```
        ///
        /// # Cancel safety
        ///
        /// The first poll commits it. If the call is dropped after that, the half-close still follows the last byte.
        $($visibility)? async fn shutdown(&mut self) -> std::io::Result<()> {
            let writer = $crate::io::HasWriter::writer(self);
            let mut refusal = writer.commit_shutdown().err();
            std::future::poll_fn(move |cx| writer.poll_committed(cx, &mut refusal)).await
        }

        /// How many accepted bytes the kernel has yet to take.
        $($visibility)? fn queued(&self) -> usize {
            $crate::io::HasWriter::writer_ref(self).unsent()
        }

        /// The queue size above which [`drain`](Self::drain) waits.
        $($visibility)? fn high_water(&self) -> usize {
            $crate::io::HasWriter::writer_ref(self).limits().high_water
        }

        /// Sets the queue size above which [`drain`](Self::drain) waits; 64 KiB by default.
        $($visibility)? fn set_high_water(&mut self, bytes: usize) {
            $crate::io::HasWriter::writer(self).change_limits(|limits| limits.high_water = bytes);
        }

        /// The queue size above which writes are refused.
        $($visibility)? fn queue_limit(&self) -> usize {
            $crate::io::HasWriter::writer_ref(self).limits().queue
        }

        /// Sets the queue size above which writes are refused; 8 MiB by default. Up to it, a message of any size is
        /// accepted.
        $($visibility)? fn set_queue_limit(&mut self, bytes: usize) {
            $crate::io::HasWriter::writer(self).change_limits(|limits| limits.queue = bytes);
        }
    };
}

pub(crate) use {read_methods, write_methods};
