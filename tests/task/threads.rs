use crate::support::*;
use ringloop::future::{gather, try_gather};
use ringloop::per_core::PerCore;
use ringloop::task::spawn_blocking;
use ringloop::{Handle, IoLoop, Remote, spawn};
use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Poll, Waker};
use std::{io, thread};

/// Runs `test` beside a loop on another thread, and returns what reached that loop's error handler.
fn beside_a_loop(test: impl FnOnce(&Remote)) -> Vec<String> {
    let (sender, receiver) = mpsc::channel();
    let thread = thread::spawn(move || {
        let io_loop = IoLoop::new().unwrap();
        let reports = collect_reports(&io_loop.handle());
        sender.send(io_loop.handle().remote()).unwrap();
        io_loop.run_forever();
        drop(io_loop);
        reports.take()
    });
    let remote = receiver.recv().unwrap();
    with_deadline(|| test(&remote));
    remote.stop();
    thread.join().unwrap()
}

#[test]
fn every_wake_from_other_threads_is_delivered_with_no_timer_to_rescue_it() {
    const ROUNDS: usize = 2000;
    run(gather((0..3).map(async |_| {
        let (wakers, served) = (mpsc::channel::<Waker>(), Arc::new(AtomicUsize::new(0)));
        let counter = served.clone();
        let thread = thread::spawn(move || {
            wakers.1.iter().for_each(|waker| {
                counter.fetch_add(1, SeqCst);
                waker.wake()
            })
        });
        let mut asked = 0;
        let task = spawn(poll_fn(move |cx| {
            if served.load(SeqCst) == asked {
                if asked == ROUNDS {
                    return Poll::Ready(());
                }
                asked += 1;
                wakers.0.send(cx.waker().clone()).unwrap();
            }
            Poll::Pending
        }));
        task.await.unwrap();
        thread.join().unwrap();
    })));
}

#[test]
fn a_remotes_closures_run_in_order_and_its_tasks_answer_threads_and_loops() {
    let reports = beside_a_loop(|remote| {
        let (sender, receiver) = mpsc::channel();
        for index in 0..1000 {
            let sender = sender.clone();
            remote.call_soon(move || sender.send(index).unwrap()).unwrap();
        }
        assert!(receiver.iter().take(1000).eq(0..1000));
        assert_ne!(remote.spawn(async || thread::current().id()).wait().unwrap(), thread::current().id());
        assert_eq!(run(remote.spawn(async || *std::rc::Rc::new(7))).unwrap(), 7);
        let mut awaited = remote.spawn(async || 7);
        assert_eq!(run(&mut awaited).unwrap(), 7);
        assert!(awaited.done() && !awaited.cancel() && awaited.wait().unwrap_err().is_taken());
        assert!(remote.spawn(async || panic!("taken")).wait().unwrap_err().is_panic());
        assert!(run(async { panic_message(|| remote.spawn(async || ()).wait()) }).contains("`.await`"));

        let stuck = remote.spawn(pending::<()>);
        remote.spawn(async || ()).wait().unwrap();
        // While the loop is held up, the task cannot end, so a second cancel is accepted too.
        let (release, held) = mpsc::channel::<()>();
        let (holds, is_held) = mpsc::channel();
        remote.call_soon(move || _ = (holds.send(()), held.recv())).unwrap();
        is_held.recv().unwrap();
        assert!(stuck.cancel() && stuck.cancel() && !stuck.done());
        drop(release);
        assert!(stuck.wait().unwrap_err().is_cancelled());

        let finished = remote.spawn(async || panic!("dropped later"));
        while !finished.done() {
            thread::yield_now();
        }
        assert!(!finished.cancel());
    });
    assert_eq!(reports, ["a task panicked: dropped later"]);
}

#[test]
fn remote_work_for_a_loop_that_closes_is_cancelled() {
    let io_loop = IoLoop::new().unwrap();
    let remote = io_loop.handle().remote();
    let running = remote.spawn(pending::<()>);
    io_loop.run_until_complete(turns(2));
    let unstarted = remote.spawn(pending::<()>);
    drop(io_loop);
    assert!(remote.is_closed() && remote.call_soon(|| {}).is_err());
    for task in [running, unstarted, remote.spawn(pending::<()>)] {
        assert!(with_deadline(|| task.wait()).unwrap_err().is_cancelled());
    }
}

#[test]
fn a_connection_moves_to_another_loop_with_its_unread_bytes() {
    let reports = beside_a_loop(|remote| {
        run(async {
            let (mut ours, mut peer) = loopback_pair().await;
            peer.write_all(b"one\ntwo\n").await.unwrap();
            ours.skip_until(b'\n').await.unwrap();
            let echo = ours.hand_over(remote, async |mut stream| {
                let (reader, writer) = stream.split();
                ringloop::io::copy(reader, writer).await
            });
            let (echo, mut text) = (echo.await.unwrap(), String::new());
            peer.write_all(b"three\n").await.unwrap();
            peer.shutdown().await.unwrap();
            peer.read_to_string(&mut text).await.unwrap();
            assert_eq!((text.as_str(), echo.await.unwrap().unwrap()), ("two\nthree\n", 10));
        });
    });
    assert!(reports.is_empty());
}

#[test]
fn blocking_jobs_run_at_once_up_to_the_limit() {
    run_with(IoLoop::builder().max_blocking_threads(3), async {
        let meeting = Arc::new(Barrier::new(3));
        let job = |_| {
            let meeting = meeting.clone();
            spawn_blocking(move || (meeting.wait(), thread::current().id()).1)
        };
        assert_eq!(try_gather((0..12).map(job)).await.unwrap().into_iter().collect::<HashSet<_>>().len(), 3);
    });
}

#[test]
fn idle_blocking_threads_retire() {
    run_with(IoLoop::builder().blocking_keep_alive(millis(1)), async {
        let entry = spawn_blocking(|| std::fs::canonicalize("/proc/thread-self").unwrap()).await.unwrap();
        until(|| !entry.exists()).await;
        assert_eq!(spawn_blocking(|| 1).await.unwrap(), 1);
    });
}

#[test]
fn cancelling_drops_a_waiting_job_and_only_the_result_of_a_started_one() {
    run_with(IoLoop::builder().max_blocking_threads(1), async {
        let (reports, (release, gate)) = (collect_reports(&Handle::current()), mpsc::channel::<()>());
        let running = spawn_blocking(move || gate.recv().map(|()| panic!("after the cancel")));
        let waiting = spawn_blocking(|| panic!("this must not run"));
        assert!(running.cancel() && waiting.cancel());
        assert!(running.await.unwrap_err().is_cancelled() && waiting.await.unwrap_err().is_cancelled());
        release.send(()).unwrap();
        spawn_blocking(|| ()).await.unwrap();
        until(|| !reports.borrow().is_empty()).await;
        assert_eq!(reports.take(), ["a blocking job panicked: after the cancel"]);
    });
}

#[test]
fn a_job_that_outlasts_the_close_is_reported() {
    let io_loop = IoLoop::builder().close_timeout(millis(10)).build().unwrap();
    let (reports, (_release, gate)) = (collect_reports(&io_loop.handle()), mpsc::channel::<()>());
    io_loop.handle().spawn_blocking(move || gate.recv());
    io_loop.close().unwrap();
    assert_eq!(reports.take(), ["blocking jobs still running when the loop closed: 1"]);
}

#[test]
fn loops_per_core_reach_each_other_and_return_in_order() {
    let cores = || thread::available_parallelism().unwrap().get();
    let before = cores();
    let results = with_deadline(|| {
        PerCore::new(3).pin(true).run(async |worker| {
            assert_eq!((cores(), worker.remotes().len()), (1, 3));
            io::Result::Ok(worker.remotes()[worker.index()].spawn(async || 10).await? + worker.index())
        })
    });
    assert_eq!((results.unwrap(), cores()), (vec![Some(10), Some(11), Some(12)], before));
}

#[test]
fn a_stop_an_error_or_a_panic_on_one_loop_ends_them_all() {
    let with_second_loop = |act: fn(ringloop::per_core::Worker) -> io::Result<()>| {
        with_deadline(|| {
            PerCore::new(3).run(async |worker| if worker.index() == 1 { act(worker) } else { pending().await })
        })
    };
    let stopped = with_second_loop(|worker| {
        worker.stop_all();
        Ok(())
    });
    assert_eq!(stopped.unwrap(), [None, Some(()), None]);
    assert_eq!(with_second_loop(|_| Err(io::Error::other("failed"))).unwrap_err().to_string(), "failed");
    assert_eq!(panic_message(|| with_second_loop(|_| panic!("panicked"))), "panicked");
    assert_eq!(kind(PerCore::new(0).run(async |_| io::Result::Ok(()))), io::ErrorKind::InvalidInput);
}
