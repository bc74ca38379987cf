//! A new loop in the child of a `fork`, which has the parent's globals but none of its threads.

use crate::support::*;
use ringloop::process::Command;
use ringloop::signal::unix::{SignalKind, signal};
use ringloop::task::spawn_blocking;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Stdio;

fn in_forked_child(test: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the other threads of this isolated process hold no lock that the child needs, and the child never returns.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(DEADLINE.as_secs() as u32);
                libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into())
            }
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert_eq!(status, 0);
}

/// Drops a child that runs until the returned input is dropped, and gives its place in `/proc`.
fn orphan(kills: bool) -> (String, std::io::PipeWriter) {
    let (output, input) = std::io::pipe().unwrap();
    let child = Command::new("cat").stdin(output).stdout(Stdio::null()).kill_on_drop(kills).spawn().unwrap();
    (format!("/proc/{}", child.id().unwrap()), input)
}

#[test]
fn it_reaps_its_dropped_children_although_the_parent_had_a_reaper() {
    isolated(|| {
        let (parents, input) = orphan(false);
        in_forked_child(|| {
            let (killed, _input) = ringloop::run(async { orphan(true) }).unwrap();
            assert!(!std::fs::exists(killed).unwrap());
            let spared = orphan(false).0;
            ringloop::run(until(|| !std::fs::exists(&spared).unwrap())).unwrap();
        });
        drop(input);
        run(until(|| !std::fs::exists(&parents).unwrap()));
    });
}

#[test]
fn it_has_blocking_threads_and_signals_of_its_own() {
    isolated(|| {
        let (kind, idle) = (SignalKind::user_defined1(), ringloop::IoLoop::new().unwrap());
        let mut parents = signal(kind).unwrap();
        idle.run_until_complete(async { spawn_blocking(|| ()).await.unwrap() });
        in_forked_child(|| {
            let main = async {
                let mut ours = signal(kind).unwrap();
                let arrival = started(ours.recv()).await;
                turns(2).await;
                // SAFETY: the call takes no pointers, and the signal has a handler.
                spawn_blocking(move || unsafe { libc::raise(kind.into()) }).await.unwrap();
                arrival.await.unwrap();
                parents.recv().await.unwrap();
            };
            ringloop::run(main).unwrap();
        });
        assert!(run(poll_once(parents.recv())).is_pending(), "the child's signal reached the parent");
    });
}
