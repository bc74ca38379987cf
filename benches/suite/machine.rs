//! What a reader needs to know of the machine, since the gain from batching depends on it.

use std::io;
use std::time::Instant;

/// The least time that `call` takes, in nanoseconds, over several batches.
fn nanos_each(mut call: impl FnMut()) -> u128 {
    let batch = |_| {
        let start = Instant::now();
        (0..2000).for_each(|_| call());
        start.elapsed().as_nanos() / 2000
    };
    (0..10).map(batch).min().expect("there are batches")
}

/// Fails unless loops here get a real ring: figures from its software stand-in would say nothing of ringloop.
pub fn describe() -> io::Result<String> {
    // Dropping a ring interrupts its thread's next blocking call, which would be the client's.
    std::thread::spawn(|| require_io_uring().and_then(|()| measure())).join().expect("the probes do not panic")
}

fn require_io_uring() -> io::Result<()> {
    match ringloop::IoLoop::new()?.handle().backend() {
        ringloop::Backend::IoUring => Ok(()),
        other => {
            Err(io::Error::other(format!("the benchmarks need io_uring, but loops here get the backend {other:?}")))
        }
    }
}

fn measure() -> io::Result<String> {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let ring = io_uring::IoUring::new(1)?;
    Ok(format!(
        "{}, Linux {}. A system call that does nothing takes {} ns, and an empty io_uring_enter {} ns.",
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        kernel.trim(),
        nanos_each(|| _ = rustix::process::getppid()),
        nanos_each(|| _ = ring.submit()),
    ))
}
