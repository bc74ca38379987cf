use crate::support::*;
use proptest::prelude::*;
use ringloop::task::{GroupSpawner, TaskGroup, yield_now};
use ringloop::time::{now, sleep, timeout};
use ringloop::{Handle, spawn};

#[test]
fn the_first_failure_cancels_the_others_and_comes_after_their_destructors() {
    run_virtual(async {
        let (mut group, log) = (TaskGroup::new(), Log::new());
        group.spawn(async { Ok(1) });
        group.spawn(hold(log.on_drop("sibling")));
        group.spawn(async {
            sleep(millis(1)).await;
            Err("failed")
        });
        assert_eq!(group.join().await, Err("failed"));
        assert_eq!(log.take(), ["sibling"]);
        assert_eq!((group.next().await, group.next().await), (Some(Ok(1)), None));
        group.spawn(async { Ok(2) });
        assert_eq!(group.join().await, Ok(vec![2]));
    });
}

#[test]
fn a_panic_resumes_in_the_caller_and_later_failures_are_reported() {
    run(async {
        let reports = collect_reports(&Handle::current());
        let caller = spawn(async {
            let mut group = TaskGroup::<(), ()>::new();
            group.spawn(hold(OnDrop(|| panic!("second"))));
            group.spawn(async { panic!("first") });
            group.join().await
        });
        assert!(caller.await.unwrap_err().to_string().ends_with("first"));
        assert_eq!(reports.take(), ["a task panicked: second"]);
    });
}

#[test]
fn a_failure_that_nobody_takes_is_reported_once() {
    run(async {
        let (reports, group) = (collect_reports(&Handle::current()), TaskGroup::<(), _>::new());
        group.spawn(async { Err("unseen") });
        turns(2).await;
        let late = group.spawn(async { panic!("a failed group starts nothing") });
        turns(2).await;
        assert!(late.done() && reports.borrow().is_empty() && group.len() == 1);
        drop(group);
        assert_eq!(reports.take(), ["a task of a group failed: \"unseen\""]);
    });
}

#[test]
fn no_child_is_polled_after_its_group_is_dropped() {
    run(async {
        let (group, log) = (TaskGroup::<(), ()>::new(), Log::new());
        let (inner, spawner) = (log.clone(), group.spawner());
        group.spawn(async move {
            let _guard = inner.on_drop("dropped");
            loop {
                inner.push("polled");
                yield_now().await;
            }
        });
        turns(3).await;
        drop(group);
        log.take();
        spawner.spawn(async { panic!("a dropped group starts nothing") });
        yield_now().await;
        assert_eq!(log.take(), ["dropped"]);
    });
}

#[test]
fn a_cancel_in_the_turn_in_which_the_group_ends_is_not_swallowed() {
    for delay in 0..5 {
        run(async {
            let log = Log::new();
            let inner = log.clone();
            let outer = spawn(async move {
                let mut group = TaskGroup::<(), ()>::new();
                group.spawn(async { Err(()) });
                _ = group.join().await;
                inner.push("went on");
            });
            turns(delay).await;
            // A failure that the cancel kept from its caller is reported instead.
            collect_reports(&Handle::current());
            let cancelled = outer.cancel();
            assert_eq!((outer.await.is_err(), log.len() == 0), (cancelled, cancelled));
        });
    }
}

#[test]
fn children_can_add_to_their_group() {
    fn branch(spawner: &GroupSpawner<u32, ()>, depth: u32) {
        let inner = spawner.clone();
        spawner.spawn(async move {
            (0..2 * depth.min(1)).for_each(|_| branch(&inner, depth - 1));
            Ok(depth)
        });
    }
    run(async {
        let mut group = TaskGroup::new();
        branch(&group.spawner(), 5);
        assert_eq!(group.join().await.unwrap().len(), 63);
    });
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn results_come_in_order_of_time_up_to_the_first_failure(
        children in prop::collection::vec((1..50u64, prop::bool::weighted(0.1), prop::bool::weighted(0.2)), 0..20),
        patience in 1..20u64,
    ) {
        run_virtual(async {
            let (mut group, dropped, start) = (TaskGroup::new(), Log::new(), now());
            for (index, &(delay, fails, cancelled)) in children.iter().enumerate() {
                let guard = dropped.on_drop(index);
                let child = group.spawn(async move {
                    let _held = guard;
                    ringloop::time::sleep_until(start + millis(delay)).await;
                    if fails { Err(index) } else { Ok(index) }
                });
                assert!(!cancelled || child.cancel());
            }
            let mut model: Vec<_> = children.iter().enumerate().filter(|(_, child)| !child.2).collect();
            model.sort_by_key(|(_, child)| child.0);
            model.truncate(model.iter().position(|(_, child)| child.1).map_or(usize::MAX, |at| at + 1));
            let mut seen = Vec::new();
            while !group.is_empty() {
                seen.extend(timeout(millis(patience), group.next()).await.ok().flatten());
            }
            let expected: Vec<_> = model.iter().map(|&(index, child)| if child.1 { Err(index) } else { Ok(index) }).collect();
            assert_eq!((seen, dropped.len(), Handle::current().stats().tasks()), (expected, children.len(), 0));
        });
    }
}

#[test]
fn cancel_all_is_no_failure() {
    run(async {
        let mut group: TaskGroup<u8> = TaskGroup::new();
        group.spawn(std::future::pending());
        group.spawn(async { Ok(7) });
        turns(1).await;
        group.cancel_all();
        assert_eq!(group.join().await.unwrap(), [7]);
    });
}
