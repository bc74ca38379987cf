//! What a `File` shares with its operations, which keep it open until the last has ended.

use super::descriptor::{FileFd, FileKind, is_small_and_named};
use super::ledger::{Ledger, Loss, Unfinished};
use crate::buf::{Buf, PAGE};
use crate::io::Writer;
use crate::io_loop::{Handle, LoopBinding, Op, Resolver, WakerSlot, budget, now};
use crate::ring::Effect;
use crate::sync::Mutex;
use crate::sys::fd;
use crate::sys::file::{Lock, Statx, cached_stat, set_flags};
use std::cell::{Cell, OnceCell};
use std::fs;
use std::future::poll_fn;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::ready;
use std::time::{Duration, Instant};

/// After this many reads with no other call in between, the file is taken to be read through. Small reads then come
/// from a buffer, and a shared position is left alone until the next other call.
const READS_BEFORE_BUFFERING: u8 = 16;
/// For this long, and within one turn of the loop, what was seen of a small file spares its close another look.
const LOOK_LASTS: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(super) struct FileTraits {
    pub(super) kind: FileKind,
    pub(super) is_direct: bool,
    /// What the offset and length of a direct read must be multiples of. At least a page.
    pub(super) sector: usize,
    pub(super) appends: bool,
}

pub(super) struct OpenFile {
    /// A call on another thread holds a clone while it runs.
    pub(super) fd: Arc<FileFd>,
    pub(super) binding: LoopBinding,
    /// What it was opened with, if it was opened here.
    flags: Option<libc::c_int>,
    /// It was opened with `O_NONBLOCK` besides, and still has that.
    pub(super) has_added_flag: Cell<bool>,
    traits: OnceCell<FileTraits>,
    /// The turn of the loop, and the time, at which it was last seen to be small and to have a name.
    seen_small: Cell<Option<(u64, Instant)>>,
    /// The file system has refused to read without waiting.
    pub(super) has_no_cached_reads: Cell<bool>,
    /// How many direct reads are to go the sure way, before one is tried at once again.
    pub(super) direct_reads_to_wait: Cell<u8>,
    /// Counts the changes made through this handle, after each of which what was read ahead may be stale.
    pub(super) changes: Cell<u64>,
    pub(super) position: Position,
    pub(super) ledger: Ledger,
    /// Accepted bytes that wait for the turn of a write with no caller.
    pub(super) next_accepted: Cell<Buf>,
    /// Of the one who has the `File` to itself, and polls for that turn.
    pub(super) turn_waker: WakerSlot,
    pub(super) stream_write: StreamWrite,
    /// The lock that was taken through this handle. Its guard is held by a call that changes that.
    pub(super) lock: OnceCell<Rc<Mutex<Option<Lock>>>>,
    on_release: Cell<Option<Resolver<Released>>>,
}

/// The write to a pipe, socket or device.
#[derive(Default)]
pub(super) struct StreamWrite {
    /// Of the one under way.
    pub(super) writer: Cell<Option<Writer>>,
    /// What cut the last one short. The next returns it.
    pub(super) failure: Cell<Option<io::Error>>,
    pub(super) is_file_dropped: Cell<bool>,
}

/// What is left of a file that nothing holds any more.
pub(super) struct Released {
    pub(super) fd: Arc<FileFd>,
    pub(super) untold: Option<Loss>,
    pub(super) kept: io::Result<()>,
}

impl OpenFile {
    pub(super) fn new(fd: FileFd, binding: LoopBinding, flags: Option<libc::c_int>) -> Rc<OpenFile> {
        let position = Position::default();
        // An append moves the kernel's position, just as another holder of the descriptor would.
        if flags.is_none_or(|flags| flags & libc::O_APPEND != 0) {
            position.share();
        }
        if flags.is_none() {
            fd.note_lent();
        }
        if flags.is_none_or(|flags| flags & libc::O_TRUNC != 0) {
            fd.note_truncation();
        }
        Rc::new(OpenFile {
            fd: Arc::new(fd),
            binding,
            flags,
            has_added_flag: false.into(),
            traits: OnceCell::new(),
            seen_small: None.into(),
            has_no_cached_reads: false.into(),
            direct_reads_to_wait: 0.into(),
            changes: 0.into(),
            position,
            ledger: Ledger::default(),
            next_accepted: Cell::default(),
            turn_waker: WakerSlot::default(),
            stream_write: StreamWrite::default(),
            lock: OnceCell::new(),
            on_release: None.into(),
        })
    }

    #[inline]
    pub(super) fn traits(&self) -> FileTraits {
        *self.traits.get_or_init(|| {
            let flags = self.flags.unwrap_or_else(|| fd::flags(self.as_fd()).unwrap_or(0));
            let kind = self.fd.known_kind().unwrap_or_else(|| self.examine().0);
            // On a pipe, that flag means something else.
            let is_direct = flags & libc::O_DIRECT != 0 && !kind.is_stream();
            let alignment = is_direct.then(|| cached_stat(self.as_fd()).ok()?.direct_alignment()).flatten();
            FileTraits {
                kind,
                is_direct,
                sector: alignment.unwrap_or(0).max(PAGE),
                appends: flags & libc::O_APPEND != 0,
            }
        })
    }

    #[inline]
    pub(super) fn kind(&self) -> FileKind {
        self.traits().kind
    }

    /// Its kind, and if it is local, its metadata as they are now. It never waits.
    pub(super) fn examine(&self) -> (FileKind, Option<Statx>) {
        let (kind, stat) = self.fd.examine();
        let handle = self.binding.get().filter(|_| stat.as_ref().is_some_and(is_small_and_named));
        self.seen_small.set(handle.map(|handle| (handle.turns(), now())));
        (kind, stat)
    }

    /// Takes off the flag that its open added. The ring would not wait for the disk with it, and other code would see it.
    #[inline]
    pub(super) fn restore_flags(&self) {
        if let Some(flags) = self.flags.filter(|_| self.has_added_flag.take()) {
            // They are the flags that the open has accepted.
            _ = set_flags(self.as_fd(), flags);
        }
    }

    /// The loop, for work that a call on it has started.
    #[inline]
    pub(super) fn handle(&self) -> &Handle {
        self.binding.get().expect("a file that has started work belongs to a loop")
    }

    /// The first step of a call that takes no turn: it comes after the bytes that were accepted, and returns their
    /// loss. It spends budget, as what follows may not have to wait.
    #[inline]
    pub(super) async fn begin(&self) -> io::Result<&Handle> {
        let handle = poll_fn(|cx| {
            ready!(budget::poll_spend(cx));
            self.binding.poll_check(cx)
        })
        .await?;
        if self.ledger.is_writing_accepted() {
            Box::pin(self.ledger.wait_for_accepted()).await;
            self.binding.check()?;
        }
        self.ledger.tell_loss().map(|()| handle)
    }

    /// Makes `call` on a thread.
    pub(super) fn on_thread<T: Send + 'static>(
        self: &Rc<Self>,
        what: &'static str,
        effect: Effect,
        call: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> Op<io::Result<T>> {
        let (file, fd) = (self.clone(), self.fd.clone());
        Op::file_call(self.handle(), what, effect, move || call(&fd)).map(move |result| {
            drop(file);
            result
        })
    }

    pub(super) fn note_change(&self) {
        self.seen_small.set(None);
        self.changes.update(|changes| changes + 1);
    }

    /// Notes `change` now, and again when it has ended.
    pub(super) fn changed_by<T: 'static>(self: &Rc<Self>, change: Op<T>) -> Op<T> {
        let file = self.clone();
        file.note_change();
        change.map(move |result| {
            file.note_change();
            result
        })
    }

    /// Takes over a change whose caller has left. Syncs wait for it, and its failure is reported, is kept for them, and
    /// goes to `done`.
    pub(super) fn adopt<T: 'static>(
        self: Rc<Self>,
        change: Op<io::Result<T>>,
        done: impl FnOnce(Option<io::Error>) + 'static,
    ) {
        let entry = self.ledger.enter(Unfinished::Abandoned);
        change.then_report(move |failure| {
            failure.iter().for_each(|error| self.ledger.keep(error));
            done(failure);
            self.ledger.strike(entry);
        });
    }

    /// For a change that is cancelled if its caller leaves, and adopted in case that comes too late.
    pub(super) fn cancellable<T: 'static>(self: &Rc<Self>, change: Op<io::Result<T>>) -> Op<io::Result<T>> {
        let file = self.clone();
        change.if_abandoned(|change| {
            change.cancel();
            file.adopt(change, drop);
        })
    }

    /// Ends once nothing else holds this.
    pub(super) fn when_released(&self) -> Op<Released> {
        let (released, resolver) = Op::unresolved(self.handle(), "a file's dropped calls to end");
        self.on_release.set(Some(resolver));
        released
    }

    pub(super) fn release(&self) -> Released {
        Released { fd: self.fd.clone(), untold: self.ledger.take_untold(), kept: self.ledger.check() }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let unwritten @ 1.. = self.next_accepted.take().len() {
            self.ledger.lose(
                self.handle(),
                unwritten,
                io::Error::other("a call that was forgotten has the file's turn"),
            );
        }
        if let Some((turn, time)) = self.seen_small.get()
            && turn == self.handle().turns()
            && now().saturating_duration_since(time) < LOOK_LASTS
            && !self.fd.is_lent()
        {
            self.fd.note_quick_close();
        }
        if let Some(resolver) = self.on_release.take() {
            resolver.resolve(self.release());
        }
    }
}

impl AsFd for OpenFile {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The position in a local file.
///
/// It is kept here, because a dropped read must not move it, and because the ring does not lock the kernel's. That is
/// all there is to it until the descriptor is *shared*: adopted from outside or lent out, so that a duplicate may
/// exist. From then on the kernel's position is the true one. Writes use it, by `write(2)`, which locks it, and reads
/// catch up with it before they start and move it when they end.
#[derive(Default)]
pub(super) struct Position {
    offset: Cell<u64>,
    /// What `offset` was when the kernel last heard of it.
    published: Cell<u64>,
    is_shared: Cell<bool>,
    reads_in_a_row: Cell<u8>,
}

impl Position {
    #[inline]
    pub(super) fn offset(&self) -> u64 {
        self.offset.get()
    }

    #[inline]
    pub(super) fn advance(&self, count: usize) {
        self.offset.set(self.offset.get().wrapping_add(count as u64));
    }

    pub(super) fn retreat(&self, count: usize) {
        self.offset.set(self.offset.get().wrapping_sub(count as u64));
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.get()
    }

    pub(super) fn share(&self) {
        self.is_shared.set(true);
        self.end_reads();
    }

    #[inline]
    pub(super) fn is_reading_through(&self) -> bool {
        self.reads_in_a_row.get() == READS_BEFORE_BUFFERING
    }

    pub(super) fn count_read(&self) {
        self.reads_in_a_row.set(READS_BEFORE_BUFFERING.min(self.reads_in_a_row.get() + 1));
    }

    pub(super) fn end_reads(&self) {
        self.reads_in_a_row.set(0);
    }

    /// Moves the kernel's position by as much as ours has moved, which keeps what others have done to it meanwhile.
    fn move_kernels(&self, mut file: &fs::File) -> io::Result<u64> {
        file.seek(SeekFrom::Current(self.offset().wrapping_sub(self.published.replace(self.offset())).cast_signed()))
    }

    /// Tells the kernel, if there is anything to tell.
    pub(super) fn publish(&self, file: &fs::File) {
        if self.offset() != self.published.get() {
            // The kernel refuses only a position at which no read or write could have ended.
            _ = self.move_kernels(file);
        }
    }

    /// Tells the kernel, and takes over its position. Returns whether someone else had moved that.
    pub(super) fn catch_up(&self, file: &fs::File) -> bool {
        self.move_kernels(file).is_ok_and(|offset| self.set(offset) != offset)
    }

    pub(super) fn seek(&self, mut file: &fs::File, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Current(step) => SeekFrom::Start(
                self.offset().checked_add_signed(step).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?,
            ),
            to => to,
        };
        file.seek(to).inspect(|&offset| _ = self.set(offset))
    }

    /// Returns the offset before.
    fn set(&self, offset: u64) -> u64 {
        self.published.set(offset);
        self.offset.replace(offset)
    }
}
