//! No loop misses a shutdown, and a failure lets those that listen finish.

use crate::support::*;
use ringloop::IoLoop;
use ringloop::per_core::{PerCore, Worker};
use ringloop::signal::{ctrl_c, interrupt_or_terminate};
use ringloop::time::{now, sleep};
use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

fn raise(signal: i32) {
    // SAFETY: no pointers. The handler has run on this thread when it returns.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

fn is_handled(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, which the call only fills in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
    }
}

fn on_loops(count: usize, main: impl AsyncFn(Worker) + Sync) {
    let ended = PerCore::new(count).run(async |worker| {
        main(worker).await;
        io::Result::Ok(())
    });
    assert_eq!(ended.unwrap(), vec![Some(()); count]);
}

#[test]
fn a_signal_reaches_loops_that_listen_before_it_and_after_it() {
    isolated(|| {
        on_loops(2, async |_| assert!(!is_handled(libc::SIGTERM) && !is_handled(libc::SIGINT)));
        for signal in [libc::SIGTERM, libc::SIGINT] {
            let step = Barrier::new(3);
            on_loops(3, async |worker| {
                let mut early = (worker.index() == 0).then(|| Box::pin(worker.shutdown_signal()));
                if let Some(early) = &mut early {
                    assert!(poll_once(early).await.is_pending(), "an earlier run's signal is not this one's");
                    raise(signal);
                }
                step.wait();
                match early {
                    Some(early) => early.await,
                    None if worker.index() == 1 => assert!(poll_once(worker.shutdown_signal()).await.is_ready()),
                    None => interrupt_or_terminate().await.unwrap(),
                }
                assert!(poll_once(worker.shutdown_signal()).await.is_ready());
                assert!(poll_once(interrupt_or_terminate()).await.is_pending(), "a later listener waits for a new one");
            });
        }
    });
}

#[test]
fn a_second_ctrl_c_can_cut_a_shutdown_short() {
    isolated(|| {
        on_loops(1, async |worker| {
            let shutdown = started(worker.shutdown_signal()).await;
            turns(3).await;
            raise(libc::SIGINT);
            shutdown.await;
            let mut second = started(ctrl_c()).await;
            assert!(poll_once(&mut second).await.is_pending());
            raise(libc::SIGINT);
            second.await.unwrap();
        })
    });
}

#[test]
fn shut_down_is_latched_and_stops_nothing() {
    isolated(|| {
        for is_early in [true, false] {
            let cores = PerCore::new(3);
            let stopper = cores.stopper();
            is_early.then(|| stopper.shut_down());
            let ended = cores.run(async |worker| {
                let shutdown = (worker.index() > 0).then(|| worker.shutdown_signal());
                worker.ready().await;
                match shutdown {
                    Some(shutdown) => std::thread::spawn(|| shutdown).join().unwrap().await,
                    None => stopper.shut_down(),
                }
                turns(3).await;
                io::Result::Ok(worker.index())
            });
            assert_eq!(ended.unwrap(), [Some(0), Some(1), Some(2)]);
        }
    });
}

#[test]
fn a_failure_lets_those_finish_that_listen_and_stops_the_rest() {
    isolated(|| {
        let with_failure = |fail: fn() -> io::Result<()>| {
            let (is_stopped, has_finished) = (AtomicBool::new(false), AtomicBool::new(false));
            let _check = OnDrop(|| assert!(has_finished.load(SeqCst)));
            PerCore::new(3).run(async |worker| {
                (worker.index() == 1).then(|| drop(worker.shutdown_signal()));
                let _stopped = (worker.index() == 2).then(|| OnDrop(|| is_stopped.store(true, SeqCst)));
                let (senders, mut inbox) = worker.channels::<()>(1);
                drop(senders);
                worker.ready().await;
                match worker.index() {
                    0 => fail(),
                    1 => {
                        until(|| is_stopped.load(SeqCst)).await;
                        worker.shutdown_signal().await;
                        assert_eq!(inbox.recv().await, None);
                        has_finished.store(true, SeqCst);
                        Err(io::Error::other("a later error"))
                    }
                    _ => pending().await,
                }
            })
        };
        assert_eq!(with_failure(|| Err(io::Error::other("failed"))).unwrap_err().to_string(), "failed");
        assert_eq!(panic_message(|| with_failure(|| panic!("panicked"))), "panicked");
    });
}

#[test]
fn a_loop_that_does_not_finish_is_stopped_after_thirty_seconds() {
    isolated(|| {
        let lasted = Mutex::new(Duration::ZERO);
        let ended = PerCore::new(2).builder(IoLoop::builder().virtual_time(true)).run(async |worker| {
            let shutdown = worker.shutdown_signal();
            worker.ready().await;
            if worker.index() == 0 {
                return Err(io::Error::other("failed"));
            }
            let start = now();
            let _stopped = OnDrop(|| *lasted.lock().unwrap() = now() - start);
            shutdown.await;
            sleep(Duration::from_secs(3600)).await;
            Ok(())
        });
        assert!(ended.is_err());
        assert_eq!(*lasted.lock().unwrap(), Duration::from_secs(30));
    });
}

#[test]
fn a_failure_to_start_does_not_keep_those_waiting_that_are_ready() {
    isolated(|| {
        let (listening, start) = (Barrier::new(3), std::time::Instant::now());
        let ended = PerCore::new(3).run(async |worker| {
            let shutdown = worker.shutdown_signal();
            listening.wait();
            match worker.index() {
                0 => return Err::<(), _>(io::Error::other("failed")),
                1 => shutdown.await,
                _ => {}
            }
            worker.ready().await;
            unreachable!("one of them never was")
        });
        assert!(ended.is_err() && start.elapsed() < Duration::from_secs(30));
    });
}
