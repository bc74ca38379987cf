//! Connections through `per_core::Listeners` for each second of the server's CPU time, on one loop and on two.
//!
//! The server is the example `echo_server`, and each connection carries one message. The client has the first core, a
//! server with one loop the last, and one with two loops both. Two builds take short turns, so that a change in the
//! machine's speed hits both, and the ratio is taken for each pair of turns.

#[path = "suite/machine.rs"]
mod machine;
#[allow(dead_code, reason = "only a part is used")]
#[path = "suite/process.rs"]
mod process;

use process::{Server, move_to, output_of};
use socket2::{Socket, Type};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const TURN: Duration = Duration::from_millis(50);
const TURNS_PER_ROUND: usize = 10;
const MESSAGE: [u8; 64] = [b'x'; 64];

#[derive(clap::Parser)]
struct Args {
    /// Measure this build of echo_server, instead of making one
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,

    /// Compare it with this build, such as an earlier release
    #[arg(long, value_name = "FILE")]
    other: Option<PathBuf>,

    /// How often every server is started afresh
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// Keeps `clients` connections under way for a turn, and gives the connections per CPU second.
fn turn(server: &Server, clients: usize) -> io::Result<f64> {
    let ask = || {
        let mut socket = Socket::new(server.addr.domain(), Type::STREAM, None)?;
        // A reset leaves no port in TIME_WAIT.
        socket.set_linger(Some(Duration::ZERO)).and(socket.set_read_timeout(Some(Duration::from_secs(30))))?;
        socket.connect(&server.addr).and_then(|()| socket.write_all(&MESSAGE)).map(|()| socket)
    };
    let (cpu, start, mut count) = (server.cpu_seconds(), Instant::now(), 0);
    while start.elapsed() < TURN {
        for mut socket in (0..clients).map(|_| ask()).collect::<io::Result<Vec<_>>>()? {
            let mut answer = [0; MESSAGE.len()];
            socket.read_exact(&mut answer)?;
            assert_eq!(answer, MESSAGE, "the server's answer is wrong");
            count += 1;
        }
    }
    // What the server does once the connections have ended counts too.
    std::thread::sleep(Duration::from_millis(10));
    Ok(f64::from(count) / (server.cpu_seconds() - cpu))
}

fn quartiles(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| figures[figures.len() * quarter / 4])
}

fn main() -> io::Result<()> {
    let args = <Args as clap::Parser>::parse();
    machine::announce_backend()?;
    let (root, (first, last)) = (Path::new(env!("CARGO_MANIFEST_DIR")), process::cores()?);
    if args.program.is_none() {
        let build = "build --quiet --release --example echo_server --target-dir target".split(' ');
        output_of(Command::new(env!("CARGO")).current_dir(root).args(build))?;
    }
    let program = args.program.unwrap_or(root.join("target/release/examples/echo_server"));
    let programs: Vec<_> = [program].into_iter().chain(args.other).collect();
    println!("| Loops | Clients | Per CPU second | To the other build | Quartiles |\n|{}", " --- |".repeat(5));
    for (loops, clients) in [1, 2].into_iter().flat_map(|loops| [1, 4, 32, 256].map(|clients| (loops, clients))) {
        let mut turns = Vec::new();
        for _ in 0..args.rounds {
            move_to(&[last, first][..loops])?;
            let start = |path| Server::start(Command::new(path).arg("127.0.0.1:0").arg(format!("--threads={loops}")));
            let servers = programs.iter().map(start).collect::<io::Result<Vec<_>>>()?;
            move_to(&[first])?;
            for _ in 0..TURNS_PER_ROUND {
                turns.push(servers.iter().map(|server| turn(server, clients)).collect::<io::Result<Vec<_>>>()?);
            }
        }
        let [_, rate, _] = quartiles(turns.iter().map(|turn| turn[0]));
        let ratios = (programs.len() > 1).then(|| quartiles(turns.iter().map(|turn| turn[0] / turn[1])));
        let ratios = ratios.map_or(" | ".into(), |[low, median, high]| format!("{median:.2} | {low:.2} to {high:.2}"));
        println!("| {loops} | {clients} | {rate:.0} | {ratios} |");
    }
    Ok(())
}
