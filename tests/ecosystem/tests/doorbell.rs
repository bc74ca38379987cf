//! The bell that spares a loop which is awake a system call, in every interleaving that loom can find.

#[allow(dead_code, reason = "closing is checked in wake_protocol.rs")]
#[path = "../../../src/io_loop/mailbox.rs"]
mod mailbox;

#[path = "../../../src/io_loop/doorbell.rs"]
mod doorbell;

use doorbell::Doorbell;
use loom::sync::atomic::AtomicU8;
use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
use loom::thread;
use mailbox::{Bell, Mailbox};

#[derive(Default)]
struct EventFd(Mutex<bool>, Condvar);

impl Bell for EventFd {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

impl EventFd {
    /// Has no timeout, so loom reports a lost wake as a deadlock.
    fn sleep(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

#[test]
fn a_loop_that_sleeps_whenever_it_may_gets_every_message() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(|| {
        let inbox = Arc::new(Mailbox::<Vec<u8>, _>::new(Doorbell::new(EventFd::default())));
        let doorbell = &inbox.bell;
        let senders = [&[1, 2][..], &[9]].map(|items| {
            let inbox = inbox.clone();
            thread::spawn(move || items.iter().for_each(|&item| inbox.post(item, Vec::push).unwrap()))
        });
        let mut received = Vec::new();
        while received.len() < 3 {
            if doorbell.fall_asleep() {
                doorbell.alarm.sleep();
                doorbell.wake_up();
            }
            if doorbell.has_rung() {
                doorbell.answer();
                received.extend(inbox.take().into_iter().flatten());
            }
        }
        senders.into_iter().for_each(|sender| sender.join().unwrap());
    });
}
