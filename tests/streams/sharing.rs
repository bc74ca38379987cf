//! Pipes and standard streams that other programs use too.

use crate::support::*;
use ringloop::io::{Writer, pipe, stdin, stdout};
use ringloop::process::Command;
use ringloop::time::timeout;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::process::Stdio;

/// Makes descriptor `number` a duplicate of `fd` until the result is dropped.
fn replace_standard(number: i32, fd: impl AsFd) -> impl Sized {
    let put = move |fd: &dyn AsFd| {
        // SAFETY: the call takes no pointers, and changes only a standard descriptor, which stays open.
        assert_eq!(unsafe { libc::dup2(fd.as_fd().as_raw_fd(), number) }, number);
    };
    // SAFETY: the call takes no pointers, and its descriptor is new.
    let original = unsafe { OwnedFd::from_raw_fd(libc::dup(number)) };
    put(&fd);
    OnDrop(move || put(&original))
}

/// Makes standard input a terminal with the settings that `change` leaves, and returns its keyboard.
fn type_on_terminal(change: impl FnOnce(&mut libc::termios)) -> (File, impl Sized) {
    let (mut master, mut slave) = (0, 0);
    // SAFETY: the pointers are to the two numbers and the settings, or null, and the descriptors are new.
    unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, std::ptr::null_mut(), std::ptr::null(), std::ptr::null()), 0);
        let mut settings = std::mem::zeroed();
        libc::tcgetattr(slave, &mut settings);
        change(&mut settings);
        libc::tcsetattr(slave, libc::TCSANOW, &settings);
        (File::from_raw_fd(master), replace_standard(0, OwnedFd::from_raw_fd(slave)))
    }
}

#[test]
fn a_terminal_goes_on_after_ctrl_d() {
    isolated(|| {
        let (mut keyboard, _replaced) = type_on_terminal(|_| {});
        keyboard.write_all(b"\x04more\n").unwrap();
        run(async {
            let (mut input, mut line) = (stdin(), String::new());
            assert_eq!(input.read_line(&mut line).await.unwrap(), 0);
            input.read_line(&mut line).await.unwrap();
            assert_eq!(line, "more\n");
        });
    });
}

#[test]
fn a_terminal_with_a_gap_timer_gives_what_it_has_at_once() {
    isolated(|| {
        let (mut keyboard, _replaced) = type_on_terminal(|settings| {
            settings.c_lflag &= !libc::ICANON;
            (settings.c_cc[libc::VMIN], settings.c_cc[libc::VTIME]) = (16, 250);
        });
        keyboard.write_all(b"x").unwrap();
        // The terminal would hold the read for 25 seconds.
        run(async {
            let began = std::time::Instant::now();
            assert_eq!(stdin().recv().await.unwrap().unwrap(), b"x");
            assert!(began.elapsed().as_secs() < 20);
        });
    });
}

#[test]
fn a_read_of_stdin_that_timed_out_leaves_later_input_to_others() {
    isolated(|| {
        let (mut outlet, mut inlet) = std::io::pipe().unwrap();
        let _replaced = replace_standard(0, outlet.try_clone().unwrap());
        run(async {
            let mut input = stdin();
            // The second time, the stream has been told of input that is no longer there.
            for _ in 0..2 {
                assert!(timeout(millis(2), input.recv()).await.is_err());
                inlet.write_all(b"theirs").unwrap();
                turns(5).await;
                assert_eq!(outlet.read(&mut [0; 16]).unwrap(), 6);
            }
            inlet.write_all(b"ours").unwrap();
            assert_eq!(input.recv().await.unwrap().unwrap(), b"ours");
        });
    });
}

#[test]
fn output_to_a_file_is_written_off_the_loop_and_finished_by_the_close() {
    let written_by_this_thread = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<usize>().ok())
    };
    isolated(|| {
        let (mut file, bytes) = (tempfile::tempfile().unwrap(), pattern(5 << 20));
        let replaced = replace_standard(1, &file);
        let written_on_loop = run_with(ringloop::IoLoop::builder().close_timeout(DEADLINE * 2), async {
            let (mut output, before) = (stdout(), written_by_this_thread());
            output.write_all(&bytes[..2 << 20]).await.unwrap();
            output.queue(&bytes[2 << 20..]).unwrap();
            before.zip(written_by_this_thread()).map(|(before, after)| after - before)
        });
        drop(replaced);
        assert!(written_on_loop.is_none_or(|count| count < 1 << 20));
        let mut written = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut written)).unwrap();
        assert!(written == bytes);
    });
}

#[test]
fn a_pipe_that_goes_to_a_child_leaves_its_duplicates_non_blocking() {
    run(async {
        let (mut reader, mut writer) = pipe().unwrap();
        let twin = Writer::from_pipe(writer.as_fd().try_clone_to_owned().unwrap()).unwrap();
        let for_child = Stdio::try_from(twin).unwrap();
        assert!(Command::new("echo").arg("child").stdout(for_child).status().await.unwrap().success());
        let reading = ringloop::spawn(async move { reader.read_exact(&mut vec![0; 200_006]).await });
        writer.write_all(&vec![0; 200_000]).await.unwrap();
        reading.await.unwrap().unwrap();
    });
}

#[test]
fn a_pipe_that_was_shut_down_is_refused_as_a_childs_output() {
    run(async {
        let (_reader, mut writer) = pipe().unwrap();
        writer.shutdown().await.unwrap();
        assert_eq!(kind(Stdio::try_from(writer)), std::io::ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_fifo_goes_on_with_its_next_writer() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fifo");
        ringloop::fs::fifo::create(&path, 0o600).await.unwrap();
        let mut reader = ringloop::fs::fifo::open_reader(&path).await.unwrap();
        for message in ["first", "second"] {
            std::fs::write(&path, message).unwrap();
            let mut text = String::new();
            reader.read_to_string(&mut text).await.unwrap();
            assert_eq!(text, message);
        }
    });
}
