//! Turning samples into tables and a chart.

use super::rows::{Row, Work};
use super::run::Entrant;

/// One row's outcome. A ratio above 1 means that ringloop is better.
pub struct Verdict {
    name: &'static str,
    unit: &'static str,
    ours: f64,
    rival: (&'static str, f64),
    /// The lower quartile, the median and the upper quartile of the ratios between neighbouring samples.
    ratio: Option<[f64; 3]>,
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

/// Prints every entrant's figures, and compares the first with the best of the others.
pub fn print_row(row: &Row, entrants: Vec<Entrant>) -> Verdict {
    let (unit, more_is_better) = match row.work {
        Work::Cpu(_) | Work::Wrk => ("requests per CPU second", true),
        Work::Rate(_) => ("requests per second", true),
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
    let best = entrants[1..].iter().min_by(|a, b| standing(a).total_cmp(&standing(b))).expect("every row has a rival");
    let ratio = (unit != "lost").then(|| ratios(best));
    Verdict { name: row.name, unit, ours: figure(&entrants[0]), rival: (best.name, figure(best)), ratio }
}

pub fn print_summary(verdicts: &[Verdict]) {
    println!("\n| Work | Unit | ringloop | Best peer | Ratio | Middle half |\n| --- | --- | --- | --- | --- | --- |");
    for &Verdict { name, unit, ours, rival: (rival, theirs), ratio } in verdicts {
        let ratio = ratio.map_or("| ".into(), |[low, middle, high]| format!("**{middle:.2}** | {low:.2} to {high:.2}"));
        println!("| {name} | {unit} | {} | {} ({rival}) | {ratio} |", rounded(ours), rounded(theirs));
    }
}

/// A bar for each ratio to a peer, on a logarithmic scale, with a whisker for the middle half.
pub fn chart(verdicts: &[Verdict]) -> String {
    let bars: Vec<_> =
        verdicts.iter().filter(|row| row.rival.0 != "plain").filter_map(|row| Some((row, row.ratio?))).collect();
    let (x, bottom) = (|ratio: f64| 330.0 + 130.0 * ratio.clamp(0.7, 5.0).log2(), 50 + 20 * bars.len());
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" width="800" font-family="sans-serif" font-size="12" fill="#222">
<rect width="800" height="{height}" fill="#fff"/>
<text x="20" y="24" font-size="15" font-weight="bold">ringloop as a ratio to the best peer on each row (above 1 is better)</text>
"##,
        height = bottom + 26
    );
    for tick in [0.8, 1.0, 1.5, 2.0, 3.0, 4.0] {
        let (at, colour) = (x(tick), if tick == 1.0 { "#222" } else { "#ddd" });
        svg += &format!(
            r#"<path d="M{at:.1} 42V{bottom}" stroke="{colour}"/><text x="{at:.1}" y="{}" text-anchor="middle">{tick}</text>"#,
            bottom + 15
        );
    }
    for (index, (row, [low, middle, high])) in bars.into_iter().enumerate() {
        let (y, colour) = (56 + 20 * index, if middle < 0.995 { "#d9822b" } else { "#2b6cd9" });
        svg += &format!(
            r##"
<text x="255" y="{text}" text-anchor="end">{}</text><path d="M330 {y}H{:.1}" stroke="{colour}" stroke-width="13"/><path d="M{:.1} {y}H{:.1}" stroke="#222"/><text x="{:.1}" y="{text}">{middle:.2} <tspan fill="#666">{}</tspan></text>"##,
            row.name,
            x(middle),
            x(low),
            x(high),
            x(high.max(1.0)) + 6.0,
            row.rival.0,
            text = y + 4
        );
    }
    svg + "\n</svg>\n"
}
