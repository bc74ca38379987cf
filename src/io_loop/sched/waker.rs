//! Wakers that are a number: a loop's id and a task's slot.
//!
//! They own nothing, so cloning and dropping are free, and one that outlives its task or loop is harmless: at worst it
//! wakes the slot's next task for nothing. On the loop's own thread a wake touches no atomic.

use crate::io_loop::current;
use crate::io_loop::remote::inbox;
use std::cell::Cell;
use std::num::NonZeroU32;
use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

/// Names a task of some loop.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct WakeKey {
    pub(in crate::io_loop) loop_id: NonZeroU32,
    /// The task's index in that loop's scheduler.
    pub(in crate::io_loop) slot: u32,
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(|data| RawWaker::new(data, &VTABLE), wake, wake, |_| {});

fn wake(data: *const ()) {
    if let Some(key) = WakeKey::from_data(data) {
        key.wake();
    }
}

impl WakeKey {
    #[inline]
    fn from_data(data: *const ()) -> Option<WakeKey> {
        Some(WakeKey { loop_id: NonZeroU32::new((data.addr() >> 32) as u32)?, slot: data.addr() as u32 })
    }

    /// The key inside `waker`, if it is one of ours.
    #[inline]
    pub(crate) fn of(waker: &Waker) -> Option<WakeKey> {
        ptr::eq(waker.vtable(), &VTABLE).then(|| WakeKey::from_data(waker.data())).flatten()
    }

    #[inline]
    pub(crate) fn waker(self) -> Waker {
        let data = ptr::without_provenance(((self.loop_id.get() as usize) << 32) + self.slot as usize);
        // SAFETY: the data is a number that is never dereferenced, and every function in the table is thread-safe.
        unsafe { Waker::new(data, &VTABLE) }
    }

    #[inline]
    pub(crate) fn wake(self) {
        current::with(|core| match core {
            Some(core) if core.id() == self.loop_id => core.scheduler.wake(self.slot),
            _ => inbox::wake(self.loop_id, self.slot),
        });
    }
}

/// The waker of the one task that waits for something. It holds no borrow while a foreign waker's code runs.
#[derive(Default)]
pub(crate) struct WakerSlot(Cell<Option<Waker>>);

impl WakerSlot {
    #[inline]
    pub(crate) fn register(&self, waker: &Waker) {
        let kept = self.0.take().filter(|old| old.will_wake(waker));
        self.0.set(Some(kept.unwrap_or_else(|| waker.clone())));
    }

    pub(crate) fn clear(&self) {
        self.0.take();
    }

    #[inline]
    pub(crate) fn wake(&self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}
