use crate::support::*;
use ringloop::task::{CancelHandle, shield, yield_now};
use ringloop::time::{sleep, timeout};
use ringloop::{Handle, spawn};
use std::cell::OnceCell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;

#[test]
fn a_task_starts_in_a_later_turn_and_carries_on_when_detached() {
    run(async {
        let log = Log::new();
        let inner = log.clone();
        drop(spawn(async move { inner.push("ran") }));
        assert_eq!(log.len(), 0);
        yield_now().await;
        assert_eq!(log.take(), ["ran"]);
    });
}

#[test]
fn a_result_is_given_once() {
    run(async {
        let mut task = spawn(async { 7 });
        assert!(task.result().is_none() && !task.done());
        yield_now().await;
        assert!(!task.cancel());
        assert_eq!(task.result().unwrap().unwrap(), 7);
        assert!(task.result().unwrap().unwrap_err().is_taken());
        assert!(task.await.unwrap_err().is_taken());
    });
}

#[test]
fn a_cancelled_task_is_never_polled_again_whenever_it_was_woken() {
    for (turns_before, wakes) in [(0, false), (1, false), (1, true)] {
        run(async {
            let log = Log::new();
            let (inner, guard) = (log.clone(), log.on_drop("dropped"));
            let task = spawn(poll_fn(move |cx| {
                let _held = &guard;
                inner.push("polled");
                if wakes {
                    cx.waker().wake_by_ref();
                }
                Poll::<()>::Pending
            }));
            turns(turns_before).await;
            assert_eq!(log.take().len(), turns_before);
            assert!(task.cancel() && task.cancel() && !task.done());
            assert_eq!(log.len(), 0, "a cancel only marks and schedules");
            assert!(task.await.unwrap_err().is_cancelled());
            assert_eq!(log.take(), ["dropped"]);
        });
    }
}

#[test]
fn a_task_that_cancels_itself_stops_at_its_next_await_and_gives_no_value() {
    for awaits in [true, false] {
        run(async {
            let (own, log) = (Rc::new(OnceCell::<CancelHandle>::new()), Log::new());
            let (inner, inner_log) = (own.clone(), log.clone());
            let task = spawn(async move {
                assert!(inner.get().unwrap().cancel());
                if awaits {
                    drop(ringloop::sync::Mutex::new(()).lock().await);
                    inner_log.push("went on");
                }
            });
            own.set(task.cancel_handle()).unwrap();
            assert!(task.await.unwrap_err().is_cancelled());
            assert!(own.get().unwrap().done() && log.len() == 0);
        });
    }
}

#[test]
fn cancel_on_drop_cancels_unless_detached() {
    run(async {
        let log = Log::new();
        drop(spawn(hold::<()>(log.on_drop(1))).cancel_on_drop());
        drop(spawn(hold::<()>(log.on_drop(2))).cancel_on_drop().detach());
        assert_eq!(spawn(async { 3 }).cancel_on_drop().await.unwrap(), 3);
        assert_eq!(log.take(), [1]);
    });
}

#[test]
fn a_panic_is_reported_once_unless_it_is_taken() {
    run(async {
        let reports = collect_reports(&Handle::current());
        let taken = spawn(async { panic!("taken") }).await.unwrap_err();
        assert_eq!(taken.to_string(), "a task panicked: taken");
        assert_eq!(taken.into_panic().downcast_ref(), Some(&"taken"));

        drop(spawn(async { panic!("detached") }));
        let kept = spawn(async { panic!("kept") });
        kept.set_name("worker");
        drop(spawn(async { Err::<(), _>("a value is never inspected") }));
        turns(2).await;
        assert_eq!(reports.take(), ["a task panicked: detached"]);
        drop(kept);
        assert_eq!(reports.take(), ["task \"worker\" panicked: kept"]);
    });
}

#[test]
fn a_panic_in_a_cancelled_tasks_destructor_is_its_result() {
    run(async {
        let task = spawn(hold::<()>(OnDrop(|| panic!("in a destructor"))));
        task.cancel();
        assert!(task.await.unwrap_err().is_panic());
    });
}

#[test]
fn a_stale_waker_does_no_harm_to_the_next_task_in_its_slot() {
    run(async {
        let stale = spawn(poll_fn(|cx| Poll::Ready(cx.waker().clone()))).await.unwrap();
        stale.wake_by_ref();
        let next = spawn(pending::<()>());
        turns(2).await;
        stale.wake();
        turns(2).await;
        assert!(!next.done());
    });
}

#[test]
fn shielded_work_outlives_its_caller_and_its_panic_is_not_lost() {
    run_virtual(async {
        let (log, reports) = (Log::new(), collect_reports(&Handle::current()));
        let inner = log.clone();
        let work = async move {
            sleep(millis(10)).await;
            inner.push("finished");
            panic!("late");
        };
        assert!(timeout(millis(1), shield(work)).await.is_err());
        sleep(millis(20)).await;
        assert_eq!((log.take(), reports.take().len()), (vec!["finished"], 1));
        assert_eq!(shield(async { 5 }).await, 5);
        assert!(spawn(shield(async { panic!("early") })).await.unwrap_err().is_panic());
    });
}

ringloop::task_local! {
    static REQUEST: u32;
}

#[test]
fn task_locals_follow_their_future_and_nest() {
    run(async {
        let tasks = [1, 2].map(|id| {
            spawn(REQUEST.scope(id, async {
                yield_now().await;
                let inner = REQUEST.scope(9, async { REQUEST.get() }).await;
                let inherited = spawn(async { REQUEST.try_with(|&id| id).ok() }).await.unwrap();
                (REQUEST.get(), inner, inherited)
            }))
        });
        let seen: Vec<_> = ringloop::future::try_gather(tasks).await.unwrap();
        assert_eq!(seen, [(1, 9, None), (2, 9, None)]);

        let log = Log::new();
        let inner = log.clone();
        drop(REQUEST.scope(3, hold::<()>(OnDrop(move || inner.push(REQUEST.get())))));
        assert_eq!(log.take(), [3]);
        panic_message(|| REQUEST.sync_scope(4, || panic!("inside")));
        assert!(panic_message(|| REQUEST.get()).contains("`scope`"));
    });
}
