//! A race in the kernel can leave the ring's "completions are waiting" flag up with none waiting. These raise it by hand.

use crate::support::isolated_on_io_uring as isolated;
use crate::support::*;
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// Raises the flag on this process's only ring.
fn raise_flag() {
    const IORING_SQ_TASKRUN: u32 = 4;
    // `io_uring_params` as words, and where `sq_off.flags` is in it. The offset is the same for every ring.
    let (mut params, flags_offset) = ([0u32; 30], 14);
    // SAFETY: `params` has the size of `io_uring_params`, and the descriptor is ours.
    assert_eq!(unsafe { libc::close(libc::syscall(libc::SYS_io_uring_setup, 1, &raw mut params) as i32) }, 0);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let queue = maps.lines().find(|line| line.contains("[io_uring]") && line.contains(" 00000000 ")).unwrap();
    let flags = usize::from_str_radix(queue.split('-').next().unwrap(), 16).unwrap() + params[flags_offset] as usize;
    // SAFETY: the address is an aligned word of a live, writable mapping, which all its users access atomically.
    unsafe { AtomicU32::from_ptr(flags as *mut u32) }.fetch_or(IORING_SQ_TASKRUN, Ordering::SeqCst);
}

#[test]
fn a_close_still_cancels_everything() {
    isolated(|| {
        let (ours, _peer) = mixed_pair();
        run(async {
            // Only the close can cancel the receive of a stream that is never dropped.
            assert!(poll_once(Box::leak(Box::new(ours)).recv()).await.is_pending());
            turns(3).await;
            raise_flag();
        });
    });
}

#[test]
fn virtual_time_still_jumps() {
    isolated(|| {
        run_virtual(async {
            turns(3).await;
            raise_flag();
            let hour = Duration::from_secs(3600);
            let start = Handle::current().now();
            sleep(hour).await;
            assert_eq!(Handle::current().now() - start, hour);
        });
    });
}

#[test]
fn a_busy_poll_still_ends_in_a_wait() {
    isolated(|| {
        run_with(IoLoop::builder().busy_poll(Duration::from_micros(50)), async {
            turns(3).await;
            raise_flag();
            let before = Handle::current().stats().turns();
            sleep(millis(50)).await;
            assert!(Handle::current().stats().turns() - before < 5);
        });
    });
}
