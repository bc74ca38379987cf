//! A loop starts, or says why.

use crate::support::*;
use ringloop::{Backend, IoLoop};
use std::io::ErrorKind;

fn start_error_when_denied(call: libc::c_long, errno: i32) -> std::io::Error {
    // A filter stays with its thread.
    let denied = std::thread::spawn(move || {
        deny_system_call(call, errno).unwrap();
        let backend = if cfg!(feature = "fallback") { Backend::IoUring } else { Backend::Auto };
        IoLoop::builder().backend(backend).build().unwrap_err()
    });
    with_deadline(|| denied.join().unwrap())
}

#[test]
fn a_seccomp_filter_is_named_with_its_remedy() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter] {
        for errno in [libc::EPERM, libc::ENOSYS] {
            let message = start_error_when_denied(call, errno).to_string();
            assert!(message.contains("seccomp") && message.contains("allow io_uring_setup"), "{message}");
        }
    }
    assert_eq!(start_error_when_denied(libc::SYS_io_uring_setup, libc::EPERM).kind(), ErrorKind::PermissionDenied);
}

#[test]
fn an_old_kernel_and_short_locked_memory_are_named() {
    assert!(start_error_when_denied(libc::SYS_io_uring_setup, libc::EINVAL).to_string().contains("Linux 6.1"));
    assert!(start_error_when_denied(libc::SYS_io_uring_setup, libc::ENOMEM).to_string().contains("ulimit -l"));
}

#[test]
fn a_shortage_of_descriptors_is_named_and_leaks_none() {
    isolated(|| {
        let open = open_descriptors();
        let mut failures = 0;
        for limit in 3.. {
            set_limit(libc::RLIMIT_NOFILE, limit);
            let Err(error) = IoLoop::new() else { break };
            assert!(error.to_string().contains("ulimit -n"), "{error}");
            failures += 1;
        }
        assert!(failures >= 2, "both the ring and the eventfd should have failed");
        assert_eq!(open_descriptors(), open);
    });
}

#[test]
fn settings_out_of_range_are_refused() {
    let builder = IoLoop::builder;
    for settings in [
        builder().entries(0),
        builder().entries(32_769),
        builder().recv_buffers(0, 4096),
        builder().recv_buffers(32_769, 4096),
        builder().recv_buffers(8, 0),
        builder().recv_buffers(8, usize::MAX),
        builder().max_blocking_threads(0),
    ] {
        assert_eq!(settings.build().unwrap_err().kind(), ErrorKind::InvalidInput, "{settings:?}");
    }
}

#[test]
fn settings_at_the_ends_of_their_ranges_work() {
    let builder = IoLoop::builder;
    for settings in [builder().entries(1).recv_buffers(1, 1), builder().entries(32_768).recv_buffers(32_768, 3)] {
        run_with(settings, async {
            let (mut ours, mut peer) = loopback_pair().await;
            peer.write_all(&pattern(500)).await.unwrap();
            let mut bytes = [0; 500];
            ours.read_exact(&mut bytes).await.unwrap();
            assert_eq!(bytes[..], pattern(500));
        });
    }
}
