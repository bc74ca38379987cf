//! Describing and starting a child.

use super::child::Child;
use crate::sys::process::unpinned;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitStatus, Output, Stdio};
use std::{fmt, io};

/// A program to run, as with [`std::process::Command`]. No shell is involved, so arguments stay as they are given.
///
/// ```
/// use ringloop::process::Command;
///
/// # ringloop::run(async {
/// let output = Command::new("sh").args(["-c", "echo $WHO in $(pwd)"]).env("WHO", "me").current_dir("/").output().await?;
/// assert_eq!(output.stdout, b"me in /\n");
/// # std::io::Result::Ok(()) })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Command {
    inner: process::Command,
    kill_on_drop: bool,
    chosen: ChosenStreams,
}

/// Which of the standard streams the caller has chosen, or for input, may have chosen through std's type.
#[derive(Default)]
struct ChosenStreams {
    stdin: bool,
    stdout: bool,
    stderr: bool,
}

impl Command {
    /// A command for `program`, which is looked for in `PATH` unless it has a slash.
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        Command { inner: process::Command::new(program), kill_on_drop: false, chosen: ChosenStreams::default() }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Command {
        self.inner.arg(arg);
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Command {
        self.inner.args(args);
        self
    }

    /// Sets what the child sees as its own name.
    pub fn arg0(&mut self, name: impl AsRef<OsStr>) -> &mut Command {
        self.inner.arg0(name);
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Command {
        self.inner.env(key, value);
        self
    }

    /// Sets environment variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Command {
        self.inner.envs(variables);
        self
    }

    /// Removes an environment variable.
    pub fn env_remove(&mut self, key: impl AsRef<OsStr>) -> &mut Command {
        self.inner.env_remove(key);
        self
    }

    /// Starts from an empty environment.
    pub fn env_clear(&mut self) -> &mut Command {
        self.inner.env_clear();
        self
    }

    /// Sets the working directory.
    pub fn current_dir(&mut self, dir: impl AsRef<Path>) -> &mut Command {
        self.inner.current_dir(dir);
        self
    }

    /// Sets the user id.
    pub fn uid(&mut self, id: u32) -> &mut Command {
        self.inner.uid(id);
        self
    }

    /// Sets the group id.
    pub fn gid(&mut self, id: u32) -> &mut Command {
        self.inner.gid(id);
        self
    }

    /// Puts the child in that process group; 0 makes a new one.
    pub fn process_group(&mut self, group: i32) -> &mut Command {
        self.inner.process_group(group);
        self
    }

    /// Chooses standard input. `Stdio::piped()` fills [`Child::stdin`].
    pub fn stdin(&mut self, stdin: impl Into<Stdio>) -> &mut Command {
        self.inner.stdin(stdin);
        self.chosen.stdin = true;
        self
    }

    /// Chooses standard output. `Stdio::piped()` fills [`Child::stdout`].
    pub fn stdout(&mut self, stdout: impl Into<Stdio>) -> &mut Command {
        self.inner.stdout(stdout);
        self.chosen.stdout = true;
        self
    }

    /// Chooses standard error. `Stdio::piped()` fills [`Child::stderr`].
    pub fn stderr(&mut self, stderr: impl Into<Stdio>) -> &mut Command {
        self.inner.stderr(stderr);
        self.chosen.stderr = true;
        self
    }

    /// Kills the child when its [`Child`], or the future of `status` or `output`, is dropped; off by default.
    ///
    /// ```
    /// use ringloop::{process::Command, time::timeout};
    /// use std::time::Duration;
    ///
    /// # ringloop::run(async {
    /// let slow = Command::new("sleep").arg("60").kill_on_drop(true).output();
    /// assert!(timeout(Duration::from_millis(1), slow).await.is_err()); // The child has been killed.
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn kill_on_drop(&mut self, enabled: bool) -> &mut Command {
        self.kill_on_drop = enabled;
        self
    }

    /// The command as std holds it.
    pub fn as_std(&self) -> &process::Command {
        &self.inner
    }

    /// The command as std holds it, for the settings that only std has, such as `pre_exec`. From then on,
    /// [`output`](Self::output) leaves the input as std has it.
    pub fn as_std_mut(&mut self) -> &mut process::Command {
        self.chosen.stdin = true;
        &mut self.inner
    }

    /// Starts the child. Standard streams that were not chosen are inherited.
    ///
    /// This holds the thread until the program has been loaded, and needs no running loop.
    pub fn spawn(&mut self) -> io::Result<Child> {
        Child::new(unpinned(|| self.inner.spawn())?, self.kill_on_drop)
    }

    /// Starts the child now, closes any pipes to it, and gives a future for its exit status.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the [`Child`].
    pub fn status(&mut self) -> impl Future<Output = io::Result<ExitStatus>> + use<> {
        let child = self.spawn();
        async {
            let mut child = child?;
            (child.stdout, child.stderr) = (None, None);
            child.wait().await
        }
    }

    /// Starts the child now, and gives a future for its exit status and all that it writes.
    ///
    /// Of the standard streams that were not chosen through this type, input is empty and the other two are captured.
    /// std does not tell what was chosen on its own type, so after `From` or [`as_std_mut`](Self::as_std_mut) the input
    /// is left alone: it is what was chosen there, or else inherited. To give input from memory, use
    /// [`Child::communicate`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the [`Child`], and the output so far.
    pub fn output(&mut self) -> impl Future<Output = io::Result<Output>> + use<> {
        self.set_unchosen(Stdio::null, Stdio::piped);
        let child = self.spawn();
        self.set_unchosen(Stdio::inherit, Stdio::inherit);
        async { child?.wait_with_output().await }
    }

    fn set_unchosen(&mut self, input: fn() -> Stdio, output: fn() -> Stdio) {
        if !self.chosen.stdin {
            self.inner.stdin(input());
        }
        if !self.chosen.stdout {
            self.inner.stdout(output());
        }
        if !self.chosen.stderr {
            self.inner.stderr(output());
        }
    }
}

impl From<process::Command> for Command {
    fn from(inner: process::Command) -> Command {
        Command { inner, kill_on_drop: false, chosen: ChosenStreams { stdin: true, ..ChosenStreams::default() } }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
