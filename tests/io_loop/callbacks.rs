//! `call_soon`, `call_later`, `call_at` and the error handler.

use crate::support::*;
use ringloop::time::{now, sleep};
use ringloop::{Handle, LoopErrorKind, spawn};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

type Log = Rc<RefCell<Vec<u32>>>;

fn note(log: &Log, entry: u32) -> impl FnOnce() + use<> {
    let log = log.clone();
    move || log.borrow_mut().push(entry)
}

#[test]
fn callbacks_and_tasks_run_in_the_order_given_and_never_inline() {
    run(async {
        let (handle, log) = (Handle::current(), Log::default());
        handle.call_soon(note(&log, 1));
        let second = note(&log, 2);
        spawn(async { second() });
        handle.call_soon(note(&log, 3));
        assert!(log.borrow().is_empty());
        turns(1).await;
        assert_eq!(*log.borrow(), [1, 2, 3]);
    });
}

#[test]
fn timed_callbacks_run_by_deadline_and_then_by_age() {
    run_virtual(async {
        let (handle, log) = (Handle::current(), Log::default());
        let later = now() + Duration::from_secs(2);
        (10..15).for_each(|entry| drop(handle.call_at(later, note(&log, entry))));
        handle.call_later(Duration::from_secs(1), note(&log, 1));
        handle.call_later(Duration::MAX, note(&log, 99));
        sleep(Duration::from_secs(3)).await;
        assert_eq!(*log.borrow(), [1, 10, 11, 12, 13, 14]);
    });
}

#[test]
fn a_cancelled_callback_is_dropped_at_once_and_never_runs() {
    run_virtual(async {
        let (handle, log) = (Handle::current(), Log::default());
        let soon = handle.call_soon(note(&log, 1));
        let later = handle.call_later(Duration::from_secs(1), note(&log, 2));
        soon.cancel();
        later.cancel();
        assert_eq!(Rc::strong_count(&log), 1);

        // The second cancel must not hit the timer that took the first one's place.
        handle.call_later(Duration::from_secs(1), note(&log, 3));
        later.cancel();
        sleep(Duration::from_secs(2)).await;
        assert_eq!(*log.borrow(), [3]);
    });
}

#[test]
fn a_callback_can_cancel_one_that_is_due_in_the_same_turn() {
    run_virtual(async {
        let (handle, log) = (Handle::current(), Log::default());
        let victim = Rc::new(RefCell::new(None::<ringloop::Scheduled>));
        let shared = victim.clone();
        handle.call_later(Duration::from_secs(1), move || shared.take().unwrap().cancel());
        victim.replace(Some(handle.call_later(Duration::from_secs(1), note(&log, 1))));
        sleep(Duration::from_secs(2)).await;
        assert!(log.borrow().is_empty());
    });
}

#[test]
fn a_delay_counts_from_the_call_even_after_a_long_poll() {
    run(async {
        std::thread::sleep(Duration::from_millis(20));
        let (promise, fired) = ringloop::future::promise();
        let called = Instant::now();
        Handle::current().call_later(Duration::from_millis(10), move || promise.set_result(Instant::now()));
        assert!(fired.await.unwrap() - called >= Duration::from_millis(10));
    });
}

#[test]
fn a_panicking_callback_is_reported_once_and_the_loop_goes_on() {
    run(async {
        let (handle, log) = (Handle::current(), Log::default());
        let reports = Rc::new(RefCell::new(Vec::new()));
        let sink = reports.clone();
        handle.set_error_handler(move |error| sink.borrow_mut().push((error.kind(), error.to_string())));
        handle.call_soon(|| panic!("in a callback"));
        handle.call_soon(note(&log, 1));
        turns(3).await;
        assert_eq!(*reports.borrow(), [(LoopErrorKind::Panic, "a callback panicked: in a callback".to_owned())]);
        assert_eq!(*log.borrow(), [1]);
    });
}

#[test]
fn the_error_handler_may_panic_spawn_and_replace_itself() {
    run(async {
        let (handle, log) = (Handle::current(), Log::default());
        let inner = log.clone();
        handle.set_error_handler(move |_| {
            let spawned = note(&inner, 1);
            spawn(async { spawned() });
            let log = inner.clone();
            Handle::current().set_error_handler(move |_| note(&log, 2)());
            panic!("in the handler");
        });
        handle.call_soon(|| panic!("first"));
        turns(3).await;
        handle.call_soon(|| panic!("second"));
        turns(3).await;
        assert_eq!(*log.borrow(), [1, 2]);
    });
}
