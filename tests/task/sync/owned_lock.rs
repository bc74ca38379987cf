//! `Mutex::lock_owned`.

use crate::support::*;
use ringloop::sync::{Mutex, OwnedMutexGuard};
use std::rc::Rc;

static_assertions::assert_not_impl_any!(OwnedMutexGuard<u8>: Send, Sync);

#[test]
fn owned_and_borrowed_guards_take_turns_and_a_dropped_call_passes_its_turn_on() {
    run(async {
        let mutex: Rc<Mutex<[u8]>> = Rc::new(Mutex::new([0, 0]));
        let mut first = mutex.clone().lock_owned().await;
        let dropped = started(mutex.clone().lock_owned()).await;
        let second = started(mutex.lock()).await;
        first[0] = 1;
        assert!(mutex.clone().try_lock_owned().is_err() && format!("{mutex:?}").contains("<locked>"));
        drop((first, dropped));
        assert_eq!(*second.await, [1, 0]);
        assert!(mutex.try_lock().is_ok());
    });
}

#[test]
fn an_owned_guard_keeps_the_value_alive_until_it_is_dropped() {
    let log = Log::new();
    let guard = Rc::new(Mutex::new(log.on_drop("value"))).try_lock_owned().unwrap();
    assert_eq!(log.len(), 0);
    drop(guard);
    assert_eq!(log.take(), ["value"]);
}
