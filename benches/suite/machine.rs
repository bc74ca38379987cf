//! What a reader needs to know of the machine, since the gain from batching depends on it.

use ringloop::Backend;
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

/// What loops here run on. If that is not a real ring this says so, since the figures are then the fallback's.
pub fn announce_backend() -> io::Result<Backend> {
    let backend = on_other_thread(|| Ok(ringloop::IoLoop::new()?.handle().backend()))?;
    if backend != Backend::IoUring {
        eprintln!("note: io_uring is not available, so this runs on the fallback");
    }
    Ok(backend)
}

#[allow(dead_code, reason = "not every benchmark prints it")]
pub fn describe() -> io::Result<String> {
    on_other_thread(measure)
}

/// Dropping a ring interrupts its thread's next blocking call, which would be the client's.
fn on_other_thread<T: Send + 'static>(probe: fn() -> io::Result<T>) -> io::Result<T> {
    std::thread::spawn(probe).join().expect("the probes do not panic")
}

fn measure() -> io::Result<String> {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let enter = io_uring::IoUring::new(1).map(|ring| nanos_each(|| _ = ring.submit()));
    Ok(format!(
        "{}, Linux {}. A system call that does nothing takes {} ns{}.",
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        kernel.trim(),
        nanos_each(|| _ = rustix::process::getppid()),
        enter.map(|nanos| format!(", and an empty io_uring_enter {nanos} ns")).unwrap_or_default(),
    ))
}
