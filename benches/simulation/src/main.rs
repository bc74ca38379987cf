//! Simulated exchanges of messages, beside turmoil, and the seeds of the example `replicated_log`. All is in CPU time.
//!
//! Every link takes 1 ms, which is one of turmoil's ticks, so it spends none on waiting. An argument keeps only
//! the rows whose names contain it.

#[path = "../../../tests/programs/replicated_log/cluster.rs"]
#[allow(dead_code, reason = "no bug is planted here")]
mod cluster;
#[path = "../../../examples/replicated_log/format.rs"]
mod format;
mod on_ringloop;
mod on_turmoil;
#[path = "../../../examples/replicated_log/replica.rs"]
mod replica;
#[path = "../../../examples/replicated_log/storage.rs"]
mod storage;

use cluster::has_bug;
use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

const LATENCY: Duration = Duration::from_millis(1);
const PORT: u16 = 7000;
const ROUNDS: usize = 7;

/// Clients, each on a host of its own, send messages to an echo server and wait for each to come back.
#[derive(Clone, Copy)]
struct Exchange {
    is_tcp: bool,
    clients: u8,
    len: usize,
    /// For each client, in each seed.
    round_trips: usize,
    seeds: u64,
}

fn cpu_seconds(work: impl FnOnce()) -> f64 {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).expect("it counts up from zero");
    let start = now();
    work();
    (now() - start).as_secs_f64()
}

/// The lowest, the median and the highest.
fn spread(mut values: [f64; ROUNDS]) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [values[0], values[ROUNDS / 2], values[ROUNDS - 1]]
}

fn main() {
    let one = Exchange { is_tcp: true, clients: 1, len: 64, round_trips: 50_000, seeds: 1 };
    let rows = [
        ("TCP, 1 client, 64 B", one),
        ("TCP, 16 clients, 64 B", Exchange { clients: 16, round_trips: 4000, ..one }),
        ("TCP, 1 client, 16 KiB", Exchange { len: 16 * 1024, round_trips: 20_000, ..one }),
        ("UDP, 1 client, 64 B", Exchange { is_tcp: false, ..one }),
        ("TCP, 2 clients, seeds of 100 round trips", Exchange { clients: 2, round_trips: 50, seeds: 300, ..one }),
    ];
    println!("| Round trips per CPU second | ringloop | turmoil | Ratio | Range |\n| --- | --- | --- | --- | --- |");
    let wanted = std::env::args().nth(1).unwrap_or_default();
    for (name, exchange) in rows.into_iter().filter(|(name, _)| name.contains(&wanted)) {
        let count = f64::from(exchange.clients) * exchange.round_trips as f64 * exchange.seeds as f64;
        let rates =
            [(); ROUNDS].map(|()| [on_ringloop::run, on_turmoil::run].map(|run| count / cpu_seconds(|| run(exchange))));
        let [ours, theirs] = [0, 1].map(|which| spread(rates.map(|pair| pair[which]))[1]);
        let [lowest, ratio, highest] = spread(rates.map(|[ours, theirs]| ours / theirs));
        println!("| {name} | {ours:.0} | {theirs:.0} | {ratio:.2} | {lowest:.2} to {highest:.2} |");
    }

    if !"replicated_log".contains(&wanted) {
        return;
    }
    let run = || cluster::simulation().seeds(0..100).run(cluster::no_acknowledged_entry_is_lost_or_changed);
    let [lowest, median, highest] = spread([(); ROUNDS].map(|()| 100.0 / cpu_seconds(run)));
    println!("\nreplicated_log: {median:.0} seeds per CPU second ({lowest:.0} to {highest:.0})");
}
