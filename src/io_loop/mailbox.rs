//! The protocol by which other threads wake a loop: mail under a mutex, and a bell.
//!
//! The sender that finds the box empty rings before it unlocks, and the loop takes all the mail at once after each
//! ring. So mail is never left without a ring that the loop has yet to see. A test runs this file under loom, which is
//! why it takes its mutex from its parent.

use super::{Mutex, MutexGuard};
use std::sync::PoisonError;

pub(super) trait Bell {
    fn ring(&self);
}

struct State<M, B> {
    mail: Option<M>,
    /// `None` once closed.
    bell: Option<B>,
}

pub(super) struct Mailbox<M, B>(Mutex<State<M, B>>);

impl<M: Default, B: Bell> Mailbox<M, B> {
    pub(super) fn new(bell: B) -> Mailbox<M, B> {
        Mailbox(Mutex::new(State { mail: None, bell: Some(bell) }))
    }

    fn lock(&self) -> MutexGuard<'_, State<M, B>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `add` put `item` in the mail, or gives `item` back if the box is closed.
    pub(super) fn post<T>(&self, item: T, add: impl FnOnce(&mut M, T)) -> Result<(), T> {
        let State { mail, bell } = &mut *self.lock();
        let Some(bell) = bell else { return Err(item) };
        if mail.is_none() {
            bell.ring();
        }
        add(mail.get_or_insert_default(), item);
        Ok(())
    }

    pub(super) fn take(&self) -> Option<M> {
        self.lock().mail.take()
    }

    /// Refuses further mail. What has already arrived can still be taken.
    pub(super) fn close(&self) {
        self.lock().bell = None;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lock().bell.is_none()
    }
}
