//! What the benchmark suites share: timing and the table that they print.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// How often each contender runs. The runs take turns, so that a noisy moment hits all alike.
pub const ROUNDS: usize = 5;

/// The middle one of some figures.
pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The spread of each median that has been taken since the last row was printed.
static SPREADS: Mutex<Vec<f64>> = Mutex::new(Vec::new());

/// Half the range of the middle half of some figures, as a share of their median.
fn spread(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    let quartile = |nth: usize| figures[(figures.len() - 1) * nth / 4];
    (quartile(3) - quartile(1)) / 2.0 / quartile(2)
}

/// The median of some figures, whose spread the next [`row`] shows.
pub fn median_for_row(figures: Vec<f64>) -> f64 {
    SPREADS.lock().unwrap().push(spread(figures.clone()));
    median(figures)
}

/// The median figure of each contender over [`ROUNDS`] turns.
pub fn in_turns<const N: usize>(contenders: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    medians(ROUNDS, contenders)
}

/// The length of a turn for code in this process. A shared machine's speed changes within a second.
pub const SHORT_TURN: Duration = Duration::from_millis(25);

/// As [`in_turns`], over many turns of [`SHORT_TURN`].
pub fn in_short_turns<const N: usize>(contenders: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    medians(31, contenders)
}

fn medians<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let mut figures = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contender, figures) in contenders.iter_mut().zip(&mut figures) {
            figures.push(contender());
        }
    }
    figures.map(median_for_row)
}

/// Nanoseconds for each call of `step`, which is given a rising number, over about `time`.
#[inline]
pub fn nanos_per_call(time: Duration, mut step: impl FnMut(usize)) -> f64 {
    const CALLS_PER_CLOCK_READ: usize = 4096;
    let (started, mut calls) = (Instant::now(), 0);
    while started.elapsed() < time {
        (calls..calls + CALLS_PER_CLOCK_READ).for_each(&mut step);
        calls += CALLS_PER_CLOCK_READ;
    }
    started.elapsed().as_nanos() as f64 / calls as f64
}

/// Prints the title and head of a Markdown table.
pub fn table(title: &str, columns: &[&str]) {
    println!(
        "\n### {title}\n\n| {} | Spread |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len() + 1)
    );
}

/// Prints one row of it, and the spread of each median that was taken for it, in their order.
pub fn row(cells: &[&dyn std::fmt::Display]) {
    let cells: Vec<_> = cells.iter().map(ToString::to_string).collect();
    let spreads: Vec<_> =
        SPREADS.lock().unwrap().drain(..).map(|it| format!("±{:.0}%", it * 100.0)).collect();
    println!("| {} | {} |", cells.join(" | "), spreads.join(" "));
}

/// The `sluicegate` command, which is built beside the suites.
pub fn binary() -> PathBuf {
    std::env::current_exe().expect("this program has a path").with_file_name("sluicegate")
}

/// The memory that a process holds, as Linux reports it.
pub fn resident_bytes(process: u32) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{process}/status")).expect("the process is running");
    let kilobytes = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse::<u64>().ok()
    });
    kilobytes.expect("the status has the resident size") * 1024
}

/// Runs the parts of a suite that the command line names, or all of them.
pub fn run_parts(parts: &[(&str, fn())]) {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names: Vec<_> = parts.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|part| names.contains(&part.as_str())), "the parts are {names:?}");
    parts
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|part| part == name))
        .for_each(|(_, run)| run());
}
