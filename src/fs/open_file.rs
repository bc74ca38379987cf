//! What a [`File`](super::File) shares with its operations and jobs, which keep it open until the last has ended.

use super::descriptor::{Descriptor, Kind};
use super::ledger::Ledger;
use super::position::Position;
use super::run::{Answer, IfUnseen};
use super::write_queue::WriteQueue;
use crate::buf::PAGE;
use crate::io_loop::{Handle, LoopBinding};
use crate::sync::Mutex;
use crate::sys::fd;
use crate::sys::file::{Lock, cached_stat};
use std::cell::{Cell, OnceCell};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub(super) kind: Kind,
    pub(super) is_direct: bool,
    /// What the offset and length of a direct read must be multiples of. At least a page.
    pub(super) sector: usize,
    pub(super) appends: bool,
}

pub(super) struct OpenFile {
    /// A job on another thread holds a clone while it runs.
    pub(super) file: Arc<Descriptor>,
    pub(super) binding: LoopBinding,
    /// What it was opened with, if it was opened here.
    flags: Option<libc::c_int>,
    traits: OnceCell<Traits>,
    /// The file system has refused to read without waiting.
    pub(super) has_no_cached_reads: Cell<bool>,
    /// Counts the changes made through this handle, after each of which what was read ahead may be stale.
    pub(super) changes: Cell<u64>,
    pub(super) position: Position,
    pub(super) writes: WriteQueue,
    pub(super) ledger: Rc<Ledger>,
    /// The lock that was taken through this handle. Its guard is the turn of a call that changes that.
    pub(super) lock: OnceCell<Rc<Mutex<Option<Lock>>>>,
    /// Who waits to take the descriptor once nothing else holds this.
    pub(super) heir: Heir,
}

/// A field of its own, and the last, so that it is dropped after `file`.
#[derive(Default)]
pub(super) struct Heir(pub(super) Cell<Option<Rc<Answer<()>>>>);

impl Drop for Heir {
    fn drop(&mut self) {
        if let Some(answer) = self.0.take() {
            answer.give(Ok(()), ());
        }
    }
}

impl OpenFile {
    pub(super) fn new(file: Descriptor, binding: LoopBinding, flags: Option<libc::c_int>) -> OpenFile {
        let position = Position::default();
        // An append moves the kernel's position, just as another holder of the descriptor would.
        if flags.is_none_or(|flags| flags & libc::O_APPEND != 0) {
            position.share();
        }
        if flags.is_none() {
            file.note_lent();
        }
        if flags.is_none_or(|flags| flags & libc::O_TRUNC != 0) {
            file.note_truncation();
        }
        OpenFile {
            file: Arc::new(file),
            binding,
            flags,
            traits: OnceCell::new(),
            has_no_cached_reads: false.into(),
            changes: 0.into(),
            position,
            writes: WriteQueue::default(),
            ledger: Rc::default(),
            lock: OnceCell::new(),
            heir: Heir::default(),
        }
    }

    #[inline]
    pub(super) fn traits(&self) -> Traits {
        *self.traits.get_or_init(|| {
            let flags = self.flags.unwrap_or_else(|| fd::flags(self.as_fd()).unwrap_or(0));
            let kind = self.file.kind();
            // On a pipe, that flag means something else.
            let is_direct = flags & libc::O_DIRECT != 0 && !kind.is_stream();
            let alignment = is_direct.then(|| cached_stat(self.as_fd()).ok()?.direct_alignment()).flatten();
            Traits { kind, is_direct, sector: alignment.unwrap_or(0).max(PAGE), appends: flags & libc::O_APPEND != 0 }
        })
    }

    #[inline]
    pub(super) fn kind(&self) -> Kind {
        self.traits().kind
    }

    /// The loop, for work that a call on it has started.
    pub(super) fn handle(&self) -> &Handle {
        self.binding.get().expect("a file that has started work belongs to a loop")
    }

    pub(super) fn note_change(&self) {
        self.changes.update(|changes| changes + 1);
    }

    pub(super) fn keep_if_unseen(&self) -> IfUnseen {
        IfUnseen::Keep(self.ledger.clone())
    }
}

impl AsFd for OpenFile {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
