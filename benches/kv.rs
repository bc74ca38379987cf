//! The example `kv_server` beside `redis-server`, under `redis-benchmark`; both must be installed.
//!
//! The figure is requests for each second of the server's CPU time. The client has the first core, and a server with one
//! thread the last; one with two threads has both.

#[path = "suite/machine.rs"]
mod machine;
#[allow(dead_code, reason = "only a part is used")]
#[path = "suite/process.rs"]
mod process;

use process::{Server, move_to, output_of};
use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

#[derive(clap::Parser)]
struct Args {
    /// Measure this build of kv_server, instead of making one
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,

    /// Also measure this build, such as an earlier release
    #[arg(long, value_name = "FILE")]
    other: Option<PathBuf>,

    /// How often every server is started afresh
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

struct Row {
    name: &'static str,
    requests: u32,
    pipeline: u32,
    /// Each write is synced before it is answered.
    is_durable: bool,
}

const ROWS: [Row; 3] = [
    Row { name: "SET and GET", requests: 40_000, pipeline: 1, is_durable: false },
    Row { name: "SET and GET, 16 in a pipeline", requests: 300_000, pipeline: 16, is_durable: false },
    Row { name: "SET and GET, synced", requests: 15_000, pipeline: 1, is_durable: true },
];

fn start_ours(program: &Path, threads: usize, folder: Option<&Path>) -> io::Result<Server> {
    let mut command = Command::new(program);
    command.arg("127.0.0.1:0").args((threads > 1).then(|| format!("--threads={threads}")));
    Server::start(command.args(folder.map(|folder| format!("--data={}/data", folder.display()))))
}

fn start_redis(folder: Option<&Path>) -> io::Result<Server> {
    let addr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let script = format!(
        "echo listening on {addr}; exec redis-server --bind 127.0.0.1 --port {} --save '' --logfile /dev/null \"$@\"",
        addr.port()
    );
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh"]);
    if let Some(folder) = folder {
        command.args(["--appendonly", "yes", "--appendfsync", "always", "--dir"]).arg(folder);
    }
    let (server, start) = (Server::start(&mut command)?, Instant::now());
    while let Err(error) = TcpStream::connect(addr) {
        if start.elapsed() > Duration::from_secs(5) {
            return Err(io::Error::other(format!("redis-server did not start: {error}")));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(server)
}

/// Requests per CPU second, and per second.
fn measure(server: &Server, row: &Row) -> io::Result<[f64; 2]> {
    let port = server.addr.as_socket().expect("it listens on TCP").port();
    let flags = format!("-q -t set,get -c 50 -r 10000 -d 64 -p {port} -n {} -P {}", row.requests, row.pipeline);
    let (cpu, start) = (server.cpu_seconds(), Instant::now());
    output_of(Command::new("redis-benchmark").args(flags.split(' ')))?;
    Ok([server.cpu_seconds() - cpu, start.elapsed().as_secs_f64()].map(|time| f64::from(2 * row.requests) / time))
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn main() -> io::Result<()> {
    let args = <Args as clap::Parser>::parse();
    machine::announce_backend()?;
    let (root, (first, last)) = (Path::new(env!("CARGO_MANIFEST_DIR")), process::cores()?);
    if args.program.is_none() {
        let build = "build --quiet --release --example kv_server --target-dir target".split(' ');
        output_of(Command::new(env!("CARGO")).current_dir(root).args(build))?;
    }
    let program = args.program.unwrap_or(root.join("target/release/examples/kv_server"));
    let mut servers =
        vec![("redis-server", None, 1), ("kv_server", Some(&program), 1), ("kv_server", Some(&program), 2)];
    servers.extend(args.other.iter().map(|other| ("the other build", Some(other), 1)));
    println!("| Work | Server | Threads | Per CPU second | To Redis | Per second |\n|{}", " --- |".repeat(6));
    for row in &ROWS {
        let mut rounds = Vec::new();
        for _ in 0..args.rounds {
            let figures = servers.iter().map(|&(_, program, threads)| {
                // On the project's disk, as the usual temporary folder may be in memory.
                let folder = row.is_durable.then(|| tempfile::tempdir_in(root.join("target"))).transpose()?;
                let folder = folder.as_ref().map(AsRef::as_ref);
                move_to(&[last, first][..threads])?;
                let server = program.map_or_else(|| start_redis(folder), |path| start_ours(path, threads, folder))?;
                move_to(&[first]).and_then(|()| measure(&server, row))
            });
            rounds.push(figures.collect::<io::Result<Vec<_>>>()?);
        }
        for (at, (name, _, threads)) in servers.iter().enumerate() {
            let [per_cpu, rate] = [0, 1].map(|figure| median(rounds.iter().map(|round| round[at][figure])));
            let ratio = median(rounds.iter().map(|round| round[at][0] / round[0][0]));
            println!("| {} | {name} | {threads} | {per_cpu:.0} | {ratio:.2} | {rate:.0} |", row.name);
        }
    }
    Ok(())
}
