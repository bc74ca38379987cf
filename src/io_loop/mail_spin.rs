//! A short spin before a loop sleeps, when another thread has just written to it.
//!
//! Two loops that work together run dry for a microsecond at a time, and a sleep and a wake cost many times that. After
//! a spin in vain the next ones are skipped, so slow traffic, or a sender that shares the core, pays almost nothing.

use std::cell::Cell;

/// A few microseconds in all.
const SPINS: usize = 128;
const MOST_SKIPPED: u8 = 16;

#[derive(Default)]
pub(super) struct MailSpin {
    had_mail: Cell<bool>,
    left_to_skip: Cell<u8>,
    last_skipped: Cell<u8>,
}

impl MailSpin {
    pub(super) fn note_mail(&self) {
        self.had_mail.set(true);
    }

    /// Whether mail has come since this was last asked, and it is not a turn to skip.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.had_mail.take() && self.left_to_skip.replace(self.left_to_skip.get().saturating_sub(1)) == 0
    }

    /// Spins briefly, and returns whether `has_mail` came true meanwhile.
    pub(super) fn wait(&self, has_mail: impl Fn() -> bool) -> bool {
        let came = (0..SPINS).inspect(|_| std::hint::spin_loop()).any(|_| has_mail());
        self.last_skipped.update(|skipped| if came { 0 } else { (2 * skipped + 1).min(MOST_SKIPPED) });
        self.left_to_skip.set(self.last_skipped.get());
        came
    }
}

#[test]
fn it_spins_only_after_mail_and_seldom_in_vain() {
    let spin = MailSpin::default();
    let spins_in_100_waits = |had_mail: bool, more_comes: bool| {
        let spins = |_: &usize| {
            had_mail.then(|| spin.note_mail());
            spin.is_due() && spin.wait(|| more_comes) == more_comes
        };
        (0..100).filter(spins).count()
    };
    assert_eq!(spins_in_100_waits(false, true), 0);
    assert_eq!(spins_in_100_waits(true, true), 100);
    assert!(spins_in_100_waits(true, false) < 10);
    assert!(spins_in_100_waits(true, true) >= 100 - usize::from(MOST_SKIPPED));
}
