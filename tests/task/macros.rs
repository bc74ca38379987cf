//! The forms of `select!`, `join!` and `try_join!` that code written for tokio uses.

use crate::support::*;
use ringloop::sync::Queue;
use ringloop::{join, select, try_join};
use std::future::{pending, poll_fn, ready};
use std::task::Poll;

#[test]
fn a_branch_can_be_configured_out() {
    run(async {
        let winner = select! {
            biased;
            #[cfg(any())]
            NoSuchPattern(_) = no_such_future(), if no_such_flag => no_such_handler(),
            #[cfg(test)]
            #[cfg(not(test))]
            () = ready(()) => { 1 }
            #[cfg(test)]
            number = ready(2) => number,
            () = ready(()) => 3,
        };
        let none_left = select! {
            #[cfg(any())]
            () = ready(()) => 1,
            else => 4,
        };
        assert_eq!((winner, none_left), (2, 4));
    });
}

#[test]
fn a_future_can_be_a_borrowed_temporary() {
    run(async {
        assert_eq!(select! { number = &mut ready(1) => number }, 1);
        assert_eq!(join!(&mut ready(1), &mut ready(2)), (1, 2));
        assert_eq!(try_join!(&mut ready(Ok::<_, ()>(1))), Ok((1,)));
    });
}

#[test]
fn a_patterns_alternatives_may_overlap() {
    run(async {
        let first = select! {
            (Some(text), _) | (_, Some(text)) = ready((Some("a".to_owned()), Some("b".to_owned()))) => text,
        };
        assert_eq!(first, "a");
    });
}

#[test]
fn select_takes_96_branches_of_every_form() {
    /// Doubles the branches once for each `x`.
    macro_rules! doubled {
        ([] $($branches:tt)*) => { select! { $($branches)* else => 7 } };
        ([x $($rest:tt)*] $($branches:tt)*) => { doubled!([$($rest)*] $($branches)* $($branches)*) };
    }
    run(async {
        let result = doubled!([x x x x x]
            Some(number) = ready(None) => number,
            () = pending(), if false => { 1 }
            true = ready(false) => { 2 },
        );
        assert_eq!(result, 7);
    });
}

#[test]
fn a_biased_join_starts_from_the_top_even_when_that_future_uses_up_the_tasks_time() {
    run(async {
        let (log, queue) = (Log::new(), Queue::unbounded());
        let busy = async || {
            (0..2000).for_each(|number| queue.try_put(number).unwrap());
            let mut emptying = std::pin::pin!(async { while queue.get().await != Some(1999) {} });
            poll_fn(|cx| {
                log.push("busy");
                emptying.as_mut().poll(cx).map(Ok::<_, ()>)
            })
            .await
        };
        let idle = || {
            poll_fn(|_| {
                log.push("idle");
                if queue.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
            })
        };
        let alternates = |log: Vec<_>| log.len() > 2 && log.chunks(2).all(|pair| pair == ["busy", "idle"]);
        assert_eq!(join!(biased; busy(), idle()), (Ok(()), Ok(())));
        assert!(alternates(log.take()));
        assert_eq!(try_join!(biased; busy(), idle(),), Ok(((), ())));
        assert!(alternates(log.take()));
    });
}

#[test]
fn on_another_runtime_no_branch_starves() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let main = async {
        let mut wins = [0; 3];
        for _ in 0..300 {
            wins[select! { () = ready(()) => 0, () = ready(()) => 1, () = ready(()) => 2 }] += 1;
        }
        assert!(wins.iter().all(|&count| count > 30), "{wins:?}");

        // The first takes all of tokio's budget, in every poll that leaves it any.
        let (permits, is_done) = (tokio::sync::Semaphore::new(1), std::cell::Cell::new(false));
        let busy = async {
            for _ in 0..10_000 {
                drop(permits.acquire().await);
            }
            is_done.get()
        };
        assert!(join!(busy, async { is_done.set(permits.acquire().await.is_ok()) }).0);
    };
    with_deadline(|| runtime.block_on(main));
}
