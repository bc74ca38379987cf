//! A running child. The ring only says that it has exited; the poll that returns its status is the one that reaps it.

use super::orphans;
use crate::io::{AsyncFd, Reader, Writer, retry_while};
use crate::sys::process::{pidfd, send_signal};
use std::os::fd::OwnedFd;
use std::process::{self, ExitStatus, Output};
use std::{fmt, io};

/// Input is committed in pieces of this size, so that a large one is never copied whole.
const INPUT_PIECE: usize = 64 * 1024;

/// The pipe to a child's standard input.
pub type ChildStdin = Writer;
/// The pipe from a child's standard output.
pub type ChildStdout = Reader;
/// The pipe from a child's standard error.
pub type ChildStderr = Reader;

/// A child process. Dropping it lets the process run on, unless
/// [`kill_on_drop`](super::Command::kill_on_drop) was set.
///
/// ```
/// use ringloop::process::Command;
/// use std::process::Stdio;
///
/// # ringloop::run(async {
/// let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
/// child.stdin.as_mut().unwrap().write_all(b"ping\n").await?;
/// let mut line = String::new();
/// child.stdout.as_mut().unwrap().read_line(&mut line).await?;
/// assert_eq!(line, "ping\n");
/// assert!(child.wait().await?.success());
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Child {
    /// The child's standard input, if it is piped. Drop it or shut it down to let the child read the end.
    pub stdin: Option<ChildStdin>,
    /// The child's standard output, if it is piped.
    pub stdout: Option<ChildStdout>,
    /// The child's standard error, if it is piped.
    pub stderr: Option<ChildStderr>,
    /// The process until it has been reaped, and then its status.
    state: ChildState,
    /// Opened by the first wait. Until the child is reaped, its id cannot pass to another process.
    exit: Option<AsyncFd<OwnedFd>>,
    kill_on_drop: bool,
}

enum ChildState {
    Running(process::Child),
    Reaped(ExitStatus),
}

impl Child {
    pub(super) fn new(mut process: process::Child, kill_on_drop: bool) -> io::Result<Child> {
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let mut child = Child {
            stdin: None,
            stdout: None,
            stderr: None,
            state: ChildState::Running(process),
            exit: None,
            kill_on_drop,
        };
        child.stdin = pipes.0.map(Writer::from_pipe).transpose()?;
        child.stdout = pipes.1.map(Reader::from_pipe).transpose()?;
        child.stderr = pipes.2.map(Reader::from_pipe).transpose()?;
        Ok(child)
    }

    /// The process id, until the exit status has been returned, after which another process may have it.
    pub fn id(&self) -> Option<u32> {
        if let ChildState::Running(process) = &self.state { Some(process.id()) } else { None }
    }

    /// The exit status, or `None` while the child runs.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = match &mut self.state {
            ChildState::Running(process) => process.try_wait()?,
            ChildState::Reaped(status) => Some(*status),
        };
        if let Some(status) = status {
            (self.state, self.exit) = (ChildState::Reaped(status), None);
        }
        Ok(status)
    }

    /// Drops [`stdin`](Self::stdin), so that a child that reads to the end can finish, and waits for its exit.
    ///
    /// Waiting takes a descriptor. While the process has none to spare, this checks at intervals of up to 50 ms instead.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The next call gets the status.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        retry_while(libc::EAGAIN, async || {
            loop {
                if let Some(status) = self.try_wait()? {
                    return Ok(status);
                }
                if self.exit.is_none() {
                    self.exit =
                        self.id().and_then(|id| pidfd(id).ok()).map(|fd| AsyncFd::awaited_as("a child process", fd));
                }
                match &self.exit {
                    Some(exit) => exit.readable().await?,
                    None => return Err(io::Error::from_raw_os_error(libc::EAGAIN)),
                }
            }
        })
        .await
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

    /// Writes `input` to the child and closes its input, while it collects the output as
    /// [`wait_with_output`](Self::wait_with_output) does. Doing one after the other would deadlock once a pipe is full.
    ///
    /// A child may exit without reading all of its input. That is no error: its status tells how it went.
    ///
    /// ```
    /// use ringloop::process::Command;
    /// use std::process::Stdio;
    ///
    /// # ringloop::run(async {
    /// let sort = Command::new("sort").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    /// assert_eq!(sort.communicate(b"pear\napple\n").await?.stdout, b"apple\npear\n");
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` if there is input but no [`stdin`](Self::stdin) to write it to.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call drops the child, the output so far and the input that the child has not been given.
    pub async fn communicate(mut self, input: &[u8]) -> io::Result<Output> {
        if self.stdin.is_none() && !input.is_empty() {
            let why = "the child's input is not a pipe of ours: start it with `stdin(Stdio::piped())`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let stdin = InputPipe(self.stdin.take());
        Ok(crate::try_join!(stdin.feed(input), self.wait_with_output())?.1)
    }

    /// Sends a signal, given as a number or a [`SignalKind`](crate::signal::unix::SignalKind), without waiting. Does
    /// nothing if the child has exited, so it never hits another process that has the same id.
    pub fn send_signal(&self, signal: impl Into<i32>) -> io::Result<()> {
        self.id().map_or(Ok(()), |id| send_signal(id, signal.into()))
    }

    /// Asks the child to exit, with SIGTERM, without waiting. Does nothing if the child has exited.
    ///
    /// ```
    /// use ringloop::{process::Command, time::timeout};
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let mut child = Command::new("sleep").arg("60").spawn()?;
    /// child.terminate()?;
    /// if timeout(Duration::from_secs(5), child.wait()).await.is_err() {
    ///     child.kill().await?;
    /// }
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn terminate(&self) -> io::Result<()> {
        self.send_signal(libc::SIGTERM)
    }

    /// Sends SIGKILL, without waiting. Does nothing if the child has exited.
    pub fn start_kill(&mut self) -> io::Result<()> {
        self.send_signal(libc::SIGKILL)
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

/// A child's input. Dropping it discards what is unsent, for which no child may ever come.
struct InputPipe(Option<Writer>);

impl InputPipe {
    async fn feed(mut self, input: &[u8]) -> io::Result<()> {
        let Some(pipe) = &mut self.0 else { return Ok(()) };
        let written = async {
            for piece in input.chunks(INPUT_PIECE) {
                pipe.write_all(piece).await?;
            }
            pipe.flush().await
        };
        written.await.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }
}

impl Drop for InputPipe {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Writer::abort);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let killed = self.kill_on_drop && self.start_kill().is_ok();
        if let ChildState::Running(process) =
            std::mem::replace(&mut self.state, ChildState::Reaped(ExitStatus::default()))
        {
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
