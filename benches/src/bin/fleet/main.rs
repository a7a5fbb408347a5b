//! Ten nodes on one limit: simulated, with real limiters on Redis, and the cost of a leased check.
//!
//! Name `simulated`, `seeds`, `real` or `speed` to run only that part. The last two need `redis-server`.

mod real;
mod speed;

use std::thread;

use sluicegate_bench::{row, table};
use sluicegate_core::Micros;
use sluicegate_testkit::simulation::{Faults, Outcome, Scenario, Shape, Traffic};

const ALGORITHMS: [&str; 3] = ["token-bucket", "fixed-window", "sliding-window"];
const LIMIT: f64 = 5000.0;
/// By then the nodes hold their leases and standing shares.
const WARM_AFTER: Micros = Micros::from_secs(5);
const LOADS: [f64; 2] = [0.8, 2.0];

/// One row of a table: 5,000/s for all, and 1,000/s for each merchant if there are any.
#[derive(Clone, Copy)]
struct Case {
    algorithm: &'static str,
    load: f64,
    shape: Shape,
    merchants: u32,
}

impl Case {
    fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for (algorithm, load) in
            ALGORITHMS.into_iter().flat_map(|name| LOADS.map(|load| (name, load)))
        {
            let shapes = [Shape::Even, Shape::MovingHotNode];
            cases.extend(shapes.map(|shape| Self { algorithm, load, shape, merchants: 0 }));
        }
        for (algorithm, merchants) in
            [(ALGORITHMS[0], 20), (ALGORITHMS[0], 10_000), (ALGORITHMS[2], 10_000)]
        {
            cases.extend(LOADS.map(|load| Self { algorithm, load, shape: Shape::Even, merchants }));
        }
        // A sliding window that is only just full takes the most round trips.
        cases.push(Self {
            algorithm: ALGORITHMS[2],
            load: 1.2,
            shape: Shape::Even,
            merchants: 10_000,
        });
        cases
    }

    fn scenario(self, seconds: u64) -> Scenario {
        let Self { algorithm, load, shape, merchants } = self;
        let (per_second, duration) = (LIMIT * load, WARM_AFTER + Micros::from_secs(seconds));
        Scenario {
            traffic: Traffic {
                seed: 1,
                nodes: 10,
                per_second,
                shape,
                merchants,
                cost_max: 1,
                duration,
            },
            total: format!("algorithm: {algorithm}, limit: {LIMIT}/s"),
            merchant: format!("algorithm: {algorithm}, limit: 1000/s"),
            payments: false,
            daily: None,
            faults: Faults::NONE,
            warm_after: WARM_AFTER,
        }
    }

    fn table(title: &str, more: &[&str]) {
        let columns = [
            "Rule",
            "Load",
            "Nodes",
            "Over",
            "Against central",
            "Denied",
            "Decisions a round trip",
        ];
        table(title, &[&columns, more].concat());
    }

    fn row(self, outcome: Outcome, more: &[&dyn std::fmt::Display]) {
        let percent = |part: u64, whole: u64| format!("{:.2}%", 100.0 * part as f64 / whole as f64);
        let rule = match self.merchants {
            0 => self.algorithm.to_owned(),
            merchants => format!("{} and {merchants} merchants", self.algorithm),
        };
        let cells: [&dyn std::fmt::Display; 7] = [
            &rule,
            &format!("{:.0}%", self.load * 100.0),
            &if self.shape == Shape::Even { "even" } else { "moving hot node" },
            &outcome.over,
            &percent(outcome.steady_admitted.0, outcome.steady_admitted.1),
            &percent(outcome.steady.0 - outcome.steady_admitted.0, outcome.steady.0),
            &format!("{:.1}", outcome.steady.0 as f64 / outcome.steady.1 as f64),
        ];
        row(&[&cells, more].concat());
    }
}

fn simulated() {
    Case::table("Ten simulated nodes on 5,000/s for 60 s once warm; heartbeats included", &[]);
    Case::all().into_iter().for_each(|case| case.row(case.scenario(60).run(), &[]));
}

/// Runs troubled scenarios on every core, as many as `SEEDS` says or else 10,000.
fn seeds() {
    let seeds =
        std::env::var("SEEDS").map_or(10_000, |seeds| seeds.parse().expect("SEEDS is a number"));
    let broken = |seed| Some((seed, Scenario::troubled(seed).run().broken_promise()?));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let count_from = |first: usize| {
        let own = (first as u64..seeds).step_by(cores).filter_map(broken);
        own.inspect(|(seed, why)| eprintln!("seed {seed}: {why}")).count()
    };
    let broken: usize = thread::scope(|scope| {
        let runs: Vec<_> = (0..cores).map(|first| scope.spawn(move || count_from(first))).collect();
        runs.into_iter().map(|run| run.join().expect("a simulation does not panic")).sum()
    });
    table("Simulated fleets with every fault", &["Seeds", "With a broken promise"]);
    row(&[&seeds, &broken]);
}

fn main() -> anyhow::Result<()> {
    let parts: [(&str, fn()); 4] =
        [("simulated", simulated), ("seeds", seeds), ("real", real::run), ("speed", speed::run)];
    let named: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = named.iter().find(|name| parts.iter().all(|(part, _)| part != name)) {
        anyhow::bail!(
            "there is no part named {unknown:?}: choose from simulated, seeds, real and speed"
        );
    }
    for (part, run) in parts {
        if named.is_empty() || named.iter().any(|name| name == part) {
            run();
        }
    }
    Ok(())
}
