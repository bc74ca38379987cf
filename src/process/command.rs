//! Describing and starting a child.

use super::Child;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitStatus, Output, Stdio};
use std::{fmt, io};

/// A program to run, as with [`std::process::Command`]. No shell is involved, so arguments stay as they are given.
pub struct Command {
    inner: process::Command,
    kill_on_drop: bool,
    /// Which of the three standard streams the caller has chosen.
    chosen: [bool; 3],
}

macro_rules! forward {
    ($($(#[$doc:meta])+ $name:ident($($argument:ident: $type:ty),*) $(chooses $stream:literal)?;)+) => {$(
        $(#[$doc])+
        pub fn $name(&mut self, $($argument: $type),*) -> &mut Command {
            self.inner.$name($($argument),*);
            $(self.chosen[$stream] = true;)?
            self
        }
    )+};
}

impl Command {
    /// A command for `program`, which is looked for in `PATH` unless it has a slash.
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        process::Command::new(program).into()
    }

    forward! {
        /// Adds an argument.
        arg(arg: impl AsRef<OsStr>);
        /// Adds arguments.
        args(args: impl IntoIterator<Item: AsRef<OsStr>>);
        /// Sets what the child sees as its own name.
        arg0(name: impl AsRef<OsStr>);
        /// Sets an environment variable.
        env(key: impl AsRef<OsStr>, value: impl AsRef<OsStr>);
        /// Sets environment variables.
        envs(variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>);
        /// Removes an environment variable.
        env_remove(key: impl AsRef<OsStr>);
        /// Starts from an empty environment.
        env_clear();
        /// Sets the working directory.
        current_dir(dir: impl AsRef<Path>);
        /// Sets the user id.
        uid(id: u32);
        /// Sets the group id.
        gid(id: u32);
        /// Puts the child in that process group; 0 makes a new one.
        process_group(group: i32);
        /// Chooses standard input. `Stdio::piped()` fills [`Child::stdin`].
        stdin(stdin: impl Into<Stdio>) chooses 0;
        /// Chooses standard output. `Stdio::piped()` fills [`Child::stdout`].
        stdout(stdout: impl Into<Stdio>) chooses 1;
        /// Chooses standard error. `Stdio::piped()` fills [`Child::stderr`].
        stderr(stderr: impl Into<Stdio>) chooses 2;
    }

    /// Kills the child when its [`Child`], or the future of `status` or `output`, is dropped; off by default.
    pub fn kill_on_drop(&mut self, enabled: bool) -> &mut Command {
        self.kill_on_drop = enabled;
        self
    }

    /// The command as std holds it.
    pub fn as_std(&self) -> &process::Command {
        &self.inner
    }

    /// The command as std holds it, for the settings that only std has, such as `pre_exec`.
    pub fn as_std_mut(&mut self) -> &mut process::Command {
        &mut self.inner
    }

    /// Starts the child. Standard streams that were not chosen are inherited.
    ///
    /// This holds the thread until the program has been loaded, and needs no running loop.
    pub fn spawn(&mut self) -> io::Result<Child> {
        Child::new(self.inner.spawn()?, self.kill_on_drop)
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
        let setters = [process::Command::stdin::<Stdio>, process::Command::stdout, process::Command::stderr];
        for ((set, stdio), chosen) in setters.into_iter().zip([input, output, output]).zip(self.chosen) {
            if !chosen {
                set(&mut self.inner, stdio());
            }
        }
    }
}

impl From<process::Command> for Command {
    fn from(inner: process::Command) -> Command {
        Command { inner, kill_on_drop: false, chosen: [false; 3] }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
