use crate::support::*;
use ringloop::future::{LoopFuture, Promise, promise};

/// Each link adds one to the result of the link before, or is cancelled with it.
fn chain(links: u32, log: &Log<u32>) -> (Promise<u32>, LoopFuture<u32>) {
    let (first, mut last) = promise::<u32>();
    for link in 0..links {
        let ((next, future), log) = (promise(), log.clone());
        last.add_done_callback(move |result| {
            log.push(link);
            if let Ok(count) = result {
                next.set_result(count + 1);
            }
        });
        last = future;
    }
    (first, last)
}

#[test]
fn a_long_chain_has_run_in_order_when_its_first_promise_is_set_or_dropped() {
    const LINKS: u32 = 100_000;
    for is_set in [true, false] {
        let log = Log::new();
        let (first, mut last) = chain(LINKS, &log);
        if is_set {
            first.set_result(0)
        } else {
            drop(first)
        }
        assert_eq!(last.result().unwrap().ok(), is_set.then_some(LINKS));
        assert!(log.take().into_iter().eq(0..LINKS));
    }
}

#[test]
fn at_any_depth_callbacks_see_the_result_before_it_is_taken_or_dropped() {
    for depth in 0..40 {
        let log = Log::new();
        let (first, last) = chain(depth, &Log::new());
        let ((inner, mut future), seen, taken) = (promise(), log.clone(), log.clone());
        future.add_done_callback(move |result| seen.push(result.as_ref().ok().copied()));
        last.add_done_callback(move |_| {
            inner.set_result(7);
            assert!(future.done() && !future.cancel());
            if future.result().is_some() {
                taken.push(None);
            }
        });
        first.set_result(0);
        assert_eq!(log.take(), if depth < 31 { vec![Some(7), None] } else { vec![Some(7)] }, "at depth {depth}");
    }
}
