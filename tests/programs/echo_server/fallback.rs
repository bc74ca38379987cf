//! The server where io_uring is denied.

use super::round_trip;
use crate::support::*;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

#[test]
fn it_serves_all_the_same_and_says_so_in_one_line() {
    for threads in ["1", "2"] {
        let mut command = example("echo_server");
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(|| deny_system_call(libc::SYS_io_uring_setup, libc::EPERM)) };
        command.args(["127.0.0.1:0", "--threads", threads]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let stderr = with_deadline(|| {
            let line = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
            round_trip(&std::net::TcpStream::connect(line.strip_prefix("listening on ").unwrap()).unwrap(), b"hello");
            server.kill().unwrap();
            server.wait_with_output().unwrap().stderr
        });
        assert_eq!(String::from_utf8(stderr).unwrap(), FALLBACK_NOTE);
    }
}
