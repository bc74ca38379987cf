//! A loop's counters, read from another thread.

use crate::support::*;
use ringloop::task::spawn_background;
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, Remote, Stats, spawn};
use std::future::pending;
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

/// The caller's thread is stuck meanwhile.
fn from_outside(remote: &Remote) -> Stats {
    thread::scope(|scope| scope.spawn(|| remote.stats()).join().unwrap())
}

#[test]
fn a_stuck_loop_shows_even_what_the_stuck_poll_has_done() {
    run_with(IoLoop::builder().recv_buffers(8, 1024), async {
        let (remote, (mut ours, mut peer), (mut idle, _silent)) =
            (Handle::current().remote(), mixed_pair(), mixed_pair());
        assert!(poll_once(ours.recv()).await.is_pending());
        turns(1).await;
        peer.write_all(b"hello").unwrap();
        let buf = ours.recv().await.unwrap();
        ours.write_all(b"bye").await.unwrap();
        let before = from_outside(&remote);
        assert_eq!((before.bytes_in(), before.bytes_out(), before.free_buffers()), (5, 3, 7));

        drop(buf);
        spawn(pending::<()>());
        spawn_background(pending::<()>());
        Handle::current().call_soon(|| {});
        let nap = started(sleep(Duration::MAX)).await;
        assert!(poll_once(idle.recv()).await.is_pending());
        let stats = from_outside(&remote);
        assert_eq!((stats.tasks(), stats.run_queue_len(), stats.timers(), stats.free_buffers()), (2, 3, 1, 8));
        assert_eq!((stats.turns(), stats.operations_in_flight()), (before.turns(), before.operations_in_flight() + 1));
        drop(nap);
        assert_eq!(from_outside(&remote).timers(), 0);
    });
}

#[test]
fn the_run_queue_shrinks_with_each_job_and_has_the_calls_that_wait_for_a_turn() {
    run(async {
        let remote = Handle::current().remote();
        let look = |remote: Remote| spawn(async move { from_outside(&remote).run_queue_len() });
        let (first, second) = (look(remote.clone()), look(remote.clone()));
        assert_eq!(first.await.unwrap(), 1);
        assert_eq!(second.await.unwrap(), 1, "that is the main future");

        (0..1000).for_each(|_| remote.call_soon(|| {}).unwrap());
        turns(1).await;
        assert_eq!(from_outside(&remote).run_queue_len(), 1000);
        until(|| remote.stats().run_queue_len() == 0).await;
    });
}

#[test]
fn it_answers_before_between_and_after_runs() {
    with_deadline(|| {
        let io_loop = IoLoop::builder().track_busy_time(true).build().unwrap();
        let (handle, remote) = (io_loop.handle(), io_loop.handle().remote());
        handle.spawn(sleep(Duration::MAX));
        let new = from_outside(&remote);
        assert_eq!((new.turns(), new.tasks(), new.busy_time()), (0, 1, Some(Duration::ZERO)));

        io_loop.run_until_complete(sleep(millis(1)));
        let between = from_outside(&remote);
        assert_eq!((between.tasks(), between.timers(), between.run_queue_len()), (1, 1, 0));
        thread::sleep(millis(2));
        assert_eq!(from_outside(&remote), between, "not even the busy time moves");

        handle.call_soon(|| {});
        drop((io_loop, handle));
        let closed = from_outside(&remote);
        let held = [closed.tasks(), closed.timers(), closed.run_queue_len(), closed.operations_in_flight()];
        assert_eq!((held, closed.free_buffers()), ([0; 4], 0));
        assert!(closed.turns() == between.turns() && closed.system_calls() >= between.system_calls());
    });
}

#[test]
fn busy_time_grows_while_the_loop_is_stuck_and_nothing_moves_while_it_sleeps() {
    run_with(IoLoop::builder().track_busy_time(true), async {
        let remote = Handle::current().remote();
        let before = from_outside(&remote).busy_time().unwrap();
        thread::sleep(millis(20));
        assert!(from_outside(&remote).busy_time().unwrap() - before >= millis(20));

        let watch = move || {
            let start = Instant::now();
            loop {
                let before = remote.stats();
                thread::sleep(millis(10));
                if remote.stats() == before {
                    break;
                }
                assert!(start.elapsed() < DEADLINE / 2, "reading the counters keeps the loop awake");
            }
        };
        ringloop::task::spawn_blocking(watch).await.unwrap();
    });
}

#[test]
fn totals_never_go_back() {
    run_with(IoLoop::builder().track_busy_time(true), async {
        let remote = Handle::current().remote();
        let reader = ringloop::task::spawn_blocking(move || {
            let mut last = remote.stats();
            while last.turns() < 400 {
                let next = remote.stats();
                assert!(next.busy_time() >= last.busy_time() && next.system_calls() >= last.system_calls());
                last = next;
            }
        });
        while !reader.done() {
            sleep(Duration::from_micros(50)).await;
        }
        reader.await.unwrap();
    });
}
