use crate::support::*;
use ringloop::future::{as_completed, gather, try_gather};
use ringloop::sync::{Event, Queue};
use ringloop::task::{ReturnWhen, wait};
use ringloop::time::{now, sleep, timeout};
use ringloop::{join, select, spawn, try_join};
use std::cell::Cell;
use std::future::{pending, poll_fn, ready};
use std::pin::pin;

async fn after<T>(delay: u64, value: T) -> T {
    sleep(millis(delay)).await;
    value
}

#[test]
fn gather_keeps_input_order_and_polls_only_the_children_that_were_woken() {
    run_virtual(async {
        let polls = Cell::new(0);
        let child = async |index: u64| {
            let mut nap = pin!(after(1000 - index, index));
            poll_fn(|cx| {
                polls.update(|polls| polls + 1);
                nap.as_mut().poll(cx)
            })
            .await
        };
        assert_eq!(gather((0..1000).map(child)).await, (0..1000).collect::<Vec<_>>());
        assert_eq!(polls.get(), 2000);
        assert!(gather(std::iter::empty::<std::future::Ready<()>>()).await.is_empty());
    });
}

#[test]
fn try_gather_stops_at_the_first_error_in_time_and_drops_the_rest() {
    run_virtual(async {
        let (log, start) = (Log::new(), now());
        let child = async |(delay, result): (u64, Result<u8, u8>)| {
            let _guard = log.on_drop(delay);
            after(delay, result).await
        };
        assert_eq!(try_gather([(30, Err(3)), (20, Err(2)), (10, Ok(1))].map(child)).await, Err(2));
        assert_eq!((now() - start, log.take()), (millis(20), vec![10, 20, 30]));
    });
}

#[test]
fn as_completed_tells_which_input_finished_and_survives_timeouts() {
    run_virtual(async {
        let (mut naps, mut seen) = (as_completed([after(30, 'a'), after(10, 'b'), after(20, 'c')]), Vec::new());
        while !naps.is_empty() {
            seen.extend(timeout(millis(3), naps.next()).await.ok().flatten());
        }
        assert_eq!((seen, naps.next().await), (vec![(1, 'b'), (2, 'c'), (0, 'a')], None));
    });
}

#[test]
fn wait_takes_out_the_done_tasks_and_cancels_nothing() {
    run_virtual(async {
        let start = now();
        let panics = spawn(async { after(20, None::<u64>).await.expect("a failure") });
        let mut tasks =
            vec![spawn(after(40, 40)), panics, spawn(after(10, 10)), spawn(after(15, 15)), spawn(after(30, 30))];
        assert!(timeout(millis(5), wait(&mut tasks, ReturnWhen::AllCompleted)).await.is_err());
        let expected = [
            (ReturnWhen::FirstCompleted, 10, vec![Some(10)]),
            (ReturnWhen::FirstFailure, 20, vec![None, Some(15)]),
            (ReturnWhen::FirstFailure, 40, vec![Some(40), Some(30)]),
            (ReturnWhen::FirstCompleted, 40, vec![]),
        ];
        for (until, time, results) in expected {
            let done = gather(wait(&mut tasks, until).await).await;
            assert_eq!((now() - start, done.into_iter().map(Result::ok).collect()), (millis(time), results));
        }

        let mut tasks = vec![spawn(pending::<()>()), spawn(pending())];
        tasks[1].cancel();
        assert_eq!((wait(&mut tasks, ReturnWhen::FirstFailure).await.len(), tasks.len()), (1, 1));
    });
}

#[test]
fn join_and_try_join_run_their_futures_at_once() {
    run_virtual(async {
        let start = now();
        assert_eq!(join!(after(20, 1), after(10, "two"), ready(3.0),), (1, "two", 3.0));
        assert_eq!(try_join!(after(10, Ok::<_, ()>(1)), ready(Ok('b'))), Ok((1, 'b')));
        assert_eq!(try_join!(pending::<Result<(), _>>(), after(5, Err::<u8, _>("no"))), Err("no"));
        assert_eq!(now() - start, millis(35));
    });
}

#[test]
fn a_child_that_spends_the_whole_budget_starves_no_other() {
    run(async {
        let (busy, jobs, done) = (Event::new(), Queue::unbounded(), Cell::new(false));
        busy.set();
        let hog = async || {
            while !done.get() {
                busy.wait().await;
            }
        };
        let polite = async || done.set(jobs.get().await.is_some());
        (0..3).for_each(|job| jobs.try_put(job).unwrap());
        join!(hog(), polite());
        done.set(false);
        gather([true, false].map(async |is_hog| if is_hog { hog().await } else { polite().await })).await;
        loop {
            select! {
                () = busy.wait() => {}
                _ = jobs.get() => break,
            }
        }
    });
}

#[test]
fn select_drops_the_losers_first_and_follows_patterns_and_conditions() {
    run_virtual(async {
        let (log, mut text) = (Log::new(), String::new());
        select! {
            () = hold((log.on_drop("loser"), &mut text)) => unreachable!(),
            Some(mut word) = after(10, Some(String::from("won"))) => {
                assert_eq!(log.take(), ["loser"]);
                word.push('!');
                text = word;
            }
            Some(()) = ready(None) => unreachable!(),
            () = ready(()), if log.len() > 0 => unreachable!(),
        }
        assert_eq!(text, "won!");
        assert_eq!(select! { Ok(1 | 2) = ready(Ok::<_, ()>(3)) => 'a', else => 'b' }, 'b');
        for _ in 0..20 {
            assert_eq!(select! { biased; first = ready(1) => first, second = ready(2) => second }, 1);
        }
        let stuck = spawn(async {
            select! { Some(()) = ready(None) => {} }
        });
        assert!(stuck.await.unwrap_err().to_string().contains("add an `else`"));
    });
}
