//! The one hook through which a simulation reaches a loop. The `testing` module implements it.
//!
//! A hook only decides, from plain facts, and the ring carries that out, so a hook needs no `unsafe`. Without the
//! `testing` feature there is nowhere to keep one, and every call of it folds away.
#![cfg_attr(not(feature = "testing"), allow(dead_code, reason = "only a hook reads what it is told"))]

use super::entry::{OpId, OpKind};
use super::ops::Operation;
use super::table::{Fence, InFlight, Work};
use io_uring::{opcode, squeue};
use std::any::Any;
use std::cell::Cell;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::rc::Rc;

/// Parts of the loop may be borrowed during any of these calls.
pub(crate) trait Hook: Any {
    /// Whether the hook also decides when each operation is carried out, as it cannot on a real ring.
    fn is_simulated(&self) -> bool;

    /// Whether the loop's program has been killed, so that nothing which it still does may have an effect.
    fn is_killed(&self) -> bool;

    /// For choices that the loop makes at random.
    fn random(&self) -> u64;

    /// Orders the `count` jobs that are ready as a turn begins, by swapping them.
    fn order_jobs(&self, count: usize, swap: &mut dyn FnMut(usize, usize));

    /// A folder is listed in the order of these numbers.
    fn place_in_listing(&self, name: &OsStr) -> u64;

    /// The operation that starts next is a no-op, which stands for `call`.
    fn expect_call(&self, call: Rc<FileCall>);

    fn on_start(&self, operation: &Starting<'_>) -> Verdict;

    /// Whether reaps are worth the cost of [`on_reap`](Self::on_reap).
    fn delays_completions(&self) -> bool;

    /// Is given the operations that have completions, oldest first, and takes out those that must sit out this reap.
    fn on_reap(&self, completed: &mut Vec<OpId>);

    /// The error that an enter gives instead of running.
    fn enter_error(&self) -> Option<i32>;

    /// Whether a direct call may take the place of an operation of that kind.
    fn allows_direct(&self, kind: OpKind) -> bool;

    /// The error that a direct call gives instead of running.
    fn direct_error(&self, kind: OpKind) -> Option<i32>;

    /// How many of `len` bytes a transfer asks for.
    fn shorten(&self, len: usize) -> usize;

    /// A call on a stream's socket has failed, perhaps because the hook said so.
    fn on_stream_error(&self, socket: BorrowedFd<'_>, errno: i32);

    /// The loop has caught a panic, which `what` describes.
    fn on_panic(&self, what: &str);
}

/// Where a hook is kept.
#[derive(Default)]
pub(crate) struct HookSlot(#[cfg(feature = "testing")] std::cell::OnceCell<Rc<dyn Hook>>);

impl HookSlot {
    pub(crate) fn set(&self, _hook: Rc<dyn Hook>) {
        #[cfg(feature = "testing")]
        self.0.get_or_init(|| _hook);
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&dyn Hook> {
        #[cfg(feature = "testing")]
        return self.0.get().map(Rc::as_ref);
        #[cfg(not(feature = "testing"))]
        None
    }
}

/// An operation that is about to be submitted.
pub(crate) struct Starting<'a> {
    entry: squeue::Entry,
    /// Keeps what the entry names.
    work: &'a Work,
}

impl Starting<'_> {
    /// What it names is valid for as long as `self` is.
    pub(crate) fn entry(&self) -> &squeue::Entry {
        &self.entry
    }

    pub(crate) fn kind(&self) -> OpKind {
        self.work.kind()
    }
}

/// What becomes of an operation that is starting.
pub(crate) enum Verdict {
    Run,
    /// A transfer asks for as many bytes as [`Hook::shorten`] says, and a file's for no more than `most`. A multishot
    /// receive ends with its first result.
    Shorten {
        most: usize,
    },
    /// It does nothing, and completes with this `errno`.
    Fail(i32),
}

/// Asks `hook` about a new operation, and returns the entry to submit in place of its own, if there is one.
#[cold]
pub(super) fn tamper(
    hook: &dyn Hook,
    user_data: u64,
    slot: &mut InFlight,
    buffer_size: usize,
) -> Option<squeue::Entry> {
    let entry = slot.work.entry().user_data(user_data);
    match (hook.on_start(&Starting { entry, work: &slot.work }), &mut slot.work) {
        (Verdict::Fail(errno), _) => {
            assert!(errno > 0, "a made-up result must be an error");
            (slot.polling, slot.fence) = (false, Fence::Holds(-errno));
            Some(opcode::Nop::new().build())
        }
        (Verdict::Shorten { .. }, Work::Recv(receive)) => Some(receive.once(hook.shorten(buffer_size))),
        (Verdict::Shorten { .. }, Work::Send(send)) => Some(send.first(hook.shorten(send.buf.len()))),
        (Verdict::Shorten { most }, Work::Once(operation, _)) => {
            operation.shorten(&|len| hook.shorten(len).min(most));
            None
        }
        _ => None,
    }
}

/// What a call does to the file system. A simulation aims faults by it, and learns what a power cut may undo.
#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// Lists a directory, or reads or changes metadata that a power cut leaves alone.
    Inspect(PathBuf),
    /// As `Inspect`, for an open file.
    InspectFile(RawFd),
    Read(RawFd),
    Open {
        path: PathBuf,
        flags: libc::c_int,
    },
    /// Without an offset, it writes at the file's position.
    Write {
        fd: RawFd,
        offset: Option<u64>,
        len: u64,
    },
    SetLen {
        fd: RawFd,
        len: u64,
    },
    Sync(RawFd),
    /// Makes something other than a regular file, and perhaps its missing parents.
    Create(PathBuf),
    Link {
        from: PathBuf,
        to: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    /// Removes a name, and perhaps all that is under it.
    Remove(PathBuf),
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Close,
}

/// A call that would go to a thread, and that a simulation makes itself.
pub(crate) struct FileCall {
    pub(crate) effect: Effect,
    /// Gives zero, or a negated `errno`.
    pub(crate) run: Cell<Option<Box<dyn FnOnce() -> i32>>>,
}

/// The no-op that stands for a [`FileCall`] among the operations, and gives the call's output.
pub(crate) struct InTurn<T> {
    /// One that never runs is dropped with this, while the ring is not borrowed.
    _call: Rc<FileCall>,
    output: Rc<Cell<Option<io::Result<T>>>>,
}

impl<T: 'static> InTurn<T> {
    /// It must be submitted next.
    pub(crate) fn new(hook: &dyn Hook, effect: Effect, call: impl FnOnce() -> io::Result<T> + 'static) -> InTurn<T> {
        let output = Rc::new(Cell::new(None));
        let target = output.clone();
        let run = move || {
            let result = call();
            let status = result.as_ref().map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), |_| 0);
            target.set(Some(result));
            status
        };
        let call = Rc::new(FileCall { effect, run: Cell::new(Some(Box::new(run))) });
        hook.expect_call(call.clone());
        InTurn { _call: call, output }
    }
}

// SAFETY: the entry names nothing.
unsafe impl<T: 'static> Operation for InTurn<T> {
    type Output = io::Result<T>;
    const KIND: OpKind = OpKind::Other;

    fn entry(&mut self) -> squeue::Entry {
        opcode::Nop::new().build()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        self.output.take().unwrap_or_else(|| Err(result.expect_err("a call that did not run has failed")))
    }
}
