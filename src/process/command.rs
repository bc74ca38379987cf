//! Describing and starting a child.

use super::Child;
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
    /// Which of the three standard streams the caller has chosen, or for input, may have chosen through std's type.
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
    ///
    /// ```
    /// use ringloop::process::Command;
    ///
    /// # ringloop::run(async {
    /// assert!(Command::new("true").status().await?.success());
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        Command { inner: process::Command::new(program), kill_on_drop: false, chosen: [false; 3] }
    }

    forward! {
        /// Adds an argument.
        ///
        /// ```
        /// ringloop::process::Command::new("ls").arg("-l").arg("a name with spaces");
        /// ```
        arg(arg: impl AsRef<OsStr>);
        /// Adds arguments.
        ///
        /// ```
        /// ringloop::process::Command::new("tar").args(["-xf", "backup.tar"]);
        /// ```
        args(args: impl IntoIterator<Item: AsRef<OsStr>>);
        /// Sets what the child sees as its own name.
        ///
        /// ```
        /// ringloop::process::Command::new("/bin/sh").arg0("-sh"); // A login shell.
        /// ```
        arg0(name: impl AsRef<OsStr>);
        /// Sets an environment variable.
        ///
        /// ```
        /// ringloop::process::Command::new("sort").env("LC_ALL", "C");
        /// ```
        env(key: impl AsRef<OsStr>, value: impl AsRef<OsStr>);
        /// Sets environment variables.
        ///
        /// ```
        /// ringloop::process::Command::new("date").envs([("LC_ALL", "C"), ("TZ", "UTC")]);
        /// ```
        envs(variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>);
        /// Removes an environment variable.
        ///
        /// ```
        /// ringloop::process::Command::new("git").env_remove("GIT_DIR");
        /// ```
        env_remove(key: impl AsRef<OsStr>);
        /// Starts from an empty environment.
        ///
        /// ```
        /// ringloop::process::Command::new("/usr/bin/make").env_clear().env("PATH", "/usr/bin");
        /// ```
        env_clear();
        /// Sets the working directory.
        ///
        /// ```
        /// ringloop::process::Command::new("make").current_dir("/srv/site");
        /// ```
        current_dir(dir: impl AsRef<Path>);
        /// Sets the user id.
        ///
        /// ```
        /// ringloop::process::Command::new("worker").uid(65534); // Not as root.
        /// ```
        uid(id: u32);
        /// Sets the group id.
        ///
        /// ```
        /// ringloop::process::Command::new("worker").uid(65534).gid(65534);
        /// ```
        gid(id: u32);
        /// Puts the child in that process group; 0 makes a new one.
        ///
        /// ```
        /// ringloop::process::Command::new("worker").process_group(0); // Ctrl-C at the terminal does not reach it.
        /// ```
        process_group(group: i32);
        /// Chooses standard input. `Stdio::piped()` fills [`Child::stdin`].
        ///
        /// ```
        /// ringloop::process::Command::new("sort").stdin(std::process::Stdio::piped());
        /// ```
        stdin(stdin: impl Into<Stdio>) chooses 0;
        /// Chooses standard output. `Stdio::piped()` fills [`Child::stdout`].
        ///
        /// ```
        /// ringloop::process::Command::new("make").stdout(std::io::stderr());
        /// ```
        stdout(stdout: impl Into<Stdio>) chooses 1;
        /// Chooses standard error. `Stdio::piped()` fills [`Child::stderr`].
        ///
        /// ```
        /// ringloop::process::Command::new("find").stderr(std::process::Stdio::null());
        /// ```
        stderr(stderr: impl Into<Stdio>) chooses 2;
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
    ///
    /// ```
    /// let command = ringloop::process::Command::new("ls");
    /// assert_eq!(command.as_std().get_program(), "ls");
    /// ```
    pub fn as_std(&self) -> &process::Command {
        &self.inner
    }

    /// The command as std holds it, for the settings that only std has, such as `pre_exec`. From then on,
    /// [`output`](Self::output) leaves the input as std has it.
    ///
    /// ```
    /// fn make_quiet(command: &mut std::process::Command) {
    ///     command.arg("--quiet");
    /// }
    ///
    /// make_quiet(ringloop::process::Command::new("git").arg("fetch").as_std_mut());
    /// ```
    pub fn as_std_mut(&mut self) -> &mut process::Command {
        self.chosen[0] = true;
        &mut self.inner
    }

    /// Starts the child. Standard streams that were not chosen are inherited.
    ///
    /// This holds the thread until the program has been loaded, and needs no running loop.
    ///
    /// ```
    /// use ringloop::process::Command;
    ///
    /// # ringloop::run(async {
    /// let (mut first, mut second) = (Command::new("true").spawn()?, Command::new("false").spawn()?);
    /// assert!(first.wait().await?.success() && !second.wait().await?.success());
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn spawn(&mut self) -> io::Result<Child> {
        Child::new(self.inner.spawn()?, self.kill_on_drop)
    }

    /// Starts the child now, closes any pipes to it, and gives a future for its exit status.
    ///
    /// ```
    /// use ringloop::process::Command;
    ///
    /// # ringloop::run(async {
    /// let has_root = Command::new("test").args(["-d", "/"]).status().await?.success();
    /// assert!(has_root);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    /// ```
    /// use ringloop::process::Command;
    ///
    /// # ringloop::run(async {
    /// let output = Command::new("sh").args(["-c", "echo out; echo err >&2"]).output().await?;
    /// assert_eq!((output.stdout, output.stderr), (b"out\n".to_vec(), b"err\n".to_vec()));
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
        Command { inner, kill_on_drop: false, chosen: [true, false, false] }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
