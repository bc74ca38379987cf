//! The code by which other threads wake a loop, in every interleaving that loom can find.

#[path = "../../../src/io_loop/remote/mailbox.rs"]
mod mailbox;

use loom::sync::atomic::AtomicU8;
use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
use loom::thread;
use mailbox::Mailbox;

/// A mailbox, and an eventfd under a multishot poll: any number of writes since the last look give one completion.
struct Inbox {
    mailbox: Mailbox<Vec<u8>>,
    is_written: Mutex<bool>,
    written: Condvar,
}

impl Inbox {
    fn new() -> Arc<Inbox> {
        Arc::new(Inbox { mailbox: Mailbox::new(), is_written: Mutex::new(false), written: Condvar::new() })
    }

    /// Has no timeout, so loom reports a lost wake as a deadlock.
    fn sleep(&self) {
        let mut is_written = self.is_written.lock().unwrap();
        while !std::mem::take(&mut *is_written) {
            is_written = self.written.wait(is_written).unwrap();
        }
    }
}

/// Gives the items that were not refused.
fn sender(inbox: &Arc<Inbox>, items: &'static [u8]) -> thread::JoinHandle<Vec<u8>> {
    let inbox = inbox.clone();
    thread::spawn(move || {
        let wake = || {
            *inbox.is_written.lock().unwrap() = true;
            inbox.written.notify_one();
        };
        items.iter().copied().filter(|&item| inbox.mailbox.post(item, Vec::push, wake).is_ok()).collect()
    })
}

#[test]
fn a_loop_that_sleeps_whenever_it_may_gets_every_message_in_each_senders_order() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(|| {
        let (inbox, mut received) = (Inbox::new(), Vec::new());
        let senders = [sender(&inbox, &[1, 2]), sender(&inbox, &[9])];
        while received.len() < 3 {
            if inbox.mailbox.fall_asleep() {
                inbox.sleep();
                inbox.mailbox.wake_up();
            }
            if inbox.mailbox.has_rung() {
                received.extend(inbox.mailbox.take().into_iter().flatten());
            }
        }
        received.retain(|&item| item != 9);
        assert_eq!(received, [1, 2]);
        senders.into_iter().for_each(|sender| _ = sender.join().unwrap());
    });
}

#[test]
fn a_message_that_races_with_the_close_is_either_refused_or_found() {
    loom::model(|| {
        let inbox = Inbox::new();
        let sender = sender(&inbox, &[1, 2]);
        inbox.mailbox.close();
        let found = inbox.mailbox.take().unwrap_or_default();
        assert_eq!(sender.join().unwrap(), found);
    });
}
