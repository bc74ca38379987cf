//! The bell of a loop's mailbox, which makes a system call only if the loop is asleep.
//!
//! | Bit | Set by | Cleared by |
//! | --- | --- | --- |
//! | `RUNG` | A sender | The loop, which looks in every turn, before it takes its mail |
//! | `ASLEEP` | The loop, before it sleeps, and only while `RUNG` is clear | The sender that wakes it, or the loop once awake |
//!
//! A test runs this file under loom, which is why it takes its atomic from its parent.

use super::AtomicU8;
use super::mailbox::Bell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

pub(super) struct Doorbell<B> {
    bits: AtomicU8,
    /// Wakes the loop's thread.
    pub(super) alarm: B,
}

impl<B: Bell> Bell for Doorbell<B> {
    fn ring(&self) {
        self.bits.fetch_or(RUNG, AcqRel);
    }

    fn wake_sleeper(&self) {
        if self.bits.load(Acquire) & ASLEEP != 0 && self.bits.fetch_and(!ASLEEP, AcqRel) & ASLEEP != 0 {
            self.alarm.ring();
        }
    }
}

impl<B> Doorbell<B> {
    pub(super) fn new(alarm: B) -> Doorbell<B> {
        Doorbell { bits: AtomicU8::new(0), alarm }
    }

    #[inline]
    pub(super) fn has_rung(&self) -> bool {
        self.bits.load(Relaxed) & RUNG != 0
    }

    /// Call this before taking the mail.
    pub(super) fn answer(&self) {
        self.bits.fetch_and(!RUNG, AcqRel);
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
}
