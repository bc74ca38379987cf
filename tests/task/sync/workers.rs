//! How the workers of a `PerCore` wait for each other, and talk.

use crate::support::*;
use ringloop::per_core::PerCore;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn no_worker_passes_ready_until_all_have_called_it_or_returned() {
    let prepared = AtomicUsize::new(0);
    let seen = with_deadline(|| {
        PerCore::new(4).run(async |worker| {
            until(|| prepared.load(SeqCst) == worker.index()).await;
            if worker.index() == 0 {
                // A dropped call counts once, and no more.
                drop((started(worker.ready()).await, started(worker.ready()).await));
            }
            prepared.fetch_add(1, SeqCst);
            if worker.index() < 3 {
                worker.ready().await;
                worker.ready().await;
            }
            io::Result::Ok(prepared.load(SeqCst))
        })
    });
    assert_eq!(seen.unwrap(), [Some(4); 4]);
}

#[test]
fn a_worker_that_fails_first_lets_nobody_pass_ready() {
    let result = with_deadline(|| {
        PerCore::new(3).run(async |worker| -> io::Result<()> {
            if worker.index() == 1 {
                return Err(io::Error::other("no settings"));
            }
            worker.ready().await;
            panic!("worker {} passed", worker.index());
        })
    });
    assert_eq!(result.unwrap_err().to_string(), "no settings");
}

#[test]
fn each_call_of_channels_joins_all_workers_and_one_that_returns_early_holds_up_nobody() {
    let heard = with_deadline(|| {
        PerCore::new(4).run(async |worker| {
            let mut heard = Vec::new();
            if worker.index() == 3 {
                return io::Result::Ok(heard);
            }
            let sets = [worker.channels(4), worker.channels(4)];
            for (set, (senders, mut inbox)) in sets.into_iter().enumerate() {
                senders[3].closed().await;
                for (to, sender) in senders.into_iter().take(3).enumerate() {
                    sender.send((set, to, worker.index())).await.unwrap();
                }
                while inbox.recv_many(&mut heard, 9).await > 0 {}
            }
            heard.sort();
            Ok(heard)
        })
    });
    for (index, heard) in heard.unwrap().into_iter().take(3).enumerate() {
        assert_eq!(heard.unwrap(), [0, 1].map(|set| [0, 1, 2].map(|from| (set, index, from))).concat());
    }
}

#[test]
fn workers_that_disagree_on_a_channels_type_are_told() {
    let disagree = || {
        PerCore::new(2).run(async |worker| {
            if worker.index() == 0 {
                drop(worker.channels::<u8>(1))
            } else {
                drop(worker.channels::<char>(1))
            }
            io::Result::Ok(())
        })
    };
    assert!(with_deadline(|| panic_message(disagree)).contains("in the same order"));
}
