use crate::support::*;
use ringloop::future::promise;
use ringloop::{Handle, spawn};

#[test]
fn done_callbacks_run_in_order_before_the_result_can_be_taken() {
    run(async {
        let ((promise, mut future), log) = (promise(), Log::new());
        let note = |tag: u32| {
            let log = log.clone();
            move |result: &Result<u32, ringloop::JoinError>| log.push((tag, result.as_ref().ok().copied()))
        };
        future.add_done_callback(note(1));
        future.add_done_callback(note(2));
        assert!(!future.done() && future.result().is_none());
        promise.set_result(7);
        future.add_done_callback(note(3));
        assert_eq!(log.take(), [(1, Some(7)), (2, Some(7)), (3, Some(7))]);
        assert_eq!(future.result().unwrap().unwrap(), 7);
        assert!(future.result().unwrap().unwrap_err().is_taken() && !future.cancel());
    });
}

#[test]
fn a_dropped_promise_cancels_its_future_and_a_cancelled_future_ignores_its_result() {
    run(async {
        let (dropped, future) = promise::<()>();
        let waiter = spawn(future);
        turns(1).await;
        drop(dropped);
        assert!(waiter.await.unwrap().unwrap_err().is_cancelled());

        let (late, future) = promise();
        assert!(future.cancel() && late.is_closed());
        late.set_result(1);
        assert!(future.await.unwrap_err().is_cancelled());
    });
}

#[test]
fn a_promise_can_tell_that_nobody_waits() {
    run(async {
        let (mut unwanted, future) = promise::<()>();
        assert!(!unwanted.is_closed());
        Handle::current().call_soon(move || drop(future));
        unwanted.closed().await;

        let (watched, future) = promise::<()>();
        future.add_done_callback(|_| {});
        drop(future);
        assert!(!watched.is_closed(), "a done callback still wants the result");
    });
}

#[test]
fn a_panicking_done_callback_stops_neither_the_others_nor_the_result() {
    run(async {
        let (reports, log, task) = (collect_reports(&Handle::current()), Log::new(), spawn(async { 1 }));
        let second = log.on_drop("second");
        task.add_done_callback(|_| panic!("first"));
        task.add_done_callback(|_| drop(second));
        assert_eq!(task.await.unwrap(), 1);
        assert_eq!((log.take(), reports.take().len()), (vec!["second"], 1));
    });
}
