//! Running the example programs, which `cargo test` builds beside the tests.

use super::{DEADLINE, with_deadline};
use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};

/// A command that runs the example called `name`.
pub fn example(name: &str) -> Command {
    let path = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing; build it with `cargo build --all-features --examples`", path.display());
    let mut command = Command::new(path);
    command.stdin(Stdio::null());
    // So that a test which hits its deadline leaves no server behind.
    // SAFETY: the closure only makes a system call, with no pointers.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    command
}

pub fn wait_for_exit(child: &mut Child) -> ExitStatus {
    with_deadline(|| child.wait().unwrap())
}

/// What a server says when it starts without io_uring.
pub const FALLBACK_NOTE: &str = "note: io_uring is not available, so this runs on the fallback\n";

/// Takes the note out where this whole process is denied io_uring, so that tests see the same either way.
fn without_fallback_note(stderr: String) -> String {
    if stderr.contains(FALLBACK_NOTE) && !super::has_io_uring() {
        stderr.replacen(FALLBACK_NOTE, "", 1)
    } else {
        stderr
    }
}

/// An example server that has printed its address. Dropping it kills it.
pub struct Server {
    pub child: Child,
    pub addr: SocketAddr,
    stderr: Option<JoinHandle<String>>,
}

impl Server {
    pub fn start(command: &mut Command) -> Server {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stderr.take().unwrap();
        let stderr = thread::spawn(move || without_fallback_note(std::io::read_to_string(&mut pipe).unwrap()));
        let mut line = String::new();
        with_deadline(|| BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap());
        let Some(addr) = line.strip_prefix("listening on ").and_then(|rest| rest.trim_end().parse().ok()) else {
            _ = child.kill();
            _ = child.wait();
            panic!("the first line was {line:?}; stderr: {}", stderr.join().unwrap());
        };
        Server { child, addr, stderr: Some(stderr) }
    }

    /// A blocking connection whose reads and writes fail at the deadline.
    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.addr).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: no pointers; the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Sends `signal`, and returns how the server ended and what it wrote to stderr.
    pub fn stop(mut self, signal: i32) -> (ExitStatus, String) {
        self.signal(signal);
        (wait_for_exit(&mut self.child), self.stderr.take().unwrap().join().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
