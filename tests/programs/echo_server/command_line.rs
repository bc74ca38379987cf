//! Flags, errors and signals.

use super::{MODES, round_trip, start};
use crate::support::*;
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::thread;

#[track_caller]
fn assert_fails_in_one_line(command: &mut Command, cause: &str) {
    let output = with_deadline(|| command.output().unwrap());
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code().is_some_and(|code| code != 0 && code != 101), "{}", output.status);
    assert!(stderr.lines().count() == 1 && stderr.contains(cause) && !stderr.contains("kind:"), "{stderr}");
    assert!(output.stdout.is_empty());
}

#[test]
fn help_names_the_flags() {
    let output = example("echo_server").arg("--help").output().unwrap();
    assert!(output.status.success() && String::from_utf8(output.stdout).unwrap().contains("--threads"));
}

#[test]
fn bad_arguments_get_one_plain_line() {
    let cases: [(&[&str], &str); 7] = [
        (&["127.0.0.1"], "cannot listen on '127.0.0.1'"),
        (&["127.0.0.1:99999"], "port"),
        (&["two\nlines"], "cannot listen"),
        (&["--threads", "0"], "--threads"),
        (&["--threads"], "--threads"),
        (&["--busy-poll", "soon"], "soon"),
        (&["--bogus"], "--bogus"),
    ];
    for (args, cause) in cases {
        assert_fails_in_one_line(example("echo_server").args(args), cause);
    }
    assert_fails_in_one_line(example("echo_server").arg(OsStr::from_bytes(b"\xff:1")), "UTF-8");
}

#[test]
fn a_second_copy_on_the_same_port_fails_however_many_threads_each_has() {
    for first in ["1", "2"] {
        let server = start(&["--threads", first]);
        for second in ["1", "2"] {
            let addr = server.addr.to_string();
            assert_fails_in_one_line(example("echo_server").args([&addr, "--threads", second]), "in use");
        }
    }
}

#[test]
#[cfg(not(feature = "fallback"))]
fn denied_io_uring_gets_one_line_with_the_remedy() {
    use std::os::unix::process::CommandExt;

    for threads in ["1", "2"] {
        let mut command = example("echo_server");
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(|| deny_system_call(libc::SYS_io_uring_setup, libc::EPERM)) };
        assert_fails_in_one_line(command.args(["127.0.0.1:0", "--threads", threads]), "seccomp");
    }
}

#[test]
fn a_signal_right_after_the_first_line_ends_it_cleanly() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (status, stderr) = start(&[]).stop(signal);
        assert!(status.success() && stderr.is_empty(), "{status}: {stderr}");
    }
}

#[test]
fn a_signal_under_load_ends_it_and_a_new_server_takes_the_port() {
    for flags in MODES {
        let server = start(flags);
        let (addr, clients) = (server.addr.to_string(), [(); 4].map(|()| server.connect()));
        thread::scope(|scope| {
            for mut client in &clients {
                round_trip(client, b"served");
                scope.spawn(move || while client.write_all(&[1; 999]).and(client.read_exact(&mut [0; 999])).is_ok() {});
            }
            assert!(server.stop(libc::SIGTERM).0.success());
        });
        round_trip(&Server::start(example("echo_server").arg(addr)).connect(), b"again");
    }
}
