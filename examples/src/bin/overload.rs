//! Shows how an adaptive limit, fair shares and anomaly detection cope with overload.

use std::path::PathBuf;

use clap::Parser;
use sluicegate_examples::overload::{self, Figures, Policy, Scenario};

/// Overloads a backend that loses half its workers and gets them back
#[derive(Parser)]
struct Flags {
    /// Run for 42 s against a real HTTP service on loopback, in place of the simulation
    #[arg(long)]
    real: bool,
    /// Run four merchants under one total instead, with and without fair shares
    #[arg(long, conflicts_with_all = ["real", "workers"])]
    fair: bool,
    /// With --fair: run for a minute on three nodes that share this store
    #[arg(long, requires = "fair", value_name = "URL")]
    store: Option<String>,
    /// The backend's workers, each good for 50 calls a second [default: 100, or 20 with --real]
    #[arg(long, value_parser = clap::value_parser!(u16).range(2..=1000))]
    workers: Option<u16>,
    /// Seeds arrivals and work
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Draw the run in this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
}

fn row(name: &str, Figures { recovery, goodput, regained, swing }: Figures) {
    let seconds = |time: Option<usize>| time.map_or("never".into(), |time| format!("{time} s"));
    let (recovery, regained) = (seconds(recovery), seconds(regained));
    let (goodput, swing) = (goodput * 100.0, swing * 100.0);
    println!("| {name} | {recovery} | {goodput:.1}% | {regained} | ±{swing:.1}% |");
}

fn merchants(store: Option<&str>, seed: u64, plot: Option<PathBuf>) -> anyhow::Result<()> {
    let plain = overload::share_total(false, store, seed)?;
    let fair = overload::share_total(true, store, seed)?;
    println!("| Merchant | Asks a second | Admitted, plain | Admitted, fair |\n|---|---|---|---|");
    for (index, merchant) in overload::MERCHANTS.iter().enumerate() {
        let ((asked, plain), (_, fair)) = (plain[index].contended(), fair[index].contended());
        println!("| {} | {asked:.1} | {plain:.1} | {fair:.1} |", merchant.name);
    }
    plot.map_or(Ok(()), |file| overload::plot_shares(&plain, &fair, &file))
}

fn main() -> anyhow::Result<()> {
    let Flags { real, fair, store, workers, seed, plot } = Flags::parse();
    if fair {
        return merchants(store.as_deref(), seed, plot);
    }
    let (usual_workers, phase) = if real { (20, 14) } else { (100, 30) };
    let scenario = Scenario { workers: workers.unwrap_or(usual_workers).into(), phase, seed };
    let runs = if real {
        vec![("adaptive", tokio::runtime::Runtime::new()?.block_on(overload::serve(scenario))?)]
    } else {
        let policies = [
            ("static", Policy::Static),
            ("AIMD", Policy::Aimd),
            ("adaptive", Policy::Adaptive(1)),
            ("adaptive, 3 nodes", Policy::Adaptive(3)),
        ];
        policies.map(|(name, policy)| (name, overload::simulate(scenario, policy))).into()
    };

    println!("| Limit | p99 back in | Goodput, halved | 95% regained in | Steady swing |");
    println!("|---|---|---|---|---|");
    runs.iter().for_each(|(name, run)| row(name, run.figures(&scenario)));
    if let Some(file) = plot {
        overload::plot(&scenario, &runs, &file)?;
    }
    if !real {
        println!("\n| A 50x retry loop | Tightened in | The others lose |\n|---|---|---|");
        for (name, anomaly) in [("static", false), ("anomaly", true)] {
            let run = overload::retry_loop(anomaly, seed);
            let after = run.tightened_after.map_or("never".into(), |after| format!("{after:.1?}"));
            println!("| {name} | {after} | {:.2}% |", run.others_lost * 100.0);
        }
    }
    Ok(())
}
