//! The protocol by which other threads wake a loop: mail under a mutex, and two bits that spare a system call.
//!
//! The sender that finds the box empty sets `RUNG` before it unlocks, and the loop clears that before it takes all the
//! mail. So mail is never left without a ring that the loop has yet to see.
//!
//! | Bit | Set by | Cleared by |
//! | --- | --- | --- |
//! | `RUNG` | A sender | The loop, which looks in every turn |
//! | `ASLEEP` | The loop, before it sleeps, and only while `RUNG` is clear | The sender that wakes it, or the loop once awake |
//!
//! A test runs this file under loom, which is why it takes its primitives from its parent.

use super::{AtomicU8, Mutex, MutexGuard};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

struct State<M> {
    mail: Option<M>,
    is_closed: bool,
}

pub(super) struct Mailbox<M> {
    state: Mutex<State<M>>,
    bits: AtomicU8,
}

impl<M: Default> Mailbox<M> {
    pub(super) fn new() -> Mailbox<M> {
        Mailbox { state: Mutex::new(State { mail: None, is_closed: false }), bits: AtomicU8::new(0) }
    }

    fn lock(&self) -> MutexGuard<'_, State<M>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `add` put `item` in the mail, or gives `item` back if the box is closed. Calls `wake` if the loop sleeps.
    pub(super) fn post<T>(&self, item: T, add: impl FnOnce(&mut M, T), wake: impl FnOnce()) -> Result<(), T> {
        let mut state = self.lock();
        if state.is_closed {
            return Err(item);
        }
        let was_empty = state.mail.is_none();
        add(state.mail.get_or_insert_default(), item);
        if was_empty {
            self.ring();
            // A loop that was woken any sooner would only block on the mutex.
            drop(state);
            if self.bits.load(Acquire) & ASLEEP != 0 && self.bits.fetch_and(!ASLEEP, AcqRel) & ASLEEP != 0 {
                wake();
            }
        }
        Ok(())
    }

    /// Makes the loop look again before it sleeps.
    pub(super) fn ring(&self) {
        self.bits.fetch_or(RUNG, AcqRel);
    }

    #[inline]
    pub(super) fn has_rung(&self) -> bool {
        self.bits.load(Relaxed) & RUNG != 0
    }

    pub(super) fn take(&self) -> Option<M> {
        self.bits.fetch_and(!RUNG, AcqRel);
        self.lock().mail.take()
    }

    /// Returns whether the loop may sleep, which it may not if the bell has rung.
    #[inline]
    pub(super) fn fall_asleep(&self) -> bool {
        self.bits.compare_exchange(0, ASLEEP, AcqRel, Acquire).is_ok()
    }

    #[inline]
    pub(super) fn wake_up(&self) {
        self.bits.fetch_and(!ASLEEP, AcqRel);
    }

    /// Refuses further mail. What has already arrived can still be taken.
    pub(super) fn close(&self) {
        self.lock().is_closed = true;
    }
}
