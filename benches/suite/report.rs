//! Turning samples into tables and a chart.

use super::contestant::{WITH_TOKIO, by_hand, on_tokio};
use super::rows::{Row, Work};
use super::run::Entrant;

/// One row's outcome. A ratio above 1 means that ringloop is better.
pub struct Verdict {
    name: &'static str,
    unit: &'static str,
    ours: f64,
    /// Ordinary tokio code.
    tokio: Option<Comparison>,
    /// The best of all the runtimes, however it was tuned.
    best: Comparison,
    by_hand: Option<Comparison>,
    with_tokio: Option<Comparison>,
}

#[derive(Clone, Copy)]
struct Comparison {
    rival: &'static str,
    theirs: f64,
    /// The lower quartile, the median and the upper quartile of the ratios between neighbouring samples. Losses have none.
    ratio: Option<[f64; 3]>,
}

impl Comparison {
    /// With the rival's figure as a ratio to ringloop's.
    fn inverse(self) -> Comparison {
        Comparison { ratio: self.ratio.map(|[low, middle, high]| [high, middle, low].map(f64::recip)), ..self }
    }

    /// The ratio, or else the rival's own figure.
    fn cell(&self) -> String {
        self.ratio.map_or_else(|| format!("{} lost", rounded(self.theirs)), |[_, middle, _]| format!("{middle:.2}"))
    }
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    quartiles(values)[1]
}

fn figure(entrant: &Entrant) -> f64 {
    median(entrant.samples.iter().map(|sample| sample.figure))
}

fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0 && value.fract() != 0.0))
}

/// Prints every entrant's figures, and compares the first with the others.
pub fn print_row(row: &Row, entrants: Vec<Entrant>) -> Verdict {
    let (unit, more_is_better) = match row.work {
        Work::Cpu(_) | Work::Http1 { .. } | Work::Http2 => ("requests per CPU second", true),
        Work::Rate(_) => ("requests per second", true),
        Work::Tail(_) => ("us, 99th percentile", false),
        Work::Idle(_) => ("B", false),
        Work::Figure(unit) => (unit, false),
    };
    let ratios = |rival: &Entrant| {
        let pairs = entrants[0].samples.iter().zip(&rival.samples);
        quartiles(pairs.map(|(ours, theirs)| (ours.figure / theirs.figure).powi(if more_is_better { 1 } else { -1 })))
    };
    println!("\n{} ({unit})", row.name);
    for entrant in &entrants {
        print!("  {:<18}{:>10}", entrant.name, rounded(figure(entrant)));
        if unit == "lost" {
            print!("  each round: {:?}", entrant.samples.iter().map(|sample| sample.figure as u64).collect::<Vec<_>>());
        } else {
            print!("  ringloop {:>6.2} times", ratios(entrant)[1]);
        }
        if entrant.samples[0].details.is_some() {
            let [rate, cpu, p50, p99] =
                [0, 1, 2, 3].map(|at| median(entrant.samples.iter().filter_map(|sample| Some(sample.details?[at]))));
            print!("{rate:>10.0} requests/s {cpu:>7.2} us CPU each   p50 {p50:>8.1} us   p99 {p99:>8.1} us");
        }
        println!();
    }
    let standing = |rival: &Entrant| if unit == "lost" { figure(rival) } else { ratios(rival)[1] };
    let peers = entrants[1..].iter().filter(|rival| ![by_hand::PLAYER.name, WITH_TOKIO].contains(&rival.name));
    let best = peers.min_by(|a, b| standing(a).total_cmp(&standing(b))).expect("every row has a rival");
    let compare = |rival: &Entrant| Comparison {
        rival: rival.name,
        theirs: figure(rival),
        ratio: (unit != "lost").then(|| ratios(rival)),
    };
    let named = |name| entrants.iter().find(|rival| rival.name == name).map(compare);
    let (tokio, by_hand) = (named(on_tokio::PLAYER.name), named(by_hand::PLAYER.name));
    Verdict {
        name: row.name,
        unit,
        ours: figure(&entrants[0]),
        tokio,
        best: compare(best),
        by_hand,
        with_tokio: named(WITH_TOKIO),
    }
}

pub fn print_summary(verdicts: &[Verdict]) {
    println!(
        "\n| Work | Unit | ringloop | To tokio | Middle half | To the best peer | To a hand-written ring | `{WITH_TOKIO}`, to plain |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    for Verdict { name, unit, ours, tokio, best, by_hand, with_tokio } in verdicts {
        let spread = tokio.and_then(|tokio| tokio.ratio).map(|[low, _, high]| format!("{low:.2} to {high:.2}"));
        println!(
            "| {name} | {unit} | {} | {} | {} | {} ({}) | {} | {} |",
            rounded(*ours),
            tokio.map(|tokio| format!("**{}**", tokio.cell())).unwrap_or_default(),
            spread.unwrap_or_default(),
            best.cell(),
            best.rival,
            by_hand.map(|by_hand| by_hand.cell()).unwrap_or_default(),
            with_tokio.map(|with_tokio| with_tokio.inverse().cell()).unwrap_or_default(),
        );
    }
}

/// A bar for each ratio to tokio, on a logarithmic scale, with a whisker for the middle half and a dot for the ratio to
/// the best peer.
pub fn chart(verdicts: &[Verdict]) -> String {
    let bars: Vec<_> = verdicts.iter().filter_map(|row| Some((row, row.tokio?.ratio?, row.best.ratio?[1]))).collect();
    let (x, bottom) = (|ratio: f64| 330.0 + 80.0 * ratio.clamp(0.6, 16.0).log2(), 50 + 20 * bars.len());
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" width="860" font-family="sans-serif" font-size="12" fill="#222">
<rect width="860" height="{height}" fill="#fff"/>
<text x="20" y="24" font-size="15" font-weight="bold">ringloop as a ratio to tokio (bar) and to the best tuned peer (dot); above 1 is better</text>
"##,
        height = bottom + 26
    );
    for tick in [0.7, 1.0, 1.5, 2.0, 4.0, 8.0, 16.0] {
        let (at, colour) = (x(tick), if tick == 1.0 { "#222" } else { "#ddd" });
        svg += &format!(
            r#"<path d="M{at:.1} 42V{bottom}" stroke="{colour}"/><text x="{at:.1}" y="{}" text-anchor="middle">{tick}</text>"#,
            bottom + 15
        );
    }
    for (index, (row, [low, middle, high], to_best)) in bars.into_iter().enumerate() {
        let (y, colour) = (56 + 20 * index, if middle < 0.995 { "#d9822b" } else { "#2b6cd9" });
        let beside = if row.best.rival == on_tokio::PLAYER.name {
            String::new()
        } else {
            format!("{to_best:.2} {}", row.best.rival)
        };
        svg += &format!(
            r##"
<text x="255" y="{text}" text-anchor="end">{}</text><path d="M330 {y}H{:.1}" stroke="{colour}" stroke-width="13"/><path d="M{:.1} {y}H{:.1}" stroke="#222"/><circle cx="{:.1}" cy="{y}" r="3" fill="#fff" stroke="#222"/><text x="{:.1}" y="{text}">{middle:.2} <tspan fill="#666">{beside}</tspan></text>"##,
            row.name,
            x(middle),
            x(low),
            x(high),
            x(to_best),
            x(high.max(1.0)) + 6.0,
            text = y + 4
        );
    }
    svg + "\n</svg>\n"
}
