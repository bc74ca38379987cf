//! The task cell: one allocation that holds a future and the state that its handles share.
//!
//! 1. Every [`Runnable`] is a counted reference; the last one frees the cell. None leaves the loop's thread.
//! 2. The future is touched only by `run`, which the stage keeps from nesting, and by the last reference's drop.
//! 3. The future never moves, and is dropped exactly once: by `run` as it sets `Finished`, or else with the cell.

use super::debug::{self, Activity, Notebook, Notes, TaskInfo, TaskState};
use super::waker::WakeKey;
use super::{blocks, budget};
use crate::io_loop::report::{LoopError, Panic, Reporter};
use std::cell::{Cell, UnsafeCell};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll, Waker};

/// How a task ended.
pub(crate) enum Exit<T> {
    Returned(T),
    Cancelled,
    Panicked(Box<Panic>),
}

/// The shared state of a task whose future gives a `T`.
pub(crate) trait Finish<T>: 'static {
    /// Called once, after the future has been dropped.
    fn finish(&self, exit: Exit<T>);
}

struct Vtable {
    run: unsafe fn(NonNull<Header>, &Waker),
    free: unsafe fn(NonNull<Header>),
}

struct Header {
    vtable: &'static Vtable,
    key: WakeKey,
    references: Cell<u32>,
    queued: Cell<Queued>,
    cancelled: Cell<bool>,
    stage: Cell<Stage>,
    /// It has an entry in the table of notes.
    noted: Cell<bool>,
}

/// Which run queue has an entry for a task. One value says this and where a wake puts it, so that waking an ordinary
/// task takes one comparison.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::io_loop) enum Queued {
    No,
    InForeground,
    /// None has, and it is a background task.
    NoAndBackground,
    InBackground,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Suspended,
    Running,
    Finished,
}

/// With `repr(C)`, a pointer to a `Block` also points to its `Head` and its `Header`.
#[repr(C)]
struct Head<S> {
    header: Header,
    shared: S,
}

#[repr(C)]
struct Block<S, F> {
    head: Head<S>,
    future: UnsafeCell<ManuallyDrop<F>>,
}

impl<S: Finish<F::Output>, F: Future + 'static> Block<S, F> {
    const VTABLE: Vtable = Vtable { run: Self::run, free: Self::free };

    /// # Safety
    ///
    /// `header` must belong to a live `Self` whose stage the caller has just changed from `Suspended` to `Running`.
    unsafe fn run(header: NonNull<Header>, waker: &Waker) {
        // SAFETY: the caller's promise.
        let block = unsafe { header.cast::<Self>().as_ref() };
        let Head { header, shared } = &block.head;
        let who = || Activity::Task(ptr::from_ref(header).addr()).describe(&Notebook::of_this_thread());
        let panicked = |payload| Exit::Panicked(Panic::new(who(), payload));
        let mut exit = Exit::Cancelled;
        if !header.cancelled.get() {
            // SAFETY: rules 2 and 3: this is the only reference, and the future is alive and never moves.
            let future = unsafe { Pin::new_unchecked(&mut **block.future.get()) };
            match catch_unwind(AssertUnwindSafe(|| future.poll(&mut Context::from_waker(waker)))) {
                Ok(Poll::Pending) => return header.stage.set(Stage::Suspended),
                // It cancelled itself, and `cancel` said true.
                Ok(Poll::Ready(value)) if header.cancelled.get() => Reporter::contain("a destructor", || drop(value)),
                Ok(Poll::Ready(value)) => exit = Exit::Returned(value),
                Err(payload) => exit = panicked(payload),
            }
        }
        header.stage.set(Stage::Finished);
        // SAFETY: rules 2 and 3: this is the only reference, and the stage keeps anyone from touching it again.
        let dropped = catch_unwind(AssertUnwindSafe(|| unsafe { ManuallyDrop::drop(&mut *block.future.get()) }));
        match (dropped, &exit) {
            (Ok(()), _) => {}
            (Err(payload), Exit::Cancelled) => exit = panicked(payload),
            (Err(payload), _) => Reporter::current().report(LoopError::panic("a task's destructor", payload)),
        }
        Reporter::contain("a finished task's result or waker", || shared.finish(exit));
    }

    /// # Safety
    ///
    /// `header` must belong to a `Self` that has no references left.
    unsafe fn free(header: NonNull<Header>) {
        let block = header.cast::<Self>();
        // SAFETY: the block came from `blocks::allocate`. An unfinished future is alive, and is dropped where it
        // stands. If a destructor panics, the block is leaked.
        unsafe {
            if (*block.as_ptr()).head.header.stage.get() != Stage::Finished {
                ManuallyDrop::drop((*block.as_ptr()).future.get_mut());
            }
            block.drop_in_place();
            blocks::free(block);
        }
    }
}

/// A counted reference to a task's cell, whatever its types.
pub(crate) struct Runnable(NonNull<Header>);

impl Runnable {
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: rule 1: our reference keeps the cell alive.
        unsafe { self.0.as_ref() }
    }

    /// Polls the future, or drops it if the task was cancelled.
    #[inline]
    pub(in crate::io_loop) fn run(&self, waker: &Waker) {
        let header = self.header();
        if header.stage.get() == Stage::Suspended {
            header.stage.set(Stage::Running);
            // SAFETY: the table was made for this cell's types, and the stage was changed just above.
            unsafe { (header.vtable.run)(self.0, waker) };
        }
    }

    #[inline]
    pub(in crate::io_loop) fn key(&self) -> WakeKey {
        self.header().key
    }

    #[inline]
    pub(in crate::io_loop) fn queued(&self) -> &Cell<Queued> {
        &self.header().queued
    }

    #[inline]
    pub(in crate::io_loop) fn is_queued(&self) -> bool {
        matches!(self.queued().get(), Queued::InForeground | Queued::InBackground)
    }

    pub(in crate::io_loop) fn is_running(&self) -> bool {
        self.header().stage.get() == Stage::Running
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.header().stage.get() == Stage::Finished
    }

    fn state(&self) -> TaskState {
        let header = self.header();
        match header.stage.get() {
            Stage::Finished => TaskState::Done,
            _ if header.cancelled.get() => TaskState::Cancelling,
            Stage::Running => TaskState::Running,
            Stage::Suspended if self.is_queued() => TaskState::Ready,
            Stage::Suspended => TaskState::Waiting,
        }
    }

    /// Names the cell for as long as it lives.
    pub(in crate::io_loop) fn address(&self) -> usize {
        self.0.addr().get()
    }

    #[cold]
    pub(in crate::io_loop) fn note(&self, change: impl FnOnce(&mut Notes)) {
        self.header().noted.set(true);
        debug::edit_notes(self.address(), change);
    }

    pub(crate) fn set_name(&self, name: String) {
        self.note(|notes| notes.name = Some(name));
    }

    /// Notes whom the task serves, if its loop notes where tasks come from.
    #[inline]
    pub(crate) fn set_client(&self, client: &dyn fmt::Debug) {
        if self.header().noted.get() {
            let client = format!("{client:?}").into();
            self.note(|notes| notes.client = Some(client));
        }
    }

    pub(crate) fn info(&self) -> TaskInfo {
        TaskInfo::new(debug::notes_of(self.address()), self.state())
    }

    /// Marks and wakes the task. Returns false if it has finished.
    pub(crate) fn cancel(&self) -> bool {
        if !self.is_finished() && self.mark_cancelled() {
            if self.is_running() {
                // A task that cancels itself stops at its next await, even one that is ready.
                budget::exhaust();
            }
            self.key().wake();
        }
        !self.is_finished()
    }

    /// Makes the next run drop the future instead of polling it, and returns whether that is news. A background task
    /// becomes an ordinary one, so that a wake has it dropped in the next turn.
    pub(in crate::io_loop) fn mark_cancelled(&self) -> bool {
        self.queued().update(|queued| if queued == Queued::InForeground { queued } else { Queued::No });
        !self.header().cancelled.replace(true)
    }
}

impl Clone for Runnable {
    #[inline]
    fn clone(&self) -> Runnable {
        let references = &self.header().references;
        references.set(references.get().checked_add(1).expect("a task has fewer than 2^32 handles"));
        Runnable(self.0)
    }
}

impl Drop for Runnable {
    #[inline]
    fn drop(&mut self) {
        let (left, free) = (self.header().references.get() - 1, self.header().vtable.free);
        self.header().references.set(left);
        if left == 0 {
            if self.header().noted.get() {
                debug::forget_notes(self.address());
            }
            // SAFETY: ours was the last reference, and the table was made for this cell's types.
            unsafe { free(self.0) };
        }
    }
}

/// A [`Runnable`] that knows the type of the shared state, and derefs to it.
pub(crate) struct TaskRef<S> {
    runnable: Runnable,
    /// Invariant, as the cell's table fixes `S`.
    state: PhantomData<*mut S>,
}

impl<S> TaskRef<S> {
    #[inline]
    pub(in crate::io_loop) fn new<F: Future + 'static>(key: WakeKey, shared: S, future: F) -> TaskRef<S>
    where
        S: Finish<F::Output>,
    {
        let header = Header {
            vtable: &Block::<S, F>::VTABLE,
            key,
            references: Cell::new(1),
            queued: Cell::new(Queued::No),
            cancelled: Cell::new(false),
            stage: Cell::new(Stage::Suspended),
            noted: Cell::new(false),
        };
        let block = blocks::allocate();
        // SAFETY: the memory is new, and has room for this type.
        unsafe { block.write(Block { head: Head { header, shared }, future: ManuallyDrop::new(future).into() }) };
        TaskRef { runnable: Runnable(block.cast()), state: PhantomData }
    }

    #[inline]
    pub(crate) fn runnable(&self) -> &Runnable {
        &self.runnable
    }
}

impl<S> Deref for TaskRef<S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        // SAFETY: `new` made the cell with this `S`, and our reference keeps it alive.
        unsafe { &self.runnable.0.cast::<Head<S>>().as_ref().shared }
    }
}

// Every task pays for these.
const _: () = assert!(size_of::<Header>() == 24 && size_of::<Option<Runnable>>() == 8);
