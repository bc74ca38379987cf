//! Choosing between io_uring and the fallback, and what is particular to the fallback. The other tests run on it too,
//! wherever io_uring is denied.

use crate::support::*;
use ringloop::{Backend, Handle, IoLoop};
use std::io;

/// The backend that a loop gets on a thread where `call` fails with `errno`.
fn start_when_denied(call: libc::c_long, errno: i32, backend: Backend) -> io::Result<Backend> {
    let denied = std::thread::spawn(move || {
        deny_system_call(call, errno).unwrap();
        let io_loop = IoLoop::builder().backend(backend).build()?;
        let reports = collect_reports(&io_loop.handle());
        io_loop.run_until_complete(async {
            let (mut ours, mut peer) = loopback_pair().await;
            peer.write_all(b"hello").await.unwrap();
            assert_eq!(&ours.recv().await.unwrap().unwrap()[..], b"hello");
        });
        assert_eq!(reports.take(), [""; 0]);
        Ok(io_loop.handle().backend())
    });
    with_deadline(|| denied.join().unwrap())
}

#[test]
fn auto_takes_io_uring_where_there_is_one() {
    assert_eq!(run(async { Handle::current().backend() }) == Backend::IoUring, has_io_uring());
}

#[test]
fn each_refusal_falls_back_with_the_feature_and_is_explained_without() {
    let (setup, register, enter) = (libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter);
    let refusals = [
        (setup, libc::EPERM, "seccomp"),
        (setup, libc::ENOSYS, "seccomp"),
        (register, libc::EPERM, "seccomp"),
        (enter, libc::EPERM, "seccomp"),
        (setup, libc::EINVAL, "Linux 6.1"),
        (setup, libc::ENOMEM, "ulimit -l"),
    ];
    for (call, errno, remedy) in refusals {
        let message = start_when_denied(call, errno, Backend::IoUring).unwrap_err().to_string();
        assert!(message.contains(remedy) && message.contains("`fallback`"), "{message}");
        let auto = start_when_denied(call, errno, Backend::Auto).map_err(|error| error.to_string());
        assert_eq!(auto, if cfg!(feature = "fallback") { Ok(Backend::Emulated) } else { Err(message) });
    }
}

#[test]
#[cfg(not(any(feature = "fallback", feature = "testing")))]
fn the_stand_in_needs_its_feature() {
    let error = IoLoop::builder().backend(Backend::Emulated).build().unwrap_err();
    assert!(error.kind() == io::ErrorKind::Unsupported && error.to_string().contains("`fallback`"), "{error}");
}

#[cfg(feature = "fallback")]
mod stand_in {
    use super::*;
    use ringloop::time::sleep;
    use std::io::{Read, Write};

    fn emulated() -> ringloop::Builder {
        IoLoop::builder().backend(Backend::Emulated)
    }

    #[test]
    fn it_runs_where_the_newer_epoll_call_is_denied_too() {
        let denied = std::thread::spawn(|| {
            deny_system_call(libc::SYS_epoll_pwait2, libc::EPERM).unwrap();
            run_with(emulated(), async {
                let start = std::time::Instant::now();
                sleep(std::time::Duration::from_micros(1500)).await;
                assert!(start.elapsed().as_micros() >= 1500 && Handle::current().stats().turns() < 5);
            });
        });
        denied.join().unwrap();
    }

    #[test]
    fn an_idle_loop_sleeps_beside_sockets_that_stay_ready() {
        run_with(emulated(), async {
            let ((mut unread, mut sender), (mut ended, closer)) = (mixed_pair(), mixed_pair());
            sender.write_all(b"never read").unwrap();
            drop(closer);
            assert!(ended.recv().await.unwrap().is_none());
            _ = poll_once(unread.recv()).await;
            turns(3).await;
            let before = Handle::current().stats().turns();
            sleep(millis(50)).await;
            assert!(Handle::current().stats().turns() - before < 5);
        });
    }

    #[test]
    fn a_closed_socket_with_a_duplicate_does_not_wake_its_numbers_next_owner() {
        run_with(emulated(), async {
            let (mut ours, mut peer) = mixed_pair();
            let mut duplicate =
                std::net::TcpStream::from(std::os::fd::AsFd::as_fd(&ours).try_clone_to_owned().unwrap());
            assert!(poll_once(ours.recv()).await.is_pending());
            turns(2).await;
            drop(ours);
            until(|| Handle::current().stats().operations_in_flight() == 0).await;
            peer.write_all(b"x").unwrap();
            let (mut next, _its_peer) = mixed_pair();
            let before = Handle::current().stats().turns();
            assert!(ringloop::time::timeout(millis(30), next.recv()).await.is_err());
            assert!(Handle::current().stats().turns() - before < 5);
            assert_eq!(duplicate.read(&mut [0]).unwrap(), 1);
        });
    }

    #[test]
    fn file_calls_run_on_threads_that_end_with_the_loop() {
        isolated(|| {
            let names = || std::fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path().join("comm"));
            let workers =
                || names().filter(|name| std::fs::read(name).is_ok_and(|name| name == b"ringloop-io\n")).count();
            let descriptors = open_descriptors();
            run_with(emulated(), async {
                let file = ringloop::fs::File::from_std(tempfile::tempfile().unwrap());
                ringloop::future::try_gather((0..100).map(|offset| file.write_all_at(b"x", offset))).await.unwrap();
                assert!((1..=16).contains(&workers()));
            });
            // A thread is listed for a moment after it has been joined.
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(4);
            while workers() > 0 {
                assert!(std::time::Instant::now() < deadline, "they should not wait to become idle");
                std::thread::yield_now();
            }
            assert_eq!(open_descriptors(), descriptors);
        });
    }

    #[test]
    #[cfg(feature = "custom-ops")]
    fn a_custom_operation_that_it_cannot_carry_out_is_unsupported() {
        use ringloop::custom::uring::{opcode, squeue, types::Fixed};

        struct Bare(squeue::Entry);

        // SAFETY: the entries below name no memory and no open descriptor, and complete once.
        unsafe impl ringloop::custom::Operation for Bare {
            type Output = io::Result<usize>;

            fn entry(&mut self) -> squeue::Entry {
                self.0.clone()
            }

            unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
                result
            }
        }

        run_with(emulated(), async {
            let submit = |entry| ringloop::custom::submit(Bare(entry));
            assert_eq!(submit(opcode::Nop::new().build()).await.unwrap(), 0);
            for entry in [opcode::Fsync::new(Fixed(0)).build(), opcode::FilesUpdate::new(std::ptr::null(), 0).build()] {
                assert_eq!(kind(submit(entry).await), io::ErrorKind::Unsupported);
            }
        });
    }
}
