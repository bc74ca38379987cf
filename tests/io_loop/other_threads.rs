//! What work from other threads costs a loop.

use crate::support::*;
use ringloop::task::yield_now;
use ringloop::{Handle, IoLoop};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

fn on_another_thread(f: impl FnOnce() + Send) {
    std::thread::scope(|scope| _ = scope.spawn(f));
}

/// How many `write` calls and the like this thread has made, if the kernel counts them.
fn writes_of_this_thread() -> Option<u64> {
    let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
    counts.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse().ok())
}

#[test]
fn a_flood_of_calls_is_spread_over_turns_in_order_and_needs_no_further_wake() {
    run(async {
        let (remote, order) = (Handle::current().remote(), Arc::new(Mutex::new(Vec::new())));
        let flood = |numbers: std::ops::Range<usize>| {
            on_another_thread(|| {
                for number in numbers {
                    let order = order.clone();
                    remote.call_soon(move || order.lock().unwrap().push(number)).unwrap();
                }
            });
        };
        flood(0..5000);
        turns(5).await;
        assert!((1..=5 * 128).contains(&order.lock().unwrap().len()));
        assert!(Handle::current().stats().run_queue_len() > 4000);

        flood(5000..10_000);
        remote.spawn(|| async {}).await.unwrap();
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..10_000));
    });
}

#[test]
fn calls_that_wait_are_run_before_the_next_main_future_or_dropped_by_the_close() {
    with_deadline(|| {
        let (io_loop, ran) = (IoLoop::new().unwrap(), Arc::new(AtomicUsize::new(0)));
        let flood = async || {
            for ran in vec![ran.clone(); 1000] {
                Handle::current().remote().call_soon(move || _ = ran.fetch_add(1, Relaxed)).unwrap();
            }
            turns(2).await;
        };
        io_loop.run_until_complete(flood());
        assert_eq!(io_loop.run_until_complete(async { ran.load(Relaxed) }), 1000);
        io_loop.run_until_complete(flood());
        io_loop.close().unwrap();
        assert!(ran.load(Relaxed) < 2000);
        assert_eq!(Arc::strong_count(&ran), 1);
    });
}

#[test]
fn mail_for_a_loop_that_is_awake_costs_no_system_call() {
    if writes_of_this_thread().is_none() {
        return say_skipped("this kernel does not count a thread's writes");
    }
    run(async {
        let (remote, ran) = (Handle::current().remote(), Arc::new(AtomicUsize::new(0)));
        for round in 1..=10 {
            on_another_thread(|| {
                let (ran, before) = (ran.clone(), writes_of_this_thread());
                remote.call_soon(move || _ = ran.fetch_add(1, Relaxed)).unwrap();
                assert_eq!(writes_of_this_thread(), before);
            });
            while ran.load(Relaxed) < round {
                yield_now().await;
            }
        }
    });
}

#[test]
fn a_busy_poll_sees_mail() {
    run_with(IoLoop::builder().busy_poll(DEADLINE * 2), async {
        assert_eq!(ringloop::task::spawn_blocking(|| 7).await.unwrap(), 7);
    });
}
