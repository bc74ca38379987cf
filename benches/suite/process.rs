//! Starting contestants, placing them on cores, and reading what they use.

use socket2::SockAddr;
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// The first and the last core that this process may use.
pub fn cores() -> io::Result<(usize, usize)> {
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let cores: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    Ok((cores[0], cores[cores.len() - 1]))
}

/// Confines the calling thread, and the processes that it starts from now on.
pub fn move_to(cores: &[usize]) -> io::Result<()> {
    let mut set = rustix::thread::CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

/// Keeps the calling thread, and the processes that it starts from now on, from preempting each other when they wake.
/// A server that shares its client's core would otherwise run once for each message, as no busy server does.
pub fn run_in_batches() -> io::Result<()> {
    // SAFETY: all zeroes is the only valid parameter for this policy, and the call only reads it.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn raise_descriptor_limit() -> io::Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// What a command that must succeed prints.
pub fn output_of(command: &mut Command) -> io::Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| io::Error::other(format!("cannot run {command:?}: {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(format!("{command:?} failed: {}", output.status)));
    }
    String::from_utf8(output.stdout).map_err(io::Error::other)
}

/// The bytes that a process has resident. This file's figure is exact, unlike the one in `status`.
pub fn resident_bytes(pid: u32) -> io::Result<f64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let kib = text.lines().find_map(|line| line.strip_prefix("Rss:")?.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kib.ok_or_else(|| io::Error::other("smaps_rollup has no Rss line"))? * 1024.0)
}

/// A server that has announced its address. Dropping it kills it.
pub struct Server {
    child: Child,
    pub addr: SockAddr,
}

impl Server {
    pub fn start(command: &mut Command) -> io::Result<Server> {
        let die_with_us = || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?);
        // SAFETY: the closure only makes a system call.
        let mut child = unsafe { command.pre_exec(die_with_us) }.stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let addr = line.trim().strip_prefix("listening on ").and_then(|addr| match addr.strip_prefix('@') {
            Some(name) => SockAddr::unix(format!("\0{name}")).ok(),
            None => addr.parse::<SocketAddr>().ok().map(SockAddr::from),
        });
        Ok(Server { child, addr: addr.ok_or_else(|| io::Error::other(format!("{command:?} did not start")))? })
    }

    /// Of all its threads. Exact only while it is not running.
    pub fn cpu_seconds(&self) -> f64 {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both calls only write to the locals passed.
        assert!(unsafe {
            libc::clock_getcpuclockid(self.child.id() as _, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        });
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }

    pub fn resident_bytes(&self) -> io::Result<f64> {
        resident_bytes(self.child.id())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
