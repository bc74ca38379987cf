//! The code by which other threads wake a loop, in every interleaving that loom can find.

#[path = "../../../src/io_loop/mailbox.rs"]
mod mailbox;

use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
use loom::thread;
use mailbox::{Bell, Mailbox};

/// An eventfd under a multishot poll: any number of rings since the last look give at least one completion.
#[derive(Clone, Default)]
struct EventFd(Arc<(Mutex<bool>, Condvar)>);

impl Bell for EventFd {
    fn ring(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_one();
    }
}

impl EventFd {
    /// Has no timeout, so loom reports a lost wake as a deadlock.
    fn sleep(&self) {
        let mut rung = self.0.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.0.1.wait(rung).unwrap();
        }
    }
}

type Inbox = Arc<Mailbox<Vec<u8>, EventFd>>;

fn sender(inbox: &Inbox, items: &'static [u8]) -> thread::JoinHandle<Vec<u8>> {
    let inbox = inbox.clone();
    thread::spawn(move || items.iter().copied().filter(|&item| inbox.post(item, Vec::push).is_ok()).collect())
}

#[test]
fn a_sleeping_loop_gets_every_message_in_each_senders_order() {
    loom::model(|| {
        let bell = EventFd::default();
        let inbox = Arc::new(Mailbox::new(bell.clone()));
        let senders = [sender(&inbox, &[1, 2]), sender(&inbox, &[9])];
        // A loop also looks once when it starts to run, with no ring.
        let mut received = inbox.take().unwrap_or_default();
        while received.len() < 3 {
            bell.sleep();
            received.extend(inbox.take().into_iter().flatten());
        }
        received.retain(|&item| item != 9);
        assert_eq!(received, [1, 2]);
        senders.into_iter().for_each(|sender| _ = sender.join().unwrap());
    });
}

#[test]
fn a_message_that_races_with_the_close_is_either_refused_or_found() {
    loom::model(|| {
        let inbox = Arc::new(Mailbox::new(EventFd::default()));
        let sender = sender(&inbox, &[1, 2]);
        inbox.close();
        let found = inbox.take().unwrap_or_default();
        assert!(inbox.is_closed() && sender.join().unwrap() == found);
    });
}
