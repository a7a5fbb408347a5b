//! Putting the same load on several servers, and reading what it cost them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sluicegate_bench::{median, median_for_row, resident_bytes, row, table};
use sluicegate_load::Plan;
use sluicegate_testkit::{Launch, Sluicegate};

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(1);
/// Linux reports CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

/// A file that `integrations/setup` has installed.
pub fn tool(path: &str) -> PathBuf {
    let tool = Path::new(".tools").join(path);
    assert!(tool.exists(), "run integrations/setup --peers, and this from the repository's root");
    tool
}

/// The `sluicegate` that was built beside this program.
pub fn sluicegate(rules: &str) -> Launch {
    Sluicegate::launch(sluicegate_bench::binary()).rules(rules)
}

/// A running server.
pub struct Contender {
    pub name: &'static str,
    pub url: String,
    /// The processes whose time and memory count.
    pub processes: Vec<u32>,
    /// How much load it gets before it is measured.
    pub warm_up: Duration,
}

impl Contender {
    fn cpu_seconds(&self) -> f64 {
        let ticks = |id: &u32| -> f64 {
            let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
            let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
            user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum()
        };
        self.processes.iter().map(ticks).sum::<f64>() / TICKS_PER_SECOND
    }

    fn resident_mib(&self) -> f64 {
        self.processes.iter().copied().map(resident_bytes).sum::<u64>() as f64 / f64::from(1 << 20)
    }

    /// Decisions a second, decisions per CPU second, and the p99 in milliseconds.
    fn measure(&self, duration: Duration, shape: &impl Fn(&mut Plan)) -> [f64; 3] {
        let mut plan = Plan::new(vec![self.url.parse().unwrap()], duration);
        shape(&mut plan);
        let before = self.cpu_seconds();
        let report = plan.run(|_| {}).unwrap();
        assert_eq!(report.total.admitted, report.total.offered, "{}:\n{report}", self.name);
        let per_cpu_second = report.total.admitted as f64 / (self.cpu_seconds() - before);
        [report.throughput(), per_cpu_second, report.latency.p99.as_secs_f64() * 1000.0]
    }
}

/// Prints a table for each number of connections and requests in flight on each, flat out, with the
/// medians of rounds that take turns. Ratios are to the first contender.
pub fn compare(
    title: &str,
    contenders: &[Contender],
    loads: &[(usize, usize)],
    requests: impl Fn(&mut Plan),
) {
    for contender in contenders {
        contender.measure(contender.warm_up, &requests);
    }
    for &(connections, depth) in loads {
        let shape = |plan: &mut Plan| {
            requests(plan);
            (plan.connections, plan.depth) = (connections, depth);
        };
        let rounds: Vec<Vec<_>> = (0..ROUNDS)
            .map(|_| contenders.iter().map(|it| it.measure(ROUND, &shape)).collect())
            .collect();
        let figures = |position: usize, median: fn(Vec<f64>) -> f64| {
            let [rate, per_cpu, p99] = [0, 1, 2]
                .map(|figure| median(rounds.iter().map(|round| round[position][figure]).collect()));
            [rate, per_cpu, p99, contenders[position].resident_mib()]
        };
        table(
            &format!("{title}: {connections} connections, {depth} in flight on each"),
            &["Server", "Decisions a second", "Decisions per CPU second", "p99, ms", "Memory, MiB"],
        );
        let peer = figures(0, median);
        for (position, contender) in contenders.iter().enumerate() {
            let own = figures(position, median_for_row);
            let [rate, per_cpu, p99, memory] =
                [(0, 0), (1, 0), (2, 2), (3, 0)].map(|(figure, decimals)| match position {
                    0 => format!("{:.decimals$}", own[figure]),
                    _ => format!("{:.decimals$} ({:.2}x)", own[figure], own[figure] / peer[figure]),
                });
            row(&[&contender.name, &rate, &per_cpu, &p99, &memory]);
        }
    }
}
