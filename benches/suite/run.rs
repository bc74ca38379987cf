//! Running one row. The machine's speed drifts within seconds, so contestants take short turns in random order, and
//! samples with the same index are neighbours in time.

use super::Player;
use super::contestant::{Case, Role, WITH_TOKIO, by_hand, files::Scratch};
use super::load::{Load, Shape, Traffic};
use super::process::{self, Server, output_of};
use super::rows::{Ours, PLAIN, Row, Work};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// How long a row is measured for.
#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: u32,
    /// For the rows that count losses, which are slow.
    most_loss_rounds: u32,
    turns_per_round: usize,
    turn: Duration,
}

impl Effort {
    pub const FULL: Effort =
        Effort { rounds: 5, most_loss_rounds: u32::MAX, turns_per_round: 8, turn: Duration::from_millis(50) };
    pub const QUICK: Effort =
        Effort { rounds: 2, most_loss_rounds: 1, turns_per_round: 6, turn: Duration::from_millis(20) };
}

#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// What the row compares.
    pub figure: f64,
    /// Requests per second, CPU per request, and the median and 99th-percentile time of a round, in microseconds.
    pub details: Option<[f64; 4]>,
}

pub struct Entrant {
    pub name: &'static str,
    command: Vec<String>,
    pub samples: Vec<Sample>,
}

impl Entrant {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }
}

pub struct Judge {
    examples: PathBuf,
    other_core: usize,
    server_core: usize,
    effort: Effort,
}

impl Judge {
    /// Builds the examples that `rows` need, as a user would.
    pub fn new(root: &str, rows: &[Row], effort: Effort) -> io::Result<Judge> {
        let target = Path::new(root).join("target");
        let example = |row: &Row| if let Ours::Example(name, _) = row.ours { Some(name) } else { None };
        for name in rows
            .iter()
            .filter_map(example)
            .flat_map(|name| [name, "echo_server"])
            .collect::<std::collections::BTreeSet<_>>()
        {
            let mut build = Command::new(env!("CARGO"));
            build
                .current_dir(root)
                .args(["build", "--quiet", "--release", "--example", name, "--target-dir"])
                .arg(&target);
            output_of(build.args((name == "http_server").then_some("--features=hyper")))?;
        }
        let (other_core, server_core) = process::raise_descriptor_limit().and(process::cores())?;
        process::run_in_batches()?;
        Ok(Judge { examples: target.join("release/examples"), other_core, server_core, effort })
    }

    fn entrant(&self, name: &'static str, program: Ours, role: Option<&Role>) -> io::Result<Entrant> {
        let command = match program {
            Ours::Example(example, flags) => {
                let target =
                    if let Some(Role::Proxy { target }) = role { target.map(|addr| addr.to_string()) } else { None };
                let start = [self.examples.join(example).display().to_string(), "127.0.0.1:0".into()];
                start.into_iter().chain(target).chain(flags.iter().map(|&flag| flag.into())).collect()
            }
            Ours::Player => {
                let start = [std::env::current_exe()?.display().to_string(), "play".into(), name.into()];
                start.into_iter().chain(role.into_iter().flat_map(Role::arguments)).collect()
            }
        };
        Ok(Entrant { name, command, samples: Vec::new() })
    }

    /// Returns ringloop first, and then its rivals.
    pub fn run(&self, row: &Row, peers: &[Player]) -> io::Result<Vec<Entrant>> {
        // A loss takes a race with the sending thread, which needs a core of its own.
        let counts_losses = matches!(row.work, Work::Figure("lost"));
        let cores = if let Work::Http1 { cores, .. } = row.work { cores } else { 1 + usize::from(counts_losses) };
        process::move_to(&[self.server_core, self.other_core][..cores])?;
        let (mut role, mut _backend, mut _scratch) = (row.role.clone(), None, None);
        match &mut role {
            Some(Role::Proxy { target }) => {
                *target =
                    _backend.insert(Server::start(&mut self.entrant("", PLAIN, None)?.command())?).addr.as_socket()
            }
            Some(Role::Measure { case: Case::FileCached | Case::FileCached64 | Case::FileDirect64, scratch }) => {
                *scratch = Some(_scratch.insert(Scratch::new()?).path());
            }
            _ => {}
        }
        let mut entrants = vec![self.entrant("ringloop", row.ours, role.as_ref())?];
        match &role {
            None => entrants.push(self.entrant("plain", PLAIN, None)?),
            Some(role) => {
                for peer in peers.iter().filter(|peer| (peer.plays)(role)) {
                    entrants.push(self.entrant(peer.name, Ours::Player, Some(role))?);
                }
            }
        }
        // The hand-written ring is a yardstick for CPU time only: it neither spins nor saves memory.
        entrants.retain(|entrant| entrant.name != by_hand::PLAYER.name || matches!(row.work, Work::Cpu(_)));
        // The entry with tokio does what an example does without flags.
        entrants.retain(|entrant| entrant.name != WITH_TOKIO || !matches!(row.ours, Ours::Example(_, [_, ..])));
        for _ in 0..self.effort.rounds.min(if counts_losses { self.effort.most_loss_rounds } else { u32::MAX }) {
            let mut order: Vec<_> = entrants.iter_mut().collect();
            fastrand::shuffle(&mut order);
            match row.work {
                Work::Cpu(shape) | Work::Rate(shape) | Work::Tail(shape) => {
                    self.round_of_turns(order, row.work, shape)?
                }
                work => order
                    .into_iter()
                    .try_for_each(|entrant| one_sample(entrant, work).map(|sample| entrant.samples.push(sample)))?,
            }
        }
        Ok(entrants)
    }

    fn round_of_turns(&self, entrants: Vec<&mut Entrant>, work: Work, shape: Shape) -> io::Result<()> {
        let apart = !matches!(work, Work::Cpu(_));
        let time = self.effort.turn * (1 + shape.connections as u32 / 600).min(6);
        // Where there are too many connections to keep every contestant's open, each has its turns in one stretch.
        let at_once = if shape.connections > 1000 { 1 } else { entrants.len() };
        for group in { entrants }.chunks_mut(at_once) {
            let mut running = Vec::new();
            for entrant in group {
                process::move_to(&[self.server_core])?;
                let server = Server::start(&mut entrant.command())?;
                process::move_to(&[if apart { self.other_core } else { self.server_core }])?;
                let mut load = Load::connect(&server, shape, apart)?;
                load.turn(time)?;
                running.push((entrant, load, server));
            }
            for _ in 0..if at_once == 1 { 2 } else { self.effort.turns_per_round } {
                fastrand::shuffle(&mut running);
                for (entrant, load, server) in &mut running {
                    load.turn(time / 5)?;
                    let (cpu, start) = (server.cpu_seconds(), Instant::now());
                    let (requests, latencies) = load.turn(time)?;
                    let rate = requests as f64 / start.elapsed().as_secs_f64();
                    std::thread::sleep(Duration::from_millis(1));
                    let cpu = (server.cpu_seconds() - cpu) / requests as f64;
                    let quantile = |share: f64| f64::from(latencies[(latencies.len() as f64 * share) as usize]);
                    let details = Some([rate, cpu * 1e6, quantile(0.5), quantile(0.99)]);
                    let figure = match work {
                        Work::Rate(_) => rate,
                        Work::Tail(_) => quantile(0.99),
                        _ => 1.0 / cpu,
                    };
                    entrant.samples.push(Sample { figure, details });
                }
            }
        }
        Ok(())
    }
}

fn one_sample(entrant: &Entrant, work: Work) -> io::Result<Sample> {
    let number = |text: Option<&str>| {
        text.and_then(|text| text.trim().parse::<f64>().ok()).ok_or_else(|| io::Error::other("no figure"))
    };
    let figure = match work {
        Work::Http1 { .. } | Work::Http2 => {
            let server = Server::start(&mut entrant.command())?;
            let (cpu, url) = (server.cpu_seconds(), format!("http://{}", server.addr.as_socket().expect("it is TCP")));
            let requests =
                if let Work::Http1 { path, .. } = work { run_wrk(&(url + path)) } else { run_h2load(&(url + "/")) }?;
            number(requests.as_deref())? / (server.cpu_seconds() - cpu)
        }
        Work::Idle(connections) => {
            let server = Server::start(&mut entrant.command())?;
            let connect = |connections| {
                Load::connect(&server, Shape { traffic: Traffic::Stream, connections, size: 0, depth: 1 }, false)
            };
            // What the first connections touch is not the cost of each.
            let (_first, before) = (connect(100)?, server.resident_bytes()?);
            let _rest = connect(connections)?;
            (server.resident_bytes()? - before) / connections as f64
        }
        _ => number(Some(&output_of(&mut entrant.command())?))?,
    };
    Ok(Sample { figure, details: None })
}

/// Returns how many requests it made, unless one failed.
fn run_wrk(url: &str) -> io::Result<Option<String>> {
    let report = output_of(Command::new("wrk").args(["-t1", "-c64", "-d1s", url]))?;
    let is_clean = !report.contains("Non-2xx") && !report.contains("errors");
    Ok(report.lines().find_map(|line| Some(line.split_once(" requests in ")?.0.into())).filter(|_| is_clean))
}

/// As [`run_wrk`], with 16 connections of 10 streams each.
fn run_h2load(url: &str) -> io::Result<Option<String>> {
    const REQUESTS: &str = "80000";
    let report = output_of(Command::new("h2load").args(["-c16", "-m10", "-n", REQUESTS, url]))?;
    Ok(report.contains(&format!("status codes: {REQUESTS} 2xx")).then(|| REQUESTS.into()))
}
