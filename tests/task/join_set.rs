use crate::support::*;
use ringloop::task::JoinSet;
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, JoinError};

#[test]
fn tasks_end_independently_and_timeouts_lose_no_result() {
    run_virtual(async {
        let mut set = JoinSet::new();
        for delay in [30, 10, 20] {
            set.spawn(async move {
                sleep(millis(delay)).await;
                assert_ne!(delay, 10);
                delay
            });
        }
        set.spawn(hold(())).cancel();
        let mut results = Vec::new();
        while !set.is_empty() {
            results.extend(timeout(millis(3), set.join_next()).await.ok().flatten());
        }
        let results: Vec<_> = results.into_iter().map(|result| result.map_err(|error| error.is_panic())).collect();
        assert_eq!(results, [Err(false), Err(true), Ok(20), Ok(30)]);
        assert!(set.join_next().await.is_none());
    });
}

#[test]
fn dropping_or_shutting_down_cancels_and_reports_panics_that_were_not_taken() {
    for shuts_down in [false, true] {
        run(async {
            let (reports, log, mut set) = (collect_reports(&Handle::current()), Log::new(), JoinSet::<()>::new());
            set.spawn(async { panic!("broken") });
            set.spawn(hold(log.on_drop("dropped")));
            turns(2).await;
            if shuts_down {
                set.shutdown().await;
            } else {
                drop(set);
                turns(1).await;
            }
            assert_eq!(log.take(), ["dropped"]);
            assert!(matches!(&reports.take()[..], [report] if report.ends_with("broken")));
        });
    }
}

#[test]
fn detached_tasks_carry_on_and_do_not_pass_for_later_ones() {
    run_virtual(async {
        let (log, mut set) = (Log::new(), JoinSet::new());
        let detached = log.clone();
        set.spawn(async move { detached.push("ran") });
        set.detach_all();
        set.spawn(sleep(millis(10)));
        assert!(matches!(set.join_next().await, Some(Ok::<(), JoinError>(()))));
        assert_eq!((log.take(), set.len()), (vec!["ran"], 0));
    });
}

#[test]
fn join_all_resumes_a_panic() {
    let join = async { JoinSet::<()>::from_iter([async { panic!("broken") }]).join_all().await };
    assert_eq!(panic_message(|| ringloop::run(join)), "broken");
}

#[test]
fn a_blocking_job_that_has_started_is_waited_for_and_one_that_has_not_never_runs() {
    for way in ["shutdown", "abort_all", "cancel"] {
        run_with(ringloop::IoLoop::builder().max_blocking_threads(1), async {
            let ((release, released), (ran, runs)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
            let (mut set, ran_too) = (JoinSet::new(), ran.clone());
            let first = set.spawn_blocking(move || released.recv().map(|()| ran.send("first").unwrap()));
            let second = set.spawn_blocking(move || ran_too.send("second").map_err(|_| std::sync::mpsc::RecvError));
            match way {
                "abort_all" => set.abort_all(),
                "cancel" => assert!(first.cancel() && second.cancel()),
                _ => {}
            }
            let mut ending = Box::pin(async {
                if way == "shutdown" {
                    return set.shutdown().await;
                }
                assert!(set.join_next().await.unwrap().unwrap_err().is_cancelled());
                assert_eq!(set.join_next().await.unwrap().is_ok(), way == "abort_all");
            });
            assert!(timeout(millis(10), &mut ending).await.is_err(), "{way} did not wait");
            release.send(()).unwrap();
            ending.await;
            assert_eq!(runs.try_recv(), Ok("first"));
            assert!(runs.recv().is_err());
        });
    }
}

#[test]
fn try_join_next_gives_only_a_task_that_has_ended() {
    run(async {
        let mut set = JoinSet::from_iter([async { 42 }]);
        assert!(set.try_join_next().is_none() && set.len() == 1);
        turns(1).await;
        assert!(set.try_join_next().unwrap().unwrap() == 42 && set.is_empty());
    });
}
