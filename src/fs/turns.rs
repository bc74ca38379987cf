//! The order of the calls at a file's position, and the writes among them.
//!
//! 1. Calls take turns, in the order of their first poll. The turn is the cursor's lock, and nothing else keeps order.
//! 2. A write keeps the turn until it has ended, even if its caller has left, or has been told that the bytes are
//!    accepted. So at most one is in flight, and whatever comes next finds it done.
//! 3. What is read from a stream has nothing to do with what is written, so its reads have a cursor of their own.
//! 4. Accepted bytes are written to the end, even after the file is dropped and while the loop closes. That waits for
//!    the ring's writes to a local disk without limit, and for any other for as long as it makes progress.

use super::calls::{explain, loop_of, progress};
use super::cursor::Cursor;
use super::descriptor::FileKind;
use super::ledger::Unfinished;
use super::open_file::OpenFile;
use super::positional::with_copy;
use super::route::{self, WriteOp};
use crate::buf::{Buf, PAGE, vec_cache};
use crate::io_loop::linger::{self, Lingerer};
use crate::io_loop::{Handle, budget, waiting_for};
use crate::sync::{Mutex, MutexGuard, OwnedMutexGuard};
use crate::sys::file::cached_stat;
use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::io::{self, IoSlice, Seek};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

pub(crate) struct Turns {
    pub(super) file: Rc<OpenFile>,
    cursor: Rc<Mutex<Cursor>>,
    stream_cursor: OnceCell<Box<Mutex<Cursor>>>,
    /// Where the seek goes that tokio's trait has started and not yet completed.
    #[cfg(feature = "tokio")]
    pub(crate) started_seek: Option<io::SeekFrom>,
}

// For callers who share the file.
impl Turns {
    pub(super) fn new(file: Rc<OpenFile>) -> Turns {
        Turns {
            cursor: Rc::new(Mutex::new(Cursor::new(file.clone()))),
            file,
            stream_cursor: OnceCell::new(),
            #[cfg(feature = "tokio")]
            started_seek: None,
        }
    }

    #[inline]
    fn cursor_for_reads(&self) -> &Mutex<Cursor> {
        if !self.file.kind().is_stream() {
            return &self.cursor;
        }
        self.stream_cursor.get_or_init(|| Box::new(Mutex::new(Cursor::new(self.file.clone()))))
    }

    /// Waits for the turn to read or seek.
    #[inline]
    pub(super) async fn to_read(&self) -> io::Result<MutexGuard<'_, Cursor>> {
        // On the wrong loop, a write that has the turn might never end.
        loop_of(&self.file.binding).await?;
        Ok(self.cursor_for_reads().lock().await)
    }

    #[inline]
    pub(super) fn try_to_read(&self) -> Option<MutexGuard<'_, Cursor>> {
        self.cursor_for_reads().try_lock().ok()
    }

    /// Waits for the turn to write.
    pub(super) async fn to_write(&self) -> io::Result<Rc<WriteTurn>> {
        loop_of(&self.file.binding).await?;
        let mut cursor = self.cursor.clone().lock_owned().await;
        poll_fn(|cx| cursor.poll_begin_write(cx)).await?;
        Ok(Rc::new(WriteTurn { cursor }))
    }

    pub(super) async fn flush(&self) -> io::Result<()> {
        loop_of(&self.file.binding).await?;
        let _turn = self.cursor.lock().await;
        self.end_flush()
    }

    fn end_flush(&self) -> io::Result<()> {
        let position = &self.file.position;
        position.end_reads();
        if position.is_shared() {
            position.publish(&self.file.fd);
        }
        self.file.ledger.tell_loss()
    }

    /// Makes the kernel's position the true one, from now on.
    pub(super) fn share_position(&self) {
        self.file.position.share();
        self.file.position.publish(&self.file.fd);
        if let Ok(mut cursor) = self.cursor.try_lock() {
            cursor.give_back();
        }
    }
}

// For whoever has the file to itself, and so can find only a write with no caller ahead of it.
impl Turns {
    /// Waits for the turn, without taking it.
    #[inline]
    fn poll_cursor(&mut self, cx: &Context<'_>) -> Poll<io::Result<&mut Cursor>> {
        ready!(self.file.binding.poll_check(cx))?;
        // A write's guard is the only other owner.
        let Some(cursor) = Rc::get_mut(&mut self.cursor).filter(|_| !self.file.ledger.is_writing_accepted()) else {
            self.file.turn_waker.register(cx.waker());
            return waiting_for("an earlier file write");
        };
        Poll::Ready(Ok(cursor.get_mut()))
    }

    #[inline]
    fn poll_cursor_for_reads(&mut self, cx: &Context<'_>) -> Poll<io::Result<&mut Cursor>> {
        if !self.file.kind().is_stream() {
            return self.poll_cursor(cx);
        }
        ready!(self.file.binding.poll_check(cx))?;
        self.cursor_for_reads();
        Poll::Ready(Ok(self.stream_cursor.get_mut().expect("it has just been made").get_mut()))
    }

    /// Waits for what dropped calls have left, and returns how many bytes were read ahead that cannot be given back.
    pub(super) async fn settle(&mut self) -> io::Result<usize> {
        self.file.ledger.wait_for(Unfinished::Abandoned).await;
        poll_fn(|cx| ready!(self.poll_cursor_for_reads(cx))?.poll_settle(cx).map(Ok)).await
    }

    /// As [`settle`](Self::settle), for a stream whose loop cannot be waited on. `None` if a read has yet to end.
    pub(super) fn unread_without_loop(&mut self) -> Option<usize> {
        let Some(cursor) = self.stream_cursor.get_mut() else { return Some(0) };
        match cursor.get_mut().poll_settle(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(unread) => Some(unread),
            Poll::Pending => None,
        }
    }

    /// Waits until earlier writes have ended, and returns the loss of what they had accepted.
    pub(super) fn poll_ready_to_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(budget::poll_spend(cx));
        ready!(self.poll_cursor(cx))?.poll_begin_write(cx)
    }

    /// Writes all of `batch`, behind the back of a caller who has been told `Ok`. Only one batch can wait for its turn.
    pub(super) fn accept(&mut self, batch: Batch) {
        let bytes = batch.into_buf();
        if bytes.is_empty() {
            return;
        }
        self.file.ledger.set_writing_accepted(true);
        match self.cursor.clone().try_lock_owned() {
            Ok(cursor) => Rc::new(WriteTurn { cursor }).write_accepted(bytes, false),
            Err(_) => self.file.next_accepted.set(bytes),
        }
    }
}

// For other crates' traits.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
impl Turns {
    pub(crate) fn poll_fill_buf(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        ready!(self.poll_cursor_for_reads(cx))?.poll_fill_buf(cx)
    }

    pub(crate) fn discard(&mut self, count: usize) {
        let cursor = self.stream_cursor.get_mut().map(Box::as_mut).or(Rc::get_mut(&mut self.cursor));
        cursor.into_iter().for_each(|cursor| cursor.get_mut().consume(count));
    }

    pub(crate) fn poll_seek(&mut self, cx: &mut Context<'_>, to: io::SeekFrom) -> Poll<io::Result<u64>> {
        ready!(budget::poll_spend(cx));
        ready!(self.poll_cursor_for_reads(cx))?.poll_seek(cx, to)
    }

    /// Copies the first bytes of `slices`, starts to write them, and returns their number.
    pub(crate) fn poll_accept(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        ready!(self.poll_ready_to_accept(cx))?;
        let len = super::positional::len_of_one_write(&self.file, slices);
        let mut batch = Batch::at_position(&self.file, len);
        slices.iter().for_each(|slice| batch.push(&slice[..slice.len().min(batch.room())]));
        self.accept(batch);
        Poll::Ready(Ok(len))
    }

    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(budget::poll_spend(cx));
        ready!(self.poll_cursor(cx))?;
        Poll::Ready(self.end_flush())
    }

    /// Flushes, and returns the failure that the file has kept, as a close would.
    pub(crate) fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx).map(|flushed| flushed.and(self.file.ledger.check()))
    }
}

/// The turn of a call that writes. The call shares it with its write in flight.
pub(super) struct WriteTurn {
    cursor: OwnedMutexGuard<Cursor>,
}

impl WriteTurn {
    fn file(&self) -> &Rc<OpenFile> {
        self.cursor.file()
    }

    /// Writes some of `bytes`, from a copy.
    pub(super) async fn write(self: &Rc<Self>, bytes: &[u8]) -> io::Result<usize> {
        with_copy(self.file(), &[IoSlice::new(bytes)], async |copy| self.write_owned(copy).await).await
    }

    /// Writes some of `bytes`.
    pub(super) async fn write_owned(self: &Rc<Self>, bytes: Buf) -> io::Result<usize> {
        self.file().binding.check()?;
        let turn = self.clone();
        let go_on = |write| turn.file().clone().adopt(write, |failure| turn.pass_on(failure));
        self.start(bytes, route::start_write).if_abandoned(go_on).await
    }

    /// Starts a write at the position, by `route`, and moves the position past it.
    fn start(&self, bytes: Buf, route: fn(&Rc<OpenFile>, Option<u64>, Buf) -> WriteOp) -> WriteOp {
        let file = self.file().clone();
        file.position.end_reads();
        let (offset, claimed) = if file.kind() == FileKind::Local && !file.position.is_shared() {
            (Some(file.position.offset()), bytes.len())
        } else {
            file.position.publish(&file.fd);
            (None, 0)
        };
        // The position moves now, so that it is right if the descriptor is shared while the write is in flight.
        file.position.advance(claimed);
        file.note_change();
        route(&file, offset, bytes).map(move |result| {
            file.note_change();
            file.position.retreat(claimed.saturating_sub(*result.as_ref().unwrap_or(&0)));
            result.map_err(|error| explain(file.handle(), error))
        })
    }

    /// Writes all of `bytes`. With `is_refused`, an `O_DIRECT` file has said that they are not aligned.
    fn write_accepted(self: Rc<Self>, mut bytes: Buf, is_refused: bool) {
        let (file, mut part) = (self.file().clone(), bytes.clone());
        let is_direct = file.traits().is_direct && !is_refused && cut_at_pages(&mut part);
        let needs_cache = file.traits().is_direct && !is_direct;
        let len = part.len();
        let write = self.start(part, if needs_cache { route::start_write_through_cache } else { route::start_write });
        let delay = CloseDelay::begin(file.handle(), len, file.kind() != FileKind::Local || write.job().is_some());
        write.then(move |result| {
            delay.end();
            match progress(result) {
                Ok(count) if count == bytes.len() => self.pass_on(None),
                Ok(count) => {
                    bytes.advance(count);
                    self.write_accepted(bytes, is_refused);
                }
                Err(error) if is_direct && error.raw_os_error() == Some(libc::EINVAL) => {
                    self.write_accepted(bytes, true)
                }
                Err(error) => {
                    file.ledger.lose(file.handle(), bytes.len() + file.next_accepted.take().len(), error);
                    self.pass_on(None);
                }
            }
        });
    }

    /// Ends the turn of a write with no caller, unless accepted bytes wait for it. After a `failure` they would follow
    /// a gap.
    fn pass_on(self: Rc<Self>, failure: Option<io::Error>) {
        let (file, next) = (self.file().clone(), self.file().next_accepted.take());
        match failure {
            _ if next.is_empty() => {}
            Some(error) => file.ledger.lose(file.handle(), next.len(), error),
            None => return self.write_accepted(next, false),
        }
        drop(self);
        file.ledger.set_writing_accepted(false);
        file.turn_waker.wake();
    }
}

/// Cuts `bytes` to the whole pages at their start, or else to the odd bytes before those. Returns whether they are pages.
fn cut_at_pages(bytes: &mut Buf) -> bool {
    let head = bytes.as_ptr().addr().wrapping_neg() % PAGE;
    if bytes.len() < head + PAGE {
        return false;
    }
    bytes.truncate(if head > 0 { head } else { bytes.len() / PAGE * PAGE });
    head == 0
}

/// Makes the loop's close wait for one write of accepted bytes.
struct CloseDelay {
    handle: Handle,
    len: usize,
    place: linger::Place,
    has_ended: Cell<bool>,
}

impl CloseDelay {
    fn begin(handle: &Handle, len: usize, is_limited: bool) -> Rc<CloseDelay> {
        let delay = Rc::new(CloseDelay {
            handle: handle.clone(),
            len,
            place: linger::Place::default(),
            has_ended: false.into(),
        });
        linger::count_busy(handle, 1);
        if is_limited {
            delay.place.join(handle, delay.clone());
        }
        delay
    }

    fn end(&self) {
        if !self.has_ended.replace(true) {
            linger::count_busy(&self.handle, -1);
            self.place.leave(&self.handle);
        }
    }
}

impl Lingerer for CloseDelay {
    fn is_abandoned(&self) -> bool {
        false
    }

    fn owed(&self) -> Option<usize> {
        Some(self.len)
    }

    fn unobservable(&self) -> usize {
        self.len
    }

    /// The close goes on, and then fails the write.
    fn give_up(self: Rc<Self>) {
        self.end();
    }
}

/// Bytes to be accepted. For `O_DIRECT`, each is as far into a page of memory as it will be into one of the file.
#[derive(Default)]
pub(super) struct Batch {
    /// Padding up to `start`, and then the bytes. It has capacity up to `limit`, so it never moves.
    pub(super) vec: Vec<u8>,
    start: usize,
    limit: usize,
}

impl Batch {
    /// For the next write at the position of a file that has none in flight.
    pub(super) fn at_position(file: &OpenFile, capacity: usize) -> Batch {
        if file.traits().is_direct {
            return Batch::aligned(offset_in_page(file), capacity);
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

    pub(super) fn bytes(&self) -> &[u8] {
        &self.vec[self.start..]
    }

    /// Moves the bytes after the last page boundary to a new batch, which has room for `room` more.
    pub(super) fn split_off_partial_page(&mut self, room: usize) -> Batch {
        let len = (self.vec.as_ptr_range().end.addr() % PAGE).min(self.bytes().len());
        let partial = &self.vec[self.vec.len() - len..];
        let mut next = Batch::aligned(partial.as_ptr().addr() % PAGE, room.saturating_add(len));
        next.push(partial);
        self.vec.truncate(self.vec.len() - len);
        next
    }

    fn into_buf(self) -> Buf {
        let mut bytes = Buf::from(self.vec);
        bytes.advance(self.start);
        bytes
    }
}

/// How far into a page the next write would start. A wrong answer only costs speed.
fn offset_in_page(file: &OpenFile) -> usize {
    let offset = if file.traits().appends {
        cached_stat(file.as_fd()).map_or(0, |stat| stat.size)
    } else if file.kind() == FileKind::Local && !file.position.is_shared() {
        file.position.offset()
    } else {
        file.position.publish(&file.fd);
        (&**file.fd).stream_position().unwrap_or(0)
    };
    (offset % PAGE as u64) as usize
}
