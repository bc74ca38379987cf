//! Each test has a process of its own, in which it swaps the standard descriptors for a while.

use crate::support::*;
use ringloop::io::{stderr, stdin, stdout};
use ringloop::time::timeout;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// Makes descriptor `number` a duplicate of `fd` until the result is dropped, and checks that no flag changed.
fn redirect(number: i32, fd: impl AsFd) -> impl Sized {
    // SAFETY: the calls take no pointers, and change only a standard descriptor, which stays open.
    unsafe {
        let original = OwnedFd::from_raw_fd(libc::dup(number));
        libc::dup2(fd.as_fd().as_raw_fd(), number);
        let flags = libc::fcntl(number, libc::F_GETFL);
        OnDrop(move || {
            let flags_after = libc::fcntl(number, libc::F_GETFL);
            libc::dup2(original.as_raw_fd(), number);
            assert_eq!(flags_after, flags);
        })
    }
}

/// The two sides of a terminal that passes bytes unchanged.
fn terminal() -> (OwnedFd, OwnedFd) {
    let (mut master, mut slave) = (0, 0);
    // SAFETY: the pointers are to the two numbers and the settings, or null, and the descriptors are new.
    unsafe {
        let mut settings = std::mem::zeroed();
        libc::cfmakeraw(&mut settings);
        assert_eq!(libc::openpty(&mut master, &mut slave, std::ptr::null_mut(), &settings, std::ptr::null()), 0);
        (OwnedFd::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
    }
}

/// A reading and a writing end of each kind that can make a caller wait.
fn conduits() -> [(File, File); 3] {
    let (pipe, sockets) = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    [(pipe.0.into(), pipe.1.into()), (sockets.0.into(), sockets.1.into()), terminal()]
        .map(|(from, to)| (File::from(from), File::from(to)))
}

#[test]
fn stdin_loses_nothing_to_timeouts_new_handles_or_new_loops_and_delays_no_exit() {
    isolated(|| {
        for (input, mut keyboard) in conduits() {
            let (_redirected, mut text) = (redirect(0, input), String::new());
            run(async {
                keyboard.write_all(b"on").unwrap();
                assert!(timeout(millis(5), stdin().read_line(&mut text)).await.is_err());
                keyboard.write_all(b"e\ntwo\n").unwrap();
                stdin().read_line(&mut text).await.unwrap();
            });
            run(async {
                stdin().read_line(&mut text).await.unwrap();
                ringloop::spawn(async { stdin().recv().await });
                turns(3).await;
            });
            assert_eq!(text, "one\ntwo\n");
        }
    });
}

#[test]
fn an_output_that_takes_no_more_holds_up_only_its_writer() {
    isolated(|| {
        for (mut screen, output) in conduits() {
            let (redirected, sent) = (redirect(1, output), pattern(1 << 20));
            let reading = run(async {
                let mut out = stdout();
                assert!(timeout(millis(20), out.write_all(&sent)).await.is_err());
                // What is still queued leaves while the loop closes, or before.
                let reading = std::thread::spawn(move || {
                    let mut received = vec![0; 1 << 20];
                    screen.read_exact(&mut received).map(|()| received)
                });
                out.drain().await.unwrap();
                reading
            });
            let received = reading.join().unwrap().unwrap();
            drop(redirected);
            assert!(received == sent);
        }
    });
}

#[test]
fn a_closed_output_is_an_error_and_raises_no_sigpipe() {
    isolated(|| {
        // SAFETY: the default action is valid, and this process runs no other test.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let redirected = redirect(1, std::io::pipe().unwrap().1);
        let result = run(async { stdout().write_all(b"x").await });
        drop(redirected);
        assert_eq!(kind(result), std::io::ErrorKind::BrokenPipe);
    });
}

#[test]
fn files_are_read_and_written_at_their_shared_positions() {
    isolated(|| {
        let (mut input, mut output) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        input.write_all(&[b"skipped", &pattern(100_000)[..]].concat()).unwrap();
        input.seek(std::io::SeekFrom::Start(7)).unwrap();
        output.write_all(b"before").unwrap();
        let redirected = (redirect(0, &input), redirect(1, &output), redirect(2, &output));
        run(async {
            ringloop::io::copy(&mut stdin(), &mut stdout()).await.unwrap();
            let pair =
                async |_| ringloop::try_join!(async { stdout().send("oo").await }, async { stderr().send("oo").await });
            ringloop::future::try_gather((0..50).map(pair)).await.unwrap();
        });
        drop(redirected);
        let mut written = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut written)).unwrap();
        assert!(written == [b"before", &pattern(100_000)[..], &[b'o'; 200]].concat());
    });
}

#[test]
fn the_close_waits_for_output_however_late_it_is_read_and_handles_keep_their_order() {
    isolated(|| {
        for (mut screen, output) in conduits() {
            let (_redirected, sent) = (redirect(1, output), pattern(1_000_000));
            let reader = std::thread::spawn(move || {
                std::thread::sleep(millis(200));
                let mut received = vec![0; 1_000_000];
                screen.read_exact(&mut received).map(|()| received).unwrap()
            });
            run_with(ringloop::IoLoop::builder().close_timeout(millis(1)).linger_timeout(millis(1)), async {
                sent.chunks(100_000).for_each(|piece| stdout().queue(piece).unwrap());
            });
            assert!(reader.join().unwrap() == sent);
        }
    });
}

#[test]
fn output_that_was_lost_fails_the_run_however_early() {
    isolated(|| {
        let _redirected = redirect(1, File::create("/dev/full").unwrap());
        let ran = ringloop::run(async {
            let reports = collect_reports(&ringloop::Handle::current());
            assert_eq!(stdout().write_some(b"result").await.unwrap(), 6);
            until(|| !reports.borrow().is_empty()).await;
        });
        assert_eq!(kind(ran), std::io::ErrorKind::StorageFull);
    });
}
