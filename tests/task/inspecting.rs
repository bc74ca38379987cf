use crate::support::*;
use ringloop::sync::Mutex;
use ringloop::task::{TaskState, spawn_blocking};
use ringloop::time::{now, sleep, timeout};
use ringloop::{Handle, IoLoop, spawn};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

#[test]
fn debug_shows_a_tasks_name_and_state() {
    run(async {
        let task = spawn(pending::<()>());
        assert_eq!(format!("{task:?}"), "Task { state: Ready }");
        task.set_name("idler");
        turns(1).await;
        assert_eq!(format!("{task:?}"), "Task { name: \"idler\", state: Waiting }");
        task.cancel();
        assert_eq!(task.info().state(), TaskState::Cancelling);
        turns(1).await;
        assert_eq!(format!("{task:?}"), "Task { name: \"idler\", state: Done }");
        drop(task);
        assert_eq!(spawn(pending::<()>()).info().name(), None, "a name ends with its task");
    });
}

#[test]
fn the_dump_says_where_each_task_began_and_what_it_waits_for() {
    run_with(IoLoop::builder().debug(true).slow_callback_duration(Duration::MAX), async {
        let ((mut stream, _peer), lock) = (loopback_pair().await, Rc::new(Mutex::new(())));
        let (_held, contested) = (lock.lock().await, lock.clone());
        let line = line!() + 1;
        spawn(sleep(Duration::MAX)).set_name("sleeper");
        spawn(async move { timeout(Duration::MAX, stream.recv()).await });
        spawn(async move { drop(contested.lock().await) });
        spawn(pending::<()>());
        turns(1).await;
        let tasks = Handle::current().dump_tasks();
        let reasons: Vec<_> = tasks.iter().map(|task| task.waiting_for().unwrap()).collect();
        assert_eq!(reasons, ["a timer", "bytes to read", "a mutex", "a future from outside ringloop"]);
        assert_eq!(tasks[0].to_string(), format!("sleeper: waiting for a timer (spawned at {}:{line}:9)", file!()));
    });
}

#[test]
fn only_debug_mode_warns_of_a_slow_job_and_it_names_the_job() {
    for debug in [true, false] {
        let io_loop = IoLoop::builder().debug(debug).slow_callback_duration(millis(1)).build().unwrap();
        let (handle, stall) = (io_loop.handle(), || std::thread::sleep(millis(5)));
        let reports = collect_reports(&handle);
        handle.spawn(async move { stall() }).set_name("hog");
        handle.call_soon(stall);
        io_loop.run_until_complete(async move { stall() });
        let reports = reports.take();
        let starts =
            ["task \"hog\", spawned at tests/", "a callback, scheduled at tests/", "the main future held the loop"];
        assert_eq!(reports.len(), if debug { 3 } else { 0 });
        assert!(reports.iter().zip(starts).all(|(report, start)| report.starts_with(start)), "{reports:?}");
    }
}

#[test]
fn counters_follow_what_the_loop_holds() {
    run_with(IoLoop::builder().recv_buffers(8, 1024), async {
        let (stats, (mut ours, mut peer)) = (|| Handle::current().stats(), loopback_pair().await);
        let _nap = started(sleep(Duration::MAX)).await;
        spawn(pending::<()>());
        assert!(poll_once(ours.recv()).await.is_pending());
        let before = stats();
        assert_eq!(
            (before.tasks(), before.timers(), before.operations_in_flight(), before.free_buffers()),
            (1, 1, 1, 8)
        );
        peer.write_all(b"x").await.unwrap();
        let _buf = ours.recv().await.unwrap();
        assert!(stats().free_buffers() == 7 && stats().system_calls() > before.system_calls());

        if skipped_without_io_uring("only a real ring lets a turn go without a system call") {
            return;
        }
        turns(2).await;
        let before = stats();
        turns(100).await;
        assert_eq!((stats().turns() - before.turns(), stats().system_calls()), (100, before.system_calls()));
    });
}

#[test]
fn virtual_time_jumps_past_idle_sockets_but_waits_for_jobs_and_files() {
    run_virtual(async {
        let (hour, (mut ours, mut peer)) = (Duration::from_secs(3600), loopback_pair().await);
        let start = now();
        assert!(timeout(hour, ours.recv()).await.is_err());
        peer.write_all(b"x").await.unwrap();
        timeout(millis(1), ours.recv()).await.unwrap().unwrap();
        timeout(millis(1), spawn_blocking(|| std::thread::sleep(millis(20)))).await.unwrap().unwrap();
        let folder = tempfile::tempdir().unwrap();
        timeout(millis(1), ringloop::fs::write(folder.path().join("file"), "x")).await.unwrap().unwrap();
        assert_eq!(now() - start, hour);
        sleep(hour).await;
        assert_eq!(now() - start, 2 * hour, "once those have ended, it jumps again");
    });
}
