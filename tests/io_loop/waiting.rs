//! How a loop waits: the batch window, and the time that it counts as busy.

use crate::sleeps_of_this_thread;
use crate::support::*;
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop};
use std::io::Write;
use std::time::{Duration, Instant};

/// Whether rings have a minimum wait, as they do from Linux 6.12.
fn has_minimum_wait() -> bool {
    const IORING_FEAT_MIN_TIMEOUT: u32 = 1 << 15;
    // `io_uring_params` as words, of which the sixth is `features`.
    let mut params = [0u32; 30];
    // SAFETY: `params` has the size of `io_uring_params`, and the descriptor, if there is one, is ours.
    unsafe { libc::close(libc::syscall(libc::SYS_io_uring_setup, 1, &raw mut params) as i32) };
    params[5] & IORING_FEAT_MIN_TIMEOUT != 0
}

#[test]
fn a_lone_completion_waits_for_the_window_to_end() {
    let window = millis(50);
    let took = run_with(IoLoop::builder().batch_window(window), async {
        let (mut ours, mut peer) = mixed_pair();
        assert!(poll_once(ours.recv()).await.is_pending());
        turns(3).await;
        let start = Instant::now();
        peer.write_all(b"x").unwrap();
        assert_eq!(&ours.recv().await.unwrap().unwrap()[..], b"x");
        start.elapsed()
    });
    if has_minimum_wait() {
        assert!(took >= window, "{took:?}");
    } else {
        say_skipped("its wait needs io_uring on Linux 6.12 or later");
    }
}

#[test]
fn a_timer_or_a_whole_batch_ends_even_an_endless_window() {
    run_with(IoLoop::builder().batch_window(Duration::MAX), async {
        sleep(millis(1)).await;
        let (mut streams, peers): (Vec<_>, Vec<_>) = (0..40).map(|_| mixed_pair()).unzip();
        for stream in &mut streams {
            assert!(poll_once(stream.recv()).await.is_pending());
        }
        turns(3).await;
        peers.iter().for_each(|mut peer| peer.write_all(b"x").unwrap());
        assert!(streams[0].recv().await.unwrap().is_some());
    });
}

#[test]
fn a_window_wakes_no_idle_loop_and_what_comes_after_it_is_served() {
    for window in [Duration::from_nanos(1), Duration::from_micros(200)] {
        run_with(IoLoop::builder().batch_window(window), async {
            let nap = ringloop::task::spawn_blocking(|| std::thread::sleep(millis(100)));
            let (turns, sleeps) = (Handle::current().stats().turns(), sleeps_of_this_thread());
            nap.await.unwrap();
            sleep(millis(100)).await;
            assert!(Handle::current().stats().turns() - turns < 15);
            assert!(sleeps_of_this_thread() - sleeps < 15);
        });
    }
}

#[test]
fn busy_time_counts_work_but_neither_sleep_nor_the_time_between_runs() {
    let plain = IoLoop::builder().track_busy_time(true);
    #[cfg(feature = "tokio-runtime")]
    let all_settings = [plain.clone().tokio_runtime(true), plain];
    #[cfg(not(feature = "tokio-runtime"))]
    let all_settings = [plain];
    for settings in all_settings {
        let (io_loop, start) = (settings.build().unwrap(), Instant::now());
        let busy_time = || io_loop.handle().stats().busy_time().unwrap();
        io_loop.run_until_complete(async {
            std::thread::sleep(millis(20));
            assert!(busy_time() >= millis(20));
        });
        let after_work = busy_time();
        std::thread::sleep(millis(5));
        assert_eq!(busy_time(), after_work);

        let idle_before = start.elapsed() - after_work;
        io_loop.run_until_complete(async {
            while start.elapsed() - busy_time() < idle_before + millis(50) {
                assert!(start.elapsed() < DEADLINE, "sleep counts as work");
                sleep(millis(50)).await;
            }
        });
    }
    assert_eq!(IoLoop::new().unwrap().handle().stats().busy_time(), None);
}
