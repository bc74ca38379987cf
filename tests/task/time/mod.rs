//! Sleeps, timeouts and intervals.

mod model;
mod resetting;

use crate::support::*;
use ringloop::time::{MissedTickBehavior, interval, now, sleep, sleep_until, timeout, timeout_at};
use ringloop::{IoLoop, spawn};
use std::cell::Cell;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn no_sleep_ends_early() {
    run(async {
        for nanos in [0, 1, 999, 50_000, 999_999, 1_000_001, 5_000_000] {
            let (start, delay) = (Instant::now(), Duration::from_nanos(nanos));
            sleep(delay).await;
            assert!(start.elapsed() >= delay, "{delay:?}");
        }
    });
}

#[test]
fn a_sleep_after_a_long_poll_counts_from_its_call() {
    run(async {
        sleep(Duration::from_millis(1)).await;
        thread::sleep(Duration::from_millis(30));
        let start = Instant::now();
        sleep(Duration::from_millis(20)).await;
        assert!(start.elapsed() >= Duration::from_millis(20));
    });
}

#[test]
fn a_long_sleep_is_not_early_either() {
    run(async {
        let start = Instant::now();
        let long = sleep(SECOND);
        assert!(long.deadline() >= start + SECOND);
        long.await;
        assert!(start.elapsed() >= SECOND);
    });
}

#[test]
fn huge_durations_saturate() {
    run(async {
        let forever = spawn(sleep(Duration::MAX));
        assert_eq!(timeout(Duration::MAX, sleep(Duration::from_millis(2))).await, Ok(()));
        // With only the huge timer left, the loop has to sleep rather than spin or fail.
        ringloop::task::spawn_blocking(|| thread::sleep(Duration::from_millis(2))).await.unwrap();
        assert!(!forever.done());

        let mut ticks = interval(Duration::MAX);
        ticks.tick().await;
        assert!(poll_once(ticks.tick()).await.is_pending());
    });
}

#[test]
fn a_ready_future_wins_even_after_the_deadline() {
    run(async {
        assert_eq!(timeout_at(now() - SECOND, async { 1 }).await, Ok(1));
        let elapsed = timeout(Duration::ZERO, pending::<()>()).await.unwrap_err();
        assert_eq!(io::Error::from(elapsed).kind(), io::ErrorKind::TimedOut);
    });
}

#[test]
fn a_timeout_fires_though_its_future_spends_the_whole_budget() {
    run(async {
        let busy = async {
            loop {
                sleep(Duration::ZERO).await;
            }
        };
        assert!(timeout(Duration::from_millis(2), busy).await.is_err());
    });
}

#[test]
fn a_cancel_in_the_turn_of_a_timeout_is_not_swallowed() {
    run_virtual(async {
        let went_on = Rc::new(Cell::new(false));
        let (flag, deadline) = (went_on.clone(), now() + SECOND);
        let mut first = sleep_until(deadline);
        assert!(poll_once(&mut first).await.is_pending());
        let task = spawn(async move {
            _ = timeout_at(deadline, pending::<()>()).await;
            flag.set(true);
        });
        first.await;
        assert!(task.cancel());
        assert!(task.await.unwrap_err().is_cancelled());
        assert!(!went_on.get());
    });
}

#[test]
fn a_reset_moves_the_deadline_both_ways() {
    run_virtual(async {
        let start = now();
        let mut timer = sleep(SECOND);
        for seconds in [10, 5] {
            assert!(poll_once(&mut timer).await.is_pending());
            timer.reset(start + SECOND * seconds);
        }
        (&mut timer).await;
        assert!(timer.is_elapsed() && now() - start == SECOND * 5);
        timer.reset(start + SECOND * 7);
        timer.await;
        assert_eq!(now() - start, SECOND * 7);
    });
}

#[test]
fn a_started_sleep_can_be_dropped_on_another_thread_or_finish_on_another_loop() {
    run(async {
        let (mut dropped, mut moved) = (sleep(Duration::MAX), sleep(Duration::from_millis(5)));
        _ = (poll_once(&mut dropped).await, poll_once(&mut moved).await);
        let deadline = moved.deadline();
        thread::spawn(move || (drop(dropped), IoLoop::new().unwrap().run_until_complete(moved))).join().unwrap();
        assert!(Instant::now() >= deadline);
        until(|| ringloop::Handle::current().stats().timers() == 0).await;
    });
}

fn ticks_after_a_stall(behavior: MissedTickBehavior) -> Vec<u128> {
    run_virtual(async {
        let (start, mut ticks) = (now(), interval(SECOND));
        ticks.set_missed_tick_behavior(behavior);
        ticks.tick().await;
        sleep(Duration::from_millis(3500)).await;
        let mut times = Vec::new();
        for _ in 0..4 {
            ticks.tick().await;
            times.push((now() - start).as_millis());
        }
        times
    })
}

#[test]
fn missed_ticks_follow_the_chosen_behavior() {
    assert_eq!(ticks_after_a_stall(MissedTickBehavior::Burst), [3500, 3500, 3500, 4000]);
    assert_eq!(ticks_after_a_stall(MissedTickBehavior::Delay), [3500, 4500, 5500, 6500]);
    assert_eq!(ticks_after_a_stall(MissedTickBehavior::Skip), [3500, 4000, 5000, 6000]);
}

#[test]
fn a_late_tick_delays_the_next_unless_it_is_only_jitter() {
    for (period, late, gap) in [(100, 90, 100), (100, 6, 100), (100, 5, 95), (2, 3, 2)] {
        run_virtual(async {
            let mut ticks = interval(millis(period));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks.tick().await;
            sleep(millis(period + late)).await;
            ticks.tick().await;
            let taken = now();
            assert_eq!(ticks.tick().await - taken, millis(gap), "{late} ms late");
        });
    }
}

#[test]
fn a_dropped_tick_is_not_used_up() {
    run_virtual(async {
        let (start, mut ticks) = (now(), interval(SECOND));
        assert_eq!(ticks.tick().await, start);
        assert!(timeout(SECOND / 2, ticks.tick()).await.is_err());
        assert_eq!(ticks.tick().await, start + SECOND);
    });
}

#[test]
fn a_period_of_zero_says_what_to_use_instead() {
    assert!(panic_message(|| interval(Duration::ZERO)).contains("yield_now"));
}
