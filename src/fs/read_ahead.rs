//! Reading an `O_DIRECT` file from front to back, at any offset. The kernel does not read ahead in one, so this does.

use super::open_file::OpenFile;
use super::route::DIRECT_READ_AHEAD;
use super::run::Pending;
use super::steps::CHUNK;
use crate::buf::{AlignedBuf, Buf};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// No read that starts before this ends past the largest offset.
const LAST_START: u64 = i64::MAX as u64 - CHUNK as u64;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// In the order of their offsets, with no gaps. The first holds the next byte.
    reads: VecDeque<(Range<u64>, Pending<usize, AlignedBuf>)>,
    /// A read has come back full, so the caller may well want more.
    has_begun: bool,
}

impl ReadAhead {
    /// The next bytes of `wanted`, which starts where the last ones ended; none at the end of the file.
    ///
    /// The first read is of about `len` bytes. From the second on, up to `depth` are in flight.
    pub(super) fn poll_next(
        &mut self,
        cx: &Context<'_>,
        file: &Rc<OpenFile>,
        wanted: Range<u64>,
        len: usize,
        depth: usize,
    ) -> Poll<io::Result<Buf>> {
        let (len, depth) = if self.has_begun { (len.max(DIRECT_READ_AHEAD), depth) } else { (len, 1) };
        self.start_reads(file, &wanted, len, depth);
        let Some((_, first)) = self.reads.front() else { return Poll::Ready(Ok(Buf::new())) };
        let (result, pages) = ready!(first.poll_output(cx));
        let (range, _) = self.reads.pop_front().expect("it was just polled");
        if pages.len() < pages.capacity() {
            // This is the end, or an error. A later call asks the file afresh.
            *self = ReadAhead::default();
        } else if std::mem::replace(&mut self.has_begun, true) {
            self.start_reads(file, &(range.end..wanted.end), len, depth);
        }
        let mut bytes = result.map(|_| Buf::from(pages))?;
        bytes.truncate(usize::try_from(wanted.end - range.start).unwrap_or(usize::MAX));
        bytes.advance(bytes.len().min((wanted.start - range.start) as usize));
        Poll::Ready(Ok(bytes))
    }

    fn start_reads(&mut self, file: &Rc<OpenFile>, wanted: &Range<u64>, len: usize, depth: usize) {
        let sector = file.traits().sector;
        let mut next = self.reads.back().map_or(wanted.start, |(range, _)| range.end);
        while self.reads.len() < depth && next < wanted.end.min(LAST_START) {
            let start = next - next % sector as u64;
            let len = ((wanted.end.min(next + len as u64) - start) as usize).next_multiple_of(sector).min(CHUNK);
            next = start + len as u64;
            self.reads.push_back((start..next, file.start_read(Some(start), AlignedBuf::with_capacity(len), len)));
        }
    }
}
