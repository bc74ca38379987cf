use crate::support::*;
use ringloop::time::{interval, now, sleep};
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;

#[test]
fn a_waiting_sleep_or_interval_that_is_reset_to_the_past_is_ready() {
    run(async {
        let (mut nap, mut ticks) = (sleep(DEADLINE), interval(DEADLINE));
        ticks.tick().await;
        assert!(poll_once(&mut nap).await.is_pending() && poll_once(ticks.tick()).await.is_pending());
        nap.reset(now());
        ticks.reset_at(now());
        assert!(poll_once(&mut nap).await.is_ready() && poll_once(ticks.tick()).await.is_ready());
    });
}

#[test]
fn a_reset_to_the_past_wakes_the_task_that_waits() {
    run_virtual(async {
        let (nap, start) = (Rc::new(RefCell::new(sleep(millis(1000)))), now());
        let shared = nap.clone();
        let sleeper = ringloop::spawn(poll_fn(move |cx| Pin::new(&mut *shared.borrow_mut()).poll(cx)));
        turns(2).await;
        nap.borrow_mut().reset(start);
        sleeper.await.unwrap();
        assert_eq!(now(), start);
    });
}
