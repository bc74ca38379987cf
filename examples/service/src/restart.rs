//! Where the socket comes from, and the restart that hands it on.
//!
//! At SIGHUP the program starts itself again, and passes the socket as systemd would. Both then accept, until the
//! successor says that it is ready and this process shuts down. So the port is never closed, and if the successor
//! fails, nothing has changed.

use command_fds::{CommandFdExt, FdMapping};
use listenfd::ListenFd;
use ringloop::per_core::{Listeners, Stopper};
use ringloop::process::Command;
use ringloop::signal::unix::{SignalKind, signal};
use ringloop::time::timeout;
use sd_notify::NotifyState;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, process};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// Tells a successor that its standard input is a socket, on which its predecessor waits for a byte.
const IS_SUCCESSOR: &str = "SERVICE_IS_SUCCESSOR";

/// Listeners on the socket from systemd or a predecessor, or else on `addr`. Call it before any thread starts, as it
/// changes the environment.
pub fn listeners(addr: &str, count: usize) -> io::Result<Listeners> {
    let explain = |what: &str, error| io::Error::other(format!("cannot listen on {what}: {error}"));
    let inherited = ListenFd::from_env().take_tcp_listener(0).and_then(|socket| {
        socket.map(|socket| socket.set_nonblocking(true).and_then(|()| Listeners::from_std(socket, count))).transpose()
    });
    match inherited.map_err(|error| explain("the socket that was passed in", error))? {
        Some(listeners) => Ok(listeners),
        None => Listeners::bind(addr, count).map_err(|error| explain(&format!("{addr:?}"), error)),
    }
}

/// Says that the service is ready, and restarts it at SIGHUP, until `shutdown`.
pub async fn supervise(listeners: &Listeners, stopper: &Stopper, shutdown: impl Future) -> io::Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    announce(listeners)?;
    let restart = async {
        while hangups.recv().await.is_some() {
            match start_successor(listeners).await {
                Ok(()) => return stopper.shut_down(),
                Err(error) => tracing::error!("cannot restart, so this process goes on serving: {error}"),
            }
            // The successor may have got as far as to name itself.
            notify_systemd().unwrap_or_else(|error| tracing::error!("{error}"));
        }
    };
    ringloop::select! {
        () = restart => {}
        _ = shutdown => {}
    }
    tracing::info!(pid = process::id(), "shutting down");
    Ok(())
}

fn announce(listeners: &Listeners) -> io::Result<()> {
    writeln!(io::stdout(), "listening on {}", listeners.local_addr())?;
    // systemd comes first. It would take the predecessor's exit for the service's.
    notify_systemd()?;
    if env::var_os(IS_SUCCESSOR).is_some()
        && let Err(error) = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| UnixStream::from(fd).write(b"!"))
    {
        tracing::warn!("the predecessor is not waiting any more: {error}");
    }
    Ok(())
}

fn notify_systemd() -> io::Result<()> {
    sd_notify::notify(&[NotifyState::MainPid(process::id()), NotifyState::Ready])
        .map_err(|error| io::Error::other(format!("cannot notify systemd: {error}")))
}

/// Returns once the successor serves. If it fails, or this call is dropped, the successor is told to exit.
async fn start_successor(listeners: &Listeners) -> io::Result<()> {
    if process::id() == 1 {
        return Err(io::Error::other("it is a container's first process, whose exit would end the successor too"));
    }
    // The name that it was started by leads to the new version, which `current_exe` may not.
    let mut args = env::args_os();
    let program = args.next().ok_or_else(|| io::Error::other("the program's name is unknown"))?;
    let (ours, theirs) = UnixStream::pair()?;
    let socket = FdMapping { parent_fd: listeners.try_clone_std()?.into(), child_fd: 3 };
    let mut command = Command::new(&program);
    command.args(args).env("LISTEN_FDS", "1").env(IS_SUCCESSOR, "1").stdin(OwnedFd::from(theirs));
    command.env_remove("LISTEN_PID").env_remove("LISTEN_FDS_FIRST_FD");
    command.as_std_mut().fd_mappings(vec![socket]).map_err(io::Error::other)?;
    let child = command.spawn().map_err(|error| io::Error::other(format!("cannot run {program:?}: {error}")))?;
    // It holds the successor's end of the pair, which has to close if that exits.
    drop(command);

    let mut successor = TerminateOnDrop(Some(child));
    match timeout(START_TIMEOUT, ringloop::net::UnixStream::from_std(ours)?.recv()).await {
        Ok(Ok(Some(_))) => {
            tracing::info!(pid = successor.0.take().and_then(|child| child.id()), "the successor is ready");
            Ok(())
        }
        Ok(_) => Err(io::Error::other("the successor exited before it was ready")),
        Err(_) => Err(io::Error::other(format!("the successor was not ready within {START_TIMEOUT:?}"))),
    }
}

/// Not a kill, since a successor may have begun to accept.
struct TerminateOnDrop(Option<ringloop::process::Child>);

impl Drop for TerminateOnDrop {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(|child| child.terminate()) {
            tracing::error!("cannot end the successor: {error}");
        }
    }
}
