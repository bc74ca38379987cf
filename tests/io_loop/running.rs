//! Running and stopping, which loop is current, and fairness.

use crate::support::*;
use ringloop::task::yield_now;
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, IoLoop, spawn};
use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

#[test]
fn a_future_made_outside_binds_at_its_first_poll() {
    let made_outside = timeout(Duration::from_millis(1), pending::<()>());
    assert!(with_deadline(|| ringloop::run(made_outside)).unwrap().is_err());
}

#[test]
fn tasks_carry_on_when_the_loop_runs_again() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        let task = io_loop.handle().spawn(async {
            turns(10).await;
            7
        });
        io_loop.run_until_complete(yield_now());
        assert!(!task.done());
        assert_eq!(io_loop.run_until_complete(task).unwrap(), 7);
    });
}

#[test]
fn a_stop_that_came_first_ends_exactly_one_run() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        let handle = io_loop.handle();
        handle.stop();
        io_loop.run_forever();

        let ran = Rc::new(Cell::new(false));
        let flag = ran.clone();
        handle.spawn(async move {
            turns(5).await;
            flag.set(true);
            Handle::current().stop();
        });
        io_loop.run_forever();
        assert!(ran.get());
    });
}

#[test]
fn stop_does_not_cut_run_until_complete_short() {
    let finished = run(async {
        Handle::current().stop();
        turns(5).await;
        true
    });
    assert!(finished);
}

#[test]
fn another_thread_stops_a_sleeping_loop() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        let remote = io_loop.handle().remote();
        io_loop.handle().call_soon(move || drop(thread::spawn(move || remote.stop())));
        io_loop.run_forever();
    });
}

#[test]
fn a_panic_in_the_main_future_resumes_in_the_caller_and_the_loop_stays_usable() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        let task = io_loop.handle().spawn(turns(20));
        assert_eq!(panic_message(|| io_loop.run_until_complete(async { panic!("from main") })), "from main");
        assert!(Handle::try_current().is_none());
        io_loop.run_until_complete(task).unwrap();
    });
}

#[test]
fn misuse_panics_with_a_message_that_says_what_to_do() {
    assert!(panic_message(|| spawn(async {})).contains("ringloop::run"));
    assert!(panic_message(Handle::current).contains("ringloop::run"));
    run(async {
        assert!(panic_message(|| ringloop::run(async {})).contains(".await"));
        let other = IoLoop::new().unwrap();
        assert!(panic_message(|| other.run_forever()).contains("inside another"));
        drop(other);
        spawn(yield_now()).await.unwrap();
    });
}

fn respawn(rounds: Rc<Cell<u64>>) {
    rounds.set(rounds.get() + 1);
    spawn(async move { respawn(rounds) });
}

fn call_again() {
    Handle::current().call_soon(call_again);
}

#[test]
fn work_that_is_always_ready_starves_neither_timers_nor_io() {
    run(async {
        let rounds = Rc::new(Cell::new(0));
        respawn(rounds.clone());
        call_again();
        spawn(async {
            loop {
                sleep(Duration::ZERO).await;
            }
        });
        let (mut ours, mut peer) = loopback_pair().await;
        sleep(Duration::from_millis(2)).await;
        peer.write_all(b"through").await.unwrap();
        assert_eq!(ours.recv().await.unwrap().unwrap(), b"through");
        assert!(rounds.get() > 2);
    });
}

#[test]
fn a_task_that_ignores_the_end_of_its_stream_still_yields() {
    run(async {
        let (mut ours, peer) = loopback_pair().await;
        drop(peer);
        assert!(ours.recv().await.unwrap().is_none());
        let spinning = async {
            loop {
                _ = ours.recv().await;
            }
        };
        assert!(timeout(Duration::from_millis(2), spinning).await.is_err());
    });
}

#[test]
fn busy_polling_changes_no_result() {
    run_with(IoLoop::builder().busy_poll(Duration::from_micros(200)), async {
        let (mut ours, mut peer) = loopback_pair().await;
        for round in 0..50u8 {
            peer.write_all(&[round]).await.unwrap();
            assert_eq!(ours.recv().await.unwrap().unwrap(), [round]);
        }
        sleep(Duration::from_millis(2)).await;
    });
}

#[test]
fn a_timer_ends_a_spin_of_any_length() {
    run_with(IoLoop::builder().busy_poll(Duration::MAX), sleep(Duration::from_millis(2)));
}
