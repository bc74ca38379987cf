//! A running child. The ring only says that it has exited; the poll that returns its status is the one that reaps it.

use super::orphans;
use crate::io::{AsyncFd, Reader, Writer};
use crate::sys::fd::pidfd;
use std::os::fd::OwnedFd;
use std::process::{self, ExitStatus, Output};
use std::{fmt, io};

/// The pipe to a child's standard input.
pub type ChildStdin = Writer;
/// The pipe from a child's standard output.
pub type ChildStdout = Reader;
/// The pipe from a child's standard error.
pub type ChildStderr = Reader;

/// A child process. Dropping it lets the process run on, unless
/// [`kill_on_drop`](super::Command::kill_on_drop) was set.
pub struct Child {
    /// The child's standard input, if it is piped. Drop it or shut it down to let the child read the end.
    pub stdin: Option<ChildStdin>,
    /// The child's standard output, if it is piped.
    pub stdout: Option<ChildStdout>,
    /// The child's standard error, if it is piped.
    pub stderr: Option<ChildStderr>,
    /// The process until it has been reaped, and then its status.
    state: State,
    /// Opened by the first wait. Until the child is reaped, its id cannot pass to another process.
    exit: Option<AsyncFd<OwnedFd>>,
    kill_on_drop: bool,
}

enum State {
    Running(process::Child),
    Reaped(ExitStatus),
}

impl Child {
    pub(super) fn new(mut process: process::Child, kill_on_drop: bool) -> io::Result<Child> {
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let mut child =
            Child { stdin: None, stdout: None, stderr: None, state: State::Running(process), exit: None, kill_on_drop };
        child.stdin = pipes.0.map(Writer::from_pipe).transpose()?;
        child.stdout = pipes.1.map(Reader::from_pipe).transpose()?;
        child.stderr = pipes.2.map(Reader::from_pipe).transpose()?;
        Ok(child)
    }

    /// The process id, until the exit status has been returned, after which another process may have it.
    pub fn id(&self) -> Option<u32> {
        if let State::Running(process) = &self.state { Some(process.id()) } else { None }
    }

    /// The exit status, or `None` while the child runs.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = match &mut self.state {
            State::Running(process) => process.try_wait()?,
            State::Reaped(status) => Some(*status),
        };
        if let Some(status) = status {
            (self.state, self.exit) = (State::Reaped(status), None);
        }
        Ok(status)
    }

    /// Drops [`stdin`](Self::stdin), so that a child that reads to the end can finish, and waits for its exit.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The next call gets the status.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        std::future::poll_fn(|cx| crate::io_loop::budget::poll_spend(cx)).await;
        loop {
            match (self.try_wait()?, &self.exit, self.id()) {
                (Some(status), _, _) => return Ok(status),
                (None, Some(exit), _) => exit.readable_as("a child process").await?,
                (None, None, id) => self.exit = id.map(pidfd).transpose()?.map(AsyncFd::new),
            }
        }
    }

    /// Waits for the exit, and meanwhile reads the piped streams to their ends.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the child, and the output so far.
    pub async fn wait_with_output(mut self) -> io::Result<Output> {
        let read = async |pipe: Option<Reader>| {
            let mut bytes = Vec::new();
            if let Some(mut pipe) = pipe {
                pipe.read_to_end(&mut bytes).await?;
            }
            io::Result::Ok(bytes)
        };
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        let (status, stdout, stderr) = crate::try_join!(self.wait(), read(stdout), read(stderr))?;
        Ok(Output { status, stdout, stderr })
    }

    /// Sends SIGKILL, without waiting. Does nothing if the child has exited.
    pub fn start_kill(&mut self) -> io::Result<()> {
        if let State::Running(process) = &mut self.state { process.kill() } else { Ok(()) }
    }

    /// Sends SIGKILL, and waits for the exit.
    ///
    /// # Cancel safety
    ///
    /// The first poll sends the signal. [`wait`](Self::wait) then gets the status.
    pub async fn kill(&mut self) -> io::Result<()> {
        self.start_kill()?;
        self.wait().await.map(drop)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let killed = self.kill_on_drop && self.start_kill().is_ok();
        if let State::Running(process) = std::mem::replace(&mut self.state, State::Reaped(ExitStatus::default())) {
            self.exit = None;
            orphans::adopt(process, killed);
        }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("id", &self.id()).finish_non_exhaustive()
    }
}
