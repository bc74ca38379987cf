//! What a contestant does in a process of its own: serve, or measure something and print one number.

pub mod by_hand;
pub mod files;
mod losses;
pub mod on_ringloop;
pub mod on_tokio;
pub mod storage;
mod tasks;
#[cfg(all(feature = "tokio-runtime", feature = "hyper"))]
pub mod with_tokio;

use clap::ValueEnum;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, panic, process};

/// The name of ringloop's second entry, which is no rival. It needs the features `tokio-runtime` and `hyper`.
pub const WITH_TOKIO: &str = "run_with_tokio";

/// How long a timed case runs, after it has warmed up.
const TIME: Duration = Duration::from_millis(250);

/// The peers' servers read at most this much at once.
pub const READ_SIZE: usize = 64 * 1024;

/// The first byte on a connection to a fan-out server, which sends it back.
pub const SUBSCRIBE: u8 = b'S';
pub const PUBLISH: u8 = b'P';
/// The first byte on a connection to a bulk server that wants pieces of this size without end, and no echo. No line of
/// the client's text has it.
pub const DOWNLOAD: u8 = 0;
pub const BULK_PIECE: usize = 64 * 1024;
/// The datagram that an ingest server answers, with how many it has had since the last such, this one included.
pub const END_OF_BURST: &[u8] = b"how many?";

/// What the measurements need from a runtime. Each item is that runtime's ordinary call.
pub trait Runtime: 'static {
    type Listener;
    type Stream;

    /// Spawns at once; the result joins.
    fn spawn(task: impl Future<Output = ()> + 'static) -> impl Future;

    fn sleep(time: Duration) -> impl Future;
    async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T>;

    fn adopt(listener: TcpListener) -> io::Result<Self::Listener>;
    async fn accept(listener: &Self::Listener) -> io::Result<Self::Stream>;
    async fn read(stream: &mut Self::Stream) -> io::Result<usize>;

    /// Reads the blocks that `reads` asks for, one after another.
    async fn read_blocks(reads: files::Reads) -> io::Result<()>;
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Case {
    /// Nanoseconds to spawn and join a task, one at a time
    Spawn,
    /// Nanoseconds to spawn and join a task, 1,000 at a time
    SpawnBatch,
    /// Nanoseconds to yield, among 100 tasks
    Yield,
    /// Nanoseconds for one of two tasks to wake the other
    Wake,
    /// Nanoseconds to set and cancel a timer, among 10,000
    Timer,
    /// Bytes per idle task
    TaskMemory,
    /// Nanoseconds per cached 4 KiB read, one at a time
    FileCached,
    /// Nanoseconds per cached 4 KiB read, 64 at a time
    #[value(name = "file-cached-64")]
    FileCached64,
    /// Nanoseconds per O_DIRECT 4 KiB read, 64 at a time
    #[value(name = "file-direct-64")]
    FileDirect64,
    /// Bytes lost, of 16,000, with a 1 ms timeout around each read
    LostBytes,
    /// Connections lost, of 2,000, with a 1 ms timeout around each accept
    LostConnections,
}

#[derive(Clone, clap::Subcommand)]
pub enum Role {
    Echo,
    UnixEcho,
    Udp,
    /// As `Udp`, with whatever the runtime offers for batching
    UdpBatched,
    Ingest,
    FanOut,
    Bulk,
    Lines,
    Http,
    /// Only `benches/peers` has players for it
    Axum,
    Proxy {
        target: Option<SocketAddr>,
    },
    Storage {
        work: storage::Work,
    },
    Measure {
        case: Case,
        scratch: Option<PathBuf>,
    },
}

impl Role {
    pub fn is_echo(&self) -> bool {
        matches!(self, Role::Echo)
    }

    pub fn is_axum(&self) -> bool {
        matches!(self, Role::Axum)
    }

    pub fn is_measure(&self) -> bool {
        matches!(self, Role::Measure { .. })
    }

    /// Whether every runtime has a part in it.
    pub fn is_basic(&self) -> bool {
        self.is_echo() || self.is_measure()
    }

    /// The command line that parses as this.
    pub fn arguments(&self) -> Vec<String> {
        let (name, first, second) = match self {
            Role::Echo => ("echo", None, None),
            Role::UnixEcho => ("unix-echo", None, None),
            Role::Udp => ("udp", None, None),
            Role::UdpBatched => ("udp-batched", None, None),
            Role::Ingest => ("ingest", None, None),
            Role::FanOut => ("fan-out", None, None),
            Role::Bulk => ("bulk", None, None),
            Role::Lines => ("lines", None, None),
            Role::Http => ("http", None, None),
            Role::Axum => ("axum", None, None),
            Role::Proxy { target } => ("proxy", target.map(|addr| addr.to_string()), None),
            Role::Storage { work } => ("storage", work.to_possible_value().map(|work| work.get_name().into()), None),
            Role::Measure { case, scratch } => {
                ("measure", case.to_possible_value().map(|case| case.get_name().into()), scratch.as_ref())
            }
        };
        [Some(name.into()), first, second.map(|path| path.display().to_string())].into_iter().flatten().collect()
    }
}

/// Prints the case's figure and ends the process, so that no runtime waits for the tasks that are left.
pub async fn measure<R: Runtime>(role: Role) -> io::Result<()> {
    let Role::Measure { case, scratch } = role else { return Err(io::Error::other("this player has no such role")) };
    // Runtimes catch a task's panic, which would hide a failed check.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1)
    }));
    // In a task, because some runtimes are slower to wake their main future.
    R::spawn(async move {
        println!("{:.2}", figure::<R>(case, &scratch.unwrap_or_default()).await.expect("the measurement failed"));
        process::exit(0)
    })
    .await;
    Err(io::Error::other("the measurement was cancelled"))
}

async fn figure<R: Runtime>(case: Case, scratch: &Path) -> io::Result<f64> {
    Ok(match case {
        Case::Spawn => tasks::spawn::<R>(TIME).await,
        Case::SpawnBatch => tasks::spawn_batch::<R>(TIME).await,
        Case::Yield => tasks::yields::<R>(TIME).await,
        Case::Wake => tasks::wake::<R>(TIME).await,
        Case::Timer => tasks::timer::<R>(TIME).await,
        Case::TaskMemory => tasks::memory::<R>().await?,
        Case::FileCached => files::read::<R>(scratch, false, 1, TIME).await,
        Case::FileCached64 => files::read::<R>(scratch, false, 64, TIME).await,
        Case::FileDirect64 => files::read::<R>(scratch, true, 64, TIME).await,
        Case::LostBytes => losses::bytes::<R>().await? as f64,
        Case::LostConnections => losses::connections::<R>().await? as f64,
    })
}

/// Repeats `batch`, which returns how many operations it did: first to warm up, then for `time`.
async fn nanos_each(time: Duration, mut batch: impl AsyncFnMut() -> usize) -> f64 {
    let mut nanos = 0.0;
    for time in [time / 5, time] {
        let (start, mut count) = (Instant::now(), 0);
        while count == 0 || start.elapsed() < time {
            count += batch().await;
        }
        nanos = start.elapsed().as_nanos() as f64 / count as f64;
    }
    nanos
}

/// Spawns everything in `handles` before it waits for the first.
async fn join_all(handles: impl Iterator<Item: Future>) {
    for handle in handles.collect::<Vec<_>>() {
        handle.await;
    }
}

/// A loopback listener with a long backlog. The sockets that it accepts inherit `TCP_NODELAY`.
fn bind() -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}

/// A server's listener, announced as the examples announce theirs.
pub fn listen() -> io::Result<TcpListener> {
    let listener = bind()?;
    println!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// A listener with an abstract name, which leaves no file behind.
pub fn listen_unix() -> io::Result<UnixListener> {
    let name = format!("ringloop-bench-{}", process::id());
    let listener = UnixListener::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(&name)?)?;
    println!("listening on @{name}");
    Ok(listener)
}

pub fn listen_udp() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("listening on {}", socket.local_addr()?);
    Ok(socket)
}

/// Gives each connection to `start`, for ever.
pub async fn serve<R: Runtime>(start: impl Fn(R::Stream)) -> io::Result<()> {
    let listener = R::adopt(listen()?)?;
    loop {
        if let Ok(stream) = R::accept(&listener).await {
            start(stream);
        }
    }
}
