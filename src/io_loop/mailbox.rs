//! The protocol by which other threads wake a loop: mail under a mutex, and a bell.
//!
//! The sender that finds the box empty rings before it unlocks, and the loop takes all the mail at once
//! after each ring. So mail is never left without a ring that the loop has yet to see. A test runs this file under
//! loom, which is why it takes its mutex from its parent.

use super::{Mutex, MutexGuard};
use std::sync::PoisonError;

pub(super) trait Bell {
    fn ring(&self);

    /// Called once the sender that rang has unlocked. A loop that was woken any sooner would only block on the mutex.
    fn wake_sleeper(&self) {}
}

struct State<M> {
    mail: Option<M>,
    is_closed: bool,
}

pub(super) struct Mailbox<M, B> {
    state: Mutex<State<M>>,
    pub(super) bell: B,
}

impl<M: Default, B: Bell> Mailbox<M, B> {
    pub(super) fn new(bell: B) -> Mailbox<M, B> {
        Mailbox { state: Mutex::new(State { mail: None, is_closed: false }), bell }
    }

    fn lock(&self) -> MutexGuard<'_, State<M>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `add` put `item` in the mail, or gives `item` back if the box is closed.
    pub(super) fn post<T>(&self, item: T, add: impl FnOnce(&mut M, T)) -> Result<(), T> {
        let mut state = self.lock();
        if state.is_closed {
            return Err(item);
        }
        let was_empty = state.mail.is_none();
        add(state.mail.get_or_insert_default(), item);
        if was_empty {
            self.bell.ring();
            drop(state);
            self.bell.wake_sleeper();
        }
        Ok(())
    }

    pub(super) fn take(&self) -> Option<M> {
        self.lock().mail.take()
    }

    /// Refuses further mail. What has already arrived can still be taken.
    pub(super) fn close(&self) {
        self.lock().is_closed = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lock().is_closed
    }
}
