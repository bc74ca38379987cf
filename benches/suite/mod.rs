//! The comparison with other runtimes. `docs/performance.md` describes the method.
//!
//! A program made with [`main`] is both the judge and, started again with `play`, any of its contestants.

#![allow(dead_code, reason = "each program uses a part")]

pub mod contestant;
mod load;
mod process;
mod report;
mod rows;
mod run;

use clap::Parser;
use contestant::Role;
use rows::Row;
use std::io;
use std::path::PathBuf;

/// A runtime in one configuration.
pub struct Player {
    pub name: &'static str,
    pub plays: fn(&Role) -> bool,
    pub play: fn(Role) -> io::Result<()>,
}

/// Compares ringloop with other runtimes, in interleaved turns.
#[derive(Parser)]
struct Args {
    /// Run only the rows whose names contain one of these
    filters: Vec<String>,

    /// How often every program is started afresh
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Draw the ratios into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Parser)]
struct Play {
    player: String,
    #[command(subcommand)]
    role: Role,
}

/// `root` is ringloop's directory, and `wanted` chooses among the rows' names.
pub fn main(root: &str, peers: &[Player], wanted: fn(&str) -> bool) -> io::Result<()> {
    if std::env::args().nth(1).is_some_and(|first| first == "play") {
        let Play { player, role } = Play::parse_from(std::env::args().skip(1));
        let player = peers.iter().chain([&contestant::on_ringloop::PLAYER]).find(|known| known.name == player);
        return (player.ok_or_else(|| io::Error::other("no such player"))?.play)(role);
    }
    let args = Args::parse();
    let is_chosen =
        |row: &Row| args.filters.is_empty() || args.filters.iter().any(|filter| row.name.contains(filter.as_str()));
    let rows: Vec<_> = rows::all().into_iter().filter(|row| wanted(row.name) && is_chosen(row)).collect();
    let judge = run::Judge::new(root, &rows)?;
    let mut verdicts = Vec::new();
    for row in &rows {
        verdicts.push(report::print_row(row, judge.run(row, peers, args.rounds)?));
    }
    report::print_summary(&verdicts);
    args.chart.map_or(Ok(()), |path| std::fs::write(path, report::chart(&verdicts)))
}
