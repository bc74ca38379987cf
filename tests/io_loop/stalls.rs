//! `Builder::on_stall`.

use crate::support::*;
use ringloop::task::{TaskState, yield_now};
use ringloop::time::sleep;
use ringloop::{Builder, Handle, IoLoop, Stall, spawn};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// For tests that expect no stall: long enough that a crowded machine causes none.
const LONG: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Stalls(Arc<Mutex<Receiver<Stall>>>);

impl Stalls {
    /// Holds the thread until it is told of a stall that mentions `what`. A crowded machine may cause others.
    fn hold_until(&self, what: &str) -> Stall {
        self.0.lock().unwrap().iter().find(|stall| stall.to_string().contains(what)).unwrap()
    }

    fn take(&self) -> Vec<String> {
        self.0.lock().unwrap().try_iter().map(|stall| stall.to_string()).collect()
    }
}

impl Wake for Stalls {
    fn wake(self: Arc<Self>) {
        self.hold_until("between jobs");
    }
}

fn watched(after: Duration) -> (Builder, Stalls) {
    let (sender, receiver) = channel();
    let settings = IoLoop::builder().on_stall(after, move |stall| _ = sender.send(stall.clone()));
    (settings, Stalls(Arc::new(Mutex::new(receiver))))
}

/// How often each watchdog of this process has gone to sleep.
fn sleeps_of_watchdogs() -> Vec<String> {
    let statuses =
        fs::read_dir("/proc/self/task").unwrap().flat_map(|task| fs::read_to_string(task?.path().join("status")));
    let sleeps = |status: String| status.lines().find(|line| line.starts_with("voluntary_ctxt")).map(str::to_owned);
    statuses.filter(|status| status.contains("ringloop-watch")).filter_map(sleeps).collect()
}

#[test]
fn each_stall_is_told_once_while_it_lasts_and_names_the_job() {
    let (settings, stalls) = watched(millis(20));
    run_with(settings, async {
        // The watchdog falls asleep.
        sleep(millis(20)).await;
        let (in_task, in_callback, line) = (stalls.clone(), stalls.clone(), line!() + 1);
        let task = spawn(async move {
            let stall = in_task.hold_until("culprit");
            thread::sleep(millis(100));
            assert_eq!(in_task.take(), [""; 0]);
            stall
        });
        task.set_name("culprit");
        let stall = task.await.unwrap();
        assert!(stall.to_string().ends_with(&format!("by task \"culprit\", spawned at {}:{line}:20", file!())));
        assert_eq!(stall.task().map(|task| (task.name(), task.state())), Some((Some("culprit"), TaskState::Running)));
        assert!(stall.duration() >= millis(20) && stall.thread().id() == thread::current().id());

        Handle::current().call_soon(move || _ = in_callback.hold_until("a callback, scheduled at tests/"));
        yield_now().await;
        assert!(stalls.hold_until("by the main future").task().is_none());
    });
}

#[test]
fn a_waker_that_blocks_is_not_blamed_on_the_last_job() {
    let (settings, stalls) = watched(millis(10));
    run_with(settings, async {
        let (mut nap, waker) = (Box::pin(sleep(millis(200))), Waker::from(Arc::new(stalls)));
        _ = nap.as_mut().poll(&mut Context::from_waker(&waker));
        sleep(millis(201)).await;
    });
}

#[test]
fn the_limit_is_in_real_time_and_may_be_any() {
    for after in [Duration::ZERO, millis(10)] {
        let (settings, stalls) = watched(after);
        run_with(settings.virtual_time(true), async { stalls.hold_until("the main future") });
    }
    for after in [LONG, Duration::MAX] {
        let (settings, stalls) = watched(after);
        run_with(settings.virtual_time(true), async { sleep(Duration::from_secs(3600)).await });
        assert_eq!(stalls.take(), [""; 0]);
    }
}

/// Runs each case on a loop and a thread of its own, and fails if any has a stall.
fn assert_no_stall(cases: &[fn(Builder)]) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || {
                let (settings, stalls) = watched(LONG);
                case(settings);
                assert_eq!(stalls.take(), [""; 0]);
            });
        }
    });
}

/// Never rests for longer than a stall would take, in short steps with `give_way` between them.
async fn stay_busy(give_way: impl AsyncFn()) {
    let start = Instant::now();
    while start.elapsed() < LONG * 3 / 2 {
        thread::sleep(millis(1));
        give_way().await;
    }
}

#[test]
fn a_loop_that_waits_spins_is_busy_is_not_run_or_closes_is_not_stuck() {
    assert_no_stall(&[
        |settings| run_with(settings, async { sleep(LONG * 3 / 2).await }),
        |settings| run_with(settings.busy_poll(DEADLINE), async { sleep(LONG * 3 / 2).await }),
        |settings| run_with(settings, stay_busy(yield_now)),
        |settings| {
            let io_loop = settings.build().unwrap();
            io_loop.run_until_complete(async {});
            thread::sleep(LONG * 3 / 2);
            io_loop.run_until_complete(async {});
        },
        |settings| {
            let job = async { drop(ringloop::task::spawn_blocking(|| thread::sleep(LONG * 3 / 2))) };
            run_with(settings.close_timeout(DEADLINE), job);
        },
    ]);
}

#[test]
fn a_stopped_process_is_not_stuck() {
    isolated(|| {
        let (settings, stalls) = watched(LONG);
        run_with(settings, async {
            let script = format!("sleep 0.2; kill -STOP {0}; sleep 2; kill -CONT {0}", std::process::id());
            let mut stopper = std::process::Command::new("sh").args(["-c", &script]).spawn().unwrap();
            // One of these polls has the stop in it, and goes on for a little after it.
            while stopper.try_wait().unwrap().is_none() {
                (0..8).for_each(|_| thread::sleep(millis(50)));
                yield_now().await;
            }
        });
        assert_eq!(stalls.take(), [""; 0]);
    });
}

#[test]
fn the_watchdog_sleeps_while_the_loop_does_and_ends_with_it() {
    isolated(|| {
        run(async { assert_eq!(sleeps_of_watchdogs(), [""; 0]) });
        let wait_for_quiet = || {
            loop {
                let before = sleeps_of_watchdogs();
                thread::sleep(millis(100));
                if before.len() == 1 && sleeps_of_watchdogs() == before {
                    break;
                }
            }
        };
        let io_loop = watched(millis(8)).0.build().unwrap();
        io_loop.run_until_complete(io_loop.handle().spawn_blocking(wait_for_quiet)).unwrap();
        wait_for_quiet();
        let _kept = (io_loop.handle(), io_loop.handle().remote());
        io_loop.close().unwrap();
        while !sleeps_of_watchdogs().is_empty() {
            thread::yield_now();
        }
    });
}

#[test]
fn a_callback_that_panics_is_reported_and_called_again() {
    let (called, calls) = channel();
    let settings = IoLoop::builder().on_stall(millis(10), move |stall| {
        if stall.task().is_some() {
            called.send(()).unwrap();
            panic!("oops");
        }
    });
    run_with(settings, async {
        let reports = collect_reports(&Handle::current());
        let (seen, twice) = (reports.clone(), async move {
            calls.recv().unwrap();
            yield_now().await;
            calls.recv().unwrap();
            calls
        });
        let _calls = spawn(twice).await.unwrap();
        until(|| seen.borrow().len() >= 2).await;
        assert_eq!(reports.take()[..2], ["the callback of `on_stall` panicked: oops"; 2]);
    });
}

#[test]
fn a_callback_that_blocks_holds_up_no_loop_and_no_other_loops_call() {
    let ((called, calls), gate) = (channel(), Arc::new(Mutex::new(())));
    let (_shut, waits_at) = (gate.lock().unwrap(), gate.clone());
    let settings = IoLoop::builder().on_stall(millis(10), move |_| {
        _ = called.send(());
        drop(waits_at.lock());
    });
    for _ in 0..2 {
        run_with(settings.clone(), async {
            calls.recv().unwrap();
            spawn(sleep(millis(1))).await.unwrap();
        });
    }
}

#[cfg(feature = "tokio-runtime")]
#[test]
fn a_stall_in_one_of_tokios_tasks_is_told_as_such() {
    let (settings, stalls) = watched(millis(10));
    run_with(settings.tokio_runtime(true), async {
        for delay in [None, Some(millis(20))] {
            let stalls = stalls.clone();
            let theirs = tokio::spawn(async move {
                if let Some(delay) = delay {
                    tokio::time::sleep(delay).await;
                }
                stalls.hold_until("by tokio's tasks")
            });
            assert!(theirs.await.unwrap().task().is_none());
        }
        spawn(async move { stalls.hold_until("by a task, spawned at") }).await.unwrap();
    });
}

#[cfg(feature = "tokio-runtime")]
#[test]
fn a_loop_beside_an_idle_or_a_busy_tokio_is_not_stuck() {
    assert_no_stall(&[
        |settings| run_with(settings.tokio_runtime(true), async { tokio::time::sleep(LONG * 3 / 2).await }),
        |settings| {
            let busy = async { tokio::spawn(stay_busy(tokio::task::yield_now)).await.unwrap() };
            run_with(settings.tokio_runtime(true), busy);
        },
    ]);
}
