use crate::support::*;
use ringloop::spawn;
use ringloop::sync::{Barrier, CancellationToken, Condvar, Event, Mutex, RwLock, Semaphore};
use std::rc::Rc;

#[test]
fn a_mutex_serves_in_order_and_a_chosen_waiter_that_is_dropped_passes_it_on() {
    run(async {
        let (lock, mut waiters) = (Rc::new(Mutex::new(Vec::new())), Vec::new());
        let held = lock.lock().await;
        for index in 0..5 {
            let lock = lock.clone();
            waiters.push(spawn(async move { lock.lock().await.push(index) }));
        }
        turns(1).await;
        drop(held);
        assert!(lock.try_lock().is_err(), "a newcomer must not overtake");
        assert!(waiters[0].cancel() && waiters[3].cancel());
        assert_eq!(*lock.lock().await, [1, 2, 4]);
    });
}

#[test]
fn a_panic_releases_a_lock() {
    run(async {
        let lock = Rc::new(Mutex::new(1));
        let inner = lock.clone();
        assert!(spawn(async move { assert_eq!(*inner.lock().await, 2) }).await.is_err());
        assert_eq!(*lock.try_lock().unwrap(), 1);
    });
}

#[test]
fn a_waiting_writer_holds_up_later_readers_until_it_is_dropped() {
    run(async {
        let lock = RwLock::new(1);
        let first = lock.read().await;
        let writer = started(lock.write()).await;
        let reader = started(lock.read()).await;
        drop(writer);
        assert_eq!(*reader.await, *first);
        drop(first);
        let mut writing = lock.write().await;
        let reader = started(lock.read()).await;
        *writing = 2;
        let downgraded = writing.downgrade();
        assert_eq!((*reader.await, *downgraded, lock.try_write().is_err()), (2, 2, true));
    });
}

#[test]
fn owned_permits_travel_and_forgotten_ones_are_gone() {
    run(async {
        let semaphore = Rc::new(Semaphore::new(3));
        let two = semaphore.clone().acquire_many_owned(2).await;
        semaphore.acquire().await.forget();
        let waiter = started(semaphore.acquire_many(3)).await;
        spawn(async move { drop(two) });
        semaphore.add_permits(1);
        assert_eq!(waiter.await.num_permits(), 3);
        assert_eq!((semaphore.forget_permits(9), semaphore.available_permits()), (3, 0));
    });
}

#[test]
fn an_event_lets_its_waiters_go_even_if_it_is_cleared_before_they_run() {
    run(async {
        let event = Event::new();
        let waiters = (started(event.wait()).await, started(event.wait()).await);
        event.set();
        event.clear();
        ringloop::join!(waiters.0, waiters.1);
        assert!(poll_once(event.wait()).await.is_pending());
    });
}

#[test]
fn a_notification_for_a_dropped_waiter_goes_to_the_next() {
    for waits_for_the_mutex in [false, true] {
        run(async {
            let (lock, condvar) = (Mutex::new(()), Condvar::new());
            let mut first = started(condvar.wait(lock.lock().await)).await;
            let second = started(condvar.wait(lock.lock().await)).await;
            let held = lock.lock().await;
            condvar.notify_one();
            assert!(!waits_for_the_mutex || poll_once(&mut first).await.is_pending());
            drop((first, held));
            drop(second.await);
        });
    }
}

#[test]
fn a_barrier_forgets_a_dropped_waiter_and_has_one_leader_for_each_round() {
    run(async {
        let barrier = Barrier::new(3);
        drop(started(barrier.wait()).await);
        for _ in 0..2 {
            let (first, second) = (started(barrier.wait()).await, started(barrier.wait()).await);
            let leaders = [barrier.wait().await, first.await, second.await].map(|result| result.is_leader());
            assert_eq!(leaders, [true, false, false]);
        }
    });
}

#[test]
fn a_token_cancels_downwards_only_even_through_dropped_ones() {
    run(async {
        let root = CancellationToken::new();
        let (sibling, leaf) = (root.child_token(), (0..100_000).fold(root.clone(), |token, _| token.child_token()));
        sibling.cancel();
        assert!(!root.is_cancelled() && !leaf.is_cancelled());
        assert_eq!(leaf.run_until_cancelled(async { 1 }).await, Some(1));
        let busy = Event::new();
        busy.set();
        let work = started(leaf.run_until_cancelled(async {
            loop {
                busy.wait().await
            }
        }))
        .await;
        root.cancel();
        assert!(work.await.is_none() && root.child_token().is_cancelled());
    });
}

#[test]
fn an_output_wins_over_a_cancel_that_comes_with_it_but_nothing_starts_after_one() {
    run(async {
        let (token, (sender, receiver)) = (CancellationToken::new(), ringloop::sync::oneshot::channel());
        let work = started(token.run_until_cancelled(receiver)).await;
        token.cancel();
        sender.send(7).unwrap();
        assert_eq!(work.await, Some(Ok(7)));
        assert_eq!(token.run_until_cancelled(async { 8 }).await, None);
    });
}

#[test]
fn a_barrier_for_nobody_lets_each_task_through() {
    assert!(run(async { Barrier::new(0).wait().await.is_leader() }));
}

#[test]
fn misuse_says_what_to_do() {
    assert!(panic_message(|| Semaphore::new(usize::MAX)).contains("MAX_PERMITS"));
    assert!(panic_message(|| ringloop::sync::Queue::<()>::bounded(0)).contains("at least 1"));
    assert!(panic_message(|| ringloop::sync::Queue::<()>::unbounded().task_done()).contains("once after each `get`"));
    assert!(panic_message(|| ringloop::sync::broadcast::channel::<()>(0)).contains("at least 1"));
}
