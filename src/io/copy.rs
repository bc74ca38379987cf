//! Copying from one stream to another.
//!
//! Bytes leave the reader only in a poll that also commits them to the writer, so a dropped copy holds none.

use super::splice::Splicer;
use super::{ReadStream, Reader, WriteStream, Writer};
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

#[derive(Default)]
struct Copier {
    copied: u64,
    splicer: Splicer,
}

impl Copier {
    #[inline]
    fn poll(&mut self, cx: &Context<'_>, from: &mut Reader, to: &mut Writer) -> Poll<io::Result<u64>> {
        loop {
            ready!(to.poll_flush(cx))?;
            if let Some(count) = self.splicer.splice(from, to) {
                self.copied += count as u64;
                continue;
            }
            let Some(buf) = ready!(from.poll_recv(cx))? else { return Poll::Ready(Ok(self.copied)) };
            if let Err(error) = to.stream.check_writable() {
                from.unread(buf);
                return Poll::Ready(Err(error));
            }
            self.copied += buf.len() as u64;
            to.commit_buf(buf)?;
        }
    }
}

/// Copies until `from` ends and the kernel has every byte, and returns their number. It does not shut `to` down.
///
/// Between sockets, large transfers are spliced, and never enter this process's memory.
///
/// ```no_run
/// # async fn echo(mut stream: ringloop::net::TcpStream) -> std::io::Result<()> {
/// let (reader, writer) = stream.split();
/// ringloop::io::copy(reader, writer).await?;
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Cancel safe. Every byte is either still unread in `from` or on its way in `to`; only the count is lost.
pub async fn copy(from: &mut (impl ReadStream + ?Sized), to: &mut (impl WriteStream + ?Sized)) -> io::Result<u64> {
    let mut copier = Copier::default();
    poll_fn(move |cx| copier.poll(cx, from.reader(), to.writer())).await
}

/// Copies in both directions at once. When one stream ends, the other is shut down, and the opposite direction goes on.
///
/// Returns how many bytes went from `a` to `b`, and from `b` to `a`.
///
/// # Errors
///
/// The first error in either direction, which ends both.
///
/// # Cancel safety
///
/// Cancel safe, as [`copy`] is.
pub async fn copy_bidirectional<A, B>(a: &mut A, b: &mut B) -> io::Result<(u64, u64)>
where
    A: ReadStream + WriteStream + ?Sized,
    B: ReadStream + WriteStream + ?Sized,
{
    let (mut copiers, mut ended, mut order) = ([Copier::default(), Copier::default()], [false; 2], [0, 1]);
    poll_fn(move |cx| {
        // In turns, so that a direction which always spends the task's budget cannot starve the other.
        order.reverse();
        for way in order {
            let (from, to) = if way == 0 { (a.reader(), b.writer()) } else { (b.reader(), a.writer()) };
            if !ended[way] && copiers[way].poll(cx, from, to)?.is_ready() {
                to.commit_shutdown().and_then(|()| to.stream.check_failure())?;
                ended[way] = true;
            }
        }
        if ended == [true; 2] { Poll::Ready(Ok((copiers[0].copied, copiers[1].copied))) } else { Poll::Pending }
    })
    .await
}
