//! The bell of a loop's mailbox, which makes a system call only if the loop is asleep.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `AWAKE` | The loop is about to sleep | `ASLEEP` |
//! | `ASLEEP` | The loop wakes | `AWAKE` |
//! | Any | A sender rings; from `ASLEEP`, it also wakes the loop | `RUNG` |
//! | `RUNG` | The loop, which looks in every turn and cannot sleep until it has, goes for its mail | `AWAKE` |
//!
//! A test runs this file under loom, which is why it takes its atomic from its parent.

use super::AtomicU8;
use super::mailbox::Bell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

pub(super) struct Doorbell<B> {
    state: AtomicU8,
    /// Wakes the loop's thread.
    pub(super) alarm: B,
}

impl<B: Bell> Doorbell<B> {
    pub(super) fn new(alarm: B) -> Doorbell<B> {
        Doorbell { state: AtomicU8::new(AWAKE), alarm }
    }

    pub(super) fn ring(&self) {
        if self.state.swap(RUNG, AcqRel) == ASLEEP {
            self.alarm.ring();
        }
    }

    #[inline]
    pub(super) fn has_rung(&self) -> bool {
        self.state.load(Relaxed) == RUNG
    }

    /// Call this before taking the mail.
    pub(super) fn answer(&self) {
        self.state.swap(AWAKE, AcqRel);
    }

    /// Returns whether the loop may sleep, which it may not if the bell has rung.
    #[inline]
    pub(super) fn fall_asleep(&self) -> bool {
        self.state.compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire).is_ok()
    }

    #[inline]
    pub(super) fn wake_up(&self) {
        _ = self.state.compare_exchange(ASLEEP, AWAKE, AcqRel, Acquire);
    }
}
