//! The code behind `sync::mpsc` and `sync::oneshot`, in every interleaving that loom can find.

#![allow(dead_code, reason = "only part of the included files is used")]

#[path = "../../../src/sync/mpsc/error.rs"]
mod error;
#[path = "../../../src/sync/mpsc/protocol.rs"]
mod mpsc;
#[path = "../../../src/sync/oneshot/protocol.rs"]
mod oneshot;

use error::TrySendError;
use loom::sync::atomic::AtomicUsize;
use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
use loom::thread;
use std::collections::VecDeque;
use std::task::{Poll, Wake, Waker};

fn wake(waker: Waker) {
    waker.wake();
}

#[derive(Default)]
struct Parker(Mutex<bool>, Condvar);

impl Wake for Parker {
    fn wake(self: std::sync::Arc<Self>) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

/// Polls again only after a wake, so loom reports a lost one as a deadlock.
fn wait<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    let parker = std::sync::Arc::<Parker>::default();
    loop {
        if let Poll::Ready(output) = poll(&Waker::from(parker.clone())) {
            return output;
        }
        let mut woken = parker.0.lock().unwrap();
        while !std::mem::take(&mut *woken) {
            woken = parker.1.wait(woken).unwrap();
        }
    }
}

type Channel = Arc<mpsc::Channel<u8>>;

/// Runs `work` on a thread, as one more sender.
fn sender<T: 'static>(channel: &Channel, work: impl FnOnce(&Channel) -> T + 'static) -> thread::JoinHandle<T> {
    let channel = channel.clone();
    assert!(channel.add_sender());
    thread::spawn(move || (work(&channel), channel.drop_sender()).0)
}

fn send(channel: &Channel, item: u8) -> bool {
    let mut key = None;
    channel.try_send(item).is_ok()
        || wait(|waker| channel.poll_reserve(&mut key, waker)).then(|| channel.use_permit(item)).is_some()
}

fn receive_all(channel: &Channel) -> Vec<u8> {
    let (mut batch, mut received) = (VecDeque::new(), Vec::new());
    loop {
        wait(|waker| channel.poll_batch(&mut batch, Some(waker)));
        assert!(batch.len() <= channel.capacity);
        if batch.is_empty() {
            return received;
        }
        received.extend(batch.drain(..).inspect(|_| channel.release(1)));
    }
}

/// With three threads, the interleavings are too many to try all; this tries those with up to two preemptions.
fn bounded_model(test: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(test);
}

#[test]
fn a_full_channel_loses_no_item_slot_or_wake() {
    loom::model(|| {
        let channel = Arc::new(mpsc::Channel::new(1));
        sender(&channel, |channel| assert!(send(channel, 1) && send(channel, 2)));
        channel.drop_sender();
        assert_eq!((receive_all(&channel), channel.free_slots()), (vec![1, 2], 1));
    });
}

#[test]
fn a_send_that_is_dropped_passes_its_slot_on() {
    bounded_model(|| {
        let channel = Arc::new(mpsc::Channel::new(1));
        let mut key = None;
        assert!(send(&channel, 1) && channel.poll_reserve(&mut key, Waker::noop()).is_pending());
        sender(&channel, |channel| assert!(send(channel, 2)));
        sender(&channel, move |channel| channel.cancel_reserve(key.unwrap()));
        channel.drop_sender();
        assert_eq!((receive_all(&channel), channel.free_slots()), (vec![1, 2], 1));
    });
}

#[test]
fn a_send_that_races_with_the_close_is_either_refused_or_received() {
    loom::model(|| {
        let channel = Arc::new(mpsc::Channel::new(1));
        assert!(send(&channel, 1));
        let sent = sender(&channel, |channel| send(channel, 2));
        assert!(channel.poll_batch(&mut VecDeque::new(), None).is_ready());
        channel.release(1);
        channel.close();
        assert_eq!(receive_all(&channel) == [2], sent.join().unwrap());
    });
}

#[test]
fn a_value_that_races_with_the_close_is_either_refused_or_received() {
    for closes in [false, true] {
        loom::model(move || {
            let channel = Arc::new(oneshot::Oneshot::new());
            let sender = channel.clone();
            let refused = thread::spawn(move || sender.close_with(Some(7)));
            if closes {
                channel.close_with(None);
            }
            assert_eq!(wait(|waker| channel.poll_value(Some(waker))).xor(refused.join().unwrap()), Some(7));
        });
    }
}

/// As a remote task's handle and its end race: the handle is told that it cancelled exactly if the task sees it.
#[test]
fn a_value_that_races_with_the_last_look_is_either_refused_or_taken() {
    loom::model(|| {
        let channel = Arc::new(oneshot::Oneshot::new());
        let sender = channel.clone();
        let refused = thread::spawn(move || sender.close_with(Some(7)));
        assert_eq!(channel.close_and_take().xor(refused.join().unwrap()), Some(7));
    });
}
