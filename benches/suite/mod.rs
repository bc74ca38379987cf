//! The comparison with other runtimes. `docs/performance.md` describes the method.
//!
//! A program made with [`main`] is both the judge and, started again with `play`, any of its contestants.

#![allow(dead_code, reason = "each program uses a part")]

pub mod contestant;
mod load;
mod machine;
mod process;
mod report;
mod rows;
mod run;

use clap::Parser;
use contestant::{Role, by_hand, on_ringloop, on_tokio, storage};
use rows::Row;
use std::io;
use std::path::PathBuf;

/// A runtime in one configuration.
#[derive(Clone, Copy)]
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

    /// How often every program is started afresh [default: 5, or 2 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,

    /// Take fewer and shorter turns
    #[arg(long)]
    quick: bool,

    /// Only build the examples that the rows need
    #[arg(long)]
    no_run: bool,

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

/// `root` is ringloop's directory, and `wanted` chooses among the rows' names. tokio always takes part, and where
/// there is io_uring, so do `other_peers` and the hand-written ring.
pub fn main(root: &str, other_peers: &[Player], wanted: fn(&str) -> bool) -> io::Result<()> {
    let without_ring = [
        on_tokio::PLAYER,
        on_tokio::SHARED,
        on_tokio::BATCHING,
        storage::STD,
        #[cfg(all(feature = "tokio-runtime", feature = "hyper"))]
        contestant::with_tokio::PLAYER,
    ];
    let mut rivals = [&without_ring, other_peers, &[by_hand::PLAYER]].concat();
    if std::env::args().nth(1).is_some_and(|first| first == "play") {
        let Play { player, role } = Play::parse_from(std::env::args().skip(1));
        let player =
            rivals.iter().chain([&on_ringloop::PLAYER]).find(|known| known.name == player && (known.plays)(&role));
        return (player.ok_or_else(|| io::Error::other("no such player"))?.play)(role);
    }
    let args = Args::parse();
    if machine::announce_backend()? != ringloop::Backend::IoUring {
        rivals.truncate(without_ring.len());
    }
    let machine = machine::describe()?;
    let is_chosen = |row: &Row| {
        args.filters.is_empty()
            || args.filters.iter().any(|filter| row.name.to_lowercase().contains(&filter.to_lowercase()))
    };
    rivals.retain(|rival| rival.name != on_ringloop::PLAYER.name);
    let has_rival = |row: &Row| row.role.as_ref().is_none_or(|role| rivals.iter().any(|rival| (rival.plays)(role)));
    let rows: Vec<_> =
        rows::all().into_iter().filter(|row| wanted(row.name) && is_chosen(row) && has_rival(row)).collect();
    if rows.is_empty() {
        return Err(io::Error::other(format!("no row of this program has any of {:?} in its name", args.filters)));
    }
    let mut effort = if args.quick { run::Effort::QUICK } else { run::Effort::FULL };
    effort.rounds = args.rounds.unwrap_or(effort.rounds);
    let judge = run::Judge::new(root, &rows, effort)?;
    if args.no_run {
        return Ok(());
    }
    println!("{machine}");
    let mut verdicts = Vec::new();
    for row in &rows {
        verdicts.push(report::print_row(row, judge.run(row, &rivals)?));
    }
    report::print_summary(&verdicts);
    args.chart.map_or(Ok(()), |path| std::fs::write(path, report::chart(&verdicts)))
}
