//! Creating a ring or its fallback, probing what it can do, and explaining why it would not start.

use super::entry::STREAM_GROUP;
use super::pool::StreamBuffers;
use super::queues::{Behind, FallbackQueues, Kernel, Queues, Wait};
use crate::sys::process;
use io_uring::{IoUring, opcode, types::Fd};
use std::io;
use std::time::Duration;

const MAX_KERNEL_WORKERS: u32 = 1024;
const MAX_ENTRIES: u32 = 32_768;
const MAX_BUFFERS: usize = 32_768;
const MAX_BUFFER_SIZE: usize = 1 << 30;

/// What carries out a loop's operations. Programs behave the same on both.
///
/// ```
/// use ringloop::{Backend, Handle};
///
/// ringloop::run(async {
///     if Handle::current().backend() == Backend::Emulated {
///         eprintln!("io_uring is not available here, so this will be slower");
///     }
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring, or the fallback if the kernel refuses that and the default feature `fallback` is on.
    #[default]
    Auto,
    /// io_uring, or an error that says why it cannot start.
    IoUring,
    /// The fallback for io_uring, made of epoll, ordinary system calls and a few threads. Needs the `fallback` feature.
    Emulated,
}

#[derive(Clone, Debug)]
pub(crate) struct RingConfig {
    pub(crate) backend: Backend,
    pub(crate) entries: u32,
    pub(crate) buffer_count: usize,
    pub(crate) buffer_size: usize,
    /// The most kernel worker threads of each kind (disk, other) that the loop's thread may have.
    pub(crate) kernel_workers: u32,
    /// How long a [`Wait::Batch`] may gather completions.
    pub(crate) batch_window: Duration,
    /// Another runtime does the waiting, by watching the ring's descriptor.
    pub(crate) hosted: bool,
}

impl Default for RingConfig {
    fn default() -> RingConfig {
        RingConfig {
            backend: Backend::Auto,
            entries: 256,
            buffer_count: 512,
            buffer_size: 32 * 1024,
            kernel_workers: 16,
            batch_window: Duration::ZERO,
            hosted: false,
        }
    }
}

impl RingConfig {
    fn validate(&self) -> io::Result<()> {
        let why = if !(1..=MAX_ENTRIES).contains(&self.entries) {
            format!("entries must be from 1 to {MAX_ENTRIES}, not {}", self.entries)
        } else if !(1..=MAX_BUFFERS).contains(&self.buffer_count) {
            format!("the receive buffer count must be from 1 to {MAX_BUFFERS}, not {}", self.buffer_count)
        } else if !(1..=MAX_BUFFER_SIZE).contains(&self.buffer_size) {
            format!("the receive buffer size must be from 1 byte to 1 GiB, not {}", self.buffer_size)
        } else if !(1..=MAX_KERNEL_WORKERS).contains(&self.kernel_workers) {
            format!("max_kernel_workers must be from 1 to {MAX_KERNEL_WORKERS}, not {}", self.kernel_workers)
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, why))
    }
}

/// Queues that work, with their receive buffers.
pub(super) struct Opened {
    pub(super) queues: Queues,
    pub(super) buffers: StreamBuffers,
    /// A multishot receive can be given a byte cap (Linux 6.17).
    pub(super) capped_multishot: bool,
}

/// The fallback lies above the ring, so the loop passes down the way to start it.
pub(crate) type StartFallback = fn(&RingConfig) -> io::Result<Box<dyn FallbackQueues>>;

pub(super) fn open(config: &RingConfig, fallback: Option<StartFallback>) -> io::Result<Opened> {
    config.validate()?;
    match config.backend {
        Backend::IoUring => open_uring(config).map_err(explain),
        Backend::Auto => open_uring(config).or_else(|error| {
            if cfg!(feature = "fallback") && !is_out_of_descriptors(&error) {
                open_fallback(config, fallback)
            } else {
                Err(explain(error))
            }
        }),
        Backend::Emulated => open_fallback(config, fallback),
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn open_fallback(config: &RingConfig, start: Option<StartFallback>) -> io::Result<Opened> {
    let Some(start) = start else {
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "Backend::Emulated needs ringloop's default feature `fallback`",
        ));
    };
    start(config).and_then(|fallback| prepare(Behind::Fallback(fallback), config)).map_err(|error| {
        let advice = if is_out_of_descriptors(&error) { ": raise RLIMIT_NOFILE (ulimit -n)" } else { "" };
        io::Error::new(error.kind(), format!("cannot start the fallback for io_uring: {error}{advice}"))
    })
}

fn open_uring(config: &RingConfig) -> io::Result<Opened> {
    let mut config = config.clone();
    // Some kernels charge rings to RLIMIT_MEMLOCK and free closed ones late: retry for a moment, ever smaller.
    for pause_ms in [1, 4, 15, 40, 80, 160] {
        match try_open(&config) {
            Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => {
                std::thread::sleep(Duration::from_millis(pause_ms));
                config.entries = config.entries.min((config.entries / 4).max(8));
                config.buffer_count = config.buffer_count.min((config.buffer_count / 2).max(256));
            }
            result => return result,
        }
    }
    try_open(&config)
}

fn try_open(config: &RingConfig) -> io::Result<Opened> {
    let mut builder = IoUring::builder();
    builder.dontfork().setup_single_issuer().setup_taskrun_flag().setup_submit_all();
    if config.hosted {
        // An epoll hears of a deferred completion about 16 ms late. This way the kernel also works outside an enter.
        builder.setup_coop_taskrun();
    } else {
        builder.setup_defer_taskrun();
    }
    // A multishot operation completes many times, and ends early if the queue overflows.
    builder.setup_cqsize((config.entries * 16).min(2 * MAX_ENTRIES));
    // An operation and its fence go together.
    let entries = config.entries.max(2);
    let uring = match builder.clone().setup_no_sqarray().build(entries) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => builder.build(entries)?,
        result => result?,
    };
    uring.submitter().register_iowq_max_workers(&mut [config.kernel_workers; 2])?;
    // From Linux 6.2 a worker gets what this set has in common with the cores that its loop's thread asked for, and the
    // whole set only if that is nothing. So a set with a pinned loop's own core in it would confine them to that.
    if let Some(cores) = process::cores_beside_pin() {
        uring.submitter().register_iowq_aff(&cores)?;
    }
    prepare(Behind::Kernel(Kernel::new(uring, config.batch_window)), config)
}

fn prepare(behind: Behind, config: &RingConfig) -> io::Result<Opened> {
    let mut queues = Queues::new(behind);
    let buffers = StreamBuffers::register(&mut queues, config.buffer_count, config.buffer_size)?;
    let capped_multishot = has_capped_multishot(&mut queues)?;
    Ok(Opened { queues, buffers, capped_multishot })
}

fn explain(error: io::Error) -> io::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "it is blocked by a seccomp filter (Docker's default profile does this) or by the sysctl \
             kernel.io_uring_disabled; allow io_uring_setup, io_uring_enter and io_uring_register in the profile, \
             or set the sysctl to 0"
        }
        Some(libc::ENOSYS) => {
            "the kernel was built without it, or a seccomp filter or sandbox hides it; use Linux 6.1 or later with \
             CONFIG_IO_URING, and allow io_uring_setup, io_uring_enter and io_uring_register"
        }
        Some(libc::EINVAL) => "the kernel is too old; use Linux 6.1 or later",
        Some(libc::ENOMEM) => {
            "memory is short, most likely locked memory; raise RLIMIT_MEMLOCK (ulimit -l), or ask for fewer or \
             smaller receive buffers"
        }
        Some(libc::EMFILE | libc::ENFILE) => "there is no free file descriptor; raise RLIMIT_NOFILE (ulimit -n)",
        _ => "check that this is Linux 6.1 or later and that no sandbox restricts io_uring",
    };
    let other_way = match cfg!(feature = "fallback") {
        _ if is_out_of_descriptors(&error) => "",
        true => "; or keep the default, Backend::Auto, which the `fallback` feature lets run without io_uring",
        false => "; or turn ringloop's default feature `fallback` back on, which runs without io_uring",
    };
    io::Error::new(error.kind(), format!("cannot start io_uring: {error}: {advice}{other_way}"))
}

/// Also proves that entering is allowed.
fn has_capped_multishot(queues: &mut Queues) -> io::Result<bool> {
    // SAFETY: the entry names no memory and no open descriptor.
    unsafe { queues.push(opcode::RecvMulti::new(Fd(-1), STREAM_GROUP).total_len(1).build()) };
    loop {
        queues.enter(Wait::Forever)?;
        if let Some(cqe) = queues.pop() {
            // The kernel checks the options before the descriptor, and answers EINVAL to one it does not know.
            return Ok(cqe.result == -libc::EBADF);
        }
    }
}

/// A kernel that has the cap (Linux 6.17) stops a multishot receive when it counts no unread bytes. Until 7.0 it then
/// waits for ever if a reset, or the end of a Unix stream, came right after the last of them.
pub(super) fn may_miss_end(capped_multishot: bool) -> bool {
    capped_multishot && process::linux_major_version().is_none_or(|major| major < 7)
}
